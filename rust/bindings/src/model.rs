//! The model that a `PCAResult` wraps.

use karhunen_core::analysis::derive;
use karhunen_core::kernel::data::matrix::ViewMut;
use karhunen_core::kernel::data::table::Kind;
use karhunen_core::kernel::simd::Real;
use karhunen_core::linalg::eigen::choice::Solver;
use karhunen_core::linalg::tolerances::Precision;
use karhunen_core::model::project::{Projectors, Restore};
use karhunen_core::model::{self, Estimate, Frame, Sample, whitening};
use karhunen_core::pca::sparse;
use numpy::{Element, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Cells, Output, Values};
use crate::call::{intern, run};
use crate::pca::sparse::Sparse;

#[pyclass(frozen, module = "karhunen._core")]
pub struct Model {
    pub model: model::Model,
    projectors: Projectors,
    sparse_projector: sparse::Projector,
}

impl From<model::Model> for Model {
    fn from(model: model::Model) -> Self {
        Self { model, projectors: Projectors::default(), sparse_projector: sparse::Projector::default() }
    }
}

impl Model {
    pub fn require_width(&self, width: usize) -> PyResult<()> {
        let cols = self.shape().1;
        if width == cols { Ok(()) } else { Err(PyValueError::new_err(format!("Expected {cols} columns."))) }
    }
}

#[pymethods]
impl Model {
    /// The inverse of `state`. It checks the shapes, on which the kernels rely.
    #[new]
    fn new(state: &Bound<PyDict>) -> PyResult<Self> {
        let (py, field) = (state.py(), |name| state.as_any().get_item(name));
        let vector = |name| field(name)?.extract::<Values>()?.to_vec();
        let optional = |name| if field(name)?.is_none() { Ok(None) } else { vector(name).map(Some) };
        let kind = field(intern!(py, "kind"))?;
        let kind =
            model::Kind::ALL.into_iter().find(|known| kind.extract().is_ok_and(|name: &str| name == known.name()));
        let estimate = |spectrum| -> PyResult<_> {
            let (known, ceiling) = (field(intern!(py, "known"))?, field(intern!(py, "ceiling"))?);
            Ok(Estimate { spectrum, known: known.extract()?, ceiling: ceiling.extract()? })
        };
        let model = model::Model {
            kind: kind.ok_or_else(|| PyValueError::new_err("The model's kind is not known."))?,
            frame: Frame {
                reference: vector(intern!(py, "reference"))?,
                remainder: vector(intern!(py, "remainder"))?,
                scale: vector(intern!(py, "scale"))?,
                exponent: field(intern!(py, "exponent"))?.extract()?,
            },
            sample: Sample {
                count: field(intern!(py, "count"))?.extract()?,
                effective_size: field(intern!(py, "effective_size"))?.extract()?,
                dimensions: field(intern!(py, "dimensions"))?.extract()?,
                ddof: field(intern!(py, "ddof"))?.extract()?,
                centered: field(intern!(py, "centered"))?.extract()?,
                standardized: field(intern!(py, "standardized"))?.extract()?,
                weighted: field(intern!(py, "weighted"))?.extract()?,
            },
            eigenvalues: vector(intern!(py, "eigenvalues"))?,
            components: field(intern!(py, "components"))?.extract::<Values>()?.matrix()?,
            spectrum: optional(intern!(py, "spectrum"))?,
            estimate: optional(intern!(py, "estimate"))?.map(estimate).transpose()?,
            variances: vector(intern!(py, "variances"))?,
            total_variance: field(intern!(py, "total_variance"))?.extract()?,
            residual_variance: field(intern!(py, "residual_variance"))?.extract()?,
            whitening_floor: field(intern!(py, "whitening_floor"))?.extract()?,
            solver: field(intern!(py, "solver"))?.extract::<String>()?.into(),
        };
        model.check().map_err(crate::call::translate)?;
        Ok(model.into())
    }

    /// Every field, with read-only arrays.
    ///
    /// Variances are those of the frame: times 4 to the `exponent` they are the true ones.
    fn state<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let (py, model) = (this.py(), &this.get().model);
        let (state, Frame { reference, remainder, scale, exponent }) = (PyDict::new(py), &model.frame);
        let vector = |values: &[f64]| arrays::vector(py, values).and_then(arrays::frozen);
        state.set_item(intern!(py, "reference"), vector(reference)?)?;
        state.set_item(intern!(py, "remainder"), vector(remainder)?)?;
        state.set_item(intern!(py, "scale"), vector(scale)?)?;
        state.set_item(intern!(py, "eigenvalues"), vector(&model.eigenvalues)?)?;
        state.set_item(intern!(py, "variances"), vector(&model.variances)?)?;
        state.set_item(intern!(py, "components"), Self::components(this)?)?;
        state.set_item(intern!(py, "spectrum"), model.spectrum.as_deref().map(vector).transpose()?)?;
        state.set_item(intern!(py, "exponent"), exponent)?;
        state.set_item(intern!(py, "count"), model.sample.count)?;
        state.set_item(intern!(py, "effective_size"), model.sample.effective_size)?;
        state.set_item(intern!(py, "dimensions"), model.sample.dimensions)?;
        state.set_item(intern!(py, "ddof"), model.sample.ddof)?;
        state.set_item(intern!(py, "centered"), model.sample.centered)?;
        state.set_item(intern!(py, "standardized"), model.sample.standardized)?;
        state.set_item(intern!(py, "total_variance"), model.total_variance)?;
        state.set_item(intern!(py, "residual_variance"), model.residual_variance)?;
        state.set_item(intern!(py, "kind"), model.kind.name())?;
        state.set_item(intern!(py, "weighted"), model.sample.weighted)?;
        state.set_item(intern!(py, "whitening_floor"), model.whitening_floor)?;
        let estimate = model.estimate.as_ref();
        state.set_item(intern!(py, "estimate"), estimate.map(|estimate| vector(&estimate.spectrum)).transpose()?)?;
        state.set_item(intern!(py, "known"), estimate.map(|estimate| estimate.known))?;
        state.set_item(intern!(py, "ceiling"), estimate.map(|estimate| estimate.ceiling))?;
        state.set_item(intern!(py, "solver"), &*model.solver)?;
        Ok(state)
    }

    fn components<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        arrays::shared(this, |this| &this.model.components)
    }

    /// The eigenvalues in true units.
    fn eigenvalues<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrays::vector(py, &self.model.true_eigenvalues())
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.model.components.view().shape()
    }

    /// This model, with signs that follow the rows of `reference`.
    fn aligned(&self, reference: Values) -> PyResult<Self> {
        let reference = reference.view()?;
        self.require_width(reference.shape().1)?;
        derive::aligned(&self.model, reference).map(Self::from).map_err(crate::call::translate)
    }

    /// (W, b), for which the scores are X W + b.
    fn affine<'py>(&self, whiten: bool, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        let (kept, cols) = self.shape();
        let (mut weights, mut offsets) = (Output::new(py, &[cols, kept])?, Output::new(py, &[kept])?);
        derive::affine(&self.model, whiten, weights.view(), offsets.slice());
        Ok((weights.into_any(), offsets.into_any()))
    }

    /// For a model of one component, each row's whitened score times `factor` plus `offset`, as float64.
    ///
    /// The rows are cells or sparse. The result is `None` as for `project`.
    fn predict<'py>(&self, rows: &Bound<'py, PyAny>, factor: f64, offset: f64) -> PyResult<Option<Bound<'py, PyAny>>> {
        let ((kept, cols), Self { model, projectors, .. }, py) = (self.shape(), self, rows.py());
        let fill = |shape: (usize, usize), work: &(dyn Fn(ViewMut) -> karhunen_core::Result<()> + Sync)| {
            if (kept, shape.1) != (1, cols) {
                return Ok(None);
            }
            let mut out = Output::new(py, &[shape.0])?;
            let values = out.slice();
            run(py, shape.0 as f64 * cols as f64, || {
                work(ViewMut::new(values, shape.0, 1, 1))?;
                values.iter_mut().for_each(|value| *value = *value * factor + offset);
                Ok(())
            })?;
            Ok(Some(out.into_any()))
        };
        if let Ok(cells) = rows.extract::<Cells>() {
            let Ok(table) = cells.table() else { return Ok(None) };
            return fill(table.shape(), &|out| projectors.project(model, table, true, out));
        }
        let sparse = rows.extract::<Sparse>()?;
        let matrix = sparse.matrix()?;
        fill(matrix.shape(), &|out| self.sparse_projector.project(model, matrix, true, out))
    }

    /// The scores, or `None` unless `cells` can be read in place and have the model's columns.
    ///
    /// An `out` of float64 asks for that type even for float32 rows.
    fn project<'py>(
        &self,
        cells: Cells<'py>,
        whiten: bool,
        out: Option<Bound<'py, PyAny>>,
        py: Python<'py>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let ((kept, cols), Self { model, projectors, .. }) = (self.shape(), self);
        let Some(table) = cells.table().ok().filter(|table| table.shape().1 == cols) else { return Ok(None) };
        let double = out.as_ref().is_some_and(|out| out.extract::<Values>().is_ok());
        let out = out.map(|out| (out, cells.arrays().to_vec()));
        let job = Job { py, rows: table.shape().0, flat: cells.is_flat(), width: kept, products: kept * cols, out };
        Ok(Some(match table.is_single() {
            true if !double => job.run(|out| projectors.project_single(model, table, whiten, out))?,
            _ => job.run(|out| projectors.project(model, table, whiten, out))?,
        }))
    }

    /// The scores of sparse rows.
    fn project_sparse<'py>(&self, cells: Sparse, whiten: bool, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let ((kept, cols), matrix, projector) = (self.shape(), cells.matrix()?, &self.sparse_projector);
        let (rows, width) = matrix.shape();
        self.require_width(width)?;
        let products = kept * (matrix.entries() + cols).div_ceil(rows.max(1));
        let job = Job { py, rows, flat: false, width: kept, products, out: None };
        match matrix.kind() {
            Kind::F32 => job.run::<f32>(|out| projector.project(&self.model, matrix, whiten, out)),
            _ => job.run::<f64>(|out| projector.project(&self.model, matrix, whiten, out)),
        }
    }

    /// `what` is "scores", "whitened", "reconstruction" or "residuals". The result is `None` as for `project`.
    fn restore<'py>(&self, cells: Cells<'py>, what: &str, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let ((kept, cols), Self { model, projectors, .. }) = (self.shape(), self);
        let (what, width) = match what {
            "reconstruction" => (Restore::Reconstruction, cols),
            "residuals" => (Restore::Residuals, cols),
            _ => (Restore::FromScores { whitened: what == "whitened" }, kept),
        };
        let Some(table) = cells.table().ok().filter(|table| table.shape().1 == width) else { return Ok(None) };
        let job =
            Job { py, rows: table.shape().0, flat: cells.is_flat(), width: cols, products: kept * cols, out: None };
        Ok(Some(match table.is_single() {
            true => job.run::<f32>(|out| projectors.restore(model, table, what, out))?,
            false => job.run::<f64>(|out| projectors.restore(model, table, what, out))?,
        }))
    }
}

/// A call that makes `width` values for each row of a table, at `products` multiply-adds a row.
pub struct Job<'py> {
    pub py: Python<'py>,
    pub rows: usize,
    pub flat: bool,
    pub width: usize,
    pub products: usize,
    /// The caller's array for the result, and the arrays that the call reads.
    pub out: Option<(Bound<'py, PyAny>, Vec<Bound<'py, PyUntypedArray>>)>,
}

impl<'py> Job<'py> {
    pub fn run<T: Element + Real>(
        self,
        work: impl FnOnce(ViewMut<T>) -> karhunen_core::Result<()> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        let shape = &[self.rows, self.width][usize::from(self.flat)..];
        let mut out = self
            .out
            .map_or_else(|| Output::unset(self.py, shape), |(out, inputs)| Output::given(&out, shape, &inputs))?;
        let view = out.view();
        run(self.py, self.rows as f64 * self.products as f64, || work(view))?;
        Ok(out.into_any())
    }
}

/// For each row of `variances`, those of one model's columns, the eigenvalue up to which a direction whitens to 0.
#[pyfunction]
fn whitening_floors<'py>(py: Python<'py>, variances: Values, single: bool) -> PyResult<Bound<'py, PyAny>> {
    let precision = if single { Precision::Single } else { Precision::Double };
    let models = variances.slice().chunks(variances.shape().last().map_or(1, |&cols| cols.max(1)));
    arrays::vector(py, &Vec::from_iter(models.map(|variances| whitening::floor(variances, precision))))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(whitening_floors, module)?)?;
    module.add("SOLVERS", pyo3::types::PyTuple::new(module.py(), Solver::ALL.map(Solver::name))?)?;
    module.add("TYPICAL_COLUMNS", whitening::FEWEST_COLUMNS)?;
    module.add_class::<Model>()
}
