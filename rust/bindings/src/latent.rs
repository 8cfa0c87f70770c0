//! Independent components, projection pursuit and bottleneck networks.

use karhunen_core::kernel::data::matrix::View;
use karhunen_core::latent::bottleneck::{self, Data, Network, Task};
use karhunen_core::latent::ica;
use karhunen_core::latent::pursuit::{self, Index};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{self, Cells, Values};
use crate::call::{require, translate};
use crate::model::{Job, Model};
use crate::progress::run_reporting;

type Array<'py> = Bound<'py, PyAny>;
type Sources<'py> = (Array<'py>, Array<'py>, Vec<f64>, Vec<bool>, usize);

fn whitened<'a>(rows: &'a Values, least: usize) -> PyResult<View<'a>> {
    let view = rows.view()?;
    require(0 < least && least <= view.shape().1 && view.shape().0 > 1, "whitened rows with enough columns")?;
    Ok(view)
}

/// The unmixing matrix of whitened rows, the transpose of its inverse, the kurtoses, the marks and the count of steps.
#[pyfunction]
fn fit_ica<'py>(
    py: Python<'py>,
    rows: Values,
    orthogonal: bool,
    seed: u64,
    advance: Option<Py<PyAny>>,
) -> PyResult<Sources<'py>> {
    let rows = whitened(&rows, 1)?;
    let found = run_reporting(py, f64::INFINITY, advance, |progress| ica::fit(rows, orthogonal, seed, progress))?;
    let (unmixing, patterns) = (arrays::matrix(py, found.unmixing.view())?, arrays::matrix(py, found.patterns.view())?);
    Ok((unmixing, patterns, found.excess_kurtosis, found.identifiable, found.steps))
}

/// The axes of the views of whitened rows, and the index of each view.
#[pyfunction]
fn fit_pursuit<'py>(
    py: Python<'py>,
    rows: Values,
    count: usize,
    index: &str,
    seed: u64,
    advance: Option<Py<PyAny>>,
) -> PyResult<(Array<'py>, Vec<f64>)> {
    let rows = whitened(&rows, count)?;
    let index = match index {
        "holes" => Index::Holes,
        "mass" => Index::Mass,
        "friedman" => Index::Friedman,
        _ => return Err(PyValueError::new_err("Expected the name of an index.")),
    };
    let (axes, values) =
        run_reporting(py, f64::INFINITY, advance, |progress| pursuit::fit(rows, count, index, seed, progress))?;
    Ok((arrays::matrix(py, axes.view())?, values))
}

fn data<'a>(cells: &'a Cells, gaps: Option<&'a Values<u8>>, width: usize) -> PyResult<Data<'a>> {
    let (table, gaps) = (cells.table()?, gaps.map(Values::slice));
    require(table.shape().1 == width && gaps.is_none_or(|gaps| gaps.len() == table.shape().0 * width), "other shapes")?;
    Ok(Data { table, gaps })
}

/// The layers of a network that starts as `pca`, and the shares of the variance that it and `pca` keep.
#[pyfunction]
fn fit_bottleneck<'py>(
    pca: &Bound<'py, Model>,
    cells: Cells,
    gaps: Option<Values<u8>>,
    weights: Option<Values>,
    hidden: usize,
    seed: u64,
    advance: Option<Py<PyAny>>,
) -> PyResult<(Vec<Array<'py>>, [f64; 2])> {
    let (py, pca, weights) = (pca.py(), &pca.get().model, weights.as_ref().map(Values::slice));
    let data = data(&cells, gaps.as_ref(), pca.components.cols())?;
    require(
        hidden > 0 && weights.is_none_or(|weights| weights.len() == data.table.shape().0),
        "units, and a weight a row",
    )?;
    let (layers, shares) = run_reporting(py, f64::INFINITY, advance, |progress| {
        let (network, shares) = bottleneck::fit(pca, data, weights, hidden, seed, progress)?;
        Ok((network.layers()?, shares))
    })?;
    Ok((layers.iter().map(|layer| arrays::matrix(py, layer.view())).collect::<PyResult<_>>()?, shares))
}

/// The network that a `BottleneckResult` wraps.
#[pyclass(frozen, module = "karhunen._core")]
struct Bottleneck {
    pca: Py<Model>,
    network: Network,
}

#[pymethods]
impl Bottleneck {
    #[new]
    fn new(pca: Py<Model>, layers: [Values; 4]) -> PyResult<Self> {
        let [a, b, c, d] = layers.each_ref().map(Values::view);
        let network = Network::of_layers([a?, b?, c?, d?]).map_err(translate)?;
        let fits = pca.get().model.components.view().shape() == (network.shape.codes, network.shape.cols);
        require(fits, "layers with the columns and the components of the model")?;
        Ok(Self { pca, network })
    }

    /// `task` is "encode", "decode" or "reconstruct".
    fn apply<'py>(
        &self,
        py: Python<'py>,
        cells: Cells<'py>,
        gaps: Option<Values<u8>>,
        task: &str,
    ) -> PyResult<Array<'py>> {
        let (pca, network) = (&self.pca.get().model, &self.network);
        let (task, given) = match task {
            "encode" => (Task::Encode, network.shape.cols),
            "decode" => (Task::Decode, network.shape.codes),
            _ => (Task::Reconstruct, network.shape.cols),
        };
        let data = data(&cells, gaps.as_ref().filter(|_| task != Task::Decode), given)?;
        let (rows, width, products) = (data.table.shape().0, task.width(network), network.shape.weights());
        let job = Job { py, rows, flat: cells.is_flat(), width, products, out: None };
        match data.table.is_single() {
            true => job.run::<f32>(|out| bottleneck::apply(pca, network, data, task, out)),
            false => job.run::<f64>(|out| bottleneck::apply(pca, network, data, task, out)),
        }
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_ica, module)?)?;
    module.add_function(wrap_pyfunction!(fit_pursuit, module)?)?;
    module.add_function(wrap_pyfunction!(fit_bottleneck, module)?)?;
    module.add_class::<Bottleneck>()
}
