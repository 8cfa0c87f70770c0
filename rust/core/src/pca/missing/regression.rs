//! The regression of some late columns on earlier ones, from the covariances in the rows that have both.
//!
//! With few rows it is Bayesian, and a late column is taken to be like the earlier ones: their regressions on each other
//! give the prior of its slopes, and of its odds of signal to noise. The result is the posterior mean over those odds.

use super::normal::{NOISE_FLOOR, reciprocal, scale_columns};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::linalg::cholesky::cholesky;
use crate::linalg::eigen::{Pairs, direct};
use crate::linalg::orthonormalize::inverse_factor;

/// The odds that are weighed have these logarithms: from a column that is noise to one that is exact to the floor.
const LEAST_LOG_ODDS: f64 = -5.5;
const LOG_ODDS_STEP: f64 = 1.1;
const ODDS: usize = 27;
/// This share of each prior is vague, so that the data can overrule the earlier columns.
const VAGUE: f64 = 0.1;
/// The least deviation of the logarithm of the odds in the rest of their prior: a factor of five.
const LOG_ODDS_DEVIATION: f64 = 1.6;
/// An earlier column counts as having at least these odds.
const LEAST_OWN_ODDS: f64 = 0.01;
/// The product of this many shrinking factors cannot underflow.
const FACTOR_RUN: usize = 12;

/// What is known of a regression. Each column has a variance of about 1.
pub struct Sample<'a> {
    /// The covariance of the earlier columns and then the late ones, in the rows that have both.
    pub products: View<'a>,
    /// The effective number of those rows, and their share of the table's weight.
    pub rows: f64,
    pub share: f64,
    /// The covariance of the earlier columns in the whole table, and the rows that it rests on.
    pub known: View<'a>,
    pub known_rows: f64,
    /// Their mean in the whole table, less that in these rows.
    pub shift: Vec<f64>,
}

/// Each matrix has a row for each late column.
pub struct Regression {
    pub slopes: Matrix,
    /// In the sample, the covariances of the residuals with the earlier columns, and with each other.
    pub leftover: Matrix,
    pub residuals: Matrix,
    /// What the residuals of the other rows add to the covariance of the table.
    pub unknown: Matrix,
    /// The largest ridge that would shrink a column's slopes about as much, as a share of the variance.
    pub ridge: f64,
}

impl Sample<'_> {
    /// The covariances of the earlier columns, those of the late ones with them, and those of the late ones.
    fn blocks(&self) -> [View<'_>; 3] {
        let (early, late) = (0..self.shift.len(), self.shift.len()..self.products.shape().0);
        [(&early, &early), (&late, &early), (&late, &late)].map(|(a, b)| self.products.rows(a.clone()).cols(b.clone()))
    }
}

impl Regression {
    /// By least squares.
    pub fn plain(sample: &Sample) -> Result<Self> {
        let [early, across, _] = sample.blocks();
        let root = inverse_root(early, NOISE_FLOOR)?;
        Self::of_slopes(sample, product(product(across, root.view().t())?.view(), root.view())?)
    }

    /// The residuals of the other rows are taken to be like those of the sample.
    fn of_slopes(sample: &Sample, slopes: Matrix) -> Result<Self> {
        let ([early, across, late], (count, known)) = (sample.blocks(), slopes.view().shape());
        let fitted = product(slopes.view(), early)?;
        let leftover = Matrix::from_fn(count, known, |r, j| across.at(r, j) - fitted[(r, j)])?;
        let explained = |r, c| level1::dot(slopes.row(r), across.row(c)) + level1::dot(leftover.row(r), slopes.row(c));
        let residuals = Matrix::from_fn(count, count, |r, c| late.at(r, c) - explained(r, c))?;
        let unknown = Matrix::from_fn(count, count, |r, c| (1.0 - sample.share) * residuals[(r, c)])?;
        Ok(Self { slopes, leftover, residuals, unknown, ridge: 0.0 })
    }

    /// The posterior mean. The prior that a late column has a variance of 1 weighs as much as `prior_cells` cells.
    pub fn shrunk(sample: &Sample, prior_cells: f64) -> Result<Self> {
        let ([early, across, late], rows, known) = (sample.blocks(), sample.rows, sample.shift.len());
        // Along these directions the slopes are independent, with the odds times the noise for their prior variance.
        let root = root_of_slope_prior(sample)?;
        let Pairs { mut values, vectors } =
            direct::solve(&product(product(root.view(), early)?.view(), root.view().t())?)?;
        values.iter_mut().for_each(|value| *value = value.max(0.0));
        let directions = product(vectors.view(), root.view())?;
        let (mut along, images) = (product(across, directions.view().t())?, product(directions.view(), sample.known)?);
        // The mean square of the other rows along each, about the sample's mean, times their share of the weight.
        let outside = Vec::from_iter((0..known).map(|i| {
            let all =
                level1::dot(images.row(i), directions.row(i)) + level1::dot(directions.row(i), &sample.shift).powi(2);
            (all - sample.share * values[i]).max(0.0)
        }));

        // For each of the odds, a slope is its covariance times a gain.
        let (odds, prior) = (std::array::from_fn::<_, ODDS, _>(|g| log_odds(g).exp()), odds_prior(sample)?);
        let gains = Matrix::from_fn(ODDS, known, |g, i| 1.0 / (values[i] + 1.0 / (rows * odds[g])))?;
        let evidence = std::array::from_fn::<_, ODDS, _>(|g| {
            let run = |gains: &[f64]| gains.iter().map(|gain| gain / (rows * odds[g])).product::<f64>().ln();
            prior[g].ln()
                + 0.5 * (gains.row(g).chunks(FACTOR_RUN).map(run).sum::<f64>() - prior_cells * odds[g].ln_1p())
        });
        let (count, freedom) = (along.rows(), rows - 1.0 + prior_cells);
        let (mut variances, mut spent, mut ridge) = (vec![0.0; count], 0.0, 0.0_f64);
        for r in 0..count {
            let noise = std::array::from_fn::<_, ODDS, _>(|g| {
                let left = (late.at(r, r) - level1::weighted_squares(along.row(r), gains.row(g))).max(0.0);
                (rows * left + prior_cells / (1.0 + odds[g])) / freedom
            });
            let chances = normalized(std::array::from_fn(|g| evidence[g] - 0.5 * freedom * noise[g].ln()));
            let (mut gain, mut usual) = (vec![0.0; known], 0.0);
            for (g, chance) in chances.into_iter().enumerate() {
                level1::add_multiple(&mut gain, chance, gains.row(g));
                variances[r] += chance * noise[g] * (1.0 - sample.share + level1::dot(gains.row(g), &outside) / rows);
                usual += chance * log_odds(g);
            }
            along.row_mut(r).iter_mut().zip(&gain).for_each(|(x, gain)| *x *= gain);
            spent += level1::dot(&gain, &values) / count as f64;
            ridge = ridge.max(known as f64 / (rows * usual.exp()));
        }
        let regression = Self::of_slopes(sample, product(along.view(), directions.view())?)?;
        let mut unknown = shrunk_correlations(&regression.residuals, rows - 1.0 - spent)?;
        let deviations = Vec::from_iter(variances.iter().map(|variance| variance.max(0.0).sqrt()));
        scale_columns(&mut unknown, &deviations);
        (0..count).for_each(|r| level1::scale(unknown.row_mut(r), deviations[r]));
        Ok(Self { unknown, ridge: ridge.min(1.0), ..regression })
    }
}

fn log_odds(index: usize) -> f64 {
    LEAST_LOG_ODDS + LOG_ODDS_STEP * index as f64
}

/// The chances that have these logarithms, apart from a constant.
fn normalized(logarithms: [f64; ODDS]) -> [f64; ODDS] {
    let top = logarithms.into_iter().fold(f64::MIN, f64::max);
    let weights = logarithms.map(|x| (x - top).exp());
    let total: f64 = weights.iter().sum();
    weights.map(|weight| weight / total)
}

/// An R such that Rᵀ R is the inverse of `covariance`, once this share of each variance, or of 1, is added to it.
fn inverse_root(covariance: View, ridge: f64) -> Result<Matrix> {
    let mut matrix = Matrix::of(covariance)?;
    (0..matrix.rows()).for_each(|i| matrix[(i, i)] += ridge * matrix[(i, i)].max(1.0));
    Ok(inverse_factor(&matrix)?.0)
}

/// An R such that Rᵀ R is the prior covariance of slopes that predict a variance of 1.
///
/// It is the mean outer product of the slopes by which the other earlier columns predict each one.
fn root_of_slope_prior(sample: &Sample) -> Result<Matrix> {
    let (known, size) = (sample.known, sample.shift.len());
    let root = inverse_root(known, size as f64 / sample.known_rows)?;
    let inverse = product(root.view().t(), root.view())?;
    let slopes = Matrix::from_fn(size, size, |i, j| if i == j { 0.0 } else { inverse[(i, j)] / inverse[(i, i)] })?;
    let mut prior = product(slopes.view().t(), slopes.view())?;
    let predicted: f64 = (0..size).map(|i| level1::dot(prior.row(i), known.row(i))).sum();
    let like = if predicted > NOISE_FLOOR { 1.0 - VAGUE } else { 0.0 };
    for i in 0..size {
        level1::scale(prior.row_mut(i), like * reciprocal(predicted));
        prior[(i, i)] += (1.0 - like) / (size as f64 * known.at(i, i).max(NOISE_FLOOR));
    }
    cholesky(&mut prior, 0.0)?;
    (0..size).for_each(|i| prior.row_mut(i)[..i].fill(0.0));
    Ok(prior)
}

/// The prior chance of each of the odds. It is mostly log-normal, like those of the earlier columns given each other.
fn odds_prior(sample: &Sample) -> Result<[f64; ODDS]> {
    let (size, rows) = (sample.shift.len(), sample.known_rows);
    let mut precisions = vec![0.0; size];
    level1::add_squares(&mut precisions, inverse_root(sample.known, NOISE_FLOOR)?.view());
    let unbiased = (rows - size as f64) / (rows - 1.0);
    let own = |j: usize| (precisions[j] * sample.known.at(j, j) * unbiased - 1.0).max(LEAST_OWN_ODDS).ln();
    let logarithms = Vec::from_iter((0..size).map(own));
    let mean = level1::sum(&logarithms) / size as f64;
    let variance =
        logarithms.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / size as f64 + LOG_ODDS_DEVIATION.powi(2);
    let like = normalized(std::array::from_fn(|g| -0.5 * (log_odds(g) - mean).powi(2) / variance));
    // The explained share of the variance has the distribution Beta(1, 1/2).
    let vague = normalized(std::array::from_fn(|g| log_odds(g) - 1.5 * log_odds(g).exp().ln_1p()));
    Ok(std::array::from_fn(|g| (1.0 - VAGUE) * like[g] + VAGUE * vague[g]))
}

/// The correlations of a `covariance`, drawn toward 0 as far as sampling with this `freedom` explains them.
fn shrunk_correlations(covariance: &Matrix, freedom: f64) -> Result<Matrix> {
    let size = covariance.rows();
    let inverses = Vec::from_iter(covariance.diagonal().iter().map(|variance| reciprocal(variance.max(0.0).sqrt())));
    let correlation = |i: usize, j: usize| (covariance[(i, j)] * inverses[i] * inverses[j]).clamp(-1.0, 1.0);
    let pairs = || (0..size).flat_map(|i| (0..i).map(move |j| correlation(i, j)));
    // Fisher's z of a correlation has a sampling variance of one over the freedom less 2.
    let (noise, spread) =
        pairs().fold((0.0, 0.0), |(noise, spread), r| (noise + 1.0 - r * r, spread + r.atanh().powi(2)));
    let kept = if freedom > 2.0 { (1.0 - noise / ((freedom - 2.0) * spread)).max(0.0) } else { 0.0 };
    Matrix::from_fn(size, size, |i, j| if i == j { 1.0 } else { kept * correlation(i, j) })
}
