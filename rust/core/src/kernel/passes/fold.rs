//! Sums over blocks of rows that are matrices, shared among the threads.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::runtime::partition::fold_blocks;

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

/// The usual `merge` of [`sum_blocks`].
pub fn add(total: &mut [f64], part: &[f64]) {
    level1::add_multiple(total, 1.0, part);
}
