//! L = X + 1 sᵀ: gapless rows or columns of floats and a shift for each column, read where they lie.
//!
//! This is the input of [`super::dot`] and [`super::axpy`]. Another cell type that a vector can load needs an arm of
//! `specialize!`, and a place in [`Lines::shape_of`].

use std::ops::Range;

use crate::kernel::data::matrix::View;
use crate::kernel::data::table::{Kind, Order, Table};
use crate::kernel::simd::{Real, Simd, load};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// What is added to the cells: nothing, a value for each place along the lines, or one for each line.
pub(in crate::kernel) const PLAIN: u8 = 0;
pub(in crate::kernel) const ALONG: u8 = 1;
pub(in crate::kernel) const EACH: u8 = 2;

/// Runs `$kernel::<S, X, SHIFT>` for the instruction set, and for the type and the shifts of `$lines`.
macro_rules! specialize {
    ($lines:expr, $kernel:ident($($argument:expr),*)) => {{
        use $crate::kernel::{simd::dispatch, skinny::lines};
        match $lines.form() {
            (_, lines::PLAIN) => dispatch!(simd => $kernel::<_, f64, { lines::PLAIN }>(simd, $($argument),*)),
            (false, lines::ALONG) => dispatch!(simd => $kernel::<_, f64, { lines::ALONG }>(simd, $($argument),*)),
            (false, _) => dispatch!(simd => $kernel::<_, f64, { lines::EACH }>(simd, $($argument),*)),
            (true, lines::ALONG) => dispatch!(simd => $kernel::<_, f32, { lines::ALONG }>(simd, $($argument),*)),
            (true, _) => dispatch!(simd => $kernel::<_, f32, { lines::EACH }>(simd, $($argument),*)),
        }
    }};
}
pub(in crate::kernel) use specialize;

/// The rows of a table or its columns, whichever lie along memory.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    table: Table<'a>,
    /// One for each column of the table.
    shifts: Option<&'a [f64]>,
}

/// Where a line starts, and its shift if each has its own.
pub(in crate::kernel) type Line = (*const u8, f64);

impl<'a> Lines<'a> {
    /// The cells of `table` plus the `shifts` of their columns, if they can be read in place.
    pub fn new(table: Table<'a>, shifts: Option<&'a [f64]>) -> Option<Self> {
        assert!(shifts.is_none_or(|shifts| shifts.len() == table.shape().1));
        let has_kernel = table.kind() == Some(Kind::F64) || shifts.is_some();
        Self::shape_of(table).filter(|_| has_kernel).map(|_| Self { table, shifts })
    }

    /// The [`Self::shape`] of the lines of `table`, if it has any.
    pub fn shape_of(table: Table<'a>) -> Option<(usize, usize)> {
        let floats = matches!(table.kind(), Some(Kind::F32 | Kind::F64));
        table.order().filter(|_| floats).map(|_| Self { table, shifts: None }.shape())
    }

    /// The rows of `view`, which must be gapless.
    pub fn of(view: View<'a>) -> Self {
        assert_eq!(view.col_step, 1);
        Self { table: Table::of(view), shifts: None }
    }

    pub fn are_rows(&self) -> bool {
        self.table.order() == Some(Order::Rows)
    }

    /// A pair for the rows and the columns as one for the lines and their cells, or the other way.
    pub fn orient<P>(&self, (first, second): (P, P)) -> (P, P) {
        if self.are_rows() { (first, second) } else { (second, first) }
    }

    /// The number of lines, and their length.
    pub fn shape(&self) -> (usize, usize) {
        self.orient(self.table.shape())
    }

    pub fn part(&self, lines: Range<usize>, cells: Range<usize>) -> Self {
        let (rows, cols) = self.orient((lines, cells));
        let shifts = self.shifts.map(|shifts| &shifts[cols.clone()]);
        Self { table: self.table.rows(rows).cols(cols), shifts }
    }

    pub fn sum_of_squares(&self) -> f64 {
        specialize!(self, sum_squares(self))
    }

    /// Whether the cells are `f32`, and how they are shifted.
    pub(in crate::kernel) fn form(&self) -> (bool, u8) {
        let shift = self.shifts.map_or(PLAIN, |_| if self.are_rows() { ALONG } else { EACH });
        (self.table.kind() == Some(Kind::F32), shift)
    }

    /// The bytes from one line to the next, if those are regular.
    pub(in crate::kernel) fn step(&self) -> Option<isize> {
        self.table.lines().map(|(_, step)| step)
    }

    #[inline(always)]
    pub(in crate::kernel) fn line(&self, index: usize) -> Line {
        match self.are_rows() {
            true => (self.table.address(index, 0), 0.0),
            false => (self.table.address(0, index), self.shifts.map_or(0.0, |shifts| shifts[index])),
        }
    }

    /// The first of the shifts along the lines, if there are such.
    #[inline(always)]
    pub(in crate::kernel) fn along(&self) -> *const f64 {
        self.shifts.unwrap_or_default().as_ptr()
    }
}

/// A vector of the shifted cells of a line, from place `at` on.
///
/// # Safety
/// `X` and `SHIFT` are the form of the lines that gave `line` and `along`, and the vector ends within them.
#[inline(always)]
pub(in crate::kernel) unsafe fn cells<S: Simd, X: Real, const SHIFT: u8>(
    simd: S,
    (start, own): Line,
    along: *const f64,
    at: usize,
) -> S::f64s {
    // SAFETY: the caller vouches for it.
    unsafe {
        let cells = load::<S, X, f64>(simd, start.cast::<X>().add(at));
        match SHIFT {
            ALONG => cells + load::<S, f64, f64>(simd, along.add(at)),
            EACH => cells + own,
            _ => cells,
        }
    }
}

/// One shifted cell.
///
/// # Safety
/// As for [`cells`].
#[inline(always)]
pub(in crate::kernel) unsafe fn cell<X: Real, const SHIFT: u8>(
    (start, own): Line,
    along: *const f64,
    at: usize,
) -> f64 {
    // SAFETY: the caller vouches for it.
    unsafe { start.cast::<X>().add(at).read_unaligned().to_f64() + if SHIFT == ALONG { *along.add(at) } else { own } }
}

#[inline(always)]
fn sum_squares<S: Simd, X: Real, const SHIFT: u8>(simd: S, lines: &Lines) -> f64 {
    const WAYS: usize = 4;
    let ((count, len), along, step) = (lines.shape(), lines.along(), WAYS * S::f64s::LEN);
    let (mut sums, mut rest) = ([S::f64s::splat(simd, 0.0); WAYS], 0.0);
    for index in 0..count {
        let line = lines.line(index);
        // SAFETY: `specialize` has chosen the form, and all places lie within the length.
        unsafe {
            for first in (0..len / step).map(|index| index * step) {
                for w in 0..WAYS {
                    let cells = cells::<S, X, SHIFT>(simd, line, along, first + w * S::f64s::LEN);
                    sums[w] = cells.mul_add(cells, sums[w]);
                }
            }
            for at in len - len % step..len {
                rest += cell::<X, SHIFT>(line, along, at).powi(2);
            }
        }
    }
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum() + rest
}
