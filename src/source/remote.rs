//! Rows in other processes, each of which holds a [`Local`](super::Local).

use std::ops::Deref;

use super::{Question, Reply, Source};
use crate::buffer::collect;
use crate::centers::Centers;
use crate::data::{Pick, Survey};
use crate::error::{Error, Result, require};
use crate::fit::Host;
use crate::team::Team;
use crate::update::{Grid, Medians, Refills, Totals};
use crate::wire::{decode, encode};
use crate::{Algorithm, Init};

pub(crate) struct Remote<'a, Carry> {
    survey: &'a Survey,
    /// Takes an encoded question to every worker, and returns their encoded replies, merged or not.
    carry: Carry,
    team: &'a Team<'a>,
    totals: Totals,
    /// One of the algorithms that assigned the rows.
    pub algorithm: Algorithm,
}

impl<'a, Carry> Remote<'a, Carry> {
    pub fn new(survey: &'a Survey, carry: Carry, team: &'a Team<'a>) -> Result<Self> {
        Ok(Self {
            survey,
            carry,
            team,
            totals: Totals::new(Grid::new(survey), 0)?,
            algorithm: Algorithm::Auto,
        })
    }
}

impl<Bytes: Deref<Target = [u8]>, Carry: FnMut(&[u8]) -> Result<Vec<Bytes>>> Source for Remote<'_, Carry> {
    fn survey(&self) -> &Survey {
        self.survey
    }

    /// Each worker checks its own rows, as it surveys them.
    fn check_algorithm(&mut self) -> Result<()> {
        Ok(())
    }

    fn ask(&mut self, question: &Question) -> Result<Reply> {
        let mut reply = Reply::default();
        for part in (self.carry)(&encode(question)?)? {
            self.team.checkpoint()?;
            reply = reply.merge(decode(&part)?, self.team)?;
        }
        if let Some(algorithm) = reply.algorithm
            && let Some(totals) = reply.totals.take()
        {
            (self.algorithm, self.totals) = (algorithm, totals);
        }
        Ok(reply)
    }

    fn totals(&self) -> &Totals {
        &self.totals
    }

    fn totals_mut(&mut self) -> &mut Totals {
        &mut self.totals
    }

    fn start(&mut self, init: Init, n_clusters: usize, host: &mut dyn Host) -> Result<Centers> {
        require(init == Init::Random, "init='k-means++' cannot be distributed. Use init='k-means||'.")?;
        let drawn =
            self.ask(&Question::Sample { seed: host.draw(1)?[0].to_bits(), count: n_clusters })?.chosen;
        let picks = collect((0..n_clusters).map(|index| (index % drawn.rows.len()) as u32))?;
        Centers::from_rows(&drawn.values.rows(), Pick::List(&picks), self.team)
    }

    fn medians(&self, _refills: &Refills) -> Result<Medians<'_>> {
        Err(Error::InvalidOption("center='median' cannot be distributed: medians do not merge.".into()))
    }

    fn keep_labels(&mut self) -> Result<()> {
        Ok(())
    }
}
