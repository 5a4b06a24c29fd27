//! The element types of the Rust API.

use ndarray::ArrayView2;

use super::matrix::Matrix;

/// `f32` or `f64`.
pub trait Float: Copy + Send + Sync + Into<f64> + bytemuck::Pod + sealed::Sealed {}

impl Float for f32 {}
impl Float for f64 {}

pub(crate) mod sealed {
    use super::ArrayView2;

    pub enum View<'a> {
        F32(ArrayView2<'a, f32>),
        F64(ArrayView2<'a, f64>),
    }

    pub trait Sealed: Sized {
        const IS_F32: bool;
        fn narrow(value: f64) -> Self;
        fn view(array: ArrayView2<'_, Self>) -> View<'_>;
    }

    impl Sealed for f32 {
        const IS_F32: bool = true;

        #[inline(always)]
        fn narrow(value: f64) -> Self {
            value as Self
        }

        fn view(array: ArrayView2<'_, Self>) -> View<'_> {
            View::F32(array)
        }
    }

    impl Sealed for f64 {
        const IS_F32: bool = false;

        #[inline(always)]
        fn narrow(value: f64) -> Self {
            value
        }

        fn view(array: ArrayView2<'_, Self>) -> View<'_> {
            View::F64(array)
        }
    }
}

pub(crate) fn matrix<T: Float>(array: ArrayView2<'_, T>) -> Matrix<'_> {
    match T::view(array) {
        sealed::View::F32(view) => Matrix::F32(view),
        sealed::View::F64(view) => Matrix::F64(view),
    }
}
