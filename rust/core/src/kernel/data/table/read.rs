//! Reads the cells of a table of any type and layout, one at a time or a line at a time.

use super::cells::{Cell, with_cell};
use super::{Column, Kind, Layout, Order, Table};
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::simd::{CACHE_LINE, Real};
use crate::runtime::{partition, pool};

/// Rows that are searched at a time. They stay in the cache while each column is read.
const CHECKED_ROWS: usize = 64;

impl<'a> Table<'a> {
    /// Calls `visit(i, j, high, low)` for every cell, a column at a time. The cell is exactly `high + low`, and `low`
    /// is 0 but for integers above 2⁵³.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize, f64, f64)) {
        for j in 0..self.cols {
            self.down(j, 0..self.rows, |i, high, low| visit(i, j, high, low));
        }
    }

    /// The same for some `rows` of column `j`.
    #[inline(always)]
    pub fn down(&self, j: usize, rows: impl Iterator<Item = usize>, mut visit: impl FnMut(usize, f64, f64)) {
        assert!(j < self.cols);
        let (column, is_regular) = (self.column(j), !self.is_picked());
        let top = column.start.wrapping_offset(self.first_row as isize * column.step);
        with_cell!(column.kind, C => for i in rows {
            assert!(i < self.rows);
            let cell = if is_regular { top.wrapping_offset(i as isize * column.step) } else { self.cell(column, i, j) };
            // SAFETY: this is a cell of the table, and `C` is its column's type.
            let (high, low) = unsafe { cell.cast::<C>().read_unaligned() }.parts();
            visit(i, high, low);
        })
    }

    /// The first cell, row by row, that is not finite, among the rows that `counts`.
    pub fn check_finite(&self, counts: impl Fn(usize) -> bool) -> crate::Result<()> {
        for rows in partition::cut(self.rows, CHECKED_ROWS) {
            pool::checkpoint()?;
            let mut first = None;
            self.rows(rows.clone()).for_each(|i, j, value, _| {
                let row = rows.start + i;
                if !value.is_finite() && counts(row) && first.is_none_or(|(earliest, _, _)| row < earliest) {
                    first = Some((row, j, value.is_nan()));
                }
            });
            if let Some((row, column, missing)) = first {
                return Err(crate::Error::NotFinite { row, column, missing });
            }
        }
        Ok(())
    }

    /// Converts cells from (i, j) on, in the nearest order, into `highs`, and what is left of them into `lows`.
    ///
    /// Tells whether anything was left. If not, `lows` is untouched.
    pub(in crate::kernel) fn read_line<T: Real>(&self, i: usize, j: usize, highs: &mut [T], lows: &mut [T]) -> bool {
        let by_rows = self.nearest_order() == Order::Rows;
        let (rows, cols) = if by_rows { (i..i + 1, j..j + highs.len()) } else { (i..i + highs.len(), j..j + 1) };
        assert!(rows.end <= self.rows && cols.end <= self.cols);
        let line = Column { start: self.address(i, j), ..self.column(j) };
        let line = match self.layout {
            Layout::Strided { step, .. } if by_rows => Some(Column { step, ..line }),
            _ => (!self.is_picked()).then_some(line),
        };
        // SAFETY: the cells lie within the table, at this regular stride.
        if line.is_some_and(|line| !unsafe { line.convert(highs) }) {
            return false;
        }
        self.rows(rows)
            .cols(cols)
            .for_each(|i, j, high, low| (highs[i + j], lows[i + j]) = (T::from_f64(high), T::from_f64(low)));
        true
    }

    /// One row or column, in the order of a gapless table of bytes.
    #[inline(always)]
    pub(in crate::kernel) fn byte_line(&self, index: usize) -> &'a [u8] {
        let by_rows = self.order == Some(Order::Rows);
        let (i, j, len) = if by_rows { (index, 0, self.cols) } else { (0, index, self.rows) };
        assert!(self.order.is_some() && i < self.rows && j < self.cols);
        // SAFETY: the line exists and has no gaps, and each of its cells has at least one byte.
        unsafe { std::slice::from_raw_parts(self.address(i, j), len) }
    }

    /// The cells of a table that is one aligned, gapless row of `T`.
    pub(crate) fn single_row<T: Real>(&self) -> Option<&'a [T]> {
        let plain =
            self.rows == 1 && self.cols > 0 && self.order == Some(Order::Rows) && self.kind == Some(Kind::of::<T>());
        let start = plain.then(|| self.address(0, 0).cast::<T>()).filter(|start| start.is_aligned())?;
        // SAFETY: as just checked, these are the table's cells.
        Some(unsafe { std::slice::from_raw_parts(start, self.cols) })
    }
}

impl Prefetch {
    /// Aims at `block`, to be fetched in the course of `products` multiply-adds of the type `T`.
    pub fn aim<T>(&mut self, block: Table, products: usize) {
        let ((rows, cols), by_rows) = (block.shape(), block.nearest_order() == Order::Rows);
        if rows == 0 || cols == 0 || (!by_rows && block.is_picked()) {
            return self.aim_at::<T>(std::iter::empty(), 0, products);
        }
        // The start and the length of the memory between two cells.
        let stretch = |(i, j), (k, l)| {
            let (from, to) = (block.address(i, j).addr(), block.address(k, l).addr());
            (from.min(to), from.abs_diff(to) + size_of::<f64>())
        };
        let line = |at| if by_rows { stretch((at, 0), (at, cols - 1)) } else { stretch((0, at), (rows - 1, at)) };
        let (start, bytes) = stretch((0, 0), (rows - 1, cols - 1));
        if by_rows && !block.is_picked() && bytes <= rows * (line(0).1 + CACHE_LINE) {
            return self.aim_at::<T>(std::iter::once(start), bytes, products);
        }
        self.aim_at::<T>((0..if by_rows { rows } else { cols }).map(|at| line(at).0), line(0).1, products);
    }
}
