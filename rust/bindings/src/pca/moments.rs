//! The sums that a `karhunen.Moments` wraps.
//!
//! The Python class holds its lock around every call on sums that threads share. A fit takes long, so it is given a
//! copy, and runs outside that lock.

use karhunen_core::kernel::data::matrix::Matrix;
use karhunen_core::moments::{self, ColumnMoments, Extent, Precision, Tally};
use karhunen_core::pca::dense::fit_moments;
use karhunen_core::runtime::memory;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Cells, Values};
use crate::call::{run, translate};
use crate::model::Model;
use crate::pca::fit::{Settings, products, weighting};
use crate::pca::sparse::Sparse;

/// No power of two beyond this can bring one finite `f64` to the size of another.
const MAX_EXPONENT: u32 = 2200;

#[pyclass(module = "karhunen._core")]
pub struct Moments(pub moments::Moments);

fn mismatch() -> PyErr {
    PyValueError::new_err("The shapes or exponents of the moments' arrays do not agree.")
}

/// Refuses at once a job that will hold this many matrices of `cols` by `cols`, though each alone might fit.
pub fn require_matrices(count: u32, cols: usize) -> PyResult<()> {
    let advice =
        || format!("For the leading components of {cols} columns, use kl.fit(X, k), which needs no covariance.");
    memory::ensure(f64::from(count) * 8.0 * (cols as f64).powi(2), advice).map_err(translate)
}

#[pymethods]
impl Moments {
    /// The inverse of `state`. It checks the shapes and exponents, on which the kernels rely.
    #[new]
    #[pyo3(signature = (state, diagonal = false))]
    fn new(state: &Bound<PyDict>, diagonal: bool) -> PyResult<Self> {
        let field = |name| state.as_any().get_item(name);
        let values = |name| field(name)?.extract::<Values>();
        let (reference, remainder, rounding) = (values("reference")?, values("remainder")?, values("rounding")?);
        let (reference, remainder, rounding) = (reference.slice(), remainder.slice(), rounding.slice());
        let (exponents, products) = (field("exponents")?.extract::<Vec<i32>>()?, values("products")?.matrix()?);
        let tally = Tally {
            rows: field("rows")?.extract()?,
            count: field("count")?.extract()?,
            mass: field("mass")?.extract()?,
            exponent: field("mass_exponent")?.extract()?,
            concentration: field("concentration")?.extract()?,
            spread: field("spread")?.extract()?,
            massive: field("weighted")?.extract()?,
        };
        let (cols, extent) = (products.cols(), if diagonal { Extent::Diagonal } else { Extent::Full });
        let sizes = [reference.len(), remainder.len(), rounding.len(), exponents.len(), products.rows()];
        if sizes != [cols, cols, cols, cols, extent.rows(cols)]
            || exponents.iter().chain([&tally.exponent]).any(|x| x.unsigned_abs() > MAX_EXPONENT)
        {
            return Err(mismatch());
        }
        let column = |j: usize| ColumnMoments {
            reference: reference[j],
            remainder: remainder[j],
            exponent: exponents[j],
            rounding: rounding[j],
        };
        let columns = (0..cols).map(column).collect();
        Ok(Self(moments::Moments { tally, columns, products, extent, precision: Precision::Double }))
    }

    /// Every field, as copies.
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (state, tally, is_full) = (PyDict::new(py), self.0.tally, self.0.extent == Extent::Full);
        require_matrices(if is_full { 3 } else { 0 }, self.n_features())?;
        let mut products = Matrix::of(self.0.products.view()).map_err(translate)?;
        if is_full {
            products.mirror();
        }
        let exponents: Vec<i64> = self.0.columns.iter().map(|column| column.exponent.into()).collect();
        state.set_item("reference", self.mean(py)?)?;
        state.set_item("remainder", self.columnwise(py, |column| column.remainder)?)?;
        state.set_item("rounding", self.columnwise(py, |column| column.rounding)?)?;
        state.set_item("exponents", numpy::PyArray::from_slice(py, &exponents))?;
        state.set_item("products", arrays::matrix(py, products.view())?)?;
        state.set_item("rows", tally.rows)?;
        state.set_item("count", tally.count)?;
        state.set_item("mass", tally.mass)?;
        state.set_item("mass_exponent", tally.exponent)?;
        state.set_item("concentration", tally.concentration)?;
        state.set_item("spread", tally.spread)?;
        state.set_item("weighted", tally.massive)?;
        Ok(state)
    }

    /// The arguments with which pickle makes these sums again.
    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyDict>, bool)> {
        Ok((self.state(py)?, self.0.extent != Extent::Full))
    }

    /// The means and variances alone. Such sums only merge, and serve the calls of `passes`.
    fn diagonal(&self) -> PyResult<Self> {
        let products = Matrix::from_fn(1, self.n_features(), |_, j| self.0.variance(j)).map_err(translate)?;
        Ok(Self(moments::Moments { columns: self.0.columns.clone(), products, extent: Extent::Diagonal, ..self.0 }))
    }

    /// Each column's standard deviation, or without `center` its root mean square.
    fn deviations<'py>(&self, py: Python<'py>, center: bool, ddof: f64) -> PyResult<Bound<'py, PyAny>> {
        let root = self.0.tally.divisor(ddof).map_err(translate)?.sqrt();
        let deviation = |(j, column): (usize, &ColumnMoments)| {
            let about_mean = moments::shifted(self.0.variance(j).max(0.0).sqrt(), column.exponent);
            about_mean.hypot(if center { 0.0 } else { column.reference }) / root
        };
        arrays::vector(py, &Vec::from_iter(self.0.columns.iter().enumerate().map(deviation)))
    }

    /// A stream sees no row twice, so even `f32` rows are summed in `f64`.
    #[staticmethod]
    fn of_rows(py: Python, cells: Cells, weights: Option<Values>, counts: Option<Values>) -> PyResult<Self> {
        let table = cells.table()?;
        let (rows, cols) = table.shape();
        // These sums are merged with others, or copied for a fit.
        require_matrices(2, cols)?;
        let weighting = weighting(&weights, &counts, rows)?;
        let work = || moments::Moments::of(table, weighting, Extent::Full, Precision::Double);
        run(py, rows as f64 * cols as f64 * cols.max(8) as f64, work).map(Self)
    }

    #[staticmethod]
    fn of_sparse(py: Python, cells: Sparse, weights: Option<Values>, counts: Option<Values>) -> PyResult<Self> {
        let matrix = cells.matrix()?;
        let weighting = weighting(&weights, &counts, matrix.shape().0)?;
        run(py, products(matrix.shape()), || moments::Moments::of_sparse(matrix, weighting, Extent::Full)).map(Self)
    }

    /// Moves the rows of `other` here, which leaves it without columns. Once the merge begins, it cannot fail.
    fn absorb(&mut self, mut other: PyRefMut<Self>) -> PyResult<()> {
        if other.n_features() != self.n_features() || other.0.extent != self.0.extent {
            return Err(mismatch());
        }
        self.0.merge(other.take()?);
        Ok(())
    }

    fn decay(&mut self, factor: f64) -> PyResult<()> {
        if !(0.0..=1.0).contains(&factor) {
            return Err(PyValueError::new_err("The factor must be from 0 to 1."));
        }
        self.0.decay(factor);
        Ok(())
    }

    fn copy(&self) -> PyResult<Self> {
        self.0.try_clone().map(Self).map_err(translate)
    }

    #[getter]
    fn n_features(&self) -> usize {
        self.0.columns.len()
    }

    #[getter]
    fn count(&self) -> f64 {
        self.0.tally.count
    }

    fn mean<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.columnwise(py, |column| column.reference)
    }

    fn covariance<'py>(&self, py: Python<'py>, center: bool, ddof: f64) -> PyResult<Bound<'py, PyAny>> {
        require_matrices(3, self.n_features())?;
        arrays::matrix(py, self.0.covariance(center, ddof).map_err(translate)?.view())
    }

    /// The model of these sums, which it uses up: they are left without columns.
    fn fit(this: &Bound<Self>, settings: Settings) -> PyResult<Model> {
        let (moments, options) = (this.try_borrow_mut()?.take()?, settings.options());
        let cols = moments.columns.len();
        run(this.py(), products((cols, cols)), || fit_moments(moments, &options)).map(Model::from)
    }
}

impl Moments {
    pub fn take(&mut self) -> PyResult<moments::Moments> {
        Ok(std::mem::replace(&mut self.0, moments::Moments::empty(0, Extent::Full).map_err(translate)?))
    }

    fn columnwise<'py>(&self, py: Python<'py>, part: fn(&ColumnMoments) -> f64) -> PyResult<Bound<'py, PyAny>> {
        arrays::vector(py, &self.0.columns.iter().map(part).collect::<Vec<_>>())
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Moments>()
}
