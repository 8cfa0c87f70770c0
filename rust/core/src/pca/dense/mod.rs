//! One fit of complete rows, from the rows or from their moments to a model.
//!
//! - `rows` is what a solver needs of the rows, and `table` provides it for a dense table, as `pca::sparse` does for a
//!   sparse one.
//! - `solve` follows the plan from rows or a matrix to eigenpairs, after `trial` has tested it on a long table.
//! - For wide rows, `wide_gram` forms the Gram matrix and `gram` maps its eigenvectors to components.
//! - `smooth` fits rows that lie close to a few directions.
//! - `given` fits a matrix whose rows are not at hand, and [`passes`] rows that are read block by block.
//!
//! The folder may import the layers below `pca`, and no other fit.

mod given;
mod gram;
pub mod passes;
pub(super) mod rows;
mod smooth;
pub(super) mod solve;
mod table;
mod trial;
mod wide_gram;

pub use self::given::{COMPUTED_ERROR, Given, fit_given};
use self::rows::RowOperator;
pub use self::rows::Rows;
use self::solve::Request;
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::passes::byte_syrk;
use crate::linalg::eigen::choice::{self, Costs, Plan};
use crate::model::{Model, Options, Scale, Solution, Standardization, standardization};
use crate::moments::{Extent, Moments, Precision, Weighting, bytes};
use crate::runtime::error::require;

/// Rows that can be fitted. `wide` selects the matrix Z Zᵀ instead of Zᵀ Z.
pub trait Data {
    fn shape(&self) -> (usize, usize);
    fn costs(&self, wide: bool) -> Costs;
    /// The lowest precision worth using for a matrix of this size.
    fn precision(&self, size: usize) -> Precision;
    fn moments(&self, weighting: Weighting, extent: Extent, precision: Precision) -> Result<Moments>;
    /// The cells, if the rows are dense.
    fn table(&self) -> Option<Table<'_>> {
        None
    }
    /// The rows as `scaling` sees them. This does no work until they are used.
    fn standardized<'a>(
        &'a self,
        scaling: &'a Standardization,
        weighting: Weighting<'a>,
        wide: bool,
    ) -> Box<dyn Rows + 'a>;
}

/// The principal components of `data`.
pub fn fit(data: &dyn Data, weighting: Weighting, options: &Options) -> Result<Model> {
    decompose(data, weighting, options).and_then(|(scaling, solution)| Model::finish(scaling, solution))
}

pub(super) fn decompose(
    data: &dyn Data,
    weighting: Weighting,
    options: &Options,
) -> Result<(Standardization, Solution)> {
    let (rows, cols) = data.shape();
    require!(rows > 0, "X has no rows. Pass at least two.");
    require!(cols > 0, "X has no columns. Pass at least one.");
    if weighting.is_uniform() {
        standardization::check_count(options.keep, rows, cols)?;
    }
    let wide = choice::is_wide(rows, cols);
    let size = if wide { rows } else { cols };
    let is_exact = sums_exactly(data, weighting, options, wide);
    let mut costs = data.costs(wide);
    if is_exact {
        costs.matrix = byte_syrk::nanos((rows.max(cols), size));
    }
    let plan = choice::plan(options.solver, size, cols, options.keep.count(), Some(costs))?;
    if let Some(table) = data.table().filter(|_| !wide)
        && let Some(directions) = smooth::directions(table, options)?
        && let Some(found) = decompose_smooth(table, weighting, options, directions)?
    {
        return Ok(found);
    }
    let plan = data.table().map_or(Ok(plan), |table| trial::revise(table, weighting, options, wide, plan))?;
    let precision = if options.solver.is_iterative() { Precision::Double } else { data.precision(size) };
    let is_deferred = plan.on_rows.is_some() || (wide && is_exact);
    let (mut scaling, matrix) = first_pass(data, weighting, options, wide, is_deferred, precision)?;
    scaling.sample.weighted = !weighting.is_uniform();
    let standardized = data.standardized(&scaling, weighting, wide);
    let rows = RowOperator { rows: &*standardized, scaling: &scaling, wide: wide.then_some((rows, weighting)) };
    let request = Request { options, plan, scaling: &scaling, rows: Some(rows) };
    let solution = match matrix {
        Some((matrix, precision)) => request.solve_matrix(&matrix, precision)?,
        None => request.solve_rows(precision)?,
    };
    let solution = if !wide {
        solution
    } else if gram::has_lost_columns(&solution, &scaling) {
        let by_columns = data.standardized(&scaling, weighting, false);
        let rows = Some(RowOperator { rows: &*by_columns, scaling: &scaling, wide: None });
        Request { rows, ..request }.solve_again(solution, data.costs(false))?
    } else {
        gram::map_back(solution, &*standardized)?
    };
    drop(standardized);
    Ok((scaling, solution))
}

/// Whether the matrix will be summed in integers.
fn sums_exactly(data: &dyn Data, weighting: Weighting, options: &Options, wide: bool) -> bool {
    data.table().is_some_and(|table| bytes::of(table, weighting, wide).is_some())
        && (!wide || matches!(options.scale, Scale::One))
}

/// [`decompose`] for rows that lie close to these `directions`. `None` if they turn out not to.
fn decompose_smooth(
    table: Table,
    weighting: Weighting,
    options: &Options,
    directions: Matrix,
) -> Result<Option<(Standardization, Solution)>> {
    let ((rows, cols), moments) = (table.shape(), table.moments(weighting, Extent::Diagonal, Precision::Double)?);
    let mut scaling = Standardization::new(&moments, options)?;
    scaling.sample.weighted = !weighting.is_uniform();
    let (sqrt_weights, kept) =
        (weighting.sqrt_weights(rows)?, options.keep.count().unwrap_or(scaling.sample.dimensions));
    let affine = scaling.affine(0..cols, sqrt_weights.tally.mass)?;
    let source =
        Standardized { table, affine: Some(&affine), sqrt_weights: sqrt_weights.values.as_deref(), transposed: false };
    let Some(found) = smooth::solve(&source, &scaling, directions, kept)? else { return Ok(None) };
    let standardized = table.standardized(&scaling, weighting, false);
    let rows = Some(RowOperator { rows: &*standardized, scaling: &scaling, wide: None });
    let request = Request { options, plan: Plan::default(), scaling: &scaling, rows };
    let solution = request.conclude_direct(found, kept, Precision::Double)?;
    drop(standardized);
    Ok(Some((scaling, solution)))
}

/// The first pass over the rows. It finds the standardization, and usually the matrix too, unless that `is_deferred`.
fn first_pass(
    data: &dyn Data,
    weighting: Weighting,
    options: &Options,
    wide: bool,
    is_deferred: bool,
    precision: Precision,
) -> Result<(Standardization, Option<(Matrix, Precision)>)> {
    if !is_deferred && !wide {
        let moments = data.moments(weighting, Extent::Full, precision)?;
        let (scaling, precision) = (Standardization::new(&moments, options)?, moments.precision);
        let matrix = scaling.matrix(moments);
        return Ok((scaling, Some((matrix, precision))));
    }
    if !is_deferred
        && let Some(table) = data.table()
        && let Some((scaling, gram)) = wide_gram::scaling_and_gram(table, weighting, options, precision)?
    {
        return Ok((scaling, Some((gram, Precision::Double))));
    }
    Ok((Standardization::new(&data.moments(weighting, Extent::Diagonal, Precision::Double)?, options)?, None))
}

/// The principal components of rows that are known only by their moments.
pub fn fit_moments(moments: Moments, options: &Options) -> Result<Model> {
    let cols = moments.columns.len();
    let plan = choice::plan(options.solver, cols, cols, options.keep.count(), None)?;
    let (scaling, precision) = (Standardization::new(&moments, options)?, moments.precision);
    let solution =
        Request { options, plan, scaling: &scaling, rows: None }.solve_matrix(&scaling.matrix(moments), precision)?;
    Model::finish(scaling, solution)
}
