//! Fetches the memory of the next problems, a few lines at a time, while the current ones are solved.
//!
//! A processor waits for only a dozen lines at once. Asked for more, it stalls, so loops that read no memory of their
//! own call [`Ahead::fetch`] at about the pace at which lines arrive.

use super::prefetch::{FAR, touch};
use super::table::{Order, Table};

const LINE: usize = 64;
/// The most lines that one call adds. Those of all lanes must stay in the second-level cache until they are read.
const MAX_LINES: usize = 768;
/// The rows of a smaller table come from the last-level cache in about the time that it takes to list them.
const CACHED_BYTES: usize = 16 << 20;

/// Asks for the line that holds `place`, which need not be valid.
#[inline(always)]
pub fn fetch_one<T>(place: *const T) {
    touch::<FAR>(place.addr());
}

/// Addresses that will soon be used. They are never dereferenced, so they need not be valid.
#[derive(Default)]
pub struct Ahead {
    lines: Vec<usize>,
    next: usize,
}

impl Ahead {
    pub fn clear(&mut self) {
        self.lines.clear();
        self.next = 0;
    }

    #[inline]
    pub(super) fn add_bytes(&mut self, start: *const u8, bytes: usize) {
        self.lines.extend((0..bytes.div_ceil(LINE).min(MAX_LINES)).map(|line| start.addr().wrapping_add(line * LINE)));
    }

    #[inline]
    pub fn add_slice<T>(&mut self, values: &[T]) {
        self.add_bytes(values.as_ptr().cast(), size_of_val(values));
    }

    /// Adds the first of these `rows` of a table that was not picked, if it is large.
    #[inline]
    pub fn add_rows(&mut self, table: &Table, rows: &[usize]) {
        let ((count, cols), size) = (table.shape(), table.column(0).kind.size());
        if count.saturating_mul(cols * size) < CACHED_BYTES {
            return;
        }
        // Where rows are gapless, a cell in each line and the last are enough. A row's lines are asked for together.
        let step = if table.order() == Some(Order::Rows) { LINE / size } else { 1 };
        let (each, first) = ((cols - 1).div_ceil(step) + 1, self.lines.len());
        self.lines.resize(first + each * rows.len().min(MAX_LINES / each), 0);
        for place in 0..each {
            let j = (place * step).min(cols - 1);
            let (start, step) = (table.address(0, j).addr(), table.column(j).step as usize);
            for (lines, row) in self.lines[first..].chunks_exact_mut(each).zip(rows) {
                lines[place] = start.wrapping_add(row.wrapping_mul(step));
            }
        }
    }

    /// Asks for the next `count` lines, which should be one for every twenty cycles of work since the last call.
    #[inline(always)]
    pub fn fetch(&mut self, count: usize) {
        if self.next < self.lines.len() {
            let end = self.lines.len().min(self.next + count);
            for &line in &self.lines[self.next..end] {
                touch::<FAR>(line);
            }
            self.next = end;
        }
    }
}
