//! L Vᵀ for long lines L and a few vectors V: the dot form of a skinny GEMM, like several GEMVs that share their loads.
//!
//! The sums run along the lines, so that neither factor is transposed. Check the assembly for spills after any change.

use std::ops::Range;

use super::lines::{self, Line, Lines, specialize};
use crate::kernel::data::matrix::View;
use crate::kernel::gemm::microkernel::has_wide_vectors;
use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::kernel::simd::{Real, Simd, load};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::partition;

/// The lines and the vectors whose sums are kept in lanes until they are complete.
const GROUP: [usize; 2] = [24, 8];
/// The lines and the vectors of the largest tile, whose sums are in registers.
const TILE: [usize; 2] = [6, 4];
/// The vectors of a group are taken in runs of this length, which stay in the first-level cache.
const RUN: usize = 256;
/// With up to this many vectors reading is what takes time, so the runs are longer, as memory prefers.
const FEW: usize = 5;
const LONG_RUN: usize = 2048;

type Totals = [[f64; GROUP[1]]; GROUP[0]];

/// Visits the product of each line i with each row j of `vectors`, on this thread. With `lower`, only where j ≤ i.
pub fn for_each(lines: Lines, vectors: View, lower: bool, mut visit: impl FnMut(usize, usize, f64)) {
    let ((count, len), mut totals) = (lines.shape(), [[0.0; GROUP[1]]; GROUP[0]]);
    assert!(vectors.cols == len && vectors.col_step == 1 && (!lower || vectors.rows == count));
    for rows in partition::cut(count, GROUP[0]) {
        for cols in partition::cut(if lower { rows.end } else { vectors.rows }, GROUP[1]) {
            let reach = if lower { rows.start as isize - cols.start as isize } else { GROUP[1] as isize };
            let group = Group { lines: &lines, rows: rows.clone(), vectors: vectors.rows(cols.clone()), reach };
            group.sum(&mut totals);
            for (i, totals) in totals[..rows.len()].iter().enumerate() {
                (0..group.wanted(i)).for_each(|j| visit(rows.start + i, cols.start + j, totals[j]));
            }
        }
    }
}

/// Some `rows` of the `lines`, and gapless vectors as long as they. Product (i, j) is wanted where j ≤ i + `reach`.
struct Group<'a> {
    lines: &'a Lines<'a>,
    rows: Range<usize>,
    vectors: View<'a>,
    reach: isize,
}

impl Group<'_> {
    fn wanted(&self, i: usize) -> usize {
        self.vectors.rows.min((i as isize + self.reach + 1).max(0) as usize)
    }

    fn sum(&self, totals: &mut Totals) {
        specialize!(self.lines, sum_group(self, totals));
    }
}

#[inline(always)]
fn sum_group<S: Simd, X: Real, const SHIFT: u8>(simd: S, group: &Group, totals: &mut Totals) {
    let (Group { lines, rows, vectors, .. }, size) = (group, size_of::<X>() as isize);
    let (count, len, along, step) = (rows.len(), vectors.cols, lines.along(), lines.step());
    let (mut partial, whole) = ([[S::f64s::splat(simd, 0.0); GROUP[1]]; GROUP[0]], len - len % S::f64s::LEN);
    // Lines past the edge repeat the last.
    let mut starts = [lines.line(rows.end - 1); GROUP[0]];
    (0..count - 1).for_each(|i| starts[i] = lines.line(rows.start + i));
    for run in partition::cut_evenly(0..whole, if vectors.rows <= FEW { LONG_RUN } else { RUN }) {
        for i in (0..count).step_by(height::<S>()) {
            // The next tile is the one below, or the first of the next run, or the first of the next group.
            let (down, right) = match (i + height::<S>() < count, run.end < whole) {
                (true, _) => (height::<S>() as isize, 0),
                (false, true) => (-(i as isize), run.len() as isize),
                (false, false) => ((count - i) as isize, -(run.start as isize)),
            };
            let next =
                step.map_or(run.len() as isize * size, |step| step.wrapping_mul(down).wrapping_add(right * size));
            let end = group.wanted(i + height::<S>() - 1);
            let (sweeps, mut j) = (end.div_ceil(TILE[1]), 0);
            for sweep in 0..sweeps {
                // Each sweep fetches its share of the next tile.
                let pace = (S::f64s::LEN * size_of::<X>()) >> (sweeps - 1);
                let first = (run.start * size_of::<X>() + sweep * pace * (run.len() / S::f64s::LEN)) as isize;
                let (width, ahead) = ((end - j).div_ceil(sweeps - sweep), (next.wrapping_add(first), pace));
                let tile = match width {
                    ..=2 => tile::<S, X, SHIFT, 2>,
                    3 => tile::<S, X, SHIFT, 3>,
                    _ => tile::<S, X, SHIFT, { TILE[1] }>,
                };
                // SAFETY: `specialize` has chosen the form, and the run is whole vectors within the length.
                unsafe { tile(simd, &mut partial[i..], (&starts[i..], along), (vectors, j), run.clone(), ahead) };
                j += width;
            }
        }
    }
    for i in 0..count {
        for j in 0..group.wanted(i) {
            totals[i][j] = partial[i][j].reduce_sum();
        }
        for at in whole..len {
            // SAFETY: as above.
            let cell = unsafe { lines::cell::<X, SHIFT>(starts[i], along, at) };
            (0..group.wanted(i)).for_each(|j| totals[i][j] += cell * vectors.at(j, at));
        }
    }
}

/// The lines in a tile.
const fn height<S: Simd>() -> usize {
    if has_wide_vectors::<S, f64>() { TILE[0] } else { TILE[0] / 2 }
}

/// Adds the products over `run` of the first lines with the vectors from `j` on, of which those past the edge repeat the
/// last. Meanwhile it fetches what lies `ahead` of the lines' starts, which moves on by `pace` bytes a step.
///
/// It is a function of its own so that nothing else competes for its registers.
///
/// # Safety
/// `X` and `SHIFT` are the form of the lines. They and the gapless vectors hold the run, which is whole vectors.
unsafe fn tile<S: Simd, X: Real, const SHIFT: u8, const WIDTH: usize>(
    simd: S,
    partial: &mut [[S::f64s; GROUP[1]]],
    (starts, along): (&[Line], *const f64),
    (vectors, j): (&View, usize),
    run: Range<usize>,
    (ahead, pace): (isize, usize),
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut ahead = ahead;
            let (mut left, mut right) = ([starts[0]; TILE[0]], [along; WIDTH]);
            let mut sums = [[S::f64s::splat(simd, 0.0); WIDTH]; TILE[0]];
            left[..height::<S>()].copy_from_slice(&starts[..height::<S>()]);
            for c in 0..WIDTH {
                right[c] = vectors.values.as_ptr().wrapping_add((j + c).min(vectors.rows - 1) * vectors.row_step);
            }
            let Range { start: mut at, end } = run;
            while at < end {
                let mut cells = [sums[0][0]; TILE[0]];
                for r in 0..height::<S>() {
                    touch::<NEAR>(left[r].0.wrapping_offset(ahead).addr());
                    // SAFETY: the caller vouches for it.
                    cells[r] = unsafe { lines::cells::<S, X, SHIFT>(simd, left[r], along, at) };
                }
                for c in 0..WIDTH {
                    // SAFETY: as above.
                    let across = unsafe { load::<S, f64, f64>(simd, right[c].add(at)) };
                    for r in 0..height::<S>() {
                        sums[r][c] = cells[r].mul_add(across, sums[r][c]);
                    }
                }
                (at, ahead) = (at + S::f64s::LEN, ahead.wrapping_add_unsigned(pace));
            }
            for r in 0..height::<S>() {
                for c in 0..WIDTH {
                    partial[r][j + c] += sums[r][c];
                }
            }
        },
    );
}
