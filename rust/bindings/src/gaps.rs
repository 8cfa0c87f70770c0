//! Fits and scores of tables with gaps or cell weights.

use karhunen_core::kernel::data::table::Kind;
use karhunen_core::pca::missing::observed::Incomplete;
use karhunen_core::pca::missing::{self, Fill};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{Cells, Values};
use crate::fit::Settings;
use crate::model::{Job, Model};
use crate::progress::run_reporting;

/// The tuple (cells, whether NaN is a gap, cell weights, weights, counts).
#[derive(FromPyObject)]
pub struct Data<'py>(Cells<'py>, bool, Option<Values<'py>>, Option<Values<'py>>, Option<Values<'py>>);

impl Data<'_> {
    pub fn incomplete(&self) -> PyResult<Incomplete<'_>> {
        let (table, [cell_weights, weights, counts]) =
            (self.0.table()?, [&self.2, &self.3, &self.4].map(|values| values.as_ref().map(Values::slice)));
        if cell_weights.is_some_and(|all| Some(all.len()) != table.shape().0.checked_mul(table.shape().1)) {
            return Err(PyValueError::new_err("Expected a weight for each cell."));
        }
        Ok(Incomplete { table, gaps: self.1, cell_weights, weights, counts })
    }
}

#[pyfunction]
fn fit_incomplete(py: Python, data: Data, settings: Settings, advance: Option<Py<PyAny>>) -> PyResult<Model> {
    let (data, options) = (data.incomplete()?, settings.options());
    run_reporting(py, f64::INFINITY, advance, |progress| missing::fit(&data, &options, progress)).map(Model::from)
}

/// The rows with their gaps filled, or given `whiten` the scores of those.
#[pyfunction]
fn fill_gaps<'py>(py: Python<'py>, model: &Model, cells: Cells, whiten: Option<bool>) -> PyResult<Bound<'py, PyAny>> {
    let (model, table) = (&model.model, cells.table()?);
    let (kept, cols) = model.components.view().shape();
    if table.shape().1 != cols {
        return Err(PyValueError::new_err(format!("Expected {cols} columns.")));
    }
    let (what, width) = whiten.map_or((Fill::Cells, cols), |whiten| (Fill::Scores { whiten }, kept));
    let job = Job { py, rows: table.shape().0, flat: cells.is_flat(), width, products: kept * kept * cols, out: None };
    match table.kind() {
        Some(Kind::F32) => job.run::<f32>(|out| model.fill(table, what, out)),
        _ => job.run::<f64>(|out| model.fill(table, what, out)),
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_incomplete, module)?)?;
    module.add_function(wrap_pyfunction!(fill_gaps, module)?)
}
