//! The weight, mean and cost of any segment of the sorted values, in constant time.
//!
//! Prefix sums of squares would cancel on data that is far from zero, or in groups that are far apart. Here
//! every quantity is a sum of products of weights and of gaps between neighbours, none of them negative. So
//! each is right to a small multiple of the unit roundoff, relative to itself.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::base::{Buffer, Result};
use crate::exec::Executor;

/// The points are split into blocks of this size. A segment within one block is summed directly, with no
/// table.
const BLOCK: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Point {
    pub value: f64,
    /// Positive and normal.
    pub weight: f64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Segment {
    weight: f64,
    /// The mean less the first value.
    below: f64,
    /// The last value less the mean.
    above: f64,
    /// The weighted sum of squared distances to the mean.
    pub cost: f64,
}

impl Segment {
    #[inline(always)]
    fn of(point: Point) -> Self {
        Self { weight: point.weight, below: 0.0, above: 0.0, cost: 0.0 }
    }

    /// Joins this segment and the `next`, which begins `gap` after its end. Also returns how much that raises
    /// their cost.
    #[inline(always)]
    pub fn join(self, gap: f64, next: Self) -> (Self, f64) {
        let weight = self.weight + next.weight;
        let inverse = 1.0 / weight;
        let (share, next_share) = (self.weight * inverse, next.weight * inverse);
        let distance = self.above + gap + next.below;
        // This is `w w' / (w + w')`. It is computed from the larger share, since the smaller one can
        // underflow.
        let reduced_weight = if share > next_share { next.weight * share } else { self.weight * next_share };
        let rise = reduced_weight * distance * distance;
        let below = self.below + distance * next_share;
        let above = next.above + distance * share;
        (Self { weight, below, above, cost: self.cost + next.cost + rise }, rise)
    }
}

pub(super) struct Segments<'a> {
    pub points: &'a [Point],
    /// For each point, the segment from its block's start to it.
    heads: Buffer<Segment>,
    /// For each point, the segment from it to its block's end.
    tails: Buffer<Segment>,
    /// A disjoint sparse table. Level `l` splits the blocks into spans of `2^l`. For each block it holds the
    /// segment from it to the end of an even span, or from the start of an odd span to it.
    spans: Buffer<Segment>,
}

impl<'a> Segments<'a> {
    pub fn new(points: &'a [Point], exec: &Executor) -> Result<Self> {
        const TASK: usize = 512 * BLOCK;
        let mut heads = Buffer::zeroed(points.len())?;
        let mut tails = Buffer::zeroed(points.len())?;
        let tasks = points.chunks(TASK).zip(heads.chunks_mut(TASK).zip(tails.chunks_mut(TASK)));
        exec.par_for_each(16 * points.len(), tasks, |(points, (heads, tails))| {
            for (points, (heads, tails)) in
                points.chunks(BLOCK).zip(heads.chunks_mut(BLOCK).zip(tails.chunks_mut(BLOCK)))
            {
                let gap = |index: usize| points[index].value - points[index - 1].value;
                accumulate(heads, true, |index| Segment::of(points[index]), gap);
                accumulate(tails, false, |index| Segment::of(points[index]), gap);
            }
            Ok(())
        })?;
        let n_blocks = points.len().div_ceil(BLOCK);
        let mut spans = Buffer::zeroed(n_blocks * (n_blocks.ilog2() as usize + 1))?;
        exec.par_for_each(16 * spans.len(), spans.chunks_mut(n_blocks).enumerate(), |(level, spans)| {
            exec.for_each(16 << level, spans.chunks_mut(1 << level).enumerate(), |(span, segments)| {
                let start = |block: usize| ((span << level) + block) * BLOCK;
                let gap = |block: usize| points[start(block)].value - points[start(block) - 1].value;
                accumulate(segments, span % 2 == 1, |block| tails[start(block)], gap);
            })
        })?;
        Ok(Self { points, heads, tails, spans })
    }

    pub fn len(&self) -> usize {
        self.points.len()
    }

    /// How far a point lies above the one before it.
    #[inline(always)]
    pub fn gap(&self, point: usize) -> f64 {
        self.points[point].value - self.points[point - 1].value
    }

    /// The segment of some points, of which there is at least one.
    #[inline(always)]
    pub fn get(&self, range: Range<usize>) -> Segment {
        let (first, last) = (range.start / BLOCK, (range.end - 1) / BLOCK);
        if first == last {
            return self.sum(range);
        }
        let (mut left, mut right) = (self.tails[range.start], self.heads[range.end - 1]);
        let mut middle = last;
        if last - first == 2 {
            left = left.join(self.gap((first + 1) * BLOCK), self.spans[first + 1]).0;
        } else if last - first > 2 {
            let level = ((first + 1) ^ (last - 1)).ilog2() as usize;
            let spans = &self.spans[level * self.len().div_ceil(BLOCK)..];
            middle = (last - 1) >> level << level;
            left = left.join(self.gap((first + 1) * BLOCK), spans[first + 1]).0;
            right = spans[last - 1].join(self.gap(last * BLOCK), right).0;
        }
        left.join(self.gap(middle * BLOCK), right).0
    }

    /// One point that stands for some: their mean and their weight.
    pub fn merged(&self, range: Range<usize>) -> Point {
        let Segment { weight, below, above, .. } = self.get(range.clone());
        let (first, last) = (self.points[range.start].value, self.points[range.end - 1].value);
        Point { value: if below <= above { first + below } else { last - above }, weight }
    }

    #[inline(never)]
    fn sum(&self, range: Range<usize>) -> Segment {
        let extend = |sum: Segment, point| sum.join(self.gap(point), Segment::of(self.points[point])).0;
        (range.start + 1..range.end).fold(Segment::of(self.points[range.start]), extend)
    }
}

/// Writes the prefix joins of the parts if `rising`, and else their suffix joins. `gap(i)` is the gap before
/// part `i`.
#[inline(always)]
fn accumulate(
    sums: &mut [Segment],
    rising: bool,
    part: impl Fn(usize) -> Segment,
    gap: impl Fn(usize) -> f64,
) {
    let last = sums.len() - 1;
    if rising {
        sums[0] = part(0);
        (1..=last).for_each(|index| sums[index] = sums[index - 1].join(gap(index), part(index)).0);
    } else {
        sums[last] = part(last);
        (0..last).rev().for_each(|index| sums[index] = part(index).join(gap(index + 1), sums[index + 1]).0);
    }
}
