//! The sum of the squares of A - T V, for the scores T = A Vᵀ, in time that grows with the entries and not with the cells.
//!
//! With L = [T, a] and R = [Vᵀ, b], that difference is D S E - L Rᵀ. At the entries it is summed directly. At all other
//! cells it is ‖L Rᵀ‖² less the entries' part of that. This cancels, so both are summed in double-double arithmetic.

use std::ops::Range;

use super::centered::{Centered, Group, product_nanos};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::simd::dispatch;
use crate::kernel::simd::double_double::{self, DoubleDouble};
use crate::runtime::{memory, partition, pool};

/// Below this share of ‖L Rᵀ‖², the other cells' part is the rounding of those sums.
const UNRESOLVED: f64 = 256.0 * f64::EPSILON * f64::EPSILON;
/// Nanoseconds that one core takes for a multiply-add in double-double arithmetic.
const DOUBLE_DOUBLE_NANOS: f64 = 0.5;
/// About this many rows of L or R are summed at a time. L is never held whole, for most of its rows may have no entry.
const RUN: usize = 2048;

/// What some rows of A add to the residual.
struct ResidualSums {
    /// Over the entries, the sum of the squares of D S E - L Rᵀ.
    misfit: f64,
    /// Over the entries, the sum of the squares of L Rᵀ.
    fitted: DoubleDouble,
    /// Lᵀ L.
    left_gram: Vec<DoubleDouble>,
}

impl Centered<'_> {
    /// The trace of Aᵀ A outside the span of the orthonormal `vectors`.
    pub fn residual(&self, vectors: &Matrix) -> Result<f64> {
        let (count, groups) = (vectors.rows(), Group::all(vectors.view(), self.outer)?);
        let right = Matrix::from_fn(self.tiles.size(), count + 1, |j, c| {
            if c < count { vectors[(c, j)] } else { self.outer.at(j).1 }
        })?;
        let gram_nanos = |rows: usize| rows as f64 * (right.cols() as f64).powi(2) * DOUBLE_DOUBLE_NANOS;
        let length = self.tiles.range(0..self.tiles.count()).len();
        let nanos = 9.0 * product_nanos(&self.tiles.cells.matrix, count + 1) + gram_nanos(length);
        let part = |tiles| self.residual_sums(tiles, &groups, &right);
        let sums = pool::reduce(self.tiles.parts(nanos, gram_nanos(1)), nanos, part, |total, part| {
            total.misfit += part.misfit;
            total.fitted = double_double::add(total.fitted, part.fitted);
            add_each(&mut total.left_gram, part.left_gram)
        })?;
        let part = |run| gram(right.view().rows(run));
        let right_gram = pool::reduce(partition::cut(right.rows(), RUN), gram_nanos(right.rows()), part, add_each)?;

        let products = sums.left_gram.into_iter().zip(right_gram).map(|(a, b)| double_double::multiply(a, b));
        let (of_cells, size) =
            products.fold(([0.0; 2], 0.0), |(sum, size), x| (double_double::add(sum, x), size + x[0].abs()));
        let of_others = double_double::rounded(double_double::add(of_cells, sums.fitted.map(|part| -part)));
        Ok(sums.misfit + if of_others > UNRESOLVED * size { of_others } else { 0.0 })
    }

    fn residual_sums(&self, tiles: Range<usize>, groups: &[Group], right: &Matrix) -> Result<ResidualSums> {
        let (count, whole) = (right.cols() - 1, self.tiles.has_whole_lines());
        let (units, mut space) = (vec![1.0; count], self.workspace(count)?);
        let mut sums = ResidualSums { misfit: 0.0, fitted: [0.0; 2], left_gram: memory::zeros(right.cols().pow(2))? };
        let step = RUN.div_ceil(self.tiles.longest());
        for run in tiles.clone().step_by(step).map(|first| first..tiles.end.min(first + step)) {
            let rows = self.tiles.range(run.clone());
            let mut left = Matrix::zeros(rows.len(), count + 1)?;
            self.project_tiles(run.clone(), groups, &units, left.view_mut().cols(0..count), &mut space)?;
            rows.clone().for_each(|i| left[(i - rows.start, count)] = self.inner.at(i).1);
            for piece in partition::cut(rows.len(), RUN) {
                add_each(&mut sums.left_gram, gram(left.view().rows(piece))?)?;
            }
            for tile in run {
                pool::checkpoint()?;
                let (mut misfit, mut of_tile) = (0.0, [0.0; 2]);
                dispatch!(_ => self.tiles.for_each_line(tile, &mut space.buffers, #[inline(always)] |line, (positions, values)| {
                    let mut of_line = [0.0; 2];
                    for (&position, value) in positions.iter().zip(values) {
                        let (i, j) = if whole { (line, position as usize) } else { (position as usize, line) };
                        let fitted = double_double::dot(padded_row(&left, i - rows.start), padded_row(right, j));
                        misfit += ((self.inner.at(i).0 * value * self.outer.at(j).0 - fitted[0]) - fitted[1]).powi(2);
                        of_line = double_double::add(of_line, double_double::multiply(fitted, fitted));
                    }
                    of_tile = double_double::add(of_tile, of_line);
                }));
                (sums.misfit, sums.fitted) = (sums.misfit + misfit, double_double::add(sums.fitted, of_tile));
            }
        }
        Ok(sums)
    }
}

#[inline(always)]
fn padded_row(matrix: &Matrix, i: usize) -> &[f64] {
    &matrix.padded()[i * matrix.stride()..][..matrix.stride()]
}

/// The products of all pairs of columns.
fn gram(rows: View) -> Result<Vec<DoubleDouble>> {
    let cols = rows.shape().1;
    let (columns, mut sums) = (Matrix::of(rows.t())?, memory::zeros(cols * cols)?);
    for i in 0..cols {
        pool::checkpoint()?;
        dispatch!(_ => for j in 0..=i {
            sums[i * cols + j] = double_double::dot(padded_row(&columns, i), padded_row(&columns, j));
            sums[j * cols + i] = sums[i * cols + j];
        });
    }
    Ok(sums)
}

#[allow(clippy::ptr_arg, reason = "it has the form that `pool::reduce` takes")]
fn add_each(total: &mut Vec<DoubleDouble>, part: Vec<DoubleDouble>) -> Result<()> {
    total.iter_mut().zip(part).for_each(|(total, part)| *total = double_double::add(*total, part));
    Ok(())
}
