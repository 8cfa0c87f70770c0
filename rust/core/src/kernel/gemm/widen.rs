//! Converts cells that a vector cannot load as they are into floats, a few lines at a time, for the packing loop.

use std::ops::Range;

use super::pack_loop::Square;
use crate::kernel::data::table::{Order, Table};
use crate::kernel::simd::SimdBase as _;
use crate::kernel::simd::{MAX_LANES, Real, Simd, Vector};

/// Cells of each line that are converted at a time, if they cannot be loaded as they are.
const LENGTH: usize = 64;

/// Converted cells of a square's lines: long integers, odd strides, mixed types, and the end of the buffer.
#[derive(Default)]
pub(in crate::kernel) struct Widened<T> {
    /// The lines of [`LENGTH`] cells, and then as many lines with the low parts of integers above 2⁵³.
    cells: Vec<T>,
    /// The first line, and the cells along it, that have been converted.
    pub held: (usize, Range<usize>),
    pub has_lows: bool,
}

impl<T: Real> Widened<T> {
    /// Converts `lanes` lines from `first` on, starting at `offset`. Cells past the table's edges keep old values.
    #[inline(never)]
    pub fn fill(&mut self, table: &Table, first: usize, offset: usize, lanes: usize) {
        let (by_rows, (rows, cols)) = (table.nearest_order() == Order::Rows, table.shape());
        let (outer, inner) = if by_rows { (rows, cols) } else { (cols, rows) };
        let (length, width) = (LENGTH.min(inner - offset), Self::width(inner));
        self.cells.resize(2 * lanes * width, T::default());
        let (highs, lows) = self.cells.split_at_mut(lanes * width);
        if std::mem::take(&mut self.has_lows) {
            lows.fill(T::default());
        }
        for (line, (highs, lows)) in (first..outer).zip(highs.chunks_exact_mut(width).zip(lows.chunks_exact_mut(width)))
        {
            let (i, j) = if by_rows { (line, offset) } else { (offset, line) };
            self.has_lows |= table.read_line(i, j, &mut highs[..length], lows);
        }
        self.held = (first, offset..offset + length);
    }

    /// The room for each line, in a table whose lines have this length.
    pub fn width(length: usize) -> usize {
        LENGTH.min(length.next_multiple_of(T::STRIP))
    }

    /// The square that starts at `start`, whose lines are `width` apart.
    #[inline(always)]
    pub fn square<S: Simd>(&self, simd: S, start: usize, width: usize) -> Square<S, T> {
        let (lanes, mut square) = (Vector::<S, T>::LEN, [Vector::<S, T>::splat(simd, T::default()); MAX_LANES]);
        let cells = &self.cells[start..][..(lanes - 1) * width + lanes];
        for l in 0..lanes {
            square[l] = Vector::<S, T>::from_slice(simd, &cells[l * width..][..lanes]);
        }
        square
    }
}
