//! A matrix of our own, and borrowed views of matrices.

use std::mem::MaybeUninit;
use std::ops::{Index, IndexMut, Range};

use super::memory;
use super::simd::{MAX_LANES, Real, Simd, SimdBase as _, Vector, dispatch, transpose};
use crate::Result;

/// A row-major matrix whose rows start on cache lines and are padded to whole ones.
#[derive(Debug)]
pub struct Matrix<T = f64> {
    buffer: Vec<T>,
    start: usize,
    rows: usize,
    cols: usize,
    stride: usize,
}

impl<T: Real> Matrix<T> {
    pub fn zeros(rows: usize, cols: usize) -> Result<Self> {
        let (stride, len) = Self::layout(rows, cols);
        let buffer = memory::zeros::<T>(len)?;
        let start = buffer.as_ptr().align_offset(64);
        Ok(Self { buffer, start, rows, cols, stride })
    }

    /// The matrix that `write` fills. Zeroing a large one first would take a pass over it on one thread.
    ///
    /// # Safety
    /// `write` gets the first entry and the stride. It must read no entry before it has set it, and must set all unless
    /// it fails.
    pub(super) unsafe fn written(
        rows: usize,
        cols: usize,
        write: impl FnOnce(*mut T, usize) -> Result<()>,
    ) -> Result<Self> {
        let (stride, len) = Self::layout(rows, cols);
        let mut buffer = memory::room::<T>(len)?;
        let (start, room) = (buffer.as_ptr().align_offset(64), &mut buffer.spare_capacity_mut()[..len]);
        for i in 0..=rows {
            let gap = if i == 0 { 0 } else { start + (i - 1) * stride + cols }..if i == rows {
                len
            } else {
                start + i * stride
            };
            room[gap].fill(MaybeUninit::new(T::default()));
        }
        write(room[start..].as_mut_ptr().cast(), stride)?;
        // SAFETY: the entries are set, and so is all that lies between and around them.
        unsafe { buffer.set_len(len) };
        Ok(Self { buffer, start, rows, cols, stride })
    }

    /// The stride, and the length of a buffer in which the rows can be aligned.
    fn layout(rows: usize, cols: usize) -> (usize, usize) {
        // A width that would wrap is as impossible to allocate as this one.
        let mut stride = cols.clamp(1, isize::MAX as usize).next_multiple_of(T::STRIP);
        // Rows a multiple of 1 kB apart would share a few sets of the cache.
        if rows > 1 && stride.is_multiple_of(16 * T::STRIP) {
            stride += T::STRIP;
        }
        (stride, rows.saturating_mul(stride).saturating_add(T::STRIP))
    }

    pub fn from_fn(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> T) -> Result<Self> {
        let mut matrix = Self::zeros(rows, cols)?;
        for i in 0..rows {
            matrix.row_mut(i).iter_mut().enumerate().for_each(|(j, value)| *value = entry(i, j));
        }
        Ok(matrix)
    }

    pub fn identity(size: usize) -> Result<Self> {
        let mut matrix = Self::zeros(size, size)?;
        (0..size).for_each(|i| matrix[(i, i)] = T::from_f64(1.0));
        Ok(matrix)
    }

    /// A copy of `view`.
    pub fn of(view: View<T>) -> Result<Self> {
        let mut matrix = Self::zeros(view.rows, view.cols)?;
        matrix.view_mut().assign(view);
        Ok(matrix)
    }

    /// A copy of the rows that `order` lists.
    pub fn pick(&self, order: &[usize]) -> Result<Self> {
        let mut picked = Self::zeros(order.len(), self.cols)?;
        order.iter().enumerate().for_each(|(to, &from)| picked.row_mut(to).copy_from_slice(self.row(from)));
        Ok(picked)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The distance between rows.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// All rows with their padding.
    #[inline(always)]
    pub fn padded(&self) -> &[T] {
        &self.buffer[self.start..][..self.rows * self.stride]
    }

    #[inline(always)]
    pub fn padded_mut(&mut self) -> &mut [T] {
        &mut self.buffer[self.start..][..self.rows * self.stride]
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &[T] {
        &self.padded()[i * self.stride..][..self.cols]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, i: usize) -> &mut [T] {
        let (stride, cols) = (self.stride, self.cols);
        &mut self.padded_mut()[i * stride..][..cols]
    }

    pub fn diagonal(&self) -> Vec<T> {
        (0..self.rows).map(|i| self[(i, i)]).collect()
    }

    /// Forgets all rows after the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        self.rows = self.rows.min(rows);
    }

    pub fn view(&self) -> View<'_, T> {
        View::new(self.padded(), self.rows, self.cols, self.stride)
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        let (rows, cols, stride) = (self.rows, self.cols, self.stride);
        ViewMut::new(self.padded_mut(), rows, cols, stride)
    }

    /// As [`Self::view_mut`], but a product may write to the padding too, which spares it the ragged edge.
    pub fn view_padded(&mut self) -> ViewMut<'_, T> {
        ViewMut { padded: true, ..self.view_mut() }
    }

    /// Copies the lower triangle to the upper one.
    pub fn mirror(&mut self) {
        const BLOCK: usize = 32;
        let (size, stride) = (self.rows, self.stride);
        let values = self.padded_mut();
        for first in (0..size).step_by(BLOCK) {
            for j in 0..size.min(first + BLOCK) {
                for i in first.max(j + 1)..size.min(first + BLOCK) {
                    values[j * stride + i] = values[i * stride + j];
                }
            }
        }
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;
    #[inline(always)]
    fn index(&self, (i, j): (usize, usize)) -> &T {
        &self.buffer[self.start + i * self.stride + j]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    #[inline(always)]
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut T {
        &mut self.buffer[self.start + i * self.stride + j]
    }
}

/// How many values a matrix of this shape spans.
fn span(rows: usize, cols: usize, row_step: usize) -> usize {
    if rows == 0 || cols == 0 { 0 } else { (rows - 1).saturating_mul(row_step).saturating_add(cols) }
}

/// A borrowed matrix, row-major or transposed. Every entry lies within `values`.
#[derive(Debug, Clone, Copy)]
pub struct View<'a, T = f64> {
    pub(super) values: &'a [T],
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) row_step: usize,
    pub(super) col_step: usize,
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

    pub fn t(self) -> Self {
        Self { rows: self.cols, cols: self.rows, row_step: self.col_step, col_step: self.row_step, ..self }
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.rows);
        let values = self.values.get(range.start * self.row_step..).unwrap_or_default();
        Self { values, rows: range.len(), ..self }
    }

    pub fn cols(self, range: Range<usize>) -> Self {
        self.t().rows(range).t()
    }
}

/// A borrowed row-major matrix to write to. Every entry lies within `values`, and no two overlap.
#[derive(Debug)]
pub struct ViewMut<'a, T = f64> {
    pub(super) values: &'a mut [T],
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) row_step: usize,
    /// Whether each row may be written up to the end of its last cache line.
    pub(super) padded: bool,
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
