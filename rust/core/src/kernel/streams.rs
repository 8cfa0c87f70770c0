//! Products of a table that has long rows with eight vectors, which read the table where it lies.
//!
//! Such a product does so little with each cell that packing would take most of its time. The table is read in bands of
//! columns instead, so that the vectors' part of a band stays in a near cache.

use std::ops::Range;

use super::blocks::{self, CELL_NANOS};
use super::matrix::{Matrix, View};
use super::prefetch::{FAR, touch};
use super::simd::{Real, Simd, dispatch, load, store};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::table::{Kind, Order, Table};
use super::{passes, pool};
use crate::Result;

/// The number of vectors.
pub const COUNT: usize = 8;
/// The fewest columns in a band, which are a multiple of every step, and the most. Memory is faster in long stretches.
const NARROW: usize = 480;
const WIDE: usize = 4 * NARROW;
/// Rows that are read side by side while faces are summed, and by which fetching runs ahead.
const ROWS: usize = 8;
/// Scores are summed in this many parts.
const PARTS: usize = 8;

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

    /// The table times the transpose of the [`COUNT`] rows of `patterns`.
    pub fn scores(&self, patterns: View) -> Result<Matrix> {
        let (rows, cols) = self.table.shape();
        assert!(patterns.shape() == (COUNT, cols) && patterns.col_step == 1);
        let part = |part: Range<usize>| {
            let mut scores = Matrix::zeros(rows, COUNT)?;
            for start in part.clone().step_by(self.band) {
                pool::checkpoint()?;
                let band = start..part.end.min(start + self.band);
                self.band_scores(band.clone(), patterns.cols(band), &mut scores);
            }
            Ok(scores)
        };
        pool::reduce(
            blocks::cut(cols, cols.div_ceil(PARTS).next_multiple_of(self.band)),
            self.nanos(),
            part,
            passes::add,
        )
    }

    /// Sets the [`COUNT`] rows of `faces` to the transpose of `scores` times the table.
    pub fn faces(&self, scores: &Matrix, faces: &mut Matrix) -> Result<()> {
        let (rows, cols) = self.table.shape();
        assert!(scores.view().shape() == (rows, COUNT));
        assert!(faces.view().shape() == (COUNT, cols));
        let stride = faces.stride();
        let mut lines: Vec<_> =
            faces.padded_mut().chunks_mut(stride).map(|face| face[..cols].chunks_mut(self.band)).collect();
        let bands =
            blocks::cut(cols, self.band).map(|band| (band, Vec::from_iter(lines.iter_mut().flat_map(Iterator::next))));
        pool::for_each_with(
            bands,
            self.nanos(),
            || Matrix::zeros(COUNT, self.band),
            |sums, (band, out)| {
                self.band_faces(band, scores, sums);
                out.into_iter().enumerate().for_each(|(r, line)| line.copy_from_slice(&sums.row(r)[..line.len()]));
                Ok(())
            },
        )
    }

    /// The [`Self::scores`] on the [`Self::faces`] of `scores`, and the sum of the squares of the cells. `sums` become
    /// those of the columns. Each band is read from memory once, and is narrow so that it stays in the cache.
    pub fn survey(mut self, scores: &Matrix, sums: &mut [f64]) -> Result<(Matrix, f64)> {
        self.band = NARROW;
        let (rows, cols) = self.table.shape();
        assert!(scores.view().shape() == (rows, COUNT) && sums.len() == cols);
        let size = cols.div_ceil(PARTS).next_multiple_of(self.band);
        let part = |(part, sums): (Range<usize>, &mut [f64])| {
            let (mut images, mut faces, mut squares) =
                (Matrix::zeros(rows, COUNT)?, Matrix::zeros(COUNT, self.band)?, 0.0);
            for (start, sums) in part.step_by(self.band).zip(sums.chunks_mut(self.band)) {
                pool::checkpoint()?;
                let band = start..start + sums.len();
                self.band_faces(band.clone(), scores, &mut faces);
                squares += match self.table.kind() {
                    Some(Kind::F32) => dispatch!(simd => self.add_sums::<_, f32>(simd, start, sums)),
                    _ => dispatch!(simd => self.add_sums::<_, f64>(simd, start, sums)),
                };
                self.band_scores(band, faces.view().cols(0..sums.len()), &mut images);
            }
            Ok((images, squares))
        };
        pool::reduce(blocks::cut(cols, size).zip(sums.chunks_mut(size)), 2.0 * self.nanos(), part, |total, part| {
            total.1 += part.1;
            passes::add(&mut total.0, part.0)
        })
    }

    /// Adds the scores on `patterns`, which have gapless rows as long as the band.
    fn band_scores(&self, band: Range<usize>, patterns: View, scores: &mut Matrix) {
        match self.table.kind() {
            Some(Kind::F32) => dispatch!(simd => self.add_scores::<_, f32>(simd, band, patterns, scores)),
            _ => dispatch!(simd => self.add_scores::<_, f64>(simd, band, patterns, scores)),
        }
    }

    fn band_faces(&self, band: Range<usize>, scores: &Matrix, faces: &mut Matrix) {
        faces.padded_mut().fill(0.0);
        match self.table.kind() {
            Some(Kind::F32) => dispatch!(simd => self.add_faces::<_, f32>(simd, band, scores, faces)),
            _ => dispatch!(simd => self.add_faces::<_, f64>(simd, band, scores, faces)),
        }
    }

    /// The start of row `i`, or of the last. `X` must be the table's type.
    #[inline(always)]
    fn row<X>(&self, i: usize) -> *const X {
        self.table.address(i.min(self.table.shape().0 - 1), 0).cast()
    }

    /// What follows row `i` of a band, in bytes from that row: a later row, or an early one of the next band.
    #[inline(always)]
    fn ahead<X>(&self, i: usize) -> usize {
        let (rows, next) = (self.table.shape().0, i + ROWS);
        let target = if next < rows { self.row::<X>(next) } else { self.row::<X>(next - rows).wrapping_add(self.band) };
        target.addr().wrapping_sub(self.row::<X>(i).addr())
    }

    /// A vector of centred cells from column `j` on. It also fetches what lies `ahead`.
    ///
    /// # Safety
    /// `row` is a row of the table, whose type is `X`, and the vector ends within it.
    #[inline(always)]
    unsafe fn cells<S: Simd, X: Real>(&self, simd: S, row: *const X, j: usize, ahead: usize) -> S::f64s {
        touch::<FAR>(row.wrapping_add(j).addr().wrapping_add(ahead));
        // SAFETY: the caller vouches for the row, and the reference is as long.
        unsafe { load::<S, X, f64>(simd, row.add(j)) - load::<S, f64, f64>(simd, self.reference.as_ptr().add(j)) }
    }

    /// Visits the centred cells of the few columns that fill no vector.
    #[inline(never)]
    fn for_each(&self, cols: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        let first = cols.start;
        self.table.cols(cols).for_each(|i, j, x, _| visit(i, first + j, x - self.reference[first + j]));
    }

    /// Adds the cells of the columns from `start` on to their `sums`, and returns the sum of their squares.
    #[inline(always)]
    fn add_sums<S: Simd, X: Real>(&self, simd: S, start: usize, sums: &mut [f64]) -> f64 {
        let (lanes, count, zero) = (S::f64s::LEN, self.table.shape().0, S::f64s::splat(simd, 0.0));
        let (end, mut total) = (start + sums.len() - sums.len() % lanes, zero);
        for group in blocks::cut(count, ROWS) {
            let rows: [*const X; ROWS] = std::array::from_fn(|h| self.row(group.start + h));
            for (sums, j) in sums.chunks_exact_mut(lanes).zip((start..end).step_by(lanes)) {
                let (mut sum, mut squares) = (zero, zero);
                for &row in &rows[..group.len()] {
                    // SAFETY: the vector ends within the sums, whose columns lie within the table.
                    let cells = unsafe { self.cells::<S, X>(simd, row, j, 0) };
                    (sum, squares) = (sum + cells, cells.mul_add(cells, squares));
                }
                (S::f64s::from_slice(simd, sums) + sum).store_slice(sums);
                total += squares;
            }
        }
        let mut total = total.reduce_sum();
        self.for_each(end..start + sums.len(), &mut |_, j, x| {
            (sums[j - start], total) = (sums[j - start] + x, total + x * x)
        });
        total
    }

    #[inline(always)]
    fn add_scores<S: Simd, X: Real>(&self, simd: S, band: Range<usize>, patterns: View, scores: &mut Matrix) {
        let (lanes, height, zero) = (S::f64s::LEN, const { reach::<S>() }, S::f64s::splat(simd, 0.0));
        let end = band.end - band.len() % lanes;
        for first in (0..scores.rows()).step_by(height) {
            let (mut sums, mut rows) = ([[zero; COUNT]; MAX_REACH], [(std::ptr::null(), 0); MAX_REACH]);
            for h in 0..height {
                rows[h] = (self.row::<X>(first + h), self.ahead::<X>(first + h));
            }
            for j in (band.start..end).step_by(lanes) {
                let mut cells = [zero; MAX_REACH];
                for h in 0..height {
                    // SAFETY: the vector ends within the band, which lies within the table.
                    cells[h] = unsafe { self.cells::<S, X>(simd, rows[h].0, j, rows[h].1) };
                }
                for r in 0..COUNT {
                    // SAFETY: the callers of `band_scores` pass gapless patterns as long as the band.
                    let pattern = unsafe {
                        load::<S, f64, f64>(simd, patterns.values.as_ptr().add(r * patterns.row_step + j - band.start))
                    };
                    for h in 0..height {
                        sums[h][r] = cells[h].mul_add(pattern, sums[h][r]);
                    }
                }
            }
            for h in 0..height {
                if first + h < scores.rows() {
                    for r in 0..COUNT {
                        scores[(first + h, r)] += sums[h][r].reduce_sum();
                    }
                }
            }
        }
        self.for_each(end..band.end, &mut |i, j, x| {
            (0..COUNT).for_each(|r| scores[(i, r)] += x * patterns.at(r, j - band.start))
        });
    }

    #[inline(always)]
    fn add_faces<S: Simd, X: Real>(&self, simd: S, band: Range<usize>, scores: &Matrix, faces: &mut Matrix) {
        let (lanes, width, zero) = (S::f64s::LEN, reach::<S>().min(2), S::f64s::splat(simd, 0.0));
        let (end, stride, out) =
            (band.end - band.len() % (width * lanes), faces.stride(), faces.padded_mut().as_mut_ptr());
        for group in blocks::cut(scores.rows(), ROWS) {
            let mut rows = [(std::ptr::null(), 0, [0.0; COUNT]); ROWS];
            for (row, i) in rows.iter_mut().zip(group.clone()) {
                *row = (self.row::<X>(i), self.ahead::<X>(i), std::array::from_fn(|r| scores[(i, r)]));
            }
            for j in (band.start..end).step_by(width * lanes) {
                let mut sums = [[zero; COUNT]; MAX_REACH];
                // SAFETY: the vectors end within the band, which lies within the table and is no wider than `faces`.
                unsafe {
                    let place = |w: usize, r: usize| out.add(r * stride + j - band.start + w * lanes);
                    for w in 0..width {
                        for r in 0..COUNT {
                            sums[w][r] = load::<S, f64, f64>(simd, place(w, r));
                        }
                    }
                    for (row, ahead, scores) in &rows[..group.len()] {
                        for w in 0..width {
                            let cells = self.cells::<S, X>(simd, *row, j + w * lanes, *ahead);
                            for r in 0..COUNT {
                                sums[w][r] = cells.mul_add(scores[r], sums[w][r]);
                            }
                        }
                    }
                    for w in 0..width {
                        for r in 0..COUNT {
                            store::<S, f64>(sums[w][r], place(w, r));
                        }
                    }
                }
            }
        }
        self.for_each(end..band.end, &mut |i, j, x| {
            (0..COUNT).for_each(|r| faces[(r, j - band.start)] += x * scores[(i, r)])
        });
    }
}

const MAX_REACH: usize = 3;

/// How many sets of [`COUNT`] sums the registers hold.
const fn reach<S: Simd>() -> usize {
    if S::f64s::LEN == 8 { MAX_REACH } else { 1 }
}
