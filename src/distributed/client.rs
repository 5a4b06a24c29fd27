//! Rows in other processes, each of which holds a [`Worker`](super::worker::Worker).

use std::ops::Deref;
use std::sync::Arc;

use super::bytes::{from_bytes, to_bytes};
use super::messages::{Message, Reply, moved_centers};
use crate::assign::algorithm::{Algorithm, AssignOptions};
use crate::base::alloc::collect;
use crate::base::error::{Error, Result};
use crate::base::random::Random;
use crate::data::centers::Centers;
use crate::data::rows::RowSet;
use crate::data::stats::Stats;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::Executor;
use crate::source::protocol::{Request, Response, Source};
use crate::update::fixed_point::FixedPoint;
use crate::update::median::Medians;
use crate::update::relocation::Relocations;
use crate::update::sums::ClusterSums;

pub(crate) struct RemoteSource<'a, Transport> {
    stats: &'a Stats,
    options: AssignOptions,
    /// Takes a serialised message to every worker, and returns their replies, merged or not.
    transport: Transport,
    exec: &'a Executor<'a>,
    sums: ClusterSums,
    /// The messages so far.
    sent: u64,
    /// What the workers have kept, and from which message. `None` unless all are likely to have it.
    kept: Option<(u64, Kept)>,
    /// One of the algorithms that assigned the rows.
    pub algorithm: Algorithm,
}

enum Kept {
    Centers(Arc<Centers>),
    /// Each row's nearest among the candidates of so many rounds.
    Candidates {
        seed: u64,
        n_rounds: usize,
    },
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
            sent: 0,
            kept: None,
            algorithm: Algorithm::Auto,
        })
    }

    /// The next message, without what the workers have kept.
    fn message(&mut self, request: &Request) -> Result<Message> {
        self.sent += 1;
        let mut message =
            Message { number: self.sent, follows: None, moved: Vec::new(), request: request.clone() };
        match (&self.kept, &mut message.request) {
            (
                Some((number, Kept::Candidates { seed: kept, n_rounds })),
                Request::Oversample { seed, candidates, .. },
            ) if kept == seed && *n_rounds <= candidates.n_rounds() => {
                *candidates = Arc::new(candidates.after(*n_rounds, self.exec)?);
                message.follows = Some(*number);
            }
            (Some((number, Kept::Centers(old))), request) if !request.ends_run() => {
                if let Some(centers) = request.centers_mut().filter(|centers| centers.len() == old.len()) {
                    let (moved, values) = moved_centers(old, centers, self.exec)?;
                    *centers = Arc::new(values);
                    (message.moved, message.follows) = (moved, Some(*number));
                }
            }
            _ => (),
        }
        Ok(message)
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
        let message = self.message(request)?;
        let kept = match request {
            Request::Oversample { seed, candidates, .. } => {
                Some(Kept::Candidates { seed: *seed, n_rounds: candidates.n_rounds() })
            }
            _ => request.centers().cloned().map(Kept::Centers),
        };
        if let (Some(Kept::Centers(centers)), None) = (&kept, message.follows) {
            self.sums = ClusterSums::new(self.sums.format.clone(), centers.len())?;
        }
        let earlier = self.kept.take();
        let mut merged = Reply::default();
        for reply in (self.transport)(&to_bytes(&message)?)? {
            self.exec.checkpoint()?;
            let mut reply: Reply = from_bytes(&reply)?;
            if let Some(changes) = reply.changes.take() {
                changes.add_to(&mut self.sums, self.exec)?;
            }
            merged = merged.merge(reply, self.exec)?;
        }
        if merged.out_of_step {
            // Nothing counts as kept now, so the next message is whole and cannot be out of step.
            return self.send(request);
        }
        self.kept = kept.map(|kept| (message.number, kept)).or(earlier).filter(|_| !merged.forgetful);
        self.algorithm = merged.algorithm.unwrap_or(self.algorithm);
        Ok(merged.response)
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
