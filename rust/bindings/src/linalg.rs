//! The kernels on their own.

use karhunen_core::eigen::{EXACT_TIE, Pairs, jacobi, leading};
use karhunen_core::kernel::passes;
use karhunen_core::moments::{Extent, Moments, Precision};
use pyo3::prelude::*;

use crate::arrays::{self, Cells, Values};
use crate::call::run;
use crate::fit::{products, weighting};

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
    let (weighting, precision) =
        (weighting(&weights, &counts, table.shape().0)?, Precision::fastest(&table, table.shape().1));
    let work = || Moments::of(table, weighting, Extent::Full, precision)?.covariance(center, ddof);
    arrays::matrix(py, run(py, products(table.shape()), work)?.view())
}

#[pyfunction]
fn check_finite(py: Python, cells: Cells) -> PyResult<()> {
    let table = cells.table()?;
    run(py, table.shape().0 as f64 * table.shape().1 as f64, || passes::check_finite(table))
}

fn eigenpairs(py: Python<'_>, mut pairs: Pairs, tie: f64) -> PyResult<Eigenpairs<'_>> {
    pairs.orient(tie);
    Ok((arrays::vector(py, &pairs.values), arrays::matrix(py, pairs.vectors.view().t())?))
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
        run(py, products(matrix.view().shape()), || leading::power_pairs(&matrix, count, seed))?,
        leading::TIE,
    )
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(covariance, module)?)?;
    module.add_function(wrap_pyfunction!(check_finite, module)?)?;
    module.add_function(wrap_pyfunction!(jacobi_eigh, module)?)?;
    module.add_function(wrap_pyfunction!(power_eigh, module)?)
}
