//! The output C of a product, and what the product does to it.

use std::marker::PhantomData;
use std::ops::Range;

use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::simd::Real;
use crate::runtime::partition;

/// What a product does to its output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Set,
    Add,
    Subtract,
}

impl Update {
    /// What the product is multiplied by.
    #[inline(always)]
    pub(in crate::kernel) fn sign(self) -> f64 {
        if self == Self::Subtract { -1.0 } else { 1.0 }
    }

    /// What the later parts of the same sum do.
    pub(in crate::kernel) fn continued(self) -> Self {
        if self == Self::Set { Self::Add } else { self }
    }
}

/// The output of a product. Unlike a view, it can be cut into blocks of columns for different threads.
#[derive(Debug)]
pub struct Target<'a, U = f64> {
    pub(super) start: *mut U,
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) row_step: usize,
    pub(super) padded: bool,
    /// If set, entry (i, j) is wanted only where j ≤ i + this. Whole vectors around the diagonal are still written.
    pub(super) diagonal: Option<isize>,
    borrow: PhantomData<&'a mut [U]>,
}

// SAFETY: a target is an exclusive borrow of its entries.
unsafe impl<U: Send> Send for Target<'_, U> {}

impl<'a, U: Real> Target<'a, U> {
    pub fn of(view: ViewMut<'a, U>) -> Self {
        let ViewMut { values, rows, cols, row_step, padded } = view;
        Self { start: values.as_mut_ptr(), rows, cols, row_step, padded, diagonal: None, borrow: PhantomData }
    }

    /// The matrix that `set` fills.
    ///
    /// # Safety
    /// Unless it fails, `set` must set every entry, each before it does anything else with it.
    pub(in crate::kernel) unsafe fn fill(
        rows: usize,
        cols: usize,
        set: impl FnOnce(Target<U>) -> crate::Result<()>,
    ) -> crate::Result<Matrix<U>> {
        let write = |start, row_step| {
            set(Target { start, rows, cols, row_step, padded: false, diagonal: None, borrow: PhantomData })
        };
        // SAFETY: the caller vouches for it.
        unsafe { Matrix::written(rows, cols, write) }
    }

    /// The lower triangle of `view`.
    pub fn lower(view: ViewMut<'a, U>) -> Self {
        Self::lower_from(view, 0)
    }

    /// The same, if `view` holds the rows of a matrix from `first` on.
    pub(in crate::kernel) fn lower_from(view: ViewMut<'a, U>, first: usize) -> Self {
        Self { diagonal: Some(first as isize), ..Self::of(view) }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    pub(in crate::kernel) fn reborrow(&mut self) -> Target<'_, U> {
        Target { ..*self }
    }

    /// Updates entry (i, j) with `value`.
    #[inline(always)]
    pub(in crate::kernel) fn put(&mut self, update: Update, i: usize, j: usize, value: U) {
        assert!(i < self.rows && j < self.cols);
        // SAFETY: this is an entry of the target, and it is read only once it is set.
        unsafe {
            let entry = self.start.add(i * self.row_step + j);
            *entry = if update == Update::Set { value } else { *entry + value * U::from_f64(update.sign()) };
        }
    }

    /// The first entry, and the distance between rows.
    pub(in crate::kernel) fn entries(&mut self) -> (*mut U, usize) {
        (self.start, self.row_step)
    }

    /// The entries as they are now.
    pub fn copy(&mut self) -> crate::Result<Matrix<U>> {
        let mut copy = Matrix::zeros(self.rows, self.cols)?;
        (0..self.rows).for_each(|i| copy.row_mut(i).copy_from_slice(self.row(i)));
        Ok(copy)
    }

    /// The entries of row `i`, once they are set.
    pub(in crate::kernel) fn row(&mut self, i: usize) -> &mut [U] {
        assert!(i < self.rows && self.cols > 0);
        // SAFETY: these are the target's entries in row `i`.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(i * self.row_step), self.cols) }
    }

    /// Sets the entries to those of the row-major `from`.
    pub fn assign(&mut self, from: View<U>) {
        assert!(from.shape() == self.shape() && from.col_step == 1);
        for i in (0..self.rows).filter(|_| self.cols > 0) {
            let row = &from.values[i * from.row_step..][..self.cols];
            // SAFETY: these are the target's entries in row `i`, which nothing else borrows.
            unsafe { self.start.add(i * self.row_step).copy_from_nonoverlapping(row.as_ptr(), self.cols) };
        }
    }

    /// The blocks of a grid that hold wanted entries, with their rows and columns. `width` is whole strips.
    pub fn grid(self, height: usize, width: usize) -> Vec<(Range<usize>, Range<usize>, Self)> {
        assert!(width.is_multiple_of(U::STRIP));
        let mut blocks = Vec::new();
        for cols in partition::cut(self.cols, width) {
            for rows in partition::cut(self.rows, height) {
                let diagonal = self.diagonal.map(|diagonal| diagonal + rows.start as isize - cols.start as isize);
                if diagonal.is_none_or(|diagonal| diagonal + rows.len() as isize > 0) {
                    let start = self.start.wrapping_add(rows.start * self.row_step + cols.start);
                    let block = Self { start, rows: rows.len(), cols: cols.len(), diagonal, ..self };
                    blocks.push((rows, cols.clone(), block));
                }
            }
        }
        blocks
    }

    /// The blocks of all rows and of these columns, which must follow each other.
    pub fn bands(
        self,
        bands: impl ExactSizeIterator<Item = Range<usize>> + Send,
    ) -> impl ExactSizeIterator<Item = (Range<usize>, Self)> + Send {
        let (whole, mut due) = (self, 0);
        bands.map(move |cols| {
            let whole = &whole;
            assert!(cols.start == due && due <= cols.end && cols.end <= whole.cols && whole.diagonal.is_none());
            due = cols.end;
            let start = whole.start.wrapping_add(cols.start);
            (cols.clone(), Self { start, cols: cols.len(), padded: false, ..*whole })
        })
    }
}
