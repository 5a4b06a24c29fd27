//! The user's array, borrowed as it is: dense in six types and any strides, CSR, or a [`Stack`] of either.
//!
//! Another thread may write to the array during a call, so an index that is read from it is always checked.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndarray::{ArrayBase, Ix2, ViewRepr};

use super::c_order::copy_in_c_order;
use super::float::Float;
use super::rows::RowSet;
use super::stack::Stack;
use crate::base::{Error, Result, Values};
use crate::exec::Executor;
use crate::kernel::pages::{Advice, advise};
use crate::kernel::{Cpu, Lookahead, prefetch_from, vectorized};

/// `ArrayView2` with its element type spelled out, which keeps the lifetime covariant.
type View<'a, T> = ArrayBase<ViewRepr<&'a T>, Ix2, T>;

#[derive(Clone, Copy)]
pub(crate) enum Matrix<'a> {
    F64(View<'a, f64>),
    F32(View<'a, f32>),
    F16(View<'a, f16>),
    BF16(View<'a, bf16>),
    U8(View<'a, u8>),
    I8(View<'a, i8>),
    Sparse(Csr<'a>),
    Stacked(&'a Stack<'a>),
}

/// Compressed sparse rows in canonical form: within a row, columns rise and do not repeat. `columns` and
/// `values` have the same length, with no unused entries.
#[derive(Clone, Copy)]
pub(crate) struct Csr<'a> {
    pub values: Values<'a>,
    pub columns: Indices<'a>,
    pub starts: Indices<'a>,
    pub shape: (usize, usize),
}

#[derive(Clone, Copy)]
pub(crate) enum Indices<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

impl Indices<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::I32(indices) => indices.len(),
            Self::I64(indices) => indices.len(),
        }
    }

    #[inline]
    pub fn get(self, index: usize) -> usize {
        match self {
            Self::I32(indices) => indices[index] as usize,
            Self::I64(indices) => indices[index] as usize,
        }
    }
}

impl Csr<'_> {
    #[inline]
    fn span(&self, row: usize) -> Range<usize> {
        let end = self.starts.get(row + 1).min(self.columns.len());
        self.starts.get(row).min(end)..end
    }

    /// Visits a row of `values`, which are the matrix's own. Their type and that of the columns are matched
    /// outside the loop, which is faster.
    #[inline(always)]
    fn for_each_in<T: Element>(&self, row: usize, values: &[T], mut visit: impl FnMut(u32, f64)) {
        let (span, n_features) = (self.span(row), self.shape.1);
        let values = &values[span.clone()];
        let visit = |(column, &value): (usize, &T)| {
            if column < n_features {
                visit(column as u32, value.into());
            }
        };
        match self.columns {
            Indices::I32(all) => all[span].iter().map(|&column| column as usize).zip(values).for_each(visit),
            Indices::I64(all) => all[span].iter().map(|&column| column as usize).zip(values).for_each(visit),
        }
    }

    #[inline]
    fn value(&self, index: usize) -> f64 {
        match self.values {
            Values::F64(values) => values[index],
            Values::F32(values) => values[index].into(),
        }
    }
}

/// A dense element type, which can be converted to float32 or float64 in bulk.
trait Element: Copy + Into<f64> {
    #[inline(always)]
    fn widen<T: Float>(values: &[Self], wide: &mut [T]) {
        wide.iter_mut().zip(values).for_each(|(wide, &value)| *wide = T::narrow(value.into()));
    }
}

impl Element for f64 {}
impl Element for f32 {}
impl Element for bf16 {
    /// A bfloat16 is the high half of a float32.
    #[inline(always)]
    fn widen<T: Float>(values: &[Self], wide: &mut [T]) {
        for (wide, value) in wide.iter_mut().zip(values) {
            *wide = T::narrow(f32::from_bits(u32::from(value.to_bits()) << 16).into());
        }
    }
}
impl Element for u8 {}
impl Element for i8 {}
impl Element for f16 {
    fn widen<T: Float>(values: &[Self], wide: &mut [T]) {
        if T::IS_F32 {
            values.convert_to_f32_slice(cast_slice_mut(wide));
        } else {
            values.convert_to_f64_slice(cast_slice_mut(wide));
        }
    }
}

/// Evaluates the dense, the sparse or the stacked arm for a matrix. Without a stacked arm, the matrix must
/// not be a stack: pass the result of [`Matrix::locate`].
macro_rules! by_storage {
    ($matrix:expr, |$view:ident| $dense:expr, |$csr:pat_param| $sparse:expr) => {
        by_storage!($matrix, |$view| $dense, |$csr| $sparse, |_| unreachable!("stacks do not nest"))
    };
    ($matrix:expr, |$view:ident| $dense:expr, |$csr:pat_param| $sparse:expr, |$stack:pat_param| $stacked:expr) => {
        match $matrix {
            Matrix::F64($view) => $dense,
            Matrix::F32($view) => $dense,
            Matrix::F16($view) => $dense,
            Matrix::BF16($view) => $dense,
            Matrix::U8($view) => $dense,
            Matrix::I8($view) => $dense,
            Matrix::Sparse($csr) => $sparse,
            Matrix::Stacked($stack) => $stacked,
        }
    };
}

impl<'a> Matrix<'a> {
    /// The array that holds a row, and the row's number in it.
    #[inline(always)]
    fn locate(&self, row: usize) -> (&Self, usize) {
        if let Self::Stacked(stack) = self { stack.locate(row) } else { (self, row) }
    }

    /// The matrix itself, or a stack's first part, which has the type of all its parts.
    #[inline(always)]
    pub(super) fn storage(&self) -> &Self {
        self.locate(0).0
    }

    #[inline]
    pub fn shape(&self) -> (usize, usize) {
        by_storage!(self, |view| view.dim(), |csr| csr.shape, |stack| stack.shape)
    }

    /// The number of stored values.
    pub fn stored(&self) -> usize {
        by_storage!(self, |view| view.len(), |csr| csr.columns.len(), |stack| stack.stored)
    }

    pub fn bytes(&self) -> usize {
        by_storage!(
            self,
            |view| view.first().map_or(0, size_of_val) * view.len(),
            |_| 12 * self.stored(),
            |stack| stack.bytes
        )
    }

    /// The number of values that a row stores.
    #[inline]
    pub fn stored_in(&self, row: usize) -> usize {
        let (part, row) = self.locate(row);
        by_storage!(part, |view| view.ncols(), |csr| csr.span(row).len())
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.storage(), Self::Sparse(_))
    }

    /// Whether centres are rounded to float32.
    pub fn is_float32(&self) -> bool {
        matches!(self.storage(), Self::F32(_) | Self::Sparse(Csr { values: Values::F32(_), .. }))
    }

    /// An upper bound on the significant bits of a value.
    pub fn precision(&self) -> u32 {
        match self.storage() {
            Self::F16(_) | Self::BF16(_) | Self::U8(_) | Self::I8(_) => f16::MANTISSA_DIGITS,
            _ if self.is_float32() => f32::MANTISSA_DIGITS,
            _ => f64::MANTISSA_DIGITS,
        }
    }

    pub fn get(&self, row: usize, column: usize) -> f64 {
        let (part, row) = self.locate(row);
        by_storage!(part, |view| Into::into(view[(row, column)]), |csr| {
            let span = csr.span(row);
            let found = match csr.columns {
                Indices::I32(columns) => columns[span.clone()].binary_search(&(column as i32)),
                Indices::I64(columns) => columns[span.clone()].binary_search(&(column as i64)),
            };
            found.map_or(0.0, |offset| csr.value(span.start + offset))
        })
    }

    #[inline]
    pub fn for_each_stored(&self, row: usize, mut visit: impl FnMut(u32, f64)) {
        let (part, row) = self.locate(row);
        by_storage!(
            part,
            |view| (0..).zip(view.row(row)).for_each(|(column, &value)| visit(column, Into::into(value))),
            |csr| match csr.values {
                Values::F64(values) => csr.for_each_in(row, values, visit),
                Values::F32(values) => csr.for_each_in(row, values, visit),
            }
        );
    }

    /// A rectangular block of a dense matrix, without a copy.
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        let span = ndarray::s![rows, columns];
        Ok(match self {
            Self::F64(view) => Self::F64(view.slice_move(span)),
            Self::F32(view) => Self::F32(view.slice_move(span)),
            Self::F16(view) => Self::F16(view.slice_move(span)),
            Self::BF16(view) => Self::BF16(view.slice_move(span)),
            Self::U8(view) => Self::U8(view.slice_move(span)),
            Self::I8(view) => Self::I8(view.slice_move(span)),
            Self::Sparse(_) | Self::Stacked(_) => return Err(not_one_array()),
        })
    }

    /// Writes a dense matrix to `bytes`, which are aligned for its type.
    pub fn copy_in_c_order(&self, bytes: &mut [u8], exec: &Executor) -> Result<()> {
        let refusal = || Err(not_one_array());
        by_storage!(self, |view| copy_in_c_order(*view, bytes, exec), |_| refusal(), |_| refusal())
    }

    /// All values, if they are floats in C order.
    pub(super) fn contiguous_floats(&self) -> Option<Values<'a>> {
        match self {
            Self::F64(view) => view.to_slice().map(Values::F64),
            Self::F32(view) => view.to_slice().map(Values::F32),
            _ => None,
        }
    }

    /// The values of some consecutive rows, if they are floats in C order within one array.
    pub(super) fn floats_of(&self, rows: &Range<usize>) -> Option<Values<'a>> {
        let (part, first) = match self {
            Self::Stacked(stack) => stack.locate(rows.start),
            whole => (whole, rows.start),
        };
        let n_features = part.shape().1;
        let span = first * n_features..(first + rows.len()) * n_features;
        match part.contiguous_floats()? {
            Values::F64(values) => values.get(span).map(Values::F64),
            Values::F32(values) => values.get(span).map(Values::F32),
        }
    }

    /// Converts the rows of `row_set` into `wide`, `stride` values apart. With a `selection`, `row_set`
    /// indexes into that.
    pub(super) fn copy_rows<T: Float>(
        &self,
        cpu: Cpu,
        row_set: &RowSet,
        selection: Option<&[u32]>,
        stride: usize,
        wide: &mut [T],
    ) {
        let source =
            |index| selection.map_or(row_set.get(index), |selection| selection[row_set.get(index)] as usize);
        let n_features = self.shape().1;
        let consecutive = matches!(row_set, RowSet::Range(_)) && selection.is_none();
        let is_one_piece = consecutive && wide.len() == row_set.len() * n_features;
        by_storage!(
            self,
            |view| match (view.to_slice(), n_features) {
                (Some(values), _) if is_one_piece => vectorized!(cpu, |_simd| Element::widen(
                    &values[source(0) * n_features..][..wide.len()],
                    wide
                )),
                // With a constant width the copy is unrolled, and the shortest rows avoid the set-up of a
                // vector loop.
                (Some(values), 2) => copy_contiguous(values, 2, source, stride, wide),
                (Some(values), 3) => copy_contiguous(values, 3, source, stride, wide),
                (Some(values), _) =>
                    vectorized!(cpu, |_simd| copy_contiguous(values, n_features, source, stride, wide)),
                (None, _) =>
                    for (index, wide) in wide.chunks_exact_mut(stride).enumerate() {
                        let row = source(index);
                        match view.row(row).to_slice() {
                            Some(values) => vectorized!(cpu, |_simd| {
                                Element::widen(values, wide.split_at_mut(n_features).0)
                            }),
                            None => (0..n_features)
                                .for_each(|column| wide[column] = T::narrow(Into::into(view[(row, column)]))),
                        }
                    },
            },
            |_| for (index, wide) in wide.chunks_exact_mut(stride).enumerate() {
                wide.fill(T::narrow(0.0));
                self.for_each_stored(source(index), |column, value| wide[column as usize] = T::narrow(value));
            },
            |stack| stack.copy_rows(cpu, &source, consecutive, stride, wide)
        );
    }

    #[inline]
    pub fn prefetch(&self, row: usize) {
        let (part, row) = self.locate(row);
        by_storage!(
            part,
            |view| if view.strides()[1] == 1 {
                prefetch_from(view.as_ptr().wrapping_offset(row as isize * view.strides()[0]), view.ncols());
            },
            |_| ()
        );
    }

    /// Asks the system to read the pages of a row from its file. It does nothing unless the row is contiguous.
    pub fn request_row(&self, row: usize) {
        let (part, row) = self.locate(row);
        by_storage!(
            part,
            |view| view.row(row).to_slice().map_or((), |values| advise(values, Advice::WillNeed)),
            |_| ()
        );
    }

    /// Gives the system advice on all pages of the arrays that are in C order.
    pub fn advise(&self, advice: Advice) {
        by_storage!(
            self,
            |view| view.to_slice().map_or((), |values| advise(values, advice)),
            |_| (),
            |stack| stack.parts.iter().for_each(|part| part.advise(advice))
        );
    }

    /// A prefetcher for consecutive rows, which spreads its work over `steps` calls. It does nothing unless
    /// they are in C order.
    pub(super) fn look_ahead(&self, rows: Range<usize>, steps: usize) -> Lookahead {
        let (part, first) = self.locate(rows.start);
        let (n_rows, n_features) = part.shape();
        let span = first * n_features..n_rows.min(first + rows.len()) * n_features;
        by_storage!(
            part,
            |view| view.to_slice().map_or(Lookahead::idle(), |values| Lookahead::new(&values[span], steps)),
            |_| Lookahead::idle()
        )
    }
}

fn not_one_array() -> Error {
    Error::InvalidOption("The matrix is not one dense array.".into())
}

#[inline(always)]
fn copy_contiguous<T: Element, Wide: Float>(
    values: &[T],
    n_features: usize,
    source: impl Fn(usize) -> usize,
    stride: usize,
    wide: &mut [Wide],
) {
    for (index, wide) in wide.chunks_exact_mut(stride).enumerate() {
        T::widen(&values[source(index) * n_features..][..n_features], &mut wide[..n_features]);
    }
}
