//! Which centres share a panel of sixteen, and which panels share a bound.

use std::ops::Range;

use crate::buffer::{collect, push, reserve, zeros};
use crate::centers::Centers;
use crate::error::Result;
use crate::kernel::{exact, vectorized};
use crate::team::Team;

/// The panels of a group that only saves on reductions, and carries no bound from pass to pass.
const PASSING_SPAN: usize = 4;
const REFINEMENTS: usize = 3;

pub(crate) struct Grouping {
    /// The panels of a group. The last group may have fewer.
    pub span: usize,
    /// The centre in each slot. Sixteen slots make a panel.
    pub members: Vec<u32>,
}

impl Grouping {
    /// A group's size is limited so that the tags in its keys spoil little of a score.
    pub const MOST_SPAN: usize = 256;

    /// Each centre in the slot of its own number.
    pub fn by_index(count: usize) -> Result<Self> {
        let span = count.div_ceil(16 * 256).clamp(PASSING_SPAN, Self::MOST_SPAN);
        Ok(Self { span, members: collect(0..count as u32)? })
    }

    /// Centres of like size together, since a group's error is that of its largest.
    pub fn by_size(centers: &Centers, origin: &[f64], team: &Team) -> Result<Self> {
        let mut grouping = Self::by_index(centers.len())?;
        if grouping.len() > 1 {
            let mut sizes = zeros(exact::padded(centers.len()))?;
            centers.costs_from(team.cpu, crate::Metric::Euclidean, origin, &mut sizes, &mut team.pace())?;
            let order = |&a: &u32, &b: &u32| sizes[a as usize].total_cmp(&sizes[b as usize]).then(a.cmp(&b));
            grouping.members.sort_unstable_by(order);
        }
        Ok(grouping)
    }

    /// Centres that lie close together, so that most groups are far from any one row.
    pub fn by_place(centers: &Centers, span: usize, team: &Team) -> Result<Self> {
        let mut members = collect(0..centers.len() as u32)?;
        let mut parts = vec![&mut members[..]];
        while !parts.is_empty() {
            let tasks = parts.into_iter().filter(|part| part.len() > 16 * span);
            let halves = team.run(4 * centers.values().len(), tasks, Vec::new, |halves, part| {
                let count = part.len().div_ceil(16 * span) / 2 * 16 * span;
                bisect(centers, part, count, team)?;
                reserve(halves, 2)?;
                halves.extend(<[_; 2]>::from(part.split_at_mut(count)));
                Ok(())
            })?;
            parts = Vec::new();
            halves.into_iter().flatten().try_for_each(|half| push(&mut parts, half))?;
        }
        Ok(Self { span, members })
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

/// Balanced 2-means: puts first the `count` centres that lie lowest along the line between the two sides' means.
fn bisect(centers: &Centers, part: &mut [u32], count: usize, team: &Team) -> Result<()> {
    let (mut direction, mut heights, mut pace) = (zeros(centers.stride())?, Vec::new(), team.pace());
    reserve(&mut heights, part.len())?;
    for _ in 0..=REFINEMENTS {
        vectorized!(team.cpu, _simd => {
            direction.fill(0.0);
            for (index, &center) in part.iter().enumerate() {
                pace.spend(direction.len())?;
                let share = if index < count { -1.0 / count as f64 } else { 1.0 / (part.len() - count) as f64 };
                direction.iter_mut().zip(centers.get(center as usize)).for_each(|(sum, value)| *sum += share * value);
            }
            heights.clear();
            for &center in part.iter() {
                pace.spend(direction.len())?;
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
