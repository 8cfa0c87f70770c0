//! One fit with a weight for each pair of rows.

use libm::scalbn;

use super::{PairWeights, Scatter, Task, Terms};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, ColumnMap};
use crate::kernel::data::table::Table;
use crate::linalg::eigen::choice;
use crate::model::{Frame, Kind, Model, Options, Sample, Scale, Standardization};
use crate::moments::{Precision, Weighting};
use crate::pca::dense::rows::RowOperator;
use crate::pca::dense::solve::Request;
use crate::pca::dense::{Rows, decompose};
use crate::pca::pairwise;
use crate::runtime::cost::matrix_nanos;

/// A score is rounded by about this share of the terms that cancel in it.
const SCORE_ROUNDING: f64 = 16.0 * f64::EPSILON;

/// The components that keep the weighted pairs of rows furthest apart. `center` and `ddof` do not apply.
///
/// The mean and the scale are the ordinary ones.
pub fn fit_pairwise(table: Table, weights: PairWeights, options: &Options) -> Result<Model> {
    let (rows, cols) = table.shape();
    let options = &Options { center: true, ddof: 0.0, ..*options };
    let solve = if choice::is_wide(rows, cols) { fit_wide } else { fit_tall };
    let (model, Standardization { frame, sample, .. }) = solve(table, weights, options)?;
    let frame = Frame { exponent: model.frame.exponent, ..frame };
    Ok(Model { kind: Kind::Pairwise, frame, sample: Sample { effective_size: f64::NAN, ..sample }, ..model })
}

/// Returns the model, and the ordinary standardization.
fn fit_tall(table: Table, weights: PairWeights, options: &Options) -> Result<(Model, Standardization)> {
    let cols = table.shape().1;
    let plan = choice::plan(options.solver, cols, cols, options.keep.count(), None)?;
    let scatter = Scatter::new(table, weights, options)?;
    let (moments, ordinary) = (scatter.moments()?, &scatter.ordinary.scaling);
    let mut scaling = Standardization::new(&moments, &Options { scale: Scale::By(&ordinary.frame.scale), ..*options })?;
    let to_frame = |j: usize| {
        if scaling.variances[j] > 0.0 { scaling.variances[j].sqrt() / moments.variance(j).sqrt() } else { 0.0 }
    };
    let inverse_scales: Vec<f64> = (0..cols).map(to_frame).collect();
    for ((rounding, cancelled), inverse_scale) in
        scaling.rounding.iter_mut().zip(scatter.cancelled()).zip(&inverse_scales)
    {
        *rounding += SCORE_ROUNDING * cancelled * inverse_scale;
    }
    let factor = scatter.share().sqrt();
    let affine = Affine::new(cols, |j| ColumnMap {
        reference: 0.0,
        remainder: 0.0,
        factor: 1.0,
        inverse_scale: inverse_scales[j] * factor,
    })?;
    let matrix = scaling.matrix(moments);
    let rows = PairTerms { terms: &*scatter.terms, affine, size: cols };
    let rows = Some(RowOperator { rows: &rows, scaling: &scaling, wide: None });
    let solution = Request { options, plan, scaling: &scaling, rows }.solve_matrix(&matrix, Precision::Double)?;
    Ok((Model::finish(scaling, solution)?, scatter.ordinary.scaling))
}

fn fit_wide(table: Table, weights: PairWeights, options: &Options) -> Result<(Model, Standardization)> {
    let (ordinary, rows) = pairwise::equivalent_rows(table, weights, options)?;
    let (columns, Standardization { frame, precision, .. }) = (ordinary.columns(), &ordinary.scaling);
    let scale: Vec<f64> =
        frame.scale.iter().zip(&columns).map(|(&scale, column)| scalbn(scale, -column.exponent)).collect();
    let options = Options { scale: Scale::By(&scale), ..*options };
    let (mut scaling, solution) = decompose(&Table::of(rows.view()), Weighting::default(), &options)?;
    // The rounding that counts is that of the user's cells, not of the rows that stand for them.
    for (j, column) in columns.iter().enumerate().filter(|&(j, _)| scaling.variances[j] > 0.0) {
        let mean = scalbn(column.reference.abs() / frame.scale[j], -scaling.frame.exponent);
        scaling.rounding[j] = column.rounding * mean + (column.rounding + SCORE_ROUNDING) * scaling.variances[j].sqrt();
    }
    scaling.precision = *precision;
    Ok((Model::finish(scaling, solution)?, ordinary.scaling))
}

/// The terms of the sum, on which eigenvalues that are too small for the matrix are measured.
struct PairTerms<'a> {
    terms: &'a dyn Terms,
    affine: Affine<f64>,
    size: usize,
}

impl Rows for PairTerms<'_> {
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
