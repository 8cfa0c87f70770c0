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

/// The eigenvalues, in no order. The rows of `vectors`, if given, are rotated along.
pub fn solve(form: Tridiagonal, mut vectors: Option<&mut Matrix>) -> Result<Vec<f64>> {
    let floor = f64::EPSILON * form.norm();
    let Tridiagonal { diagonal: mut d, off: mut e } = form;
    for first in 0..d.len() {
        if d.len() > 256 {
            pool::checkpoint()?;
        }
        for sweeps in 0.. {
            let last = first + e[first..].iter().position(|e| e.abs() <= floor).unwrap_or(0);
            if last == first {
                break;
            }
            if sweeps == MAX_SWEEPS {
                return Err(not_converged("The QL iteration"));
            }
            let rows = vectors.as_deref_mut().map(|vectors| (vectors.stride(), vectors.padded_mut()));
            let rows = rows.map(|(stride, all)| (stride, &mut all[first * stride..]));
            dispatch!(simd => sweep(simd, &mut d[first..=last], &mut e[first..=last], rows));
        }
    }
    Ok(d)
}

/// Chases one shift from the bottom of an unreduced block to its top.
#[inline(always)]
fn sweep<S: Simd>(simd: S, d: &mut [f64], e: &mut [f64], mut rows: Option<(usize, &mut [f64])>) {
    let last = d.len() - 1;
    let half = 0.5 * (d[1] - d[0]);
    let shift = d[0] - e[0] * e[0] / (half + (half * half + e[0] * e[0]).sqrt().copysign(half));
    let (mut s, mut c, mut p, mut g) = (1.0, 1.0, 0.0, d[last] - shift);
    for i in (0..last).rev() {
        let (f, b, lower) = (s * e[i], c * e[i], d[i + 1] - p);
        let square = f * f + g * g;
        if square < NEGLIGIBLE_SQUARE {
            (d[i + 1], e[i + 1], e[last]) = (lower, 0.0, 0.0);
            return;
        }
        // The root and the quotient run side by side, and the next g waits only for the quotient.
        let (length, inverse) = (square.sqrt(), 1.0 / square);
        let turn = (d[i] - lower) * f + 2.0 * g * b;
        (s, c) = (f * inverse * length, g * inverse * length);
        (p, g) = (f * turn * inverse, g * turn * inverse - b);
        (d[i + 1], e[i + 1]) = (lower + p, length);
        if let Some((stride, rows)) = &mut rows {
            let (x, y) = rows[i * *stride..][..2 * *stride].split_at_mut(*stride);
            level1::rotate_with(simd, x, y, c, s);
        }
    }
    (d[0], e[0], e[last]) = (d[0] - p, g, 0.0);
}
