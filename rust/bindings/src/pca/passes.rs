//! Fits of rows that Python reads block by block. `karhunen._pca._chunks` drives them.

use karhunen_core::Error;
use karhunen_core::kernel::data::matrix::{Matrix, View};
use karhunen_core::moments::{Extent, Precision};
use karhunen_core::pca::dense::Data;
use karhunen_core::pca::dense::passes::{self, Sum};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{self, Cells, Values};
use crate::call::run;
use crate::model::Model;
use crate::pca::fit::{Settings, weighting};
use crate::pca::moments::Moments;
use crate::pca::sparse::Sparse;

/// Calls `work` with dense or sparse `rows`, and the GIL released if it takes many `products` for each cell.
fn with_block<R: Send>(
    rows: &Bound<PyAny>,
    products: usize,
    work: impl FnOnce(&dyn Data) -> karhunen_core::Result<R> + Send,
) -> PyResult<R> {
    let size = |(rows, cols): (usize, usize)| rows as f64 * cols as f64 * products as f64;
    if let Ok(cells) = rows.extract::<Cells>() {
        let table = cells.table()?;
        return run(rows.py(), size(table.shape()), || work(&table));
    }
    let sparse = rows.extract::<Sparse>()?;
    let matrix = sparse.matrix()?;
    run(rows.py(), size(matrix.shape()), || work(&matrix))
}

fn require_shape(actual: (usize, usize), expected: (usize, usize)) -> PyResult<()> {
    if actual == expected { Ok(()) } else { Err(PyValueError::new_err(format!("Expected the shape {expected:?}."))) }
}

fn shape_of(rows: &Bound<PyAny>) -> PyResult<(usize, usize)> {
    with_block(rows, 0, |block| Ok(block.shape()))
}

/// The means and variances of a block.
#[pyfunction]
fn diagonal_moments(rows: &Bound<PyAny>, weights: Option<Values>, counts: Option<Values>) -> PyResult<Moments> {
    let weighting = weighting(&weights, &counts, shape_of(rows)?.0)?;
    with_block(rows, 8, |block| block.moments(weighting, Extent::Diagonal, Precision::Double)).map(Moments)
}

/// The moments of a block in the quickest precision for its type. They must not be pickled, which forgets that.
#[pyfunction]
fn quick_moments(rows: &Bound<PyAny>, weights: Option<Values>, counts: Option<Values>) -> PyResult<Moments> {
    let (count, cols) = shape_of(rows)?;
    let weighting = weighting(&weights, &counts, count)?;
    with_block(rows, cols, |block| block.moments(weighting, Extent::Full, block.precision(cols))).map(Moments)
}

/// Whether `quick_moments` would spare rows like these time, and cost them no second pass.
#[pyfunction]
fn suits_single(moments: PyRef<Moments>, settings: Settings) -> PyResult<bool> {
    let (sums, options) = (&moments.0, settings.options());
    run(moments.py(), f64::INFINITY, || passes::suits_single(sums, &options))
}

/// A block's own means and variances, and what it adds to a pass over the rows whose moments are `whole`.
#[pyfunction]
fn pass_part<'py>(
    rows: &Bound<'py, PyAny>,
    weights: Option<Values>,
    counts: Option<Values>,
    whole: PyRef<Moments>,
    settings: Settings,
    vectors: Values,
    residual: bool,
) -> PyResult<(Moments, Bound<'py, PyAny>)> {
    let (shape, whole, vectors) = (shape_of(rows)?, &whole.0, vectors.view()?);
    require_shape((shape.1, vectors.shape().1), (whole.columns.len(), whole.columns.len()))?;
    let (weighting, options) = (weighting(&weights, &counts, shape.0)?, settings.options());
    let sum = if residual { Sum::Residual } else { Sum::Products };
    let work = |block: &dyn Data| passes::part((block, weighting), whole, &options, sum, vectors);
    let (own, values) = with_block(rows, 8 + 2 * vectors.shape().0, work)?;
    Ok((Moments(own), arrays::matrix(rows.py(), values.view())?))
}

/// The model of the rows that have these `moments`, which it uses up.
///
/// `make_pass(vectors, residual)` returns the sum of `pass_part` over all blocks. What it raises ends the fit.
#[pyfunction]
fn fit_passes(moments: &Bound<Moments>, settings: Settings, make_pass: Py<PyAny>) -> PyResult<Model> {
    let call = |py: Python, sum: Sum, vectors: View| -> PyResult<Matrix> {
        let values = make_pass.bind(py).call1((arrays::matrix(py, vectors)?, sum == Sum::Residual))?;
        let values = values.extract::<Values>()?.matrix()?;
        require_shape(values.view().shape(), if sum == Sum::Residual { (1, 1) } else { vectors.shape() })?;
        Ok(values)
    };
    // As after a signal, the exception waits in the thread's state until `run` takes it.
    let pass = |sum: Sum, vectors: View| {
        Python::attach(|py| {
            call(py, sum, vectors).map_err(|error| {
                error.restore(py);
                Error::Interrupted
            })
        })
    };
    let (sums, options) = (moments.try_borrow_mut()?.take()?, settings.options());
    run(moments.py(), f64::INFINITY, || passes::fit(sums, &options, &pass)).map(Model::from)
}

#[pyfunction]
fn are_same_rows(first: PyRef<Moments>, later: PyRef<Moments>) -> bool {
    passes::are_same_rows(&first.0, &later.0)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(are_same_rows, module)?)?;
    module.add_function(wrap_pyfunction!(diagonal_moments, module)?)?;
    module.add_function(wrap_pyfunction!(fit_passes, module)?)?;
    module.add_function(wrap_pyfunction!(pass_part, module)?)?;
    module.add_function(wrap_pyfunction!(quick_moments, module)?)?;
    module.add_function(wrap_pyfunction!(suits_single, module)?)
}
