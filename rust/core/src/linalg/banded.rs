//! The Cholesky factor of a symmetric matrix with a variable band, or *skyline*: like PBTRF, but each row has its own width.
//!
//! The factor fills only the band. So a few long rows, as from a closed curve or the forks of a tree, cost little.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::{Simd, SimdBase as _, SimdFloat as _, dispatch};
use crate::runtime::{memory, partition, pool};

/// The factorisation looks for Ctrl-C once in this many columns.
const POLLED_COLUMNS: usize = 256;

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
    ///
    /// It goes column by column (Crout's order). The entries of a column do not wait for each other, as those of a row do.
    pub fn factor(mut self, shift: f64) -> Result<Self> {
        let mut by_start = Vec::from_iter(0..self.first.len());
        by_start.sort_by_key(|&i| self.first[i]);
        // The rows below the diagonal whose band holds the present column.
        let (mut waiting, mut open) = (by_start.into_iter().peekable(), Vec::new());
        for columns in partition::cut(self.first.len(), POLLED_COLUMNS) {
            pool::checkpoint()?;
            dispatch!(simd => for j in columns.clone() {
                open.extend(std::iter::from_fn(|| waiting.next_if(|&i| self.first[i] == j)));
                open.retain(|&i| i != j);
                let (above, below) = self.values.split_at_mut(self.diagonal[j] + 1);
                let (pivot, row) = above[self.diagonal[j] - (j - self.first[j])..].split_last_mut().expect("a diagonal");
                *pivot = (*pivot + shift - level1::dot_with(simd, row, row)).max(shift).sqrt();
                let inverse = 1.0 / *pivot;
                for &i in &open {
                    let (shared, place) = (row.len().min(j - self.first[i]), self.diagonal[i] - (i - j) - self.diagonal[j] - 1);
                    let sum = level1::dot_with(simd, &below[place - shared..place], &row[row.len() - shared..]);
                    below[place] = (below[place] - sum) * inverse;
                }
            });
        }
        Ok(self)
    }

    /// Overwrites B with the X for which L Lᵀ X = B.
    pub fn solve(&self, b: &mut Matrix) {
        dispatch!(simd => self.substitute(simd, b));
    }

    /// Solves for a vector of columns at a time, so that the row in hand stays in a register.
    #[inline(always)]
    fn substitute<S: Simd>(&self, simd: S, b: &mut Matrix) {
        let (stride, lanes) = (b.stride(), S::f64s::LEN);
        for start in (0..b.cols()).step_by(lanes) {
            let (cells, at) = (b.padded_mut(), |i: usize| i * stride + start..i * stride + start + lanes);
            for (i, (&first, &diagonal)) in self.first.iter().zip(&self.diagonal).enumerate() {
                let mut x = S::f64s::from_slice(simd, &cells[at(i)]);
                for (j, &entry) in (first..i).zip(&self.values[diagonal - (i - first)..]) {
                    x = S::f64s::from_slice(simd, &cells[at(j)]).mul_add(-entry, x);
                }
                (x * (1.0 / self.values[diagonal])).store_slice(&mut cells[at(i)]);
            }
            for (i, (&first, &diagonal)) in self.first.iter().zip(&self.diagonal).enumerate().rev() {
                let x = S::f64s::from_slice(simd, &cells[at(i)]) * (1.0 / self.values[diagonal]);
                x.store_slice(&mut cells[at(i)]);
                // The row that is needed next comes first.
                for (j, &entry) in (first..i).zip(&self.values[diagonal - (i - first)..diagonal]).rev() {
                    x.mul_add(-entry, S::f64s::from_slice(simd, &cells[at(j)])).store_slice(&mut cells[at(j)]);
                }
            }
        }
    }
}
