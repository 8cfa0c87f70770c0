//! Cyclic Jacobi rotations, for any finite symmetric matrix.
//!
//! A pair is left alone once |a_ij| ≤ ε √|a_ii a_jj|. For a positive definite matrix that gives every eigenvalue to a
//! relative error of about ε times the condition number of its correlation matrix (Demmel and Veselić, 1992).

use libm::scalbn;

use super::Pairs;
use crate::kernel::matrix::Matrix;
use crate::kernel::simd::{Simd, dispatch};
use crate::kernel::{pool, vector};
use crate::{Error, Result};

/// Convergence is quadratic: ten sweeps are usual.
const MAX_SWEEPS: usize = 100;
/// The largest entry is scaled to this power of two, where squares have most room before they underflow.
const WORKING_EXPONENT: i32 = 470;
/// A smaller square belongs to an entry under 1e-280 of the largest.
const NEGLIGIBLE_SQUARE: f64 = 1e-290;

/// All eigenpairs, by descending value. Only the lower triangle is read.
pub fn solve(matrix: &Matrix) -> Result<Pairs> {
    let (mut a, exponent) = super::scaled(matrix, WORKING_EXPONENT)?;
    let mut vectors = Matrix::identity(a.rows())?;
    for _ in 0..MAX_SWEEPS {
        if !dispatch!(simd => sweep(simd, &mut a, &mut vectors))? {
            let values = (0..a.rows()).map(|i| scalbn(a[(i, i)], exponent)).collect();
            return Pairs { values, vectors }.sorted();
        }
    }
    Err(Error::Convergence(format!("Jacobi rotations did not converge in {MAX_SWEEPS} sweeps. Try solver=\"eigh\".")))
}

/// Rotates every pair that needs it, and tells whether any did.
#[inline(always)]
fn sweep<S: Simd>(simd: S, a: &mut Matrix, vectors: &mut Matrix) -> Result<bool> {
    let (size, stride, mut rotated) = (a.rows(), vectors.stride(), false);
    for i in 0..size {
        if size > 64 {
            pool::checkpoint()?;
        }
        for j in i + 1..size {
            let (first, second, coupling) = (a[(i, i)], a[(j, j)], a[(j, i)]);
            let square = coupling * coupling;
            if square <= (f64::EPSILON * f64::EPSILON / 4.0 * (first * second).abs()).max(NEGLIGIBLE_SQUARE) {
                continue;
            }
            rotated = true;
            let half = 0.5 * (second - first);
            let t = coupling / (half + (half * half + square).sqrt().copysign(half));
            let c = 1.0 / (1.0 + t * t).sqrt();
            let s = t * c;
            (a[(i, i)], a[(j, j)], a[(j, i)]) = (first - t * coupling, second + t * coupling, 0.0);
            let mut turn = |x, y| (a[x], a[y]) = (c * a[x] - s * a[y], s * a[x] + c * a[y]);
            (0..i).for_each(|k| turn((i, k), (j, k)));
            (i + 1..j).for_each(|k| turn((k, i), (j, k)));
            (j + 1..size).for_each(|k| turn((k, i), (k, j)));
            let (before, after) = vectors.padded_mut().split_at_mut(j * stride);
            vector::rotate_with(simd, &mut before[i * stride..][..stride], &mut after[..stride], c, s);
        }
    }
    Ok(rotated)
}
