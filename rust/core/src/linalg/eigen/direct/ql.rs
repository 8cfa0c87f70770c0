//! The implicit QL iteration for a tridiagonal matrix of unit size. Errors are a few ε of its norm.

use super::tridiagonal::Tridiagonal;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::not_converged;
use crate::linalg::tolerances::NEGLIGIBLE_SQUARE;
use crate::runtime::pool;

/// Wilkinson's shift takes under two sweeps for each eigenvalue on average.
const MAX_SWEEPS: usize = 200;
/// In a graded matrix, an entry is negligible at this many ε of its neighbours on the diagonal.
const SLACK: f64 = 100.0;
/// The sweeps for one eigenvalue that are spent on that. A shift can be lost beside far larger entries.
const GRADED_SWEEPS: usize = 40;

/// The eigenvalues, in no order. The rows of `vectors`, if given, are rotated along.
///
/// If the matrix grows downwards from the size `least`, its small eigenvalues usually keep their relative accuracy.
pub fn solve(form: Tridiagonal, vectors: Option<&mut Matrix>, least: Option<f64>) -> Result<Vec<f64>> {
    let floor = (f64::EPSILON * form.norm()).powi(2).max(NEGLIGIBLE_SQUARE);
    let (Tridiagonal { diagonal: mut d, off: mut e }, slack) = (form, (SLACK * f64::EPSILON).powi(2));
    let lowest = least.map_or(floor, |least| (slack * least * least).max(NEGLIGIBLE_SQUARE));
    let (stride, rows) = vectors.map_or((0, &mut [][..]), |vectors| (vectors.stride(), vectors.padded_mut()));
    dispatch!(simd => { for first in 0..d.len() {
        if d.len() > 256 {
            pool::checkpoint()?;
        }
        for sweeps in 0.. {
            let is_negligible = |i: usize| {
                let square = e[i] * e[i];
                square <= floor && (square <= lowest || sweeps > GRADED_SWEEPS || square <= slack * (d[i] * d[i + 1]).abs())
            };
            let last = (first..d.len() - 1).find(|&i| is_negligible(i)).unwrap_or(d.len() - 1);
            if last == first {
                break;
            }
            if sweeps == MAX_SWEEPS {
                return Err(not_converged("The QL iteration"));
            }
            sweep(simd, &mut d[first..=last], &mut e[first..=last], &mut rows[first * stride..], stride);
        }
    }
    Ok(()) })?;
    Ok(d)
}

/// Chases one shift from the bottom of an unreduced block to its top.
#[inline(always)]
fn sweep<S: Simd>(simd: S, d: &mut [f64], e: &mut [f64], rows: &mut [f64], stride: usize) {
    let last = d.len() - 1;
    let half = 0.5 * (d[1] - d[0]);
    let shift = d[0] - e[0] * e[0] / (half + (half * half + e[0] * e[0]).sqrt().copysign(half));
    let (mut f, mut b, mut p, mut g) = (e[last - 1], e[last - 1], 0.0, d[last] - shift);
    let mut f_squared = f * f;
    for i in (0..last).rev() {
        let (square, lower, next) = (f_squared + g * g, d[i + 1] - p, e[i.saturating_sub(1)]);
        if square < NEGLIGIBLE_SQUARE {
            (d[i + 1], e[i + 1], e[last]) = (lower, 0.0, 0.0);
            return;
        }
        // The next `square` waits only for the quotient, and the slower root runs beside it.
        let (inverse, length) = (1.0 / square, square.sqrt());
        let turn = (d[i] - lower) * f + 2.0 * b * g;
        let (s, c) = (f * inverse * length, g * inverse * length);
        (p, g, f_squared) = (f * turn * inverse, g * turn * inverse - b, f * f * inverse * (next * next));
        (f, b, d[i + 1], e[i + 1]) = (s * next, c * next, lower + p, length);
        let (x, y) = rows[i * stride..][..2 * stride].split_at_mut(stride);
        level1::rotate_with(simd, x, y, c, s);
    }
    (d[0], e[0], e[last]) = (d[0] - p, g, 0.0);
}
