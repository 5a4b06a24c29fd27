//! Which centres share a panel, and which panels form a *group*. A search keeps one lower bound for each row
//! and group.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Result, collect, push, reserve, zeros};
use crate::data::Centers;
use crate::exec::Executor;
use crate::kernel::float64;
use crate::kernel::vectorized;
use crate::metric::Metric;

/// The fewest panels in a group whose bounds are not kept. Larger groups need fewer reductions across lanes.
const MIN_SPAN: usize = 4;
/// The passes of balanced 2-means after the first, in [`bisect`].
const REFINEMENTS: usize = 3;

#[derive(Clone)]
pub(crate) struct Grouping {
    /// The panels of a group. The last group may have fewer.
    pub span: usize,
    /// The centre in each slot. Sixteen slots make a panel.
    pub members: Arc<Vec<u32>>,
}

impl Grouping {
    /// A centre's index in its group replaces the low bits of its score, so a larger group would lose too
    /// much precision.
    pub const MAX_SPAN: usize = 256;

    /// Each centre in the slot of its own number.
    pub fn by_number(count: usize) -> Result<Self> {
        collect(0..count as u32).map(Self::in_order)
    }

    /// `members` has the centre for each slot.
    pub fn in_order(members: Vec<u32>) -> Self {
        let span = members.len().div_ceil(16 * 256).clamp(MIN_SPAN, Self::MAX_SPAN);
        Self { span, members: Arc::new(members) }
    }

    /// Centres of similar length together. A quantised centre's error grows with its length, and a group's
    /// bound allows for the largest error in it.
    pub fn by_length(centers: &Centers, origin: &[f64], exec: &Executor) -> Result<Self> {
        let mut grouping = Self::by_number(centers.len())?;
        if grouping.len() > 1 {
            let mut lengths = zeros(float64::padded(centers.len()))?;
            centers.costs_from(exec.cpu, Metric::Euclidean, origin, &mut lengths, &mut exec.poller())?;
            let order =
                |&a: &u32, &b: &u32| lengths[a as usize].total_cmp(&lengths[b as usize]).then(a.cmp(&b));
            Arc::make_mut(&mut grouping.members).sort_unstable_by(order);
        }
        Ok(grouping)
    }

    /// Centres that lie close together, in groups of `span` panels, so that most groups are far from any one
    /// row.
    pub fn by_proximity(centers: &Centers, span: usize, exec: &Executor) -> Result<Self> {
        let mut members = collect(0..centers.len() as u32)?;
        let mut parts = vec![&mut members[..]];
        while !parts.is_empty() {
            let tasks = parts.into_iter().filter(|part| part.len() > 16 * span);
            let halves = exec.par_fold(4 * centers.values().len(), tasks, Vec::new, |halves, part| {
                let count = part.len().div_ceil(16 * span) / 2 * 16 * span;
                bisect(centers, part, count, exec)?;
                reserve(halves, 2)?;
                halves.extend(<[_; 2]>::from(part.split_at_mut(count)));
                Ok(())
            })?;
            parts = Vec::new();
            halves.into_iter().flatten().try_for_each(|half| push(&mut parts, half))?;
        }
        Ok(Self { span, members: Arc::new(members) })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.members.len().div_ceil(16 * self.span)
    }

    #[inline]
    pub fn panels(&self, group: usize) -> Range<usize> {
        group * self.span..((group + 1) * self.span).min(self.members.len().div_ceil(16))
    }

    #[inline]
    pub fn group_of_slot(&self, slot: u32) -> usize {
        (slot / (16 * self.span as u32)) as usize
    }

    pub fn groups(&self) -> std::slice::Chunks<'_, u32> {
        self.members.chunks(16 * self.span)
    }
}

/// Balanced 2-means: puts first the `count` centres that lie lowest along the line between the
/// two sides' means.
fn bisect(centers: &Centers, part: &mut [u32], count: usize, exec: &Executor) -> Result<()> {
    let mut direction = zeros(centers.stride())?;
    let mut heights = Vec::new();
    let mut poller = exec.poller();
    reserve(&mut heights, part.len())?;
    for _ in 0..=REFINEMENTS {
        vectorized!(exec.cpu, |_simd| {
            direction.fill(0.0);
            for (index, &center) in part.iter().enumerate() {
                poller.tick(direction.len())?;
                let share =
                    if index < count { -1.0 / count as f64 } else { 1.0 / (part.len() - count) as f64 };
                direction
                    .iter_mut()
                    .zip(centers.get(center as usize))
                    .for_each(|(sum, value)| *sum += share * value);
            }
            heights.clear();
            for &center in part.iter() {
                poller.tick(direction.len())?;
                heights.push((dot(&direction, centers.get(center as usize)), center));
            }
            Result::Ok(())
        })?;
        heights.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0));
        part.iter_mut().zip(&heights).for_each(|(member, height)| *member = height.1);
    }
    Ok(())
}

#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let mut lanes = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        (0..8).for_each(|lane| lanes[lane] += a[lane] * b[lane]);
    }
    lanes.iter().sum()
}
