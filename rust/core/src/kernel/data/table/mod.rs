//! The user's data where it lies: any number type, any strides, or a buffer for each column.

pub(in crate::kernel) mod cells;
mod read;

use std::marker::PhantomData;
use std::ops::Range;

pub use self::cells::{Column, Kind};
use super::matrix::View;
use crate::kernel::simd::Real;

/// Some consecutive rows of a table that is stored in pieces, as Arrow's are. No gap separates a column's cells.
#[derive(Debug)]
pub struct Chunk {
    pub rows: Range<usize>,
    pub columns: Vec<Column>,
}

impl Chunk {
    /// The one of `chunks` that holds `row`, or else the last.
    fn holding(chunks: &[Self], row: usize) -> &Self {
        &chunks[chunks.partition_point(|chunk| chunk.rows.end <= row).min(chunks.len() - 1)]
    }
}

#[derive(Debug, Clone, Copy)]
enum Layout<'a> {
    /// One buffer, which ends at `end`, whose columns lie `step` bytes apart.
    Strided {
        first: Column,
        step: isize,
        end: *const u8,
    },
    Columns(&'a [Column]),
    /// The chunks' columns from this one on. Rows that lie within one chunk become `Columns`, which is quick.
    Chunks(&'a [Chunk], usize),
}

/// The direction in which cells follow each other in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub(in crate::kernel) enum Order {
    Rows,
    Columns,
}

/// A borrowed table of numbers. Every cell is readable for `'a`.
#[derive(Debug, Clone, Copy)]
pub struct Table<'a> {
    layout: Layout<'a>,
    rows: usize,
    cols: usize,
    /// Row i is row `first_row + i` of the layout, or with `picks` row `first_row + picks[i]`.
    first_row: usize,
    picks: Option<&'a [usize]>,
    /// The type of all columns, if they have the same.
    kind: Option<Kind>,
    /// Set if all cells have one type and no gap separates them in this direction.
    order: Option<Order>,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: a table only reads, like the shared borrow that it stands for.
unsafe impl Send for Table<'_> {}
// SAFETY: as above.
unsafe impl Sync for Table<'_> {}

impl<'a> Table<'a> {
    /// The table whose first column is `first` and whose columns lie `step` bytes apart.
    ///
    /// # Safety
    /// All cells must lie in one allocation, which stays readable for `'a`. They need not be aligned.
    #[inline]
    pub unsafe fn strided(first: Column, step: isize, rows: usize, cols: usize) -> Self {
        let size = first.kind.size() as isize;
        let reach = |count: usize, step: isize| (count.saturating_sub(1) as isize).wrapping_mul(step).max(0);
        let end = first.start.wrapping_offset(reach(rows, first.step) + reach(cols, step) + size);
        let order = match (step == size, first.step == size) {
            (true, _) => Some(Order::Rows),
            (_, true) => Some(Order::Columns),
            _ => None,
        };
        let layout = Layout::Strided { first, step, end };
        Self { layout, rows, cols, first_row: 0, picks: None, kind: Some(first.kind), order, borrow: PhantomData }
    }

    /// The table of these columns.
    ///
    /// # Safety
    /// Each column must have `rows` cells that stay readable for `'a`.
    pub unsafe fn of_columns(columns: &'a [Column], rows: usize) -> Self {
        let kind = columns.first().map(|first| first.kind).filter(|&kind| columns.iter().all(|c| c.kind == kind));
        let gapless = kind.is_some() && columns.iter().all(|c| c.step == c.kind.size() as isize);
        let (layout, order) = (Layout::Columns(columns), gapless.then_some(Order::Columns));
        Self { layout, rows, cols: columns.len(), first_row: 0, picks: None, kind, order, borrow: PhantomData }
    }

    /// The table of these chunks.
    ///
    /// # Safety
    /// There must be a chunk. Their rows must follow each other from 0, their columns must agree in number and type,
    /// and all their cells must be gapless and stay readable for `'a`.
    pub unsafe fn of_chunks(chunks: &'a [Chunk]) -> Self {
        // SAFETY: a table without rows has no cells.
        let first = unsafe { Self::of_columns(&chunks[0].columns, 0) };
        Self { layout: Layout::Chunks(chunks, 0), rows: chunks[chunks.len() - 1].rows.end, order: None, ..first }
    }

    pub fn of<T: Real>(view: View<'a, T>) -> Self {
        let size = size_of::<T>() as isize;
        let first =
            Column { start: view.values.as_ptr().cast(), step: view.row_step as isize * size, kind: Kind::of::<T>() };
        // SAFETY: every entry of a view lies within the slice that it borrows.
        unsafe { Self::strided(first, view.col_step as isize * size, view.rows, view.cols) }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The type of all columns, if they have the same.
    pub fn kind(&self) -> Option<Kind> {
        self.kind
    }

    /// Whether all columns are of `f32` or a narrower float.
    #[inline]
    pub fn is_single(&self) -> bool {
        self.kind.map_or_else(|| (0..self.cols).all(|j| self.column(j).kind.is_single()), Kind::is_single)
    }

    /// The relative rounding that the cells of column `j` may carry.
    pub fn rounding(&self, j: usize) -> f64 {
        self.column(j).kind.rounding()
    }

    #[inline]
    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.rows);
        match self.picks {
            Some(picks) => Self { rows: range.len(), picks: Some(&picks[range]), ..self },
            None => Self { rows: range.len(), first_row: self.first_row + range.start, ..self }.narrowed(),
        }
    }

    /// The same unpicked rows, as plain columns if they lie within one chunk.
    #[inline(always)]
    fn narrowed(self) -> Self {
        let Layout::Chunks(chunks, first) = self.layout else { return self };
        let Chunk { rows, columns } = Chunk::holding(chunks, self.first_row);
        if self.first_row + self.rows > rows.end {
            return self;
        }
        let layout = Layout::Columns(&columns[first..][..self.cols]);
        Self { layout, first_row: self.first_row - rows.start, order: self.kind.map(|_| Order::Columns), ..self }
    }

    pub fn cols(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.cols);
        let layout = match self.layout {
            Layout::Strided { step, end, .. } => Layout::Strided { first: self.column(range.start), step, end },
            Layout::Columns(columns) => Layout::Columns(&columns[range.clone()]),
            Layout::Chunks(chunks, first) => Layout::Chunks(chunks, first + range.start),
        };
        Self { layout, cols: range.len(), ..self }
    }

    /// The table of the listed rows, which may repeat. A table can be picked from once.
    pub fn pick(self, rows: &'a [usize]) -> Self {
        self.try_pick(rows).expect("the rows exist")
    }

    /// As [`Self::pick`], or `None` if a row does not exist.
    #[inline]
    pub fn try_pick(self, rows: &'a [usize]) -> Option<Self> {
        assert!(self.picks.is_none() && self.rows <= isize::MAX as usize);
        // The top bit is set by a row that is too large, or by the difference. This loop has no branch.
        let beyond = rows.iter().fold(0, |bits, &row| bits | row | self.rows.wrapping_sub(1).wrapping_sub(row));
        let order = self.order.filter(|&order| order == Order::Rows);
        (beyond <= isize::MAX as usize).then_some(Self { rows: rows.len(), picks: Some(rows), order, ..self })
    }

    /// The number that row `i` had before any rows were cut off or picked, unless the table is one of chunks.
    #[inline(always)]
    pub fn origin(&self, i: usize) -> usize {
        self.first_row + self.picks.map_or(i, |picks| picks[i])
    }

    pub(in crate::kernel) fn order(&self) -> Option<Order> {
        self.order
    }

    /// The direction in which cells are closest, or [`Self::order`] if there is one, for kernels load vectors along it.
    pub(in crate::kernel) fn nearest_order(&self) -> Order {
        self.order.unwrap_or(match self.layout {
            Layout::Strided { first, step, .. } if step.abs() <= first.step.abs() || self.picks.is_some() => {
                Order::Rows
            }
            _ => Order::Columns,
        })
    }

    /// The start of the first row or column, in the nearest order, and the bytes to the next, if those are regular.
    pub(in crate::kernel) fn lines(&self) -> Option<(*const u8, isize)> {
        let Layout::Strided { first, step, .. } = self.layout else { return None };
        let step = if self.nearest_order() == Order::Rows { first.step } else { step };
        self.picks.is_none().then(|| (self.address(0, 0), step))
    }

    /// Whether all bytes from a cell up to `end` belong to the table's buffer.
    #[inline(always)]
    pub(in crate::kernel) fn reaches(&self, end: *const u8) -> bool {
        matches!(self.layout, Layout::Strided { end: last, .. } if end <= last)
    }

    #[inline(always)]
    pub(in crate::kernel) fn address(&self, i: usize, j: usize) -> *const u8 {
        self.cell(self.column(j), i, j)
    }

    /// What [`Self::origin`] adds to a row's number, or to its pick. `None` if rows span chunks, and so do not lie
    /// at a multiple of their column's step.
    #[inline(always)]
    pub(in crate::kernel) fn origins(&self) -> Option<(usize, Option<&'a [usize]>)> {
        (!matches!(self.layout, Layout::Chunks(..))).then_some((self.first_row, self.picks))
    }

    /// Whether the rows are a selection or span chunks, and so have no regular stride.
    pub(in crate::kernel) fn is_picked(&self) -> bool {
        self.picks.is_some() || matches!(self.layout, Layout::Chunks(..))
    }

    #[inline(always)]
    pub(in crate::kernel) fn column(&self, j: usize) -> Column {
        match self.layout {
            Layout::Strided { first, step, .. } => {
                Column { start: first.start.wrapping_offset(j as isize * step), ..first }
            }
            Layout::Columns(columns) => columns[j],
            Layout::Chunks(chunks, first) => chunks[0].columns[first + j],
        }
    }

    #[inline(always)]
    fn cell(&self, mut column: Column, i: usize, j: usize) -> *const u8 {
        let mut row = self.origin(i);
        if let Layout::Chunks(chunks, first) = self.layout {
            let chunk = Chunk::holding(chunks, row);
            (column, row) = (chunk.columns[first + j], row - chunk.rows.start);
        }
        column.start.wrapping_offset(row as isize * column.step)
    }
}
