//! Rotation, clustering, and the calls that go back to a table: supplementary columns and resampling.

use karhunen_core::analysis::linkage::{self, Method};
use karhunen_core::analysis::resample::{self, Columns, Draws};
use karhunen_core::analysis::rotation::{self, Criterion};
use karhunen_core::pca::missing::Estimator;
use karhunen_core::runtime::memory;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{self, Cells, Output, Values};
use crate::call::{run, translate};
use crate::model::Model;
use crate::pca::fit::{Settings, products, weighting};

/// The orthomax rotation with this `gamma`, or without one the quartimin rotation. Factors are rows.
#[pyfunction]
fn rotate<'py>(py: Python<'py>, loadings: Values, gamma: Option<f64>) -> PyResult<Bound<'py, PyAny>> {
    let (loadings, criterion) = (loadings.matrix()?, gamma.map_or(Criterion::Quartimin, Criterion::Orthomax));
    let matrix = run(py, 100.0 * products(loadings.view().t().shape()), || rotation::rotate(&loadings, criterion))?;
    arrays::matrix(py, matrix.view())
}

/// The sign that the sign rule gives each column of `loadings`.
#[pyfunction]
fn signs<'py>(py: Python<'py>, loadings: Values) -> PyResult<Bound<'py, PyAny>> {
    arrays::vector(py, &rotation::signs(loadings.view()?.t()).map_err(translate)?)
}

/// The tree of the finite `points`, as SciPy's `linkage` returns it.
#[pyfunction]
fn agglomerate<'py>(py: Python<'py>, points: Values, method: &str) -> PyResult<Bound<'py, PyAny>> {
    let points = points.view()?;
    let method = match method {
        _ if points.shape().0 < 2 => return Err(PyValueError::new_err("Expected at least 2 points.")),
        "single" => Method::Single,
        "complete" => Method::Complete,
        "average" => Method::Average,
        "centroid" => Method::Centroid,
        "ward" => Method::Ward,
        _ => return Err(PyValueError::new_err("Expected the name of a linkage.")),
    };
    arrays::matrix(py, run(py, products(points.t().shape()), || linkage::linkage(points, method))?.view())
}

/// The transpose of `weights`, which has a row for each of the table's, times the standardised table.
///
/// With `masses`, each row of that table includes the root of its share of them.
#[pyfunction]
fn combine_standardized<'py>(
    py: Python<'py>,
    cells: Cells,
    masses: Option<Values>,
    settings: Settings,
    weights: Values,
) -> PyResult<Bound<'py, PyAny>> {
    let (table, options, weights) = (cells.table()?, settings.options(), weights.view()?.t());
    let ((rows, cols), (count, depth)) = (table.shape(), weights.shape());
    if rows != depth || rows.min(cols).min(count) == 0 {
        return Err(PyValueError::new_err("Expected a row of weights for each row of a table with cells."));
    }
    let mut out = Output::new(py, &[count, cols])?;
    let (view, weighting) = (out.view(), weighting(&masses, &None, rows)?);
    run(py, rows as f64 * cols as f64 * 8.0, || {
        resample::combine_standardized(table, weighting, &options, weights, view)
    })?;
    Ok(out.into_any())
}

/// A table, standardised once for all the draws of a parallel analysis.
#[pyclass(frozen, module = "karhunen._core")]
struct Shuffler {
    columns: Columns,
    shape: (usize, usize),
}

#[pymethods]
impl Shuffler {
    #[new]
    fn new(py: Python, cells: Cells, settings: Settings) -> PyResult<Self> {
        let (table, options) = (cells.table()?, settings.options());
        Ok(Self { columns: run(py, products(table.shape()), || Columns::of(table, &options))?, shape: table.shape() })
    }

    fn spectrum<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrays::vector(py, &run(py, products(self.shape), || self.columns.spectrum())?)
    }

    /// Fills each row of `out` with the spectrum of a draw, from the one numbered `first` on.
    fn draw(&self, py: Python, seed: u64, first: usize, out: Bound<PyAny>) -> PyResult<()> {
        let count = out.len()?;
        let mut out = Output::given(&out, &[count, self.shape.0.min(self.shape.1)], &[])?;
        let (draws, view) = (Draws { seed, numbers: first..first + count }, out.view());
        run(py, count as f64 * products(self.shape), || self.columns.shuffled_spectra(&draws, view))
    }
}

fn named_estimator(name: &str) -> PyResult<Estimator> {
    let known = Estimator::ALL.into_iter().find(|known| known.name() == name);
    known.ok_or_else(|| PyValueError::new_err("Expected the name of a gap model."))
}

/// Fills `out`, of the shape (draws, k), with the eigenvalues of shuffled `columns` that have gaps, which are its rows.
#[pyfunction]
fn shuffle_with_gaps(
    columns: Values,
    settings: Settings,
    model: &Model,
    estimator: &str,
    first: usize,
    out: Bound<PyAny>,
) -> PyResult<()> {
    let (py, options, estimator, count) = (out.py(), settings.options(), named_estimator(estimator)?, out.len()?);
    let mut out = Output::given(&out, &[count, model.model.eigenvalues.len()], &[columns.array()])?;
    let (columns, draws, view) =
        (columns.view()?, Draws { seed: options.seed, numbers: first..first + count }, out.view());
    run(py, f64::INFINITY, || {
        resample::shuffled_spectra_with_gaps(columns, &options, &model.model, estimator, &draws, view)
    })
}

/// Fills `out`, of the shape (draws, k, 1 + p), from the draw numbered `first` on. Cells with gaps need an `estimator`.
#[pyfunction]
fn bootstrap(
    cells: Cells,
    settings: Settings,
    model: &Model,
    estimator: Option<&str>,
    first: usize,
    out: Bound<PyAny>,
) -> PyResult<()> {
    let estimator = estimator.map(named_estimator).transpose()?;
    let (py, table, options, count) = (out.py(), cells.table()?, settings.options(), out.len()?);
    let (kept, cols) = model.model.components.view().shape();
    model.require_width(table.shape().1)?;
    let mut out = Output::given(&out, &[count, kept, 1 + cols], cells.arrays())?;
    let (draws, view) = (Draws { seed: options.seed, numbers: first..first + count }, out.view());
    let work = if estimator.is_some() { f64::INFINITY } else { count as f64 * products(table.shape()) };
    run(py, work, || resample::bootstrap(table, &options, &model.model, estimator, &draws, view))
}

/// Raises `MemoryError`, with `advice`, unless the machine can hold `bytes`.
#[pyfunction]
fn require_memory(bytes: f64, advice: String) -> PyResult<()> {
    memory::ensure(bytes, || advice).map_err(translate)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Shuffler>()?;
    module.add_function(wrap_pyfunction!(rotate, module)?)?;
    module.add_function(wrap_pyfunction!(signs, module)?)?;
    module.add_function(wrap_pyfunction!(agglomerate, module)?)?;
    module.add_function(wrap_pyfunction!(combine_standardized, module)?)?;
    module.add_function(wrap_pyfunction!(shuffle_with_gaps, module)?)?;
    module.add_function(wrap_pyfunction!(bootstrap, module)?)?;
    module.add_function(wrap_pyfunction!(require_memory, module)?)
}
