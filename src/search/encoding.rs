//! The encodings: the cheap forms in which filters read rows and centres, and the memory that each takes.

use crate::data::rows::Rows;
use crate::kernel::int16::HEADER;
use crate::kernel::panel::RowMeta;
use crate::kernel::tile::TILE;

/// The words past a row that scoring a single pair may read, and multiply by zero.
const OVERREAD: usize = 4;

/// docs/error-budgets.md has the error bound of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Encoding {
    /// No filter: every distance is the referee's.
    None,
    /// Float32, for tiles: a row to a vector lane.
    F32Tiles,
    /// 16-bit codes, for tiles. Squared metrics only.
    Int16Tiles,
    /// Float32, for panels: a centre to a vector lane.
    F32Panels,
    /// 8-bit codes, for panels. Squared metrics only.
    Int8,
    /// The non-zeros of sparse rows, for panels. Squared metrics only.
    Sparse,
}

impl Encoding {
    pub fn is_tiled(self) -> bool {
        matches!(self, Self::F32Tiles | Self::Int16Tiles)
    }

    /// The 32-bit words of a row.
    pub fn stride(self, n_features: usize) -> usize {
        match self {
            Self::None | Self::Sparse => 0,
            Self::F32Tiles => n_features,
            Self::Int16Tiles => HEADER + n_features.div_ceil(2),
            Self::F32Panels => n_features.next_multiple_of(16),
            Self::Int8 => n_features.next_multiple_of(16) / 4,
        }
    }

    pub(super) fn metas_per_row(self) -> usize {
        usize::from(matches!(self, Self::F32Panels | Self::Int8))
    }

    pub(super) fn rows_within(self, rows: &Rows, budget: usize) -> usize {
        let fitting = budget.checked_div(self.bytes_per_row(rows.n_features())).unwrap_or(0);
        if fitting >= rows.len() { rows.len() } else { fitting / TILE * TILE }
    }

    /// The words of `n_rows` rows, with those that a kernel may read past them.
    pub(super) fn words(self, n_rows: usize, n_features: usize) -> usize {
        let stride = self.stride(n_features);
        if self.is_tiled() { n_rows.next_multiple_of(TILE) * stride } else { n_rows * stride + OVERREAD }
    }

    pub fn bytes_per_row(self, n_features: usize) -> usize {
        4 * self.stride(n_features) + size_of::<RowMeta>() * self.metas_per_row()
    }
}
