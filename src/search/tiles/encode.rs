//! Turns rows into tiles: scales them, transposes them so that each row has a lane, and has the codec encode
//! the result.

use bytemuck::cast_slice_mut;

use crate::base::{Result, Values, ensure_len};
use crate::data::{RowSet, rows_per_buffer};
use crate::exec::blocks;
use crate::kernel::tile::{self, Line, TILE};
use crate::kernel::{Lookahead, vectorized};
use crate::search::codec::{Layout, TileCodec};
use crate::search::context::SearchContext;
use crate::search::scaling::coordinate;

/// Rows of at most this many features would not fill the vectors, so a tile's sixteen are scaled as one long
/// row.
const SHORT_ROW: usize = 64;

/// One thread's buffers. They serve one width and one scaling.
#[derive(Default)]
pub(in crate::search) struct TileEncoder {
    values: Vec<f64>,
    stages: Stages,
}

/// The forms that one tile goes through.
#[derive(Default)]
struct Stages {
    /// The scaling's origin, repeated for each row that is scaled at once.
    origins: Vec<f64>,
    scaled: Vec<Line>,
    transposed: Vec<Line>,
}

impl TileEncoder {
    /// Encodes the first rows of `row_set`, as many as `tiles` hold. Spare lanes repeat the last row.
    pub fn encode(&mut self, context: &SearchContext, row_set: RowSet, tiles: &mut [Line]) -> Result<()> {
        let SearchContext { rows, encoded_rows, exec, .. } = *context;
        let Layout::Tiles(codec) = encoded_rows.encoding.layout else {
            unreachable!("these rows have no tiles")
        };
        let n_features = rows.n_features();
        let size = rows_per_buffer(n_features).max(TILE);
        let mut poller = exec.poller();
        self.stages.prepare(&context.scaling.origin[..n_features])?;
        let stride = encoded_rows.stride;
        let n_rows = row_set.len().min(tiles.len() / stride * TILE);
        for (part, tiles) in blocks(0..n_rows, size).zip(tiles.chunks_mut(size / TILE * stride)) {
            poller.tick(size * n_features)?;
            let next = row_set.part(part.end..row_set.len().min(part.end + size));
            let mut ahead = rows.look_ahead(next, size / TILE * n_features);
            match rows.read_floats(exec.cpu, row_set.part(part), &mut self.values)? {
                Values::F64(values) => self.stages.encode(context, codec, values, tiles, &mut ahead),
                Values::F32(values) => self.stages.encode(context, codec, values, tiles, &mut ahead),
            }
        }
        Ok(())
    }
}

impl Stages {
    fn prepare(&mut self, origin: &[f64]) -> Result<()> {
        let n_features = origin.len();
        if self.origins.is_empty() {
            ensure_len(&mut self.scaled, n_features + 1)?;
            ensure_len(&mut self.transposed, n_features.next_multiple_of(4))?;
            let repeats = if n_features <= SHORT_ROW { TILE } else { 1 };
            for copy in ensure_len(&mut self.origins, repeats * n_features)?.chunks_mut(n_features) {
                copy.copy_from_slice(origin);
            }
        }
        Ok(())
    }

    fn encode<T: Copy + Into<f64>>(
        &mut self,
        context: &SearchContext,
        codec: &dyn TileCodec,
        values: &[T],
        tiles: &mut [Line],
        ahead: &mut Lookahead,
    ) {
        let (n_features, scale, cpu) = (context.rows.n_features(), context.scaling.scale, context.exec.cpu);
        let scaled: &mut [f32] = cast_slice_mut(&mut self.scaled);
        let origins = &self.origins[..];
        let transposed = &mut self.transposed[..];
        let tiles = tiles.chunks_mut(context.encoded_rows.stride);
        vectorized!(cpu, |simd| {
            for (values, tile) in values.chunks(TILE * n_features).zip(tiles) {
                for (values, scaled) in values.chunks(origins.len()).zip(scaled.chunks_mut(origins.len())) {
                    for ((scaled, &value), &origin) in scaled.iter_mut().zip(values).zip(origins) {
                        *scaled = coordinate(value.into(), origin, scale);
                    }
                }
                for spare in (values.len()..TILE * n_features).step_by(n_features) {
                    scaled.copy_within(spare - n_features..spare, spare);
                }
                tile::transpose(simd, scaled, n_features, transposed);
                if let Some(padding) = transposed.get_mut(n_features) {
                    *padding = Line::default();
                }
                codec.encode(cpu, transposed, n_features, tile, ahead);
            }
        });
    }
}
