//! Single fits, and the options that all fits share.

use karhunen_core::linalg::eigen::choice::Solver;
use karhunen_core::model::select::Rule;
use karhunen_core::model::{Keep, Options, Scale};
use karhunen_core::moments::Weighting;
use karhunen_core::pca::dense::{self, Given};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyString};

use crate::arrays::{Cells, Values};
use crate::call::{run, translate};
use crate::model::Model;

/// The tuple (n_components, center, scale, ddof, solver, seed), as `karhunen._arguments.options` makes it.
///
/// The scale is a flag, an array, or a tuple of one array that multiplies the columns' deviations.
pub struct Settings<'py> {
    options: Options<'static>,
    scale: Option<Values<'py>>,
}

impl<'py> FromPyObject<'_, 'py> for Settings<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (keep, center, scale, ddof, solver, seed): (Bound<PyAny>, _, Bound<PyAny>, _, Bound<PyString>, _) =
            object.extract()?;
        let name = solver.to_str()?;
        let solver = Solver::ALL.into_iter().find(|solver| solver.name() == name).ok_or_else(|| unknown(name))?;
        let keep = if keep.is_none() {
            Keep::All
        } else if keep.is_instance_of::<PyFloat>() || keep.is_instance_of::<PyString>() {
            Keep::Rule(rule(&keep)?)
        } else {
            Keep::Count(keep.extract()?)
        };
        let (kind, scale) = match scale.cast::<PyBool>() {
            Ok(flag) => (if flag.is_true() { Scale::Deviation } else { Scale::One }, None),
            Err(_) => match scale.extract::<(Values,)>() {
                Ok((factors,)) => (Scale::DeviationTimes(&[]), Some(factors)),
                Err(_) => (Scale::By(&[]), Some(scale.extract()?)),
            },
        };
        Ok(Self { options: Options { keep, center, scale: kind, ddof, solver, seed }, scale })
    }
}

impl Settings<'_> {
    pub fn options(&self) -> Options<'_> {
        Options {
            scale: self.scale.as_ref().map_or(self.options.scale, |scale| self.options.scale.with(scale.slice())),
            ..self.options
        }
    }
}

fn unknown(name: &str) -> PyErr {
    PyValueError::new_err(format!("Unknown option {name:?}."))
}

fn rule(object: &Bound<PyAny>) -> PyResult<Rule> {
    let Ok(name) = object.cast::<PyString>() else { return object.extract().map(Rule::Share) };
    match name.to_str()? {
        "kaiser" => Ok(Rule::Kaiser),
        "broken-stick" => Ok(Rule::BrokenStick),
        "scree" => Ok(Rule::Scree),
        name => Err(unknown(name)),
    }
}

pub fn weighting<'a>(weights: &'a Option<Values>, counts: &'a Option<Values>, rows: usize) -> PyResult<Weighting<'a>> {
    Weighting::new(weights.as_ref().map(Values::slice), counts.as_ref().map(Values::slice), rows).map_err(translate)
}

/// About the multiply-adds in a fit of this shape.
pub fn products((rows, cols): (usize, usize)) -> f64 {
    (rows as f64 + 8.0 * cols as f64) * cols as f64 * cols.min(rows).max(8) as f64
}

#[pyfunction]
fn fit_rows(
    py: Python,
    cells: Cells,
    weights: Option<Values>,
    counts: Option<Values>,
    settings: Settings,
) -> PyResult<Model> {
    let (table, options) = (cells.table()?, settings.options());
    let weighting = weighting(&weights, &counts, table.shape().0)?;
    run(py, products(table.shape()), || dense::fit(&table, weighting, &options)).map(Model::from)
}

#[pyfunction]
fn fit_matrix(
    py: Python,
    matrix: Values,
    rows: Option<usize>,
    mean: Option<Values>,
    std: Option<Values>,
    settings: Settings,
) -> PyResult<Model> {
    let (mean, deviations) = (mean.as_ref().map(Values::slice), std.as_ref().map(Values::slice));
    let (given, options) = (Given { matrix: matrix.view()?, rows, mean, deviations }, settings.options());
    run(py, products(given.matrix.shape()), || dense::fit_given(given, &options)).map(Model::from)
}

#[pyfunction]
fn count_by_rule(spectrum: Values, name_or_share: &Bound<PyAny>) -> PyResult<usize> {
    Ok(rule(name_or_share)?.count(spectrum.slice()))
}

#[pyfunction]
fn count_given(eigenvalues: Values, name_or_share: &Bound<PyAny>) -> PyResult<usize> {
    rule(name_or_share)?.count_given(eigenvalues.slice()).map_err(translate)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_rows, module)?)?;
    module.add("COMPUTED_ERROR", dense::COMPUTED_ERROR)?;
    module.add_function(wrap_pyfunction!(count_given, module)?)?;
    module.add_function(wrap_pyfunction!(fit_matrix, module)?)?;
    module.add_function(wrap_pyfunction!(count_by_rule, module)?)
}
