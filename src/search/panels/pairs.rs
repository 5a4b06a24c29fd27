//! Scores single pairs of a row and a centre, for rows whose bounds leave only a few centres.
//!
//! In a panel a centre's words lie far apart, so this keeps a second copy with each centre in one piece. A
//! pair's score has the same error as a panel's, so [`PanelBlock`] says what it proves. The kernel takes four
//! pairs at a time.

use fearless_simd::{f32x4, prelude::*};

use super::block::PanelBlock;
use super::centers::Panels;
use crate::base::{Buffer, Result, zeros};
use crate::kernel::int8::Products;
use crate::kernel::pairs::{CenterMeta, Pairing, PointTable};
use crate::kernel::panel::RowMeta;
use crate::kernel::{Cpu, prefetch, vectorized};
use crate::search::context::SearchContext;

/// The prefetch distance for encoded rows, in rows.
const PREFETCH_ROWS: usize = 8;

/// The scores of four pairs, and the errors of their centres.
pub(crate) type ScoredPairs = [[f32; 4]; 2];

/// The loops of this file, compiled for one codec's arithmetic.
#[derive(Clone, Copy)]
pub(in crate::search) struct PairKernel {
    offset_product: fn(Cpu, &[f32]) -> i32,
    bound_own: fn(&PairCenters, &PanelBlock, &[u32], OwnBounds),
    score: fn(&PairCenters, &PanelBlock, Candidates, &mut [ScoredPairs]),
}

impl PairKernel {
    pub fn new<P: Pairing>() -> Self {
        let offset_product = |cpu, words: &[f32]| vectorized!(cpu, |simd| P::offset_product(simd, words));
        Self { offset_product, bound_own: bound_own::<P>, score: score::<P> }
    }
}

/// For each four pairs: their one row, and the slots of their centres.
pub(crate) type Candidates<'a> = (&'a [u32], &'a [[u32; 4]]);

/// For each row of a block: the slot of its own centre, and the bounds to renew.
pub(crate) struct OwnBounds<'a> {
    pub slots: &'a [u32],
    pub cutoffs: &'a mut [f32],
    pub lower: &'a mut [f32],
}

pub(crate) struct PairCenters {
    kernel: PairKernel,
    /// The words of a centre, padded with zeros to a multiple of eight. As many are read of a row, and so the
    /// kernel may read into the next row.
    stride: usize,
    words: Buffer<f32>,
    metas: Vec<CenterMeta>,
}

impl PairCenters {
    /// `None` if the codec has no kernel for pairs.
    pub fn new(context: &SearchContext, panels: &Panels) -> Result<Option<Self>> {
        let SearchContext { scaling, encoded_rows, exec, .. } = *context;
        let Some(kernel) = panels.codec.pair_kernel(scaling.metric) else { return Ok(None) };
        let stride = encoded_rows.stride.next_multiple_of(8);
        let mut words = Buffer::zeroed(panels.n_centers() * stride)?;
        let mut metas = zeros(panels.n_centers())?;
        let slots = words.chunks_exact_mut(stride).zip(&mut metas).enumerate();
        exec.for_each(4 * stride, slots, |(slot, (words, meta))| {
            let (panel, lane) = (slot / 16, slot % 16);
            let lines = &panels.lines[panel * panels.depth..][..panels.depth];
            words[..encoded_rows.stride].iter_mut().zip(lines).for_each(|(word, line)| *word = line[lane]);
            *meta = CenterMeta {
                quant_step: panels.metas[panel].quant_step[lane],
                squared_length: panels.metas[panel].squared_length[lane],
                error: panels.errors[panel][lane],
                offset_product: (kernel.offset_product)(exec.cpu, words),
            };
        })?;
        Ok(Some(Self { kernel, stride, words, metas }))
    }

    /// Scores each of `rows` against its own centre. The row's cutoff falls to that centre's, if that is
    /// lower, and `lower` becomes the centre's lower bound.
    pub fn bound_own(&self, block: &PanelBlock, rows: &[u32], bounds: OwnBounds) {
        (self.kernel.bound_own)(self, block, rows, bounds);
    }

    pub fn score(&self, block: &PanelBlock, candidates: Candidates, scored: &mut [ScoredPairs]) {
        (self.kernel.score)(self, block, candidates, scored);
    }
}

/// The rows and the centres as plain slices, which a loop can keep in registers.
#[derive(Clone, Copy)]
struct Tables<'a> {
    rows: PointTable<'a, RowMeta>,
    centers: PointTable<'a, CenterMeta>,
}

impl<'a> Tables<'a> {
    #[inline(always)]
    fn new(centers: &'a PairCenters, block: &PanelBlock<'a>) -> Self {
        let rows = PointTable::new(block.rows.words, block.rows.stride, centers.stride, block.rows.metas);
        Self {
            rows,
            centers: PointTable::new(&centers.words, centers.stride, centers.stride, &centers.metas),
        }
    }

    /// The scores of four pairs, and the errors of their centres.
    #[inline(always)]
    fn score<S: Products, P: Pairing>(
        self,
        simd: S,
        rows: [u32; 4],
        slots: [u32; 4],
    ) -> (f32x4<S>, f32x4<S>) {
        macro_rules! look_up {
            ($table:expr, $indices:expr) => {{
                let [a, b, c, d] = $indices;
                let [a, b, c, d] = [$table.get(a), $table.get(b), $table.get(c), $table.get(d)];
                ([a.0, b.0, c.0, d.0], [a.1, b.1, c.1, d.1])
            }};
        }
        let (rows, row_metas) = look_up!(self.rows, rows);
        let (centers, metas) = look_up!(self.centers, slots);
        let metas = CenterMeta::transpose(simd, metas);
        (P::score(simd, rows, centers, row_metas, &metas), metas.error)
    }
}

fn bound_own<P: Pairing>(centers: &PairCenters, block: &PanelBlock, rows: &[u32], bounds: OwnBounds) {
    vectorized!(block.cpu, |simd| {
        let (block, OwnBounds { slots, cutoffs, lower }) = (*block, bounds);
        let (tables, metas) = (Tables::new(centers, &block), block.rows.metas);
        for first in (0..rows.len()).step_by(4) {
            if block.rows.stride > 32 {
                rows.iter()
                    .skip(first + PREFETCH_ROWS)
                    .take(4)
                    .for_each(|&row| prefetch(block.rows.row(row)));
            }
            // The last four repeats its last row.
            let row = |offset: usize| rows[(first + offset).min(rows.len() - 1)];
            let four = [row(0), row(1), row(2), row(3)];
            let [a, b, c, d] = four.map(|row| row as usize);
            let (scores, errors) = tables.score::<_, P>(simd, four, [slots[a], slots[b], slots[c], slots[d]]);
            let old = f32x4::load_array(simd, [cutoffs[a], cutoffs[b], cutoffs[c], cutoffs[d]]);
            let new = block.cutoffs(simd, scores, errors, [&metas[a], &metas[b], &metas[c], &metas[d]]);
            let (new_cutoffs, new_lower) =
                (new.min(old).to_array(), (block.lower_bound(scores) - errors).to_array());
            for (lane, row) in [a, b, c, d].into_iter().enumerate() {
                (cutoffs[row], lower[row]) = (new_cutoffs[lane], new_lower[lane]);
            }
        }
    });
}

fn score<P: Pairing>(
    centers: &PairCenters,
    block: &PanelBlock,
    (rows, slots): Candidates,
    scored: &mut [ScoredPairs],
) {
    vectorized!(block.cpu, |simd| {
        let tables = Tables::new(centers, block);
        for ((&row, &slots), scored) in rows.iter().zip(slots).zip(scored) {
            let (scores, errors) = tables.score::<_, P>(simd, [row; 4], slots);
            *scored = [scores.to_array(), errors.to_array()];
        }
    });
}
