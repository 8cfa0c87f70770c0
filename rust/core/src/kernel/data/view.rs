//! Borrowed views of matrices.

use std::ops::Range;

use crate::kernel::simd::SimdBase as _;
use crate::kernel::simd::{MAX_LANES, Real, Simd, Vector, dispatch, transpose};

/// How many values a matrix of this shape spans.
fn span(rows: usize, cols: usize, row_step: usize) -> usize {
    if rows == 0 || cols == 0 { 0 } else { (rows - 1).saturating_mul(row_step).saturating_add(cols) }
}

/// A borrowed matrix, row-major or transposed. Every entry lies within `values`.
#[derive(Debug, Clone, Copy)]
pub struct View<'a, T = f64> {
    pub(in crate::kernel) values: &'a [T],
    pub(in crate::kernel) rows: usize,
    pub(in crate::kernel) cols: usize,
    pub(in crate::kernel) row_step: usize,
    pub(in crate::kernel) col_step: usize,
}

impl<'a, T: Real> View<'a, T> {
    pub fn new(values: &'a [T], rows: usize, cols: usize, row_step: usize) -> Self {
        assert!(span(rows, cols, row_step) <= values.len());
        Self { values, rows, cols, row_step, col_step: 1 }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    #[inline(always)]
    pub fn at(&self, i: usize, j: usize) -> T {
        self.values[i * self.row_step + j * self.col_step]
    }

    /// Row `i` of a view whose rows are gapless.
    #[inline(always)]
    pub fn row(self, i: usize) -> &'a [T] {
        assert_eq!(self.col_step, 1);
        &self.values[i * self.row_step..][..self.cols]
    }

    pub fn t(self) -> Self {
        Self { rows: self.cols, cols: self.rows, row_step: self.col_step, col_step: self.row_step, ..self }
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.rows);
        let values = self.values.get(range.start * self.row_step..).unwrap_or_default();
        Self { values, rows: range.len(), ..self }
    }

    /// One row in every `step`, from `first` on.
    pub fn every(self, first: usize, step: usize) -> Self {
        let rest = self.rows(first..self.rows);
        Self { rows: rest.rows.div_ceil(step), row_step: rest.row_step * step, ..rest }
    }

    pub fn cols(self, range: Range<usize>) -> Self {
        self.t().rows(range).t()
    }
}

/// A borrowed row-major matrix to write to. Every entry lies within `values`, and no two overlap.
#[derive(Debug)]
pub struct ViewMut<'a, T = f64> {
    pub(in crate::kernel) values: &'a mut [T],
    pub(in crate::kernel) rows: usize,
    pub(in crate::kernel) cols: usize,
    pub(in crate::kernel) row_step: usize,
    /// Whether each row may be written up to the end of its last cache line.
    pub(in crate::kernel) padded: bool,
}

impl<'a, T: Real> ViewMut<'a, T> {
    pub fn new(values: &'a mut [T], rows: usize, cols: usize, row_step: usize) -> Self {
        assert!(span(rows, cols, row_step) <= values.len() && cols <= row_step);
        Self { values, rows, cols, row_step, padded: false }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    pub fn view(&self) -> View<'_, T> {
        View::new(self.values, self.rows, self.cols, self.row_step)
    }

    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut { values: self.values, ..*self }
    }

    #[inline(always)]
    pub fn row(&mut self, i: usize) -> &mut [T] {
        &mut self.values[i * self.row_step..][..self.cols]
    }

    /// The rows before `row`, and the others.
    pub fn split(self, row: usize) -> (Self, Self) {
        assert!(row <= self.rows);
        let (before, after) = self.values.split_at_mut(self.values.len().min(row * self.row_step));
        (Self { values: before, rows: row, ..self }, Self { values: after, rows: self.rows - row, ..self })
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        self.split(range.end).0.split(range.start).1
    }

    pub fn cols(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.cols);
        let values = self.values.get_mut(range.start..).unwrap_or_default();
        Self { values, cols: range.len(), padded: false, ..self }
    }

    /// Consecutive blocks of `rows` rows.
    pub fn blocks(self, rows: usize) -> impl ExactSizeIterator<Item = Self> + Send {
        let count = self.rows.div_ceil(rows);
        let mut rest = Some(self);
        (0..count).map(move |_| {
            let all = rest.take().expect("each block leaves a rest");
            let size = rows.min(all.rows);
            let (block, after) = all.split(size);
            rest = Some(after);
            block
        })
    }

    pub fn assign(&mut self, from: View<T>) {
        assert_eq!(self.shape(), from.shape());
        if from.col_step == 1 {
            (0..from.rows).for_each(|i| self.row(i).copy_from_slice(&from.values[i * from.row_step..][..from.cols]));
            return;
        }
        dispatch!(simd => self.assign_transposed(simd, from));
    }

    #[inline(always)]
    fn assign_transposed<S: Simd>(&mut self, simd: S, from: View<T>) {
        let (lanes, step) = (Vector::<S, T>::LEN, self.row_step);
        // A last vector may run into the padding, or into the next rows if those follow at once and are set later.
        let (ragged, gapless) = (self.cols % lanes, step == self.cols);
        let wide = if ragged == 0 || self.padded || gapless { self.cols } else { self.cols - ragged };
        let spare = if ragged > 0 && gapless && !self.padded { lanes / self.cols.max(1) + 1 } else { 0 };
        let tall = if from.row_step == 1 && wide > 2 { self.rows.saturating_sub(spare) / lanes * lanes } else { 0 };
        for row in (0..tall).step_by(lanes) {
            for col in (0..wide.div_ceil(lanes)).rev().map(|square| square * lanes) {
                let mut square = [Vector::<S, T>::splat(simd, T::default()); MAX_LANES];
                for l in 0..lanes {
                    let start = (col + l).min(wide - 1) * from.col_step + row;
                    square[l] = Vector::<S, T>::from_slice(simd, &from.values[start..start + lanes]);
                }
                transpose(&mut square);
                for l in 0..lanes {
                    square[l].store_slice(&mut self.values[(row + l) * step + col..][..lanes]);
                }
            }
        }
        for j in 0..self.cols {
            let first = if j < wide { tall } else { 0 };
            (first..self.rows).for_each(|i| self.values[i * step + j] = from.at(i, j));
        }
    }
}
