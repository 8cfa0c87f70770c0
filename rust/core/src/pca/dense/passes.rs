//! A fit of rows that are never at hand together, but can be read block by block, and again.
//!
//! The first pass sums their moments. Any later one sums [`part`] over the blocks, which gives V Zᵀ Z for some vectors
//! V. With the whole covariance, later passes only measure the eigenvalues that its rounding hides. With its diagonal
//! alone they are the products of an iteration, whose blocks are wide, for a pass costs far more than a vector.

use libm::scalbn;

use super::Data;
use super::rows::{RowOperator, Rows};
use super::solve::Request;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::linalg::eigen::choice::{self, Costs, Plan};
use crate::linalg::eigen::iterative::forecast::Fallback;
use crate::model::{Model, Options, Standardization};
use crate::moments::{Extent, Moments, Precision, Weighting, shifted};
use crate::runtime::memory;
use crate::{Error, Result};

/// A pass counts as so slow that convergence is checked after each.
const PASS_NANOS: f64 = 1e12;
/// A Lanczos block has this many vectors beyond the wanted ones, so that the last of those has a gap to converge by.
const SPARE_VECTORS: usize = 8;
/// Beyond this width the products take longer than reading the rows, and a wider block saves no time.
const WIDEST_BLOCK: usize = 64;
/// The moments of the same rows agree to this share of a deviation, in whatever order and blocks they are summed.
const SAME_MOMENTS: f64 = 1e-10;

/// What a later pass sums, given vectors V as rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sum {
    /// V Zᵀ Z.
    Products,
    /// The squares of Z - Z Vᵀ V, as a matrix of one entry.
    Residual,
}

/// Makes a pass, and returns the sum of [`part`] over all blocks.
pub type Pass<'a> = &'a dyn Fn(Sum, View) -> Result<Matrix>;

/// The principal components of the rows that have these `moments`, of either extent.
pub fn fit(moments: Moments, options: &Options, pass: Pass) -> Result<Model> {
    let (cols, scaling) = (moments.columns.len(), Standardization::new(&moments, options)?);
    let rows = Some(RowOperator { rows: &Passes { pass, cols }, scaling: &scaling, wide: None });
    let solution = if moments.extent == Extent::Full {
        let plan = choice::plan(options.solver, cols, cols, options.keep.count(), None)?;
        let precision = moments.precision;
        Request { options, plan, scaling: &scaling, rows }.solve_matrix(&scaling.matrix(moments), precision)?
    } else {
        // This only refuses an iteration that cannot fit in memory.
        let count = options.keep.count().unwrap_or(scaling.sample.dimensions);
        let costs = Costs { matrix: f64::INFINITY, pass: PASS_NANOS, vector: 0.0, sparse: false };
        choice::plan(options.solver.iterative(), cols, cols, Some(count), Some(costs))?;
        let plan = Plan { on_rows: Some(Fallback::NONE), on_matrix: None };
        Request { options, plan, scaling: &scaling, rows }.solve_rows(Precision::Double)?
    };
    Model::finish(scaling, solution)
}

/// Whether rows like those that have these `moments` can be summed in `f32`, and then fitted without a second pass.
pub fn suits_single(moments: &Moments, options: &Options) -> Result<bool> {
    if moments.columns.iter().any(|column| column.rounding < Precision::Single.epsilon()) {
        return Ok(false);
    }
    let rounded = Moments { precision: Precision::Single, ..moments.try_clone()? };
    match fit(rounded, options, &|_, _| Err(Error::Invalid("A second pass is needed.".into()))) {
        Err(Error::Interrupted) => Err(Error::Interrupted),
        outcome => Ok(outcome.is_ok()),
    }
}

/// What one `block` adds to a `sum` over all rows, whose moments are `whole`; and the block's own diagonal moments.
pub fn part(
    (block, weighting): (&dyn Data, Weighting),
    whole: &Moments,
    options: &Options,
    sum: Sum,
    vectors: View,
) -> Result<(Moments, Matrix)> {
    let own = block.moments(weighting, Extent::Diagonal, Precision::Double)?;
    let scaling = Standardization::new(whole, options)?;
    let rows = block.standardized(&scaling, weighting, false);
    let mut values = match (sum, own.tally.rows) {
        (Sum::Products, 0) => Matrix::zeros(vectors.shape().0, vectors.shape().1)?,
        (Sum::Residual, 0) => Matrix::zeros(1, 1)?,
        (Sum::Products, _) => rows.apply(vectors)?,
        (Sum::Residual, _) => {
            let residual = rows.residual(&Matrix::of(vectors)?)?;
            Matrix::from_fn(1, 1, |_, _| residual)?
        }
    };
    // Those are means over the block, which counts by its share of the weight.
    let share = scalbn(own.tally.mass / whole.tally.mass, own.tally.exponent - whole.tally.exponent);
    level1::scale(values.padded_mut(), share);
    Ok((own, values))
}

/// Whether two passes met the same rows, as far as their number and each column's mean and deviation show.
pub fn are_same_rows(first: &Moments, later: &Moments) -> bool {
    let agrees = |j: usize| {
        let [ours, theirs] = [first, later].map(|moments| moments.columns[j]);
        let [deviation, other] =
            [first, later].map(|moments| shifted(moments.variance(j).max(0.0).sqrt(), moments.columns[j].exponent));
        // Cells that are computed anew for each pass may differ in their last bit.
        let share = SAME_MOMENTS + first.precision.matrix_error() + ours.rounding;
        let slack = share * deviation + f64::EPSILON * ours.reference.abs();
        (ours.reference - theirs.reference).abs().max((deviation - other).abs()) <= slack
    };
    first.tally.rows == later.tally.rows
        && first.columns.len() == later.columns.len()
        && (0..first.columns.len()).all(agrees)
}

struct Passes<'a> {
    pass: Pass<'a>,
    cols: usize,
}

impl Rows for Passes<'_> {
    fn apply(&self, vectors: View) -> Result<Matrix> {
        (self.pass)(Sum::Products, vectors)
    }

    fn nanos(&self, _: usize) -> f64 {
        PASS_NANOS
    }

    fn block_width(&self, count: usize) -> Option<usize> {
        let width = (count + SPARE_VECTORS).next_multiple_of(SPARE_VECTORS).min(WIDEST_BLOCK);
        // A restart holds the basis nearly twice.
        memory::fits(16.0 * choice::basis_size(count, width) as f64 * self.cols as f64).then_some(width)
    }

    /// Only sums in `f32` come here, and only if their later rows are unlike those that [`suits_single`] judged.
    fn matrix(&self, _: Precision) -> Result<Matrix> {
        self.apply(Matrix::identity(self.cols)?.view())
    }

    fn residual(&self, vectors: &Matrix) -> Result<f64> {
        Ok((self.pass)(Sum::Residual, vectors.view())?[(0, 0)])
    }

    fn combine(&self, _: View) -> Result<Matrix> {
        unreachable!("passes never work with Z Zᵀ")
    }
}
