//! Fetches the next block of a table while the current one is multiplied, so that neither waits for the other.

use super::InstructionSet;
use crate::kernel::data::table::{Order, Table};

/// Steps of a tile's loop between two calls of [`Cursor::fetch`], if its vectors are whole strips. Else twice as many.
pub(in crate::kernel) const BURST: usize = 8;
/// Vector multiply-adds for each address that is touched. Prefetches any closer together would queue and stall the
/// tile, and what they leave is read faster by packing, which the processor's own prefetcher serves.
pub(in crate::kernel) const SPACING: usize = 32;

/// The stretches of memory that a block of a table occupies, and how far they have been fetched.
#[derive(Default)]
pub struct Prefetch {
    starts: Vec<usize>,
    bytes: usize,
    pub(in crate::kernel) cursor: Cursor,
}

/// A place in a [`Prefetch`]. It is small, so that a tile can hold it in registers.
#[derive(Default, Clone, Copy)]
pub(in crate::kernel) struct Cursor {
    at: usize,
    end: usize,
    next: usize,
    /// Bytes from one address to the next.
    pace: usize,
}

impl Prefetch {
    /// Aims at `block`, to be fetched in the course of `products` multiply-adds of the type `T`.
    pub fn aim<T>(&mut self, block: Table, products: usize) {
        let (rows, cols) = block.shape();
        self.starts.clear();
        self.cursor = Cursor::default();
        if rows == 0 || cols == 0 {
            return;
        }
        let stretch =
            |from: *const u8, to: *const u8| (from.addr().min(to.addr()), from.addr().abs_diff(to.addr()) + 8);
        let row = |i| stretch(block.address(i, 0), block.address(i, cols - 1));
        let column = |j| stretch(block.address(0, j), block.address(rows - 1, j));
        let whole = stretch(block.address(0, 0), block.address(rows - 1, cols - 1));
        match block.nearest_order() {
            Order::Columns if block.is_picked() => return,
            Order::Columns => self.set(cols, column),
            Order::Rows if !block.is_picked() && whole.1 <= rows * (row(0).1 + 64) => self.set(1, |_| whole),
            Order::Rows => self.set(rows, row),
        }
        let steps = (products * size_of::<T>() / InstructionSet::current().vector_bytes() / SPACING).max(1);
        // A tenth to spare covers the lines that the ends of a stretch share.
        self.cursor.pace = (self.starts.len() * self.bytes * 11 / 10).div_ceil(steps).min(64);
    }

    fn set(&mut self, count: usize, stretch: impl Fn(usize) -> (usize, usize)) {
        self.bytes = stretch(0).1;
        self.starts.extend((0..count).map(|i| stretch(i).0));
    }
}

impl Cursor {
    #[inline(always)]
    pub(in crate::kernel) fn fetch(&mut self, plan: &Prefetch, addresses: usize) {
        if self.at >= self.end {
            let Some(&start) = plan.starts.get(self.next) else { return };
            (self.at, self.end, self.next) = (start & !63, start + plan.bytes, self.next + 1);
        }
        for _ in 0..addresses {
            touch::<FAR>(self.at);
            self.at += self.pace;
        }
    }
}

/// Into the first-level cache.
pub(in crate::kernel) const NEAR: bool = true;
/// Into the second-level cache.
pub(in crate::kernel) const FAR: bool = false;

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(in crate::kernel) fn touch<const LEVEL: bool>(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
    let address = std::ptr::without_provenance(address);
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe { if LEVEL == NEAR { _mm_prefetch::<_MM_HINT_T0>(address) } else { _mm_prefetch::<_MM_HINT_T1>(address) } }
}

/// Stable Rust has no prefetch for other processors.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(in crate::kernel) fn touch<const LEVEL: bool>(_: usize) {}
