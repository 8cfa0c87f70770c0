//! The sum of the squares of A - T V, for the scores T = A Vᵀ, in time that grows with the entries and not with the cells.
//!
//! With L = [T, a] and R = [Vᵀ, b], that difference is D S E - L Rᵀ. At the entries it is summed directly. At all other
//! cells it is ‖L Rᵀ‖² less the entries' part of that. This cancels, so both are summed in double-double arithmetic.

use super::centered::{Centered, product_nanos};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::kernel::simd::double_double::{self, DoubleDouble};
use crate::runtime::{memory, partition, pool};

/// Below this share of ‖L Rᵀ‖², the other cells' part is the rounding of those sums.
const UNRESOLVED: f64 = 256.0 * f64::EPSILON * f64::EPSILON;
/// Nanoseconds that one core takes for a multiply-add in double-double arithmetic.
const DOUBLE_DOUBLE_NANOS: f64 = 0.5;

impl Centered<'_> {
    /// The trace of Aᵀ A outside the span of the orthonormal `vectors`.
    pub fn residual(&self, vectors: &Matrix) -> Result<f64> {
        let (count, length) = (vectors.rows(), self.tiles.range(0..self.tiles.count()).len());
        let mut left = Matrix::zeros(length, count + 1)?;
        self.scores(vectors.view(), left.view_mut().cols(0..count))?;
        (0..length).for_each(|i| left[(i, count)] = self.inner.at(i).1);
        let right = Matrix::from_fn(self.tiles.size(), count + 1, |j, c| {
            if c < count { vectors[(c, j)] } else { self.outer.at(j).1 }
        })?;

        let (misfit, of_entries) = self.at_entries(&left, &right)?;
        let products = gram(&left)?.into_iter().zip(gram(&right)?).map(|(a, b)| double_double::multiply(a, b));
        let (of_cells, size) =
            products.fold(([0.0; 2], 0.0), |(sum, size), x| (double_double::add(sum, x), size + x[0].abs()));
        let of_others = double_double::rounded(double_double::add(of_cells, of_entries.map(|part| -part)));
        Ok(misfit + if of_others > UNRESOLVED * size { of_others } else { 0.0 })
    }

    /// Over the entries, the sums of the squares of D S E - L Rᵀ and of L Rᵀ.
    fn at_entries(&self, left: &Matrix, right: &Matrix) -> Result<(f64, DoubleDouble)> {
        let (whole, nanos) = (self.tiles.has_whole_lines(), 8.0 * product_nanos(&self.tiles.cells.matrix, left.cols()));
        let merge = |total: &mut (f64, DoubleDouble), part: (f64, DoubleDouble)| {
            *total = (total.0 + part.0, double_double::add(total.1, part.1));
            Ok(())
        };
        let part = |tiles: std::ops::Range<usize>| {
            let (mut total, mut buffers) = ((0.0, [0.0; 2]), self.tiles.buffers()?);
            for tile in tiles {
                pool::checkpoint()?;
                let (mut misfit, mut of_tile) = (0.0, [0.0; 2]);
                dispatch!(_ => self.tiles.for_each_line(tile, &mut buffers, #[inline(always)] |line, (positions, values)| {
                    let mut of_line = [0.0; 2];
                    for (&position, value) in positions.iter().zip(values) {
                        let (i, j) = if whole { (line, position as usize) } else { (position as usize, line) };
                        let fitted = double_double::dot(padded_row(left, i), padded_row(right, j));
                        misfit += ((self.inner.at(i).0 * value * self.outer.at(j).0 - fitted[0]) - fitted[1]).powi(2);
                        of_line = double_double::add(of_line, double_double::multiply(fitted, fitted));
                    }
                    of_tile = double_double::add(of_tile, of_line);
                }));
                merge(&mut total, (misfit, of_tile))?;
            }
            Ok(total)
        };
        pool::reduce(self.tiles.parts(nanos, 0.0), nanos, part, merge)
    }
}

#[inline(always)]
fn padded_row(matrix: &Matrix, i: usize) -> &[f64] {
    &matrix.padded()[i * matrix.stride()..][..matrix.stride()]
}

/// The products of all pairs of columns.
fn gram(matrix: &Matrix) -> Result<Vec<DoubleDouble>> {
    /// The rows that one task sums.
    const RUN: usize = 2048;
    let (rows, cols) = matrix.view().shape();
    let part = |run| {
        let (columns, mut sums) = (Matrix::of(matrix.view().rows(run).t())?, memory::zeros(cols * cols)?);
        for i in 0..cols {
            pool::checkpoint()?;
            dispatch!(_ => for j in 0..=i {
                sums[i * cols + j] = double_double::dot(padded_row(&columns, i), padded_row(&columns, j));
                sums[j * cols + i] = sums[i * cols + j];
            });
        }
        Ok(sums)
    };
    pool::reduce(partition::cut(rows, RUN), (rows * cols * cols) as f64 * DOUBLE_DOUBLE_NANOS, part, |total, part| {
        total.iter_mut().zip(part).for_each(|(total, part)| *total = double_double::add(*total, part));
        Ok(())
    })
}
