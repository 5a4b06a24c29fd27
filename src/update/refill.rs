//! The empty-cluster rule.
//!
//! A refill lends a row for one update only. Labels and bounds never see it.

use crate::error::Result;
use crate::source::Chosen;

pub(crate) struct Refill {
    pub row: Chosen,
    pub to: usize,
}

/// In index order, each empty cluster takes the costliest row whose own cluster can spare it.
///
/// `costliest` lists the rows of positive pull and cost. A cluster turns down at most its last row,
/// so as many candidates as clusters are enough.
pub(crate) fn choose_refills(
    mut sizes: Vec<i64>,
    costliest: impl FnOnce() -> Result<Vec<Chosen>>,
) -> Result<Vec<Refill>> {
    let empty: Vec<usize> = (0..sizes.len()).filter(|&cluster| sizes[cluster] == 0).collect();
    if empty.is_empty() {
        return Ok(Vec::new());
    }
    let spare = costliest()?.into_iter().filter(|row| {
        let size = &mut sizes[row.label as usize];
        *size -= 1;
        *size > 0
    });
    Ok(empty.into_iter().zip(spare).map(|(to, row)| Refill { row, to }).collect())
}
