//! Each large allocation of each path fails in turn. One that cannot fail aborts the whole test process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Debug;

use ndarray::{Array2, s};

use super::tools::{Compressed, engine, fit_matrix, noise};
use crate::Algorithm::{Auto, Drake, Elkan, Elkan8, Hamerly, KdTree, Lloyd, PKMeans, Yinyang};
use crate::buffer::{collect, zeros};
use crate::centers::Centers;
use crate::data::{Matrix, Survey};
use crate::engine::{Check, Engine};
use crate::filter::CodeReview;
use crate::fit::{fit, mean_variance};
use crate::predict::Query;
use crate::scatter::scatter;
use crate::source::Remote;
use crate::transform::{measure, transform};
use crate::wire::{decode, encode};
use crate::{Center, Error, Init, KMeans, Metric, Model, Result, minibatch};

/// The tests' shapes are such that one byte for each row, cluster or feature is a large request.
const LARGE: usize = 512;

thread_local! {
    /// How many of this thread's large requests succeed before one fails.
    static COUNTDOWN: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Failing;

#[global_allocator]
static ALLOCATOR: Failing = Failing;

#[allow(unsafe_code)]
// SAFETY: every request goes to the system's allocator, or gets null, which the trait allows.
unsafe impl GlobalAlloc for Failing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the rules of `GlobalAlloc::alloc`.
        if fails(layout) { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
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
fn survives<T: PartialEq + Debug>(call: impl Fn() -> Result<T>) {
    let expected = call().unwrap();
    for successes in 0.. {
        COUNTDOWN.set(Some(successes));
        let outcome = call();
        let refused = COUNTDOWN.take().is_none();
        match outcome {
            Ok(result) => assert_eq!(result, expected),
            Err(error) => {
                assert!(refused && matches!(error, Error::OutOfMemory { .. } | Error::BoundsTooLarge { .. }))
            }
        }
        if !refused {
            return assert!(successes > 0, "the call made no large request");
        }
    }
}

/// Many rows and clusters, in lanes; the same in codes; many features; and many sparse ones.
fn shapes() -> [(Array2<f64>, usize); 4] {
    [
        (noise((600, 2), 1.0), 520),
        (noise((530, 17), 1.0), 130),
        (noise((40, 520), 1.0), 7),
        (noise((130, 520), 0.02), 18),
    ]
}

/// Shows `check` each shape as a matrix, with a start whose last centres are equal, so that they need refills.
fn for_each_shape(check: impl Fn(Matrix, &Array2<f64>)) {
    for (data, k) in shapes() {
        let (compressed, mut start) = (Compressed::new(data.view()), data.slice(s![..k, ..]).to_owned());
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
        for algorithm in [Lloyd, Hamerly, PKMeans, Elkan, Elkan8, Drake, Yinyang, KdTree] {
            let kmeans = short_fit(start.nrows()).start(start.view()).algorithm(algorithm);
            if algorithm != KdTree || start.ncols() <= 4 {
                survives(|| fit_matrix(&kmeans, engine(), matrix, None));
            }
        }
    });
}

#[test]
fn medians_cosine_small_budgets_and_the_checks() {
    for_each_shape(|matrix, start| {
        let (kmeans, weights) =
            (short_fit(start.nrows()).start(start.view()).max_iter(1), weights_for(matrix));
        let medians = kmeans.clone().metric(Metric::Manhattan).center(Center::Median);
        let (cosine, tight) =
            (kmeans.clone().metric(Metric::Cosine).tol(1e9), kmeans.clone().max_memory(9000));
        survives(|| fit_matrix(&medians, engine(), matrix, None));
        for kmeans in [&medians, &cosine, &tight] {
            survives(|| fit_matrix(kmeans, engine(), matrix, Some(&weights)));
        }
        if start.nrows() < 100 {
            survives(|| fit_matrix(&kmeans, Engine { check: Check::Audit, ..engine() }, matrix, None));
        }
    });
    let (tall, medians) =
        (noise((700, 2), 1.0), short_fit(1).metric(Metric::Manhattan).center(Center::Median));
    survives(|| fit_matrix(&medians, engine(), Matrix::F64(tall.view()), None));
}

#[test]
fn every_start() {
    for_each_shape(|matrix, start| {
        let weights = weights_for(matrix);
        // Each step of k-means++ makes the same requests, so a few steps stand for all.
        for (init, k) in [(Init::Random, start.nrows()), (Init::KMeansPlusPlus, 4), (Init::Scalable, 4)] {
            let kmeans =
                short_fit(k).init(init).max_iter(1).n_init(if k == 4 { 1 } else { 2 }).max_memory(1 << 16);
            survives(|| fit_matrix(&kmeans, engine(), matrix, Some(&weights)));
        }
    });
    // Many picks and trials, with few steps: all rows soon coincide with a pick.
    let three = Array2::from_shape_fn((600, 1), |(row, _)| (row % 3) as f64);
    let spread = noise((200, 1), 1.0);
    for (data, k, trials) in [(&three, 520, 2), (&spread, 3, 300)] {
        let kmeans = short_fit(k);
        survives(|| {
            kmeans.with_rows(engine(), Matrix::F64(data.view()), None, |local, host| {
                local.seeder().plus_plus(k, Some(trials), host)
            })
        });
    }
    survives(|| fit_matrix(&short_fit(130).init(Init::Scalable), engine(), Matrix::F64(three.view()), None));
}

#[test]
fn folded_sorted_and_undirected_rows() {
    let data = noise((4200, 2), 0.9).mapv(|value| (value * 5.0).round());
    let start = noise((48, 2), 1.0);
    for metric in [Metric::Euclidean, Metric::Cosine] {
        let kmeans = short_fit(48).start(start.view()).metric(metric).algorithm(Auto);
        survives(|| fit_matrix(&kmeans, engine(), Matrix::F64(data.view()), None));
    }
}

#[test]
fn queries_mini_batches_and_sums_of_squares() {
    for_each_shape(|matrix, start| {
        for metric in [Metric::Euclidean, Metric::Manhattan, Metric::Cosine] {
            let kmeans = short_fit(1).metric(metric);
            survives(|| {
                kmeans.with_rows(engine(), matrix, None, |local, _| {
                    let (rows, team) = (&local.rows, local.team);
                    let centers = Centers::from_matrix(Matrix::F64(start.view()), team)?
                        .into_codebook(metric, false, team)?;
                    let (query, codes) =
                        (Query::new(rows, local.facts, &centers, team)?, &mut CodeReview::default());
                    let labels = query.labels(codes)?;
                    let (mut distances, mut counts) = (zeros::<f64>(rows.len())?, zeros(centers.len())?);
                    measure(query, &labels, &mut distances)?;
                    let moved = minibatch::step(query, codes, &mut counts, false)?;
                    let squares = scatter(rows, &local.facts.survey, &labels, centers.len(), team)?;
                    let few = collect(0..20)?;
                    let mut table = zeros::<f64>(few.len() * centers.len())?;
                    transform(Query { rows: &rows.select(&few), ..query }, &mut table)?;
                    Ok((distances, table, moved.centers.to_array::<f64>(team)?, moved.inertia, squares))
                })
            });
        }
    });
}

#[test]
fn the_rust_api() {
    for (data, k) in shapes().into_iter().take(3) {
        let (data, weights) = (data.mapv(|value| value as f32), noise((data.nrows(), 2), 1.0).abs());
        let (start, few) = (data.slice(s![..k, ..]), data.slice(s![..20, ..]));
        survives(|| {
            let fit = short_fit(k).max_iter(1).start(start).fit_weighted(data.view(), weights.column(1))?;
            let nearest = fit.model.nearest(data.view())?;
            Ok((fit.labels, nearest.distances, fit.model.transform(few)?))
        });
        survives(|| Model::from_centers(start, Metric::Cosine)?.predict(data.slice(s![..2, ..])));
    }
}

#[test]
fn a_long_history() {
    // Each pass hands few rows to the next centre.
    let line = Array2::from_shape_fn((300, 1), |(row, _)| row as f64);
    let kmeans = KMeans::new(12).start(line.slice(s![..12, ..])).tol(0.0).algorithm(Lloyd).n_threads(1);
    assert!(fit_matrix(&kmeans, engine(), Matrix::F64(line.view()), None).unwrap().passes > 40);
    survives(|| fit_matrix(&kmeans, engine(), Matrix::F64(line.view()), None));
}

/// One worker is asked twice, which stands for two workers with equal rows.
#[test]
fn a_client_and_its_workers() {
    for_each_shape(|matrix, start| {
        let k = start.nrows();
        for kmeans in [
            short_fit(k).start(start.view()),
            short_fit(k).init(Init::Random).n_init(2),
            short_fit(3).init(Init::Scalable),
        ] {
            let kmeans = kmeans.max_iter(1);
            survives(|| {
                kmeans.with_rows(engine(), matrix, None, |local, host| {
                    let (options, team, sent) = (local.options, local.team, encode(&local.facts.survey)?);
                    let survey = Survey::merge(decode(&sent)?, decode(&sent)?, team)?;
                    let carry = |question: &[u8]| Ok(vec![local.answer(question)?, local.answer(question)?]);
                    let mut remote = Remote::new(&survey, carry, team)?;
                    let outcome = fit(&mut remote, options, host, team)?;
                    Ok((outcome.centers.to_array::<f64>(team)?, mean_variance(&mut remote, team)?))
                })
            });
        }
    });
}
