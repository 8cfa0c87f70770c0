//! The second half of an EM step: the model that suits the expected moments best.

use super::expect::{Covariance, Expected};
use super::normal::{Normal, floored, is_live, reciprocal};
use crate::Result;
use crate::eigen::Pairs;
use crate::eigen::direct::{self, Reduced};
use crate::eigen::orthogonal::{orthonormalize, random_rows};
use crate::kernel::matrix::Matrix;
use crate::kernel::product::product;
use crate::kernel::vector;

/// A component keeps at least this share of the noise's variance, so that it can grow again.
const LEAST_SIGNAL: f64 = 1e-8;

/// What the iteration estimates. Column j has noise of the deviation `level * scales[j]`, unless that is below its floor.
pub struct Estimate {
    pub mean: Vec<f64>,
    /// Rows of about ascending length.
    pub loadings: Matrix,
    pub level: f64,
    pub scales: Vec<f64>,
    /// Whether the loadings come from a step, and are not those of the start.
    is_fitted: bool,
}

/// What stays the same through the iteration.
pub struct Problem<'a> {
    /// Of each column's observed cells.
    pub variances: &'a [f64],
    /// Whether the noise is the same share of each column's variance, and not the same amount.
    pub standardized: bool,
}

impl Problem<'_> {
    /// Independent columns, with a trace of random components to start from.
    pub fn start(&self, rank: usize, seed: u64) -> Result<Estimate> {
        let (cols, mut draw) = (self.variances.len(), random_rows(seed, |_| false));
        let scales: Vec<f64> = self.variances.iter().map(|variance| variance.sqrt()).collect();
        let mut loadings = Matrix::zeros(rank, cols)?;
        for r in 0..rank {
            draw(loadings.row_mut(r));
            loadings.row_mut(r).iter_mut().zip(&scales).for_each(|(x, scale)| *x *= 1e-12 * scale);
        }
        Ok(Estimate { mean: vec![0.0; cols], loadings, level: 1.0, scales, is_fitted: false })
    }

    pub fn normal<'e>(&self, estimate: &'e Estimate) -> Normal<'e> {
        Normal {
            mean: &estimate.mean,
            loadings: &estimate.loadings,
            noise: self.noise(estimate.level, &estimate.scales),
        }
    }

    fn noise(&self, level: f64, scales: &[f64]) -> Vec<f64> {
        scales.iter().zip(self.variances).map(|(scale, &variance)| floored(level * scale, variance)).collect()
    }

    /// The eigenpairs are taken in units of the last noise. Those are the model's own, but where a floor holds.
    pub fn maximize(&self, last: &Estimate, expected: &Expected) -> Result<Estimate> {
        let (rank, cols) = last.loadings.view().shape();
        let scales = match self.standardized {
            true => expected.variances.iter().map(|variance| variance.max(f64::MIN_POSITIVE).sqrt()).collect(),
            false => vec![1.0; cols],
        };
        let live = || (0..cols).filter(|&j| is_live(self.variances[j]));
        let level = live()
            .map(|j| floored(last.level * last.scales[j], self.variances[j]) / scales[j])
            .fold(f64::MAX, f64::min);
        let noise = self.noise(level, &scales);
        let inverse: Vec<f64> = noise.iter().copied().map(reciprocal).collect();
        let (pairs, dropped) = match &expected.covariance {
            Covariance::Whole(matrix) => {
                let reduced =
                    Reduced::new(&Matrix::from_fn(cols, cols, |i, j| matrix[(i, j)] * inverse[i] * inverse[j])?)?;
                let (pairs, values) = if direct::is_few(rank, cols) {
                    let values = reduced.values()?;
                    (reduced.leading(&values[..rank])?, values)
                } else {
                    let pairs = reduced.all()?;
                    let values = pairs.values.clone();
                    (pairs, values)
                };
                (pairs, values[rank..].iter().sum())
            }
            Covariance::Factor(factor) => {
                let pairs = pairs_of_factor(factor, &inverse)?;
                let trace: f64 = expected.variances.iter().zip(&inverse).map(|(variance, x)| variance * x * x).sum();
                let dropped = trace - pairs.values.iter().sum::<f64>();
                (pairs, dropped)
            }
        };
        let share = (dropped / (live().count() - rank) as f64).max(f64::EPSILON);
        let lengths: Vec<f64> =
            pairs.values.iter().map(|value| (value - share).max(LEAST_SIGNAL * share).sqrt()).collect();

        // Any rotation of the loadings is the same model. The one nearest the last makes the step a smooth function.
        let vectors = pairs.vectors.view().rows(0..rank);
        let before = Matrix::from_fn(rank, cols, |r, j| last.loadings[(r, j)] * inverse[j])?;
        let mut turn = match last.is_fitted {
            true => product(before.view(), vectors.t())?,
            false => Matrix::from_fn(rank, rank, |r, c| f64::from(r + c + 1 == rank))?,
        };
        (0..rank).for_each(|r| turn.row_mut(r).iter_mut().zip(&lengths).for_each(|(x, length)| *x /= length));
        orthonormalize(turn.view_mut(), 0, &mut random_rows(0, |_| false))?;
        (0..rank).for_each(|r| turn.row_mut(r).iter_mut().zip(&lengths).for_each(|(x, length)| *x *= length));
        let mut loadings = product(turn.view(), vectors)?;
        (0..rank).for_each(|r| loadings.row_mut(r).iter_mut().zip(&noise).for_each(|(x, noise)| *x *= noise));
        Ok(Estimate { mean: expected.mean.clone(), loadings, level: level * share.sqrt(), scales, is_fitted: true })
    }
}

/// The eigenpairs of Fᵀ F, once each column of F has been multiplied by its gain.
pub fn pairs_of_factor(factor: &Matrix, gains: &[f64]) -> Result<Pairs> {
    let scaled = Matrix::from_fn(factor.rows(), factor.cols(), |r, j| factor[(r, j)] * gains[j])?;
    let Pairs { values, vectors } = direct::solve(&product(scaled.view(), scaled.view().t())?)?;
    let mut vectors = product(vectors.view(), scaled.view())?;
    orthonormalize(vectors.view_mut(), 0, &mut random_rows(0, |j| gains[j] == 0.0))?;
    Ok(Pairs { values: values.iter().map(|value| value.max(0.0)).collect(), vectors })
}

/// Writes estimates as vectors whose entries are of about size 1, and reads them back.
pub struct Coordinates {
    /// The size of each column, and those of the scales and the level.
    units: Vec<f64>,
    scales: Vec<f64>,
    level: f64,
}

impl Coordinates {
    pub fn new(problem: &Problem, estimate: &Estimate) -> Self {
        let noise = problem.normal(estimate).noise;
        let units: Vec<f64> =
            problem.variances.iter().zip(noise).map(|(variance, noise)| variance.sqrt().hypot(noise)).collect();
        let shares: Vec<f64> =
            estimate.scales.iter().zip(&units).map(|(scale, &unit)| scale * reciprocal(unit)).collect();
        Self { level: 1.0 / vector::largest(&shares), scales: estimate.scales.clone(), units }
    }

    pub fn write(&self, estimate: &Estimate) -> Vec<f64> {
        let lines = (0..estimate.loadings.rows()).map(|r| estimate.loadings.row(r)).chain([&estimate.mean[..]]);
        let mut entries = vec![estimate.level / self.level];
        for (line, units) in
            [(&estimate.scales[..], &self.scales)].into_iter().chain(lines.map(|line| (line, &self.units)))
        {
            entries.extend(line.iter().zip(units).map(|(x, &unit)| x * reciprocal(unit)));
        }
        entries
    }

    pub fn read(&self, entries: &[f64]) -> Result<Estimate> {
        let (cols, lines) = (self.units.len(), Vec::from_iter(entries[1..].chunks(self.units.len())));
        let times = |line: &[f64], units: &[f64]| line.iter().zip(units).map(|(x, unit)| x * unit).collect();
        let loadings = Matrix::from_fn(lines.len() - 2, cols, |r, j| lines[r + 1][j] * self.units[j])?;
        let (scales, mean) = (times(lines[0], &self.scales), times(lines[lines.len() - 1], &self.units));
        Ok(Estimate { mean, loadings, level: entries[0] * self.level, scales, is_fitted: true })
    }
}
