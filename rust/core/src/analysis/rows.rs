//! Statistics of each row, from its scores and residuals.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::simd::dispatch;
use crate::runtime::error::require;

/// The error for rows whose squared scores overflow.
pub const TOO_FAR: &str = "X lies too many standard deviations from the model for float64. Check its units, or refit.";

/// Writes the sum of the squares of each row. `rows` lie end to end, and have at least one cell each.
pub fn squared_lengths(rows: &[f64], lengths: &mut [f64]) {
    let Some(width) = rows.len().checked_div(lengths.len()) else { return };
    dispatch!(simd => for (length, row) in lengths.iter_mut().zip(rows.chunks_exact(width)) {
        *length = if width < 8 { row.iter().map(|x| x * x).sum() } else { level1::dot_with(simd, row, row) };
    });
}

/// Squares the whitened `scores` of rows in place, and writes the share of each row's squared length along each.
///
/// `outside` is what each row's residual adds to that length.
pub fn shares(scores: &mut [f64], eigenvalues: &[f64], outside: &[f64], shares: &mut [f64]) -> Result<()> {
    let rows = scores.chunks_exact_mut(eigenvalues.len()).zip(shares.chunks_exact_mut(eigenvalues.len()));
    for ((scores, shares), &outside) in rows.zip(outside) {
        let mut length = outside;
        for ((score, share), eigenvalue) in scores.iter_mut().zip(&mut *shares).zip(eigenvalues) {
            *score *= *score;
            *share = *score * eigenvalue;
            length += *share;
        }
        require!(length.is_finite(), "{TOO_FAR}");
        if length > 0.0 {
            shares.iter_mut().for_each(|share| *share /= length);
        }
    }
    Ok(())
}
