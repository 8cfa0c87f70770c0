//! SciPy's sparse matrices as arguments, and the calls that take them.

use karhunen_core::Error;
use karhunen_core::kernel::data::table::Kind;
use karhunen_core::moments::{Extent, Moments};
use karhunen_core::pca::dense;
use karhunen_core::pca::sparse::{self, Compressed, Indices};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::arrays::{self, Values};
use crate::call::{intern, run, translate};
use crate::model::Model;
use crate::pca::fit::{Settings, products, weighting};
use crate::pca::moments::require_matrices;

enum IndexArray<'py> {
    Narrow(Values<'py, i32>),
    Wide(Values<'py, i64>),
}

impl<'py> FromPyObject<'_, 'py> for IndexArray<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        object.extract().map(Self::Narrow).or_else(|_| object.extract().map(Self::Wide))
    }
}

impl IndexArray<'_> {
    fn shape(&self) -> &[usize] {
        match self {
            Self::Narrow(array) => array.shape(),
            Self::Wide(array) => array.shape(),
        }
    }

    fn indices(&self) -> Indices<'_> {
        match self {
            Self::Narrow(array) => Indices::Narrow(array.slice()),
            Self::Wide(array) => Indices::Wide(array.slice()),
        }
    }
}

/// An argument that is a CSR or CSC matrix, as `karhunen._data._sparse.read_sparse` returns it.
pub struct Sparse<'py> {
    starts: IndexArray<'py>,
    indices: IndexArray<'py>,
    bytes: Values<'py, u8>,
    kind: Kind,
    shape: (usize, usize),
    by_rows: bool,
    /// Whether the values are an ordinary 1-D array, aligned and without gaps.
    plain: bool,
}

impl<'py> FromPyObject<'_, 'py> for Sparse<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let data = object.getattr(intern!(py, "data"))?.cast_into::<PyUntypedArray>()?;
        let kind = arrays::table(&data).and_then(|table| table.kind());
        // SciPy cannot compute with the narrow floats, so Python widens them.
        let kind = kind.filter(|kind| !matches!(kind, Kind::F16 | Kind::BF16));
        Ok(Self {
            starts: object.getattr(intern!(py, "indptr"))?.extract()?,
            indices: object.getattr(intern!(py, "indices"))?.extract()?,
            bytes: data.call_method1(intern!(py, "view"), (numpy::dtype::<u8>(py),))?.extract()?,
            plain: data.is_exact_instance_of::<PyUntypedArray>()
                && data.ndim() == 1
                && data.is_c_contiguous()
                && data.is_aligned(),
            kind: kind.ok_or_else(|| PyTypeError::new_err("The sparse matrix's values cannot be read."))?,
            shape: object.getattr(intern!(py, "shape"))?.extract()?,
            by_rows: object.getattr(intern!(py, "format"))?.eq(intern!(py, "csr"))?,
        })
    }
}

impl Sparse<'_> {
    pub fn matrix(&self) -> PyResult<Compressed<'_>> {
        let indices = (self.starts.indices(), self.indices.indices());
        Compressed::new(indices, (self.bytes.slice(), self.kind), self.shape, self.by_rows).map_err(translate)
    }
}

/// Whether the index arrays are canonical. Malformed ones are a `ValueError`.
#[pyfunction]
fn check_indices(
    py: Python,
    starts: IndexArray,
    indices: IndexArray,
    shape: (usize, usize),
    entries: f64,
) -> PyResult<bool> {
    let (starts, indices) = (starts.indices(), indices.indices());
    run(py, entries, || sparse::check_indices(starts, indices, shape))
}

/// Whether a CSR or CSC matrix can be read as it is. If not, Python finds out why, and mends or refuses it.
#[pyfunction]
fn is_canonical(matrix: &Bound<PyAny>) -> PyResult<bool> {
    let Ok(Sparse { starts, indices, bytes, kind, shape: (rows, cols), by_rows, plain: true }) = matrix.extract()
    else {
        return Ok(false);
    };
    let entries = bytes.slice().len() / kind.size();
    if starts.shape().len() != 1 || indices.shape() != [entries] {
        return Ok(false);
    }
    let (starts, indices, shape) =
        (starts.indices(), indices.indices(), if by_rows { (rows, cols) } else { (cols, rows) });
    run(matrix.py(), entries as f64, || match sparse::check_indices(starts, indices, shape) {
        Err(Error::Invalid(_)) => Ok(false),
        outcome => outcome,
    })
}

#[pyfunction]
fn fit_sparse(
    py: Python,
    cells: Sparse,
    weights: Option<Values>,
    counts: Option<Values>,
    settings: Settings,
) -> PyResult<Model> {
    let (matrix, options) = (cells.matrix()?, settings.options());
    let weighting = weighting(&weights, &counts, matrix.shape().0)?;
    run(py, products(matrix.shape()), || dense::fit(&matrix, weighting, &options)).map(Model::from)
}

#[pyfunction]
fn sparse_covariance<'py>(
    py: Python<'py>,
    cells: Sparse,
    weights: Option<Values>,
    counts: Option<Values>,
    center: bool,
    ddof: f64,
) -> PyResult<Bound<'py, PyAny>> {
    let matrix = cells.matrix()?;
    let weighting = weighting(&weights, &counts, matrix.shape().0)?;
    require_matrices(3, matrix.shape().1)?;
    let work = || Moments::of_sparse(matrix, weighting, Extent::Full)?.covariance(center, ddof);
    arrays::matrix(py, run(py, products(matrix.shape()), work)?.view())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_sparse, module)?)?;
    module.add_function(wrap_pyfunction!(sparse_covariance, module)?)?;
    module.add_function(wrap_pyfunction!(is_canonical, module)?)?;
    module.add_function(wrap_pyfunction!(check_indices, module)?)
}
