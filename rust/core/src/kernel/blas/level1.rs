//! Level 1 of BLAS: DOT, AXPY, SCAL, ROT and their kin.
//!
//! A function whose name ends in `_with` takes the token of an instruction set, and is for use within another kernel.

use crate::kernel::data::matrix::View;
use crate::kernel::simd::{Real, Simd, all, dispatch};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// Partial sums that plain loops keep, whatever the instruction set, so that their bits are the same on all.
const LANES: usize = 8;
/// The longest sum that is not halved.
const PLAIN_SUM: usize = 32 * LANES;

pub fn dot(x: &[f64], y: &[f64]) -> f64 {
    dispatch!(simd => dot_with(simd, x, y))
}

pub fn squared_norm(x: &[f64]) -> f64 {
    dot(x, x)
}

/// The sum of weight times x².
pub fn weighted_squares(x: &[f64], weights: &[f64]) -> f64 {
    let ((chunks, rest), (all, last), mut sums) =
        (x.as_chunks::<LANES>(), weights[..x.len()].as_chunks::<LANES>(), [0.0; LANES]);
    chunks.iter().zip(all).for_each(|(x, weights)| (0..LANES).for_each(|l| sums[l] += x[l] * x[l] * weights[l]));
    rest.iter().zip(last).map(|(x, weight)| x * x * weight).chain(sums).sum()
}

/// ‖x - y‖², free of cancellation. It is inlined, so that within a kernel it takes that kernel's instruction set.
#[inline(always)]
pub fn squared_distance(x: &[f64], y: &[f64]) -> f64 {
    let ((xs, x_rest), (ys, y_rest)) = (x.as_chunks::<LANES>(), y[..x.len()].as_chunks::<LANES>());
    let (square, mut sums) = (|x: f64, y: f64| (x - y) * (x - y), [0.0; LANES]);
    for (x, y) in xs.iter().zip(ys) {
        for l in 0..LANES {
            sums[l] += square(x[l], y[l]);
        }
    }
    let rest: f64 = x_rest.iter().zip(y_rest).map(|(&x, &y)| square(x, y)).sum();
    if xs.is_empty() { rest } else { sums.iter().fold(rest, |sum, lane| sum + lane) }
}

/// [`dot`], within a kernel.
#[inline(always)]
pub fn dot_with<S: Simd>(simd: S, x: &[f64], y: &[f64]) -> f64 {
    let (lanes, y) = (S::f64s::LEN, &y[..x.len()]);
    let mut sums = [S::f64s::splat(simd, 0.0); 4];
    let (mut xs, mut ys) = (x.chunks_exact(4 * lanes), y.chunks_exact(4 * lanes));
    for (x, y) in (&mut xs).zip(&mut ys) {
        for i in 0..4 {
            let range = i * lanes..(i + 1) * lanes;
            sums[i] =
                S::f64s::from_slice(simd, &x[range.clone()]).mul_add(S::f64s::from_slice(simd, &y[range]), sums[i]);
        }
    }
    let mut sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    let (mut xs, mut ys) = (xs.remainder().chunks_exact(lanes), ys.remainder().chunks_exact(lanes));
    for (x, y) in (&mut xs).zip(&mut ys) {
        sum = S::f64s::from_slice(simd, x).mul_add(S::f64s::from_slice(simd, y), sum);
    }
    xs.remainder().iter().zip(ys.remainder()).fold(sum.reduce_sum(), |sum, (x, y)| sum + x * y)
}

/// y += factor x.
pub fn add_multiple(y: &mut [f64], factor: f64, x: &[f64]) {
    dispatch!(simd => add_multiple_with(simd, y, factor, x));
}

/// [`add_multiple`], within a kernel.
#[inline(always)]
pub fn add_multiple_with<S: Simd>(simd: S, y: &mut [f64], factor: f64, x: &[f64]) {
    let (mut xs, mut ys) = (x[..y.len()].chunks_exact(S::f64s::LEN), y.chunks_exact_mut(S::f64s::LEN));
    for (x, y) in (&mut xs).zip(&mut ys) {
        S::f64s::from_slice(simd, x).mul_add(factor, S::f64s::from_slice(simd, y)).store_slice(y);
    }
    ys.into_remainder().iter_mut().zip(xs.remainder()).for_each(|(y, x)| *y += factor * x);
}

/// x *= factor.
pub fn scale(x: &mut [f64], factor: f64) {
    dispatch!(_ => x.iter_mut().for_each(|x| *x *= factor));
}

/// (x, y) = (c x - s y, s x + c y), for vectors of whole strips.
#[inline(always)]
pub fn rotate_with<S: Simd>(simd: S, x: &mut [f64], y: &mut [f64], c: f64, s: f64) {
    for (x, y) in x.chunks_exact_mut(S::f64s::LEN).zip(y.chunks_exact_mut(S::f64s::LEN)) {
        let (u, v) = (S::f64s::from_slice(simd, x), S::f64s::from_slice(simd, y));
        u.mul_sub(c, v * s).store_slice(x);
        u.mul_add(s, v * c).store_slice(y);
    }
}

/// The largest magnitude. NaN is passed over.
pub fn largest(x: &[f64]) -> f64 {
    dispatch!(simd => largest_with(simd, x))
}

#[inline(always)]
fn largest_with<S: Simd>(simd: S, x: &[f64]) -> f64 {
    let (mut chunks, mut top) = (x.chunks_exact(S::f64s::LEN), S::f64s::splat(simd, 0.0));
    for chunk in &mut chunks {
        top = top.max_precise(S::f64s::from_slice(simd, chunk).abs());
    }
    chunks.remainder().iter().fold(top.reduce_max(), |top, x| if x.abs() > top { x.abs() } else { top })
}

/// The entry that has `rank` others below it. The entries change places.
pub fn order_statistic(x: &mut [f64], rank: usize) -> f64 {
    *x.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// Adds the squares in each column of the row-major `block` to that column's total.
pub fn add_squares<T: Real>(totals: &mut [f64], block: View<T>) {
    dispatch!(_ => for i in 0..block.rows {
        for (total, x) in totals.iter_mut().zip(block.row(i)) {
            *total += x.to_f64() * x.to_f64();
        }
    });
}

/// Whether the row-major `block` has neither NaN nor infinity.
pub fn is_finite<T: Real>(block: View<T>) -> bool {
    (0..block.rows).all(|i| all(block.row(i), |x| x.abs() < f64::INFINITY))
}

/// Pairwise summation, whose rounding grows only with the logarithm of the length.
pub fn sum(x: &[f64]) -> f64 {
    if x.len() > PLAIN_SUM {
        let (left, right) = x.split_at((x.len() / 2).next_multiple_of(LANES));
        return sum(left) + sum(right);
    }
    let ((chunks, rest), mut sums) = (x.as_chunks::<LANES>(), [0.0; LANES]);
    chunks.iter().for_each(|chunk| (0..LANES).for_each(|l| sums[l] += chunk[l]));
    rest.iter().fold(sum_of_lanes(&sums), |sum, x| sum + x)
}

/// [`sum`] of one entry in each lane.
#[inline(always)]
pub fn sum_of_lanes(x: &[f64; LANES]) -> f64 {
    ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))
}

/// The least and the greatest entry, or 0 for either if that lies beyond them.
pub fn extremes(x: &[f64]) -> [f64; 2] {
    dispatch!(simd => extremes_with(simd, x))
}

#[inline(always)]
fn extremes_with<S: Simd>(simd: S, x: &[f64]) -> [f64; 2] {
    // Memory serves several stretches at once faster than one.
    const WAYS: usize = 4;
    let (lanes, zeros) = (S::f64s::LEN, [S::f64s::splat(simd, 0.0); WAYS]);
    let (length, mut lows, mut highs) = (x.len() / (WAYS * lanes) * lanes, zeros, zeros);
    for at in (0..length).step_by(lanes) {
        for i in 0..WAYS {
            let entries = S::f64s::from_slice(simd, &x[i * length + at..][..lanes]);
            (lows[i], highs[i]) = (lows[i].min(entries), highs[i].max(entries));
        }
    }
    for i in 1..WAYS {
        (lows[0], highs[0]) = (lows[0].min(lows[i]), highs[0].max(highs[i]));
    }
    let mut rest = x[WAYS * length..].chunks_exact(lanes);
    for entries in &mut rest {
        let entries = S::f64s::from_slice(simd, entries);
        (lows[0], highs[0]) = (lows[0].min(entries), highs[0].max(entries));
    }
    // A comparison is one instruction, where `f64::min` takes several for the sake of NaN.
    let widen = |[low, high]: [f64; 2], &x: &f64| [if x < low { x } else { low }, if x > high { x } else { high }];
    rest.remainder().iter().fold([lows[0].reduce_min(), highs[0].reduce_max()], widen)
}
