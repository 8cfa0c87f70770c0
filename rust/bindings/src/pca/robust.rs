//! The robust fit.

use karhunen_core::pca::robust::{self, Request, Robust, Trimming};
use pyo3::prelude::*;

use crate::arrays::{self, Cells};
use crate::call::run;
use crate::model::Model;
use crate::pca::fit::{Settings, products};

fn trimming([raw_factor, cutoff, factor, far]: [f64; 4]) -> Trimming {
    Trimming { raw_factor, cutoff, factor, far }
}

/// A robust standard deviation of each column of `cells`.
#[pyfunction]
fn robust_deviations<'py>(
    py: Python<'py>,
    cells: Cells,
    coverage: f64,
    constants: [f64; 4],
) -> PyResult<Bound<'py, PyAny>> {
    let table = cells.table()?;
    let work = 100.0 * table.shape().0 as f64 * table.shape().1 as f64;
    arrays::vector(py, &run(py, work, || robust::deviations(table, coverage, &trimming(constants)))?)
}

/// The model of `cells`, and for each of its components the centre and spread of new and of fitted rows.
#[pyfunction]
fn fit_robust(
    py: Python,
    cells: Cells,
    coverage: f64,
    constants: [[f64; 4]; 2],
    settings: Settings,
) -> PyResult<(Model, Vec<[[f64; 2]; 2]>)> {
    let (table, options) = (cells.table()?, settings.options());
    let (count, scale) = (options.keep.count().unwrap_or(0), options.scale.given());
    let request = Request { count, scale, coverage, trimming: constants.map(trimming), seed: options.seed };
    let Robust { model, distances } = run(py, 100.0 * products(table.shape()), || robust::fit(table, &request))?;
    Ok((model.into(), distances.iter().map(|both| both.map(|spread| [spread.center, spread.deviation])).collect()))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(robust_deviations, module)?)?;
    module.add_function(wrap_pyfunction!(fit_robust, module)?)
}
