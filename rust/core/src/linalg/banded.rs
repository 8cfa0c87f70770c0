//! The Cholesky factor of a symmetric matrix with a variable band, or *skyline*: like PBTRF, but each row has its own width.
//!
//! The factor fills only the band. So a few long rows, as from a closed curve or the forks of a tree, cost little.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::runtime::{memory, pool};

/// The factorisation looks for Ctrl-C once in this many rows.
const POLLED_ROWS: usize = 256;

/// The lower triangle of a symmetric matrix, or its factor L. Row i runs from column `first[i]` to the diagonal.
#[derive(Debug, Clone)]
pub struct Banded {
    first: Vec<usize>,
    /// Where each row's diagonal lies in `values`.
    diagonal: Vec<usize>,
    values: Vec<f64>,
}

impl Banded {
    /// A matrix of zeros whose row i starts at column `first[i]`, which is at most i.
    pub fn zeros(first: Vec<usize>) -> Result<Self> {
        let mut len = 0;
        let diagonal = Vec::from_iter(first.iter().enumerate().map(|(i, start)| {
            len += i - start + 1;
            len - 1
        }));
        Ok(Self { first, diagonal, values: memory::zeros(len)? })
    }

    /// Adds to the entry (i, j), which is in the band.
    pub fn add(&mut self, i: usize, j: usize, value: f64) {
        debug_assert!((self.first[i]..=i).contains(&j));
        self.values[self.diagonal[i] - (i - j)] += value;
    }

    pub fn largest_diagonal(&self) -> f64 {
        self.diagonal.iter().fold(0.0, |most, &place| self.values[place].max(most))
    }

    /// Turns the matrix plus `shift` I into its factor. The matrix is positive semidefinite, and `shift` is above its
    /// rounding. No true pivot is then below `shift`, so none is allowed to be.
    pub fn factor(mut self, shift: f64) -> Result<Self> {
        for i in 0..self.first.len() {
            if i % POLLED_ROWS == POLLED_ROWS - 1 {
                pool::checkpoint()?;
            }
            let start = self.first[i];
            let (above, rest) = self.values.split_at_mut(self.diagonal[i] - (i - start));
            dispatch!(simd => {
                for j in start..i {
                    let (shared, end) = (j - start.max(self.first[j]), self.diagonal[j]);
                    let sum = level1::dot_with(simd, &rest[j - start - shared..j - start], &above[end - shared..end]);
                    rest[j - start] = (rest[j - start] - sum) / above[end];
                }
                let pivot = rest[i - start] + shift - level1::dot_with(simd, &rest[..i - start], &rest[..i - start]);
                rest[i - start] = pivot.max(shift).sqrt();
            });
        }
        Ok(self)
    }

    /// Overwrites B with the X for which L Lᵀ X = B.
    pub fn solve(&self, b: &mut Matrix) {
        let (stride, b) = (b.stride(), b.padded_mut());
        let entries = |i: usize| (self.first[i]..i).zip(&self.values[self.diagonal[i] - (i - self.first[i])..]);
        let divide = |row: &mut [f64], i: usize| level1::scale(row, 1.0 / self.values[self.diagonal[i]]);
        dispatch!(simd => {
            for i in 0..self.first.len() {
                let (above, rest) = b.split_at_mut(i * stride);
                for (j, entry) in entries(i) {
                    level1::add_multiple_with(simd, &mut rest[..stride], -entry, &above[j * stride..][..stride]);
                }
                divide(&mut rest[..stride], i);
            }
            for i in (0..self.first.len()).rev() {
                let (above, rest) = b.split_at_mut(i * stride);
                divide(&mut rest[..stride], i);
                for (j, entry) in entries(i) {
                    level1::add_multiple_with(simd, &mut above[j * stride..][..stride], -entry, &rest[..stride]);
                }
            }
        });
    }
}
