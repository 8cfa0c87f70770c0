//! An owned, row-major matrix, aligned and padded so that kernels can read its rows in whole vectors.

use std::mem::MaybeUninit;
use std::ops::{Index, IndexMut, Range};
use std::sync::atomic::{AtomicPtr, Ordering};

pub use super::view::{View, ViewMut};
use crate::Result;
use crate::kernel::simd::{MAX_LANES, Real, Simd, SimdBase as _, Vector, dispatch, load, store, transpose};
use crate::runtime::buffer::Buffer;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{partition, pool};

/// Rows of a triangle that are read side by side while it is mirrored.
const MIRRORED: usize = 32;
/// Entries that one task adds.
const ADDED: usize = 1 << 15;
/// Rows a multiple of this many bytes apart would share a few sets of the cache.
const ALIASED_BYTES: usize = 1024;

/// A row-major matrix whose rows start on cache lines and are padded to whole ones.
#[derive(Debug)]
pub struct Matrix<T = f64> {
    buffer: Buffer<T>,
    rows: usize,
    cols: usize,
    stride: usize,
}

impl<T: Real> Matrix<T> {
    pub fn zeros(rows: usize, cols: usize) -> Result<Self> {
        let (stride, len) = Self::layout(rows, cols);
        Ok(Self { buffer: Buffer::zeros(len)?, rows, cols, stride })
    }

    /// The matrix that `write` fills. Zeroing a large one first would take a pass over it.
    ///
    /// # Safety
    /// `write` gets the first entry and the stride. It must read no entry before it has set it, and must set all unless
    /// it fails.
    pub(in crate::kernel) unsafe fn written(
        rows: usize,
        cols: usize,
        write: impl FnOnce(*mut T, usize) -> Result<()>,
    ) -> Result<Self> {
        let (stride, len) = Self::layout(rows, cols);
        let fill = |room: &mut [MaybeUninit<T>]| {
            room.chunks_exact_mut(stride).for_each(|row| row[cols..].fill(MaybeUninit::new(T::default())));
            write(room.as_mut_ptr().cast(), stride)
        };
        // SAFETY: the entries are set, and so is all that lies between them.
        Ok(Self { buffer: unsafe { Buffer::written(len, fill)? }, rows, cols, stride })
    }

    /// The stride, and the length of the buffer.
    fn layout(rows: usize, cols: usize) -> (usize, usize) {
        // A width that would wrap is as impossible to allocate as this one.
        let mut stride = cols.clamp(1, isize::MAX as usize).next_multiple_of(T::STRIP);
        if rows > 1 && stride.is_multiple_of(ALIASED_BYTES / size_of::<T>()) {
            stride += T::STRIP;
        }
        (stride, rows.saturating_mul(stride))
    }

    pub fn from_fn(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> T) -> Result<Self> {
        let mut matrix = Self::zeros(rows, cols)?;
        for i in 0..rows {
            matrix.row_mut(i).iter_mut().enumerate().for_each(|(j, value)| *value = entry(i, j));
        }
        Ok(matrix)
    }

    /// The matrix whose rows `fill` makes from zeros. If it is large, the threads share that, and write each row once.
    pub fn from_rows(rows: usize, cols: usize, fill: impl Fn(usize, &mut [T]) + Sync) -> Result<Self> {
        let nanos = rows as f64 * cols as f64 * CELL_NANOS;
        if pool::share(nanos) == 1 {
            let mut matrix = Self::zeros(rows, cols)?;
            (0..rows).for_each(|i| fill(i, matrix.row_mut(i)));
            return Ok(matrix);
        }
        let (stride, len) = Self::layout(rows, cols);
        let write = |all: &mut [MaybeUninit<T>]| {
            let size = rows.div_ceil(2 * partition::TASKS_PER_THREAD * pool::available());
            pool::for_each(all.chunks_mut(size * stride).enumerate(), nanos, |(part, values)| {
                for (i, row) in values.chunks_mut(stride).enumerate() {
                    row.fill(MaybeUninit::new(T::default()));
                    // SAFETY: these entries have just been set.
                    fill(part * size + i, unsafe { std::slice::from_raw_parts_mut(row.as_mut_ptr().cast(), cols) });
                }
                Ok(())
            })
        };
        // SAFETY: every row is set before it is read.
        Ok(Self { buffer: unsafe { Buffer::written(len, write)? }, rows, cols, stride })
    }

    pub fn identity(size: usize) -> Result<Self> {
        Self::from_rows(size, size, |i, row| row[i] = T::from_f64(1.0))
    }

    /// A copy of `view`.
    pub fn of(view: View<T>) -> Result<Self> {
        let mut matrix = Self::zeros(view.rows, view.cols)?;
        matrix.view_mut().assign(view);
        Ok(matrix)
    }

    /// A copy of the rows that `order` lists.
    pub fn pick(&self, order: &[usize]) -> Result<Self> {
        Self::picked(self.view(), order)
    }

    /// The same of a row-major `view`.
    pub fn picked(view: View<T>, order: &[usize]) -> Result<Self> {
        Self::from_rows(order.len(), view.cols, |i, row| row.copy_from_slice(view.row(order[i])))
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
        &self.buffer[..self.rows * self.stride]
    }

    #[inline(always)]
    pub fn padded_mut(&mut self) -> &mut [T] {
        &mut self.buffer[..self.rows * self.stride]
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

    /// Adds `other`, which has the same shape.
    pub fn add(&mut self, other: &Self) {
        assert_eq!((self.rows, self.cols), (other.rows, other.cols));
        let nanos = self.padded().len() as f64 * CELL_NANOS;
        pool::for_all(self.padded_mut().chunks_mut(ADDED).zip(other.padded().chunks(ADDED)), nanos, |(sums, terms)| {
            dispatch!(_ => sums.iter_mut().zip(terms).for_each(|(x, &y)| *x += y));
        });
    }

    /// [`Self::add`] in the form that [`pool::reduce`] takes.
    pub fn merge(&mut self, part: Self) -> Result<()> {
        self.add(&part);
        Ok(())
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
        self.mirror_leading(self.rows);
    }

    /// The same within the first `size` rows.
    pub fn mirror_leading(&mut self, size: usize) {
        let stride = self.stride;
        assert!(size <= stride.min(self.rows));
        let values = self.padded_mut();
        // The squares on the diagonal, and the last rows, go entry by entry.
        let whole = size - size % T::STRIP;
        for i in 0..size {
            for j in if i < whole { i - i % T::STRIP } else { 0 }..i {
                values[j * stride + i] = values[i * stride + j];
            }
        }
        if whole > T::STRIP {
            let (start, nanos) = (AtomicPtr::new(values.as_mut_ptr()), (size * size) as f64 * CELL_NANOS);
            // SAFETY: the matrix has these rows and as many columns, and each task has rows of its own.
            pool::for_all(partition::cut(whole, MIRRORED).rev(), nanos, |rows| unsafe {
                dispatch!(simd => mirror_rows::<_, T>(simd, start.load(Ordering::Relaxed), stride, rows))
            });
        }
    }

    /// Calls `update` with each row and its number. If the matrix is large, the threads share that.
    #[inline]
    pub fn update_rows(&mut self, update: impl Fn(usize, &mut [T]) + Sync) {
        let (cols, stride, nanos) = (self.cols, self.stride, (self.rows * self.cols) as f64 * CELL_NANOS);
        pool::for_all(self.padded_mut().chunks_mut(partition::GRAIN * stride).enumerate(), nanos, |(part, rows)| {
            for (i, row) in rows.chunks_mut(stride).enumerate() {
                update(part * partition::GRAIN + i, &mut row[..cols]);
            }
        });
    }
}

/// Copies what lies left of the strips on the diagonal in these `rows`, which are whole strips, to the same columns.
///
/// # Safety
/// Those entries must be readable, and their mirror images ours to write.
#[inline(always)]
unsafe fn mirror_rows<S: Simd, T: Real>(simd: S, start: *mut T, stride: usize, rows: Range<usize>) {
    let lanes = Vector::<S, T>::LEN;
    for col in (0..rows.end - T::STRIP).step_by(lanes) {
        for row in (rows.start.max((col + 1).next_multiple_of(T::STRIP))..rows.end).step_by(lanes) {
            let mut square = [Vector::<S, T>::splat(simd, T::default()); MAX_LANES];
            // SAFETY: the caller vouches for both squares.
            unsafe {
                for l in 0..lanes {
                    square[l] = load::<S, T, T>(simd, start.add((row + l) * stride + col));
                }
                transpose(&mut square);
                for l in 0..lanes {
                    store::<S, T>(square[l], start.add((col + l) * stride + row));
                }
            }
        }
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;
    #[inline(always)]
    fn index(&self, (i, j): (usize, usize)) -> &T {
        &self.buffer[i * self.stride + j]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    #[inline(always)]
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut T {
        &mut self.buffer[i * self.stride + j]
    }
}
