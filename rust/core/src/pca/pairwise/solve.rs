//! One fit with a weight for each pair of rows.

use libm::scalbn;

use super::{PairWeights, Scatter, Task, Terms};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, ColumnMap};
use crate::kernel::data::table::Table;
use crate::linalg::eigen::choice;
use crate::linalg::eigen::iterative::operator::matrix_nanos;
use crate::model::{Frame, Model, Options, Profile, Sample, Scale};
use crate::moments::{Precision, Weighting};
use crate::pca::dense::rows::Profiled;
use crate::pca::dense::solve::Request;
use crate::pca::dense::{ALWAYS_TALL, Rows, decompose};
use crate::pca::pairwise;

/// A score is rounded by about this share of the terms that cancel in it.
const SCORE_ROUNDING: f64 = 16.0 * f64::EPSILON;

/// The components that keep the weighted pairs of rows furthest apart. `center` and `ddof` do not apply.
///
/// The mean and the scale are the ordinary ones. The effective size is NaN, which marks the model as pairwise.
pub fn fit_pairwise(table: Table, weights: PairWeights, options: &Options) -> Result<Model> {
    let (rows, cols) = table.shape();
    let options = &Options { center: true, ddof: 0.0, ..*options };
    let solve = if cols > rows.max(ALWAYS_TALL) { fit_wide } else { fit_tall };
    let (model, Profile { frame, sample, .. }) = solve(table, weights, options)?;
    let frame = Frame { exponent: model.frame.exponent, ..frame };
    Ok(Model { frame, sample: Sample { effective_size: f64::NAN, ..sample }, ..model })
}

/// Returns the model, and the ordinary profile.
fn fit_tall(table: Table, weights: PairWeights, options: &Options) -> Result<(Model, Profile)> {
    let cols = table.shape().1;
    let plan = choice::plan(options.solver, cols, cols, options.keep.count(), None)?;
    let scatter = Scatter::new(table, weights, options)?;
    let (moments, ordinary) = (scatter.moments()?, &scatter.ordinary.profile);
    let mut profile = Profile::new(&moments, &Options { scale: Scale::By(&ordinary.frame.scale), ..*options })?;
    let gain = |j: usize| {
        if profile.variances[j] > 0.0 { profile.variances[j].sqrt() / moments.variance(j).sqrt() } else { 0.0 }
    };
    let gains: Vec<f64> = (0..cols).map(gain).collect();
    for ((rounding, cancelled), gain) in profile.rounding.iter_mut().zip(scatter.cancelled()).zip(&gains) {
        *rounding += SCORE_ROUNDING * cancelled * gain;
    }
    let root = scatter.share().sqrt();
    let affine =
        Affine::new(cols, |j| ColumnMap { reference: 0.0, remainder: 0.0, factor: 1.0, gain: gains[j] * root })?;
    let matrix = profile.matrix(moments);
    let rows = Summed { terms: &*scatter.terms, affine, size: cols };
    let rows = Some(Profiled { rows: &rows, profile: &profile, wide: None });
    let solution = Request { options, plan, profile: &profile, rows }.solve_matrix(&matrix, Precision::Double)?;
    Ok((Model::finish(profile, solution)?, scatter.ordinary.profile))
}

fn fit_wide(table: Table, weights: PairWeights, options: &Options) -> Result<(Model, Profile)> {
    let (ordinary, rows) = pairwise::equivalent_rows(table, weights, options)?;
    let (columns, Profile { frame, precision, .. }) = (ordinary.columns(), &ordinary.profile);
    let scale: Vec<f64> =
        frame.scale.iter().zip(&columns).map(|(&scale, column)| scalbn(scale, -column.exponent)).collect();
    let options = Options { scale: Scale::By(&scale), ..*options };
    let (mut profile, solution) = decompose(&Table::of(rows.view()), Weighting::default(), &options)?;
    // The rounding that counts is that of the user's cells, not of the rows that stand for them.
    for (j, column) in columns.iter().enumerate().filter(|&(j, _)| profile.variances[j] > 0.0) {
        let mean = scalbn(column.reference.abs() / frame.scale[j], -profile.frame.exponent);
        profile.rounding[j] = column.rounding * mean + (column.rounding + SCORE_ROUNDING) * profile.variances[j].sqrt();
    }
    profile.precision = *precision;
    Ok((Model::finish(profile, solution)?, ordinary.profile))
}

/// The terms of the sum, on which eigenvalues that are too small for the matrix are measured.
struct Summed<'a> {
    terms: &'a dyn Terms,
    affine: Affine<f64>,
    size: usize,
}

impl Rows for Summed<'_> {
    fn apply(&self, vectors: View) -> Result<Matrix> {
        self.terms.total(Task::Apply(&self.affine, vectors))
    }

    fn nanos(&self, count: usize) -> f64 {
        matrix_nanos(self.size, count)
    }

    fn matrix(&self, _: Precision) -> Result<Matrix> {
        self.apply(Matrix::identity(self.size)?.view())
    }

    fn residual(&self, vectors: &Matrix) -> Result<f64> {
        Ok(self.terms.total(Task::Residual(&self.affine, vectors))?[(0, 0)])
    }

    fn combine(&self, _: View) -> Result<Matrix> {
        unreachable!("only the Gram matrix is mapped back, and wide pairs are fitted as plain rows")
    }
}
