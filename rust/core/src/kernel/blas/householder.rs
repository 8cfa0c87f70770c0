//! Householder reflections H = I - τ v vᵀ, one at a time: like LAPACK's LARFG, LARF and LARFY.
//!
//! A vector `v` is padded with zeros to whole strips, and the rows that it acts on are at least as long.

use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::{Real, Simd};
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _};

/// The number of each lane.
const PLACES: [f64; f64::STRIP] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];

/// Overwrites `x` with the v that leaves only the last of its first `len` entries. Returns what that becomes, and τ.
///
/// If the squares of the others sum to less than `negligible`, τ is 0. Masks stand in for writing single entries, which
/// would stall the loads that follow.
#[inline(always)]
pub fn generate<S: Simd>(simd: S, x: &mut [f64], len: usize, negligible: f64) -> (f64, f64) {
    let (lanes, zero, pivot) = (S::f64s::LEN, S::f64s::splat(simd, 0.0), x[len - 1]);
    let first = S::f64s::from_slice(simd, &PLACES[..lanes]) - (len - 1) as f64;
    let (mut squares, mut places) = (zero, first);
    for x in x.chunks_exact(lanes) {
        let x = places.simd_lt(0.0).select(S::f64s::from_slice(simd, x), zero);
        (squares, places) = (x.mul_add(x, squares), places + lanes as f64);
    }
    let others = squares.reduce_sum();
    let image = if others < negligible { pivot } else { -(pivot * pivot + others).sqrt().copysign(pivot) };
    let (scale, factor) =
        if others < negligible { (0.0, 0.0) } else { (1.0 / (pivot - image), (image - pivot) / image) };
    places = first;
    for x in x.chunks_exact_mut(lanes) {
        let rest = places.simd_eq(0.0).select(S::f64s::splat(simd, 1.0), zero);
        places.simd_lt(0.0).select(S::f64s::from_slice(simd, x) * scale, rest).store_slice(x);
        places += lanes as f64;
    }
    (image, factor)
}

/// Sets `a` to H a. Only the first `len` entries of `v` are not 0.
#[inline(always)]
pub fn reflect<S: Simd>(simd: S, a: &mut Matrix, v: &[f64], factor: f64, len: usize) {
    let (lanes, stride, cols) = (S::f64s::LEN, a.stride(), a.cols());
    let (rows, v) = (&mut a.padded_mut()[..len * stride], &v[..len]);
    for at in (0..cols.div_ceil(lanes)).map(|vector| vector * lanes) {
        let along = combine(simd, rows, stride, at, v) * -factor;
        for (i, &weight) in v.iter().enumerate() {
            let row = &mut rows[i * stride + at..][..lanes];
            along.mul_add(weight, S::f64s::from_slice(simd, row)).store_slice(row);
        }
    }
}

/// Sets the leading `len` rows and columns of a symmetric matrix, both triangles, to H a H. `w` is as long as `v`.
///
/// That is a - v wᵀ - w vᵀ, with w as [`partner`] makes it.
#[inline(always)]
pub fn reflect_both_sides<S: Simd>(
    simd: S,
    (rows, stride): (&mut [f64], usize),
    (v, w): (&[f64], &mut [f64]),
    factor: f64,
    len: usize,
) {
    let lanes = S::f64s::LEN;
    for (vector, w) in w.chunks_exact_mut(lanes).enumerate() {
        combine(simd, rows, stride, vector * lanes, &v[..len]).store_slice(w);
    }
    partner(simd, v, factor, w);
    for (vector, (across_v, across_w)) in v.chunks_exact(lanes).zip(w.chunks_exact(lanes)).enumerate() {
        let (across_v, across_w) = (S::f64s::from_slice(simd, across_v), S::f64s::from_slice(simd, across_w));
        for (i, (&v, &w)) in v[..len].iter().zip(&*w).enumerate() {
            let row = &mut rows[i * stride + vector * lanes..][..lanes];
            // Without fused operations, an entry and its mirror image round alike.
            (S::f64s::from_slice(simd, row) - (across_w * v + across_v * w)).store_slice(row);
        }
    }
}

/// Turns y = a v into w = τ y - τ² (v·y) v / 2, for which H a H is a - v wᵀ - w vᵀ.
#[inline(always)]
pub fn partner<S: Simd>(simd: S, v: &[f64], factor: f64, y: &mut [f64]) {
    let along = -0.5 * factor * factor * super::level1::dot_with(simd, v, y);
    for (v, y) in v.chunks_exact(S::f64s::LEN).zip(y.chunks_exact_mut(S::f64s::LEN)) {
        S::f64s::from_slice(simd, v).mul_add(along, S::f64s::from_slice(simd, y) * factor).store_slice(y);
    }
}

/// The sum of each weight times the vector that starts `at` this place in its row.
#[inline(always)]
fn combine<S: Simd>(simd: S, rows: &[f64], stride: usize, at: usize, weights: &[f64]) -> S::f64s {
    // Two sums take turns, so that neither waits for the other's last term.
    let [mut sum, mut other] = [S::f64s::splat(simd, 0.0); 2];
    for (i, &weight) in weights.iter().enumerate() {
        (sum, other) =
            (other, S::f64s::from_slice(simd, &rows[i * stride + at..][..S::f64s::LEN]).mul_add(weight, sum));
    }
    sum + other
}
