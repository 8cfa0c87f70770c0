//! Predicts each cell of a row from the row's other cells, by its conditional mean (Bro and others, 2008).
//!
//! A model of k components stands for the normal distribution of its loadings plus independent noise, which has the
//! variance that they leave of each column. One level of noise for all columns would not do: scaling alone makes the
//! levels differ, and further components would then be chosen to make up for that.
//!
//! With P the inverse of the covariance, the error in cell j of a row z is (P z)ⱼ / Pⱼⱼ. In units of the noise, and
//! with W the loadings, Gram-Schmidt on the rows of [W I] gives a [U *] for which P = I - Uᵀ U (Woodbury's identity).
//! All complete rows share one U, and a row with gaps has its own.

use super::{FoldErrors, blocks};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::simd::dispatch;
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::model::Model;
use crate::runtime::{cost, partition, pool};

/// A column's noise is at least this share of its variance. That keeps Pⱼⱼ five digits above the rounding of 1 - Σ u².
const LEAST_NOISE: f64 = 1e-11;

/// The errors of `model` in the rows `held`. A column whose entry of `means` is NaN was never observed, and is skipped.
pub(super) fn errors(model: &Model, table: Table, held: &[usize], means: Option<&[f64]>) -> Result<FoldErrors> {
    let (most, cols) = model.components.view().shape();
    let (affine, mut cells) = (Affine::new(cols, |j| model.frame.column(j))?, Matrix::zeros(held.len(), cols)?);
    copy_rows(&Standardized { affine: Some(&affine), ..Standardized::plain(table.pick(held)) }, cells.view_mut())?;
    for j in (0..cols).filter(|&j| means.is_some_and(|means| means[j].is_nan())) {
        (0..held.len()).for_each(|i| cells[(i, j)] = f64::NAN);
    }
    let observed = |i: usize| cells.row(i).iter().enumerate().filter(|(_, x)| !x.is_nan());
    let (incomplete, complete): (Vec<usize>, Vec<usize>) =
        (0..held.len()).partition(|&i| level1::squared_norm(cells.row(i)).is_nan());
    let (count, total) =
        (0..held.len()).flat_map(observed).fold((0, 0.0), |(count, sum), (_, x)| (count + 1, sum + x * x));

    // A component without variance changes no prediction, and the last of all is the noise that the others leave.
    let varying = model.variances.iter().filter(|&&variance| variance > 0.0).count();
    let live = (0..most.min(varying.saturating_sub(1))).take_while(|&i| model.score_unit(i, true) > 0.0).count();
    let products = live * (held.len() + live * (1 + incomplete.len()));
    let nanos = (live * cols) as f64 * (held.len() as f64 * cost::CELL_NANOS + products as f64 * cost::FMA_NANOS);
    let squares_with = |last: usize| {
        let (noise, mut squares) = (noise(model, last + 1), 0.0);
        let all = Predictor::new(model, last + 1, &noise, &Vec::from_iter(0..cols))?;
        for rows in blocks(&complete, cols) {
            squares += all.squared_errors(cells.pick(rows)?)?;
        }
        for &i in &incomplete {
            let (columns, row): (Vec<usize>, Vec<f64>) = observed(i).unzip();
            if !row.is_empty() {
                let own = Predictor::new(model, last + 1, &noise, &columns)?;
                squares += own.squared_errors(Matrix::from_fn(1, row.len(), |_, j| row[j])?)?;
            }
        }
        Ok(squares)
    };
    let mut squares = vec![total];
    if live > 0 {
        squares.extend(partition::map_blocks(0..live, nanos, squares_with)?);
    }
    squares.resize(most + 1, squares[live]);
    Ok(FoldErrors::of(&squares, count, model.frame.exponent))
}

/// The deviation that the first `count` components leave of each column. It is 1 for a constant one, which has no
/// loadings.
fn noise(model: &Model, count: usize) -> Vec<f64> {
    let mut left = model.variances.clone();
    for (i, value) in model.eigenvalues[..count].iter().enumerate() {
        left.iter_mut().zip(model.components.row(i)).for_each(|(left, v)| *left -= value * v * v);
    }
    let deviation = |(left, &variance): (&f64, &f64)| {
        let floor = LEAST_NOISE * variance;
        if floor > 0.0 { left.max(floor).sqrt() } else { 1.0 }
    };
    left.iter().zip(&model.variances).map(deviation).collect()
}

/// What predicts each of some columns from the others.
struct Predictor {
    /// [U *].
    basis: Matrix,
    /// For each column, one over its noise, and its noise over Pⱼⱼ.
    inverse_noise: Vec<f64>,
    gains: Vec<f64>,
}

impl Predictor {
    fn new(model: &Model, count: usize, noise: &[f64], columns: &[usize]) -> Result<Self> {
        let (cols, inverse_noise) = (columns.len(), Vec::from_iter(columns.iter().map(|&j| 1.0 / noise[j])));
        let mut basis = Matrix::zeros(count, cols + count)?;
        for i in 0..count {
            let (root, component) = (model.eigenvalues[i].sqrt(), model.components.row(i));
            let loadings = columns.iter().zip(&inverse_noise).map(|(&j, inverse)| root * component[j] * inverse);
            basis.row_mut(i).iter_mut().zip(loadings).for_each(|(out, loading)| *out = loading);
            basis[(i, cols + i)] = 1.0;
        }
        orthonormalize(basis.view_mut(), 0, &mut random_rows(0, |_| false))?;
        let mut gains = vec![0.0; cols];
        level1::add_squares(&mut gains, basis.view().cols(0..cols));
        gains.iter_mut().zip(columns).for_each(|(gain, &j)| *gain = noise[j] / (1.0 - *gain).max(LEAST_NOISE));
        Ok(Self { basis, inverse_noise, gains })
    }

    /// The sum of the squared errors in all cells of `rows`.
    fn squared_errors(&self, mut rows: Matrix) -> Result<f64> {
        pool::checkpoint()?;
        let times = |rows: &mut Matrix, factors: &[f64]| {
            dispatch!(_ => for i in 0..rows.rows() {
                rows.row_mut(i).iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
            });
        };
        times(&mut rows, &self.inverse_noise);
        let factor = self.basis.view().cols(0..rows.cols());
        let scores = product(rows.view(), factor.t())?;
        multiply(Target::of(rows.view_mut()), Update::Subtract, scores.view(), factor)?;
        times(&mut rows, &self.gains);
        Ok((0..rows.rows()).map(|i| level1::squared_norm(rows.row(i))).sum())
    }
}
