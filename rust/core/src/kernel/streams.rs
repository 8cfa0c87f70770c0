//! Products of a table that has long rows with up to eight vectors, which read the table where it lies.
//!
//! Such a product does so little with each cell that packing would take most of its time. The table is read in bands of
//! columns instead, so that the vectors' part of a band stays in a near cache. Unlike [`super::thin`], it transposes
//! nothing and keeps its sums in registers for many rows.

use std::ops::Range;

use super::blocks::{self, CELL_NANOS};
use super::matrix::{Matrix, View, ViewMut};
use super::prefetch::{NEAR, touch};
use super::simd::{Real, Simd, dispatch, load, store};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::table::{Kind, Order, Table};
use super::{passes, pool};
use crate::Result;

/// The most vectors.
pub const COUNT: usize = 8;
/// The fewest columns in a band, which are a multiple of every step, and the most. Memory is faster in long stretches.
const NARROW: usize = 480;
const WIDE: usize = 4 * NARROW;
/// Rows that are read side by side while faces are summed.
const ROWS: usize = 16;
/// The most rows that are scored side by side.
const HEIGHT: usize = 6;
/// Each row is fetched this far ahead.
const AHEAD_BYTES: usize = 384;
/// Scores are summed in this many parts.
const PARTS: usize = 8;

/// Calls a kernel for the table's type and for a number of vectors that is at least `count`.
macro_rules! run {
    ($stream:ident.$kernel:ident, $count:expr, $($argument:expr),*) => {
        match ($stream.table.kind(), $count) {
            (Some(Kind::F32), ..=5) => dispatch!(simd => $stream.$kernel::<_, f32, 5>(simd, $($argument),*)),
            (Some(Kind::F32), _) => dispatch!(simd => $stream.$kernel::<_, f32, COUNT>(simd, $($argument),*)),
            (_, ..=2) => dispatch!(simd => $stream.$kernel::<_, f64, 2>(simd, $($argument),*)),
            (_, ..=5) => dispatch!(simd => $stream.$kernel::<_, f64, 5>(simd, $($argument),*)),
            _ => dispatch!(simd => $stream.$kernel::<_, f64, COUNT>(simd, $($argument),*)),
        }
    };
}

/// A table of floats with gapless rows, less a reference row.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    table: Table<'a>,
    reference: &'a [f64],
    band: usize,
}

impl<'a> Stream<'a> {
    /// `None` if the table is better packed.
    pub fn new(table: Table<'a>, reference: &'a [f64]) -> Option<Self> {
        let (floats, cols) = (matches!(table.kind(), Some(Kind::F32 | Kind::F64)), table.shape().1);
        assert_eq!(reference.len(), cols);
        let band = cols.div_ceil(PARTS).next_multiple_of(NARROW).min(WIDE);
        (floats && table.order() == Some(Order::Rows) && cols >= 2 * NARROW).then_some(Self { table, reference, band })
    }

    fn nanos(&self) -> f64 {
        self.table.shape().0 as f64 * self.table.shape().1 as f64 * CELL_NANOS
    }

    /// The columns in each of the [`PARTS`].
    fn part_size(&self) -> usize {
        self.table.shape().1.div_ceil(PARTS).next_multiple_of(self.band)
    }

    /// `patterns` times the transpose of the table.
    pub fn scores(&self, patterns: View) -> Result<Matrix> {
        let (rows, cols) = self.table.shape();
        assert!((1..=COUNT).contains(&patterns.rows) && patterns.cols == cols && patterns.col_step == 1);
        let part = |part: Range<usize>| {
            let mut scores = Matrix::zeros(patterns.rows, rows)?;
            for start in part.clone().step_by(self.band) {
                pool::checkpoint()?;
                let band = start..part.end.min(start + self.band);
                self.band_scores(start, patterns.cols(band), &mut scores);
            }
            Ok(scores)
        };
        pool::reduce(blocks::cut(cols, self.part_size()), self.nanos(), part, passes::add)
    }

    /// Sets `faces` to `scores` times the table.
    pub fn faces(&self, scores: View, faces: ViewMut) -> Result<()> {
        let (rows, cols) = self.table.shape();
        assert!((1..=COUNT).contains(&scores.rows) && scores.cols == rows && faces.shape() == (scores.rows, cols));
        let lines = faces.values.chunks_mut(faces.row_step).take(scores.rows);
        let mut lines = Vec::from_iter(lines.map(|face| face[..cols].chunks_mut(self.band)));
        let bands =
            blocks::cut(cols, self.band).map(|band| (band, Vec::from_iter(lines.iter_mut().flat_map(Iterator::next))));
        pool::for_each(bands, self.nanos(), |(band, mut out)| {
            let done = run!(self.set_faces, scores.rows, band.start, scores, &mut out, None).0;
            self.finish_faces(band.start, done, scores, &mut out);
            Ok(())
        })
    }

    /// The [`Self::scores`] on the [`Self::faces`] of `scores`, and the sum of the squares of the cells. `sums` become
    /// those of the columns. Each band is read from memory once, and is narrow so that it stays in the cache.
    pub fn survey(mut self, scores: View, sums: &mut [f64]) -> Result<(Matrix, f64)> {
        self.band = NARROW;
        let ((rows, cols), count, size) = (self.table.shape(), scores.rows, self.part_size());
        assert!((1..=COUNT).contains(&count) && scores.cols == rows && sums.len() == cols);
        let part = |(part, sums): (Range<usize>, &mut [f64])| {
            let (mut images, mut faces) = (Matrix::zeros(count, rows)?, Matrix::zeros(count, self.band)?);
            let (mut squares, stride) = (0.0, faces.stride());
            for (start, sums) in part.step_by(self.band).zip(sums.chunks_mut(self.band)) {
                pool::checkpoint()?;
                let lines = faces.padded_mut().chunks_mut(stride).map(|face| &mut face[..sums.len()]);
                let mut lines = Vec::from_iter(lines);
                let (done, mut total) = match self.table.kind() {
                    Some(Kind::F32) => {
                        dispatch!(simd => self.set_faces::<_, f32, COUNT>(simd, start, scores, &mut lines, Some(sums)))
                    }
                    _ => {
                        dispatch!(simd => self.set_faces::<_, f64, COUNT>(simd, start, scores, &mut lines, Some(sums)))
                    }
                };
                self.finish_faces(start, done, scores, &mut lines);
                self.for_each(start, done..sums.len(), |_, j, x| (sums[j], total) = (sums[j] + x, total + x * x));
                squares += total;
                self.band_scores(start, faces.view().cols(0..sums.len()), &mut images);
            }
            Ok((images, squares))
        };
        pool::reduce(blocks::cut(cols, size).zip(sums.chunks_mut(size)), 2.0 * self.nanos(), part, |total, part| {
            total.1 += part.1;
            passes::add(&mut total.0, part.0)
        })
    }

    /// Adds the scores on `patterns`, whose gapless rows cover the band that begins at the column `start`.
    fn band_scores(&self, start: usize, patterns: View, scores: &mut Matrix) {
        let done = run!(self.add_scores, patterns.rows, start, patterns, scores);
        self.for_each(start, done..patterns.cols, |i, j, x| {
            (0..patterns.rows).for_each(|r| scores[(r, i)] += x * patterns.at(r, j))
        });
    }

    /// Sets the columns of the `faces` that [`Self::set_faces`] has not `done`.
    fn finish_faces(&self, start: usize, done: usize, scores: View, faces: &mut [&mut [f64]]) {
        faces.iter_mut().for_each(|face| face[done..].fill(0.0));
        self.for_each(start, done..faces[0].len(), |i, j, x| {
            faces.iter_mut().enumerate().for_each(|(r, face)| face[j] += x * scores.at(r, i))
        });
    }

    /// Visits the centred cells of the few columns of a band that fill no vector.
    fn for_each(&self, start: usize, cols: Range<usize>, mut visit: impl FnMut(usize, usize, f64)) {
        let first = start + cols.start;
        let cells = self.table.cols(first..start + cols.end);
        cells.for_each(|i, j, x, _| visit(i, cols.start + j, x - self.reference[first + j]));
    }

    /// The start of row `i`, or of the last. `X` must be the table's type.
    #[inline(always)]
    fn row<X>(&self, i: usize) -> *const X {
        self.table.address(i.min(self.table.shape().0 - 1), 0).cast()
    }

    /// A vector of centred cells from column `j` on.
    ///
    /// # Safety
    /// `row` is a row of the table, whose type is `X`, and the vector ends within it.
    #[inline(always)]
    unsafe fn cells<S: Simd, X: Real>(&self, simd: S, row: *const X, j: usize) -> S::f64s {
        touch::<NEAR>(row.wrapping_add(j).addr().wrapping_add(AHEAD_BYTES));
        // SAFETY: the caller vouches for the row, and the reference is as long.
        unsafe { load::<S, X, f64>(simd, row.add(j)) - load::<S, f64, f64>(simd, self.reference.as_ptr().add(j)) }
    }

    /// [`Self::band_scores`] for the columns that fill vectors, whose number it returns. It repeats the last pattern up to `N`.
    #[inline(always)]
    fn add_scores<S: Simd, X: Real, const N: usize>(
        &self,
        simd: S,
        start: usize,
        patterns: View,
        scores: &mut Matrix,
    ) -> usize {
        let (lanes, height, zero) = (S::f64s::LEN, reach::<S>(N).min(HEIGHT), S::f64s::splat(simd, 0.0));
        let lines: [*const f64; N] = std::array::from_fn(|r| patterns.row(r.min(patterns.rows - 1)).as_ptr());
        let done = patterns.cols - patterns.cols % lanes;
        for first in (0..scores.cols()).step_by(height) {
            let rows: [*const X; HEIGHT] = std::array::from_fn(|h| self.row(first + h));
            let mut sums = [[zero; N]; HEIGHT];
            for j in (0..done).step_by(lanes) {
                let mut cells = [zero; HEIGHT];
                for h in 0..height {
                    // SAFETY: the vector ends within the band, which lies within the table.
                    cells[h] = unsafe { self.cells::<S, X>(simd, rows[h], start + j) };
                }
                for r in 0..N {
                    // SAFETY: the vector ends within the pattern.
                    let pattern = unsafe { load::<S, f64, f64>(simd, lines[r].add(j)) };
                    for h in 0..height {
                        sums[h][r] = cells[h].mul_add(pattern, sums[h][r]);
                    }
                }
            }
            let mut totals = [[0.0; N]; HEIGHT];
            for h in 0..height {
                for r in 0..N {
                    totals[h][r] = sums[h][r].reduce_sum();
                }
            }
            for r in 0..patterns.rows {
                scores.row_mut(r)[first..].iter_mut().zip(&totals[..height]).for_each(|(score, all)| *score += all[r]);
            }
        }
        done
    }

    /// Sets the `faces`, which are equally long and cover the band that begins at the column `start`, as far as they fill
    /// vectors, and returns how far that is. It repeats the last face up to `N`.
    ///
    /// Given `totals`, it adds those columns to them, and also returns the sum of their squares.
    #[inline(always)]
    fn set_faces<S: Simd, X: Real, const N: usize>(
        &self,
        simd: S,
        start: usize,
        scores: View,
        faces: &mut [&mut [f64]],
        mut totals: Option<&mut [f64]>,
    ) -> (usize, f64) {
        let (lanes, width, zero) = (S::f64s::LEN, reach::<S>(N).min(2), S::f64s::splat(simd, 0.0));
        let (last, done) = (faces.len() - 1, faces[0].len() - faces[0].len() % (width * lanes));
        let (mut lines, mut all) = ([std::ptr::null_mut::<f64>(); N], zero);
        for r in 0..N {
            lines[r] = if r <= last { faces[r][..done].as_mut_ptr() } else { lines[last] };
        }
        for group in blocks::cut(scores.cols, ROWS) {
            let mut rows = [(std::ptr::null(), [0.0; N]); ROWS];
            for (row, i) in rows.iter_mut().zip(group.clone()) {
                *row = (self.row::<X>(i), std::array::from_fn(|r| scores.at(r.min(last), i)));
            }
            for j in (0..done).step_by(width * lanes) {
                let (mut sums, mut plain, mut squares) = ([[zero; N]; 2], [zero; 2], [zero; 2]);
                // SAFETY: the vectors end within the faces, whose band lies within the table.
                unsafe {
                    if group.start > 0 {
                        for w in 0..width {
                            for r in 0..N {
                                sums[w][r] = load::<S, f64, f64>(simd, lines[r].add(j + w * lanes));
                            }
                        }
                    }
                    for (row, scores) in &rows[..group.len()] {
                        for w in 0..width {
                            let cells = self.cells::<S, X>(simd, *row, start + j + w * lanes);
                            for r in 0..N {
                                sums[w][r] = cells.mul_add(scores[r], sums[w][r]);
                            }
                            if totals.is_some() {
                                (plain[w], squares[w]) = (plain[w] + cells, cells.mul_add(cells, squares[w]));
                            }
                        }
                    }
                    for w in 0..width {
                        for r in 0..N {
                            store::<S, f64>(sums[w][r], lines[r].add(j + w * lanes));
                        }
                    }
                }
                if let Some(totals) = &mut totals {
                    for w in 0..width {
                        let totals = &mut totals[j + w * lanes..][..lanes];
                        (S::f64s::from_slice(simd, totals) + plain[w]).store_slice(totals);
                        all += squares[w];
                    }
                }
            }
        }
        (done, all.reduce_sum())
    }
}

/// How many sets of `count` sums the registers hold.
const fn reach<S: Simd>(count: usize) -> usize {
    (if S::f64s::LEN == 8 { 24 } else { 10 }) / count
}
