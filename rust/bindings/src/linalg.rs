//! The kernels on their own.

use karhunen_core::kernel::passes::syrk;
use karhunen_core::linalg::checks;
use karhunen_core::linalg::eigen::direct::jacobi;
use karhunen_core::linalg::eigen::{Pairs, iterative};
use karhunen_core::linalg::sign::{EXACT_TIE, ITERATED_TIE};
use karhunen_core::moments::{Extent, Moments, Precision};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{self, Cells, Output, Values};
use crate::call::run;
use crate::pca::fit::{products, weighting};

type Eigenpairs<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>);

#[pyfunction]
fn covariance<'py>(
    py: Python<'py>,
    cells: Cells,
    weights: Option<Values>,
    counts: Option<Values>,
    center: bool,
    ddof: f64,
) -> PyResult<Bound<'py, PyAny>> {
    let table = cells.table()?;
    crate::pca::moments::require_matrices(3, table.shape().1)?;
    let (weighting, precision) =
        (weighting(&weights, &counts, table.shape().0)?, Precision::fastest(&table, table.shape().1));
    let work = || Moments::of(table, weighting, Extent::Full, precision)?.covariance(center, ddof);
    arrays::matrix(py, run(py, products(table.shape()), work)?.view())
}

#[pyfunction]
fn check_finite(py: Python, cells: Cells) -> PyResult<()> {
    let table = cells.table()?;
    run(py, table.shape().0 as f64 * table.shape().1 as f64, || syrk::check_finite(table))
}

/// The flat index of the first value that is NaN or infinite.
#[pyfunction]
fn first_not_finite(values: Values) -> Option<usize> {
    values.slice().iter().position(|value| !value.is_finite())
}

/// The size of the square matrices on the last two axes.
fn square_size(matrices: &Values) -> PyResult<usize> {
    match matrices.shape() {
        &[.., rows, cols] if rows == cols && cols > 0 => Ok(cols),
        _ => Err(PyValueError::new_err("Expected square matrices.")),
    }
}

/// Finite matrices with their halves averaged, or `None` if they are alike, or the flat index of one too far apart.
#[pyfunction]
fn symmetrize<'py>(py: Python<'py>, matrices: Values, tolerance: f64) -> PyResult<Option<Bound<'py, PyAny>>> {
    let size = square_size(&matrices)?;
    let each = matrices.slice().chunks(size * size);
    if each.clone().all(|matrix| checks::is_symmetric(matrix, size)) {
        return Ok(None);
    }
    let mut out = Output::new(py, matrices.shape())?;
    let apart = each.zip(out.slice().chunks_mut(size * size)).enumerate().find_map(|(i, (matrix, out))| {
        checks::symmetrize(matrix, size, tolerance, out).map(|index| i * size * size + index)
    });
    Ok(Some(match apart {
        Some(index) => index.into_pyobject(py)?.into_any(),
        None => out.into_any(),
    }))
}

#[pyfunction]
fn deviations<'py>(py: Python<'py>, matrix: Values) -> PyResult<Bound<'py, PyAny>> {
    square_size(&matrix)?;
    arrays::vector(py, &checks::deviations(matrix.view()?))
}

#[pyfunction]
fn is_definite(py: Python, matrix: Values, shift: f64) -> PyResult<bool> {
    let (size, view) = (square_size(&matrix)?, matrix.view()?);
    run(py, (size as f64).powi(3) / 6.0, || checks::is_definite(view, shift))
}

fn eigenpairs(py: Python<'_>, mut pairs: Pairs, tie: f64) -> PyResult<Eigenpairs<'_>> {
    pairs.orient(tie).map_err(crate::call::translate)?;
    Ok((arrays::vector(py, &pairs.values)?, arrays::matrix(py, pairs.vectors.view().t())?))
}

#[pyfunction]
fn jacobi_eigh<'py>(py: Python<'py>, matrix: Values) -> PyResult<Eigenpairs<'py>> {
    let matrix = matrix.matrix()?;
    eigenpairs(py, run(py, products(matrix.view().shape()), || jacobi::solve(&matrix))?, EXACT_TIE)
}

#[pyfunction]
fn power_eigh<'py>(py: Python<'py>, matrix: Values, count: usize, seed: u64) -> PyResult<Eigenpairs<'py>> {
    let matrix = matrix.matrix()?;
    eigenpairs(
        py,
        run(py, products(matrix.view().shape()), || iterative::power_pairs(&matrix, count, seed))?,
        ITERATED_TIE,
    )
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(covariance, module)?)?;
    module.add_function(wrap_pyfunction!(check_finite, module)?)?;
    module.add_function(wrap_pyfunction!(first_not_finite, module)?)?;
    module.add_function(wrap_pyfunction!(symmetrize, module)?)?;
    module.add_function(wrap_pyfunction!(deviations, module)?)?;
    module.add_function(wrap_pyfunction!(is_definite, module)?)?;
    module.add_function(wrap_pyfunction!(jacobi_eigh, module)?)?;
    module.add_function(wrap_pyfunction!(power_eigh, module)?)
}
