//! The noise of a factor model. In column j, a cell of weight w has the variance ψ_j + s_j / w.
//!
//! Without cell weights s is 0, and each column has a ψ of its own. With them, s_j is one number in the units of X, the
//! measurement error at a weight of 1, and ψ is one share of every column's variance: the signal that no factor holds.

use super::super::incomplete::{Incomplete, Tile};
use super::super::normal::NOISE_FLOOR;
use super::super::survey::Survey;
use super::super::working::Working;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::simd::dispatch;

/// The prior that draws each ψ toward their common level weighs as much as this many cells. It keeps a column whose
/// variance lies in few cells from being fitted exactly.
const PRIOR_CELLS: f64 = 4.0;
/// In a column's mean and variance a weight counts up to this multiple of the column's geometric mean. Otherwise a
/// few nearly exact cells would be the whole column.
const CAP: f64 = 4.0;

#[derive(Debug, Clone)]
pub struct Noise {
    /// ψ. It is 0 for a column that takes no part.
    pub own: Vec<f64>,
    /// It is added to every variance wherever a cell is weighed, and is no part of the result.
    pub ridge: f64,
    pub weighted: Option<Measurement>,
}

/// The part of the noise that cell weights describe. Each column's weights are taken relative to its cap.
#[derive(Debug, Clone)]
pub struct Measurement {
    caps: Vec<f64>,
    /// s, over the cap.
    errors: Vec<f64>,
    /// The largest weight of the table.
    heaviest: f64,
}

/// For each column, the weight up to which a cell counts in its mean and variance. `None` if all above 0 are equal.
pub fn weight_caps(data: &Incomplete) -> Option<Vec<f64>> {
    let (weights, cols) = (data.cell_weights?, data.table.shape().1.max(1));
    let heaviest = level1::largest(weights);
    if weights.iter().all(|&weight| weight == 0.0 || weight == heaviest) {
        return None;
    }
    let mut logs = vec![(0.0, 0.0); cols];
    for row in weights.chunks(cols) {
        for ((sum, count), weight) in logs.iter_mut().zip(row).filter(|(_, weight)| **weight > 0.0) {
            (*sum, *count) = (*sum + weight.ln(), *count + 1.0);
        }
    }
    Some(logs.iter().map(|(sum, count)| (CAP * (sum / f64::max(*count, 1.0)).exp()).min(heaviest)).collect())
}

impl Noise {
    /// All of each column's variance.
    pub fn of_gaps(table: &Working) -> Self {
        Self { own: table.columns.iter().map(|column| f64::from(column.is_live)).collect(), ridge: 0.0, weighted: None }
    }

    /// The same, and as much again from measurement in the column whose weights say that it has most.
    pub fn of_weights(table: &Working, survey: &Survey, caps: Vec<f64>) -> Self {
        let log_error = |j: usize| {
            let log_unit = 2.0 * f64::from(survey.moments.columns[j].exponent) * std::f64::consts::LN_2;
            -(survey.moments.variance(j).ln() + log_unit + caps[j].ln())
        };
        let (top, mut errors) =
            (table.live.iter().map(|&j| log_error(j)).fold(f64::MIN, f64::max), vec![0.0; caps.len()]);
        table.live.iter().for_each(|&j| errors[j] = (log_error(j) - top).exp() / CAP);
        let heaviest = table.data.cell_weights.map_or(1.0, level1::largest);
        Self { weighted: Some(Measurement { caps, errors, heaviest }), ..Self::of_gaps(table) }
    }

    /// The variance of the table's most exact cell, if it lay in column `j`. The complete table has this much noise.
    pub fn least(&self, j: usize) -> f64 {
        self.own[j] + self.weighted.as_ref().map_or(0.0, |m| m.errors[j] * (m.caps[j] / m.heaviest))
    }

    /// The variance of a usual cell of column `j`.
    pub fn usual(&self, j: usize) -> f64 {
        self.own[j] + self.ridge + self.weighted.as_ref().map_or(0.0, |m| m.errors[j])
    }

    /// The inverse of the variance of each cell of `tile`, or 0 in a gap, and that times the `cells`.
    pub fn weigh(&self, table: &Working, tile: &Tile, cells: View) -> Result<[Matrix; 2]> {
        let ((rows, cols), own) = (cells.shape(), &self.own[tile.cols.clone()]);
        let (mut precisions, mut weighted) = (Matrix::zeros(rows, cols)?, Matrix::zeros(rows, cols)?);
        let mut inverses =
            Vec::from_iter(own.iter().map(|&own| if own > 0.0 { 1.0 / (own + self.ridge) } else { 0.0 }));
        dispatch!(_ => for i in 0..rows {
            if let (Some(measurement), Some(weights)) = (&self.weighted, table.data.weights_of(tile.rows.start + i)) {
                let [weights, caps, errors] = [weights, &measurement.caps, &measurement.errors].map(|all| &all[tile.cols.clone()]);
                for j in 0..cols {
                    let weight = weights[j] / caps[j];
                    inverses[j] = if own[j] > 0.0 { 1.0 / (own[j] + errors[j] / weight) } else { 0.0 };
                }
            }
            let outputs = precisions.row_mut(i).iter_mut().zip(weighted.row_mut(i));
            for ((precision, weighted), (&x, &inverse)) in outputs.zip(cells.row(i).iter().zip(&inverses)) {
                (*precision, *weighted) = if x.is_nan() { (0.0, 0.0) } else { (inverse, inverse * x) };
            }
        });
        Ok([precisions, weighted])
    }

    /// Sets ψ from the mean expected squared residual of each column, drawn toward the harmonic mean of the last ψ.
    pub fn refit_columns(&mut self, table: &Working, residuals: &[f64]) {
        let level = table.live.len() as f64 / table.live.iter().map(|&j| 1.0 / self.own[j]).sum::<f64>();
        let common =
            table.live.iter().map(|&j| residuals[j] / self.own[j]).sum::<f64>() * level / table.live.len() as f64;
        for &j in &table.live {
            let count = table.columns[j].support;
            self.own[j] = ((count * residuals[j] + PRIOR_CELLS * common) / (count + PRIOR_CELLS)).max(NOISE_FLOOR);
        }
    }

    /// Multiplies ψ and s, each by the ratio of the expected squared residuals to the variances where it makes those.
    pub fn refit_parts(&mut self, [own, measured]: [Ratio; 2]) {
        let factor = |ratio: Ratio| if ratio.1 > 0.0 { (ratio.0 / ratio.1).clamp(1e-3, 1e3) } else { 1.0 };
        self.own.iter_mut().filter(|own| **own > 0.0).for_each(|x| *x = (*x * factor(own)).max(NOISE_FLOOR));
        self.weighted.iter_mut().for_each(|measurement| level1::scale(&mut measurement.errors, factor(measured)));
    }
}

/// A numerator and a denominator.
pub type Ratio = (f64, f64);
