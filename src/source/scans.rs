//! The requests that one read of the rows answers. All sources share this code, however they label the rows.

use std::iter::{repeat, repeat_with};

use super::numbering::Numbering;
use super::protocol::{Oversample, Response, Scan, add_by_cluster};
use super::top_rows::TopRows;
use crate::base::{ExactSum, Result, collect, ensure_len, mix, uniform_at};
use crate::data::{Centers, CopiedRows, RankedRow, RankedRows, RowSet, Rows, Stats};
use crate::exact::{CLEAR_GAP, CostBlock, Labels, cost_block_size, for_each_cost_block};
use crate::exec::{Executor, blocks};
use crate::metric::Metric;
use crate::seed::NearestCandidates;
use crate::update::{ClusterSums, FixedPoint};

pub(super) const BLOCK: usize = 1 << 14;

pub(crate) struct RowScans<'a> {
    pub rows: &'a Rows<'a>,
    pub exec: &'a Executor<'a>,
    pub numbering: Numbering<'a>,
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
            Scan::Fingerprints => {
                fingerprints(self.rows.len(), centers.len(), labels, self.numbering, self.exec)
            }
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
        self.rank(TopRows::of(self.rows.len(), count, |row| (key(row), 0), self.exec)?, count)
    }

    fn rank(&self, parts: Vec<TopRows>, wanted: usize) -> Result<Response> {
        let rows = TopRows::merge(parts, wanted, self.numbering, |row| self.rows.effective_weight(row))?;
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

/// A cluster's fingerprint is the sum of the hashes of its rows' numbers, so it does not depend on the
/// partitioning. Rows that are in no cluster are left out.
pub(crate) fn fingerprints(
    n_rows: usize,
    n_clusters: usize,
    labels: Labels,
    numbering: Numbering,
    exec: &Executor,
) -> Result<Response> {
    let new_state = <(Response, Vec<u32>)>::default;
    let parts =
        exec.par_fold(8 * n_rows, blocks(0..n_rows, BLOCK), new_state, |(response, scratch), block| {
            let own = ensure_len(scratch, block.len())?;
            labels.copy_to(block.clone(), own);
            let fingerprints = ensure_len(&mut response.fingerprints, n_clusters)?;
            for (row, &label) in block.zip(&*own) {
                if let Some(sum) = fingerprints.get_mut(label as usize) {
                    *sum = sum.wrapping_add(mix(0, numbering.number(row)));
                }
            }
            Ok(())
        })?;
    Response::merge_all(parts.into_iter().map(|(response, _)| response), exec)
}
