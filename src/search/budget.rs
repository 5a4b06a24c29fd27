//! The memory that a fit may spend on encoded rows and on bounds. Both only save time, so any budget gives
//! the same result.

/// The default budget is never below this.
pub(crate) const MIN_BUDGET: usize = 256 << 20;
const BUDGET_PER_ROW: usize = 64;

/// The budget when the user sets none. `bytes_in_memory` is the size of the rows, or zero if they lie in a
/// file.
pub(crate) fn default_budget(n_rows: usize, bytes_in_memory: usize) -> usize {
    bytes_in_memory.max(MIN_BUDGET) + BUDGET_PER_ROW * n_rows
}

/// The part of a budget that goes to encoded rows before bounds may claim it.
pub(crate) fn encoded_share(budget: usize) -> usize {
    budget / 4 * 3
}
