//! The flow from the rows to the clusters. Nearly every row sends its whole supply to one cluster, so only
//! the others need more than a label.

use hashbrown::HashTable;

use crate::balanced::integers::Integer;
use crate::base::{Result, collect, mix, out_of_memory};

/// The label of a row that has flow to several clusters.
const DIVIDED: u32 = u32::MAX;

/// A row's flow to one cluster.
#[derive(Clone, Copy)]
pub(in crate::balanced) struct Share<I> {
    pub row: u32,
    pub cluster: u32,
    pub flow: I,
}

pub(super) struct Flow<I> {
    /// What each row sends. It is empty if that is 1 for all.
    pub supplies: Vec<I>,
    pub labels: Vec<u32>,
    /// Invariant: `loads[j]` is the total flow into cluster `j`.
    pub loads: Vec<I>,
    /// The positive flows of the divided rows.
    shares: HashTable<Share<I>>,
}

#[inline(always)]
pub(super) fn supply_of<I: Integer>(supplies: &[I], row: usize) -> I {
    supplies.get(row).copied().unwrap_or(I::ONE)
}

fn hash(row: u32, cluster: u32) -> u64 {
    mix(row.into(), cluster.into())
}

impl<I: Integer> Flow<I> {
    pub fn new(supplies: Vec<I>, labels: Vec<u32>, loads: Vec<I>) -> Self {
        Self { supplies, labels, loads, shares: HashTable::new() }
    }

    #[inline(always)]
    pub fn supply(&self, row: u32) -> I {
        supply_of(&self.supplies, row as usize)
    }

    /// The flow from a row to a cluster.
    #[inline(always)]
    pub fn between(&self, row: u32, cluster: u32) -> I {
        match self.labels[row as usize] {
            DIVIDED => {
                let share = self
                    .shares
                    .find(hash(row, cluster), |share| (share.row, share.cluster) == (row, cluster));
                share.map_or(I::ZERO, |share| share.flow)
            }
            label if label == cluster => self.supply(row),
            _ => I::ZERO,
        }
    }

    pub fn is_divided(&self, row: u32) -> bool {
        self.labels[row as usize] == DIVIDED
    }

    /// Whether a row that has a supply sends any of it to this cluster.
    #[inline(always)]
    pub fn is_member(&self, row: u32, cluster: u32) -> bool {
        let label = self.labels[row as usize];
        label == cluster || (label == DIVIDED && self.between(row, cluster) > I::ZERO)
    }

    /// Redirects `amount` of a row's flow from one cluster to another.
    pub fn redirect(&mut self, row: u32, [from, to]: [u32; 2], amount: I) -> Result<()> {
        let flows = [(from, self.between(row, from) - amount), (to, self.between(row, to) + amount)];
        self.loads[from as usize] -= amount;
        self.loads[to as usize] += amount;
        let is_whole = flows[1].1 == self.supply(row);
        let was_divided =
            std::mem::replace(&mut self.labels[row as usize], if is_whole { to } else { DIVIDED }) == DIVIDED;
        let rehash = |share: &Share<I>| hash(share.row, share.cluster);
        for (cluster, flow) in flows {
            if was_divided
                && let Ok(old) = self
                    .shares
                    .find_entry(hash(row, cluster), |share| (share.row, share.cluster) == (row, cluster))
            {
                old.remove();
            }
            if !is_whole && flow > I::ZERO {
                self.shares
                    .try_reserve(1, rehash)
                    .map_err(|_| out_of_memory::<Share<I>>(self.shares.len()))?;
                self.shares.insert_unique(hash(row, cluster), Share { row, cluster, flow }, rehash);
            }
        }
        Ok(())
    }

    /// Gives each divided row wholly to the cluster that has the most of it. Returns their shares, in order
    /// of row.
    pub fn take_shares(&mut self) -> Result<Vec<Share<I>>> {
        let mut shares = collect(self.shares.drain())?;
        shares.sort_unstable_by_key(|&Share { row, cluster, flow }| (row, -flow, cluster));
        for of_row in shares.chunk_by(|a, b| a.row == b.row) {
            for &Share { row, cluster, flow } in of_row {
                self.labels[row as usize] = of_row[0].cluster;
                self.loads[cluster as usize] -= flow;
                self.loads[of_row[0].cluster as usize] += flow;
            }
        }
        Ok(shares)
    }
}
