//! The element types of the Rust API.

use ndarray::ArrayView2;

/// `f32` or `f64`.
pub trait Float: Copy + Send + Sync + Into<f64> + bytemuck::Pod + sealed::Sealed {}

impl Float for f32 {}
impl Float for f64 {}

pub(crate) mod sealed {
    use super::ArrayView2;

    pub enum View<'a> {
        Single(ArrayView2<'a, f32>),
        Double(ArrayView2<'a, f64>),
    }

    pub trait Sealed: Sized {
        const SINGLE: bool;
        fn narrow(value: f64) -> Self;
        fn view(array: ArrayView2<'_, Self>) -> View<'_>;
    }

    impl Sealed for f32 {
        const SINGLE: bool = true;

        #[inline(always)]
        fn narrow(value: f64) -> Self {
            value as Self
        }

        fn view(array: ArrayView2<'_, Self>) -> View<'_> {
            View::Single(array)
        }
    }

    impl Sealed for f64 {
        const SINGLE: bool = false;

        #[inline(always)]
        fn narrow(value: f64) -> Self {
            value
        }

        fn view(array: ArrayView2<'_, Self>) -> View<'_> {
            View::Double(array)
        }
    }
}

pub(crate) fn matrix<T: Float>(array: ArrayView2<'_, T>) -> crate::data::Matrix<'_> {
    match T::view(array) {
        sealed::View::Single(view) => crate::data::Matrix::F32(view),
        sealed::View::Double(view) => crate::data::Matrix::F64(view),
    }
}
