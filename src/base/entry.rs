//! Sparse rows as lists of non-zeros, the form that metrics and cluster sums share whatever the storage.

/// A non-zero of a row.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub column: u32,
    pub value: f64,
}

/// Merges two sparse rows: calls `visit(column, a's value, b's value)` for each column in which either has an
/// entry, in rising order.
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
