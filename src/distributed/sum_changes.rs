//! A compact form of the change in the cluster sums, since that is most of what a worker sends in a pass.
//!
//! It has the records of only those clusters that gained or lost a row. A record's 64-bit limbs are sized for
//! all rows and for the data's whole range, so in a change most of their bits are zeros or copies of the
//! sign. Each group of eight limbs is packed as one byte `shift`, one byte `width`, and then the low `width`
//! bytes of each `limb >> shift`.

use serde::{Deserialize, Serialize};

use crate::base::{Result, push, reserve};
use crate::exec::Executor;
use crate::update::{ClusterSums, FixedPoint};

#[derive(Serialize, Deserialize)]
pub(crate) struct SumChanges {
    format: FixedPoint,
    n_clusters: usize,
    #[serde(with = "crate::base::wire")]
    clusters: Vec<u32>,
    /// The packed record of each of `clusters`. Eight spare bytes follow, so that every read may take a whole
    /// word.
    #[serde(with = "crate::base::wire")]
    packed: Vec<u8>,
}

impl SumChanges {
    /// The records of the clusters that have gained or lost a row.
    pub fn of(sums: &ClusterSums, exec: &Executor) -> Result<Self> {
        let touched = || (0..).zip(sums.iter()).filter(|(_, record)| FixedPoint::is_touched(record));
        let mut clusters = Vec::new();
        touched().try_for_each(|(cluster, _)| push(&mut clusters, cluster))?;
        let mut packed = Vec::new();
        reserve(&mut packed, clusters.len() * sums.format.record_len() / 8 * 66 + 8)?;
        for (_, record) in touched() {
            exec.for_each(32, record.as_chunks().0, |limbs| pack(limbs, &mut packed))?;
        }
        packed.extend([0; 8]);
        Ok(Self { format: sums.format.clone(), n_clusters: sums.iter().len(), clusters, packed })
    }

    pub fn add_to(&self, sums: &mut ClusterSums, exec: &Executor) -> Result<()> {
        let mut packed = &self.packed[..];
        let mut poller = exec.poller();
        for &cluster in &self.clusters {
            for limbs in sums.record_mut(cluster as usize).1.as_chunks_mut::<8>().0 {
                poller.tick(32)?;
                FixedPoint::merge(limbs, &unpack(&mut packed));
            }
        }
        Ok(())
    }

    /// Zeroes these clusters' records in `sums`.
    pub fn clear_in(&self, sums: &mut ClusterSums, exec: &Executor) -> Result<()> {
        self.clusters.iter().try_for_each(|&cluster| exec.fill(sums.record_mut(cluster as usize).1, |_| 0))
    }

    pub fn merge(self, other: Self, exec: &Executor) -> Result<Self> {
        let mut sums = ClusterSums::new(self.format.clone(), self.n_clusters)?;
        [self, other].into_iter().try_for_each(|changes| changes.add_to(&mut sums, exec))?;
        Self::of(&sums, exec)
    }
}

#[inline]
fn pack(limbs: &[i64; 8], packed: &mut Vec<u8>) {
    let set = limbs.iter().fold(0, |bits, limb| bits | limb);
    let magnitudes = limbs.iter().fold(0, |bits, limb| bits | (limb ^ (limb >> 63)));
    let shift = set.trailing_zeros() % 64;
    // One more bit holds the sign.
    let width = if set == 0 { 0 } else { (65 - (magnitudes >> shift).leading_zeros()).div_ceil(8) as usize };
    let mut bytes = [0; 66];
    bytes[..2].copy_from_slice(&[shift as u8, width as u8]);
    for (index, limb) in limbs.iter().enumerate() {
        bytes[2 + index * width..][..8].copy_from_slice(&(limb >> shift).to_le_bytes());
    }
    packed.extend_from_slice(&bytes[..2 + 8 * width]);
}

#[inline]
fn unpack(packed: &mut &[u8]) -> [i64; 8] {
    let (shift, width, bytes) = (u32::from(packed[0]), usize::from(packed[1]), &packed[2..]);
    *packed = &bytes[8 * width..];
    let spare = 64 - 8 * width as u32;
    std::array::from_fn(|index| {
        let word =
            i64::from_le_bytes(*bytes[index * width..].first_chunk().expect("eight spare bytes follow"));
        word.unbounded_shl(spare).unbounded_shr(spare) << shift
    })
}
