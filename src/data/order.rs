//! The rows that assignment works on, where those are not simply all rows as given.
//!
//! Labels and exact sums do not depend on the order of rows. Seeding and refills do, and never see this.

use super::Rows;
use crate::buffer::{Buffer, reserve, zeros};
use crate::error::Result;
use crate::team::Team;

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
    pub fn new(rows: Vec<u32>, count: usize, team: &Team) -> Result<Self> {
        let mut place = Buffer::zeroed(count)?;
        let places: &mut [u32] = &mut place;
        if rows.len() < count {
            team.fill(places, |_| NOWHERE)?;
        }
        team.in_turn(8, (0..).zip(&rows), |(index, &row)| {
            places[row as usize] = index;
            Ok(())
        })?;
        Ok(Self { rows, copies: None, place })
    }

    /// Leaves out cosine's zero rows, if there are any. They would tie with every centre on every pass.
    pub fn directed(rows: &Rows, team: &Team) -> Result<Option<Self>> {
        if !rows.lengths.is_some_and(|lengths| lengths.contains(&0.0)) {
            return Ok(None);
        }
        let mut kept = Vec::new();
        reserve(&mut kept, rows.len())?;
        team.in_turn(2, 0..rows.len(), |row| {
            kept.extend((!rows.lacks_direction(row)).then_some(row as u32));
            Ok(())
        })?;
        Self::new(kept, rows.len(), team).map(Some)
    }

    /// Applies `next` to the rows as `first` left them. At most one of the two has copies.
    pub fn chain(first: Option<Self>, next: Option<Self>, team: &Team) -> Result<Option<Self>> {
        let (mut first, next) = match (first, next) {
            (Some(first), Some(next)) => (first, next),
            (first, next) => return Ok(first.or(next)),
        };
        let through = |values: &[u32]| {
            let mut moved = zeros(next.rows.len())?;
            team.fill(&mut moved, |index| values[next.rows[index] as usize])?;
            Ok(moved)
        };
        let (rows, copies) = (through(&first.rows)?, first.copies.as_deref().map(through).transpose()?);
        let places: &[u32] = &next.place;
        team.in_turn(8, first.place.iter_mut(), |place| {
            *place = *places.get(*place as usize).unwrap_or(&NOWHERE);
            Ok(())
        })?;
        Ok(Some(Self { rows, copies: copies.or(next.copies), place: first.place }))
    }

    pub fn apply<'a>(order: Option<&'a Self>, rows: Rows<'a>) -> Rows<'a> {
        order.map_or(rows, |order| rows.select(&order.rows))
    }

    pub fn bytes(&self) -> usize {
        4 * (self.rows.len() + self.place.len() + self.copies.as_ref().map_or(0, Vec::len))
    }
}
