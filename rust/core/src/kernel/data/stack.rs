//! A 3-D array of the user's, where it lies.

use std::marker::PhantomData;
use std::ops::Range;

use super::table::{Column, Table};
use crate::kernel::simd::ahead::PrefetchQueue;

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

    /// Adds these tables to `ahead`, if each fills the space up to the next.
    #[inline]
    pub fn foresee(&self, tables: Range<usize>, ahead: &mut PrefetchQueue) {
        let bytes = self.shape[1] * self.shape[2] * self.first.kind.size();
        if self.steps[0] == bytes as isize {
            ahead.add_bytes(self.first.start.wrapping_add(tables.start * bytes), tables.len() * bytes);
        }
    }

    #[inline]
    pub fn table(&self, index: usize) -> Table<'a> {
        assert!(index < self.shape[0]);
        let first = Column { start: self.first.start.wrapping_offset(index as isize * self.steps[0]), ..self.first };
        // SAFETY: these are cells of the stack.
        unsafe { Table::strided(first, self.steps[1], self.shape[1], self.shape[2]) }
    }
}
