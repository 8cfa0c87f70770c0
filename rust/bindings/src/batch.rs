//! Many fits in one call. A batch's models are a dict of arrays, each with a row for each problem.

use karhunen_core::kernel::data::table::Table;
use karhunen_core::kernel::simd::Real;
use karhunen_core::model::{Keep, Options, Scale};
use karhunen_core::pca::batch::labels::Groups;
use karhunen_core::pca::batch::rolling::{Memory, Rolling};
use karhunen_core::pca::batch::score::Models;
use karhunen_core::pca::batch::sources::{Masses, Rows, Source};
use karhunen_core::pca::batch::{self, Failure, Field, Fits, Problems, Sizes};
use numpy::{Element, PyArray, PyArrayDyn, PyArrayMethods, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice, PyTuple};

use crate::arrays::{self, Cells, Output, Values};
use crate::call::{intern, run, translate};
use crate::fit::Settings;

/// The arrays, and the index of the first problem that failed with its exception.
type Outcome<'py> = (Bound<'py, PyDict>, Option<(usize, PyErr)>);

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
    options: &Options,
    work: impl FnOnce(Fits) -> karhunen_core::Result<Option<Failure>> + Send,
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
    let mut buffer = Output::new(py, &[wanted.clone().map(|field| field.3).sum()])?;
    let (mut fits, mut rest) = (Fits::new(count, kept), buffer.slice());
    for (field, _, _, size) in wanted.clone() {
        fits = fits.with(field, rest.split_off_mut(..size).expect("the sizes add up"));
    }
    let failure = run(py, 10.0 * batch::nanos(count, count.saturating_mul(rows), cols), || work(fits))?;
    let (state, buffer, mut start) = (PyDict::new(py), buffer.into_any(), 0);
    for (_, name, shape, size) in wanted {
        let part = buffer.get_item(PySlice::new(py, start, start + size as isize, 1))?;
        state.set_item(name, part.cast::<PyArrayDyn<f64>>()?.reshape(shape)?)?;
        start += size as isize;
    }
    Ok((state, failure.map(|Failure { index, error }| (index, translate(error)))))
}

#[pyfunction]
fn fit_batch<'py>(
    py: Python<'py>,
    given: Given,
    weights: Option<Values>,
    shared: bool,
    settings: Settings,
    mark: bool,
) -> PyResult<Outcome<'py>> {
    let options = settings.options();
    given.with(weights.as_ref().map(Values::slice), shared, |source| {
        let shape = [source.sizes.count(), source.sizes.largest(), source.cols()];
        outcome(py, shape, weights.is_some(), &options, |fits| source.fit(&options, mark, fits))
    })
}

/// `windows` is (window, halflife, the first window's last row, step), with one of the first two.
#[pyfunction]
fn fit_windows<'py>(
    py: Python<'py>,
    cells: Cells,
    weights: Option<Values>,
    windows: (Option<usize>, Option<f64>, usize, usize),
    settings: Settings,
    mark: bool,
) -> PyResult<Outcome<'py>> {
    let (table, weights, options) = (cells.table()?, weights.as_ref().map(Values::slice), settings.options());
    let ((window, halflife, first, step), (rows, cols)) = (windows, table.shape());
    ensure(first < rows && (1..=rows).contains(&step) && weights.is_none_or(|weights| weights.len() == rows))?;
    let memory = halflife.map_or(Memory::Window(window.unwrap_or(rows)), Memory::HalfLife);
    let rolling = Rolling { table, weights, memory, first, step };
    let shape = [rolling.count(), window.unwrap_or(rows).min(first + 1 + (rolling.count() - 1) * step), cols];
    outcome(py, shape, weights.is_some() || halflife.is_some(), &options, |fits| rolling.fit(&options, mark, fits))
}

/// The rows in the order of their labels, and the bounds of each label's rows.
#[pyfunction]
fn group_rows<'py>(py: Python<'py>, labels: Values<i64>) -> PyResult<[Bound<'py, PyAny>; 2]> {
    let labels = labels.slice();
    ensure(!labels.is_empty())?;
    let Groups { bounds, rows } = run(py, 10.0 * labels.len() as f64, || Groups::of(labels))?;
    Ok([rows, bounds].map(|values| PyArray::from_vec(py, values).into_any()))
}

/// The rows to score.
enum Scored<'py> {
    /// A table, and the problem of each row, unless it has one row for each.
    Rows(Cells<'py>, Option<Values<'py, usize>>),
    Problems(Given<'py>),
}

impl<'py> FromPyObject<'_, 'py> for Scored<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyTuple>() {
            object.extract().map(|(cells, keys)| Self::Rows(cells, keys))
        } else {
            object.extract().map(Self::Problems)
        }
    }
}

/// The scores of all rows, end to end.
#[pyfunction]
fn score_batch<'py>(
    state: &Bound<'py, PyAny>,
    rows: Scored,
    whiten: bool,
    single: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, field) = (state.py(), |name| state.get_item(name)?.extract::<Values>());
    let (spectrum, components) = (field(intern!(py, "spectrum"))?, field(intern!(py, "components"))?);
    let (reference, remainder) = (field(intern!(py, "reference"))?, field(intern!(py, "remainder"))?);
    let (scale, exponent) = (field(intern!(py, "scale"))?, field(intern!(py, "exponent"))?);
    let ([count, kept, cols], [_, width]) = (components.shape().try_into()?, spectrum.shape().try_into()?);
    let models = Models {
        kept,
        cols,
        spectrum: (spectrum.slice(), width),
        components: components.slice(),
        reference: reference.slice(),
        remainder: remainder.slice(),
        scale: scale.slice(),
        exponent: exponent.slice(),
        whiten,
    };
    if single { score::<f32>(py, models, count, rows) } else { score::<f64>(py, models, count, rows) }
}

fn score<'py, T: Element + Real>(
    py: Python<'py>,
    models: Models,
    count: usize,
    rows: Scored,
) -> PyResult<Bound<'py, PyAny>> {
    let fill = |rows: usize, work: &(dyn Fn(&mut [T]) -> karhunen_core::Result<()> + Sync)| {
        let mut out = Output::<T>::new(py, &[rows, models.kept])?;
        let scores = out.slice();
        run(py, 4.0 * scores.len() as f64 * models.cols as f64, || work(scores))?;
        Ok(out.into_any())
    };
    match rows {
        Scored::Rows(cells, keys) => {
            let (table, keys) = (cells.table()?, keys.as_ref().map(Values::slice));
            ensure(table.shape() == (keys.map_or(count, <[usize]>::len), models.cols))?;
            ensure(keys.unwrap_or_default().iter().all(|&key| key < count))?;
            fill(table.shape().0, &|out| models.score_rows(table, keys, out))
        }
        Scored::Problems(given) => given.with(None, false, |source| {
            ensure((source.sizes.count(), source.cols()) == (count, models.cols))?;
            fill(source.sizes.total(), &|out| models.score_problems(&source, out))
        }),
    }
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
    module.add_function(wrap_pyfunction!(score_batch, module)?)?;
    module.add_function(wrap_pyfunction!(jacobi_stack, module)?)
}
