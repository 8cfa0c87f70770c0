//! Fetches the memory of the next problems, a few lines at a time, while the current ones are solved.
//!
//! A processor waits for only a dozen lines at once. Asked for more, it stalls, so loops that read no memory of their
//! own call [`PrefetchQueue::fetch`] at about the pace at which lines arrive.

use super::CACHE_LINE as LINE;
use super::prefetch::{FAR, NEAR, touch};

/// The most lines that one call adds. Solving one pack of problems leaves no time to fetch more.
const MAX_LINES: usize = 768;

/// Asks for the line that holds `place`, which need not be valid.
#[inline(always)]
pub fn fetch_one<T>(place: *const T) {
    touch::<FAR>(place.addr());
}

/// Asks for `len` values from each of `starts` on, up to `most` lines, which will be used within a few hundred cycles.
#[inline(always)]
pub fn fetch_near<T>(starts: &[*const T], len: usize, most: usize) {
    for line in 0..(len * size_of::<T>() / LINE).min(most) {
        starts.iter().for_each(|start| touch::<NEAR>(start.addr().wrapping_add(line * LINE)));
    }
}

/// Addresses that will soon be used. They are never dereferenced, so they need not be valid.
#[derive(Default)]
pub struct PrefetchQueue {
    lines: Vec<usize>,
    next: usize,
}

impl PrefetchQueue {
    pub fn clear(&mut self) {
        self.lines.clear();
        self.next = 0;
    }

    #[inline]
    pub(in crate::kernel) fn add_bytes(&mut self, start: *const u8, bytes: usize) {
        self.lines.extend((0..bytes.div_ceil(LINE).min(MAX_LINES)).map(|line| start.addr().wrapping_add(line * LINE)));
    }

    #[inline]
    pub fn add_slice<T>(&mut self, values: &[T]) {
        self.add_bytes(values.as_ptr().cast(), size_of_val(values));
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
