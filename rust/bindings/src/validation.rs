//! Cross-validation.

use karhunen_core::analysis::validation::Validation;
use pyo3::prelude::*;

use crate::arrays::{Cells, Values};
use crate::call::run;
use crate::pca::fit::{Settings, products};

/// For each fold, its errors with 0, 1, 2, ... components, and how many values it predicted.
///
/// `models` has the components to try, and the steps of EM that refit their loadings.
/// The settings' number of components is the most that a fit without any one fold has.
#[pyfunction]
fn cross_validate(
    py: Python,
    cells: Cells,
    y: Option<Values>,
    folds: (Values<usize>, Values<usize>),
    gaps: bool,
    models: (usize, usize),
    settings: Settings,
) -> PyResult<(Vec<Vec<f64>>, Vec<usize>)> {
    let (table, options, y) = (cells.table()?, settings.options(), y.as_ref().map(Values::view).transpose()?);
    let (order, bounds, most) = (folds.0.slice(), folds.1.slice(), options.keep.count().unwrap_or(1));
    let validation = Validation { table, y, order, bounds, tried: models.0, most, refits: models.1, gaps, options };
    let folds = run(py, bounds.len() as f64 * products(table.shape()), || validation.run())?;
    Ok(folds.into_iter().map(|fold| (fold.errors, fold.count)).unzip())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(cross_validate, module)?)
}
