//! Dense algebra that is written once for one [`Matrix`] and for a [`LaneMatrix`], which holds a problem in each lane.
//!
//! Code that is generic over [`Dense`] branches by [`Lanes::select`], and must be inlined into its kernel.

use std::ops::IndexMut;

use super::eigen::batched::BatchedQl;
use super::eigen::{Pairs, direct};
use crate::Result;
use crate::kernel::batched::lane_matrix::LaneMatrix;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::kernel::simd::Simd;
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::lanes::{Lanes, Pack, PackMask, list, sum};

pub trait Dense: Sized + IndexMut<(usize, usize), Output = Self::Entry> {
    type Entry: Lanes;

    /// The matrix, which must not be empty, that has these entries.
    fn tabulate(rows: usize, cols: usize, entry: impl FnMut(usize, usize) -> Self::Entry) -> Result<Self>;
    fn shape(&self) -> (usize, usize);
    fn row(&self, i: usize) -> &[Self::Entry];
    fn row_mut(&mut self, i: usize) -> &mut [Self::Entry];
    /// A Bᵀ.
    fn times_transpose(&self, other: &Self) -> Result<Self>;
    /// The eigenvalues of a symmetric matrix, descending, and the eigenvectors as rows.
    /// A lane that fails has NaN in those.
    fn eigenpairs(&self) -> Result<(Vec<Self::Entry>, Self)>;
    /// The product of the start of row `i` with `x`.
    fn row_dot(&self, i: usize, x: &[Self::Entry]) -> Self::Entry;
    /// Adds `factor` times the start of row `i` to `y`.
    fn add_row_to(&self, i: usize, factor: Self::Entry, y: &mut [Self::Entry]);

    #[inline(always)]
    fn transposed(&self) -> Result<Self> {
        Self::tabulate(self.shape().1, self.shape().0, |i, j| self[(j, i)])
    }

    /// A B.
    #[inline(always)]
    fn times(&self, other: &Self) -> Result<Self> {
        self.times_transpose(&other.transposed()?)
    }

    /// Aᵀ A.
    #[inline(always)]
    fn gram(&self) -> Result<Self> {
        let columns = self.transposed()?;
        columns.times_transpose(&columns)
    }

    /// The diagonal of Aᵀ A.
    #[inline(always)]
    fn column_squares(&self) -> Vec<Self::Entry> {
        let mut squares = vec![self.number(0.0); self.shape().1];
        for i in 0..self.shape().0 {
            for (square, &x) in squares.iter_mut().zip(self.row(i)) {
                *square = x.mul_add(x, *square);
            }
        }
        squares
    }

    /// `value` as an entry.
    #[inline(always)]
    fn number(&self, value: f64) -> Self::Entry {
        self[(0, 0)].splat(value)
    }
}

impl Dense for Matrix {
    type Entry = f64;

    fn tabulate(rows: usize, cols: usize, entry: impl FnMut(usize, usize) -> f64) -> Result<Self> {
        Self::from_fn(rows, cols, entry)
    }

    fn shape(&self) -> (usize, usize) {
        (self.rows(), self.cols())
    }

    #[inline]
    fn row(&self, i: usize) -> &[f64] {
        self.row(i)
    }

    #[inline]
    fn row_mut(&mut self, i: usize) -> &mut [f64] {
        self.row_mut(i)
    }

    fn times_transpose(&self, other: &Self) -> Result<Self> {
        product(self.view(), other.view().t())
    }

    fn times(&self, other: &Self) -> Result<Self> {
        product(self.view(), other.view())
    }

    fn gram(&self) -> Result<Self> {
        product(self.view().t(), self.view())
    }

    fn eigenpairs(&self) -> Result<(Vec<f64>, Self)> {
        direct::solve(self).map(|Pairs { values, vectors }| (values, vectors))
    }

    #[inline]
    fn row_dot(&self, i: usize, x: &[f64]) -> f64 {
        level1::dot(x, self.row(i))
    }

    #[inline]
    fn add_row_to(&self, i: usize, factor: f64, y: &mut [f64]) {
        level1::add_multiple(y, factor, self.row(i));
    }

    fn number(&self, value: f64) -> f64 {
        value
    }
}

impl<S: Simd> Dense for LaneMatrix<S> {
    type Entry = Pack<S>;

    #[inline(always)]
    fn tabulate(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> Pack<S>) -> Result<Self> {
        let mut entries = Vec::with_capacity(rows * cols);
        for i in 0..rows {
            for j in 0..cols {
                entries.push(entry(i, j));
            }
        }
        Ok(Self { entries, cols })
    }

    #[inline(always)]
    fn shape(&self) -> (usize, usize) {
        (self.entries.len() / self.cols, self.cols)
    }

    #[inline(always)]
    fn row(&self, i: usize) -> &[Pack<S>] {
        &self.entries[i * self.cols..][..self.cols]
    }

    #[inline(always)]
    fn row_mut(&mut self, i: usize) -> &mut [Pack<S>] {
        &mut self.entries[i * self.cols..][..self.cols]
    }

    fn times_transpose(&self, other: &Self) -> Result<Self> {
        Ok(self.product_with_rows(other))
    }

    #[inline(always)]
    fn eigenpairs(&self) -> Result<(Vec<Pack<S>>, Self)> {
        let (size, simd, ahead) = (self.cols, self.entries[0].simd(), &mut PrefetchQueue::default());
        if size == 1 {
            return Ok((self.entries.clone(), Self::tabulate(1, 1, |_, _| self.number(1.0))?));
        }
        let mut lower = Vec::with_capacity(self.entries.len());
        (0..size).for_each(|i| lower.extend_from_slice(&self.row(i)[..=i]));
        let (mut solver, mut values) = (BatchedQl::new(simd, size), list(size, |_| self.number(0.0)));
        let mut vectors = Self::tabulate(size, size, |_, _| self.number(f64::NAN))?;
        let converged: PackMask<S> = solver.values(&mut lower, &mut values, ahead);
        solver.vectors(&lower, &mut vectors.entries, converged, ahead);
        Ok((values, vectors))
    }

    #[inline(always)]
    fn row_dot(&self, i: usize, x: &[Pack<S>]) -> Pack<S> {
        let row = &self.row(i)[..x.len()];
        sum(self.number(0.0), x.len(), |j| row[j] * x[j])
    }

    #[inline(always)]
    fn add_row_to(&self, i: usize, factor: Pack<S>, y: &mut [Pack<S>]) {
        for (y, x) in y.iter_mut().zip(self.row(i)) {
            *y = x.mul_add(factor, *y);
        }
    }
}
