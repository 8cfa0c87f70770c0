//! From the expected moments of the working table to a model in the units of the fit.
//!
//! The columns in which nothing was observed are left out of the decomposition, and put back with entries of 0.

use super::choice::COVARIANCE_COLUMNS;
use super::factors::{Expected, Factors, Side};
use super::normal::{NOISE_FLOOR, Normal, reciprocal, scale_columns};
use super::survey::Survey;
use super::working::Working;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::linalg::eigen::choice::Solver;
use crate::linalg::eigen::{Pairs, direct};
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::linalg::sign::EXACT_TIE;
use crate::model::{Dropped, Model, Options, Scale, Solution, Standardization};
use crate::moments::{Extent, Moments, shifted};
use crate::pca::dense;
use crate::runtime::error::require;

/// The floor of the noise leaves up to about this multiple of itself in a direction that has no variance.
const FLOOR_MARGIN: f64 = 4.0;

pub struct Finish<'a> {
    survey: &'a Survey,
    options: &'a Options<'a>,
    /// The columns in which something was observed, and their part of a scale that was given.
    present: Vec<usize>,
    scale: Vec<f64>,
    /// Where the observed cells lie in the frame of a fit of them.
    observed: Placed,
}

/// A cell y of the working table lies at `origins + units * (y - mean)` in the frame of a fit.
#[derive(Default)]
struct Placed {
    origins: Vec<f64>,
    units: Vec<f64>,
    mean: Vec<f64>,
}

impl<'a> Finish<'a> {
    /// Checks the options against the table, before any long work.
    pub fn new(survey: &'a Survey, options: &'a Options<'a>) -> Result<Self> {
        let (cols, given) = (survey.is_absent.len(), options.scale.given());
        let count = given.map_or(cols, <[f64]>::len);
        require!(count == cols, "scale has {count} values, but X has {cols} columns. Pass one for each.");
        let present = Vec::from_iter((0..cols).filter(|&j| !survey.is_absent[j]));
        let scale = given.map_or_else(Vec::new, |all| present.iter().map(|&j| all[j]).collect());
        let mut finish = Self { survey, options, present, scale, observed: Placed::default() };
        finish.observed = finish.standardize(&vec![0.0; cols], &vec![1.0; cols])?.2;
        Ok(finish)
    }

    /// The side whose lines' products are summed.
    ///
    /// The expected covariance puts what is unknown of a column on that column's own direction. In a wide table that is
    /// lost among the columns, whereas it adds to every eigenvalue of the complete table, as it does in the expected Gram
    /// matrix. But where a few columns hold most of the variance, their own directions are the components.
    pub fn side(&self, table: &Working) -> Side {
        let (rows, cols) = table.shape();
        let top = level1::largest(&self.observed.units);
        let variances = Vec::from_iter(self.observed.units.iter().map(|unit| (unit * reciprocal(top)).powi(2)));
        let effective_cols = level1::sum(&variances).powi(2) / level1::squared_norm(&variances);
        if cols > rows && (effective_cols > table.size || cols > COVARIANCE_COLUMNS) {
            Side::Columns
        } else {
            Side::Rows
        }
    }

    fn options(&self) -> Options<'_> {
        Options { scale: self.options.scale.with(&self.scale), ..*self.options }
    }

    /// The deviation of the observed cells of column `j`, in the units of its moments.
    fn deviation(&self, j: usize) -> f64 {
        self.survey.moments.variance(j).sqrt()
    }

    /// The moments of the present columns and their frame, if the working table has this `mean` and these `variances`.
    fn standardize(&self, mean: &[f64], variances: &[f64]) -> Result<(Moments, Standardization, Placed)> {
        let (observed, cols) = (&self.survey.moments, mean.len());
        let mut columns = Vec::from_iter(self.present.iter().map(|&j| observed.columns[j]));
        columns.iter_mut().zip(&self.present).for_each(|(column, &j)| column.shift(mean[j] * self.deviation(j)));
        let variance = |j: usize| variances[j].max(0.0) * observed.variance(j);
        let products = Matrix::from_fn(1, columns.len(), |_, place| variance(self.present[place]))?;
        let moments = Moments { columns, products, ..*observed };
        let scaling = Standardization::new(&moments, &self.options())?;
        let mut placed = Placed { origins: vec![0.0; cols], units: vec![0.0; cols], mean: mean.to_vec() };
        for ((&j, column), factor) in self.present.iter().zip(&moments.columns).zip(&scaling.inverse_scales) {
            placed.units[j] = self.deviation(j) * factor;
            placed.origins[j] =
                if self.options.center { 0.0 } else { shifted(column.reference, -column.exponent) * factor };
        }
        Ok((moments, scaling, placed))
    }

    pub fn of_covariance(&self, expected: Expected, normal: Normal) -> Result<(Model, Normal)> {
        let (mut moments, _, placed) = self.standardize(&expected.mean, &expected.variances)?;
        let (present, deviations) = (&self.present, Vec::from_iter(self.present.iter().map(|&j| self.deviation(j))));
        let mut products = Matrix::from_rows(present.len(), present.len(), |i, row| {
            (0..i).for_each(|j| row[j] = expected.matrix[(present[i], present[j])] * deviations[i] * deviations[j]);
        })?;
        (0..present.len()).for_each(|i| products[(i, i)] = moments.variance(i));
        drop(expected);
        // What is unknown of the gaps gives variance to more directions than as many complete rows would have.
        moments.tally.rows = moments.tally.rows.max(present.len() as u64 + 1);
        let model = dense::fit_moments(Moments { products, extent: Extent::Full, ..moments }, &self.options())?;
        self.conclude(model, &placed, normal, 1.0)
    }

    pub fn of_factors(&self, mut factors: Factors, table: &Working, normal: Normal) -> Result<(Model, Normal)> {
        let Placed { origins, units, .. } = &self.observed;
        let is_standardized = self.options.scale.has_deviations();
        let placement = |j: usize, variance: f64| match units[j] > 0.0 {
            true => {
                (origins[j] / units[j], units[j] * units[j] * if is_standardized { reciprocal(variance) } else { 1.0 })
            }
            false => (origins[j], 1.0),
        };
        let expected = factors.expected(table, &placement)?;
        if factors.side == Side::Rows {
            return self.of_covariance(expected, normal);
        }
        let (_, scaling, placed) = self.standardize(&expected.mean, &expected.variances)?;
        let Pairs { mut values, mut vectors } = self.gram_pairs(expected.matrix, table.masses, &scaling)?;
        let kept = self.options.keep.resolve(&values, scaling.sample.dimensions);

        // A component lies along the rows, combined by an eigenvector of their Gram matrix.
        let count = values.partition_point(|&value| value > 0.0).min(kept);
        vectors.truncate(count.max(1));
        scale_columns(&mut vectors, &Vec::from_iter(table.masses.iter().map(|mass| mass.sqrt())));
        let (combined, mut components) =
            (factors.combine_rows(table, vectors.view())?, Matrix::zeros(kept, self.present.len())?);
        for r in 0..count {
            let total = level1::sum(vectors.row(r));
            for (entry, &j) in components.row_mut(r).iter_mut().zip(&self.present) {
                *entry = placed.units[j] * (combined[(r, j)] - total * placed.mean[j]) + total * placed.origins[j];
            }
        }
        orthonormalize(components.view_mut(), 0, &mut random_rows(0, |_| false))?;
        values.resize(values.len().max(kept), 0.0);
        let dropped = Some(Dropped::Known(values.split_off(kept)));
        let pairs = Pairs { values, vectors: components };
        let solution = Solution { pairs, kept, dropped, residual: None, solver: Solver::Eigh.name(), tie: EXACT_TIE };
        self.conclude(Model::finish(scaling, solution)?, &placed, normal, self.present.len() as f64 / table.size)
    }

    /// The eigenpairs of the lower triangle `gram` once it is centred and weighted, in the frame of `scaling`.
    fn gram_pairs(&self, mut gram: Matrix, masses: &[f64], scaling: &Standardization) -> Result<Pairs> {
        gram.mirror();
        let means =
            Vec::from_iter((0..gram.rows()).map(|i| f64::from(self.options.center) * level1::dot(gram.row(i), masses)));
        let (size, total) = (gram.rows(), level1::dot(&means, masses));
        let entry =
            |i: usize, j: usize| (gram[(i, j)] - (means[i] + means[j]) + total) * (masses[i] * masses[j]).sqrt();
        let gram = Matrix::from_fn(size, size, entry)?;
        let (mut pairs, unit) = (direct::solve(&gram)?, scaling.trace() * reciprocal(level1::sum(&gram.diagonal())));
        let error = direct::error(size, pairs.values[0]);
        pairs.values.iter_mut().for_each(|value| *value = if *value > error { *value * unit } else { 0.0 });
        pairs.values.iter_mut().skip(scaling.rank_bound()).for_each(|value| *value = 0.0);
        Ok(pairs)
    }

    /// Puts back the absent columns, and moves `normal` into the frame. A direction has the noise of `columns` columns.
    fn conclude(&self, mut model: Model, placed: &Placed, mut normal: Normal, columns: f64) -> Result<(Model, Normal)> {
        let cols = placed.units.len();
        let widened = |values: &[f64], absent: f64| {
            let mut all = vec![absent; cols];
            self.present.iter().zip(values).for_each(|(&j, &value)| all[j] = value);
            all
        };
        if self.present.len() < cols {
            let (frame, components) = (&mut model.frame, &model.components);
            (frame.reference, frame.remainder) = (widened(&frame.reference, 0.0), widened(&frame.remainder, 0.0));
            (frame.scale, model.variances) = (widened(&frame.scale, 1.0), widened(&model.variances, 0.0));
            if let Scale::By(given) = self.options.scale {
                frame.scale.copy_from_slice(given);
            }
            let fill = |r: usize, row: &mut [f64]| row.copy_from_slice(&widened(components.row(r), 0.0));
            model.components = Matrix::from_rows(components.rows(), cols, fill)?;
        }
        clear_floor(&mut model, &placed.units, columns.max(1.0));
        scale_columns(&mut normal.loadings, &placed.units);
        for j in 0..cols {
            let mean = placed.origins[j] + placed.units[j] * (normal.mean[j] - placed.mean[j]);
            normal.mean[j] = if self.survey.is_absent[j] { f64::NAN } else { mean };
            normal.noise[j] *= placed.units[j];
        }
        Ok((model, normal))
    }
}

/// Zeroes the variance that the floor of the noise accounts for, so that data of an exact rank keeps that rank.
fn clear_floor(model: &mut Model, deviations: &[f64], columns: f64) {
    let (kept, floor) = (model.eigenvalues.len(), FLOOR_MARGIN * NOISE_FLOOR);
    let variances = Vec::from_iter(deviations.iter().map(|deviation| deviation * deviation));
    let along = Vec::from_iter((0..kept).map(|r| level1::weighted_squares(model.components.row(r), &variances)));
    // Where the columns' sizes differ widely, this difference cancels, and nothing is cleared.
    let outside = level1::sum(&variances) * (1.0 - 1e-12) - level1::sum(&along);
    if model.residual_variance > floor * outside.max(0.0) {
        return;
    }
    let rank = (0..kept).rfind(|&r| model.eigenvalues[r] > floor * columns * along[r]).map_or(0, |r| r + 1);
    if rank < kept || model.residual_variance > 0.0 {
        model.eigenvalues[rank..].fill(0.0);
        let estimated = model.estimate.as_mut().map(|estimate| &mut estimate.spectrum);
        model.spectrum.iter_mut().chain(estimated).for_each(|all| all[rank..].fill(0.0));
        (model.residual_variance, model.total_variance) = (0.0, model.eigenvalues.iter().sum());
    }
}
