//! The entries of one sparse line times dense rows, each a few strips of eight numbers.

use fearless_simd::f64x8;

use super::prefetch::{NEAR, touch};
use super::simd::Simd;
use super::simd::{SimdBase as _, SimdFloat as _};

/// How far ahead the values of later lines are fetched.
const AHEAD_BYTES: usize = 2048;

/// A cache line of numbers.
pub type Strip = [f64; 8];

/// The positions of a line's entries, and their values.
pub type Entries<'a> = (&'a [u32], &'a [f64]);

/// The sum of each value times the row at its position. `rows` starts at the position `first`.
#[inline(always)]
pub fn gather<S: Simd, const N: usize>(simd: S, entries: Entries, rows: &[[Strip; N]], first: u32) -> [Strip; N] {
    // Sums that take turns hide the latency of the multiply-add.
    let turns = if N == 1 { 4 } else { 2 };
    let mut sums = [[f64x8::splat(simd, 0.0); N]; 4];
    let (mut positions, mut values) = (entries.0.chunks_exact(turns), entries.1.chunks_exact(turns));
    for (positions, values) in (&mut positions).zip(&mut values) {
        touch::<NEAR>(positions.as_ptr().addr() + AHEAD_BYTES / 2);
        touch::<NEAR>(values.as_ptr().addr() + AHEAD_BYTES);
        for turn in 0..turns {
            add_row(simd, &mut sums[turn], values[turn], &rows[(positions[turn] - first) as usize]);
        }
    }
    for (&position, &value) in positions.remainder().iter().zip(values.remainder()) {
        add_row(simd, &mut sums[0], value, &rows[(position - first) as usize]);
    }
    let mut total = [[0.0; 8]; N];
    for s in 0..N {
        let half = sums[0][s] + sums[1][s];
        (if turns == 2 { half } else { half + (sums[2][s] + sums[3][s]) }).store_slice(&mut total[s]);
    }
    total
}

#[inline(always)]
fn add_row<S: Simd, const N: usize>(simd: S, sums: &mut [f64x8<S>; N], value: f64, row: &[Strip; N]) {
    for s in 0..N {
        sums[s] = f64x8::from_slice(simd, &row[s]).mul_add(value, sums[s]);
    }
}

/// Adds each value times `row` to the row at its position. `rows` starts at the position `first`.
#[inline(always)]
pub fn scatter<S: Simd, const N: usize>(
    simd: S,
    entries: Entries,
    row: [Strip; N],
    rows: &mut [[Strip; N]],
    first: u32,
) {
    for (&position, &value) in entries.0.iter().zip(entries.1) {
        let target = &mut rows[(position - first) as usize];
        for s in 0..N {
            let sum = f64x8::from_slice(simd, &row[s]).mul_add(value, f64x8::from_slice(simd, &target[s]));
            sum.store_slice(&mut target[s]);
        }
    }
}

/// Asks for the first few cache lines of `values`, before the processor could guess that they are wanted.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    for offset in (0..size_of_val(values).min(512) + 63).step_by(64) {
        touch::<NEAR>(values.as_ptr().addr() + offset);
    }
}
