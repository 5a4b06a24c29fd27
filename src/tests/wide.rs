//! What serves wide rows and many centres: the low plane, projections, and the lists of `verlet`.

use std::cell::Cell;

use ndarray::{Array2, Axis, s};
use rand::prelude::*;

use super::bounds::{for_each_case, share_used};
use super::tools::{Compressed, Fitted, centers_of, config, encoding_named, fit_source, noise};
use crate::api::call::Call;
use crate::api::kmeans::KMeans;
use crate::assign::Algorithm;
use crate::base::CounterRandom;
use crate::data::{Centers, Matrix, Rows};
use crate::exact::Referee;
use crate::exec::{CheckMode, Executor, RuntimeConfig};
use crate::kernel::Cpu;
use crate::metric::Metric;
use crate::search::{
    EncodedRows, Index, Listed, Neighbor, NeighborLists, Neighborhood, SearchContext, SearchScratch,
    SlotOrder,
};
use crate::source::PreparedData;

const PROJECTED: Option<&str> = Some("int8_projected");

/// Overlapping clusters in `rank` dimensions, with a little noise in all others.
fn embeddings((n_rows, n_features): (usize, usize), rank: usize) -> Array2<f64> {
    let latent = (noise((n_rows, rank), 1.0) - 0.5).mapv(|value| value.powi(3));
    latent.dot(&(noise((rank, n_features), 1.0) - 0.5)) + noise((n_rows, n_features), 1.0) * 0.2
}

/// Shows `check` each row's number, each centre's, and the close bounds on their distance.
fn rescore_all(context: SearchContext, centers: &Centers, mut check: impl FnMut(usize, usize, f32, f32)) {
    let index = Index::new(context.scaling, SlotOrder::Fastest);
    let (rows, scratch) = (Vec::from_iter(0..context.rows.len() as u32), &mut SearchScratch::default());
    let referee = &mut Referee::new(context.rows, centers, context.exec);
    let mut search = index
        .search(context, centers)
        .unwrap()
        .neighbors(scratch, referee, 0..rows.len(), &rows, None)
        .unwrap();
    for &row in &rows {
        search.load(row).unwrap();
        for center in 0..centers.len() {
            let interval = search.bound(center as u32).unwrap();
            check(row as usize, center, interval.lower, interval.upper);
        }
    }
    assert_eq!(referee.evaluations, 0);
}

#[test]
fn two_planes_bound_each_distance_closely() {
    for_each_case(
        |encoding| encoding.name == "int8",
        |context, centers, distances, ordinary| {
            rescore_all(context, centers, |row, center, lower, upper| {
                let (distance, largest) =
                    (distances[row][center], distances[row].iter().copied().fold(0.0, f64::max));
                assert!(f64::from(lower) <= distance && distance <= f64::from(upper));
                assert!(!ordinary || distance == 0.0 || f64::from(upper - lower) <= 1e-3 * largest);
            });
        },
    );
}

/// Gives `work` a context over `data` in the codec with two planes.
fn with_planes<R>(config: RuntimeConfig, data: &Array2<f64>, work: impl FnOnce(SearchContext) -> R) -> R {
    let (rows, exec) =
        (&Rows::new(Matrix::F64(data.view()), Metric::Euclidean, None), &Executor::single_threaded(config));
    let scaling = &PreparedData::new(rows, exec).unwrap().scaling;
    let encoded_rows = &EncodedRows::uncached(encoding_named("int8"), rows).unwrap();
    work(SearchContext { rows, scaling, encoded_rows, exec })
}

/// The first column sets the step. Every other value is just under half a unit of the low plane, so it gets
/// the code 0, and a centre that lies along those columns meets the whole error. Row 0 is the origin.
#[test]
fn a_row_built_to_round_badly_comes_near_the_bound_of_two_planes() {
    for cpu in Cpu::available() {
        let unit = 1.0 / if cpu.int8.format().offset == 90 { 90.0 } else { 127.0 } / 254.0;
        let mut data = Array2::from_elem((2, 1024), 0.499 * unit);
        data.row_mut(0).fill(0.0);
        data[[1, 0]] = 1.0;
        // These have exact 16-bit codes, and lie on either side of the row.
        let mut centers = Array2::from_shape_fn((2, 1024), |(side, _)| [1.0, -1.0][side] * 1000.0 / 32_760.0);
        centers.column_mut(0).fill(1.0);
        with_planes(RuntimeConfig { cpu, ..config() }, &data, |context| {
            rescore_all(context, &centers_of(centers.view()), |row, center, lower, upper| {
                let gaps = &data.row(row) - &centers.row(center);
                let share = share_used(
                    gaps.dot(&gaps).sqrt() * context.scaling.scale,
                    (lower + upper) / 2.0,
                    lower,
                    upper,
                );
                println!("two planes on {}: {share:.4} of the bound", cpu.name());
                assert!(share <= 1.0 && (row == 0 || share > 0.9));
            });
        });
    }
}

/// Shows `check` each row's number, each centre's, and the lower bound that their projections give.
fn project_all(context: SearchContext, centers: &Centers, mut check: impl FnMut(usize, usize, f32)) {
    let exec =
        &Executor::single_threaded(RuntimeConfig { cpu: context.exec.cpu, codec: PROJECTED, ..config() });
    let (context, index) =
        (SearchContext { exec, ..context }, Index::new(context.scaling, SlotOrder::Fastest));
    let search = index.search(context, centers).unwrap();
    let projected = search.choose_projection(0, false).unwrap().unwrap().centers;
    let (n_rows, capacity) = (context.rows.len(), centers.len());
    // No bound is below this `upper`, so no centre is scored in full.
    let neighborhoods = &mut vec![Neighborhood { upper: -1.0, ..Neighborhood::EMPTY }; n_rows];
    let mut lists = vec![Neighbor { center: 0, lower: f32::NAN }; n_rows * capacity];
    let (rows, scratch) = (Vec::from_iter(0..n_rows as u32), &mut SearchScratch::default());
    let referee = &mut Referee::new(context.rows, centers, exec);
    let mut search =
        search.with_projection(Some(&projected)).neighbors(scratch, referee, 0..n_rows, &rows, None).unwrap();
    let all = 0..capacity.div_ceil(16);
    search
        .scan(
            &mut NeighborLists { neighborhoods, lists: &mut lists, capacity },
            &rows,
            all,
            Listed::Neighbors,
        )
        .unwrap();
    for (index, neighbor) in lists.iter().enumerate() {
        check(index / capacity, neighbor.center as usize, neighbor.lower);
    }
}

#[test]
fn a_projection_is_never_farther_than_its_point() {
    let nearest = Cell::new(0.0_f64);
    for_each_case(
        |encoding| encoding.name == "int8",
        |context, centers, distances, _| {
            project_all(context, centers, |row, center, lower| {
                assert!(f64::from(lower) <= distances[row][center]);
                nearest.set(nearest.get().max(f64::from(lower) / distances[row][center]));
            });
        },
    );
    assert!(nearest.get() > 0.98, "{nearest:?}");
}

/// The centres span far more dimensions than there are axes, and the rows are multiples of them. So the parts
/// that the axes leave out are parallel, and the exact projections are as far apart as the points.
#[test]
fn a_projection_keeps_the_length_that_its_axes_leave_out() {
    let centers = noise((300, 256), 1.0) - 0.5;
    let mut data = &centers.slice(s![..40, ..]) * 2.0;
    data.row_mut(0).fill(0.0);
    with_planes(config(), &data, |context| {
        project_all(context, &centers_of(centers.view()), |row, center, lower| {
            let gaps = &data.row(row) - &centers.row(center);
            let share = f64::from(lower) / (gaps.dot(&gaps).sqrt() * context.scaling.scale);
            assert!(share <= 1.0 && (row != center || share > 0.9), "{share}");
        });
    });
}

/// A fit from the first rows, and the share of all pairs that its last pass scored.
fn fit(kmeans: &KMeans, config: RuntimeConfig, matrix: Matrix) -> (Fitted, f64) {
    let call = Call { config, ..kmeans.call().unwrap() };
    let fitted = call.with_source(matrix, None, |source| fit_source(kmeans, source)).unwrap();
    let history = call.with_source(matrix, None, |source| {
        Ok(kmeans.fit_source(source, None, &mut CounterRandom::new(0))?.0.refined.passes.history)
    });
    let share = history.unwrap().last().unwrap().distances as f64
        / (fitted.labels.len() * fitted.centers.nrows()) as f64;
    (fitted, share)
}

fn verlet(data: &Array2<f64>, k: usize, passes: usize) -> KMeans {
    KMeans::new(k).algorithm(Algorithm::Verlet).start(data.slice(s![..k, ..])).max_iter(passes).tol(0.0)
}

fn audited(codec: Option<&'static str>) -> RuntimeConfig {
    RuntimeConfig { check: CheckMode::Audit, codec, ..config() }
}

fn by_the_referee(kmeans: &KMeans, matrix: Matrix) -> Fitted {
    super::tools::fit_matrix(kmeans, RuntimeConfig { check: CheckMode::Referee, ..config() }, matrix, None)
        .unwrap()
}

/// There are more centres than a list has room for, and the passes go on until few centres move.
#[test]
fn lists_equal_the_referee_alone_and_skip_most_centres() {
    let data = embeddings((900, 80), 6);
    let mut mostly_zero = data.clone();
    mostly_zero.slice_mut(s![.., 9..]).fill(0.0);
    let compressed = Compressed::new(mostly_zero.view());
    let (dense, kmeans) = (Matrix::F64(data.view()), verlet(&data, 150, 7));
    let scalar_amx = RuntimeConfig { cpu: config().cpu.with_scalar_amx(), ..audited(None) };
    let cases = [
        (kmeans.clone(), audited(None), dense),
        (kmeans.clone(), audited(PROJECTED), dense),
        (kmeans.clone(), scalar_amx, dense),
        (kmeans.clone().metric(Metric::Cosine), audited(PROJECTED), dense),
        (kmeans.clone().metric(Metric::Manhattan), audited(None), dense),
        // Short lists, and rows that are encoded again in each pass.
        (kmeans.clone().max_memory(500_000 / 2), audited(PROJECTED), dense),
        (verlet(&mostly_zero, 150, 7), audited(None), compressed.matrix()),
    ];
    for (index, (kmeans, config, matrix)) in cases.into_iter().enumerate() {
        let (fitted, share) = fit(&kmeans, config, matrix);
        assert!(fitted == by_the_referee(&kmeans, matrix), "case {index}");
        assert!(share < 0.6, "case {index}: {share}");
    }
}

/// Half of the rows are so close together that no list can hold their candidates.
#[test]
fn rows_with_more_candidates_than_a_list_holds() {
    let mut data = embeddings((500, 40), 6);
    data.slice_mut(s![..;2, ..]).mapv_inplace(|value| 5.0 + value * 1e-7);
    let (matrix, kmeans) = (Matrix::F64(data.view()), verlet(&data, 200, 3));
    let expected = by_the_referee(&kmeans, matrix);
    for codec in [Some("int8"), PROJECTED] {
        assert!(fit(&kmeans, audited(codec), matrix).0 == expected);
        let labelled = KMeans::new(200).start(expected.centers.view()).max_iter(0);
        assert_eq!(
            super::tools::fit_matrix(&labelled, audited(codec), matrix, None).unwrap().labels,
            expected.labels
        );
    }
}

/// The budget has no room for `elkan8`, so `"auto"` takes lists. It has room to keep the rows' projections.
#[test]
fn many_centres_of_wide_rows_equal_the_referee_alone() {
    let data = embeddings((3400, 128), 8).mapv(|value| value as f32);
    let start = data.select(Axis(0), &(0..3400).choose_multiple(&mut StdRng::seed_from_u64(0), 2048));
    let (matrix, kmeans) =
        (Matrix::F32(data.view()), KMeans::new(2048).start(start.view()).max_iter(2).tol(0.0));
    let expected = by_the_referee(&kmeans, matrix);
    for (codec, check, n_threads) in [(PROJECTED, CheckMode::Simulate, 7), (None, CheckMode::Off, 1)] {
        let kmeans = kmeans.clone().n_threads(n_threads).max_memory(4 << 20);
        let call = Call { config: RuntimeConfig { codec, check, ..config() }, ..kmeans.call().unwrap() };
        let found = call.with_source(matrix, None, |source| {
            Ok((fit_source(&kmeans, source)?, source.diagnostics().unwrap().algorithm))
        });
        let (fitted, algorithm) = found.unwrap();
        assert!(fitted == expected && (codec.is_some() || algorithm == Algorithm::Verlet));
    }
}

/// The picks go on in 8-bit tiles after the first 64.
#[test]
fn late_picks_of_wide_rows_equal_the_referee_alone() {
    let data = embeddings((700, 130), 8);
    let kmeans = KMeans::new(330).max_iter(0);
    let expected = by_the_referee(&kmeans, Matrix::F64(data.view()));
    for cpu in Cpu::available() {
        let call = Call { config: RuntimeConfig { cpu, ..config() }, ..kmeans.call().unwrap() };
        let found = call.with_source(Matrix::F64(data.view()), None, |source| {
            Ok((fit_source(&kmeans, source)?, source.caches.encoded_rows.misses))
        });
        let (fitted, n_encodings) = found.unwrap();
        assert!(fitted == expected && n_encodings == 2, "{}: {n_encodings}", cpu.name());
    }
}
