//! The QL iteration for a tridiagonal matrix of unit size, like LAPACK's `dsteqr` and `dsterf`. Errors are a few ε of
//! its norm.
//!
//! In the usual form each rotation waits for the square root and the quotient of the one before. Here a sweep carries
//! the determinants π of the trailing blocks of T - σ I instead, and the sums R = π² + e² R_before. Those need only
//! products, and give each rotation as c = π / √R and s = e √(R_before / R).

use super::tridiagonal::Tridiagonal;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::not_converged;
use crate::runtime::pool;

/// Wilkinson's shift takes under two sweeps for each eigenvalue on average.
const MAX_SWEEPS: usize = 200;
/// In a graded matrix, an entry is negligible at this many ε of its neighbours on the diagonal.
const SLACK: f64 = 100.0;
/// The most sweeps for one eigenvalue that are spent on reaching that.
const GRADED_SWEEPS: usize = 40;
/// R is kept between the inverse of this and this, by scaling π with `RESCALE`, which is 2⁴⁸⁰.
const RANGE: f64 = 1e150;
const RESCALE: f64 = f64::from_bits((1023 + 480) << 52);
/// An entry with a smaller square is always negligible, so that R cannot underflow in one step.
const LEAST_SQUARE: f64 = 1e-100;

/// The eigenvalues, in no order.
pub fn values(mut form: Tridiagonal) -> Result<Vec<f64>> {
    let norm = form.norm();
    form.off.iter_mut().for_each(|e| *e *= *e);
    dispatch!(simd => iterate::<_, false>(simd, form, norm, norm, (&mut [], 0)))
}

/// The same, while the rows of `vectors` are rotated along.
///
/// If the matrix grows downwards from the size `least`, its small eigenvalues usually keep their relative accuracy.
pub fn solve(form: Tridiagonal, vectors: &mut Matrix, least: Option<f64>) -> Result<Vec<f64>> {
    let (norm, stride) = (form.norm(), vectors.stride());
    dispatch!(simd => iterate::<_, true>(simd, form, norm, least.unwrap_or(norm), (vectors.padded_mut(), stride)))
}

/// Without `VECTORS`, the entries beside the diagonal are held as their squares, and no root is taken.
#[inline(always)]
fn iterate<S: Simd, const VECTORS: bool>(
    simd: S,
    Tridiagonal { diagonal: mut d, off: mut e }: Tridiagonal,
    norm: f64,
    least: f64,
    (rows, stride): (&mut [f64], usize),
) -> Result<Vec<f64>> {
    let slack = (SLACK * f64::EPSILON).powi(2);
    let [floor, lowest] = [(f64::EPSILON * norm).powi(2), slack * least * least].map(|x| x.max(LEAST_SQUARE));
    for first in 0..d.len() {
        if d.len() > 256 {
            pool::checkpoint()?;
        }
        for sweeps in 0.. {
            let (d, e) = (&mut d[first..], &mut e[first..]);
            let is_negligible = |(d, &e): (&[f64], &f64)| {
                let square = if VECTORS { e * e } else { e };
                square <= floor && (square <= lowest || sweeps > GRADED_SWEEPS || square <= slack * (d[0] * d[1]).abs())
            };
            let last = d.windows(2).zip(&*e).position(is_negligible).unwrap_or(d.len() - 1);
            if last == 0 {
                break;
            }
            if sweeps == MAX_SWEEPS {
                return Err(not_converged("The QL iteration"));
            }
            sweep::<S, VECTORS>(simd, &mut d[..=last], &mut e[..=last], &mut rows[first * stride..], stride);
        }
    }
    Ok(d)
}

/// One step with Wilkinson's shift, from the bottom of an unreduced block to its top.
///
/// A rotation moves s² (d - σ + γ) along the diagonal, with γ = π π_before / R_before as in the form of Pal, Walker and
/// Kahan. That is small where the matrix has converged, and so is its rounding.
#[inline(always)]
fn sweep<S: Simd, const VECTORS: bool>(simd: S, d: &mut [f64], e: &mut [f64], rows: &mut [f64], stride: usize) {
    let (last, squared) = (d.len() - 1, |e: f64| if VECTORS { e * e } else { e });
    let half = 0.5 * (d[1] - d[0]);
    let shift = d[0] - squared(e[0]) / (half + (half * half + squared(e[0])).sqrt().copysign(half));
    let (mut minor, mut minor_before, mut gamma, mut moved) = (d[last] - shift, 1.0, d[last] - shift, 0.0);
    // R of the step before, its root, and that step's s over the root, which is squared without vectors.
    let (mut sum_before, mut root_before, mut carried) = (1.0, 1.0, 0.0);
    for i in (0..last).rev() {
        let (square, rest) = (squared(e[i]), squared(e[i]) * sum_before);
        let (sum, next) = (minor * minor + rest, (d[i] - shift) * minor - square * minor_before);
        let inverse = 1.0 / sum;
        let step = rest * inverse * ((d[i] - shift) + gamma);
        (d[i + 1], moved) = (d[i + 1] + (step - moved), step);
        if VECTORS {
            let root = sum.sqrt();
            (e[i + 1], carried, root_before) = (carried * root, e[i] * root_before * inverse, root);
            let (x, y) = rows[i * stride..][..2 * stride].split_at_mut(stride);
            level1::rotate_with(simd, x, y, minor * inverse * root, carried * root);
        } else {
            (e[i + 1], carried) = (carried * sum, rest * inverse * inverse);
        }
        (minor, minor_before, sum_before, gamma) = (next, minor, sum, next * minor * inverse);
        if !(1.0 / RANGE..RANGE).contains(&sum) {
            // Hidden from the optimiser, which would otherwise scale in every step, by 1 where there is no need.
            let factor = std::hint::black_box(if sum < 1.0 { RESCALE } else { 1.0 / RESCALE });
            (minor, minor_before, root_before) = (minor * factor, minor_before * factor, root_before * factor);
            (sum_before, carried) = (sum * factor * factor, carried / if VECTORS { factor } else { factor * factor });
        }
    }
    (d[0], e[0]) = (d[0] - moved, if VECTORS { carried * minor } else { carried * minor * minor });
}
