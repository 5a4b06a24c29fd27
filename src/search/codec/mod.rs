//! Codecs: the cheap forms in which the search reads rows and centres.
//!
//! Each codec is one file, which encodes rows, packs centres, scores them against each other, and states the
//! error of its scores. Nothing else depends on which codec is in use. docs/internals/error-bounds.md derives
//! the error bounds.
//!
//! The search calls a codec through a trait object, once for a batch of rows. The loops within a call are
//! compiled for that codec and for the processor's instruction set.
//!
//! Encoded points are stored in 32-bit *words*, typed as `f32`. A word holds one float, two 16-bit codes or
//! four 8-bit codes.

mod f32_panels;
mod f32_tiles;
mod int16_tiles;
mod int8;
mod int8_tiles;
mod sparse;

use std::ops::Deref;
use std::panic::RefUnwindSafe;

pub(super) use self::f32_panels::score_accurately;
pub(super) use self::int8::{PROJECTED_CODEC, encode_in_8_bits};
pub(super) use self::int16_tiles::pack_in_16_bits;
use super::panels::centers::CenterCode;
use super::panels::encode::RowJob;
use super::panels::pairs::PairKernel;
use super::panels::scan::ScoreJob;
use super::scaling::Scaling;
use super::tiles::centers::TileErrorBound;
use crate::base::Result;
use crate::data::Rows;
use crate::kernel::int8::Ready;
use crate::kernel::panel::RowMeta;
use crate::kernel::tile::{Batch, CenterWords, Line};
use crate::kernel::{Cpu, Lookahead};
use crate::metric::Metric;

/// Every codec. Within a layout, [`choose`](super::choose) takes the first that suits the rows, so the
/// fastest comes first.
const CODECS: &[Codec] = &[
    NO_FILTER,
    // Tiles.
    int16_tiles::CODEC,
    f32_tiles::CODEC,
    int8_tiles::CODEC,
    // Panels.
    sparse::CODEC,
    int8::CODEC,
    f32_panels::CODEC,
    int8::ALWAYS_PROJECTED,
];

pub(super) const N_CODECS: usize = CODECS.len();

/// Without a codec, the referee computes every distance.
const NO_FILTER: Codec = Codec {
    name: "none",
    is_quantized: false,
    supports: |_| true,
    min_features: 0,
    stride: |_| 0,
    layout: Layout::None,
};

/// What must be known of a codec in order to choose it.
pub(crate) struct Codec {
    pub name: &'static str,
    /// Whether it is coarser than float32. On some data such a codec leaves the referee more work than it
    /// saves, and is then dropped for the next one. A fit judges that after every pass. A model judges only
    /// the codec for tiles, on its first large query. With panels it scores a row again in float32 if too
    /// many candidates are left.
    pub is_quantized: bool,
    /// Whether it can encode these rows, and its error bound holds under their metric.
    pub supports: fn(&Rows) -> bool,
    /// With fewer features than this, a later codec is faster.
    pub(super) min_features: usize,
    /// The words that a row takes, given the number of features. Zero if rows are read where they lie.
    pub stride: fn(usize) -> usize,
    pub(super) layout: Layout,
}

#[derive(Clone, Copy)]
pub(super) enum Layout {
    None,
    Tiles(&'static dyn TileCodec),
    Panels(&'static dyn PanelCodec),
}

/// A codec for [tiles](super::tiles). A quantised one starts each tile and each centre with the
/// [header](crate::kernel::tile::HEADER) that holds its quantisation step and its squared length.
pub(super) trait TileCodec: Sync + RefUnwindSafe {
    /// Encodes one tile. `features` has a line for each of the `n_features`, and a line of zeros if that
    /// number is odd.
    fn encode(
        &self,
        cpu: Cpu,
        features: &[Line],
        n_features: usize,
        tile: &mut [Line],
        ahead: &mut Lookahead,
    );

    /// The words that a centre takes.
    fn center_stride(&self, n_features: usize) -> usize;

    /// Encodes a centre that is scaled, and padded with zeros to a multiple of sixteen. A quantised codec
    /// returns an upper bound on the distance from the encoded centre to the true one.
    fn pack(&self, cpu: Cpu, scaling: &Scaling, center: &[f32], words: &mut [f32]) -> f32;

    /// Writes the scores of a batch, and the two lowest of each row, as [`score_batch`] does.
    ///
    /// [`score_batch`]: crate::kernel::tile::score_batch
    fn score(
        &self,
        cpu: Cpu,
        metric: Metric,
        batch: Batch,
        centers: CenterWords,
        scores: &mut [Line],
        lowest: &mut [[Line; 2]],
    );

    /// The error of any score against these centres. `errors` are the values that [`pack`](Self::pack)
    /// returned.
    fn error_bound(
        &self,
        scaling: &Scaling,
        centers: CenterWords,
        errors: &[f32],
        n_features: usize,
    ) -> TileErrorBound;
}

/// A codec for [panels](super::panels). It states its error in three parts, as
/// [`block`](super::panels::block) defines them: one for each row, one for each centre, and one relative to
/// the distance.
pub(super) trait PanelCodec: Sync + RefUnwindSafe {
    /// Whether a row has a second plane of as many words, with which it can be
    /// [rescored](super::panels::rescore).
    fn has_low_plane(&self) -> bool {
        false
    }

    /// Encodes the rows of the job, each with its own error.
    fn encode(&self, job: RowJob) -> Result<()>;

    /// The relative error of a distance. By default it is that of a float32 sum over all features. A codec
    /// that reads non-zeros is told the most that a row has.
    fn relative_error(&self, dense_error: f32, _n_non_zeros: usize) -> f32 {
        dense_error
    }

    /// The words that a centre takes.
    fn center_stride(&self, cpu: Cpu, n_features: usize) -> usize;

    /// Encodes a centre that is scaled, and padded with zeros to a multiple of sixteen.
    fn pack(&self, cpu: Cpu, scaling: &Scaling, center: &[f32], words: &mut [f32]) -> CenterCode;

    fn score(&self, job: ScoreJob);

    /// Keeps the processor ready for many calls of [`score`](Self::score), until the result is dropped.
    fn stay_ready(&self, _cpu: Cpu) -> Ready {
        Ready::default()
    }

    /// The kernel for single pairs of a row and a centre, if that is faster than scoring the centre's whole
    /// panel.
    fn pair_kernel(&self) -> Option<PairKernel> {
        None
    }

    /// For that kernel, what the offset of a row's codes adds to their product with a centre's words.
    fn offset_product(&self, _cpu: Cpu, _center: &[f32]) -> i32 {
        0
    }
}

/// One of the codecs, or none. Code outside the search gets it from [`choose`](super::choose), and may ask
/// for its properties.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Encoding(pub(super) usize);

impl Deref for Encoding {
    type Target = Codec;

    fn deref(&self) -> &Codec {
        &CODECS[self.0]
    }
}

impl Encoding {
    pub const NONE: Self = Self(0);

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..N_CODECS).map(Self)
    }

    /// The names that `BRISKMEANS_CODEC` may have.
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        CODECS[1..].iter().map(|codec| codec.name)
    }

    /// The codec that keeps each scaled coordinate as a float32, in tiles or in panels.
    pub(super) fn float32(tiled: bool) -> Self {
        Self::of(if tiled { &f32_tiles::CODEC } else { &f32_panels::CODEC })
    }

    /// The codec for tiles that takes the fewest bytes.
    pub(super) fn coarse_tiles() -> Self {
        Self::of(&int8_tiles::CODEC)
    }

    fn of(codec: &Codec) -> Self {
        Self::all().find(|encoding| encoding.name == codec.name).expect("every codec is in the list")
    }

    pub fn is_tiled(self) -> bool {
        matches!(self.layout, Layout::Tiles(_))
    }

    pub fn has_panels(self) -> bool {
        matches!(self.layout, Layout::Panels(_))
    }

    /// Whether it has a kernel for single pairs of a row and a centre.
    pub fn scores_pairs(self) -> bool {
        matches!(self.layout, Layout::Panels(codec) if codec.pair_kernel().is_some())
    }

    pub(super) fn has_low_plane(self) -> bool {
        matches!(self.layout, Layout::Panels(codec) if codec.has_low_plane())
    }

    /// The memory that one cached row takes. Zero if rows are never cached.
    pub fn bytes_per_row(self, n_features: usize) -> usize {
        match (self.stride)(n_features) {
            0 => 0,
            words if self.has_low_plane() => 8 * words + size_of::<RowMeta>(),
            words if self.has_panels() => 4 * words + size_of::<RowMeta>(),
            words => 4 * words,
        }
    }
}
