//! Sums over the observed cells of a block in which NaN marks the gaps, and where those cells lie.

use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _, SimdMask as _};
use crate::kernel::simd::{Simd, dispatch};

/// The rows of the sums that [`add_powers`] adds to.
pub const POWERS: usize = 5;

/// With x a cell less its column's origin, adds Σ m, Σ m x, Σ m x², Σ s² and Σ (s x²)² to the rows of `sums`.
///
/// `weights` gives each row's m and s. A row whose m is 0 may hold anything. `origins` is one row, or else 0.
#[inline]
pub fn add_powers(cells: &Panel, origins: Option<&Matrix>, weights: impl Fn(usize) -> [f64; 2], sums: &mut Matrix) {
    dispatch!(simd => add_powers_with(simd, cells, origins, &weights, sums));
}

#[inline(always)]
fn add_powers_with<S: Simd>(
    simd: S,
    cells: &Panel,
    origins: Option<&Matrix>,
    weights: &impl Fn(usize) -> [f64; 2],
    sums: &mut Matrix,
) {
    let (lanes, stride, zero) = (S::f64s::LEN, sums.stride(), S::f64s::splat(simd, 0.0));
    for first in (0..sums.cols()).step_by(lanes) {
        let (mut totals, mut origin) = ([zero; POWERS], zero);
        if let Some(origins) = origins {
            origin = S::f64s::from_slice(simd, &origins.padded()[first..][..lanes]);
        }
        for (i, line) in cells.lines().enumerate() {
            let ([mass, single], x) = (weights(i), S::f64s::from_slice(simd, &line[first..][..lanes]) - origin);
            if mass > 0.0 {
                let is_seen = x.simd_eq(x);
                let (x, seen) = (is_seen.select(x, zero), is_seen.select(zero + 1.0, zero));
                let (square, [masses, firsts, seconds, singles, fourths]) = (x * x, totals);
                totals = [
                    seen.mul_add(mass, masses),
                    x.mul_add(mass, firsts),
                    square.mul_add(mass, seconds),
                    seen.mul_add(single * single, singles),
                    (square * single).mul_add(square * single, fourths),
                ];
            }
        }
        for power in 0..POWERS {
            let out = &mut sums.padded_mut()[power * stride + first..][..lanes];
            (S::f64s::from_slice(simd, out) + totals[power]).store_slice(out);
        }
    }
}

/// For each row, a bit for each observed cell. There must be 1 to 64 columns.
pub fn bits(cells: &Panel) -> Vec<u64> {
    let (rows, cols) = cells.view().shape();
    let mut all = vec![0; rows];
    dispatch!(simd => bits_with(simd, cells, cols, &mut all));
    all
}

#[inline(always)]
fn bits_with<S: Simd>(simd: S, cells: &Panel, cols: usize, all: &mut [u64]) {
    let lanes = S::f64s::LEN;
    for (bits, line) in all.iter_mut().zip(cells.lines()) {
        for (v, values) in line[..cols.next_multiple_of(lanes)].chunks_exact(lanes).enumerate() {
            let x = S::f64s::from_slice(simd, values);
            *bits |= x.simd_eq(x).to_bitmask() << (v * lanes);
        }
        *bits &= u64::MAX >> (64 - cols);
    }
}
