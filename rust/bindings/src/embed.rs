//! Kernel PCA and multidimensional scaling. Results are dicts of arrays in the fit's own units, with a row for each point.

use karhunen_core::Progress;
use karhunen_core::embed::blocks::Source;
use karhunen_core::embed::kernel::space::{Family, Request, Space};
use karhunen_core::embed::kernel::{self, Map};
use karhunen_core::embed::mds::place::Anchors;
use karhunen_core::embed::mds::{self, Apart};
use karhunen_core::embed::pairs::{Reading, Symmetric};
use karhunen_core::embed::spectral::{self, Axes};
use karhunen_core::kernel::data::matrix::{Matrix, View};
use karhunen_core::model::Frame;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Cells, Output, Values};
use crate::call::{require, run, translate};
use crate::pca::fit::Settings;
use crate::progress::run_reporting;

/// The multiply-adds that a fit takes for each pair, at the least.
const PAIR_PRODUCTS: f64 = 100.0;

/// A square matrix, or a condensed one, of at least two points.
fn symmetric<'a>(values: &'a Values) -> PyResult<Symmetric<'a>> {
    let (entries, expected) = (values.slice(), "a square or condensed matrix of at least two points");
    let size = (2 * entries.len()).isqrt() + 1;
    match *values.shape() {
        [rows, cols] => require(rows == cols && rows > 1, expected).and(values.view().map(Symmetric::Square)),
        _ => require(size > 1 && size * (size - 1) / 2 == entries.len(), expected)
            .map(|()| Symmetric::Condensed(entries, size)),
    }
}

fn require_axes(count: usize, points: usize) -> PyResult<()> {
    require(points > 1 && (1..=points).contains(&count), "from one axis to as many as there are points")
}

fn pair_products(points: usize) -> f64 {
    PAIR_PRODUCTS * (points as f64).powi(2)
}

/// A kernel's name, its coef0 and its degree.
fn family((name, coef0, degree): (String, f64, u32)) -> PyResult<Family> {
    match name.as_str() {
        "rbf" => Ok(Family::Rbf),
        "laplacian" => Ok(Family::Laplacian),
        "poly" => Ok(Family::Poly { coef0, degree }),
        "cosine" => Ok(Family::Cosine),
        "linear" => Ok(Family::Linear),
        _ => Err(PyValueError::new_err("Expected the name of a kernel.")),
    }
}

fn axes_fields<'py>(py: Python<'py>, axes: &Axes) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("_eigenvalues", arrays::vector(py, &axes.eigenvalues)?)?;
    fields.set_item("_trace", axes.trace)?;
    fields.set_item("_coordinates", arrays::matrix(py, axes.coordinates.view().t())?)?;
    fields.set_item("_coefficients", arrays::matrix(py, axes.coefficients.view().t())?)?;
    fields.set_item("_offsets", arrays::vector(py, &axes.offsets)?)?;
    Ok(fields)
}

/// Of the entries beside the diagonal: the least, the greatest, the largest asymmetry, and whether any is NaN.
#[pyfunction]
fn survey_pairs(py: Python, matrix: Values) -> PyResult<(f64, f64, f64, bool)> {
    let pairs = symmetric(&matrix)?;
    let found = run(py, matrix.slice().len() as f64, || pairs.survey())?;
    Ok((found.least, found.greatest, found.asymmetry, found.has_nan))
}

#[pyfunction]
fn fit_kernel<'py>(
    py: Python<'py>,
    cells: Cells,
    settings: Settings,
    kernel: (String, f64, u32),
    gamma: Option<f64>,
    landmarks: Option<usize>,
    advance: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let (table, options) = (cells.table()?, settings.options());
    let (request, count) = (Request { family: family(kernel)?, gamma, scale: options.scale }, options.keep.count());
    let ((rows, cols), count) = (table.shape(), count.unwrap_or(0));
    require_axes(count, rows).and(require(cols > 0 && landmarks != Some(0), "a column and a landmark"))?;
    let fit = run_reporting(py, pair_products(rows) + (rows * cols) as f64 * rows as f64, advance, |progress| {
        kernel::fit(table, &request, count, landmarks, options.seed, progress)
    })?;
    let (fields, frame) = (axes_fields(py, &fit.axes)?, &fit.space.frame);
    for (name, values) in [("_reference", &frame.reference), ("_remainder", &frame.remainder), ("scale", &frame.scale)]
    {
        fields.set_item(name, arrays::vector(py, values)?)?;
    }
    fields.set_item("_origin", arrays::vector(py, &fit.space.origin)?)?;
    fields.set_item("_exponent", frame.exponent)?;
    fields.set_item("_gamma", fit.space.gamma)?;
    fields.set_item("_centers", arrays::matrix(py, fit.centers.view())?)?;
    fields.set_item("_shortfall", fit.shortfall)?;
    Ok(fields)
}

/// Kernel PCA of a finite `matrix` times `unit`.
#[pyfunction]
fn fit_gram<'py>(
    py: Python<'py>,
    matrix: Values,
    unit: f64,
    count: usize,
    seed: u64,
    advance: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let given = Source::Given(symmetric(&matrix)?, Reading { unit, are_distances: false });
    require_axes(count, given.size())?;
    let solve = |progress: Progress| spectral::solve(given, count, seed, progress);
    axes_fields(py, &run_reporting(py, pair_products(given.size()), advance, solve)?)
}

/// A kernel's fit, packed for scoring.
#[pyclass(frozen, module = "karhunen._core")]
struct KernelMap(Map);

#[pymethods]
impl KernelMap {
    /// `frame` is the reference, the remainder, the scale, the exponent and the origin.
    #[new]
    fn new(
        kernel: (String, f64, u32),
        gamma: f64,
        frame: (Values, Values, Values, i32, Values),
        centers: Values,
        coefficients: Values,
        offsets: Values,
    ) -> PyResult<Self> {
        let (reference, remainder, scale) = (frame.0.to_vec()?, frame.1.to_vec()?, frame.2.to_vec()?);
        let space = Space {
            family: family(kernel)?,
            frame: Frame { reference, remainder, scale, exponent: frame.3 },
            origin: frame.4.to_vec()?,
            gamma,
        };
        Map::new(space, centers.view()?, coefficients.matrix()?, offsets.to_vec()?).map(Self).map_err(translate)
    }

    fn project<'py>(&self, py: Python<'py>, cells: Cells) -> PyResult<Bound<'py, PyAny>> {
        let (table, [centers, cols, axes]) = (cells.table()?, self.0.shape());
        let mut out = Output::new(py, &[table.shape().0, axes])?;
        let (products, view) = (table.shape().0 as f64 * centers as f64 * (cols + axes) as f64, out.view());
        run(py, products, || self.0.project(table, view))?;
        Ok(out.into_any())
    }
}

/// Gower's formula for rows of kernel values, or of distances, which are multiplied by `unit`.
#[pyfunction]
fn project_pairs<'py>(
    py: Python<'py>,
    given: Values,
    unit: f64,
    are_distances: bool,
    coefficients: Values,
    offsets: Values,
) -> PyResult<Bound<'py, PyAny>> {
    let (rows, coefficients, offsets) = (given.view()?, coefficients.view()?, offsets.slice());
    require(!offsets.is_empty(), "an axis")?;
    let mut out = Output::new(py, &[rows.shape().0, offsets.len()])?;
    let (products, view) = ((given.slice().len() * offsets.len()) as f64, out.view());
    run(py, products, || Reading { unit, are_distances }.project(rows, coefficients, offsets, view))?;
    Ok(out.into_any())
}

/// The fields of a scaling, or else `apart`: two points that no known pairs join. Each matrix comes with its unit.
#[pyfunction]
fn fit_mds<'py>(
    py: Python<'py>,
    dissimilarities: (Values, f64),
    weights: Option<(Values, f64)>,
    method: &str,
    axes: usize,
    seed: u64,
    advance: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let (unit, dissimilarities) = (dissimilarities.1, symmetric(&dissimilarities.0)?);
    let weights = weights.as_ref().map(|(values, unit)| symmetric(values).map(|pairs| (pairs, *unit))).transpose()?;
    let (request, size) = (mds::Request { dissimilarities, unit, weights, axes, seed }, dissimilarities.size());
    require_axes(axes, size)
        .and(require(weights.is_none_or(|(pairs, _)| pairs.size() == size), "a weight for each pair"))?;
    if method == "classical" {
        let (axes, stress) = run_reporting(py, pair_products(size), advance, |progress| request.classical(progress))?;
        let fields = axes_fields(py, &axes)?;
        return fields.set_item("stress", stress).map(|()| fields);
    }
    let (fields, ordinal) = (PyDict::new(py), method == "nonmetric");
    match run_reporting(py, f64::INFINITY, advance, |progress| request.minimize(ordinal, progress))? {
        Err(Apart(first, second)) => fields.set_item("apart", (first, second))?,
        Ok(scaling) => {
            fields.set_item("_coordinates", arrays::matrix(py, scaling.coordinates.view().t())?)?;
            fields.set_item("stress", scaling.stress)?;
            fields.set_item("converged", scaling.converged)?;
            if !scaling.curve.is_empty() {
                let curve = View::new(scaling.curve.as_flattened(), scaling.curve.len(), 2, 2);
                fields.set_item("_curve", arrays::matrix(py, curve.t())?)?;
            }
        }
    }
    Ok(fields)
}

/// New points among fitted `coordinates`. `curve` has a row of dissimilarities and one of the distances fitted to them.
#[pyfunction]
fn place_points<'py>(
    py: Python<'py>,
    dissimilarities: (Values, f64),
    weights: Option<Values>,
    coordinates: Values,
    curve: Option<Values>,
) -> PyResult<Bound<'py, PyAny>> {
    let (rows, weights) = (dissimilarities.0.view()?, weights.as_ref().map(Values::view).transpose()?);
    let points = Matrix::of(coordinates.view()?.t()).map_err(translate)?;
    let knots = curve.as_ref().map_or(&[][..], Values::slice);
    let anchors = Anchors { points: &points, unit: dissimilarities.1, curve: knots.split_at(knots.len() / 2).into() };
    require(points.rows() > 0, "an axis")?;
    let mut out = Output::new(py, &[rows.shape().0, points.rows()])?;
    let (products, view) = (PAIR_PRODUCTS * dissimilarities.0.slice().len() as f64, out.view());
    run(py, products, || anchors.place(rows, weights, view))?;
    Ok(out.into_any())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<KernelMap>()?;
    module.add_function(wrap_pyfunction!(survey_pairs, module)?)?;
    module.add_function(wrap_pyfunction!(fit_kernel, module)?)?;
    module.add_function(wrap_pyfunction!(fit_gram, module)?)?;
    module.add_function(wrap_pyfunction!(project_pairs, module)?)?;
    module.add_function(wrap_pyfunction!(fit_mds, module)?)?;
    module.add_function(wrap_pyfunction!(place_points, module)?)
}
