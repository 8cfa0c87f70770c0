//! Dot products of long rows with a few others, summed along the rows, so that neither is transposed.

use std::ops::Range;

use super::blocks;
use super::matrix::{Matrix, View};
use super::registers::is_roomy;
use super::simd::{Simd, dispatch, load};
use super::simd::{SimdBase as _, SimdFloat as _};

/// The rows of each side whose sums are kept in lanes until they are complete.
const GROUP: [usize; 2] = [24, 8];
/// The same for the largest tile, whose sums are in registers.
const TILE: [usize; 2] = [6, 4];
/// The length of a group's second side that stays in the first-level cache.
const RUN: usize = 384;

type Partial<S> = [[<S as Simd>::f64s; GROUP[1]]; GROUP[0]];

/// Adds a bᵀ to `sums`, on this thread. With `lower`, entries above the diagonal may be left out.
pub(super) fn add(sums: &mut Matrix, a: View, b: View, lower: bool) {
    assert!(a.cols == b.cols && a.col_step == 1 && b.col_step == 1);
    for rows in blocks::cut(a.rows, GROUP[0]) {
        for cols in blocks::cut(if lower { rows.end } else { b.rows }, GROUP[1]) {
            let reach = if lower { rows.start as isize - cols.start as isize } else { GROUP[1] as isize };
            let sides = (a.rows(rows.clone()), b.rows(cols.clone()));
            dispatch!(simd => add_group(simd, sums, (rows.start, cols.start), sides, reach));
        }
    }
}

/// Entry (i, j) of the group is wanted where j ≤ i + `reach`.
#[inline(always)]
fn add_group<S: Simd>(simd: S, sums: &mut Matrix, corner: (usize, usize), (a, b): (View, View), reach: isize) {
    let (mut partial, whole) = ([[S::f64s::splat(simd, 0.0); GROUP[1]]; GROUP[0]], a.cols - a.cols % S::f64s::LEN);
    let wanted = |i: usize| b.rows.min((i as isize + reach + 1).max(0) as usize);
    for run in blocks::cut(whole, RUN) {
        for i in (0..a.rows).step_by(height::<S>()) {
            let end = wanted(i + height::<S>() - 1);
            for j in (0..end).step_by(TILE[1]) {
                // SAFETY: `add` has checked that the rows are gapless and equally long, and the run is whole vectors.
                unsafe {
                    if end - j <= 2 {
                        tile::<S, 2>(simd, &mut partial, (&a, i), (&b, j), run.clone());
                    } else {
                        tile::<S, { TILE[1] }>(simd, &mut partial, (&a, i), (&b, j), run.clone());
                    }
                }
            }
        }
    }
    for i in 0..a.rows {
        for (j, sum) in sums.row_mut(corner.0 + i)[corner.1..][..wanted(i)].iter_mut().enumerate() {
            *sum += (whole..a.cols).fold(partial[i][j].reduce_sum(), |sum, at| sum + a.at(i, at) * b.at(j, at));
        }
    }
}

/// The rows of `a` in a tile.
const fn height<S: Simd>() -> usize {
    if is_roomy::<S, f64>() { TILE[0] } else { TILE[0] / 2 }
}

/// Adds the products over `run` of rows from `i` on with rows from `j` on. Rows past the edge repeat the last.
///
/// # Safety
/// Both views have gapless rows that hold the run, which is whole vectors.
#[inline(always)]
unsafe fn tile<S: Simd, const WIDTH: usize>(
    simd: S,
    partial: &mut Partial<S>,
    (a, i): (&View, usize),
    (b, j): (&View, usize),
    run: Range<usize>,
) {
    let start = |view: &View, row: usize| view.values.as_ptr().wrapping_add(row.min(view.rows - 1) * view.row_step);
    let (mut left, mut right) = ([start(a, 0); TILE[0]], [start(b, 0); WIDTH]);
    let mut sums = [[S::f64s::splat(simd, 0.0); WIDTH]; TILE[0]];
    for r in 0..height::<S>() {
        left[r] = start(a, i + r);
        for c in 0..WIDTH {
            (right[c], sums[r][c]) = (start(b, j + c), partial[i + r][j + c]);
        }
    }
    let mut at = run.start;
    while at < run.end {
        let mut across = sums[0];
        for c in 0..WIDTH {
            // SAFETY: the caller vouches for it.
            across[c] = unsafe { load::<S, f64, f64>(simd, right[c].add(at)) };
        }
        for r in 0..height::<S>() {
            // SAFETY: as above.
            let cells = unsafe { load::<S, f64, f64>(simd, left[r].add(at)) };
            for c in 0..WIDTH {
                sums[r][c] = cells.mul_add(across[c], sums[r][c]);
            }
        }
        at += S::f64s::LEN;
    }
    for r in 0..height::<S>() {
        for c in 0..WIDTH {
            partial[i + r][j + c] = sums[r][c];
        }
    }
}
