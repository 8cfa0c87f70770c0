//! The memory of a matrix. It starts on a cache line, or on a huge page if it can fill one.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::cost::BYTE_NANOS;
use super::memory::{self, CACHE_LINE, FRESH_BYTES, HUGE_PAGE};
use super::pool;
use crate::Result;

/// A huge page is taken for the last part of a buffer too, unless more than this many of its bytes would be wasted.
const WASTED_BYTES: usize = HUGE_PAGE / 4;
/// The bytes that one task clears.
const CLEARED_BYTES: usize = HUGE_PAGE / 8;

/// The values from `start` on are set.
#[derive(Debug)]
pub struct Buffer<T> {
    block: Vec<MaybeUninit<T>>,
    start: usize,
}

impl<T: Pod + Send> Buffer<T> {
    #[inline]
    pub fn zeros(len: usize) -> Result<Self> {
        let bytes = len as f64 * size_of::<T>() as f64;
        if bytes > FRESH_BYTES {
            // The system clears fresh pages, and only those that are used.
            let block = memory::zeros(len.saturating_add(CACHE_LINE / size_of::<T>()))?;
            return Ok(Self::within(block, len, CACHE_LINE));
        }
        let clear = |all: &mut [MaybeUninit<T>]| {
            let parts = all.chunks_mut(CLEARED_BYTES / size_of::<T>());
            pool::for_all(parts, bytes * BYTE_NANOS, |part| part.fill(MaybeUninit::zeroed()));
            Ok(())
        };
        // SAFETY: all values are set, and zeros are a valid `T`.
        unsafe { Self::written(len, clear) }
    }

    /// The buffer that `write` fills.
    ///
    /// # Safety
    /// Unless it fails, `write` must set every value.
    #[inline]
    pub unsafe fn written(len: usize, write: impl FnOnce(&mut [MaybeUninit<T>]) -> Result<()>) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let huge =
            if cfg!(target_os = "linux") { bytes.saturating_add(WASTED_BYTES) / HUGE_PAGE * HUGE_PAGE } else { 0 };
        let alignment = if huge > 0 { HUGE_PAGE } else { CACHE_LINE };
        let block = memory::room(bytes.max(huge).saturating_add(alignment) / size_of::<T>())?;
        let mut buffer = Self::within(block, len, alignment);
        if huge > 0 {
            memory::prefer_huge_pages(buffer.block.as_mut_ptr().wrapping_add(buffer.start), huge);
        }
        write(&mut buffer.block[buffer.start..])?;
        Ok(buffer)
    }

    /// The first `len` places of `block` from an address that is a multiple of `alignment`.
    #[inline]
    fn within(mut block: Vec<MaybeUninit<T>>, len: usize, alignment: usize) -> Self {
        let start = block.as_ptr().addr().wrapping_neg() % alignment / size_of::<T>();
        assert!(start + len <= block.capacity());
        // SAFETY: the capacity has just been checked, and these values need not be set.
        unsafe { block.set_len(start + len) };
        Self { block, start }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: these values lie within the block, and are set.
        unsafe { std::slice::from_raw_parts(self.block.as_ptr().add(self.start).cast(), self.block.len() - self.start) }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        let len = self.block.len() - self.start;
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.block.as_mut_ptr().add(self.start).cast(), len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_of_any_size_is_aligned_and_cleared() {
        for len in [0, 1, 1000, HUGE_PAGE / 4 - 100, HUGE_PAGE / 2 + 1, 9_000_000] {
            // The second may get the memory of the first.
            for _ in 0..2 {
                let mut buffer = Buffer::<f32>::zeros(len).unwrap();
                assert!(buffer.len() == len && buffer.as_ptr().addr().is_multiple_of(CACHE_LINE));
                assert!(buffer.iter().all(|&x| x == 0.0));
                buffer.fill(1.0);
            }
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(Buffer::<f64>::zeros(usize::MAX).is_err());
        // SAFETY: nothing is allocated, so nothing is left unset.
        assert!(unsafe { Buffer::<f64>::written(usize::MAX, |_| unreachable!()) }.is_err());
    }
}
