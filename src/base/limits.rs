//! The limits on the size of the input. The error bounds and the 32-bit indices rely on them.

use super::error::{Error, Result};

/// Labels are int32, so this limits the clusters as well.
pub(crate) const MAX_ROWS: usize = i32::MAX as usize;
pub(crate) const MAX_FEATURES: usize = 1 << 24;

pub(crate) fn check_limits(n_samples: usize, n_features: usize) -> Result<()> {
    for (what, count, limit) in [("rows", n_samples, MAX_ROWS), ("features", n_features, MAX_FEATURES)] {
        if count > limit {
            return Err(Error::PastLimit { what, count, limit });
        }
    }
    Ok(())
}

pub(crate) fn check_enough_rows(n_samples: usize, n_clusters: usize) -> Result<()> {
    if n_samples < n_clusters { Err(Error::TooFewSamples { n_samples, n_clusters }) } else { Ok(()) }
}
