//! The element of a sparse row.

/// A non-zero of a row.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub column: u32,
    pub value: f64,
}

/// Visits each column in which one of two rows has a non-zero, in rising order, with the values of both.
#[inline(always)]
pub(crate) fn for_each_column(mut a: &[Entry], mut b: &[Entry], mut visit: impl FnMut(u32, f64, f64)) {
    while let (Some(x), Some(y)) = (a.first(), b.first()) {
        let in_a = x.column <= y.column;
        let in_b = y.column <= x.column;
        visit(x.column.min(y.column), x.value * f64::from(in_a), y.value * f64::from(in_b));
        a = &a[usize::from(in_a)..];
        b = &b[usize::from(in_b)..];
    }
    a.iter().for_each(|x| visit(x.column, x.value, 0.0));
    b.iter().for_each(|y| visit(y.column, 0.0, y.value));
}
