//! Many fits in one call. A batch's models are a dict of arrays, each with a row for each problem.
//!
//! This file fits the models, `apply` applies them to rows, and `groups` holds the sums of a `GroupMoments`.

mod apply;
mod groups;

use karhunen_core::kernel::data::table::Table;
use karhunen_core::model::{Keep, Options, Scale};
use karhunen_core::pca::batch::gaps::WithGaps;
use karhunen_core::pca::batch::labels::Groups;
use karhunen_core::pca::batch::rolling::{Fading, Memory, Rolling};
use karhunen_core::pca::batch::sources::{Masses, Rows, Source};
use karhunen_core::pca::batch::{self, Failure, Field, Fits, Policy, Problems, Sizes};
use numpy::{PyArray, PyArrayDyn, PyArrayMethods, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice, PyTuple};

use crate::arrays::{self, Cells, Output, Values};
use crate::call::{run, translate};
use crate::pca::fit::Settings;

/// The arrays, and the index of the first problem that failed with its exception.
type Outcome<'py> = (Bound<'py, PyDict>, Option<(usize, PyErr)>);

type HalfLife<'py> = (f64, Option<Values<'py, u64>>);

fn ensure(agree: bool) -> PyResult<()> {
    if agree { Ok(()) } else { Err(PyValueError::new_err("The shapes of the batch's arrays do not agree.")) }
}

/// The problems of a batch, as Python gives them.
enum Given<'py> {
    /// Of the shape (m, n, p).
    Stack(Bound<'py, PyUntypedArray>),
    /// A table, and row numbers: of the shape (m, size), or end to end with their bounds.
    Picked(Cells<'py>, Values<'py, usize>, Option<Values<'py, usize>>),
    List(Vec<Cells<'py>>),
}

// A derived one would spend microseconds on an exception for each variant that it passes over.
impl<'py> FromPyObject<'_, 'py> for Given<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(stack) = object.cast::<PyUntypedArray>() {
            Ok(Self::Stack(stack.to_owned()))
        } else if object.is_instance_of::<PyTuple>() {
            object.extract().map(|(cells, picks, bounds)| Self::Picked(cells, picks, bounds))
        } else {
            object.extract().map(Self::List)
        }
    }
}

impl Given<'_> {
    /// Calls `work` with the problems. `weights` are `shared` in the sense of [`Masses`], or one for each row of each.
    fn with<R>(&self, weights: Option<&[f64]>, shared: bool, work: impl FnOnce(Source) -> PyResult<R>) -> PyResult<R> {
        let (tables, mut bounds): (Vec<Table>, _);
        let (rows, sizes, sharing) = match self {
            Self::Stack(array) => {
                let stack = arrays::stack(array)?;
                let [count, rows, _] = stack.shape();
                (Rows::Stack(stack), Sizes::Equal { count, rows }, rows)
            }
            Self::Picked(cells, picks, bounds) => {
                let sizes = match (picks.shape(), bounds.as_ref().map(Values::slice)) {
                    (&[count, rows], None) => Sizes::Equal { count, rows },
                    (_, bounds) => {
                        let bounds = bounds.unwrap_or_default();
                        ensure(bounds.first() == Some(&0) && bounds.is_sorted())?;
                        Sizes::Bounds(bounds)
                    }
                };
                ensure(sizes.total() == picks.slice().len())?;
                (Rows::Picked(cells.table()?, picks.slice()), sizes, cells.table()?.shape().0)
            }
            Self::List(list) => {
                (tables, bounds) = (list.iter().map(Cells::table).collect::<PyResult<_>>()?, vec![0]);
                ensure(tables.iter().all(|table| table.shape().1 == tables[0].shape().1))?;
                tables.iter().for_each(|table| bounds.push(bounds[bounds.len() - 1] + table.shape().0));
                (Rows::List(&tables), Sizes::Bounds(&bounds), 0)
            }
        };
        let length = if shared { sharing } else { sizes.total() };
        ensure(sizes.count() > 0 && weights.is_none_or(|weights| weights.len() == length))?;
        work(Source {
            rows,
            sizes,
            masses: weights.map_or(Masses::Equal, if shared { Masses::Shared } else { Masses::Each }),
        })
    }
}

/// Makes the arrays for `count` problems of at most `rows` rows, and has `work` fill them.
///
/// Fields that would hold the same for all problems are left out.
fn outcome<'py>(
    py: Python<'py>,
    [count, rows, cols]: [usize; 3],
    weighted: bool,
    gaps: bool,
    options: &Options,
    work: impl FnOnce(Fits) -> karhunen_core::Result<batch::Outcome> + Send,
) -> PyResult<Outcome<'py>> {
    ensure(cols > 0 && !matches!(options.scale, Scale::By(scale) if scale.len() != cols))?;
    let dimensions = cols.min(rows.saturating_sub(usize::from(options.center))).max(1);
    let kept = if let Keep::Count(kept) = options.keep { kept } else { dimensions };
    ensure((1..=cols).contains(&kept) && !matches!(options.keep, Keep::Rule(_)))?;
    let bytes = 8.0 * count as f64 * cols as f64 * (kept + 5) as f64;
    karhunen_core::runtime::memory::ensure(bytes, || {
        "Ask for fewer components, or pass fewer problems at a time.".into()
    })
    .map_err(translate)?;
    // What is unknown of gaps gives variance to more directions than as many complete rows would have.
    let dimensions = if gaps { cols } else { dimensions };
    let fields: [(_, _, &[usize], _); _] = [
        (Field::Spectrum, "spectrum", &[count, dimensions.max(kept)], true),
        (Field::Components, "components", &[count, kept, cols], true),
        (Field::Reference, "reference", &[count, cols], true),
        (Field::Remainder, "remainder", &[count, cols], true),
        (Field::Scale, "scale", &[count, cols], matches!(options.scale, Scale::Deviation)),
        (Field::Variances, "variances", &[count, cols], true),
        (Field::Count, "count", &[count], true),
        (Field::EffectiveSize, "effective_size", &[count], weighted),
        (Field::Exponent, "exponent", &[count], true),
        (Field::ResidualVariance, "residual_variance", &[count], kept < dimensions),
        (Field::Solver, "solver", &[count], true),
    ];
    // The arrays share one buffer, which the system can give in large pages.
    let wanted = fields
        .iter()
        .filter(|field| field.3)
        .map(|&(field, name, shape, _)| (field, name, shape, shape.iter().product::<usize>()));
    let mut buffer = Output::unset(py, &[wanted.clone().map(|field| field.3).sum()])?;
    let (mut fits, mut rest) = (Fits::new(count, kept), buffer.slice());
    for (field, _, _, size) in wanted.clone() {
        fits = fits.with(field, rest.split_off_mut(..size).expect("the sizes add up"));
    }
    let products = if gaps { f64::INFINITY } else { 10.0 * batch::nanos(count, count.saturating_mul(rows), cols) };
    let batch::Outcome { failure, with_gaps } = run(py, products, || work(fits))?;
    let (state, buffer, mut start) = (PyDict::new(py), buffer.into_any(), 0);
    for (_, name, shape, size) in wanted {
        let part = buffer.get_item(PySlice::new(py, start, start + size as isize, 1))?;
        state.set_item(name, part.cast::<PyArrayDyn<f64>>()?.reshape(shape)?)?;
        start += size as isize;
    }
    if !with_gaps.is_empty() {
        add_gap_models(&state, &with_gaps, count, cols)?;
    }
    Ok((state, failure.map(|Failure { index, error }| (index, translate(error)))))
}

/// Adds the two arrays that `karhunen._pca._batch.state` describes for the models of the gaps.
fn add_gap_models(state: &Bound<PyDict>, with_gaps: &[WithGaps], count: usize, cols: usize) -> PyResult<()> {
    const FACTS: usize = 6;
    let mut facts = Output::new(state.py(), &[count, FACTS])?;
    for problem @ WithGaps { index, dimensions, gap_model } in with_gaps {
        let [size, estimator, rank, dimensions] =
            [problem.lines(), gap_model.estimator as usize, gap_model.rank, *dimensions].map(|x| x as f64);
        let all: [f64; FACTS] = [size, estimator, rank, gap_model.ridge, gap_model.shared_rows, dimensions];
        facts.slice()[index * FACTS..][..FACTS].copy_from_slice(&all);
    }
    let mut normals = Output::unset(state.py(), &[with_gaps.iter().map(WithGaps::lines).sum(), cols])?;
    let out = normals.slice();
    run(state.py(), out.len() as f64, || batch::gaps::write_lines(with_gaps, out))?;
    state.set_item("gap_facts", facts.into_any())?;
    state.set_item("gap_normals", normals.into_any())
}

#[pyfunction]
fn fit_batch<'py>(
    py: Python<'py>,
    given: Given,
    weights: Option<Values>,
    shared: bool,
    settings: Settings,
    mark: bool,
    gaps: bool,
) -> PyResult<Outcome<'py>> {
    let options = settings.options();
    given.with(weights.as_ref().map(Values::slice), shared, |source| {
        let shape = [source.sizes.count(), source.sizes.largest(), source.cols()];
        outcome(py, shape, weights.is_some(), gaps, &options, |fits| source.fit(&options, Policy { mark, gaps }, fits))
    })
}

/// `windows` is (window, halflife, the first window's last row, step), with one of the first two.
///
/// A halflife comes with the time of each row, in its own unit, unless it counts rows.
#[pyfunction]
fn fit_windows<'py>(
    py: Python<'py>,
    cells: Cells,
    weights: Option<Values>,
    windows: (Option<usize>, Option<HalfLife>, usize, usize),
    settings: Settings,
    mark: bool,
    gaps: bool,
) -> PyResult<Outcome<'py>> {
    let (table, weights, options) = (cells.table()?, weights.as_ref().map(Values::slice), settings.options());
    let ((window, halflife, first, step), (rows, cols)) = (windows, table.shape());
    ensure(first < rows && (1..=rows).contains(&step) && weights.is_none_or(|weights| weights.len() == rows))?;
    let fading =
        halflife.as_ref().map(|(life, clock)| Fading { life: *life, clock: clock.as_ref().map(Values::slice) });
    ensure(fading.and_then(|fading| fading.clock).is_none_or(|clock| clock.len() == rows && clock.is_sorted()))?;
    let memory = fading.map_or(Memory::Window(window.unwrap_or(rows)), Memory::HalfLife);
    let rolling = Rolling { table, weights, memory, first, step };
    let shape = [rolling.count(), window.unwrap_or(rows).min(first + 1 + (rolling.count() - 1) * step), cols];
    let weighted = weights.is_some() || halflife.is_some();
    outcome(py, shape, weighted, gaps, &options, |fits| rolling.fit(&options, Policy { mark, gaps }, fits))
}

/// `spans` is each window's first row, and the row after its last.
#[pyfunction]
fn fit_spans<'py>(
    py: Python<'py>,
    cells: Cells,
    weights: Option<Values>,
    spans: (Values<usize>, Values<usize>),
    settings: Settings,
    mark: bool,
    gaps: bool,
) -> PyResult<Outcome<'py>> {
    let (table, weights, options) = (cells.table()?, weights.as_ref().map(Values::slice), settings.options());
    let (starts, ends, (rows, cols)) = (spans.0.slice(), spans.1.slice(), table.shape());
    ensure(!ends.is_empty() && starts.len() == ends.len() && starts.is_sorted() && ends.is_sorted())?;
    ensure(starts.iter().zip(ends).all(|(&start, &end)| start < end && end <= rows))?;
    ensure(weights.is_none_or(|weights| weights.len() == rows))?;
    let rolling = Rolling { table, weights, memory: Memory::Spans { starts, ends }, first: 0, step: 1 };
    let shape = [ends.len(), (0..ends.len()).map(|i| rolling.rows(i).len()).max().unwrap_or(0), cols];
    outcome(py, shape, weights.is_some(), gaps, &options, |fits| rolling.fit(&options, Policy { mark, gaps }, fits))
}

/// The rows in the order of their labels, and the bounds of each label's rows.
#[pyfunction]
fn group_rows<'py>(py: Python<'py>, labels: Values<i64>) -> PyResult<[Bound<'py, PyAny>; 2]> {
    let labels = labels.slice();
    ensure(!labels.is_empty())?;
    let Groups { bounds, rows } = run(py, 10.0 * labels.len() as f64, || Groups::of(labels))?;
    Ok([rows, bounds].map(|values| PyArray::from_vec(py, values).into_any()))
}

/// The eigenvalues and eigenvectors of matrices of the shape (m, p, p).
#[pyfunction]
fn jacobi_stack<'py>(py: Python<'py>, matrices: Values) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    let [count, rows, size] = matrices.shape().try_into()?;
    ensure(rows == size && size > 0)?;
    let (mut values, mut vectors) = (Output::new(py, &[count, size])?, Output::new(py, matrices.shape())?);
    let (given, out) = (matrices.slice(), (values.slice(), vectors.slice()));
    run(py, 10.0 * given.len() as f64 * size as f64, || batch::symmetric::solve(given, size, out.0, out.1))?;
    Ok((values.into_any(), vectors.into_any()))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_batch, module)?)?;
    module.add_function(wrap_pyfunction!(fit_windows, module)?)?;
    module.add_function(wrap_pyfunction!(group_rows, module)?)?;
    module.add_function(wrap_pyfunction!(fit_spans, module)?)?;
    apply::register(module)?;
    module.add_class::<groups::GroupSums>()?;
    module.add_function(wrap_pyfunction!(jacobi_stack, module)?)
}
