//! Weighted least squares of y on a few scores, with an intercept.
//!
//! The scores are centred and standardised, and the eigenpairs of their correlations solve the normal equations. Those
//! eigenvalues also show whether the scores depend on each other.

use libm::{frexp, scalbn};

use super::rows::TOO_FAR;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::table::Table;
use crate::model::{Keep, Model, Options, Scale};
use crate::moments::Weighting;
use crate::pca::dense;
use crate::runtime::error::require;
use crate::runtime::{memory, pool};
use crate::{Error, Result};

/// Scores whose correlations have an eigenvalue below this are dependent, but for rounding.
const DEPENDENT: f64 = 1e-13;
/// Below this eigenvalue the normal equations lose digits, which solving again for the residuals wins back.
const WELL_CONDITIONED: f64 = 1e-2;
/// Each such solution gains at least three digits, if the scores are not [`DEPENDENT`].
const REFINEMENTS: usize = 3;
/// A score that varies by less than this share of its mean varies only by rounding.
const CONSTANT: f64 = 1e-14;

pub struct Regression {
    /// These two have the intercept first.
    pub coefficients: Vec<f64>,
    pub standard_errors: Vec<f64>,
    pub betas: Vec<f64>,
    pub r2: f64,
    pub f: f64,
    pub residual_error: f64,
}

/// Regresses `y + offset`, which is finite and varies, on the columns of `scores`.
///
/// The `weights` of the rows have the mean 1. The errors are those of a sample of `size` rows, which must exceed the
/// number of coefficients.
pub fn regress(scores: View, y: &[f64], offset: f64, weights: Option<&[f64]>, size: f64) -> Result<Regression> {
    let (count, n) = (scores.shape().1, y.len() as f64);
    let (mut residuals, level, exponent) = centered(y, weights)?;
    let (design, total) = (Design::new(scores, weights)?, level1::squared_norm(&residuals));
    let standard = design.solve(&mut residuals)?;

    let (Model { frame, eigenvalues, components, .. }, root) = (&design.model, &design.root);
    let scaled: Vec<f64> = standard.iter().map(|slope| slope * n.sqrt()).collect();
    let explained: f64 = (0..count).map(|i| eigenvalues[i] * level1::dot(components.row(i), &scaled).powi(2)).sum();
    let unexplained = level1::squared_norm(&residuals);
    let variance = unexplained / (size - count as f64 - 1.0);
    // The variance of each coefficient is `variance` times its entry of `squares`. The scores' scales are divided out
    // only after the root is taken, for their squares could overflow.
    let means: Vec<f64> = frame.reference.iter().zip(&frame.scale).map(|(mean, scale)| mean / scale).collect();
    let mut squares = vec![0.0; count + 1];
    squares[0] = 1.0 / n + (0..count).map(|i| level1::dot(root.row(i), &means).powi(2)).sum::<f64>();
    level1::add_squares(&mut squares[1..], root.view());
    let errors = squares.iter().zip([1.0].iter().chain(&frame.scale));
    let slopes: Vec<f64> = standard.iter().zip(&frame.scale).map(|(slope, scale)| slope / scale).collect();
    let intercept = level + scalbn(offset, -exponent) - level1::dot(&frame.reference, &slopes);
    Ok(Regression {
        coefficients: [intercept].iter().chain(&slopes).map(|&x| scalbn(x, exponent)).collect(),
        standard_errors: errors
            .map(|(square, scale)| scalbn(variance.sqrt() * square.sqrt() / scale, exponent))
            .collect(),
        betas: scaled.iter().map(|x| x / total.sqrt()).collect(),
        r2: explained / (explained + unexplained),
        f: explained / count as f64 / variance,
        residual_error: scalbn((variance * (size / n)).sqrt(), exponent),
    })
}

/// Multiplies each value by the root of its weight, which turns weighted least squares into ordinary ones.
fn weigh(values: &mut [f64], weights: Option<&[f64]>) {
    values.iter_mut().zip(weights.unwrap_or_default()).for_each(|(x, weight)| *x *= weight.sqrt());
}

/// `y` less its mean and weighed, and that mean, both over `2^exponent`, and that exponent.
fn centered(y: &[f64], weights: Option<&[f64]>) -> Result<(Vec<f64>, f64, i32)> {
    let (mut target, mut level, exponent) = (memory::zeros(y.len())?, 0.0, frexp(level1::largest(y)).1);
    // The power of two may not fit in a float, but its halves do.
    let (first, second) = (scalbn(1.0, -exponent / 2), scalbn(1.0, exponent / 2 - exponent));
    target.iter_mut().zip(y).for_each(|(target, y)| *target = y * first * second);
    // The second mean is the rounding error of the first, which a large offset makes as large as the spread.
    for _ in 0..2 {
        let mean =
            weights.map_or_else(|| level1::sum(&target), |weights| level1::dot(&target, weights)) / y.len() as f64;
        target.iter_mut().for_each(|x| *x -= mean);
        level += mean;
    }
    weigh(&mut target, weights);
    Ok((target, level, exponent))
}

/// The standardised and weighed scores S.
struct Design {
    /// A row for each column of S.
    columns: Matrix,
    /// The principal components of the scores' correlations.
    model: Model,
    /// An H for which Hᵀ H is the inverse of Sᵀ S.
    root: Matrix,
}

impl Design {
    fn new(scores: View, weights: Option<&[f64]>) -> Result<Self> {
        let (rows, count) = scores.shape();
        let options = Options { keep: Keep::Count(count), scale: Scale::Deviation, ddof: 0.0, ..Options::default() };
        let model =
            dense::fit(&Table::of(scores), Weighting::new(weights, None, rows)?, &options).map_err(|error| {
                if let Error::NotFinite { .. } = error { Error::Invalid(TOO_FAR.into()) } else { error }
            })?;
        let Model { frame, eigenvalues, components, variances, .. } = &model;
        let varies = |j: usize| variances[j] > 0.0 && frame.scale[j] > CONSTANT * frame.reference[j].abs();
        require!(
            eigenvalues[count - 1] >= DEPENDENT && (0..count).all(varies),
            "On the rows of X some scores are constant or depend on the others, so their coefficients are not \
             determined. Pass more varied rows, or keep fewer components."
        );
        require!((level1::largest(&frame.scale).powi(2) * rows as f64).is_finite(), "{TOO_FAR}");
        let entry = |i: usize, j: usize| components[(i, j)] / (eigenvalues[i] * rows as f64).sqrt();
        let (root, mut columns) = (Matrix::from_fn(count, count, entry)?, Matrix::of(scores.t())?);
        for j in 0..count {
            let (reference, remainder, scale) = (frame.reference[j], frame.remainder[j], frame.scale[j]);
            columns.row_mut(j).iter_mut().for_each(|x| *x = ((*x - reference) - remainder) / scale);
            weigh(columns.row_mut(j), weights);
        }
        Ok(Self { columns, model, root })
    }

    /// The slopes for a centred `target`, which becomes the residuals.
    fn solve(&self, target: &mut [f64]) -> Result<Vec<f64>> {
        let Self { columns, model, root } = self;
        let (count, mut slopes) = (root.rows(), vec![0.0; root.rows()]);
        for _ in 0..if model.eigenvalues[count - 1] > WELL_CONDITIONED { 1 } else { REFINEMENTS } {
            pool::checkpoint()?;
            let products: Vec<f64> = (0..count).map(|j| level1::dot(columns.row(j), target)).collect();
            let mut step = vec![0.0; count];
            (0..count).for_each(|i| level1::add_multiple(&mut step, level1::dot(root.row(i), &products), root.row(i)));
            (0..count).for_each(|j| level1::add_multiple(target, -step[j], columns.row(j)));
            level1::add_multiple(&mut slopes, 1.0, &step);
        }
        Ok(slopes)
    }
}
