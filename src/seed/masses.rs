//! Drawing a row in proportion to its mass, by exact prefix sums.

use num_bigint::BigInt;

use crate::buffer::{Buffer, zeros};
use crate::data::Rows;
use crate::error::{Error, Result};
use crate::team::{Team, blocks};
use crate::update::{ExactSum, split_float};

/// The rows of one rounded sum.
pub(super) const RUN: usize = 256;

pub(super) struct Masses {
    pub values: Buffer<f64>,
    pub sums: Vec<f64>,
}

/// A sum in any order, as the error bound of [`Masses::draw`] allows.
#[inline]
pub(super) fn rounded_sum(values: &[f64]) -> f64 {
    let (eights, rest) = values.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for eight in eights {
        (0..8).for_each(|lane| lanes[lane] += eight[lane]);
    }
    lanes.iter().chain(rest).sum()
}

impl Masses {
    pub fn of_pulls(rows: &Rows, team: &Team) -> Result<Self> {
        let (mut values, mut sums) = (Buffer::zeroed(rows.len())?, zeros(rows.len().div_ceil(RUN))?);
        let tasks =
            blocks(0..rows.len(), 1024 * RUN).zip(values.chunks_mut(1024 * RUN).zip(sums.chunks_mut(1024)));
        team.run(
            rows.len(),
            tasks,
            || (),
            |(), (block, (values, sums))| {
                values.iter_mut().zip(block).for_each(|(value, row)| *value = rows.scaled_pull(row));
                sums.iter_mut().zip(values.chunks(RUN)).for_each(|(sum, values)| *sum = rounded_sum(values));
                Ok(())
            },
        )?;
        Ok(Self { values, sums })
    }

    /// The total, rounded. It is zero only if every mass is.
    pub fn total(&self) -> f64 {
        rounded_sum(&self.sums)
    }

    pub fn exact_total(&self, team: &Team) -> Result<BigInt> {
        ExactSum::of(self.values.iter().copied(), team)
    }

    /// Sets a row's mass to zero, and returns whether it had any.
    pub fn take_out(&mut self, row: usize) -> bool {
        let had_mass = std::mem::take(&mut self.values[row]) > 0.0;
        self.sums[row / RUN] = self.values.chunks(RUN).nth(row / RUN).map_or(0.0, rounded_sum);
        had_mass
    }

    /// The first row of positive mass whose exact prefix sum reaches `share` of the total. There must be one.
    ///
    /// A rounded prefix is off by less than one rounding of the total for each addition. Only a goal
    /// that close to a prefix needs the exact sums.
    pub fn draw(&self, share: f64, team: &Team) -> Result<u32> {
        team.checkpoint()?;
        let total = self.total();
        let (goal, slack) = (
            share * total,
            total * ((2 * RUN + self.sums.len()) as f64 * 2.0 * f64::EPSILON) + f64::MIN_POSITIVE,
        );
        let mut before = 0.0;
        let mut passes_goal = |mass: &f64| {
            let passes = before + mass >= goal;
            before += if passes { 0.0 } else { *mass };
            passes
        };
        let run = self.sums.iter().position(&mut passes_goal);
        let row = run.and_then(|run| {
            Some(run * RUN + self.values[run * RUN..].iter().take(RUN).position(passes_goal)?)
        });
        match row {
            Some(row) if before + slack < goal && goal + slack < before + self.values[row] => Ok(row as u32),
            _ => self.draw_exactly(share, team),
        }
    }

    #[cold]
    fn draw_exactly(&self, share: f64, team: &Team) -> Result<u32> {
        let (digits, exponent) = split_float(share);
        let goal = self.exact_total(team)? * digits;
        let (mut before, mut start) = (ExactSum::default(), 0);
        // First by long steps, and then row by row.
        for step in [16 * RUN, 1] {
            for masses in self.values[start..].chunks(step) {
                team.checkpoint()?;
                let mut after = before.clone();
                after.add_all(masses);
                if masses.iter().any(|&mass| mass > 0.0)
                    && after.to_integer() << exponent.unsigned_abs() >= goal
                {
                    break;
                }
                (before, start) = (after, start + masses.len());
            }
        }
        if start < self.values.len() { Ok(start as u32) } else { Err(Error::ZeroWeights) }
    }
}
