//! A rearrangement of the rows for assignment: without cosine's zero rows, deduplicated, or sorted.
//!
//! Labels and exact sums do not depend on the order of the rows, so passes may choose it. Seeding and
//! relocation do depend on it, and always see the rows as given.

use super::rows::Rows;
use super::selection::Selection;
use crate::base::{Buffer, Result, zeros};
use crate::exec::Executor;

/// The position of a row that was left out.
const LEFT_OUT: u32 = u32::MAX;

pub(crate) struct Order {
    /// The row at each position.
    pub selection: Selection,
    /// How many equal rows each position stands for. `None` means one each.
    pub copies: Option<Vec<u32>>,
    /// The position of each given row, or [`LEFT_OUT`].
    pub positions: Buffer<u32>,
}

impl Order {
    /// The order of the rows in `list`, which must not repeat a row.
    pub fn new(rows: &Rows, list: Vec<u32>, exec: &Executor) -> Result<Self> {
        let mut positions = Buffer::zeroed(rows.len())?;
        let slots: &mut [u32] = &mut positions;
        if list.len() < rows.len() {
            exec.fill(slots, |_| LEFT_OUT)?;
        }
        exec.for_each(8, (0..).zip(&list), |(position, &row)| slots[row as usize] = position)?;
        Ok(Self { selection: rows.select(list, exec)?, copies: None, positions })
    }

    /// Leaves out cosine's zero rows, if there are any. They would tie with every centre on every pass.
    pub fn without_zero_rows(rows: &Rows, exec: &Executor) -> Result<Option<Self>> {
        if rows.lengths.is_none() || !(0..rows.len()).any(|row| rows.is_zero_row(row)) {
            return Ok(None);
        }
        Self::new(rows, rows.filter(|row| !rows.is_zero_row(row), exec)?, exec).map(Some)
    }

    /// Composes two orders. `next` rearranges the rows that `first` produces.
    ///
    /// If `first` has copies, `next` must only permute its rows.
    pub fn chain(first: Option<Self>, next: Option<Self>, exec: &Executor) -> Result<Option<Self>> {
        let (mut first, mut next) = match (first, next) {
            (Some(first), Some(next)) => (first, next),
            (first, next) => return Ok(first.or(next)),
        };
        let moves: &[u32] = &next.positions;
        if let Some(copies) = &first.copies {
            let moved = next.copies.insert(zeros(copies.len())?);
            exec.for_each(8, copies.iter().zip(moves), |(&count, &position)| {
                moved[position as usize] = count
            })?;
        }
        exec.for_each(8, first.positions.iter_mut(), |position| {
            *position = *moves.get(*position as usize).unwrap_or(&LEFT_OUT)
        })?;
        Ok(Some(Self { positions: first.positions, ..next }))
    }

    /// Writes `values[row]` to `placed[position of row]`, for each row that has a position.
    pub fn place(&self, values: &[u32], placed: &mut [u32], exec: &Executor) -> Result<()> {
        exec.for_each(8, self.positions.iter().zip(values), |(&position, &value)| {
            if position != LEFT_OUT {
                placed[position as usize] = value;
            }
        })
    }

    pub fn apply<'a>(order: Option<&'a Self>, rows: Rows<'a>) -> Rows<'a> {
        order.map_or(rows, |order| rows.view(&order.selection))
    }

    pub fn bytes(&self) -> usize {
        4 * (self.selection.matrix_rows().len()
            + self.positions.len()
            + self.copies.as_ref().map_or(0, Vec::len))
    }
}
