//! The terms of a tensor.

use karhunen_core::model::{Frame, Options};
use karhunen_core::pca::tensor;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Output, Values};
use crate::call::run;
use crate::pca::gaps::Data;
use crate::progress::run_reporting;

/// The frame, each term's share, and for each term its scores and then its factors.
///
/// `axes` has the sizes of those after the first, and whether the columns run through them in Fortran order.
#[pyfunction]
fn fit_tensor<'py>(
    py: Python<'py>,
    data: Data,
    axes: (Vec<usize>, bool),
    count: usize,
    center: bool,
    seed: u64,
    advance: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let (data, options) = (data.incomplete()?, Options { center, seed, ..Options::default() });
    let (frame, terms) = run_reporting(py, f64::INFINITY, advance, |progress| {
        tensor::fit_tensor(&data, tensor::Axes { sizes: &axes.0, reversed: axes.1 }, count, &options, progress)
    })?;
    let vectors = |term: &tensor::Term| {
        PyResult::<Vec<_>>::from_iter(
            std::iter::once(&term.scores).chain(&term.factors.vectors).map(|values| arrays::vector(py, values)),
        )
    };
    let found = PyDict::new(py);
    found.set_item("reference", arrays::vector(py, &frame.reference)?)?;
    found.set_item("remainder", arrays::vector(py, &frame.remainder)?)?;
    found.set_item("exponent", frame.exponent)?;
    found.set_item("shares", Vec::from_iter(terms.iter().map(|term| term.share)))?;
    found.set_item("ridges", Vec::from_iter(terms.iter().map(|term| term.ridge)))?;
    found.set_item("terms", terms.iter().map(vectors).collect::<PyResult<Vec<_>>>()?)?;
    Ok(found)
}

#[pyfunction]
fn score_tensor<'py>(
    py: Python<'py>,
    data: Data,
    reference: Values,
    remainder: Values,
    exponent: i16,
    patterns: Values,
    ridges: Values,
) -> PyResult<Bound<'py, PyAny>> {
    let (data, patterns, ridges) = (data.incomplete()?, patterns.matrix()?, ridges.slice());
    let (reference, remainder, (rows, cols)) = (reference.to_vec()?, remainder.to_vec()?, data.table.shape());
    if [reference.len(), remainder.len(), patterns.cols()] != [cols; 3]
        || patterns.rows() != ridges.len()
        || ridges.is_empty()
    {
        return Err(PyValueError::new_err("The shapes of the terms and the cells do not agree."));
    }
    let frame = Frame { reference, remainder, scale: vec![1.0; cols], exponent: exponent.into() };
    let mut out = Output::new(py, &[rows, patterns.rows()])?;
    let (view, products) = (out.view(), 20.0 * rows as f64 * patterns.padded().len() as f64);
    run(py, products, || tensor::score(&data, &frame, &patterns, ridges, view))?;
    Ok(out.into_any())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_tensor, module)?)?;
    module.add_function(wrap_pyfunction!(score_tensor, module)?)
}
