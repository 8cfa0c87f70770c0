//! Software prefetching: the micro-kernel fetches the next block of a table while it multiplies the current one.

use super::{CACHE_LINE, InstructionSet};

/// Steps of the micro-kernel between two calls of [`Cursor::fetch`]. Narrow vectors take twice as many.
pub(in crate::kernel) const BURST: usize = 8;
/// Vector multiply-adds between two prefetches. Any closer together, they would queue and stall the micro-kernel. What
/// they leave out is read by the packing loop, which the processor's own prefetcher serves.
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
    /// Aims at stretches of memory that have these `starts` and equal lengths. They are fetched in the course of
    /// `products` multiply-adds of the type `T`.
    pub(in crate::kernel) fn aim_at<T>(&mut self, starts: impl Iterator<Item = usize>, bytes: usize, products: usize) {
        self.starts.clear();
        self.starts.extend(starts);
        let steps = (products * size_of::<T>() / InstructionSet::current().vector_bytes() / SPACING).max(1);
        // A tenth to spare covers the cache lines that the ends of a stretch share.
        let pace = (self.starts.len() * bytes * 11 / 10).div_ceil(steps).min(CACHE_LINE);
        (self.bytes, self.cursor) = (bytes, Cursor { pace, ..Cursor::default() });
    }

    /// Prefetches the next few `addresses`, for a loop other than the micro-kernel.
    #[inline(always)]
    pub fn fetch(&mut self, addresses: usize) {
        let mut cursor = self.cursor;
        cursor.fetch(self, addresses);
        self.cursor = cursor;
    }
}

impl Cursor {
    /// Prefetches the next few `addresses` of the `plan`.
    #[inline(always)]
    pub(in crate::kernel) fn fetch(&mut self, plan: &Prefetch, addresses: usize) {
        if self.at >= self.end {
            let Some(&start) = plan.starts.get(self.next) else { return };
            (self.at, self.end, self.next) = (start & !(CACHE_LINE - 1), start + plan.bytes, self.next + 1);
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

/// Prefetches the cache line that holds `address`, which need not be valid.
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
