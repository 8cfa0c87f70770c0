//! Tables of numeric and categorical columns.

use karhunen_core::model::Frame;
use karhunen_core::model::project::Projector;
use karhunen_core::pca::mixed::{self, Categorical, Covariance};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Cells, Output, Values};
use crate::call::{run, translate};

/// The codes of each categorical column, the number of its categories, and the number of rows.
type Codes<'py> = (Vec<Values<'py, u16>>, Vec<usize>, usize);

fn categorical<'a>((codes, sizes, rows): &'a Codes) -> PyResult<Categorical<'a>> {
    Categorical::new(codes.iter().map(Values::slice).collect(), sizes, *rows).map_err(translate)
}

/// The matrix that a mixed fit decomposes, the categories' shares, and the frame of the numeric columns.
#[pyfunction]
fn mixed_covariance<'py>(
    py: Python<'py>,
    numeric: Option<Cells>,
    codes: Codes,
    weights: Option<Values>,
    ddof: f64,
) -> PyResult<Bound<'py, PyDict>> {
    let (table, columns) = (numeric.as_ref().map(Cells::table).transpose()?, categorical(&codes)?);
    let (weights, width) =
        (weights.as_ref().map(Values::slice), codes.0.len() + table.map_or(0, |table| table.shape().1));
    let Covariance { matrix, frame, shares, divisor } =
        run(py, 8.0 * codes.2 as f64 * (width * width) as f64, || mixed::covariance(table, &columns, weights, ddof))?;
    let [reference, remainder, scale] = frame.map(|x| [x.reference, x.remainder, x.scale]).unwrap_or_default();
    let fields = PyDict::new(py);
    for (name, values) in [("reference", reference), ("remainder", remainder), ("scale", scale), ("shares", shares)] {
        fields.set_item(name, arrays::vector(py, &values)?)?;
    }
    fields.set_item("matrix", arrays::matrix(py, matrix.view())?)?;
    fields.set_item("divisor", divisor)?;
    Ok(fields)
}

/// The scores of mixed rows. `frame` has the rows reference, remainder and scale, and `terms` has a row for each
/// numeric column and then for each category.
#[pyfunction]
fn score_mixed<'py>(
    py: Python<'py>,
    numeric: Option<Cells>,
    codes: Codes,
    frame: Values,
    terms: Values,
) -> PyResult<Bound<'py, PyAny>> {
    let (table, columns) = (numeric.as_ref().map(Cells::table).transpose()?, categorical(&codes)?);
    let ((rows, cols), terms, frame) =
        (table.map_or((codes.2, 0), |table| table.shape()), terms.view()?, frame.slice());
    let (size, count) = terms.shape();
    if rows != codes.2 || frame.len() != 3 * cols || size != cols + columns.categories() || count == 0 {
        return Err(PyValueError::new_err("Expected the columns of the model."));
    }
    let mut out = Output::new(py, &[rows, count])?;
    let mut scores = out.view();
    run(py, rows as f64 * (count * (cols + 8 * codes.0.len())) as f64, || {
        if let Some(table) = table {
            let map = |j: usize| Frame::map(frame[j], frame[cols + j], frame[2 * cols + j], 0);
            Projector::of(map, terms.rows(0..cols).t(), &vec![1.0; count])?.project(table, scores.reborrow())?;
        }
        columns.add_terms(terms.rows(cols..size), scores)
    })?;
    Ok(out.into_any())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(mixed_covariance, module)?)?;
    module.add_function(wrap_pyfunction!(score_mixed, module)?)
}
