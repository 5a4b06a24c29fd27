//! The referee on sparse and wide rows, where it takes short cuts and adds more carefully.

use ndarray::{Array2, ArrayView1, s};

use super::oracle;
use super::tools::{Compressed, centers_of, config, noise};
use crate::assign::AssignOptions;
use crate::base::{Entry, ExactSum, power_of_two};
use crate::data::{Matrix, Rows, Support};
use crate::exact::{CenterCost, Referee, mostly_zero};
use crate::exec::Executor;
use crate::kernel::accurate::CompensatedSum;
use crate::metric::Metric;
use crate::source::{Location, PreparedData};

/// Shows `check` a referee that has taken up each row, in each storage, and the row as the metric sees it.
fn for_each_row(
    data: &Array2<f64>,
    centers: &Array2<f64>,
    metric: Metric,
    check: impl Fn(&mut Referee, &[f64]),
) {
    let exec = &Executor::single_threaded(config());
    let compressed = Compressed::new(data.view());
    let centers = centers_of(centers.view());
    for matrix in [Matrix::F64(data.view()), compressed.matrix()] {
        let raw = Rows::new(matrix, metric, None);
        let mut prepared = PreparedData::new(&raw, exec).unwrap();
        let rows = prepared.source(raw, Location::Memory, AssignOptions::default(), exec).rows;
        let mut referee = Referee::new(&rows, &centers, exec);
        for (row, values) in data.rows().into_iter().enumerate() {
            let non_zeros = values.iter().filter(|&&value| value != 0.0).count();
            let mostly_zero = metric.is_squared() && values.len() >= 256 && 16 * non_zeros <= values.len();
            assert_eq!(referee.load_by_values(row), Ok(mostly_zero));
            check(&mut referee, &oracle::unit(metric, values.to_vec()));
        }
    }
}

/// The cost, with only its terms rounded.
fn true_cost(metric: Metric, row: &[f64], center: ArrayView1<f64>) -> f64 {
    let mut sum = ExactSum::default();
    row.iter().zip(center).for_each(|(&x, &c)| sum.add(oracle::cost(metric, &[x], &[c])));
    sum.to_f64()
}

#[track_caller]
fn assert_close(found: f64, expected: f64, bits: i32) {
    assert!((found - expected).abs() <= expected * power_of_two(-bits), "{found:e} is not {expected:e}");
}

#[test]
fn mostly_zero_rows_find_the_oracles_centre_among_near_ties() {
    let mut data = noise((12, 300), 0.03);
    data.row_mut(3).assign(&noise((1, 300), 0.1).row(0));
    // Centres that hold the same values in other columns are equally far from most rows, but for rounding.
    let pattern = noise((2, 150), 1.0);
    let shuffled = |(center, column): (usize, usize)| match (center, column.checked_sub(150)) {
        (_, None) => 0.0,
        (0..12, Some(column)) => pattern[(0, (7 * column + center / 2) % 150)],
        (_, Some(column)) if (column + center) % 10 == 0 => pattern[(1, (column / 10 + center) % 15)] * 3.0,
        _ => 0.0,
    };
    data.slice_mut(s![..9, 150..]).fill(0.0);
    let all = Array2::from_shape_fn((24, 300), shuffled);
    let near_rows = ndarray::concatenate![ndarray::Axis(0), data.mapv(|value| value * 1.001), data];
    for centers in [all.slice(s![..12, ..]).to_owned(), all.slice(s![12.., ..]).to_owned(), near_rows] {
        for metric in [Metric::Euclidean, Metric::Cosine] {
            for_each_row(&data, &centers, metric, |referee, row| {
                let costs = Vec::from_iter(
                    centers.rows().into_iter().map(|c| oracle::cost(metric, row, &c.to_vec())),
                );
                let evaluations = referee.evaluations;
                let nearest = referee.nearest().unwrap();
                assert!((1..=2).contains(&((referee.evaluations - evaluations) / costs.len() as u64)));
                let mut ranked = Vec::from_iter(0..costs.len());
                ranked.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
                assert_eq!((nearest.center, nearest.cost), (ranked[0], costs[ranked[0]]));
                assert_close(referee.runner_up(ranked[0]), costs[ranked[1]], 40);
                let candidates =
                    Vec::from_iter((0..costs.len()).map(|center| referee.center_cost(center).unwrap()));
                for CenterCost { center, cost } in candidates.iter().copied() {
                    assert_close(cost, costs[center], 40);
                    assert_eq!(referee.cost(center), Ok(costs[center]));
                    for &holder in &candidates {
                        let expected = (costs[center], center) < (costs[holder.center], holder.center);
                        assert_eq!(referee.prefers(candidates[center], holder), Ok(expected));
                    }
                }
            });
        }
    }
}

#[test]
fn non_zeros_alone_give_a_distance_beside_a_large_column() {
    for large in [0.0, 30.0, 2000.0, 1e6] {
        let (mut data, mut centers) = (noise((6, 4096), 0.05), noise((3, 4096), 0.5) * 0.1);
        data.column_mut(7).fill(large);
        centers.column_mut(7).fill(large + 0.3);
        for center in centers.rows().into_iter().map(|center| center.to_vec()) {
            let squared_length = CompensatedSum::of(center.iter().map(|value| value * value));
            let non_zeros = center.iter().filter(|&&value| value != 0.0).count();
            let support = Support { squared_length, non_zeros, entries: None };
            for row in data.rows().into_iter().map(|row| row.to_vec()) {
                let all = (0..).zip(&row).map(|(column, &value)| Entry { column, value });
                let entries = Vec::from_iter(all.filter(|entry| entry.value != 0.0));
                let [found] =
                    mostly_zero::squared_distances(&entries, [&support], |column| [center[column as usize]]);
                assert_close(found.unwrap(), oracle::cost(Metric::Euclidean, &row, &center), 40);
            }
        }
    }
}

#[test]
fn measures_hold_at_any_width() {
    // After a large term, equal small ones all round the same way.
    let n_features = 1 << 19;
    let ramp = |every: usize, small: f64| {
        move |column: usize| {
            if column < 8 {
                1.0
            } else if column.is_multiple_of(every) {
                small
            } else {
                0.0
            }
        }
    };
    let table = |points: &[(usize, f64)]| {
        Array2::from_shape_fn((points.len(), n_features), |(point, column)| {
            ramp(points[point].0, points[point].1)(column)
        })
    };
    let centers = table(&[(1, 0.37 / 724.0), (1, 1e-8), (24, 1.09e-8), (24, 2.2e-3), (n_features, 0.0)]);
    let mut data = table(&[(n_features, 0.0), (24, 1e-8), (24, 2.9e-8), (1, 1.01e-8)]);
    data.slice_mut(s![2.., ..8]).fill(2.0);
    data[(1, 0)] = 1.1;
    for (metric, scale) in [(Metric::Euclidean, 100), (Metric::Euclidean, -100), (Metric::Manhattan, 0)] {
        let data = &data * power_of_two(scale);
        let centers = &centers * power_of_two(scale);
        for_each_row(&data, &centers, metric, |referee, row| {
            assert_close(
                referee.accurate_length().powi(2),
                true_cost(Metric::Euclidean, row, Array2::zeros((1, n_features)).row(0)),
                46,
            );
            for (index, center) in centers.rows().into_iter().enumerate() {
                assert_close(referee.accurate_cost(index).unwrap(), true_cost(metric, row, center), 40);
            }
        });
    }
}

#[test]
fn a_centre_whose_squared_length_overflows() {
    let mut data = Array2::zeros((1, 256));
    let mut centers = Array2::zeros((2, 256));
    data[(0, 0)] = 1.3e154;
    centers[(0, 0)] = 1.3e154;
    centers[(0, 1)] = 4e153;
    centers[(1, 0)] = 0.8e154;
    for_each_row(&data, &centers, Metric::Euclidean, |referee, _| {
        assert_eq!((referee.nearest().unwrap().center, referee.accurate_cost(0)), (0, Ok(4e153 * 4e153)));
    });
}
