//! Workers that hold any partitions, in any shards, and lose or repeat messages, give the fit of one process.

use std::cell::RefCell;
use std::ops::Range;

use ndarray::{Array2, aview1, s};
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::oracle::METRICS;
use super::tools::{Compressed, config, noise, seeded};
use crate::api::call::{Call, StartOption};
use crate::assign::AssignOptions;
use crate::base::{CounterRandom, Result, collect, zeros};
use crate::data::{Matrix, Rows, Stack, Stats};
use crate::distributed::sum_changes::SumChanges;
use crate::distributed::{PartitionSample, RemoteSource, Shard, Worker, Workers};
use crate::driver;
use crate::driver::{FitOptions, FitSource, RefineOptions, SampleSource};
use crate::exec::Executor;
use crate::metric::Metric;
use crate::seed::Init;
use crate::source::{Location, Numbering, Partition, PreparedData};
use crate::update::{ClusterSums, FixedPoint};

/// A function from a message to its replies stands in for Dask.
impl<F: FnMut(&[u8]) -> Result<Vec<Vec<u8>>>> Workers for F {
    type Bytes = Vec<u8>;

    fn send(&mut self, message: &[u8]) -> Result<Vec<Vec<u8>>> {
        self(message)
    }

    fn prepare_runs(&mut self) -> Result<()> {
        Ok(())
    }

    fn sample(&mut self, _plan: &[u8], _partitions: Vec<PartitionSample>) -> Result<(Stats, Self)> {
        unreachable!("the tests in Python cover samples, since Python copies their rows")
    }
}

/// A worker with its shards.
pub struct Host<'a> {
    shards: Vec<(Rows<'a>, Numbering<'a>)>,
    pub options: AssignOptions,
    worker: Option<Worker<&'a Stats>>,
}

impl<'a> Host<'a> {
    pub fn new(shards: Vec<(Rows<'a>, Numbering<'a>)>) -> Self {
        Self { shards, options: AssignOptions::default(), worker: None }
    }

    pub fn bytes(&self) -> usize {
        self.worker.as_ref().map_or(0, Worker::bytes)
    }

    pub fn respond(&mut self, message: &[u8], stats: &'a Stats, exec: &Executor) -> Result<Vec<u8>> {
        let (location, options) = (Location::Memory, self.options);
        let shards =
            self.shards.iter().map(|&(rows, numbering)| Shard { rows, numbering, location, options, exec });
        let worker = self.worker.get_or_insert_with(|| Worker::new(stats));
        worker.respond(message, |visit| { shards }.try_for_each(visit), exec)
    }
}

pub fn merged_stats(hosts: &[Host], exec: &Executor) -> Result<Stats> {
    let shards = hosts.iter().flat_map(|host| &host.shards);
    let each = shards.map(|(rows, _)| Ok(PreparedData::new(rows, exec)?.stats));
    each.reduce(|a, b| Stats::merge(a?, b?, exec)).expect("there is a shard")
}

/// The centres, the inertia and the number of passes.
pub fn fit(
    source: &mut (impl FitSource + SampleSource),
    options: &FitOptions,
    start: &StartOption,
    exec: &Executor,
) -> Result<(Array2<f64>, f64, usize)> {
    let (random, labels) = (&mut CounterRandom::new(0), &mut zeros(source.stats().n_rows)?);
    let best =
        driver::fit::fit(source, options, &mut |_| start.to_start(exec), random, labels, exec)?.refined;
    Ok((best.passes.centers.to_array(exec)?, best.inertia, best.passes.history.len()))
}

#[derive(Clone, Copy, Debug)]
struct Case {
    metric: Metric,
    init: Option<Init>,
    sparse: bool,
    weighted: bool,
    /// The chance that a worker gets a message twice, and that it loses all that it has kept.
    mishaps: f64,
    /// Rows, features and clusters.
    shape: (usize, usize, usize),
    seed: u64,
}

/// Returns the bytes of each message with its replies.
fn check(case: Case) -> Vec<usize> {
    let Case { metric, shape: (n_rows, n_features, n_clusters), .. } = case;
    let rng = RefCell::new(StdRng::seed_from_u64(case.seed));
    let draw = |bound: usize| rng.borrow_mut().random_range(0..bound);
    let data = noise((n_rows, n_features), if case.sparse { 0.1 } else { 1.0 });
    let weights = Vec::from_iter((0..n_rows).map(|_| draw(4) as f64 / 3.0));
    let mut given = data.slice(s![..n_clusters, ..]).mapv(|value| value + 0.01);
    given.slice_mut(s![n_clusters - n_clusters / 4.., ..]).fill(1.0);
    let start = case.init.map_or_else(|| StartOption::copy_of(given.view()), StartOption::Init);
    let refine = RefineOptions { max_iter: 40, tol: 1e-6, ..RefineOptions::default() };
    let options = FitOptions { n_init: start.runs(2), refine, ..FitOptions::new(n_clusters) };

    let mut cuts = Vec::from_iter([0, n_rows].into_iter().chain((0..12).map(|_| draw(n_rows))));
    cuts.sort_unstable();
    cuts.dedup();
    let mut shards = vec![Vec::<Range<usize>>::new(); 5];
    cuts.windows(2).for_each(|cut| shards[draw(5)].push(cut[0]..cut[1]));
    shards.retain(|spans| !spans.is_empty());
    let view = |span: &Range<usize>| data.slice(s![span.clone(), ..]);
    let for_each_span =
        |spans: &Vec<Range<usize>>| Vec::from_iter(spans.iter().map(view).map(Compressed::new));
    let compressed = Vec::from_iter(shards.iter().map(for_each_span));
    let parts = Vec::from_iter(shards.iter().zip(&compressed).map(|(spans, compressed)| {
        let dense = spans.iter().map(|span| Matrix::F64(view(span)));
        if case.sparse { compressed.iter().map(Compressed::matrix).collect() } else { Vec::from_iter(dense) }
    }));
    let stacks = Vec::from_iter(parts.iter().map(|parts| Stack::new(parts).unwrap()));
    let own = Vec::from_iter(shards.iter().map(|spans| {
        let (mut own_weights, mut partitions) = (Vec::new(), Vec::new());
        for span in spans {
            partitions.push(Partition { start: own_weights.len(), first_row: span.start as u64 });
            own_weights.extend_from_slice(&weights[span.clone()]);
        }
        (own_weights, partitions)
    }));
    let shards = Vec::from_iter(stacks.iter().zip(&own).map(|(stack, (weights, partitions))| {
        (Rows::new(stack.matrix(), metric, case.weighted.then_some(&weights[..])), Numbering(partitions))
    }));
    let mut hosts = Vec::from_iter(shards.chunks(2).map(|shards| Host::new(shards.to_vec())));

    let exec = &Executor::single_threaded(config());
    let stats = merged_stats(&hosts, exec).unwrap();
    let mut traffic = Vec::new();
    let transport = |message: &[u8]| {
        let mut replies = Vec::new();
        for host in &mut hosts {
            if rng.borrow_mut().random_bool(case.mishaps) {
                host.respond(message, &stats, exec)?;
            }
            if rng.borrow_mut().random_bool(case.mishaps) {
                *host = Host::new(host.shards.clone());
            }
            replies.push(host.respond(message, &stats, exec)?);
        }
        traffic.push(message.len() + replies.iter().map(Vec::len).sum::<usize>());
        Ok(replies)
    };
    let mut remote = RemoteSource::new(&stats, AssignOptions::default(), transport, exec).unwrap();
    let call = Call { config: config(), ..Call::new(metric, None).unwrap() };
    let expected =
        call.with_source(Matrix::F64(data.view()), case.weighted.then(|| aview1(&weights)), |source| {
            fit(source, &options, &start, exec)
        });
    assert_eq!(fit(&mut remote, &options, &start, exec).unwrap(), expected.unwrap());
    traffic
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn any_shards_equal_one_process(
        metric in select(&METRICS[..]),
        init in select(&[None, Some(Init::Scalable), Some(Init::Hierarchical)][..]),
        (sparse, weighted, seed) in any::<(bool, bool, u64)>(),
        mishaps in select(&[0.0, 0.1][..]),
        shape in select(&[(40, 3, 30), (1400, 2, 3), (300, 24, 17)][..]),
    ) {
        check(Case { metric, init, sparse: sparse && shape.1 > 3, weighted, mishaps, shape, seed });
    }
}

#[test]
fn a_late_pass_sends_only_what_changed() {
    let (metric, shape) = (Metric::Euclidean, (600, 64, 100));
    let traffic =
        check(Case { metric, init: None, sparse: false, weighted: false, mishaps: 0.0, shape, seed: 0 });
    let centers = 8 * 64 * 100;
    assert!(traffic[0] > 2 * centers);
    assert!(traffic[traffic.len() - 3..].iter().all(|&bytes| bytes < centers / 4), "{traffic:?}");
}

#[test]
fn seeding_sends_each_candidate_once() {
    let (metric, init, shape) = (Metric::Euclidean, Some(Init::Scalable), (900, 64, 20));
    let traffic = check(Case { metric, init, sparse: false, weighted: false, mishaps: 0.0, shape, seed: 0 });
    // About ten candidates for each centre come in, and go out.
    assert!(traffic[..12].iter().sum::<usize>() < 3 * 10 * 20 * 8 * 64, "{traffic:?}");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn changes_of_sums_survive_packing_and_merging(seed: u64, bits in 0..=64_u32, shift in 0..64_u32) {
        let exec = &Executor::single_threaded(config());
        let data = noise((4, 20), 1.0);
        let stats = Stats::new(&Rows::new(Matrix::F64(data.view()), Metric::Euclidean, None), exec).unwrap();
        let zeros = || ClusterSums::new(FixedPoint::new(&stats), 3).unwrap();
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut expected, mut found) = (zeros(), zeros());
        let changes = collect([0, 2, 0].into_iter().map(|cluster| {
            let mut sums = zeros();
            sums.record_mut(cluster).1.fill_with(|| rng.random::<i64>().unbounded_shr(64 - bits) << shift);
            sums.make_stale(cluster);
            expected.merge(&sums, exec).unwrap();
            SumChanges::of(&sums, exec).unwrap()
        }));
        let merged = changes.unwrap().into_iter().reduce(|a, b| a.merge(b, exec).unwrap()).unwrap();
        merged.add_to(&mut found, exec).unwrap();
        prop_assert_eq!(&*found.records, &*expected.records);
    }
}
