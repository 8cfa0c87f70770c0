//! Applies the models of a batch to rows.

use karhunen_core::kernel::data::matrix::{Matrix, View};
use karhunen_core::kernel::simd::Real;
use karhunen_core::pca::batch::keyed::{Job, Product, Tolerated, UNKNOWN};
use karhunen_core::pca::batch::labels::look_up;
use karhunen_core::pca::batch::score::Models;
use karhunen_core::pca::batch::{Field, Problems, Sizes, gaps, model_of};
use karhunen_core::pca::missing::Normal;
use karhunen_core::runtime::cost::BYTE_NANOS;
use karhunen_core::runtime::pool;
use numpy::Element;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::{Given, ensure};
use crate::arrays::{Cells, Output, Values};
use crate::call::{intern, run};

/// Calls `work` with the models in `state`, whose shapes the Python class has checked.
fn with_models<'py, R>(
    state: &Bound<'py, PyAny>,
    absent: Option<Values<u8>>,
    whiten: bool,
    work: impl FnOnce(Models) -> PyResult<R>,
) -> PyResult<R> {
    let (py, field) = (state.py(), |name| state.get_item(name)?.extract::<Values>());
    let (spectrum, components) = (field(intern!(py, "spectrum"))?, field(intern!(py, "components"))?);
    let (reference, remainder) = (field(intern!(py, "reference"))?, field(intern!(py, "remainder"))?);
    let (scale, exponent) = (field(intern!(py, "scale"))?, field(intern!(py, "exponent"))?);
    let ([_, kept, cols], [_, width]) = (components.shape().try_into()?, spectrum.shape().try_into()?);
    work(Models {
        kept,
        cols,
        spectrum: (spectrum.slice(), width),
        components: components.slice(),
        reference: reference.slice(),
        remainder: remainder.slice(),
        scale: scale.slice(),
        exponent: exponent.slice(),
        absent: absent.as_ref().map_or(&[], Values::slice),
        whiten,
    })
}

/// A new array of this `shape`, which `work` fills from rows of `cols` cells.
fn filled<'py, T: Element + Real>(
    py: Python<'py>,
    shape: [usize; 2],
    cols: usize,
    work: impl FnOnce(&mut [T]) -> karhunen_core::Result<()> + Send,
) -> PyResult<Bound<'py, PyAny>> {
    let mut out = Output::<T>::unset(py, &shape)?;
    let values = out.slice();
    run(py, 4.0 * values.len() as f64 * cols as f64, || work(values))?;
    Ok(out.into_any())
}

/// The scores of each problem's rows, end to end. They are float32 if `single`.
#[pyfunction]
fn score_batch<'py>(
    state: &Bound<'py, PyAny>,
    absent: Option<Values<u8>>,
    given: Given,
    whiten: bool,
    single: bool,
) -> PyResult<Bound<'py, PyAny>> {
    with_models(state, absent, whiten, |models| {
        given.with(None, false, |source| {
            ensure((source.sizes.count(), source.cols()) == (models.exponent.len(), models.cols))?;
            let (py, shape) = (state.py(), [source.sizes.total(), models.kept]);
            match single {
                true => filled::<f32>(py, shape, models.cols, |out| models.score_problems(&source, out)),
                false => filled::<f64>(py, shape, models.cols, |out| models.score_problems(&source, out)),
            }
        })
    })
}

/// The product called `what` of each row, on the model at its place in `keys`, or without those at its own.
///
/// `tolerated` is "none", "gaps" or "all".
#[pyfunction]
fn apply_batch<'py>(
    state: &Bound<'py, PyAny>,
    absent: Option<Values<u8>>,
    cells: Cells,
    keys: Option<Values<usize>>,
    what: &str,
    tolerated: &str,
    single: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (product, whiten) = match what {
        "scores" => (Product::Scores, false),
        "whitened" => (Product::Scores, true),
        "reconstruction" => (Product::Reconstruction, false),
        "residuals" => (Product::Residuals, false),
        "distances" => (Product::Distances, true),
        "t2_parts" => (Product::T2Parts, true),
        "q_parts" => (Product::QParts, true),
        _ => return Err(PyValueError::new_err("That product of rows is not known.")),
    };
    let tolerated = match tolerated {
        "all" => Tolerated::All,
        "gaps" => Tolerated::Gaps,
        _ => Tolerated::None,
    };
    with_models(state, absent, whiten, |models| {
        let (table, keys, count) = (cells.table()?, keys.as_ref().map(Values::slice), models.exponent.len());
        ensure(table.shape() == (keys.map_or(count, <[usize]>::len), models.cols))?;
        let job = Job { models, table, keys, product, tolerated };
        let (py, shape) = (state.py(), [table.shape().0, job.width()]);
        match single {
            true => filled::<f32>(py, shape, models.cols * models.kept, |out| job.run(out)),
            false => filled::<f64>(py, shape, models.cols * models.kept, |out| job.run(out)),
        }
    })
}

/// The rows with their gaps filled. Those between two `bounds` are of one fitted problem, which `places` names.
///
/// `normals` is the array `gap_normals`, and the bounds of each problem's lines in it.
#[pyfunction]
fn fill_batch<'py>(
    state: &Bound<'py, PyAny>,
    normals: Option<(Values, Values<usize>)>,
    cells: Cells,
    places: Values<usize>,
    bounds: Values<usize>,
) -> PyResult<Bound<'py, PyAny>> {
    let names = "spectrum components reference remainder scale variances count effective_size exponent residual_variance solver";
    let arrays = names.split(' ').map(|name| state.get_item(name)?.extract()).collect::<PyResult<Vec<Values>>>()?;
    let parts = Vec::from_iter(arrays.iter().map(Values::slice));
    let ([count, _, cols], table) = (arrays[Field::Components as usize].shape().try_into()?, cells.table()?);
    let (places, bounds) = (places.slice(), bounds.slice());
    ensure(bounds.len() == places.len() + 1 && bounds[0] == 0 && bounds.is_sorted())?;
    ensure(table.shape() == (bounds[places.len()], cols) && places.iter().all(|&place| place < count))?;
    let normals = normals.as_ref().map(|(lines, bounds)| (lines.slice(), bounds.slice()));
    let model = |run: usize| {
        let index = places[run];
        let model = model_of(|field| match parts[field as usize] {
            shared if field == Field::Scale && shared.len() == cols => shared,
            all => &all[index * (all.len() / count)..][..all.len() / count],
        })?;
        let lines = normals.map_or(&[][..], |(lines, bounds)| &lines[bounds[index] * cols..bounds[index + 1] * cols]);
        let Some((first, loadings)) = lines.split_at_checked(2 * cols) else { return Ok((model, None)) };
        let loadings = Matrix::of(View::new(loadings, loadings.len() / cols, cols, cols))?;
        Ok((model, Some(Normal { mean: first[..cols].to_vec(), noise: first[cols..].to_vec(), loadings })))
    };
    filled(state.py(), [table.shape().0, cols], 100 * cols, |out| gaps::fill(table, Sizes::Bounds(bounds), model, out))
}

/// The entry of `table` for each label, counted from `low`, and whether all are known. The last entry is for any other.
#[pyfunction]
fn look_up_keys<'py>(
    py: Python<'py>,
    labels: Values<i64>,
    low: i64,
    table: Values<usize>,
) -> PyResult<(Bound<'py, PyAny>, bool)> {
    let (labels, table) = (labels.slice(), table.slice());
    ensure(!labels.is_empty() && !table.is_empty())?;
    let mut places = Output::<usize>::unset(py, &[labels.len()])?;
    let out = places.slice();
    let largest = run(py, 10.0 * labels.len() as f64, || look_up(labels, low, table, out))?;
    Ok((places.into_any(), largest != UNKNOWN))
}

/// A copy that all threads share in, for the fresh pages of a large one take longer than scoring its rows.
#[pyfunction]
fn copy_bytes<'py>(py: Python<'py>, bytes: Values<u8>) -> PyResult<Bound<'py, PyAny>> {
    /// Two threads seldom fault in the same large page.
    const PART: usize = 4 << 20;
    let (bytes, mut copy) = (bytes.slice(), Output::<u8>::unset(py, &[bytes.slice().len()])?);
    let parts = copy.slice().chunks_mut(PART).zip(bytes.chunks(PART));
    run(py, bytes.len() as f64, || {
        pool::for_each(parts, bytes.len() as f64 * BYTE_NANOS, |(out, part)| {
            out.copy_from_slice(part);
            Ok(())
        })
    })?;
    Ok(copy.into_any())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(look_up_keys, module)?)?;
    module.add_function(wrap_pyfunction!(copy_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(score_batch, module)?)?;
    module.add_function(wrap_pyfunction!(apply_batch, module)?)?;
    module.add_function(wrap_pyfunction!(fill_batch, module)?)
}
