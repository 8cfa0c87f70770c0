//! Regression, the statistics of each row, and those of the correlation matrix.

use karhunen_core::analysis::correlation::Correlations;
use karhunen_core::analysis::regression::{self, Regression};
use karhunen_core::analysis::rows;
use karhunen_core::kernel::gemm::driver;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Output, Values};
use crate::call::{intern, run};
use crate::pca::fit::{products, weighting};

fn ensure(agree: bool) -> PyResult<()> {
    if agree { Ok(()) } else { Err(PyValueError::new_err("The shapes of the rows' arrays do not agree.")) }
}

/// Checks weights and counts as a fit does. Returns the root of each row's weight in some unit, the number of rows that
/// have weight, each as often as its count, and their effective number.
#[pyfunction]
fn tally<'py>(
    py: Python<'py>,
    weights: Option<Values>,
    counts: Option<Values>,
    rows: usize,
) -> PyResult<(Bound<'py, PyAny>, f64, f64)> {
    let weighting = weighting(&weights, &counts, rows)?;
    let roots = run(py, rows as f64, || weighting.sqrt_weights(rows))?;
    Ok((arrays::vector(py, &roots.values.unwrap_or_default())?, roots.tally.count, roots.tally.effective_size()))
}

/// The product of two matrices. Unlike NumPy's, it heeds Ctrl-C and has the same bits on any number of threads.
#[pyfunction]
fn product<'py>(py: Python<'py>, left: Values, right: Values) -> PyResult<Bound<'py, PyAny>> {
    let (left, right) = (left.view()?, right.view()?);
    let ((rows, depth), cols) = (left.shape(), right.shape().1);
    ensure(depth == right.shape().0 && rows.min(depth).min(cols) > 0)?;
    arrays::matrix(py, run(py, rows as f64 * depth as f64 * cols as f64, || driver::product(left, right))?.view())
}

/// The logarithm of the determinant of `root @ root.T`, or None if that is singular by the share `singular`.
#[pyfunction]
fn log_determinant(py: Python, root: Values, singular: f64) -> PyResult<Option<f64>> {
    let root = root.view()?.t();
    run(py, products(root.shape()), || Ok(Correlations::new(root, singular)?.map(|matrix| matrix.log_determinant())))
}

/// For the same matrix, each column's sum of squared correlations and of squared partial ones, or None.
#[pyfunction]
fn correlation_squares(py: Python, root: Values, singular: f64) -> PyResult<Option<[Vec<f64>; 2]>> {
    let root = root.view()?.t();
    let work = || Correlations::new(root, singular)?.map(|matrix| matrix.sums_of_squares()).transpose();
    run(py, products(root.shape()), work)
}

/// The numbers of a `Regression` of `y + offset`, for `weights` of mean 1 that amount to `size` rows.
#[pyfunction]
fn regress<'py>(
    py: Python<'py>,
    scores: Values,
    y: Values,
    offset: f64,
    weights: Option<Values>,
    size: f64,
) -> PyResult<Bound<'py, PyDict>> {
    let (scores, y, weights) = (scores.view()?, y.slice(), weights.as_ref().map(Values::slice));
    let (rows, count) = scores.shape();
    ensure(rows == y.len() && (1..rows).contains(&count) && size > count as f64 + 1.0)?;
    let Regression { coefficients, standard_errors, betas, r2, f, residual_error } =
        run(py, products(scores.shape()), || regression::regress(scores, y, offset, weights, size))?;
    let fields = PyDict::new(py);
    fields.set_item(intern!(py, "coefficients"), arrays::vector(py, &coefficients)?)?;
    fields.set_item(intern!(py, "standard_errors"), arrays::vector(py, &standard_errors)?)?;
    fields.set_item(intern!(py, "betas"), arrays::vector(py, &betas)?)?;
    fields.set_item(intern!(py, "r2"), r2)?;
    fields.set_item(intern!(py, "f"), f)?;
    fields.set_item(intern!(py, "residual_error"), residual_error)?;
    Ok(fields)
}

/// The sum of the squares in each row.
#[pyfunction]
fn squared_lengths<'py>(py: Python<'py>, matrix: Values) -> PyResult<Bound<'py, PyAny>> {
    let (count, width) = matrix.view()?.shape();
    ensure(width > 0)?;
    let mut out = Output::new(py, &[count])?;
    let (cells, lengths) = (matrix.slice(), out.slice());
    run(py, cells.len() as f64, || {
        rows::squared_lengths(cells, lengths);
        Ok(())
    })?;
    Ok(out.into_any())
}

/// The cos² of rows with these whitened scores, which it squares, and these squared residuals.
#[pyfunction]
fn square_shares<'py>(scores: Bound<'py, PyAny>, eigenvalues: Values, outside: Values) -> PyResult<Bound<'py, PyAny>> {
    let inputs = [eigenvalues.array(), outside.array()];
    let (py, eigenvalues, outside) = (scores.py(), eigenvalues.slice(), outside.slice());
    let shape = [outside.len(), eigenvalues.len()];
    ensure(shape[1] > 0)?;
    let (mut scores, mut out) = (Output::given(&scores, &shape, &inputs)?, Output::new(py, &shape)?);
    let (scores, shares) = (scores.slice(), out.slice());
    run(py, 4.0 * scores.len() as f64, || rows::shares(scores, eigenvalues, outside, shares))?;
    Ok(out.into_any())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("TOO_FAR", rows::TOO_FAR)?;
    module.add_function(wrap_pyfunction!(tally, module)?)?;
    module.add_function(wrap_pyfunction!(product, module)?)?;
    module.add_function(wrap_pyfunction!(log_determinant, module)?)?;
    module.add_function(wrap_pyfunction!(correlation_squares, module)?)?;
    module.add_function(wrap_pyfunction!(regress, module)?)?;
    module.add_function(wrap_pyfunction!(squared_lengths, module)?)?;
    module.add_function(wrap_pyfunction!(square_shares, module)?)
}
