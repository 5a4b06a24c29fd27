//! Rows in other processes, each of which holds a [`LocalSource`].

use std::ops::Deref;

use super::protocol::{Request, Response, Source};
use crate::assign::algorithm::{Algorithm, AssignOptions};
use crate::base::alloc::collect;
use crate::base::error::{Error, Result};
use crate::base::random::Random;
use crate::base::wire::{from_bytes, to_bytes};
use crate::data::centers::Centers;
use crate::data::rows::RowSet;
use crate::data::stats::Stats;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::Executor;
use crate::update::fixed_point::FixedPoint;
use crate::update::median::Medians;
use crate::update::relocation::Relocations;
use crate::update::sums::ClusterSums;

pub(crate) struct RemoteSource<'a, Transport> {
    stats: &'a Stats,
    options: AssignOptions,
    /// Takes a serialised request to every worker, and returns their responses, merged or not.
    transport: Transport,
    exec: &'a Executor<'a>,
    sums: ClusterSums,
    /// One of the algorithms that assigned the rows.
    pub algorithm: Algorithm,
}

impl<'a, Transport> RemoteSource<'a, Transport> {
    pub fn new(
        stats: &'a Stats,
        options: AssignOptions,
        transport: Transport,
        exec: &'a Executor<'a>,
    ) -> Result<Self> {
        Ok(Self {
            stats,
            options,
            transport,
            exec,
            sums: ClusterSums::new(FixedPoint::new(stats), 0)?,
            algorithm: Algorithm::Auto,
        })
    }
}

impl<Bytes: Deref<Target = [u8]>, Transport: FnMut(&[u8]) -> Result<Vec<Bytes>>> Source
    for RemoteSource<'_, Transport>
{
    fn stats(&self) -> &Stats {
        self.stats
    }

    fn options(&self) -> &AssignOptions {
        &self.options
    }

    /// Each worker checks its own rows, as it finds their statistics.
    fn check_algorithm(&mut self, _n_clusters: usize) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, request: &Request) -> Result<Response> {
        let mut response = Response::default();
        for part in (self.transport)(&to_bytes(request)?)? {
            self.exec.checkpoint()?;
            response = response.merge(from_bytes(&part)?, self.exec)?;
        }
        if let Some(algorithm) = response.algorithm
            && let Some(sums) = response.sums.take()
        {
            self.algorithm = algorithm;
            self.sums = sums;
        }
        Ok(response)
    }

    fn sums(&self) -> &ClusterSums {
        &self.sums
    }

    fn sums_mut(&mut self) -> &mut ClusterSums {
        &mut self.sums
    }

    fn random_rows(&mut self, count: usize, random: &mut dyn Random) -> Result<Centers> {
        let seed = random.uniforms(1)?[0].to_bits();
        let drawn = self.send(&Request::Sample { seed, count })?.ranked;
        let picks = collect((0..count).map(|index| (index % drawn.rows.len()) as u32))?;
        Centers::from_rows(&drawn.values.rows(), RowSet::List(&picks), self.exec)
    }

    fn plus_plus(&mut self, _count: usize, _callbacks: &mut dyn Callbacks) -> Result<Centers> {
        Err(Error::InvalidOption("init='k-means++' cannot be distributed. Use init='k-means||'.".into()))
    }

    fn medians(&self, _relocations: &Relocations) -> Result<Medians<'_>> {
        Err(Error::InvalidOption("center='median' cannot be distributed: medians do not merge.".into()))
    }
}
