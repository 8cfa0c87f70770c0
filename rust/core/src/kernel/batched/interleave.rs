//! Moves numbers between tables, where a problem's cells follow each other, and vectors with a problem in each lane.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::kernel::data::table::{Kind, Order, Table};
use crate::kernel::simd::SimdBase as _;
use crate::kernel::simd::ahead::fetch_one;
use crate::kernel::simd::lanes::{MAX_PACK, Pack, WAYS, vectorized};
use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::kernel::simd::{self, CACHE_LINE, MAX_LANES, Real, Simd, transpose};

/// The most rows that are loaded at a time.
pub const MAX_ROWS: usize = 64;
/// How many rows early a picked row is fetched: if its cells are adjacent, and if each is in a cache line of its own.
const LEAD: (usize, usize) = (6, 2);

/// Copies `rows` of as many `tables` as a vector has lanes. Cell (i, j) goes to `(i - rows.start) * stride + j`.
///
/// The lane of a table that has ended holds anything. An integer that `f64` cannot hold becomes NaN.
#[inline(always)]
pub fn load<S: Simd>(simd: S, tables: &[Table], rows: Range<usize>, out: &mut [S::f64s], stride: usize) {
    let (tables, cols) = (&tables[..S::f64s::LEN], tables[0].shape().1);
    assert!(cols <= stride && rows.len() <= MAX_ROWS && rows.len().saturating_mul(stride) <= out.len());
    let (mut shortest, mut alike) = (usize::MAX, true);
    for table in tables {
        assert_eq!(table.shape().1, cols);
        shortest = shortest.min(table.shape().0);
        alike &= table.kind() == tables[0].kind() && table.order() == tables[0].order();
    }
    let (whole, block) = (shortest >= rows.end, || rows.clone());
    let copied = match tables[0].kind().filter(|_| alike && shortest > 0) {
        Some(Kind::F64) => {
            (whole && load_together::<S, f64>(simd, tables, block(), out, stride))
                || vectorized!(simd, gather::<S, f64>(simd, tables, block(), out, stride))
        }
        Some(Kind::F32) => {
            (whole && load_together::<S, f32>(simd, tables, block(), out, stride))
                || vectorized!(simd, gather::<S, f32>(simd, tables, block(), out, stride))
        }
        _ => false,
    };
    for (lane, table) in tables.iter().enumerate().filter(|(_, table)| !copied && rows.start < table.shape().0) {
        load_alone::<S>(table.rows(rows.start..rows.end.min(table.shape().0)), lane, out, stride);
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
        Some(Order::Rows) if regular => (rows.len(), cols, true),
        Some(Order::Columns) => (cols, rows.len(), false),
        _ => return regular && load_adjacent::<S, X>(simd, tables, rows, out, stride),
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
            touch::<NEAR>(cell.addr() + 2 * CACHE_LINE);
            // SAFETY: each lane is cell (i, j) of its table, which has the type `X`.
            let cells = unsafe { simd::load::<S, X, f64>(simd, cell.cast()) };
            out[i * stride + j] = S::f64s::from_slice(simd, cells.as_slice());
        }
    }
    true
}

/// Builds each vector from single cells of `X`, if the columns lie alike in all tables, and tells whether it did.
///
/// No table may be empty. One store for each vector leaves the processor room to wait for many rows at once.
#[inline(always)]
fn gather<S: Simd, X: Real>(simd: S, tables: &[Table], rows: Range<usize>, out: &mut [S::f64s], stride: usize) -> bool {
    let (lanes, first, cols) = (S::f64s::LEN, &tables[0], tables[0].shape().1);
    let offset =
        |table: &Table, j| table.column(j).start.expose_provenance().wrapping_sub(table.column(0).start.addr());
    let mut starts = [[MaybeUninit::<*const u8>::uninit(); MAX_ROWS]; MAX_PACK / WAYS];
    for (table, starts) in tables.iter().zip(&mut starts) {
        let (step, count) = (table.column(0).step, table.shape().0);
        if (0..cols).any(|j| offset(table, j) != offset(first, j) || table.column(j).step != step) {
            return false;
        }
        // A table that has ended repeats its last row.
        let (present, ended) = starts[..rows.len()].split_at_mut(rows.end.min(count).saturating_sub(rows.start));
        let (Some((origin, picks)), top) = (table.origins(), table.column(0).start) else { return false };
        let address = |row: usize| top.wrapping_offset((origin + row) as isize * step);
        if let Some(picks) = picks {
            for (start, &row) in present.iter_mut().zip(&picks[rows.start.min(count)..]) {
                start.write(address(row));
            }
        } else {
            for (i, start) in present.iter_mut().enumerate() {
                start.write(address(rows.start + i));
            }
        }
        ended.fill(MaybeUninit::new(table.address(count - 1, 0)));
    }
    // Rows are fetched a little before they are read. Any sooner, and their pages would have to be looked up twice.
    let (by_rows, picked) = (first.order() == Some(Order::Rows), first.is_picked());
    let (lead, skip) = if by_rows { (LEAD.0, X::STRIP) } else { (LEAD.1, 1) };
    for next in 0..rows.len() + lead {
        if picked && next < rows.len() {
            let mut j = 0;
            while j < cols - 1 + skip {
                let offset = offset(first, j.min(cols - 1));
                for starts in &starts[..lanes] {
                    // SAFETY: every table has written a start for every row.
                    fetch_one(unsafe { starts[next].assume_init() }.wrapping_add(offset));
                }
                j += skip;
            }
        }
        let Some(i) = next.checked_sub(lead) else { continue };
        let mut row = [std::ptr::null::<u8>(); MAX_PACK / WAYS];
        for lane in 0..lanes {
            // SAFETY: every table has written a start for every row.
            row[lane] = unsafe { starts[lane][i].assume_init() };
        }
        for (j, out) in out[i * stride..][..cols].iter_mut().enumerate() {
            let (offset, mut cells) = (offset(first, j), S::f64s::splat(simd, 0.0));
            for lane in 0..lanes {
                let cell = std::ptr::with_exposed_provenance::<X>(row[lane].addr().wrapping_add(offset));
                // SAFETY: this is cell j of a row of the lane's table. Columns may have buffers of their own.
                cells[lane] = unsafe { cell.read_unaligned() }.to_f64();
            }
            *out = cells;
        }
    }
    true
}

/// Copies a table of any type and layout into one lane.
#[inline(never)]
fn load_alone<S: Simd>(table: Table, lane: usize, out: &mut [S::f64s], stride: usize) {
    table.for_each(|i, j, high, low| out[i * stride + j][lane] = if low == 0.0 { high } else { f64::NAN });
}

/// Visits `0..count`, which is short, in a way that the compiler does not turn into a slower vector loop.
#[inline(always)]
fn unrolled(count: usize, visit: impl Fn(usize)) {
    let mut first = 0;
    loop {
        for j in 0..8 {
            if first + j == count {
                return;
            }
            visit(first + j);
        }
        first += 8;
    }
}

/// Writes lane l of `values` as row `slots[l]` of `out`, unless that is empty.
#[inline(always)]
pub fn store<S: Simd>(values: &[Pack<S>], out: &mut [f64], slots: &Slots) {
    let (lanes, width) = (S::f64s::LEN, values.len());
    if out.is_empty() {
        return;
    }
    assert!(slots.len <= Pack::<S>::LEN && slots.end.saturating_mul(width) <= out.len());
    let start = out.as_mut_ptr();
    for (way, slots) in slots.rows().chunks(lanes).enumerate() {
        if width < lanes || slots.len() < lanes {
            for (lane, slot) in slots.iter().enumerate() {
                let from = values.as_ptr().cast::<f64>().wrapping_add(way * lanes + lane);
                // SAFETY: a pack is its lanes in order, and the assertion covers the lane and the row of `out`.
                unrolled(width, |j| unsafe { *start.add(slot * width + j) = *from.add(j * Pack::<S>::LEN) });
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
                // SAFETY: the vector lies within a row of `out` that the assertion covers.
                let to = unsafe { std::slice::from_raw_parts_mut(start.add(slots[lane] * width + offset), lanes) };
                square[lane].store_slice(to);
            }
        }
    }
}

/// The row of the output that each lane belongs to.
#[derive(Default)]
pub struct Slots {
    rows: [usize; MAX_PACK],
    len: usize,
    /// Beyond every row.
    end: usize,
}

impl Slots {
    #[inline]
    pub fn push(&mut self, row: usize) {
        self.rows[self.len] = row;
        (self.len, self.end) = (self.len + 1, self.end.max(row.saturating_add(1)));
    }

    #[inline]
    pub fn rows(&self) -> &[usize] {
        &self.rows[..self.len]
    }
}
