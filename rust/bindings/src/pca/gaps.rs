//! Fits and scores of tables with gaps or cell weights.

use karhunen_core::pca::missing::incomplete::Incomplete;
use karhunen_core::pca::missing::{self, Estimator, Fill, Normal};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Cells, Values};
use crate::model::{Job, Model};
use crate::pca::fit::Settings;
use crate::progress::run_reporting;

/// A `karhunen._pca._gaps.Incomplete`: the cells, whether NaN is a gap, the mask, and the three kinds of weights.
#[derive(FromPyObject)]
pub struct Data<'py>(Cells<'py>, bool, Option<Values<'py, u8>>, Weights<'py>, Weights<'py>, Weights<'py>);
type Weights<'py> = Option<Values<'py>>;

impl Data<'_> {
    pub fn incomplete(&self) -> PyResult<Incomplete<'_>> {
        let Self(cells, gaps, mask, cell_weights, weights, counts) = self;
        let (table, mask) = (cells.table()?, mask.as_ref().map(Values::slice));
        let [cell_weights, weights, counts] =
            [cell_weights, weights, counts].map(|values| values.as_ref().map(Values::slice));
        let mut sizes = cell_weights.map(<[f64]>::len).into_iter().chain(mask.map(<[u8]>::len));
        if sizes.any(|size| Some(size) != table.shape().0.checked_mul(table.shape().1)) {
            return Err(PyValueError::new_err("Expected a weight and a mask for each cell."));
        }
        Ok(Incomplete { table, gaps: *gaps, mask, cell_weights, weights, counts })
    }
}

/// The model, and the fields of its `GapModel` unless the table is complete. An unknown `estimator` leaves the choice open.
#[pyfunction]
fn fit_incomplete<'py>(
    py: Python<'py>,
    data: Data,
    settings: Settings,
    estimator: &str,
    advance: Option<Py<PyAny>>,
) -> PyResult<(Model, Option<Bound<'py, PyDict>>)> {
    let (data, options) = (data.incomplete()?, settings.options());
    let estimator = Estimator::ALL.into_iter().find(|known| known.name() == estimator);
    let (model, gap_model) =
        run_reporting(py, f64::INFINITY, advance, |progress| missing::fit(&data, &options, estimator, progress))?;
    let Some(gap_model) = gap_model else { return Ok((model.into(), None)) };
    let fields = PyDict::new(py);
    fields.set_item("name", gap_model.estimator.name())?;
    fields.set_item("rank", gap_model.rank)?;
    fields.set_item("ridge", gap_model.ridge)?;
    fields.set_item("shared_rows", gap_model.shared_rows)?;
    fields.set_item("_mean", arrays::vector(py, &gap_model.normal.mean)?)?;
    fields.set_item("_loadings", arrays::matrix(py, gap_model.normal.loadings.view())?)?;
    fields.set_item("_noise", arrays::vector(py, &gap_model.normal.noise)?)?;
    Ok((model.into(), Some(fields)))
}

/// The rows with their gaps filled, or given `whiten` the scores of those. `normal` is a `GapModel`'s mean, loadings and
/// noise.
#[pyfunction]
fn fill_gaps<'py>(
    py: Python<'py>,
    model: &Model,
    normal: Option<(Values, Values, Values)>,
    data: Data,
    whiten: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let (flat, data) = (data.0.is_flat(), data.incomplete()?);
    model.require_width(data.table.shape().1)?;
    let read = |(mean, loadings, noise): (Values, Values, Values)| {
        let normal =
            Normal { mean: mean.slice().to_vec(), loadings: loadings.matrix()?, noise: noise.slice().to_vec() };
        let widths = [normal.mean.len(), normal.loadings.cols(), normal.noise.len()];
        widths.into_iter().try_for_each(|width| model.require_width(width)).map(|()| normal)
    };
    let (normal, model) = (normal.map(read).transpose()?, &model.model);
    let (kept, cols) = model.components.view().shape();
    let (what, width) = whiten.map_or((Fill::Cells, cols), |whiten| (Fill::Scores { whiten }, kept));
    let rank = normal.as_ref().map_or(kept, |normal| normal.loadings.rows());
    let job = Job { py, rows: data.table.shape().0, flat, width, products: rank * rank * cols, out: None };
    match data.table.is_single() {
        true => job.run::<f32>(|out| missing::fill(model, normal.as_ref(), &data, what, out)),
        false => job.run::<f64>(|out| missing::fill(model, normal.as_ref(), &data, what, out)),
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_incomplete, module)?)?;
    module.add_function(wrap_pyfunction!(fill_gaps, module)?)
}
