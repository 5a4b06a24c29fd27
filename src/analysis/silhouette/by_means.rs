//! Mean squared distances to the groups from their means alone. For the rows `y` of any group,
//!
//! ```text
//! sum_y |x - y|^2 = size |x - mean|^2 + sum_y |y - mean|^2
//! ```
//!
//! in which nothing cancels. Under cosine that is twice the sum of the costs, for the rows that are not zero.

use super::Labelled;
use super::sparse_points::SparsePoints;
use crate::analysis::groups::Groups;
use crate::analysis::sparse_means::{SparseMean, are_mostly_zero, sparse_means};
use crate::base::{Result, ensure_len, filled, reserve};
use crate::data::{Centers, PointBuffer, RowSet, rows_per_buffer};
use crate::exact::{Referee, is_mostly_zero};
use crate::exec::blocks;
use crate::kernel::float64;
use crate::kernel::scan::IndexList;
use crate::kernel::vectorized;
use crate::metric::{Metric, ZERO_ROW_COST};
use crate::search::{
    CodecChooser, EncodedRows, Index, MAX_UNFILTERED_VALUES, SearchContext, SearchScratch, SlotOrder, Use,
};
use crate::source::LocalSource;

/// The most rows whose distances to one mean are computed at once.
const PART: usize = 128;
/// The most sparse means that are indexed at once.
const INDEXED_MEANS: usize = 1024;

/// A row's mean squared distance to group `j` is `|x - mean[j]|^2 * slopes[j] + offsets[j]`.
struct Coefficients {
    slopes: Vec<f64>,
    offsets: Vec<f64>,
}

/// Numbers that are not negative are in the order of their bits, whose minimum the compiler vectorises.
#[inline(always)]
fn least(values: &[f64]) -> f64 {
    f64::from_bits(values.iter().fold(i64::MAX, |least, value| least.min(value.to_bits() as i64)) as u64)
}

impl Labelled<'_> {
    pub(super) fn by_means(&self, silhouettes: &mut [f64]) -> Result<()> {
        let LocalSource { rows, stats, exec, .. } = *self.source;
        if are_mostly_zero(&rows, exec)? {
            let means = sparse_means(&rows, self.labels, self.sizes.len(), exec)?;
            let coefficients =
                &self.coefficients(means.iter().map(|mean| (mean.size, mean.sum_of_squares)))?;
            return self.by_sparse_means(&means, coefficients, silhouettes);
        }
        let groups = Groups::new(rows, stats, self.labels, self.sizes.len(), exec)?;
        let coefficients = &self.coefficients(groups.sizes().zip(groups.sums_of_squares()?))?;
        if groups.means.values().len() <= MAX_UNFILTERED_VALUES {
            self.by_all_means(&groups.means, coefficients, silhouettes)
        } else {
            self.by_filter(&groups.means, coefficients, silhouettes)
        }
    }

    /// `groups` gives each group's number of rows that are not zero, and their sum of squares.
    fn coefficients(&self, groups: impl Iterator<Item = (f64, f64)>) -> Result<Coefficients> {
        let mut coefficients =
            Coefficients { slopes: filled(self.sizes.len(), 0.0)?, offsets: filled(self.sizes.len(), 0.0)? };
        for (group, ((active, squares), size)) in groups.zip(self.sizes).enumerate() {
            coefficients.slopes[group] = active / size;
            coefficients.offsets[group] = (squares + (size - active) * 2.0 * ZERO_ROW_COST) / size;
        }
        Ok(coefficients)
    }

    fn by_sparse_means(
        &self,
        means: &[SparseMean],
        coefficients: &Coefficients,
        silhouettes: &mut [f64],
    ) -> Result<()> {
        let LocalSource { ref rows, exec, .. } = *self.source;
        let mut points = SparsePoints::new(rows.n_features())?;
        // Each row's mean distance to its own group, and the least to any other.
        let mut found = filled(rows.len(), [f64::INFINITY; 2])?;
        for groups in blocks(0..means.len(), INDEXED_MEANS) {
            let append = |group: usize, entries: &mut Vec<_>| {
                reserve(entries, means[group].entries.len()).map(|()| entries.extend(&means[group].entries))
            };
            points.load(groups.clone(), append, &mut exec.poller())?;
            let tasks = blocks(0..rows.len(), PART).zip(found.chunks_mut(PART));
            let new_state = <(Vec<_>, Vec<_>)>::default;
            exec.par_fold(
                rows.read_work().saturating_mul(groups.len()),
                tasks,
                new_state,
                |(entries, squared), (block, found)| {
                    let (squared, poller) = (ensure_len(squared, groups.len())?, &mut exec.poller());
                    for (row, [own, nearest]) in block.zip(found) {
                        entries.clear();
                        rows.push_entries(row, entries)?;
                        points.squared_distances(exec.cpu, entries, squared, poller)?;
                        for (group, squared) in groups.clone().zip(&*squared) {
                            let least =
                                if group == self.labels[row] as usize { &mut *own } else { &mut *nearest };
                            *least =
                                least.min(squared * coefficients.slopes[group] + coefficients.offsets[group]);
                        }
                    }
                    Ok(())
                },
            )?;
        }
        exec.par_fill(silhouettes, |row| self.silhouette(row, found[row][0], found[row][1]))
    }

    /// One mean at a time, with a row in each vector lane.
    fn by_all_means(
        &self,
        means: &Centers,
        coefficients: &Coefficients,
        silhouettes: &mut [f64],
    ) -> Result<()> {
        let LocalSource { ref rows, exec, .. } = *self.source;
        let size = rows_per_buffer(rows.n_features()).min(PART);
        let tasks = blocks(0..rows.len(), 16 * size).zip(silhouettes.chunks_mut(16 * size));
        let work = rows.read_work().saturating_mul(means.len());
        exec.par_fold(work, tasks, PointBuffer::default, |buffer, (block, silhouettes)| {
            for (part, silhouettes) in blocks(block, size).zip(silhouettes.chunks_mut(size)) {
                let points = buffer.load(exec.cpu, rows, RowSet::Range(part.clone()))?;
                let labels = &self.labels[part.clone()];
                let [mut squared, mut own, mut nearest] = [[f64::INFINITY; PART]; 3];
                for (group, mean) in means.iter().enumerate() {
                    float64::costs_to(exec.cpu, Metric::SqEuclidean, points, mean, &mut squared);
                    let (slope, offset) = (coefficients.slopes[group], coefficients.offsets[group]);
                    vectorized!(exec.cpu, |_simd| {
                        for ((&label, squared), (own, nearest)) in
                            labels.iter().zip(&squared).zip(own.iter_mut().zip(&mut nearest))
                        {
                            let (is_own, value) = (label == group as u32, squared * slope + offset);
                            *own = if is_own { value } else { *own };
                            *nearest = if !is_own & (value < *nearest) { value } else { *nearest };
                        }
                    });
                }
                for (index, (row, found)) in part.zip(silhouettes).enumerate() {
                    *found = self.silhouette(row, own[index], nearest[index]);
                }
            }
            Ok(())
        })?;
        Ok(())
    }

    /// The referee computes the distances to a row's own group, to the other group with the least lower
    /// bound, and to any group whose bound is below that distance.
    fn by_filter(&self, means: &Centers, coefficients: &Coefficients, silhouettes: &mut [f64]) -> Result<()> {
        let LocalSource { ref rows, scaling, exec, .. } = *self.source;
        let encoded_rows =
            &EncodedRows::uncached(CodecChooser::default().choose(Use::TightBounds, rows, exec), rows)?;
        let context = SearchContext { rows, scaling, encoded_rows, exec };
        let index = Index::new(scaling, SlotOrder::ByNumber);
        let search = index.search(context, means)?;
        let unit = scaling.distance_scale.recip();
        let size = context.block_size(means.len()).min(256);
        let tasks = blocks(0..rows.len(), size).zip(silhouettes.chunks_mut(size));
        let new_state =
            || (Referee::new(rows, means, exec), SearchScratch::default(), IndexList::default(), Vec::new());
        let work = rows.read_work().saturating_mul(means.len());
        exec.par_fold(work, tasks, new_state, |(referee, scratch, list, bounds), (block, silhouettes)| {
            let first = block.start;
            let bounds = ensure_len(bounds, means.len())?;
            list.set(0..block.len())?;
            search.lower_bounds(scratch, referee, block, list, |offset, lower, referee| {
                let (row, own) = (first + offset, self.labels[first + offset] as usize);
                let lowest = vectorized!(exec.cpu, |_simd| {
                    let terms = coefficients.slopes.iter().zip(&coefficients.offsets);
                    for ((bound, &lower), (slope, offset)) in bounds.iter_mut().zip(&*lower).zip(terms) {
                        let distance = if lower > 0.0 { f64::from(lower) * unit } else { 0.0 };
                        *bound = distance * distance * slope + offset;
                    }

                    bounds[own] = f64::INFINITY;
                    least(bounds)
                });
                if is_mostly_zero(0, rows.n_features()) {
                    referee.load_by_values(row)?;
                }
                let mut mean_to = |group: usize| {
                    let squared = referee.estimate(group)? / rows.metric.cost_factor();
                    Result::Ok(squared * coefficients.slopes[group] + coefficients.offsets[group])
                };
                let likely = bounds.iter().position(|&bound| bound == lowest).unwrap_or(own);
                let mut nearest = mean_to(likely)?;
                bounds[likely] = f64::INFINITY;
                if vectorized!(exec.cpu, |_simd| least(bounds)) < nearest {
                    for (group, &bound) in bounds.iter().enumerate() {
                        if bound < nearest {
                            nearest = nearest.min(mean_to(group)?);
                        }
                    }
                }
                silhouettes[offset] = self.silhouette(row, mean_to(own)?, nearest);
                Ok(())
            })
        })?;
        Ok(())
    }
}
