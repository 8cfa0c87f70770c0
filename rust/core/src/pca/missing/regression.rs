//! The regression of some late columns on earlier ones, from the covariances in the rows that have both.
//!
//! With few rows it is Bayesian, and a late column is taken to be like the earlier ones: their regressions on each other
//! give the prior of its slopes, and of its odds of signal to noise. The result is the posterior mean over those odds.

use super::normal::{NOISE_FLOOR, reciprocal};
use crate::Result;
use crate::kernel::simd::lanes::{Lanes, list, sum};
use crate::linalg::cholesky::{inverse_factor, lower_factor};
use crate::linalg::dense::Dense;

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
pub struct Sample<'a, M: Dense> {
    /// In the rows that have both: the covariances of the earlier columns, those of the late ones with them, and those
    /// of the late ones.
    pub early: M,
    pub across: M,
    pub late: M,
    /// The effective number of those rows, and their share of the table's weight.
    pub rows: M::Entry,
    pub share: M::Entry,
    /// The covariance of the earlier columns in the whole table, and the rows that it rests on.
    pub known: &'a M,
    pub known_rows: M::Entry,
    /// Their mean in the whole table, less that in these rows.
    pub shift: Vec<M::Entry>,
}

/// Each matrix has a row for each late column.
pub struct Regression<M: Dense> {
    pub slopes: M,
    /// In the sample, the covariances of the residuals with the earlier columns, and with each other.
    pub leftover: M,
    pub residuals: M,
    /// What the residuals of the other rows add to the covariance of the table.
    pub unknown: M,
    /// The largest ridge that would shrink a column's slopes about as much, as a share of the variance.
    pub ridge: M::Entry,
}

impl<M: Dense> Regression<M> {
    /// By least squares.
    #[inline(always)]
    pub fn plain(sample: &Sample<M>) -> Result<Self> {
        let root = inverse_root(&sample.early, sample.rows.splat(NOISE_FLOOR))?;
        Self::of_slopes(sample, sample.across.times_transpose(&root)?.times(&root)?)
    }

    /// The residuals of the other rows are taken to be like those of the sample.
    #[inline(always)]
    fn of_slopes(Sample { early, across, late, share, .. }: &Sample<M>, slopes: M) -> Result<Self> {
        let ((count, known), fitted) = (slopes.shape(), slopes.times_transpose(early)?);
        let leftover = M::tabulate(count, known, |r, j| across[(r, j)] - fitted[(r, j)])?;
        let residuals = M::tabulate(count, count, |r, c| {
            late[(r, c)] - (slopes.row_dot(r, across.row(c)) + leftover.row_dot(r, slopes.row(c)))
        })?;
        let unknown = M::tabulate(count, count, |r, c| (share.splat(1.0) - *share) * residuals[(r, c)])?;
        Ok(Self { slopes, leftover, residuals, unknown, ridge: share.splat(0.0) })
    }

    /// The posterior mean. The prior that a late column has a variance of 1 weighs as much as `prior_cells` cells.
    #[inline(always)]
    pub fn shrunk(sample: &Sample<M>, prior_cells: M::Entry) -> Result<Self> {
        let (&Sample { rows, share, .. }, (count, known)) = (sample, sample.across.shape());
        let (zero, one) = (rows.splat(0.0), rows.splat(1.0));
        // Along these directions the slopes are independent, with the odds times the noise for their prior variance.
        let root = root_of_slope_prior(sample)?;
        let (values, vectors) = root.times_transpose(&sample.early)?.times_transpose(&root)?.eigenpairs()?;
        let (values, directions) = (list(known, |i| values[i].max(zero)), vectors.times(&root)?);
        let (mut along, images) =
            (sample.across.times_transpose(&directions)?, directions.times_transpose(sample.known)?);
        // The mean square of the other rows along each, about the sample's mean, times their share of the weight.
        let outside = list(known, |i| {
            let shift = directions.row_dot(i, &sample.shift);
            (images.row_dot(i, directions.row(i)) + shift * shift - share * values[i]).max(zero)
        });

        // For each of the odds, a slope is its covariance times a gain.
        let (odds, prior) = (list(ODDS, |g| log_odds(g).exp()), odds_prior(sample)?);
        let ridges = list(ODDS, |g| one / (rows * odds[g]));
        let gains = M::tabulate(ODDS, known, |g, i| one / (values[i] + ridges[g]))?;
        let evidence = list(ODDS, |g| {
            let mut twice = zero - prior_cells * odds[g].ln_1p();
            for run in gains.row(g).chunks(FACTOR_RUN) {
                twice = twice + run.iter().fold(one, |product, &gain| product * (gain * ridges[g])).ln();
            }
            prior[g].ln() + twice * 0.5
        });
        let unseen = list(ODDS, |g| one - share + gains.row_dot(g, &outside) / rows);
        let freedom = rows - 1.0 + prior_cells;
        let (mut deviations, mut spent, mut ridge) = (vec![zero; count], zero, zero);
        for r in 0..count {
            let squares = list(known, |i| along[(r, i)] * along[(r, i)]);
            let noise = list(ODDS, |g| {
                let left = (sample.late[(r, r)] - gains.row_dot(g, &squares)).max(zero);
                (rows * left + prior_cells / (1.0 + odds[g])) / freedom
            });
            let chances = normalized(list(ODDS, |g| evidence[g] - freedom * 0.5 * noise[g].ln()));
            let mut gain = vec![zero; known];
            for g in 0..ODDS {
                gains.add_row_to(g, chances[g], &mut gain);
            }
            for (x, &gain) in along.row_mut(r).iter_mut().zip(&gain) {
                *x = *x * gain;
            }
            deviations[r] = sum(zero, ODDS, |g| chances[g] * noise[g] * unseen[g]).max(zero).sqrt();
            spent = spent + sum(zero, known, |i| gain[i] * values[i]) / count as f64;
            ridge = ridge.max(one * known as f64 / (rows * sum(zero, ODDS, |g| chances[g] * log_odds(g)).exp()));
        }
        let regression = Self::of_slopes(sample, along.times(&directions)?)?;
        let correlations = shrunk_correlations(&regression.residuals, rows - 1.0 - spent)?;
        let unknown = M::tabulate(count, count, |r, c| correlations[(r, c)] * deviations[r] * deviations[c])?;
        Ok(Self { unknown, ridge: ridge.min(one), ..regression })
    }
}

fn log_odds(index: usize) -> f64 {
    LEAST_LOG_ODDS + LOG_ODDS_STEP * index as f64
}

/// The chances that have these logarithms, apart from a constant.
#[inline(always)]
fn normalized<L: Lanes>(logarithms: Vec<L>) -> Vec<L> {
    let top = logarithms.iter().fold(logarithms[0], |top, &x| top.max(x));
    let weights = list(
        ODDS,
        #[inline(always)]
        |g| (logarithms[g] - top).exp(),
    );
    let total = sum(top.splat(0.0), ODDS, |g| weights[g]);
    list(ODDS, |g| weights[g] / total)
}

/// An R such that Rᵀ R is the inverse of `covariance`, once this share of each variance, or of 1, is added to it.
#[inline(always)]
fn inverse_root<M: Dense>(covariance: &M, ridge: M::Entry) -> Result<M> {
    let size = covariance.shape().0;
    let mut matrix = M::tabulate(size, size, |i, j| covariance[(i, j)])?;
    for i in 0..size {
        matrix[(i, i)] = matrix[(i, i)] + ridge * matrix[(i, i)].max(ridge.splat(1.0));
    }
    Ok(inverse_factor(&matrix)?.0)
}

/// An R such that Rᵀ R is the prior covariance of slopes that predict a variance of 1.
///
/// It is the mean outer product of the slopes by which the other earlier columns predict each one.
#[inline(always)]
fn root_of_slope_prior<M: Dense>(sample: &Sample<M>) -> Result<M> {
    let (known, size, zero, one) =
        (sample.known, sample.shift.len(), sample.known.number(0.0), sample.known.number(1.0));
    let inverse = inverse_root(known, one * size as f64 / sample.known_rows)?.gram()?;
    let units = list(size, |i| one / inverse[(i, i)]);
    let mut prior = M::tabulate(size, size, |i, j| if i == j { zero } else { inverse[(i, j)] * units[i] })?.gram()?;
    let predicted = sum(zero, size, |i| prior.row_dot(i, known.row(i)));
    let like = (one - VAGUE).select(predicted.above(one * NOISE_FLOOR), zero);
    let factor = like * reciprocal(predicted);
    for i in 0..size {
        for entry in prior.row_mut(i) {
            *entry = *entry * factor;
        }
        prior[(i, i)] = prior[(i, i)] + (one - like) / (known[(i, i)].max(one * NOISE_FLOOR) * size as f64);
    }
    lower_factor(&prior)?.0.transposed()
}

/// The prior chance of each of the odds. It is mostly log-normal, like those of the earlier columns given each other.
#[inline(always)]
fn odds_prior<M: Dense>(sample: &Sample<M>) -> Result<Vec<M::Entry>> {
    let (size, rows, zero) = (sample.shift.len(), sample.known_rows, sample.known.number(0.0));
    let precisions = inverse_root(sample.known, zero + NOISE_FLOOR)?.column_squares();
    let unbiased = (rows - size as f64) / (rows - 1.0);
    let own = list(size, |j| (precisions[j] * sample.known[(j, j)] * unbiased - 1.0).max(zero + LEAST_OWN_ODDS).ln());
    let mean = sum(zero, size, |j| own[j]) / size as f64;
    let variance = sum(zero, size, |j| (own[j] - mean) * (own[j] - mean)) / size as f64 + LOG_ODDS_DEVIATION.powi(2);
    let like = normalized(list(ODDS, |g| (mean - log_odds(g)) * (mean - log_odds(g)) * -0.5 / variance));
    // The explained share of the variance has the distribution Beta(1, 1/2).
    let vague = normalized(list(ODDS, |g| log_odds(g) - 1.5 * log_odds(g).exp().ln_1p()));
    Ok(list(ODDS, |g| like[g] * (1.0 - VAGUE) + VAGUE * vague[g]))
}

/// The correlations of a `covariance`, drawn toward 0 as far as sampling with this `freedom` explains them.
#[inline(always)]
fn shrunk_correlations<M: Dense>(covariance: &M, freedom: M::Entry) -> Result<M> {
    let (size, zero, one) = (covariance.shape().0, freedom.splat(0.0), freedom.splat(1.0));
    // Residuals below the floor of the noise are rounding, and so are their correlations.
    let (inverses, most) =
        (list(size, |i| one / (covariance[(i, i)].max(zero) + NOISE_FLOOR).sqrt()), one - f64::EPSILON);
    let all =
        M::tabulate(size, size, |i, j| (covariance[(i, j)] * inverses[i] * inverses[j]).min(most).max(zero - most))?;
    // Fisher's z of a correlation has a sampling variance of one over the freedom less 2.
    let (mut noise, mut spread) = (zero, zero);
    for i in 0..size {
        for &r in &all.row(i)[..i] {
            let z = ((one + r) / (one - r)).ln() * 0.5;
            (noise, spread) = (noise + (one - r * r), spread + z * z);
        }
    }
    let evidence = (freedom - 2.0) * spread;
    let kept = (one - noise / evidence).select(evidence.above(noise), zero);
    M::tabulate(size, size, |i, j| if i == j { one } else { kept * all[(i, j)] })
}
