//! A fit of any view equals a fit of a copy of its rows.

use ndarray::{Array2, Axis, aview1};
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::long_search;
use super::oracle::METRICS;
use super::tools::{Compressed, config, fit_source, noise, seeded, with_source};
use crate::api::call::Call;
use crate::api::kmeans::KMeans;
use crate::assign::Algorithm;
use crate::assign::algorithm::Algorithm::{Auto, Drake, Elkan8, Hamerly, KdTree, PKMeans, Verlet, Yinyang};
use crate::base::{Error, Result};
use crate::data::{Matrix, RowSet, Rows, Selection, Stats};
use crate::distributed::to_bytes;
use crate::driver::steps::mean_variance;
use crate::exec::{CheckMode, Executor, RuntimeConfig};
use crate::metric::Metric;
use crate::search::{CodecChooser, EncodeScratch, EncodedRowsCache, Use};
use crate::seed::Init;
use crate::source::{LocalSource, ViewStats};
use crate::update::Center;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Storage {
    F64,
    F32,
    Sparse,
}

/// What a selection does with the weights of the rows that it is made from.
#[derive(Clone, Copy, Debug)]
enum Reweighting {
    Keep,
    Drop,
    Replace,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    storage: Storage,
    metric: Metric,
    center: Center,
    algorithm: Algorithm,
    init: Init,
    weighted: bool,
    outer: Reweighting,
    inner: Reweighting,
    /// Rows, features and clusters.
    shape: (usize, usize, usize),
    seed: u64,
}

fn cases() -> impl Strategy<Value = Case> {
    let reweighting =
        || select(&[Reweighting::Keep, Reweighting::Keep, Reweighting::Drop, Reweighting::Replace][..]);
    let mut rules = Vec::from(METRICS.map(|metric| (metric, Center::Mean)));
    rules.extend([(Metric::Manhattan, Center::Median), (Metric::Cosine, Center::Mean)]);
    let parts = (
        select(&[Storage::F64, Storage::F32, Storage::Sparse][..]),
        select(rules),
        select(&[Auto, Auto, Auto, Hamerly, PKMeans, Elkan8, Drake, Verlet, Yinyang, KdTree][..]),
        select(&[Init::KMeansPlusPlus, Init::Random, Init::Scalable][..]),
        any::<bool>(),
        (reweighting(), reweighting()),
        // The first shape has the rows, clusters and duplicates at which they are deduplicated and sorted.
        select(&[(3000, 2, 48), (300, 3, 5), (700, 70, 50), (200, 300, 7)][..]),
        any::<u64>(),
    );
    parts.prop_map(|(storage, (metric, center), algorithm, init, weighted, (outer, inner), shape, seed)| {
        let algorithm = if algorithm == KdTree && shape.1 > 4 { Auto } else { algorithm };
        Case { storage, metric, center, algorithm, init, weighted, outer, inner, shape, seed }
    })
}

/// Rows and weights in plain arrays.
struct Copied {
    data: Array2<f64>,
    weights: Option<Vec<f64>>,
}

fn random_weights(count: usize, rng: &mut StdRng) -> Vec<f64> {
    (0..count).map(|_| f64::from(rng.random_range(0..5)) * 0.3).collect()
}

impl Copied {
    /// Selects random rows, with repeats but never row 0, both as a view of `source` and as a copy of `self`.
    fn select(&self, source: &LocalSource, reweighting: Reweighting, rng: &mut StdRng) -> (Selection, Self) {
        let n_rows = self.data.nrows();
        let list =
            Vec::from_iter((0..n_rows * rng.random_range(9..12) / 10).map(|_| rng.random_range(1..n_rows)));
        let weights = match reweighting {
            Reweighting::Keep => {
                self.weights.as_ref().map(|weights| list.iter().map(|&row| weights[row]).collect())
            }
            Reweighting::Drop => None,
            Reweighting::Replace => Some(random_weights(list.len(), rng)),
        };
        let selection =
            source.rows.select(list.iter().map(|&row| row as u32).collect(), source.exec).unwrap();
        let selection = match reweighting {
            Reweighting::Keep => selection,
            Reweighting::Drop | Reweighting::Replace => selection.with_weights(weights.clone()),
        };
        (selection, Self { data: self.data.select(Axis(0), &list), weights })
    }

    fn with_source<R>(
        &self,
        call: Call,
        storage: Storage,
        work: impl FnOnce(&mut LocalSource) -> Result<R>,
    ) -> R {
        let float32 = self.data.mapv(|value| value as f32);
        let compressed = Compressed::new(self.data.view());
        let matrix = match storage {
            Storage::F64 => Matrix::F64(self.data.view()),
            Storage::F32 => Matrix::F32(float32.view()),
            Storage::Sparse => compressed.matrix(),
        };
        call.with_source(matrix, self.weights.as_deref().map(aview1), work).unwrap()
    }
}

fn with_view<R>(
    source: &LocalSource,
    selection: &Selection,
    work: impl FnOnce(&mut LocalSource) -> Result<R>,
) -> Result<R> {
    source.as_parent().with_view(
        source.rows.view(selection),
        ViewStats::Own { n_clusters: 1 },
        source.exec,
        work,
    )
}

fn check(case: Case) {
    let rng = &mut StdRng::seed_from_u64(case.seed);
    let (n_rows, n_features, k) = case.shape;
    let density = if case.storage == Storage::Sparse && n_features > 3 { 0.04 } else { 0.8 };
    let mut data = noise((n_rows, n_features), density).mapv(|value| (value * 5.0).round() / 3.0);
    let mut weights = random_weights(n_rows, rng);
    // No view has row 0, so it must leave no trace in a view's statistics.
    data.row_mut(0).fill(1e6);
    weights[0] = 1e9;
    data.slice_mut(ndarray::s![5..;17, ..]).fill(0.0);
    let whole = Copied { data, weights: case.weighted.then_some(weights) };

    let kmeans = KMeans::new(k).metric(case.metric).center(case.center).algorithm(case.algorithm);
    let kmeans = kmeans.init(case.init).n_init(2).max_iter(4).tol(0.01);
    let call =
        Call { config: RuntimeConfig { check: CheckMode::Audit, ..config() }, ..kmeans.call().unwrap() };
    let observe = |source: &mut LocalSource| {
        let fit = fit_source(&kmeans, source)?;
        let exec = source.exec;
        let variance = mean_variance(source, exec)?;
        let deduplicated = source.diagnostics().map(|diagnostics| diagnostics.deduplicated);
        Ok((fit, variance, deduplicated, to_bytes(source.stats)?))
    };
    whole.with_source(call, case.storage, |source| {
        let before = observe(source)?;
        let (outer, outer_copy) = whole.select(source, case.outer, rng);
        with_view(source, &outer, |view| {
            assert_eq!(observe(view)?, outer_copy.with_source(call, case.storage, observe));
            let (inner, inner_copy) = outer_copy.select(view, case.inner, rng);
            assert_eq!(
                with_view(view, &inner, observe)?,
                inner_copy.with_source(call, case.storage, observe)
            );
            Ok(())
        })?;
        assert_eq!(observe(source)?, before);
        Ok(())
    });
}

proptest! {
    #![proptest_config(seeded(if long_search() { 60 } else { 20 }))]

    #[test]
    fn a_fit_of_a_view_of_a_view_equals_a_fit_of_a_copy(case in cases()) {
        check(case);
    }
}

#[test]
fn a_view_is_deduplicated_and_sorted_as_a_copy_is() {
    for metric in [Metric::Euclidean, Metric::Cosine] {
        let (outer, inner) = (Reweighting::Replace, Reweighting::Drop);
        let (storage, center, algorithm, init) = (Storage::F64, Center::Mean, Auto, Init::Random);
        check(Case {
            storage,
            metric,
            center,
            algorithm,
            init,
            weighted: true,
            outer,
            inner,
            shape: (3000, 2, 48),
            seed: 0,
        });
    }
}

#[test]
fn the_cache_tells_two_views_of_one_length_apart() {
    let data = noise((64, 40), 1.0);
    with_source(&KMeans::new(1), Matrix::F64(data.view()), |source| {
        let LocalSource { rows, scaling, exec, .. } = *source;
        let mut cache = EncodedRowsCache::default();
        let mut first_word = |selection: &Selection| {
            let rows = &rows.view(selection);
            let encoding = CodecChooser::default().choose(Use::Coordinates, rows, exec);
            let context = cache.context(encoding, rows, scaling, usize::MAX, exec)?;
            Result::Ok(context.tiles(RowSet::Range(0..1), &mut EncodeScratch::default())?[0].0[0])
        };
        let halves = [rows.select((0..32).collect(), exec)?, rows.select((32..64).collect(), exec)?];
        let words = [first_word(&halves[0])?, first_word(&halves[1])?, first_word(&halves[1])?];
        assert!(words[0] != words[1] && words[1] == words[2]);
        assert_eq!(cache.misses, 2);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_fault_in_a_view_is_named_by_the_views_row() {
    let mut data = noise((9, 2), 1.0);
    data[(7, 1)] = f64::INFINITY;
    let exec = &Executor::single_threaded(config());
    let rows = Rows::new(Matrix::F64(data.view()), Metric::Euclidean, None);
    let error = |list| Stats::new(&rows.view(&rows.select(list, exec).unwrap()), exec).err();
    assert_eq!(error(vec![0, 1]), None);
    assert_eq!(error(vec![0, 7]), Some(Error::NotFinite { row: 1, column: 1, value: f64::INFINITY }));
    assert_eq!(error(vec![]), Some(Error::Empty { n_samples: 0, n_features: 2 }));
}
