//! Prediction for a bisecting fit, in which a row goes down the tree of splits and need not reach its nearest
//! centre.

use super::codebook::{Codebook, Query};
use crate::base::{Result, require, require_shape};
use crate::data::{Matrix, Rows};
use crate::exact::Referee;
use crate::exec::{Executor, blocks};

/// Refuses a malformed tree. Split `s` has two *sides*, with the centres `2 s` and `2 s + 1`, and split 0 is
/// the root.
///
/// `children` has an entry for each side: the number of a later split, or `-1 - label` for a leaf. A model of
/// one cluster has no split at all.
pub(crate) fn check_tree(children: &[i32], n_centers: usize) -> Result<()> {
    require_shape("sides of splits", children.len(), n_centers)?;
    let n_splits = (children.len() / 2) as i64;
    let is_valid = |(side, &child): (usize, &i32)| {
        (-1 - n_splits..0).contains(&child.into()) || (side as i64 / 2 + 1..n_splits).contains(&child.into())
    };
    require(
        children.len().is_multiple_of(2) && children.iter().enumerate().all(is_valid),
        "The tree of splits is malformed.",
    )
}

/// Writes the leaf that each row reaches by taking the nearer side of each split, or on a tie the first.
///
/// The tree has passed [`check_tree`], and has a split.
pub(crate) fn descend(
    sides: &Codebook,
    children: &[i32],
    matrix: Matrix,
    labels: &mut [u32],
    exec: &Executor,
) -> Result<()> {
    require_shape("labels", labels.len(), matrix.shape().0)?;
    sides.query(Rows::new(matrix, sides.metric, None), true, exec, |Query { rows, index, .. }| {
        let size = ((1 << 14) / rows.row_work()).max(16);
        let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size));
        let new_state = || Referee::new(rows, &sides.centers, exec);
        exec.par_fold(8 * rows.read_work(), tasks, new_state, |referee, (block, labels)| {
            index.check_range(rows, block.clone(), exec)?;
            for (row, label) in block.zip(labels) {
                referee.load(row)?;
                let mut child = 0;
                while let Ok(split) = usize::try_from(child) {
                    let (first, second) =
                        (referee.center_cost(2 * split)?, referee.center_cost(2 * split + 1)?);
                    let goes_second = !rows.is_zero_row(row) && referee.prefers(second, first)?;
                    child = children[2 * split + usize::from(goes_second)];
                }
                *label = (-1 - child) as u32;
            }
            Ok(())
        })?;
        Ok(())
    })
}
