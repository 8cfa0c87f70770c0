//! One line of a sparse matrix times a dense one (SpMM): y += Σ aⱼ Xⱼ, or the transpose Yⱼ += aⱼ x.
//!
//! The dense rows have `W` numbers: 2, 4, or up to four strips of 8.

use fearless_simd::{f64x2, f64x4, f64x8};

use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::kernel::simd::{CACHE_LINE, Simd, SimdFloat};

/// How far ahead the values of later lines are fetched.
const AHEAD_BYTES: usize = 2048;
/// After this many bytes of a line, the processor's own prefetcher has caught on.
const FIRST_BYTES: usize = 512;

/// The positions of a line's entries, and their values.
pub type Entries<'a> = (&'a [u32], &'a [f64]);

/// Calls `$kernel` with the widest vector type that divides a row.
macro_rules! by_width {
    ($kernel:ident($($argument:expr),+)) => {
        match W {
            2 => $kernel::<S, f64x2<S>, W>($($argument),+),
            4 => $kernel::<S, f64x4<S>, W>($($argument),+),
            _ => $kernel::<S, f64x8<S>, W>($($argument),+),
        }
    };
}

/// Adds to `row` each value times the row at its position. `rows` starts at the position `first`.
#[inline(always)]
pub fn gather<S: Simd, const W: usize>(simd: S, entries: Entries, rows: &[[f64; W]], first: u32, row: &mut [f64; W]) {
    by_width!(gather_in(simd, entries, rows, first, row));
}

/// Adds each value times `row` to the row at its position. `rows` starts at the position `first`.
#[inline(always)]
pub fn scatter<S: Simd, const W: usize>(simd: S, entries: Entries, rows: &mut [[f64; W]], first: u32, row: [f64; W]) {
    by_width!(scatter_in(simd, entries, rows, first, row));
}

#[inline(always)]
fn gather_in<S: Simd, V: SimdFloat<S, Element = f64>, const W: usize>(
    simd: S,
    entries: Entries,
    rows: &[[f64; W]],
    first: u32,
    row: &mut [f64; W],
) {
    // Sums that take turns hide the latency of the multiply-add.
    let (turns, mut sums) = (if W <= 8 { 4 } else { 2 }, [[V::splat(simd, 0.0); 4]; 4]);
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
    for (s, row) in row.chunks_exact_mut(V::LEN).enumerate() {
        let half = sums[0][s] + sums[1][s];
        (V::from_slice(simd, row) + if turns == 2 { half } else { half + (sums[2][s] + sums[3][s]) }).store_slice(row);
    }
}

#[inline(always)]
fn add_row<S: Simd, V: SimdFloat<S, Element = f64>, const W: usize>(
    simd: S,
    sums: &mut [V; 4],
    value: f64,
    row: &[f64; W],
) {
    for s in 0..W / V::LEN {
        sums[s] = V::from_slice(simd, &row[s * V::LEN..][..V::LEN]).mul_add(V::splat(simd, value), sums[s]);
    }
}

#[inline(always)]
fn scatter_in<S: Simd, V: SimdFloat<S, Element = f64>, const W: usize>(
    simd: S,
    entries: Entries,
    rows: &mut [[f64; W]],
    first: u32,
    row: [f64; W],
) {
    for (&position, &value) in entries.0.iter().zip(entries.1) {
        let target = &mut rows[(position - first) as usize];
        for s in 0..W / V::LEN {
            let (row, target) =
                (V::from_slice(simd, &row[s * V::LEN..][..V::LEN]), &mut target[s * V::LEN..][..V::LEN]);
            row.mul_add(V::splat(simd, value), V::from_slice(simd, target)).store_slice(target);
        }
    }
}

/// Asks for the first few cache lines of `values`, before the processor could guess that they are wanted.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    for offset in (0..size_of_val(values).min(FIRST_BYTES) + CACHE_LINE - 1).step_by(CACHE_LINE) {
        touch::<NEAR>(values.as_ptr().addr() + offset);
    }
}
