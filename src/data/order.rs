//! The rows that assignment works on, where those are not simply all rows as given.
//!
//! Labels and exact sums do not depend on the order of rows. Seeding and refills do, and never see this.

use super::Rows;
use crate::buffer::Buffer;
use crate::error::Result;

/// The place of a row that was left out.
const NOWHERE: u32 = u32::MAX;

pub(crate) struct Order {
    /// The given row at each place.
    pub rows: Vec<u32>,
    /// How many equal rows each place stands for, if not one.
    pub copies: Option<Vec<u32>>,
    /// The place of each given row.
    pub place: Buffer<u32>,
}

impl Order {
    /// Takes `rows`, each at most once, out of `count`.
    pub fn new(rows: Vec<u32>, count: usize) -> Result<Self> {
        let mut place = Buffer::zeroed(count)?;
        let places: &mut [u32] = &mut place;
        places.fill(NOWHERE);
        (0..).zip(&rows).for_each(|(index, &row)| places[row as usize] = index);
        Ok(Self { rows, copies: None, place })
    }

    /// Leaves out cosine's zero rows, if there are any. They would tie with every centre on every pass.
    pub fn directed(rows: &Rows) -> Result<Option<Self>> {
        if !rows.lengths.is_some_and(|lengths| lengths.contains(&0.0)) {
            return Ok(None);
        }
        let kept = (0..rows.len() as u32).filter(|&row| !rows.lacks_direction(row as usize)).collect();
        Self::new(kept, rows.len()).map(Some)
    }

    /// Applies `next` to the rows as `first` left them. At most one of the two has copies.
    pub fn chain(first: Option<Self>, next: Option<Self>) -> Option<Self> {
        let (mut first, next) = match (first, next) {
            (Some(first), Some(next)) => (first, next),
            (first, next) => return first.or(next),
        };
        let through = |values: &[u32]| next.rows.iter().map(|&place| values[place as usize]).collect();
        let (rows, copies) = (through(&first.rows), first.copies.as_deref().map(through));
        let places: &[u32] = &next.place;
        first.place.iter_mut().for_each(|place| *place = *places.get(*place as usize).unwrap_or(&NOWHERE));
        Some(Self { rows, copies: copies.or(next.copies), place: first.place })
    }

    pub fn apply<'a>(order: Option<&'a Self>, rows: Rows<'a>) -> Rows<'a> {
        order.map_or(rows, |order| rows.select(&order.rows))
    }

    pub fn bytes(&self) -> usize {
        4 * (self.rows.len() + self.place.len() + self.copies.as_ref().map_or(0, Vec::len))
    }
}
