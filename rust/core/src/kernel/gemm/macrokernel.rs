//! The output of a product, and the loop that covers it with tiles.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::block_sizes::{self, SINGLE_DEPTH};
use super::microkernel::{MR, NR, SHORT, Side, Sums, choose, is_roomy};
pub use super::operand::Operand;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::simd::prefetch::{NEAR, Prefetch, touch};
use crate::kernel::simd::{Real, Simd, Vector, dispatch, load, store};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::partition;

/// What a product does to its output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Set,
    Add,
    Subtract,
}

impl Update {
    /// What the later parts of the same sum do.
    pub(in crate::kernel) fn continued(self) -> Self {
        if self == Self::Set { Self::Add } else { self }
    }
}

/// The output of a product. Unlike a view, it can be cut into blocks of columns for different threads.
#[derive(Debug)]
pub struct Target<'a, U> {
    start: *mut U,
    rows: usize,
    cols: usize,
    row_step: usize,
    padded: bool,
    /// If set, entry (i, j) is wanted only where j ≤ i + this. Whole vectors around the diagonal are still written.
    diagonal: Option<isize>,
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

    /// The first entry, and the distance between rows.
    pub(in crate::kernel) fn entries(&mut self) -> (*mut U, usize) {
        (self.start, self.row_step)
    }

    /// The entries as they are now.
    pub fn copy(&self) -> crate::Result<Matrix<U>> {
        let mut copy = Matrix::zeros(self.rows, self.cols)?;
        for i in (0..self.rows).filter(|_| self.cols > 0) {
            // SAFETY: these are the target's entries in row `i`.
            copy.row_mut(i)
                .copy_from_slice(unsafe { std::slice::from_raw_parts(self.start.add(i * self.row_step), self.cols) });
        }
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
                    blocks.push((
                        rows.clone(),
                        cols.clone(),
                        Self { start, rows: rows.len(), cols: cols.len(), diagonal, ..self },
                    ));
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
            (
                cols.clone(),
                Self { start: whole.start.wrapping_add(cols.start), cols: cols.len(), padded: false, ..*whole },
            )
        })
    }

    /// Updates the target with aᵀ b, on this thread, and meanwhile works through `prefetch`.
    ///
    /// Each entry is summed in the order of the depth, so its bits do not depend on how the target was cut.
    pub fn update<T: Real>(&mut self, update: Update, a: Operand<T>, b: Operand<T>, prefetch: &mut Prefetch) {
        assert!(a.depth == b.depth && (a.lanes, b.lanes) == self.shape() && b.has_whole_strips());
        dispatch!(simd => self.cover(simd, update, &a, &b, prefetch));
    }

    /// [`Self::update`], once the shapes are checked.
    #[inline(always)]
    fn cover<S: Simd, T: Real>(
        &mut self,
        simd: S,
        update: Update,
        a: &Operand<T>,
        b: &Operand<T>,
        prefetch: &mut Prefetch,
    ) {
        let (lanes, adjacent) = (Vector::<S, T>::LEN, a.has_whole_strips());
        let (tallest, widest) = if const { is_roomy::<S, T>() } { (MR, NR) } else { (6, 2) };
        let room = if self.padded { self.cols.next_multiple_of(U::STRIP) } else { self.cols };
        // Sums in a narrower type than the target's are added to it after short runs.
        let longest = if T::KIND == U::KIND { usize::MAX } else { SINGLE_DEPTH };
        let out_lanes = Vector::<S, U>::LEN;
        let narrow = update == Update::Set && a.depth <= longest && self.row_step == room && room < out_lanes;
        let mut sums: Sums<S, T> = [[MaybeUninit::uninit(); NR]; MR];
        let band_width = block_sizes::covered_width(a.depth);
        for band in (0..self.cols).step_by(band_width) {
            let mut row = 0;
            while row < self.rows {
                // Here and below, two middling tiles are faster than a large and a very small one.
                let left = self.rows - row;
                let rows = left.min(if left > tallest && left <= 2 * SHORT { SHORT } else { tallest });
                let wanted = self
                    .diagonal
                    .map_or(isize::MAX, |diagonal| diagonal + (row + rows).next_multiple_of(SHORT) as isize);
                let end = self.cols.min(band + band_width).min(wanted.max(0) as usize);
                let (down, mut col) = (Side::new(a, row, 1), band);
                while col < end {
                    let left = (end - col).div_ceil(lanes);
                    let width = if left == NR + 1 { 2 } else { left.min(widest) };
                    let (tile, across) = (choose::<S, T>(rows, width, adjacent), Side::new(b, col, lanes));
                    let (out, cols) =
                        (self.start.wrapping_add(row * self.row_step + col), (room - col).min(width * lanes));
                    // In a narrow target without gaps, a whole vector only runs into rows that are set afterwards.
                    let cols =
                        if narrow && (self.rows - (row + rows - 1)) * cols >= out_lanes { out_lanes } else { cols };
                    // For a whole tile the loops over its entries have known lengths, and unroll.
                    let whole = (tallest, widest * lanes);
                    if (rows, cols) == whole {
                        fetch(out, whole, self.row_step);
                    } else {
                        fetch(out, (rows, cols), self.row_step);
                    }
                    let (mut first, mut update) = (0, update);
                    loop {
                        let last = first + longest.min(a.depth - first);
                        // SAFETY: a tile starts at a whole vector, an adjacent one at a multiple of 8 rows, and each of
                        // its vectors holds a lane of `b`. It sets the sums that are then read, and all that is written
                        // lies among the target's entries.
                        unsafe {
                            tile(simd, &down, &across, first..last, &mut sums, prefetch);
                            let (sums, steps) = (sums.as_ptr().cast(), (NR * lanes, self.row_step));
                            match update {
                                Update::Add if (rows, cols) == whole => {
                                    write::<S, T, U>(simd, Update::Add, sums, out, whole, steps)
                                }
                                _ => write::<S, T, U>(simd, update, sums, out, (rows, cols), steps),
                            }
                        }
                        if last == a.depth {
                            break;
                        }
                        (first, update) = (last, update.continued());
                    }
                    col += width * lanes;
                }
                row += rows;
            }
        }
    }
}

/// Asks for the entries of the output that a tile will update.
#[inline(always)]
fn fetch<U: Real>(out: *mut U, (rows, cols): (usize, usize), step: usize) {
    for i in 0..rows {
        (0..cols.div_ceil(U::STRIP))
            .for_each(|line| touch::<NEAR>(out.wrapping_add(i * step + line * U::STRIP).addr()));
    }
}

/// Updates `rows` by `cols` entries of the output with sums whose rows are `sums_step` apart.
///
/// # Safety
/// Those entries must be ours to write, and the sums readable.
#[inline(always)]
unsafe fn write<S: Simd, T: Real, U: Real>(
    simd: S,
    update: Update,
    sums: *const T,
    out: *mut U,
    (rows, cols): (usize, usize),
    (sums_step, out_step): (usize, usize),
) {
    let lanes = Vector::<S, U>::LEN;
    let sign = U::from_f64(if update == Update::Subtract { -1.0 } else { 1.0 });
    for first in (0..cols.div_ceil(lanes)).map(|vector| vector * lanes) {
        let (mut sums, mut out) = (sums.wrapping_add(first), out.wrapping_add(first));
        for _ in 0..rows {
            // SAFETY: the caller vouches for the entries, and a whole vector is touched only if it lies among them.
            unsafe {
                if first + lanes <= cols {
                    let sum = load::<S, T, U>(simd, sums);
                    let value = if update == Update::Set { sum } else { sum.mul_add(sign, load::<S, U, U>(simd, out)) };
                    store::<S, U>(value, out);
                } else {
                    for l in (0..lanes - 1).take_while(|l| first + l < cols) {
                        let sum = U::from_f64((*sums.add(l)).to_f64());
                        *out.add(l) = if update == Update::Set { sum } else { sum * sign + *out.add(l) };
                    }
                }
            }
            (sums, out) = (sums.wrapping_add(sums_step), out.wrapping_add(out_step));
        }
    }
}
