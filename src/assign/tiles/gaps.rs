//! Margins from the distances between centres, for strips whose rows have labels but no margins yet.
//!
//! That is so after seeding and after a sort. Without these margins, such a pass would score every centre. If
//! each row of a strip is within `upper` of some centre `a` among the strip's labels, then by the triangle
//! inequality
//!
//! ```text
//! d(i, j) - d(i, nearest) >= min over a of gap(a, j) - 2 upper
//! ```
//!
//! Such a strip is always searched in the same pass. After that, each row's label is its nearest centre, and
//! so this is a margin.

use fearless_simd::Simd;
use ndarray::{ArrayView2, s};

use crate::base::{Result, ensure_len};
use crate::data::{Centers, Matrix, RowSet, Rows};
use crate::exec::Poller;
use crate::kernel::tile::Line;
use crate::metric::Metric;
use crate::search::{EncodedRows, SearchContext, TileCenters};

/// The centres, encoded as tiles as if they were rows, so that the tile kernel can score them against each
/// other.
pub(super) struct Gaps {
    encoded: EncodedRows,
    n_clusters: usize,
}

/// The gaps from the centre that was last asked for. Once rows are sorted, many strips in a row ask for the
/// same one.
#[derive(Default)]
pub(super) struct KnownGaps {
    center: Option<u32>,
    lower: Vec<Line>,
}

impl Gaps {
    pub fn new(context: &SearchContext, centers: &Centers) -> Result<Self> {
        let padded = ArrayView2::from_shape((centers.len(), centers.stride()), centers.values());
        let matrix =
            Matrix::F64(padded.expect("the shape is the length").slice_move(s![.., ..centers.n_features()]));
        let rows = Rows::new(matrix, Metric::Euclidean, None);
        let encoded = EncodedRows::new(
            context.encoded_rows.encoding,
            &rows,
            context.scaling,
            usize::MAX,
            context.exec,
        )?;
        Ok(Self { encoded, n_clusters: centers.len() })
    }

    /// A lower bound on `gap(center, j)` for each centre `j`.
    #[inline(always)]
    pub fn from<'k, S: Simd>(
        &self,
        simd: S,
        centers: &TileCenters,
        center: u32,
        known: &'k mut KnownGaps,
        poller: &mut Poller,
    ) -> Result<&'k [Line]> {
        if known.center != Some(center) {
            let tiles = self
                .encoded
                .cached_tiles(&RowSet::Range(0..self.n_clusters))
                .expect("the budget has no limit")
                .chunks_exact(self.encoded.stride);
            let lower = ensure_len(&mut known.lower, tiles.len())?;
            for (tile, lower) in tiles.zip(lower) {
                centers.score_tile(tile, &[center], std::slice::from_mut(lower), poller)?;
                lower.store(centers.bounds(simd, tile).lower(lower.load(simd)));
            }
            known.center = Some(center);
        }
        Ok(&known.lower)
    }
}
