//! Regression, and the statistics of each row.

use karhunen_core::analysis::regression::{self, Regression};
use karhunen_core::analysis::rows;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Output, Values};
use crate::call::run;
use crate::fit::products;

fn ensure(agree: bool) -> PyResult<()> {
    if agree { Ok(()) } else { Err(PyValueError::new_err("The shapes of the rows' arrays do not agree.")) }
}

/// The numbers of a `Regression` of `y + offset`.
#[pyfunction]
fn regress<'py>(py: Python<'py>, scores: Values, y: Values, offset: f64) -> PyResult<Bound<'py, PyDict>> {
    let (scores, y) = (scores.view()?, y.slice());
    ensure(scores.shape().0 == y.len() && (1..y.len().saturating_sub(1)).contains(&scores.shape().1))?;
    let Regression { coefficients, standard_errors, betas, r2, f, residual_error } =
        run(py, products(scores.shape()), || regression::regress(scores, y, offset))?;
    let fields = PyDict::new(py);
    fields.set_item(intern!(py, "coefficients"), arrays::vector(py, &coefficients))?;
    fields.set_item(intern!(py, "standard_errors"), arrays::vector(py, &standard_errors))?;
    fields.set_item(intern!(py, "betas"), arrays::vector(py, &betas))?;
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
    let (py, eigenvalues, outside) = (scores.py(), eigenvalues.slice(), outside.slice());
    let shape = [outside.len(), eigenvalues.len()];
    ensure(shape[1] > 0)?;
    let (mut scores, mut out) = (Output::given(&scores, &shape)?, Output::new(py, &shape)?);
    let (scores, shares) = (scores.slice(), out.slice());
    run(py, 4.0 * scores.len() as f64, || rows::shares(scores, eigenvalues, outside, shares))?;
    Ok(out.into_any())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("TOO_FAR", rows::TOO_FAR)?;
    module.add_function(wrap_pyfunction!(regress, module)?)?;
    module.add_function(wrap_pyfunction!(squared_lengths, module)?)?;
    module.add_function(wrap_pyfunction!(square_shares, module)?)
}
