//! Cyclic Jacobi rotations, for any finite symmetric matrix, or for one in each SIMD lane.
//!
//! A pair is left alone once |a_ij| ≤ ε √|a_ii a_jj|. For a positive definite matrix that gives every eigenvalue to a
//! relative error of about ε times the condition number of its correlation matrix (Demmel and Veselić, 1992).

use libm::scalbn;

use super::odd_even;
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::kernel::simd::lanes::{Lanes, set_identity, triangle};
use crate::linalg::eigen::{Pairs, descending};
use crate::linalg::not_converged;
use crate::runtime::{memory, pool};

/// Convergence is quadratic: ten sweeps are usual.
pub(super) const MAX_SWEEPS: usize = 100;
/// Up to this size, one rotation at a time is faster than [`odd_even`].
const SERIAL_SIZE: usize = 9;
/// The largest entry is scaled to this power of two, where squares have most room before they underflow.
pub const WORKING_EXPONENT: i32 = 470;
/// A smaller square belongs to an entry under 1e-280 of the largest.
const NEGLIGIBLE_SQUARE: f64 = 1e-290;

/// All eigenpairs, by descending value. Only the lower triangle is read.
pub fn solve(matrix: &Matrix) -> Result<Pairs> {
    let (size, exponent) = (matrix.rows(), crate::linalg::eigen::scaling(matrix, WORKING_EXPONENT));
    let entry = |i: usize, j: usize| scalbn(matrix[(i, j)], exponent);
    if size > SERIAL_SIZE {
        let (values, vectors) = odd_even::solve(size, entry)?;
        return sorted(size, exponent, |i| values[i], |i, j| vectors[(i, j)]);
    }
    let mut buffer = memory::zeros(triangle(size) + size * size)?;
    let (a, rows) = buffer.split_at_mut(triangle(size));
    for i in 0..size {
        (0..=i).for_each(|j| a[triangle(i) + j] = entry(i, j));
    }
    if size > 0 {
        set_identity(rows, size);
        dispatch!(_ => diagonalize(a, rows, size, || ()))?;
    }
    sorted(size, exponent, |i| a[triangle(i) + i], |i, j| rows[i * size + j])
}

/// The pairs of a matrix that was scaled by `2^exponent`.
fn sorted(
    size: usize,
    exponent: i32,
    value: impl Fn(usize) -> f64,
    vectors: impl Fn(usize, usize) -> f64,
) -> Result<Pairs> {
    let values: Vec<f64> = (0..size).map(|i| scalbn(value(i), -exponent)).collect();
    let order = descending(&values);
    let vectors = Matrix::from_fn(size, size, |i, j| vectors(order[i], j))?;
    Ok(Pairs { values: order.iter().map(|&i| values[i]).collect(), vectors })
}

/// Rotates the lower [`triangle`] `a` until its diagonal holds the eigenvalues, and the rows of `vectors` with it.
///
/// The squares of the entries must be finite. A lane of NaN is left alone. `meanwhile` runs after each rotation.
#[inline(always)]
pub fn diagonalize<L: Lanes>(a: &mut [L], vectors: &mut [L], size: usize, mut meanwhile: impl FnMut()) -> Result<()> {
    let (a, vectors) = (&mut a[..triangle(size)], &mut vectors[..size * size]);
    for _ in 0..MAX_SWEEPS {
        let mut rotated = false;
        // The pairs with the same i XOR j share no row, so the processor overlaps their rotations.
        for bits in 1..size.next_power_of_two() {
            if size > 64 {
                pool::checkpoint()?;
            }
            for (i, j) in (0..size).map(|j| (j ^ bits, j)).filter(|(i, j)| i < j) {
                if rotate(a, vectors, size, i, j) {
                    rotated = true;
                    meanwhile();
                }
            }
        }
        if !rotated {
            return Ok(());
        }
    }
    Err(not_converged("Jacobi iteration"))
}

/// Whether a pair with these entries on the diagonal, and this one between them, needs a rotation.
#[inline(always)]
pub(super) fn is_coupled<L: Lanes>(first: L, second: L, coupling: L) -> L::Mask {
    let least = (first * second).abs() * first.splat(f64::EPSILON * f64::EPSILON / 4.0);
    (coupling * coupling).above(least.max(first.splat(NEGLIGIBLE_SQUARE)))
}

/// The cosine and sine that uncouple a pair, what then passes from its first entry to its second, and the coupling left.
pub(super) struct Rotation<L> {
    pub c: L,
    pub s: L,
    pub step: L,
    pub rest: L,
}

impl<L: Lanes> Rotation<L> {
    /// Where it is not `needed`, it turns by exactly 0.
    #[inline(always)]
    pub fn new(first: L, second: L, coupling: L, needed: L::Mask) -> Self {
        let (zero, square) = (first.splat(0.0), coupling * coupling);
        // The angle has the tangent `rise / run`.
        let half = (second - first) * zero.splat(0.5);
        let run = half.abs() + half.mul_add(half, square).fast_sqrt();
        let rise = (zero - coupling).select(zero.above(half), coupling);
        let inverse = run.mul_add(run, square).inverse_sqrt();
        let (c, s) = ((run * inverse).select(needed, zero.splat(1.0)), (rise * inverse).select(needed, zero));
        Self { c, s, step: (rise / run * coupling).select(needed, zero), rest: zero.select(needed, coupling) }
    }
}

/// Zeroes the entry (j, i) in the lanes that need it, and tells whether any did. The others turn by exactly 0.
#[inline(always)]
fn rotate<L: Lanes>(a: &mut [L], vectors: &mut [L], size: usize, i: usize, j: usize) -> bool {
    let (row_i, row_j) = (triangle(i), triangle(j));
    let (first, second, coupling) = (a[row_i + i], a[row_j + j], a[row_j + i]);
    let needed = is_coupled(first, second, coupling);
    if !L::any(needed) {
        return false;
    }
    let Rotation { c, s, step, rest } = Rotation::new(first, second, coupling, needed);
    (a[row_i + i], a[row_j + j], a[row_j + i]) = (first - step, second + step, rest);
    for k in 0..i {
        (a[row_i + k], a[row_j + k]) = turn(a[row_i + k], a[row_j + k], c, s);
    }
    let mut row_k = row_i + i + 1;
    for k in i + 1..j {
        (a[row_k + i], a[row_j + k]) = turn(a[row_k + i], a[row_j + k], c, s);
        row_k += k + 1;
    }
    for k in j + 1..size {
        row_k += k;
        (a[row_k + i], a[row_k + j]) = turn(a[row_k + i], a[row_k + j], c, s);
    }
    let (before, after) = vectors.split_at_mut(j * size);
    for (x, y) in before[i * size..][..size].iter_mut().zip(&mut after[..size]) {
        (*x, *y) = turn(*x, *y, c, s);
    }
    true
}

/// (c x - s y, s x + c y).
#[inline(always)]
pub(crate) fn turn<L: Lanes>(x: L, y: L, c: L, s: L) -> (L, L) {
    (s.neg_mul_add(y, c * x), s.mul_add(x, c * y))
}
