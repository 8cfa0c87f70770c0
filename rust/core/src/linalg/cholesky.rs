//! The blocked Cholesky factorisation A = Uᵀ U, like LAPACK's `dpotrf`.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::dispatch;
use crate::runtime::{partition, pool};

/// Rows of the Cholesky factor that one matrix product brings up to date.
const BLOCK: usize = 48;

/// Turns the upper triangle of A into the U for which Uᵀ U = A + `shift` I, or returns false if there is none.
pub fn cholesky(upper: &mut Matrix, shift: f64) -> Result<bool> {
    let size = upper.rows();
    for rows in partition::cut(size, BLOCK) {
        let (done, rest) = upper.view_mut().split(rows.start);
        let (done, mut block) = (done.view().cols(rows.start..size), rest.rows(0..rows.len()).cols(rows.start..size));
        if rows.start > 0 {
            pool::checkpoint()?;
            multiply(Target::of(block.reborrow()), Update::Subtract, done.cols(0..rows.len()).t(), done)?;
        }
        for i in 0..rows.len() {
            let (mut above, mut below) = block.reborrow().split(i + 1);
            let row = above.row(i);
            let pivot = row[i] + shift;
            if pivot <= 0.0 || !pivot.is_finite() {
                return Ok(false);
            }
            row[i] = pivot;
            // Whole vectors are quicker. What they spoil lies left of the diagonal, and is not read again.
            let first = i / 8 * 8;
            level1::scale(&mut row[first..], 1.0 / pivot.sqrt());
            dispatch!(simd => for j in i + 1..rows.len() {
                level1::add_multiple_with(simd, &mut below.row(j - i - 1)[first..], -row[j], &row[first..]);
            });
        }
    }
    Ok(true)
}
