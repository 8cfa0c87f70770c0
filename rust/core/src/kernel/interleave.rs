//! Moves numbers between tables, where a problem's cells follow each other, and vectors with a problem in each lane.

use std::marker::PhantomData;
use std::ops::Range;

use super::lanes::Pack;
use super::prefetch::{NEAR, touch};
use super::simd::{self, MAX_LANES, Real, Simd, SimdBase as _, transpose};
use super::table::{Column, Kind, Order, Table};

/// Tables of one shape and type, evenly spaced in one buffer.
#[derive(Debug, Clone, Copy)]
pub struct Stack<'a> {
    first: Column,
    shape: [usize; 3],
    /// The bytes from a table to the next, and from a column to the next.
    steps: [isize; 2],
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: a stack only reads, like the shared borrow that it stands for.
unsafe impl Send for Stack<'_> {}
// SAFETY: as above.
unsafe impl Sync for Stack<'_> {}

impl<'a> Stack<'a> {
    /// The stack of `shape`, tables by rows by columns, whose first table has the first column `first`.
    ///
    /// # Safety
    /// All cells must lie in one allocation, which stays readable for `'a`.
    pub unsafe fn new(first: Column, shape: [usize; 3], table_step: isize, column_step: isize) -> Self {
        Self { first, shape, steps: [table_step, column_step], borrow: PhantomData }
    }

    pub fn shape(&self) -> [usize; 3] {
        self.shape
    }

    #[inline]
    pub fn table(&self, index: usize) -> Table<'a> {
        assert!(index < self.shape[0]);
        let first = Column { start: self.first.start.wrapping_offset(index as isize * self.steps[0]), ..self.first };
        // SAFETY: these are cells of the stack.
        unsafe { Table::strided(first, self.steps[1], self.shape[1], self.shape[2]) }
    }
}

/// Copies `rows` of as many `tables` as a vector has lanes. Cell (i, j) goes to `(i - rows.start) * stride + j`.
///
/// The lane of a table that has ended is left as it was. An integer that `f64` cannot hold becomes NaN.
#[inline(always)]
pub fn load<S: Simd>(simd: S, tables: &[Table], rows: Range<usize>, out: &mut [S::f64s], stride: usize) {
    let (tables, cols) = (&tables[..S::f64s::LEN], tables[0].shape().1);
    assert!(cols <= stride && rows.len() * stride <= out.len());
    let (mut end, mut alike) = (rows.end, true);
    for table in tables {
        assert_eq!(table.shape().1, cols);
        end = end.min(table.shape().0);
        alike &= table.kind() == tables[0].kind() && table.order() == tables[0].order();
    }
    let copied = match tables[0].kind().filter(|_| alike && end > rows.start) {
        Some(Kind::F64) => load_together::<S, f64>(simd, tables, rows.start..end, out, stride),
        Some(Kind::F32) => load_together::<S, f32>(simd, tables, rows.start..end, out, stride),
        _ => false,
    };
    let first = if copied { end } else { rows.start };
    if first < rows.end {
        for (lane, table) in tables.iter().enumerate().filter(|(_, table)| first < table.shape().0) {
            let out = &mut out[(first - rows.start) * stride..];
            load_alone::<S>(table.rows(first..rows.end.min(table.shape().0)), lane, out, stride);
        }
    }
}

/// Copies whole vectors of `X` if the layout allows it, and tells whether it did. [`load`] has checked the sizes.
#[inline(always)]
fn load_together<S: Simd, X: Real>(
    simd: S,
    tables: &[Table],
    rows: Range<usize>,
    out: &mut [S::f64s],
    stride: usize,
) -> bool {
    let (lanes, cols, size) = (S::f64s::LEN, tables[0].shape().1, size_of::<X>());
    let (mut regular, mut gapless) = (true, stride == cols);
    for table in tables {
        regular &= !table.is_picked();
        gapless &= table.column(0).step == (cols * size) as isize;
    }
    // A run is cells that follow each other in every table: all of the block, a row, or a column.
    let (runs, length, by_rows) = match tables[0].order() {
        Some(Order::Rows) if regular && gapless => (1, rows.len() * cols, true),
        Some(Order::Rows) => (rows.len(), cols, true),
        Some(Order::Columns) => (cols, rows.len(), false),
        None => return regular && load_adjacent::<S, X>(simd, tables, rows, out, stride),
    };
    if length < lanes {
        return false;
    }
    for run in 0..runs {
        let (i, j, step) = if by_rows { (run, 0, 1) } else { (0, run, stride) };
        let mut starts = [std::ptr::null::<X>(); MAX_LANES];
        for lane in 0..lanes {
            starts[lane] = tables[lane].address(rows.start + i, j).cast();
        }
        for square in 0..length.div_ceil(lanes) {
            // The last square overlaps the one before, so as not to read past the run.
            let offset = (square * lanes).min(length - lanes);
            let mut square = [S::f64s::splat(simd, 0.0); MAX_LANES];
            for lane in 0..lanes {
                touch::<NEAR>(starts[lane].addr() + (offset + length) * size);
                // SAFETY: the vector lies within a run of `length` cells of the type `X`.
                let cells = unsafe { simd::load::<S, X, f64>(simd, starts[lane].add(offset)) };
                square[lane] = S::f64s::from_slice(simd, cells.as_slice());
            }
            transpose(&mut square);
            for cell in 0..lanes {
                // SAFETY: this is the place of a cell of the block, for which `out` has room.
                unsafe { *out.get_unchecked_mut(i * stride + j + (offset + cell) * step) = square[cell] };
            }
        }
    }
    true
}

/// As [`load_together`], for tables whose like cells follow each other, as in a stack in Fortran order.
#[inline(always)]
fn load_adjacent<S: Simd, X: Real>(
    simd: S,
    tables: &[Table],
    rows: Range<usize>,
    out: &mut [S::f64s],
    stride: usize,
) -> bool {
    for j in 0..tables[0].shape().1 {
        let (start, step) = (tables[0].address(rows.start, j), tables[0].column(j).step);
        for (lane, table) in tables.iter().enumerate() {
            if table.address(rows.start, j) != start.wrapping_add(lane * size_of::<X>()) || table.column(j).step != step
            {
                return false;
            }
        }
        for i in 0..rows.len() {
            let cell = start.wrapping_offset(i as isize * step);
            touch::<NEAR>(cell.addr() + 128);
            // SAFETY: each lane is cell (i, j) of its table, which has the type `X`.
            let cells = unsafe { simd::load::<S, X, f64>(simd, cell.cast()) };
            out[i * stride + j] = S::f64s::from_slice(simd, cells.as_slice());
        }
    }
    true
}

/// Copies a table of any type and layout into one lane.
#[inline(never)]
fn load_alone<S: Simd>(table: Table, lane: usize, out: &mut [S::f64s], stride: usize) {
    let (rows, cols) = table.shape();
    assert!(lane < S::f64s::LEN && cols <= stride && rows * stride <= out.len());
    let start = out.as_mut_ptr().cast::<f64>();
    // SAFETY: a vector is its lanes in order, and the assertion covers every cell of the table.
    let write = |i: usize, j: usize, value| unsafe { start.add((i * stride + j) * S::f64s::LEN + lane).write(value) };
    match (table.kind(), table.order()) {
        (Some(Kind::F64), Some(Order::Rows)) => by_rows::<f64>(table, write),
        (Some(Kind::F32), Some(Order::Rows)) => by_rows::<f32>(table, write),
        _ => table.for_each(|i, j, high, low| write(i, j, if low == 0.0 { high } else { f64::NAN })),
    }
}

/// Visits the cells of a table whose rows are gapless `X`, reading each row's cache line once.
#[inline(always)]
fn by_rows<X: Real>(table: Table, visit: impl Fn(usize, usize, f64)) {
    const UNROLLED: usize = 8;
    let (rows, cols) = table.shape();
    for first in (0..cols).step_by(UNROLLED) {
        for i in 0..rows {
            let row = table.address(i, first).cast::<X>();
            for j in 0..UNROLLED {
                // SAFETY: this is cell (i, first + j).
                visit(i, first + j, unsafe { row.add(j).read_unaligned() }.to_f64());
                if first + j + 1 == cols {
                    break;
                }
            }
        }
    }
}

/// Writes lane l of `values` as row `slots[l]` of `out`, unless that is empty.
#[inline(always)]
pub fn store<S: Simd>(values: &[Pack<S>], out: &mut [f64], slots: &[usize]) {
    let (lanes, width) = (S::f64s::LEN, values.len());
    if out.is_empty() {
        return;
    }
    for (way, slots) in slots.chunks(lanes).enumerate() {
        if width < lanes || slots.len() < lanes {
            for (j, value) in values.iter().enumerate() {
                for (slot, &value) in slots.iter().zip(value.0[way].as_slice()) {
                    out[slot * width + j] = value;
                }
            }
            continue;
        }
        for square in 0..width.div_ceil(lanes) {
            let offset = (square * lanes).min(width - lanes);
            let (values, mut square) = (&values[offset..][..lanes], [values[0].0[0]; MAX_LANES]);
            for j in 0..lanes {
                square[j] = values[j].0[way];
            }
            transpose(&mut square);
            for lane in 0..lanes {
                square[lane].store_slice(&mut out[slots[lane] * width + offset..][..lanes]);
            }
        }
    }
}
