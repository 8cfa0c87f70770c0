//! Work on blocks of rows, shared among the threads.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::runtime::{cost, pool};

/// Sums over cells are cut into at most this many parts.
const MAX_PARTS: usize = 16;

/// What `task` makes of each of the `blocks`, in order.
pub fn map_blocks<B: Send, R: Send>(
    blocks: impl ExactSizeIterator<Item = B> + Send,
    nanos: f64,
    task: impl Fn(B) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let merge = |all: &mut Vec<R>, more: Vec<R>| {
        all.extend(more);
        Ok(())
    };
    pool::reduce(blocks, nanos, |block| Ok(vec![task(block)?]), merge)
}

/// Folds `blocks` into sums, which are matrices of the shape `size`, in parts that do not depend on the threads.
pub fn sum_blocks<B: Send>(
    blocks: &mut [B],
    nanos: f64,
    size: (usize, usize),
    add: impl Fn(&mut Matrix, &mut B) -> Result<()> + Sync,
    merge: impl Fn(&mut [f64], &[f64]) + Sync,
) -> Result<Matrix> {
    let merge = |total: &mut Matrix, part: Matrix| {
        merge(total.padded_mut(), part.padded());
        Ok(())
    };
    fold_blocks(blocks, nanos, size.0 * size.1, || Matrix::zeros(size.0, size.1), add, merge)
}

/// The same for sums of any type, which have about this many `entries`.
pub fn fold_blocks<B: Send, R: Send>(
    blocks: &mut [B],
    nanos: f64,
    entries: usize,
    start: impl Fn() -> Result<R> + Sync,
    add: impl Fn(&mut R, &mut B) -> Result<()> + Sync,
    merge: impl Fn(&mut R, R) -> Result<()> + Sync,
) -> Result<R> {
    let useful = nanos / (2.0 * cost::TASK_NANOS + 40.0 * entries as f64);
    let count = blocks.len().div_ceil(1 << (useful as usize).clamp(2, MAX_PARTS).ilog2());
    let part = |blocks: &mut [B]| {
        let mut sums = start()?;
        blocks.iter_mut().try_for_each(|block| pool::checkpoint().and_then(|()| add(&mut sums, block)))?;
        Ok(sums)
    };
    pool::reduce(blocks.chunks_mut(count), nanos, part, merge)
}

/// The usual `merge` of [`sum_blocks`].
pub fn add(total: &mut [f64], part: &[f64]) {
    level1::add_multiple(total, 1.0, part);
}
