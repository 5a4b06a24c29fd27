//! What the tests share: data, and fits of any storage.

use ndarray::{Array2, ArrayView2, aview1};
use proptest::test_runner::{Config, RngSeed};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::api::call::Call;
use crate::api::kmeans::KMeans;
use crate::base::{CounterRandom, Result, StopReason, Values};
use crate::data::{Centers, Csr, Indices, Matrix};
use crate::driver::{Outcome, Refined};
use crate::exact::Referee;
use crate::exec::{CheckMode, Executor, RuntimeConfig};
use crate::kernel::Cpu;
use crate::kernel::panel::Scores;
use crate::search::{
    Assignment, BATCH_ROWS, EncodeScratch, Encoding, Index, PanelBlock, PanelScan, SearchContext,
    SearchScratch, SlotOrder,
};
use crate::source::LocalSource;

pub fn config() -> RuntimeConfig {
    RuntimeConfig { cpu: Cpu::available().next().unwrap(), check: CheckMode::Off, codec: None }
}

/// The settings of a property test that runs the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        max_shrink_iters: 32,
        ..Config::default()
    }
}

pub fn centers_of(array: ArrayView2<f64>) -> Centers {
    Centers::from_matrix(Matrix::F64(array), &Executor::single_threaded(config())).unwrap()
}

/// Uniform values from -1 to 2, of which about the share `density` are not zero.
pub fn noise(shape: (usize, usize), density: f64) -> Array2<f64> {
    let mut rng = StdRng::seed_from_u64((shape.0 * 1000 + shape.1) as u64);
    Array2::from_shape_simple_fn(shape, || {
        if rng.random_bool(density) { rng.random_range(-1.0..2.0) } else { 0.0 }
    })
}

/// The non-zeros of an array.
pub struct Compressed {
    values: Vec<f64>,
    columns: Vec<i32>,
    starts: Vec<i32>,
    shape: (usize, usize),
}

impl Compressed {
    pub fn new(array: ArrayView2<f64>) -> Self {
        let mut compressed =
            Self { values: Vec::new(), columns: Vec::new(), starts: vec![0], shape: array.dim() };
        for row in array.rows() {
            for (column, &value) in (0..).zip(row).filter(|(_, value)| **value != 0.0) {
                compressed.values.push(value);
                compressed.columns.push(column);
            }
            compressed.starts.push(compressed.values.len() as i32);
        }
        compressed
    }

    pub fn matrix(&self) -> Matrix<'_> {
        let columns = Indices::I32(&self.columns);
        let starts = Indices::I32(&self.starts);
        Matrix::Sparse(Csr { values: Values::F64(&self.values), columns, starts, shape: self.shape })
    }
}

#[derive(Debug, PartialEq)]
pub struct Fitted {
    pub centers: Array2<f64>,
    pub labels: Vec<u32>,
    pub inertia: f64,
    pub passes: usize,
    pub stop_reason: StopReason,
    pub occupied: usize,
}

/// Gives `work` a source over `matrix`, under the options of `kmeans`.
pub fn with_source<R>(
    kmeans: &KMeans,
    matrix: Matrix,
    work: impl FnOnce(&mut LocalSource) -> Result<R>,
) -> Result<R> {
    Call { config: config(), ..kmeans.call()? }.with_source(matrix, None, work)
}

pub fn fit_matrix(
    kmeans: &KMeans,
    config: RuntimeConfig,
    matrix: Matrix,
    weights: Option<&[f64]>,
) -> Result<Fitted> {
    Call { config, ..kmeans.call()? }
        .with_source(matrix, weights.map(aview1), |source| fit_source(kmeans, source))
}

pub fn fit_source(kmeans: &KMeans, source: &mut LocalSource) -> Result<Fitted> {
    let (Outcome { refined, .. }, labels, _) = kmeans.fit_source(source, None, &mut CounterRandom::new(0))?;
    let Refined { inertia, passes, occupied, .. } = refined;
    let stop_reason = passes.stop_reason;
    let centers = passes.centers.to_array(source.exec)?;
    Ok(Fitted { centers, labels, inertia, passes: passes.history.len(), stop_reason, occupied })
}

/// Searches every row, and shows `check` what was found for it. Returns the costs that the referee computed.
pub fn search_all(context: SearchContext, centers: &Centers, check: impl Fn(usize, Assignment)) -> u64 {
    let index = Index::new(context.scaling, SlotOrder::Fastest);
    let list = Vec::from_iter(0..context.rows.len() as u32);
    let mut scratch = SearchScratch::default();
    let mut referee = Referee::new(context.rows, centers, context.exec);
    let search = index.search(context, centers).unwrap();
    let mut reported = 0;
    let outcome = search.nearest(&mut scratch, &mut referee, 0..list.len(), &list, |row, found| {
        check(row, found);
        reported += 1;
    });
    assert_eq!((outcome, reported), (Ok(()), list.len()));
    referee.evaluations
}

pub fn encoding_named(name: &str) -> Encoding {
    Encoding::all().find(|encoding| encoding.name == name).unwrap()
}

/// Scores every row against panels of all centres. Shows `check` each row's number, and its scores for each
/// panel.
pub fn score_all_by_panels(
    context: SearchContext,
    centers: &Centers,
    mut check: impl FnMut(&PanelBlock, u32, &[Scores]),
) {
    let index = Index::new(context.scaling, SlotOrder::ByNumber);
    let panels = index.search(context, centers).unwrap().panels().unwrap();
    let (list, scratch) = (Vec::from_iter(0..context.rows.len() as u32), &mut EncodeScratch::default());
    let block = &PanelBlock::new(&context, panels, 0..list.len(), &list, scratch).unwrap();
    let (all, poller) = (0..panels.n_panels(), &mut context.exec.poller());
    let outcome =
        PanelScan::default().run::<BATCH_ROWS>(block, &list, all.clone(), poller, |rows, scores| {
            for (lane, &row) in rows.iter().enumerate() {
                check(block, row, &Vec::from_iter(scores.iter().map(|scores| scores[lane])));
            }
            Ok(())
        });
    // A codec has another loop for a single row.
    let single = PanelScan::default().run::<1>(block, &list[..1], all, poller, |_, scores| {
        check(block, 0, scores.as_flattened());
        Ok(())
    });
    assert_eq!((outcome, single), (Ok(()), Ok(())));
}
