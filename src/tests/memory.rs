//! Each large allocation of each path fails in turn. One that cannot fail aborts the whole test process.
//!
//! That is the long search. The quick suite refuses a sample of them: see `QUICK_REFUSALS`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Debug;

use ndarray::{Array2, aview1, s};

use super::long_search;
use super::tools::{Compressed, config, fit_matrix, noise, with_source};
use super::workers::{Host, fit, merged_stats};
use crate::analysis::groups::within_sum_of_squares;
use crate::analysis::silhouette::silhouettes;
use crate::analysis::{Classification, Groups, check_groups, match_scores};
use crate::api::balanced::BalancedKMeans;
use crate::api::bisecting::BisectingKMeans;
use crate::api::call::StartOption;
use crate::api::kmeans::KMeans;
use crate::api::minibatch::MiniBatchKMeans;
use crate::api::model::Model;
use crate::api::product::ProductQuantizer;
use crate::assign::AssignOptions;
use crate::assign::algorithm::Algorithm::{
    Auto, Drake, Elkan, Elkan8, Hamerly, KdTree, Lloyd, PKMeans, Tiles, Verlet, Yinyang,
};
use crate::balanced::Balance;
use crate::base::{CounterRandom, Error, Result, zeros};
use crate::data::{Centers, Matrix, Rows, Stack};
use crate::distributed::{RemoteSource, Reply, from_bytes, to_bytes};
use crate::driver::steps::mean_variance;
use crate::driver::{
    Batches, FitOptions, MiniBatchOutcome, RefineOptions, Start, StreamedRows, VisitBatch, fit_on_sample,
};
use crate::exec::{CheckMode, Executor, RuntimeConfig};
use crate::metric::Metric;
use crate::query::Codebook;
use crate::seed::{Init, sample_rows};
use crate::source::{LocalSource, Location, Numbering, Partition};
use crate::update::Center;

/// The tests' shapes are such that one byte for each row, cluster or feature is a large request.
const LARGE: usize = 512;

/// The quick suite refuses at most this many of a call's large requests, evenly spaced. Each refusal runs the
/// call again, so refusing them all, as the long search does, takes quadratic time.
const QUICK_REFUSALS: usize = 48;

thread_local! {
    /// How many of this thread's large requests succeed before one fails.
    static COUNTDOWN: Cell<Option<usize>> = const { Cell::new(None) };
    /// What this thread has allocated, less what it has freed.
    static LIVE_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Failing;

#[global_allocator]
static ALLOCATOR: Failing = Failing;

#[allow(unsafe_code)]
// SAFETY: every request goes to the system's allocator, or gets null, which the trait allows.
unsafe impl GlobalAlloc for Failing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.set(LIVE_BYTES.get().wrapping_add(layout.size()));
        // SAFETY: the caller keeps the rules of `GlobalAlloc::alloc`.
        if fails(layout) { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get().wrapping_sub(layout.size()));
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn fails(layout: Layout) -> bool {
    let left = COUNTDOWN.get().filter(|_| layout.size() >= LARGE);
    left.inspect(|left| COUNTDOWN.set(left.checked_sub(1))) == Some(0)
}

/// With any one large request refused, `call` says so, or manages without and gives its usual result.
#[track_caller]
pub(super) fn survives<T: PartialEq + Debug>(call: impl Fn() -> Result<T>) {
    COUNTDOWN.set(Some(usize::MAX));
    let expected = call().unwrap();
    let n_requests = usize::MAX - COUNTDOWN.take().unwrap();
    let step = if long_search() { 1 } else { n_requests.div_ceil(QUICK_REFUSALS).max(1) };
    for successes in (0..).step_by(step) {
        COUNTDOWN.set(Some(successes));
        let outcome = call();
        let refused = COUNTDOWN.take().is_none();
        match outcome {
            Ok(result) => assert_eq!(result, expected),
            Err(error) => {
                let error = if let Error::InProblem { error, .. } = error { *error } else { error };
                assert!(refused && matches!(error, Error::OutOfMemory { .. } | Error::BoundsTooLarge { .. }))
            }
        }
        if !refused {
            return assert!(successes > 0, "the call made no large request");
        }
    }
}

/// Data and a number of clusters: many rows and clusters with few features, which are scored as floats; the
/// same with enough features to be scored as integers; many features; and many sparse features.
fn shapes() -> [(Array2<f64>, usize); 4] {
    [
        (noise((600, 2), 1.0), 520),
        (noise((530, 17), 1.0), 130),
        (noise((40, 520), 1.0), 7),
        (noise((130, 520), 0.02), 18),
    ]
}

/// Shows `check` each shape as a matrix, with a start whose last centres are equal, so that their
/// clusters are empty.
fn for_each_shape(check: impl Fn(Matrix, &Array2<f64>)) {
    for (data, k) in shapes() {
        let compressed = Compressed::new(data.view());
        let mut start = data.slice(s![..k, ..]).to_owned();
        start.slice_mut(s![k - k / 3.., ..]).fill(1.0);
        let sparse = data.iter().any(|&value| value == 0.0);
        check(if sparse { compressed.matrix() } else { Matrix::F64(data.view()) }, &start);
    }
}

fn weights_for(matrix: Matrix) -> Vec<f64> {
    (0..matrix.shape().0).map(|row| (row % 5) as f64 / 2.0).collect()
}

fn short_fit(k: usize) -> KMeans {
    KMeans::new(k).max_iter(2).n_threads(1)
}

#[test]
fn every_algorithm() {
    for_each_shape(|matrix, start| {
        for algorithm in [Lloyd, Hamerly, PKMeans, Elkan, Elkan8, Drake, Verlet, Yinyang, Tiles, KdTree] {
            let kmeans = short_fit(start.nrows()).start(start.view()).algorithm(algorithm);
            if algorithm != KdTree || start.ncols() <= 4 {
                survives(|| fit_matrix(&kmeans, config(), matrix, None));
            }
        }
    });
}

#[test]
fn projections_and_8_bit_tiles() {
    let data = noise((150, 70), 1.0);
    let (matrix, kmeans) = (Matrix::F64(data.view()), short_fit(70).start(data.slice(s![..70, ..])));
    let pinned = |codec| RuntimeConfig { codec: Some(codec), ..config() };
    for kmeans in [kmeans.clone().algorithm(Verlet), kmeans.max_iter(0)] {
        survives(|| fit_matrix(&kmeans, pinned("int8_projected"), matrix, None));
    }
    survives(|| fit_matrix(&short_fit(5), pinned("int8_tiles"), matrix, None));
}

#[test]
fn medians_cosine_small_budgets_and_the_checks() {
    for_each_shape(|matrix, start| {
        let kmeans = short_fit(start.nrows()).start(start.view()).max_iter(1);
        let weights = weights_for(matrix);
        let medians = kmeans.clone().metric(Metric::Manhattan).center(Center::Median);
        let cosine = kmeans.clone().metric(Metric::Cosine).tol(1e9);
        let tight = kmeans.clone().max_memory(9000);
        survives(|| fit_matrix(&medians, config(), matrix, None));
        for kmeans in [&medians, &cosine, &tight] {
            survives(|| fit_matrix(kmeans, config(), matrix, Some(&weights)));
        }
        if start.nrows() < 100 {
            survives(|| {
                fit_matrix(&kmeans, RuntimeConfig { check: CheckMode::Audit, ..config() }, matrix, None)
            });
        }
    });
    let tall = noise((700, 2), 1.0);
    let medians = short_fit(1).metric(Metric::Manhattan).center(Center::Median);
    survives(|| fit_matrix(&medians, config(), Matrix::F64(tall.view()), None));
}

#[test]
fn every_start() {
    for_each_shape(|matrix, start| {
        let weights = weights_for(matrix);
        // Each step of k-means++ makes the same requests, so a few steps stand for all.
        for (init, k) in [(Init::Random, start.nrows()), (Init::KMeansPlusPlus, 4), (Init::Scalable, 4)] {
            let kmeans =
                short_fit(k).init(init).max_iter(1).n_init(if k == 4 { 1 } else { 2 }).max_memory(1 << 16);
            survives(|| fit_matrix(&kmeans, config(), matrix, Some(&weights)));
        }
    });
    // Many picks and trials, with few steps: all rows soon coincide with a pick.
    let three = Array2::from_shape_fn((600, 1), |(row, _)| (row % 3) as f64);
    let spread = noise((200, 1), 1.0);
    for (data, k, trials) in [(&three, 520, 2), (&spread, 3, 300)] {
        let kmeans = short_fit(k);
        survives(|| {
            with_source(&kmeans, Matrix::F64(data.view()), |source| {
                source.seeder().plus_plus(k, Some(trials), &mut CounterRandom::new(0))
            })
        });
    }
    survives(|| fit_matrix(&short_fit(130).init(Init::Scalable), config(), Matrix::F64(three.view()), None));
}

#[test]
fn deduplicated_sorted_and_zero_rows() {
    let data = noise((4200, 2), 0.9).mapv(|value| (value * 5.0).round());
    let start = noise((48, 2), 1.0);
    for metric in [Metric::Euclidean, Metric::Cosine] {
        let kmeans = short_fit(48).start(start.view()).metric(metric).algorithm(Auto);
        survives(|| fit_matrix(&kmeans, config(), Matrix::F64(data.view()), None));
    }
}

#[test]
fn queries_and_sums_of_squares() {
    for_each_shape(|matrix, start| {
        for metric in [Metric::Euclidean, Metric::Manhattan, Metric::Cosine] {
            let kmeans = short_fit(1).metric(metric);
            survives(|| {
                with_source(&kmeans, matrix, |source| {
                    let LocalSource { rows, exec, .. } = *source;
                    let centers = Centers::from_matrix(Matrix::F64(start.view()), exec)?
                        .into_codebook(metric, false, exec)?;
                    let centers = centers.as_rows().matrix;
                    let codebook = Codebook::new(centers, metric, exec)?;
                    let mut labels = zeros(3 * rows.len())?;
                    let mut distances = zeros::<f64>(labels.len())?;
                    codebook.nearest(matrix, 3, &mut labels, &mut distances, exec)?;
                    let labels = &mut labels[..rows.len()];
                    codebook.nearest(matrix, 1, labels, &mut distances[..rows.len()], exec)?;
                    let squares = within_sum_of_squares(source, labels, start.nrows())?;
                    let mut table = zeros::<f64>(7 * start.nrows())?;
                    codebook.transform(Matrix::F64(start.slice(s![..7, ..])), &mut table, exec)?;
                    if rows.len() < 200 {
                        table = zeros(rows.len() * start.nrows())?;
                        codebook.transform(matrix, &mut table, exec)?;
                    }
                    Ok((distances, table, squares))
                })
            });
        }
    });
}

#[test]
fn scores_of_a_grouping() {
    for (shape, n_groups) in [((140, 2), 130), ((90, 70), 3), ((90, 70), 30), ((90, 260), 20)] {
        let data = noise(shape, if shape.1 > 256 { 0.02 } else { 1.0 });
        let labels: Vec<u32> = (0..shape.0).map(|row| (row % n_groups) as u32).collect();
        for metric in [Metric::Euclidean, Metric::Cosine] {
            survives(|| {
                with_source(&short_fit(1).metric(metric), Matrix::F64(data.view()), |source| {
                    let mut values = zeros(labels.len())?;
                    check_groups(source, &labels, n_groups)?;
                    silhouettes(source, &labels, n_groups, &mut values)?;
                    let scores =
                        Groups::new(source.rows, source.stats, &labels, n_groups, source.exec)?.scores()?;
                    Ok((values, scores.calinski_harabasz, scores.davies_bouldin))
                })
            });
        }
    }
}

#[test]
fn a_matching_of_classes() {
    let [classes, clusters] =
        [131, 97].map(|count| Vec::from_iter((0..600_u32).map(|row| row * row % 599 % count)));
    survives(|| {
        let [classes, clusters] = [&classes, &clusters].map(|labels| Classification { labels, count: 131 });
        match_scores(classes, clusters, &Executor::single_threaded(config()))
            .map(|scores| (scores.accuracy, scores.f1))
    });
}

#[test]
fn a_local_search() {
    for (shape, k) in [((300, 2), 70), ((150, 70), 3)] {
        let data = noise(shape, 1.0);
        let kmeans = short_fit(k).init(Init::Random).max_iter(1).tol(0.5).local_search(1);
        survives(|| fit_matrix(&kmeans, config(), Matrix::F64(data.view()), None));
    }
}

/// The start's equal centres get no rows and are reassigned, and the sample for a picked start is a view with
/// weights of its own.
#[test]
fn mini_batches() {
    for_each_shape(|matrix, start| {
        let weights = weights_for(matrix);
        let n_rows = weights.len();
        let short = |k| MiniBatchKMeans::new(k).max_iter(1).batch_size(n_rows / 2).tol(1e-9).n_threads(1);
        let given = short(start.nrows()).start(start.view());
        let picked = short(3).init_size(n_rows - 1).metric(Metric::Cosine);
        for (kmeans, weights) in [(&given, None), (&picked, Some(aview1(&weights)))] {
            survives(|| {
                kmeans.call()?.with_source(matrix, weights, |source| {
                    let random = &mut CounterRandom::new(0);
                    let (MiniBatchOutcome { mut state, .. }, labels) = kmeans.fit_source(source, random)?;
                    state.step(source, None, 1.0, random)?;
                    Ok((state.centers.to_array::<f64>(source.exec)?, labels))
                })
            });
        }
    });
}

/// Rounded rows tie, and a start in one corner makes the solver move many rows and rebuild its lists of them.
#[test]
fn size_limits() {
    for (shape, k, metric) in [((900, 2), 3, Metric::Euclidean), ((150, 2), 70, Metric::Manhattan)] {
        let mut data = noise(shape, 1.0).mapv(|value| (value * 8.0).round());
        // This takes wider integers.
        data[[0, 0]] = if k == 3 { 1e20 } else { 0.0 };
        let kmeans = short_fit(k).max_iter(1).metric(metric).start(noise((k, 2), 1.0).round().view());
        let balanced = BalancedKMeans::new(kmeans).size_max(vec![shape.0.div_ceil(k); k]);
        survives(|| {
            let fit = balanced.fit(data.view())?;
            Ok((
                balanced.assign(&fit.model, data.slice(s![..140, ..]), None)?,
                fit.model.predict(data.view())?,
            ))
        });
    }
    // Limits on weight that are too tight for the rounding alone, around a fixed centre.
    let (data, weights) = (noise((500, 2), 1.0), noise((500, 2), 1.0).mapv(|value| f64::powi(value, 4)));
    let kmeans = short_fit(3).max_iter(2).fixed_centers(data.slice(s![..1, ..]));
    let balanced =
        BalancedKMeans::new(kmeans).balance(Balance::Weight).size_max(weights.column(0).sum() / 2.9999);
    survives(|| Ok(balanced.fit_weighted(data.view(), weights.column(0))?.labels));
    // A matching of wide rows keeps their costs.
    let data = noise((140, 32), 1.0);
    survives(|| {
        let model = Model::from_centers(data.slice(s![70.., ..]), Metric::Euclidean)?;
        BalancedKMeans::new(short_fit(70)).assign(&model, data.slice(s![..70, ..]), None)
    });
}

#[test]
fn the_rust_api() {
    for (data, k) in shapes().into_iter().take(3) {
        let (data, weights) = (data.mapv(|value| value as f32), noise((data.nrows(), 2), 1.0).abs());
        let start = data.slice(s![..k, ..]);
        let few = data.slice(s![..20, ..]);
        survives(|| {
            let fit = short_fit(k).max_iter(1).start(start).fit_weighted(data.view(), weights.column(1))?;
            let nearest = fit.model.nearest(data.view())?;
            Ok((fit.labels, nearest.distances, fit.model.transform(few)?))
        });
        survives(|| {
            let mut stream = MiniBatchKMeans::new(k).start(start).n_threads(1).stream(data.view(), None)?;
            stream.partial_fit(few, None)?;
            stream.model().predict(few)
        });
        survives(|| Model::from_centers(start, Metric::Cosine)?.predict(data.slice(s![..2, ..])));
    }
}

#[test]
fn samples_and_the_hierarchical_start() {
    for_each_shape(|matrix, _| {
        let weights = weights_for(matrix);
        let sampled = short_fit(4).init(Init::Hierarchical).max_iter(1).max_samples(weights.len() * 3 / 4);
        survives(|| fit_matrix(&sampled, config(), matrix, Some(&weights)));
    });
    // Many groups, of which one has every row.
    let equal = Array2::ones((4200, 1));
    survives(|| {
        with_source(&short_fit(1), Matrix::F64(equal.view()), |source| {
            let exec = source.exec;
            Start::Init(Init::Hierarchical)
                .into_centers(source, 4100, &mut CounterRandom::new(0), exec)?
                .to_array::<f64>(exec)
        })
    });
}

#[test]
fn the_optimal_start() {
    for (n_rows, k) in [(700, 2), (700, 130)] {
        let data = noise((n_rows, 1), 1.0);
        survives(|| fit_matrix(&short_fit(k).init(Init::Optimal), config(), Matrix::F64(data.view()), None));
    }
}

#[test]
fn trees_subspaces_and_many_problems() {
    let data = noise((600, 34), 1.0);
    // Few splits have rows to fit, and many have none.
    let weights = ndarray::Array1::from_shape_fn(600, |row| f64::from(row % 150 == 0));
    survives(|| {
        let fit =
            BisectingKMeans::new(130).max_iter(1).n_threads(1).fit_weighted(data.view(), weights.view())?;
        Ok((fit.tree.predict(data.view())?, fit.labels))
    });
    survives(|| {
        let quantizer =
            ProductQuantizer::new(2).n_clusters(9).init(Init::Random).max_iter(1).max_samples(300);
        let codebooks = quantizer.n_threads(1).fit(data.view())?;
        codebooks.decode(codebooks.encode::<u8, _>(data.view())?.view())
    });
    survives(|| {
        let fits = short_fit(2)
            .max_iter(1)
            .fit_many(data.slice(s![..80, ..1]).axis_chunks_iter(ndarray::Axis(0), 2))?;
        Ok(fits.iter().map(|fit| fit.labels[0]).sum::<i32>())
    });
}

#[test]
fn a_long_history() {
    // Each pass hands few rows to the next centre.
    let line = Array2::from_shape_fn((300, 1), |(row, _)| row as f64);
    let kmeans = KMeans::new(12).start(line.slice(s![..12, ..])).tol(0.0).algorithm(Lloyd).n_threads(1);
    assert!(fit_matrix(&kmeans, config(), Matrix::F64(line.view()), None).unwrap().passes > 40);
    survives(|| fit_matrix(&kmeans, config(), Matrix::F64(line.view()), None));
}

/// Two workers have copies of the same rows, one of them twice in a stack.
#[test]
fn a_client_and_its_workers() {
    for_each_shape(|matrix, start| {
        let (k, n_rows) = (start.nrows(), matrix.shape().0);
        let parts = [matrix; 2];
        let stack = Stack::new(&parts).unwrap();
        let partition = |start, index| Partition { start, first_row: (index * n_rows) as u64 };
        let numbers = ([partition(0, 0), partition(n_rows, 2)], [partition(0, 1)]);
        let host =
            |matrix, numbering| Host::new(vec![(Rows::new(matrix, Metric::Euclidean, None), numbering)]);
        let named = StartOption::Init;
        for (n_clusters, start, n_init) in [
            (k, StartOption::copy_of(start.view()), 1),
            (k, named(Init::Random), 2),
            (3, named(Init::Scalable), 1),
            (3, named(Init::Hierarchical), 1),
        ] {
            // It makes very many requests, so only the two small shapes are tried.
            if matches!(start, StartOption::Init(Init::Hierarchical)) && n_rows > 200 {
                continue;
            }
            let refine = RefineOptions { max_iter: 1, ..RefineOptions::default() };
            let options = FitOptions { n_init, refine, ..FitOptions::new(n_clusters) };
            survives(|| {
                let exec = &Executor::single_threaded(config());
                let mut hosts =
                    [host(stack.matrix(), Numbering(&numbers.0)), host(matrix, Numbering(&numbers.1))];
                let stats = merged_stats(&hosts, exec)?;
                let transport = |message: &[u8]| {
                    let [first, second] = hosts
                        .each_mut()
                        .map(|host| from_bytes::<Reply>(&host.respond(message, &stats, exec)?));
                    Ok(vec![to_bytes(&first?.merge(second?, exec)?)?])
                };
                let mut remote = RemoteSource::new(&stats, AssignOptions::default(), transport, exec)?;
                Ok((fit(&mut remote, &options, &start, exec)?, mean_variance(&mut remote, exec)?))
            });
        }
    });
}

/// The shape is small enough for every buffer to come from the allocator.
#[test]
fn a_worker_knows_the_size_of_its_caches() {
    let exec = &Executor::single_threaded(config());
    let data = noise((6000, 40), 1.0);
    let rows = Rows::new(Matrix::F64(data.view()), Metric::Cosine, None);
    let stats = merged_stats(&[Host::new(vec![(rows, Numbering::WHOLE)])], exec).unwrap();
    let refine = RefineOptions { max_iter: 8, ..RefineOptions::default() };
    let options = FitOptions { refine, ..FitOptions::new(32) };
    for algorithm in [Auto, Lloyd, Hamerly, PKMeans, Elkan, Elkan8, Drake, Verlet, Yinyang] {
        let mut host = Host::new(vec![(rows, Numbering::WHOLE)]);
        host.options.algorithm = algorithm;
        let transport = |message: &[u8]| Ok(vec![host.respond(message, &stats, exec)?]);
        let mut remote = RemoteSource::new(&stats, AssignOptions::default(), transport, exec).unwrap();
        fit(&mut remote, &options, &StartOption::Init(Init::Scalable), exec).unwrap();
        drop(remote);
        let (known, before) = (host.bytes() as f64, LIVE_BYTES.get());
        drop(host);
        let ratio = known / before.wrapping_sub(LIVE_BYTES.get()) as f64;
        // The lists of margin intervals count at their largest.
        let most = if algorithm == PKMeans { 1.3 } else { 1.07 };
        assert!((0.93..most).contains(&ratio), "{algorithm:?}: {ratio}");
    }
}

/// Batches of an array. It copies no sample, because the test has made the copy beforehand.
struct InBatches<'a>(&'a Array2<f64>);

impl Batches for InBatches<'_> {
    fn read(&mut self, _sample: &[u32], visit: VisitBatch) -> Result<()> {
        let batches = (0..).step_by(250).zip(self.0.axis_chunks_iter(ndarray::Axis(0), 250));
        batches.into_iter().try_for_each(|(first, batch)| visit(first, Matrix::F64(batch)))
    }
}

#[test]
fn streamed_rows() {
    let (data, exec) = (noise((600, 17), 1.0), &Executor::single_threaded(config()));
    let (metric, weights) = (Metric::Cosine, weights_for(Matrix::F64(data.view())));
    let rows = Rows::new(Matrix::F64(data.view()), metric, Some(&weights));
    let sample = sample_rows(&rows, 200, &mut CounterRandom::new(0), exec).unwrap().unwrap();
    let copy = data.select(ndarray::Axis(0), &Vec::from_iter(sample.iter().map(|&row| row as usize)));
    let refine = RefineOptions { max_iter: 2, ..RefineOptions::default() };
    let options = FitOptions { max_samples: Some(200), refine, ..FitOptions::new(9) };
    let expected =
        short_fit(9).metric(metric).max_samples(200).fit_weighted(data.view(), aview1(&weights)).unwrap();
    survives(|| {
        let mut streamed = StreamedRows {
            batches: InBatches(&data),
            n_rows: data.nrows(),
            weights: Some(&weights),
            metric,
            copy: Matrix::F64(copy.view()),
            copy_location: Location::Disk,
            options: AssignOptions::default(),
            exec,
            is_zero: Vec::new(),
            stats: None,
        };
        let (mut labels, random) = (zeros(data.nrows())?, &mut CounterRandom::new(0));
        let starts = &mut |_: Option<&[u32]>| Ok(Start::Init(Init::KMeansPlusPlus));
        let outcome = fit_on_sample(&mut streamed, &options, starts, random, &mut labels, exec)?;
        assert_eq!(outcome.unwrap().refined.inertia, expected.inertia);
        Ok(labels)
    });
}
