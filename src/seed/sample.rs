//! An even sample without replacement, in the rows' order: Knuth's selection sampling.

use crate::base::alloc::reserve;
use crate::base::error::Result;
use crate::base::random::{Random, uniform_at};
use crate::data::rows::Rows;
use crate::exec::executor::Executor;

/// `count` of the active rows, each as likely as any other. `None`, and no draw, if there are no more than that.
pub(crate) fn sample_rows(
    rows: &Rows,
    count: usize,
    random: &mut dyn Random,
    exec: &Executor,
) -> Result<Option<Vec<u32>>> {
    let active = || (0..rows.len() as u32).filter(|&row| rows.is_active(row as usize));
    let mut n_active = 0;
    exec.for_each(4, active(), |_| {
        n_active += 1;
        Ok(())
    })?;
    if n_active <= count {
        return Ok(None);
    }
    choose(active(), n_active, count, random.uniforms(1)?[0].to_bits(), exec).map(Some)
}

/// Takes each of `len` items with the chance `wanted / left`, by a number that `seed` and its position decide.
pub(crate) fn choose(
    items: impl Iterator<Item = u32>,
    len: usize,
    count: usize,
    seed: u64,
    exec: &Executor,
) -> Result<Vec<u32>> {
    let mut chosen = Vec::new();
    reserve(&mut chosen, count.min(len))?;
    exec.for_each(16, items.enumerate(), |(position, item)| {
        if uniform_at(seed, position as u64) * ((len - position) as f64) < (count - chosen.len()) as f64 {
            chosen.push(item);
        }
        Ok(())
    })?;
    Ok(chosen)
}
