//! The contract's rules for ties, relocation, stopping and the best run, each at its edge.

use std::ops::ControlFlow;

use ndarray::{Array2, array};

use super::tools::{Compressed, Fitted, centers_of, config, fit_matrix, noise, with_source};
use crate::api::kmeans::KMeans;
use crate::api::model::Model;
use crate::base::{Error, Random, Result, StopReason, power_of_two};
use crate::data::Matrix;
use crate::driver::restarts::best_of_runs;
use crate::driver::{FitOptions, RefineOptions, Start, Starts};
use crate::exec::{Callbacks, PassEnd};
use crate::metric::Metric;
use crate::seed::Init;
use crate::update::Center;

fn column(values: &[f64]) -> Array2<f64> {
    Array2::from_shape_vec((values.len(), 1), values.to_vec()).unwrap()
}

fn from(start: &[f64]) -> KMeans {
    KMeans::new(start.len()).start(column(start).view()).tol(0.0)
}

fn fitted(kmeans: KMeans, data: &Array2<f64>, weights: Option<&[f64]>) -> Fitted {
    fit_matrix(&kmeans, config(), Matrix::F64(data.view()), weights).unwrap()
}

#[test]
fn a_tie_goes_to_the_lowest_index() {
    assert_eq!(fitted(from(&[-1.0, 1.0]), &column(&[-2.0, 0.0, 1.0]), None).labels, [0, 0, 1]);
    assert_eq!(fitted(from(&[1.0, -1.0]), &column(&[2.0, 0.0, -1.0]), None).labels, [0, 0, 1]);
}

#[test]
fn relocations() {
    let after_one_pass = |start: &[f64], data: &[f64], weights| {
        fitted(from(start).max_iter(1), &column(data), weights).centers.into_raw_vec_and_offset().0
    };
    // In index order, by falling cost, and among equal costs by row.
    assert_eq!(after_one_pass(&[90.0, 0.0, 99.0], &[0.0, 3.0, 1.0, -3.0, 2.0], None), [3.0, 1.0, -3.0]);
    // Not a cluster's last row, however costly.
    assert_eq!(after_one_pass(&[0.0, 20.0, 99.0], &[0.0, 1.0, 30.0], None), [0.0, 30.0, 1.0]);
    assert_eq!(
        after_one_pass(&[0.0, 20.0, 98.0, 99.0], &[0.0, 1.0, 29.0, 30.0], None),
        [0.0, 29.0, 30.0, 1.0]
    );
    // Not a row without cost or without weight, and weight does not make a row costlier.
    assert_eq!(after_one_pass(&[5.0, 99.0], &[5.0, 5.0], None), [5.0, 99.0]);
    assert_eq!(after_one_pass(&[0.0, 99.0], &[1.0, 2.0, 9.0], Some(&[50.0, 1.0, 0.0])), [1.0, 2.0]);
    // A later row that is costlier by the least amount.
    let costlier = 2.0_f64.next_up();
    assert_eq!(after_one_pass(&[0.0, 99.0], &[2.0, 2.0, costlier], None), [2.0, costlier]);
    assert_eq!(fitted(from(&[5.0, 99.0, 98.0]), &column(&[5.0; 3]), None).occupied, 1);
}

#[test]
fn a_relocation_lasts_for_one_update_only() {
    let mut data = Array2::zeros((4, 40));
    data.column_mut(7).assign(&array![0.0, 1.0, 10.0, 12.0]);
    let start = &data.select(ndarray::Axis(0), &[1, 1]);
    let compressed = Compressed::new(data.view());
    for (center, metric) in [(Center::Mean, Metric::Euclidean), (Center::Median, Metric::Manhattan)] {
        for matrix in [Matrix::F64(data.view()), compressed.matrix()] {
            let kmeans = KMeans::new(2).start(start.view()).center(center).metric(metric);
            let centers = |passes| {
                fit_matrix(&kmeans.clone().max_iter(passes), config(), matrix, None).unwrap().centers
            };
            assert_eq!(
                centers(1).column(7),
                array![if center == Center::Mean { 11.0 / 3.0 } else { 1.0 }, 12.0]
            );
            assert_eq!(centers(2).column(7), array![0.5, 11.0]);
        }
    }
}

#[test]
fn tol_is_a_share_of_the_mean_weighted_variance() {
    // The columns' variances are 12 and 0, and the first pass moves the centre by 3.
    let data = array![[0.0, 7.0], [8.0, 7.0], [1.0, 7.0]];
    let weights = [1.5, 0.5, 0.0];
    let stop = |tol: f64| {
        let fit = fitted(KMeans::new(1).start(array![[5.0, 7.0]].view()).tol(tol), &data, Some(&weights));
        (fit.stop_reason, fit.passes)
    };
    assert_eq!(stop(1.5), (StopReason::Tol, 1));
    assert_eq!(stop(1.5_f64.next_down()), (StopReason::Converged, 2));
    // Two rows have the largest variance that their range allows, at any scale.
    for scale in [0.125, 1.0, 64.0] {
        let data = array![[-scale, -scale, -scale], [scale, scale, scale]];
        let start = array![[scale, 0.0, 0.0]];
        let stop = |tol| fitted(KMeans::new(1).start(start.view()).tol(tol), &data, None).stop_reason;
        assert_eq!([stop(1.0), stop(0.999)], [StopReason::Tol, StopReason::Converged]);
        let far = KMeans::new(1).start((&start * 8.0).view()).tol(64.0);
        assert_eq!(fitted(far, &data, None).stop_reason, StopReason::Tol);
    }
}

#[test]
fn the_first_reason_that_holds_is_given() {
    let data = column(&[0.0, 1.0, 2.0, 3.0, 10.0]);
    let stop = |kmeans: KMeans| {
        let fit = fitted(kmeans, &data, None);
        (fit.stop_reason, fit.passes)
    };
    assert_eq!(stop(from(&[1.5, 10.0]).tol(9.0).max_iter(1)), (StopReason::Converged, 1));
    assert_eq!(stop(from(&[0.0, 1.0]).tol(9.0).max_iter(1)), (StopReason::Tol, 1));
    assert_eq!(stop(from(&[0.0, 1.0]).max_iter(2)), (StopReason::MaxIter, 2));
    // A move whose square underflows is a move, and is within any tolerance.
    let tiny = fitted(from(&[1e-200]), &column(&[-1.0, 1.0]), None);
    assert_eq!((tiny.stop_reason, tiny.passes), (StopReason::Tol, 1));
}

#[test]
fn a_cycle_is_found_as_it_closes() {
    let data =
        array![[15.0, 0.0, 12.0], [9.0, 9.0, 7.0], [0.0, 4.0, 12.0], [3.0, 0.0, 0.0], [20.0, 6.0, 1.0]];
    let start = array![[35.0 / 3.0, 10.0 / 3.0, 25.0 / 3.0], [6.0, 4.5, 3.5]];
    let (expected, ..) = super::oracle::lloyd(Metric::Manhattan, data.view(), &[1.0; 5], start.view(), 99);
    let fit = fitted(KMeans::new(2).start(start.view()).metric(Metric::Manhattan), &data, None);
    assert_eq!((fit.stop_reason, &fit.centers), (StopReason::Cycle, &expected));
    assert_eq!(fit.centers, start);
    let widened = |array: &Array2<f64>| {
        ndarray::concatenate![ndarray::Axis(1), *array, Array2::zeros((array.nrows(), 40))]
    };
    let wide =
        fitted(KMeans::new(2).start(widened(&start).view()).metric(Metric::Manhattan), &widened(&data), None);
    assert_eq!((wide.stop_reason, wide.passes), (StopReason::Cycle, fit.passes));
}

#[test]
fn a_zero_row_costs_one_and_a_zero_mean_leaves_its_centre() {
    let data = array![[0.0, 0.0], [3.0, 0.0], [-2.0, 0.0]];
    let start = array![[0.0, 1.0]];
    let fit = fitted(KMeans::new(1).start(start.view()).metric(Metric::Cosine), &data, None);
    assert_eq!((fit.centers, fit.inertia), (start, 3.0));
}

/// Ends the fit at a given pass.
struct Script {
    passes_left: usize,
}

impl Random for Script {
    fn uniforms(&mut self, _count: usize) -> Result<Vec<f64>> {
        unreachable!("every start is given")
    }
}

impl Callbacks for Script {
    fn on_pass(&mut self, _pass: &PassEnd) -> Result<ControlFlow<()>> {
        self.passes_left -= 1;
        Ok(if self.passes_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

/// The labels and the stop reason of the best of the runs from `starts`.
fn best_run(
    data: &[f64],
    starts: &[[f64; 2]],
    max_iter: usize,
    passes_left: usize,
) -> (Vec<u32>, StopReason) {
    let refine = RefineOptions { max_iter, tol: 0.0, ..RefineOptions::default() };
    let options = FitOptions { n_init: starts.len(), refine, ..FitOptions::new(2) };
    let mut starts = starts.iter().map(|start| Start::Given(centers_of(column(start).view())));
    let mut labels = vec![0; data.len()];
    let best = with_source(&KMeans::new(2), Matrix::F64(column(data).view()), |source| {
        let exec = source.exec;
        let starts: Starts = &mut |_| Ok(starts.next().unwrap());
        best_of_runs(source, &options, starts, &mut Script { passes_left }, Some(&mut labels), exec)
    });
    (labels, best.unwrap().passes.stop_reason)
}

#[test]
fn the_first_run_with_the_lowest_inertia_wins() {
    let labels = |data: &[f64], starts: &[[f64; 2]], max_iter| best_run(data, starts, max_iter, usize::MAX).0;
    let left = [0.0, 15.5];
    let right = [5.0, 21.0];
    assert_eq!(labels(&[0.0, 10.0, 21.0], &[left, right], 9), [0, 0, 1]);
    assert_eq!(labels(&[0.0, 10.0, 21.0], &[right, left], 9), [0, 0, 1]);
    assert_eq!(labels(&[0.0, 10.0, 20.0], &[left, right], 9), [0, 1, 1]);
    // The same partition does not replace an earlier one, though its centres are better.
    assert_eq!(labels(&[0.0, 1.0, 10.0, 11.0], &[[0.0, 1.0], [10.5, 0.5]], 1), [0, 0, 1, 1]);
}

#[test]
fn a_callback_ends_all_runs() {
    let data = [0.0, 10.0, 21.0];
    let worse = [0.0, 15.5];
    let better = [5.0, 21.0];
    // As the first run converges; in a worse run; in a better one; and as the last converges.
    assert_eq!(best_run(&data, &[worse, better], 9, 1), (vec![0, 1, 1], StopReason::Callback));
    assert_eq!(best_run(&data, &[better, [0.0, 14.0]], 9, 2), (vec![0, 0, 1], StopReason::Callback));
    assert_eq!(best_run(&data, &[worse, [6.0, 21.0]], 9, 2), (vec![0, 0, 1], StopReason::Callback));
    assert_eq!(best_run(&data, &[better, worse], 9, 2), (vec![0, 0, 1], StopReason::Converged));
}

#[test]
fn the_unit_of_the_weights_shows_in_the_inertia_alone() {
    let data = noise((200, 3), 1.0) * power_of_two(-60);
    let weights = Vec::from_iter((0..200).map(|row| f64::from(row % 7)));
    for init in [Init::KMeansPlusPlus, Init::Random, Init::Scalable] {
        let kmeans = KMeans::new(6).init(init).n_init(3).tol(0.01);
        let expected = fitted(kmeans.clone(), &data, Some(&weights));
        for scale in [-1074, -1000, 1000].map(power_of_two) {
            let fit = fitted(
                kmeans.clone(),
                &data,
                Some(&Vec::from_iter(weights.iter().map(|weight| weight * scale))),
            );
            assert_eq!(fit.inertia, expected.inertia * scale);
            assert_eq!(Fitted { inertia: expected.inertia, ..fit }, expected);
        }
    }
}

#[test]
fn distances_are_reported_in_the_metrics_own_form() {
    let distance =
        |metric| Model::from_centers(array![[0.0, 0.0]].view(), metric)?.transform(array![[3.0, 4.0]].view());
    assert_eq!(distance(Metric::Euclidean), Ok(array![[5.0]]));
    assert_eq!(distance(Metric::SqEuclidean), Ok(array![[25.0]]));
}

#[test]
fn too_few_rows_and_a_start_too_far_away_are_refused() {
    let too_few = fit_matrix(&from(&[0.0, 1.0]), config(), Matrix::F64(column(&[0.0]).view()), None);
    assert_eq!(too_few, Err(Error::TooFewSamples { n_samples: 1, n_clusters: 2 }));
    let kmeans = from(&[1e154]).metric(Metric::Manhattan);
    assert_eq!(
        fit_matrix(&kmeans, config(), Matrix::F64(column(&[0.0, 1.0]).view()), None),
        Err(Error::TooLarge)
    );
}

#[test]
fn medians_of_more_rows_than_are_selected_at_once() {
    // Row i has the value 7919 i mod n, so the values are 0 to n - 1 in a scattered order.
    let n = 2_200_000;
    let kmeans = from(&[0.0]).metric(Metric::Manhattan).center(Center::Median).max_iter(1);
    let data = Array2::from_shape_fn((n, 1), |(row, _)| (row * 7919 % n) as f64);
    assert_eq!(fitted(kmeans.clone(), &data, None).centers, array![[(n - 1) as f64 / 2.0]]);
    let weights = Vec::from_iter(data.iter().map(|&value| if value < 200_000.0 { 4.0 } else { 1.0 }));
    assert_eq!(fitted(kmeans.clone(), &data, Some(&weights)).centers, array![[799_999.5]]);
    assert_eq!(fitted(kmeans, &data.mapv(|value| value % 3.0), None).centers, array![[1.0]]);
}
