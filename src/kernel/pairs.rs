//! Single pairs of a row and a centre, four at a time: the loop over them, and their float32 scores.

use fearless_simd::{f32x16, prelude::*};

use super::{precondition, prefetch};
use crate::metric::Distance;

/// The prefetch distance for rows, in pairs.
const PREFETCH_PAIRS: usize = 8;

/// Pairs of a row and a centre, whose words are of the type `T`.
#[derive(Clone, Copy)]
pub(crate) struct PairJob<'a, T> {
    /// The rows of a block, which have `row_stride` words each.
    pub row_words: &'a [T],
    pub row_stride: usize,
    /// The centres, each padded with zeros to `center_lines` cache lines. As much is read of a row, so the
    /// last row must be followed by the difference.
    pub center_words: &'a [[T; 16]],
    pub center_lines: usize,
    /// The row and the centre of each pair.
    pub rows: &'a [u32],
    pub centers: &'a [u32],
}

impl<'a, T> PairJob<'a, T> {
    /// Has `kernel` compute the `results` of each four pairs, from the lines of their rows and their centres.
    /// If fewer than four are left, the last is repeated.
    #[inline(always)]
    pub fn for_each_four<R: Copy>(
        self,
        results: &mut [R],
        kernel: impl Fn([&'a [[T; 16]]; 4], [&'a [[T; 16]]; 4]) -> [R; 4],
    ) {
        precondition!(self.rows.len() == results.len() && self.centers.len() == results.len());
        let len = self.center_lines;
        let row =
            |row: u32| &self.row_words[row as usize * self.row_stride..][..16 * len].as_chunks().0[..len];
        let center = |center: u32| &self.center_words[center as usize * len..][..len];
        for (first, results) in (0..).step_by(4).zip(results.chunks_mut(4)) {
            let ([a, b, c, d], centers) = (four(&self.rows[first..]), four(&self.centers[first..]));
            let centers = [center(centers[0]), center(centers[1]), center(centers[2]), center(centers[3])];
            // A copy of the kernel for one row reads each of its lines only once.
            let found = if [a, b, c, d] == [a; 4] {
                kernel([row(a); 4], centers)
            } else {
                self.rows.iter().skip(first + PREFETCH_PAIRS).take(4).for_each(|&ahead| prefetch(row(ahead)));
                kernel([row(a), row(b), row(c), row(d)], centers)
            };
            match results.first_chunk_mut() {
                Some(four) => *four = found,
                None => results.iter_mut().zip(found).for_each(|(result, found)| *result = found),
            }
        }
    }
}

/// The first four `numbers`. If there are fewer, the last is repeated.
#[inline(always)]
fn four(numbers: &[u32]) -> [u32; 4] {
    match numbers.first_chunk() {
        Some(&four) => four,
        None => std::array::from_fn(|index| numbers[index.min(numbers.len() - 1)]),
    }
}

/// `scores[i] = join over j of term(rows[i][j], centers[i][j])`
#[inline(always)]
pub(crate) fn score_floats<S: Simd, D: Distance>(simd: S, job: PairJob<f32>, scores: &mut [f32]) {
    precondition!(job.row_stride == 16 * job.center_lines);
    job.for_each_four(
        scores,
        #[inline(always)]
        |rows, centers| {
            let mut totals = [f32x16::splat(simd, 0.0); 4];
            for line in 0..centers[0].len() {
                for (total, (row, center)) in totals.iter_mut().zip(rows.iter().zip(&centers)) {
                    let row = f32x16::load_array_ref(simd, &row[line]);
                    *total = D::accumulate(*total, row, f32x16::load_array_ref(simd, &center[line]));
                }
            }
            // Each step halves the lanes of each pair.
            let (ab, cd) = (totals[0].deinterleave(totals[1]), totals[2].deinterleave(totals[3]));
            let (even, odd) = D::join(ab.0, ab.1).deinterleave(D::join(cd.0, cd.1));
            let (low, high) = D::join(even, odd).split();
            let (even, odd) = low.deinterleave(high);
            let (low, high) = D::join(even, odd).split();
            let (even, odd) = low.deinterleave(high);
            D::join(even, odd).to_array()
        },
    );
}
