//! The requests that one read of the rows answers. All sources share this code, however they label the rows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::{repeat, repeat_with};

use super::numbering::Numbering;
use super::protocol::{Oversample, Response, Scan, add_by_cluster};
use crate::base::{ExactSum, Result, collect, ensure_len, mix, out_of_memory, reserve, uniform_at};
use crate::data::{Centers, CopiedRows, RankedRow, RankedRows, RowSet, Rows, Stats};
use crate::exact::{CLEAR_GAP, CostBlock, Labels, cost_block_size, for_each_cost_block};
use crate::exec::{Executor, blocks};
use crate::metric::Metric;
use crate::seed::NearestCandidates;
use crate::update::{ClusterSums, FixedPoint};

const BLOCK: usize = 1 << 14;

pub(crate) struct RowScans<'a> {
    pub rows: &'a Rows<'a>,
    pub exec: &'a Executor<'a>,
    pub numbering: Numbering<'a>,
}

/// A heap of the rows with the highest keys so far, as (bits of the key, row, label). The next to be evicted
/// is on top.
#[derive(Default)]
struct TopRows(BinaryHeap<(Reverse<u64>, usize, u32)>);

impl TopRows {
    /// The key that a later row must exceed to be among the top `count`.
    fn threshold(&self, count: usize) -> f64 {
        self.0
            .peek()
            .filter(|_| self.0.len() >= count)
            .map_or(0.0, |(Reverse(bits), ..)| f64::from_bits(*bits))
    }

    /// Rows must come in rising order, so that the first of equal keys is kept. Only positive keys are
    /// inserted.
    fn insert(&mut self, count: usize, key: f64, row: usize, label: u32) -> Result<()> {
        if key > self.threshold(count) {
            self.0.try_reserve(1).map_err(|_| out_of_memory::<RankedRow>(self.0.len()))?;
            self.0.push((Reverse(key.to_bits()), row, label));
            if self.0.len() > count {
                self.0.pop();
            }
        }
        Ok(())
    }
}

impl<'a> RowScans<'a> {
    /// For rows that are not a shard of a larger set.
    pub fn new(rows: &'a Rows<'a>, exec: &'a Executor<'a>) -> Self {
        Self { rows, exec, numbering: Numbering::WHOLE }
    }

    pub fn scan(&self, scan: Scan, centers: &Centers, labels: Labels) -> Result<Response> {
        match scan {
            Scan::Costliest => self.costliest(centers, labels),
            Scan::Inertia => self.inertia(centers, labels),
            Scan::Fingerprints => self.fingerprints(centers.len(), labels),
        }
    }

    fn costliest(&self, centers: &Centers, labels: Labels) -> Result<Response> {
        let count = centers.len();
        let parts = for_each_cost_block(
            self.rows,
            centers,
            labels,
            self.exec,
            repeat(()),
            |highest: &mut TopRows, (), costed| {
                for ((row, &label), &estimate) in costed.block.zip(costed.labels).zip(costed.costs) {
                    if estimate * (1.0 + CLEAR_GAP) > highest.threshold(count) && self.rows.is_active(row) {
                        costed.referee.load(row)?;
                        highest.insert(count, costed.referee.cost(label as usize)?, row, label)?;
                    }
                }
                Ok(())
            },
        )?;
        self.rank(parts, count)
    }

    pub fn inertia(&self, centers: &Centers, labels: Labels) -> Result<Response> {
        self.weighted_costs(centers, labels, &mut [])
    }

    /// The inertia. Unless `terms` is empty, it gets each row's weighted cost.
    pub fn weighted_costs(&self, centers: &Centers, labels: Labels, terms: &mut [f64]) -> Result<Response> {
        let rows = self.rows;
        let weight = |row| rows.weight_scale.apply(rows.weight(row));
        self.sum_costs(rows, centers, labels, rows.weights.is_some().then_some(weight), terms)
    }

    /// For each cluster, the exact sum of `scaled_weight * term(cost)` over its rows.
    pub fn cluster_sums_of(
        &self,
        term: impl Fn(f64) -> f64 + Sync,
        centers: &Centers,
        labels: Labels,
    ) -> Result<Vec<ExactSum>> {
        let add = |sums: &mut Vec<ExactSum>, (), costed: CostBlock| {
            let sums = ensure_len(sums, centers.len())?;
            for ((row, &label), cost) in costed.block.zip(costed.labels).zip(costed.costs) {
                sums[label as usize].add(self.rows.scaled_weight(row) * term(*cost));
            }
            Ok(())
        };
        let parts = for_each_cost_block(self.rows, centers, labels, self.exec, repeat(()), add)?;
        parts
            .into_iter()
            .try_fold(Vec::new(), |sums, part| add_by_cluster(sums, part, ExactSum::merge, self.exec))
    }

    /// A cluster's fingerprint is the sum of the hashes of its rows' numbers, so it does not depend on the
    /// partitioning.
    fn fingerprints(&self, n_clusters: usize, labels: Labels) -> Result<Response> {
        let tasks = blocks(0..self.rows.len(), BLOCK);
        let new_state = <(Response, Vec<u32>)>::default;
        let parts =
            self.exec.par_fold(8 * self.rows.len(), tasks, new_state, |(response, scratch), block| {
                let own = ensure_len(scratch, block.len())?;
                labels.copy_to(block.clone(), own);
                let fingerprints = ensure_len(&mut response.fingerprints, n_clusters)?;
                for (row, &label) in block.zip(&*own) {
                    let sum = &mut fingerprints[label as usize];
                    *sum = sum.wrapping_add(mix(0, self.numbering.number(row)));
                }
                Ok(())
            })?;
        Response::merge_all(parts.into_iter().map(|(response, _)| response), self.exec)
    }

    pub fn total_sum_of_squares(&self, mean: &Centers) -> Result<Response> {
        let rows = &Rows { metric: Metric::Euclidean, ..*self.rows };
        let weighted = rows.weights.is_some() || rows.lengths.is_some();
        self.sum_costs(
            rows,
            mean,
            Labels::default(),
            weighted.then_some(|row| rows.scaled_weight(row)),
            &mut [],
        )
    }

    /// The exact sum of each row's cost to the centre of its label, times its `weight` if there is one.
    /// Unless `terms` is empty, it gets those products.
    fn sum_costs(
        &self,
        rows: &Rows,
        centers: &Centers,
        labels: Labels,
        weight: Option<impl Fn(usize) -> f64 + Sync>,
        terms: &mut [f64],
    ) -> Result<Response> {
        let add = |response: &mut Response, terms: &mut [f64], costed: CostBlock| {
            for (index, (row, &cost)) in costed.block.zip(costed.costs).enumerate() {
                let term = weight.as_ref().map_or(cost, |weight| weight(row) * cost);
                response.sum.add(term);
                if let Some(kept) = terms.get_mut(index) {
                    *kept = term;
                }
            }
            Ok(())
        };
        let outputs = terms.chunks_mut(cost_block_size(rows)).chain(repeat_with(Default::default));
        Response::merge_all(for_each_cost_block(rows, centers, labels, self.exec, outputs, add)?, self.exec)
    }

    /// A weighted sample without replacement: the rows of the highest `weight / E`, where each row's `E` is
    /// drawn from the exponential distribution.
    pub fn sample(&self, seed: u64, count: usize) -> Result<Response> {
        self.highest(count, |row| {
            let exponential = -(1.0 - uniform_at(seed, self.numbering.number(row))).ln();
            if self.rows.is_active(row) {
                (self.rows.scaled_weight(row) / exponential.abs()).max(f64::MIN_POSITIVE)
            } else {
                0.0
            }
        })
    }

    pub fn oversample(
        &self,
        nearest: &NearestCandidates,
        stage: Oversample,
        stats: &Stats,
    ) -> Result<Response> {
        let rows = self.rows;
        let d2_weight = |row: usize| rows.scaled_weight(row) * nearest.costs[row];
        match stage {
            Oversample::Potential => {
                let parts = self.exec.par_fold(
                    4 * rows.len(),
                    blocks(0..rows.len(), BLOCK),
                    Response::default,
                    |response, block| {
                        block.for_each(|row| response.sum.add(d2_weight(row)));
                        Ok(())
                    },
                )?;
                Response::merge_all(parts, self.exec)
            }
            Oversample::Draw { expected, potential } => {
                let seed = mix(nearest.seed, nearest.rounds as u64);
                let drawn = |row: usize| {
                    uniform_at(seed, self.numbering.number(row)) < d2_weight(row) / potential * expected
                };
                self.highest(usize::MAX, |row| f64::from(drawn(row)))
            }
            Oversample::Weigh => {
                let mut sums =
                    ClusterSums::new(FixedPoint::new(stats).without_columns(), nearest.candidates)?;
                for block in blocks(0..rows.len(), BLOCK) {
                    self.exec.checkpoint()?;
                    for row in block.filter(|&row| rows.is_active(row)) {
                        let (format, record) = sums.record_mut(nearest.labels[row] as usize);
                        format.add_entries(record, &[], rows.effective_weight(row), 1);
                    }
                }
                Ok(Response { sums: Some(sums), ..Response::default() })
            }
        }
    }

    /// The `count` rows of the highest positive `key`.
    fn highest(&self, count: usize, key: impl Fn(usize) -> f64 + Sync) -> Result<Response> {
        let parts = self.exec.par_fold(
            8 * self.rows.len(),
            blocks(0..self.rows.len(), BLOCK),
            TopRows::default,
            |highest, mut block| block.try_for_each(|row| highest.insert(count, key(row), row, 0)),
        )?;
        self.rank(parts, count)
    }

    /// Merges the threads' heaps into the top `wanted` rows.
    fn rank(&self, parts: Vec<TopRows>, wanted: usize) -> Result<Response> {
        let mut rows = Vec::new();
        reserve(&mut rows, parts.iter().map(|part| part.0.len()).sum())?;
        rows.extend(parts.into_iter().flat_map(|part| part.0).map(|(Reverse(bits), row, label)| RankedRow {
            row: self.numbering.number(row),
            key: f64::from_bits(bits),
            label: label.into(),
            effective_weight: self.rows.effective_weight(row),
        }));
        rows.sort_unstable_by(RankedRow::order);
        rows.truncate(wanted);
        self.with_values(rows, wanted)
    }

    /// A response with these `rows` and a copy of their values. Merging it with another keeps the top
    /// `wanted`.
    pub fn with_values(&self, rows: Vec<RankedRow>, wanted: usize) -> Result<Response> {
        let list = collect(rows.iter().map(|row| self.numbering.row(row.row) as u32))?;
        let mut values = CopiedRows::default();
        values.extend(self.rows, RowSet::List(&list), self.exec)?;
        Ok(Response { ranked: RankedRows { rows, values, wanted }, ..Response::default() })
    }
}
