//! Products of a table that has long rows with up to eight vectors, which read the table where it lies.
//!
//! The threads share bands of columns, so that the vectors' part of a band stays in a near cache.

use std::ops::Range;

use super::lines::Lines;
use super::{axpy, dot};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::passes::syrk;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::partition::cut_evenly;
use crate::runtime::pool;

/// The most vectors.
pub const COUNT: usize = 8;
/// The columns in a band that stays in the cache, and in one that is read once. Memory is faster in long stretches.
const NARROW: usize = 480;
const WIDE: usize = 4 * NARROW;
/// Scores are summed in this many parts.
const PARTS: usize = 8;

/// A table of floats with gapless rows, less a reference row.
pub struct Stream<'a> {
    table: Table<'a>,
    shifts: Vec<f64>,
}

impl<'a> Stream<'a> {
    /// `None` if the table is better packed.
    pub fn new(table: Table<'a>, reference: &[f64]) -> Option<Self> {
        let suits = Lines::new(table, Some(reference)).is_some_and(|lines| lines.are_rows());
        (suits && reference.len() >= 2 * NARROW).then(|| Self { table, shifts: reference.iter().map(|x| -x).collect() })
    }

    fn nanos(&self) -> f64 {
        self.table.shape().0 as f64 * self.table.shape().1 as f64 * CELL_NANOS
    }

    fn band(&self, cols: Range<usize>) -> Lines<'_> {
        Lines::new(self.table.cols(cols.clone()), Some(&self.shifts[cols])).expect("the whole table has such lines")
    }

    /// The columns in each of the [`PARTS`].
    fn part_size(&self) -> usize {
        self.shifts.len().div_ceil(PARTS).next_multiple_of(axpy::SHORTEST).max(NARROW)
    }

    /// `patterns` times the transpose of the table.
    pub fn scores(&self, patterns: View) -> Result<Matrix> {
        let part = |part: Range<usize>| {
            let mut scores = Matrix::zeros(patterns.rows, self.table.shape().0)?;
            for band in cut_evenly(part, WIDE) {
                pool::checkpoint()?;
                add_scores(&mut scores, self.band(band.clone()), patterns.cols(band));
            }
            Ok(scores)
        };
        pool::reduce(cut_evenly(0..self.shifts.len(), self.part_size()), self.nanos(), part, syrk::add)
    }

    /// Sets `faces` to `scores` times the table.
    pub fn faces(&self, scores: View, faces: ViewMut) -> Result<()> {
        let bands = Target::of(faces).bands(cut_evenly(0..self.shifts.len(), self.part_size().min(WIDE)));
        pool::for_each(bands, self.nanos(), |(band, mut out)| {
            axpy::update(&mut out, Update::Set, scores, self.band(band));
            Ok(())
        })
    }

    /// The [`Self::scores`] on the [`Self::faces`] of `scores`, and the sum of the squares of the cells. `sums` become
    /// those of the columns. Each band is read from memory once, and is narrow so that it stays in the cache.
    pub fn survey(&self, scores: View, sums: &mut [f64]) -> Result<(Matrix, f64)> {
        let ((rows, cols), count) = (self.table.shape(), scores.rows);
        let weights = Matrix::from_fn(count + 1, rows, |r, i| if r < count { scores.at(r, i) } else { 1.0 })?;
        let part = |(part, mut sums): (Range<usize>, Target<f64>)| {
            let (mut images, mut faces) = (Matrix::zeros(count, rows)?, Matrix::zeros(count + 1, part.len())?);
            let mut squares = 0.0;
            for band in cut_evenly(0..part.len(), NARROW) {
                pool::checkpoint()?;
                let lines = self.band(part.start + band.start..part.start + band.end);
                axpy::update(&mut Target::of(faces.view_mut().cols(band.clone())), Update::Set, weights.view(), lines);
                squares += lines.sum_of_squares();
                add_scores(&mut images, lines, faces.view().rows(0..count).cols(band));
            }
            sums.assign(faces.view().rows(count..count + 1));
            Ok((images, squares))
        };
        let parts = Target::of(ViewMut::new(sums, 1, cols, cols)).bands(cut_evenly(0..cols, self.part_size()));
        pool::reduce(parts, 2.0 * self.nanos(), part, |total, part| {
            total.1 += part.1;
            syrk::add(&mut total.0, part.0)
        })
    }
}

fn add_scores(scores: &mut Matrix, lines: Lines, patterns: View) {
    dot::for_each(lines, patterns, false, |i, r, sum| scores[(r, i)] += sum);
}
