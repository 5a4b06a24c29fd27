//! The element of a sparse row.

/// A non-zero of a row.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub column: u32,
    pub value: f64,
}
