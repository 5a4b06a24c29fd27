//! Copies a dense matrix of any strides to C order, in parallel and with checkpoints.

use bytemuck::{Pod, cast_slice_mut};
use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use crate::base::{Result, require_shape};
use crate::exec::Executor;

/// Column-major input is copied in blocks of `ROWS` by `COLUMNS`, so that both reads and writes use whole
/// cache lines.
const COLUMNS: usize = 16;
const ROWS: usize = 512;

pub(super) fn copy_in_c_order<T: Pod + Sync + Send>(
    view: ArrayView2<T>,
    bytes: &mut [u8],
    exec: &Executor,
) -> Result<()> {
    require_shape("bytes", bytes.len(), view.len() * size_of::<T>())?;
    let mut copy =
        ArrayViewMut2::from_shape(view.dim(), cast_slice_mut(bytes)).expect("the shape is the length");
    let is_row_major = view.strides()[1].unsigned_abs() <= view.strides()[0].unsigned_abs();
    let columns = if is_row_major { 64 * COLUMNS } else { COLUMNS };
    let tasks = view.axis_chunks_iter(Axis(0), ROWS).zip(copy.axis_chunks_iter_mut(Axis(0), ROWS));
    exec.par_for_each(view.len(), tasks, |(rows, mut copy)| {
        let parts = rows.axis_chunks_iter(Axis(1), columns).zip(copy.axis_chunks_iter_mut(Axis(1), columns));
        exec.for_each(ROWS * columns, parts, |(part, mut copy)| copy.assign(&part))
    })
}
