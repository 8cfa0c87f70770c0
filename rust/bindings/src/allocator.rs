//! The system allocator, but small zeroed blocks come from `malloc`.
//!
//! glibc's `calloc` passes by the thread's cache of free blocks, which costs a tiny fit a sixth of its time.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

/// The largest block that the cache holds.
const CACHED_BYTES: usize = 1024;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: every block comes from `System` and goes back to it, with the caller's layout.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is that of `System`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above, and a block that is not null has the layout's size.
        unsafe {
            if layout.size() > CACHED_BYTES {
                return System.alloc_zeroed(layout);
            }
            // Hidden from the optimiser, which would turn the pair back into `calloc`.
            let block = std::hint::black_box(System.alloc(layout));
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }
}
