//! The element types that the Rust API accepts. The trait is sealed, so that its methods are not public.

use ndarray::ArrayView2;

use super::matrix::Matrix;

/// `f32` or `f64`.
pub trait Float: Copy + Send + Sync + Into<f64> + bytemuck::Pod + sealed::Sealed {}

impl Float for f32 {}
impl Float for f64 {}

#[allow(private_interfaces, reason = "no other crate can name this trait")]
pub(crate) mod sealed {
    use super::{ArrayView2, Matrix};

    pub trait Sealed: Sized {
        const IS_F32: bool;
        fn narrow(value: f64) -> Self;
        fn matrix(array: ArrayView2<'_, Self>) -> Matrix<'_>;
    }

    impl Sealed for f32 {
        const IS_F32: bool = true;

        #[inline(always)]
        fn narrow(value: f64) -> Self {
            value as Self
        }

        fn matrix(array: ArrayView2<'_, Self>) -> Matrix<'_> {
            Matrix::F32(array)
        }
    }

    impl Sealed for f64 {
        const IS_F32: bool = false;

        #[inline(always)]
        fn narrow(value: f64) -> Self {
            value
        }

        fn matrix(array: ArrayView2<'_, Self>) -> Matrix<'_> {
            Matrix::F64(array)
        }
    }
}

pub(crate) fn matrix<T: Float>(array: ArrayView2<'_, T>) -> Matrix<'_> {
    T::matrix(array)
}
