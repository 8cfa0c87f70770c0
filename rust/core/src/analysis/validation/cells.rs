//! Predicts each cell of a row from the row's other cells, by its conditional mean (Bro and others, 2008).
//!
//! A model of k components stands for the normal distribution of its loadings plus independent noise, which has the
//! variance that they leave of each column. One level of noise for all columns would not do: scaling alone makes the
//! levels differ, and further components would then be chosen to make up for that. In few columns unequal noise also
//! bends the loadings, so steps of EM can refit those as common factors.
//!
//! With P the inverse of the covariance, the error in cell j of a row z is (P z)ⱼ / Pⱼⱼ. In units of the noise, and
//! with W the loadings, Gram-Schmidt on the rows of [W I] gives a [U *] for which P = I - Uᵀ U (Woodbury's identity).
//! All complete rows share one U, and a row with gaps has its own, which mostly follows from that one.

use super::{FoldErrors, Validation, blocks};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::simd::dispatch;
use crate::linalg::cholesky::inverse_factor;
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::model::Model;
use crate::runtime::{cost, partition, pool};

/// A column's noise is at least this share of its variance. That keeps Pⱼⱼ five digits above the rounding of 1 - Σ u².
const LEAST_NOISE: f64 = 1e-11;

/// EM ends when a step lowers a row's mean deviance by less than this share of √(p / n), which is about its standard
/// error.
const SETTLED: f64 = 0.02;

/// Taking a column out of a predictor magnifies its rounding by 1 / Pⱼⱼ. Beyond this in all, a new one is made.
const MOST_MAGNIFIED: f64 = 1e6;
/// A new one is also quicker for a row with more gaps than this for each factor.
const GAPS_PER_FACTOR: usize = 8;

/// The errors of `model` in the rows `held`, for the models that `validation` tries.
///
/// A column whose entry of `means` is NaN was never observed, and is skipped.
pub(super) fn errors(
    validation: &Validation,
    model: &Model,
    held: &[usize],
    means: Option<&[f64]>,
) -> Result<FoldErrors> {
    let (Validation { table, tried: most, refits, .. }, cols) = (*validation, model.components.cols());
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
    let mut principal = Matrix::of(model.components.view())?;
    (0..principal.rows()).for_each(|i| level1::scale(principal.row_mut(i), model.eigenvalues[i].sqrt()));
    let covariance = (refits > 0).then(|| product(principal.view().t(), principal.view())).transpose()?;
    let squares_with = |last: usize| {
        let mut factors = Factors::new(Matrix::of(principal.view().rows(0..last + 1))?, &model.variances);
        if let Some(covariance) = &covariance {
            factors = factors.refitted(covariance, model, refits)?;
        }
        let (all, mut squares) = (Predictor::new(&factors, &Vec::from_iter(0..cols))?, 0.0);
        for rows in blocks(&complete, cols) {
            squares += all.squared_errors(cells.pick(rows)?)?;
        }
        for &i in &incomplete {
            let row = cells.row(i);
            if let Some(own) = all.without(&Vec::from_iter((0..cols).filter(|&j| row[j].is_nan())), &factors.noise)? {
                squares +=
                    own.squared_errors(Matrix::from_fn(1, cols, |_, j| if row[j].is_nan() { 0.0 } else { row[j] })?)?;
                continue;
            }
            let (columns, row): (Vec<usize>, Vec<f64>) = observed(i).unzip();
            if !row.is_empty() {
                let own = Predictor::new(&factors, &columns)?;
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

/// Common factors, and the independent noise that they leave of each column.
struct Factors {
    /// A row for each factor.
    loadings: Matrix,
    /// The deviation of the noise. It is 1 for a constant column, which has no loadings.
    noise: Vec<f64>,
}

impl Factors {
    fn new(loadings: Matrix, variances: &[f64]) -> Self {
        let mut common = vec![0.0; variances.len()];
        level1::add_squares(&mut common, loadings.view());
        let deviation = |(common, &variance): (&f64, &f64)| {
            let floor = LEAST_NOISE * variance;
            if floor > 0.0 { (variance - common).max(floor).sqrt() } else { 1.0 }
        };
        Self { noise: common.iter().zip(variances).map(deviation).collect(), loadings }
    }

    /// These factors, fitted to the `covariance` S of the rows of `model` in at most so many `steps`.
    fn refitted(mut self, covariance: &Matrix, model: &Model, steps: usize) -> Result<Self> {
        let (mut deviance, mut next) = self.step(covariance, &model.variances)?;
        for _ in 0..steps {
            let (reached, further) = next.step(covariance, &model.variances)?;
            // Without noise the deviance is mostly rounding, and a step may fail.
            let gain = deviance - reached;
            if gain > 0.0 {
                self = next;
            }
            if gain.is_nan() || gain < SETTLED * (covariance.rows() as f64 / model.sample.count).sqrt() {
                break;
            }
            (deviance, next) = (reached, further);
        }
        Ok(self)
    }

    /// A row's mean deviance, less a constant, and the factors after a step of parameter-expanded EM (Liu, Rubin and Wu,
    /// 1998). In units of the noise their loadings are L⁻¹ U S, where L Lᵀ = I + U S Uᵀ.
    fn step(&self, covariance: &Matrix, variances: &[f64]) -> Result<(f64, Self)> {
        let (count, cols) = self.loadings.view().shape();
        let Predictor { basis, inverse_noise, .. } = Predictor::new(self, &Vec::from_iter(0..cols))?;
        let mut weights = Matrix::of(basis.view().cols(0..cols))?;
        scale_columns(&mut weights, &inverse_noise);
        let covariances = product(weights.view(), covariance.view())?;
        let mut gram = product(covariances.view(), weights.view().t())?;
        let mut deviance: f64 = self.noise.iter().zip(variances).map(|(d, v)| 2.0 * d.ln() + v / (d * d)).sum();
        for i in 0..count {
            deviance -= gram[(i, i)] + 2.0 * basis[(i, cols + i)].abs().ln();
            gram[(i, i)] += 1.0;
        }
        Ok((deviance, Self::new(product(inverse_factor(&gram)?.0.view(), covariances.view())?, variances)))
    }
}

fn scale_columns(rows: &mut Matrix, factors: &[f64]) {
    dispatch!(_ => for i in 0..rows.rows() {
        rows.row_mut(i).iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
    });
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
    fn new(Factors { loadings, noise }: &Factors, columns: &[usize]) -> Result<Self> {
        let count = loadings.rows();
        let (cols, inverse_noise) = (columns.len(), Vec::from_iter(columns.iter().map(|&j| 1.0 / noise[j])));
        let mut basis = Matrix::zeros(count, cols + count)?;
        for i in 0..count {
            let row = loadings.row(i);
            let loadings = columns.iter().zip(&inverse_noise).map(|(&j, inverse)| row[j] * inverse);
            basis.row_mut(i).iter_mut().zip(loadings).for_each(|(out, loading)| *out = loading);
            basis[(i, cols + i)] = 1.0;
        }
        orthonormalize(basis.view_mut(), 0, &mut random_rows(0, |_| false))?;
        Ok(Self::of(basis, inverse_noise, columns.iter().map(|&j| noise[j])))
    }

    fn of(basis: Matrix, inverse_noise: Vec<f64>, noise: impl Iterator<Item = f64>) -> Self {
        let mut gains = vec![0.0; inverse_noise.len()];
        level1::add_squares(&mut gains, basis.view().cols(0..inverse_noise.len()));
        gains.iter_mut().zip(noise).for_each(|(gain, noise)| *gain = noise / (1.0 - *gain).max(LEAST_NOISE));
        Self { basis, inverse_noise, gains }
    }

    /// This predictor of all columns, for rows that hold 0 in these `gaps`. `None` if a new one would serve better.
    ///
    /// Without its column u, the basis has the Gram matrix I - u uᵀ, so it is multiplied by the inverse root of that.
    fn without(&self, gaps: &[usize], noise: &[f64]) -> Result<Option<Self>> {
        if gaps.len() > GAPS_PER_FACTOR * self.basis.rows() {
            return Ok(None);
        }
        let mut basis = Matrix::of(self.basis.view().cols(0..noise.len()))?;
        let (stride, mut left) = (basis.stride(), 1.0);
        let mut along = vec![0.0; stride];
        for &gap in gaps {
            along.fill(0.0);
            dispatch!(simd => for row in basis.padded().chunks_exact(stride) {
                level1::add_multiple_with(simd, &mut along, row[gap], row);
            });
            let precision = 1.0 - along[gap];
            left *= precision;
            if left * MOST_MAGNIFIED < 1.0 {
                return Ok(None);
            }
            let factor = 1.0 / (precision.sqrt() + precision);
            dispatch!(simd => for row in basis.padded_mut().chunks_exact_mut(stride) {
                level1::add_multiple_with(simd, row, factor * row[gap], &along);
                row[gap] = 0.0;
            });
        }
        Ok(Some(Self::of(basis, self.inverse_noise.clone(), noise.iter().copied())))
    }

    /// The sum of the squared errors in all cells of `rows`.
    fn squared_errors(&self, mut rows: Matrix) -> Result<f64> {
        pool::checkpoint()?;
        scale_columns(&mut rows, &self.inverse_noise);
        let factor = self.basis.view().cols(0..rows.cols());
        let scores = product(rows.view(), factor.t())?;
        multiply(Target::of(rows.view_mut()), Update::Subtract, scores.view(), factor)?;
        scale_columns(&mut rows, &self.gains);
        Ok((0..rows.rows()).map(|i| level1::squared_norm(rows.row(i))).sum())
    }
}
