//! Encoding rows as tiles: scale them, give each a lane, and quantise them if need be.

use bytemuck::cast_slice_mut;

use super::encoder::EncodeJob;
use super::encoding::Encoding;
use super::error_bounds::length_lowering;
use super::scaling::{Scaling, coordinate};
use crate::base::alloc::ensure_len;
use crate::base::error::Result;
use crate::base::float::Values;
use crate::data::point_buffer::rows_per_buffer;
use crate::data::rows::RowSet;
use crate::exec::executor::blocks;
use crate::kernel::int16;
use crate::kernel::tile::{self, Line, TILE};
use crate::kernel::{Lookahead, vectorized};

/// The rows of a tile are scaled as one long row if they have at most so many features, to fill the vectors.
const SHORT_ROW: usize = 64;

#[derive(Default)]
pub(super) struct TileEncoder {
    values: Vec<f64>,
    stages: Stages,
}

/// One tile on its way.
#[derive(Default)]
struct Stages {
    /// The origin, repeated for each row that is scaled at once.
    origins: Vec<f64>,
    scaled: Vec<Line>,
    transposed: Vec<Line>,
}

impl TileEncoder {
    /// Encodes the rows of `row_set`, as many as `tiles` hold. Spare lanes repeat the last row.
    pub fn encode(&mut self, job: &EncodeJob, row_set: RowSet, tiles: &mut [Line]) -> Result<()> {
        let EncodeJob { encoding, exec, rows, .. } = *job;
        let n_features = rows.n_features();
        let size = rows_per_buffer(n_features).max(TILE);
        let mut poller = exec.poller();
        self.stages.prepare(job.scaling, n_features)?;
        let stride = encoding.stride(n_features);
        let n_rows = row_set.len().min(tiles.len() / stride * TILE);
        for (part, tiles) in blocks(0..n_rows, size).zip(tiles.chunks_mut(size / TILE * stride)) {
            poller.tick(size * n_features)?;
            let next = row_set.part(part.end..row_set.len().min(part.end + size));
            let mut ahead = rows.look_ahead(next, size / TILE * n_features);
            match rows.read_floats(exec.cpu, row_set.part(part), &mut self.values)? {
                Values::F64(values) => self.stages.encode(job, values, tiles, &mut ahead),
                Values::F32(values) => self.stages.encode(job, values, tiles, &mut ahead),
            }
        }
        Ok(())
    }
}

impl Stages {
    fn prepare(&mut self, scaling: &Scaling, n_features: usize) -> Result<()> {
        if self.origins.is_empty() {
            ensure_len(&mut self.scaled, n_features + 1)?;
            ensure_len(&mut self.transposed, n_features.next_multiple_of(4))?;
            let repeats = if n_features <= SHORT_ROW { TILE } else { 1 };
            for origin in ensure_len(&mut self.origins, repeats * n_features)?.chunks_mut(n_features) {
                origin.copy_from_slice(&scaling.origin[..n_features]);
            }
        }
        Ok(())
    }

    fn encode<T: Copy + Into<f64>>(
        &mut self,
        job: &EncodeJob,
        values: &[T],
        tiles: &mut [Line],
        ahead: &mut Lookahead,
    ) {
        let n_features = job.rows.n_features();
        let scale = job.scaling.scale;
        let scaled: &mut [f32] = cast_slice_mut(&mut self.scaled);
        let origins = &self.origins[..];
        let transposed = &mut self.transposed[..];
        let tiles = tiles.chunks_mut(job.encoding.stride(n_features));
        vectorized!(job.exec.cpu, |simd| {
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
                if job.encoding == Encoding::Int16Tiles {
                    transposed[n_features..].fill(Line::default());
                    let features = &transposed[..n_features.next_multiple_of(2)];
                    int16::quantize_tile(simd, features, 1.0 - length_lowering(n_features), tile, ahead);
                } else {
                    tile.copy_from_slice(&transposed[..n_features]);
                }
            }
        });
    }
}
