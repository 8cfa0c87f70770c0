//! Products of long rows, whose length the tasks share. A few rows are bound by reading, and are not packed.

use std::ops::Range;

use super::blocks::{self, CELL_NANOS, FMA_NANOS};
use super::matrix::{Matrix, View, ViewMut};
use super::product::{multiply, product};
use super::simd::{Simd, dispatch};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::tile::{Target, Update};
use super::{passes, pool};
use crate::Result;

/// More rows than this repay packing, and so do rows shorter than one stretch.
const FEW: usize = 8;
/// The stretch of the few rows that stays in the cache while the others pass.
const STRETCH: usize = 1024;
/// From this length even many rows are taken a stretch at a time, for a whole copy would leave the cache.
const MANY_STRETCHES: usize = 4 * STRETCH;
/// The others pass this many at a time, past two of the few.
const PASSING: usize = 4;

fn suits(few: (usize, usize), others: View) -> bool {
    few.0 <= FEW && few.1 >= STRETCH && others.col_step == 1
}

fn nanos(few: usize, others: View) -> f64 {
    (others.rows * others.cols) as f64 * (CELL_NANOS + few as f64 * FMA_NANOS)
}

/// Part of row `i`, or beyond the last row, of that.
#[inline(always)]
fn stretch<'a>(view: &View<'a>, i: usize, cols: &Range<usize>) -> &'a [f64] {
    &view.values[i.min(view.rows - 1) * view.row_step..][cols.clone()]
}

/// The matrix a bᵀ. It is fastest if b has few rows.
pub fn dots(a: View, b: View) -> Result<Matrix> {
    let few = suits(b.shape(), a) && b.col_step == 1;
    if !few && a.cols < MANY_STRETCHES {
        return product(a, b.t());
    }
    let part = |part: Range<usize>| {
        let mut sums = Matrix::zeros(a.rows, b.rows)?;
        for within in blocks::cut(part.len(), if few { STRETCH } else { blocks::DEPTH }) {
            let cols = part.start + within.start..part.start + within.end;
            let (a, b) = (a.cols(cols.clone()), b.cols(cols));
            if few {
                add_dots(&mut sums, a, b, false);
            } else {
                multiply(Target::of(sums.view_padded()), Update::Add, a, b.t())?;
            }
        }
        Ok(sums)
    };
    let nanos = nanos(b.rows, a);
    let size = blocks::part_rows(a.cols, nanos / a.cols as f64, 100.0);
    pool::reduce(blocks::cut(a.cols, size), nanos, part, passes::add)
}

/// Adds a bᵀ to `sums`, on this thread. With `lower`, entries above the diagonal may be left out.
pub(super) fn add_dots(sums: &mut Matrix, a: View, b: View, lower: bool) {
    let cols = 0..a.cols;
    dispatch!(simd => for i in (0..a.rows).step_by(PASSING) {
        let passing = [0, 1, 2, 3].map(|r| stretch(&a, i + r, &cols));
        for j in (0..if lower { b.rows.min(i + PASSING) } else { b.rows }).step_by(2) {
            let tile = dot_tile(simd, passing, [0, 1].map(|c| stretch(&b, j + c, &cols)));
            for (r, c) in (0..2 * PASSING).map(|at| (at / 2, at % 2)) {
                if i + r < a.rows && j + c < b.rows {
                    sums[(i + r, j + c)] += tile[r][c];
                }
            }
        }
    });
}

#[inline(always)]
fn dot_tile<S: Simd>(simd: S, a: [&[f64]; PASSING], b: [&[f64]; 2]) -> [[f64; 2]; PASSING] {
    let (lanes, len) = (S::f64s::LEN, b[0].len());
    let (a, b) = ([&a[0][..len], &a[1][..len], &a[2][..len], &a[3][..len]], [b[0], &b[1][..len]]);
    let (mut sums, mut totals, mut at) = ([[S::f64s::splat(simd, 0.0); 2]; PASSING], [[0.0; 2]; PASSING], 0);
    while at + lanes <= len {
        for r in 0..PASSING {
            let x = S::f64s::from_slice(simd, &a[r][at..at + lanes]);
            for c in 0..2 {
                sums[r][c] = x.mul_add(S::f64s::from_slice(simd, &b[c][at..at + lanes]), sums[r][c]);
            }
        }
        at += lanes;
    }
    for r in 0..PASSING {
        for c in 0..2 {
            totals[r][c] = (at..len).fold(sums[r][c].reduce_sum(), |sum, at| sum + a[r][at] * b[c][at]);
        }
    }
    totals
}

/// Calls `task` with the columns of each stretch of `out`, and with its rows there. All take `nanos` on one core.
pub fn for_each_stretch(out: ViewMut, nanos: f64, task: impl Fn(Range<usize>, &mut [&mut [f64]]) + Sync) -> Result<()> {
    let ViewMut { values, rows, cols, row_step, .. } = out;
    let size = blocks::part_rows(cols, nanos / cols as f64, 0.0);
    let mut rests: Vec<_> = values.chunks_mut(row_step).take(rows).map(|row| row[..cols].chunks_mut(size)).collect();
    let parts =
        blocks::cut(cols, size).map(|part| (part, rests.iter_mut().flat_map(Iterator::next).collect::<Vec<_>>()));
    pool::for_each(parts, nanos, |(part, mut rows)| {
        for within in blocks::cut(part.len(), STRETCH) {
            let mut rows: Vec<_> = rows.iter_mut().map(|row| &mut row[within.clone()]).collect();
            task(part.start + within.start..part.start + within.end, &mut rows);
        }
        Ok(())
    })
}

/// Subtracts `weights` times `rows` from `out`.
pub fn subtract(out: ViewMut, weights: View, rows: View) -> Result<()> {
    if !suits(out.shape(), rows) {
        return multiply(Target::of(out), Update::Subtract, weights, rows);
    }
    for_each_stretch(out, nanos(weights.rows, rows), |cols, out| add_rows(out, -1.0, weights, rows, cols))
}

/// Sets `rows` to the square `weights` times them.
pub fn mix(mut rows: ViewMut, weights: View) -> Result<()> {
    if !suits(rows.shape(), rows.view()) {
        let (count, len) = rows.shape();
        let nanos = nanos(count, rows.view());
        let parts = Target::of(rows.reborrow())
            .grid(count.max(1), if len < MANY_STRETCHES { MANY_STRETCHES } else { 2 * blocks::BAND });
        return pool::for_each(parts.into_iter(), nanos, |(_, _, part)| {
            let before = part.copy()?;
            multiply(part, Update::Set, weights, before.view())
        });
    }
    let nanos = nanos(weights.rows, rows.view());
    for_each_stretch(rows, nanos, |cols, rows| {
        let (before, len) = (rows.concat(), cols.len());
        rows.iter_mut().for_each(|row| row.fill(0.0));
        add_rows(rows, 1.0, weights, View::new(&before, weights.rows, len, len), 0..len);
    })
}

/// Adds `sign` times `weights` times these columns of `rows` to `out`.
fn add_rows(out: &mut [&mut [f64]], sign: f64, weights: View, rows: View, cols: Range<usize>) {
    dispatch!(simd => for i in (0..rows.rows).step_by(PASSING) {
        let passing = [0, 1, 2, 3].map(|r| stretch(&rows, i + r, &cols));
        for (j, out) in out.iter_mut().enumerate() {
            let weights = [0, 1, 2, 3].map(|r| if i + r < rows.rows { sign * weights.at(j, i + r) } else { 0.0 });
            add_tile(simd, out, weights, passing);
        }
    });
}

#[inline(always)]
fn add_tile<S: Simd>(simd: S, out: &mut [f64], weights: [f64; PASSING], rows: [&[f64]; PASSING]) {
    let (lanes, len, mut at) = (S::f64s::LEN, out.len(), 0);
    let rows = [&rows[0][..len], &rows[1][..len], &rows[2][..len], &rows[3][..len]];
    while at + lanes <= len {
        let mut sum = S::f64s::from_slice(simd, &out[at..at + lanes]);
        for r in 0..PASSING {
            sum = S::f64s::from_slice(simd, &rows[r][at..at + lanes]).mul_add(weights[r], sum);
        }
        sum.store_slice(&mut out[at..at + lanes]);
        at += lanes;
    }
    (at..len).for_each(|at| out[at] = (0..PASSING).fold(out[at], |sum, r| sum + weights[r] * rows[r][at]));
}
