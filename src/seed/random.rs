//! The start of distinct rows that are drawn at random.

use super::d2_weights::D2Weights;
use crate::base::{Random, Result, reserve};
use crate::data::Rows;
use crate::exec::Executor;

/// Draws `count` rows in proportion to their weights. No row is drawn twice until every row of positive
/// weight has been.
///
/// Like NumPy's `choice`, it draws all that are missing at once, and then takes the drawn rows out.
pub(crate) fn draw_distinct(
    rows: &Rows,
    count: usize,
    random: &mut dyn Random,
    exec: &Executor,
) -> Result<Vec<u32>> {
    let mut weights = D2Weights::initial(rows, exec)?;
    let mut picks = Vec::new();
    let mut drawn = Vec::new();
    reserve(&mut picks, count)?;
    reserve(&mut drawn, count)?;
    while picks.len() < count {
        if weights.total() == 0.0 {
            weights = D2Weights::initial(rows, exec)?;
        }
        for uniform in random.uniforms(count - picks.len())? {
            drawn.push(weights.draw(uniform, exec)?);
        }
        picks.extend(drawn.drain(..).filter(|&row| weights.remove(row as usize)));
    }
    Ok(picks)
}
