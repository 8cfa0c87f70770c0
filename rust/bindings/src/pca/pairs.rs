//! Fits with a weight for each pair of rows.

use karhunen_core::model::Options;
use karhunen_core::pca::pairwise::{self, ClassWeights, PairWeights, Scatter};
use karhunen_core::runtime::memory;
use pyo3::prelude::*;

use crate::arrays::{self, Cells, Values};
use crate::call::run;
use crate::model::Model;
use crate::pca::fit::{Settings, products};
use crate::pca::sparse::Sparse;

/// What a fit holds for each column, beside its matrices.
const COLUMN_BYTES: f64 = 200.0;

/// The weights as `karhunen._pca._pairs.read_pairs` returns them.
#[derive(FromPyObject)]
enum Pairs<'py> {
    Matrix(Cells<'py>),
    Classes(Values<'py, usize>, Values<'py, usize>, f64, f64),
    InverseDistance(f64),
    Graph(Sparse<'py>),
}

impl Pairs<'_> {
    fn weights(&self) -> PyResult<PairWeights<'_>> {
        Ok(match self {
            Self::Matrix(cells) => PairWeights::Matrix(cells.table()?),
            &Self::Classes(ref order, ref bounds, within, between) => {
                PairWeights::Classes(ClassWeights { order: order.slice(), bounds: bounds.slice(), within, between })
            }
            Self::InverseDistance(power) => PairWeights::InverseDistance(*power),
            Self::Graph(graph) => PairWeights::Graph(graph.matrix()?),
        })
    }
}

fn pair_products((rows, cols): (usize, usize)) -> f64 {
    products((rows, cols)) + (rows as f64).powi(2) * cols as f64
}

#[pyfunction]
fn fit_pairwise(py: Python, cells: Cells, pairs: Pairs, settings: Settings) -> PyResult<Model> {
    let (table, weights, options) = (cells.table()?, pairs.weights()?, settings.options());
    let work = || {
        memory::ensure(COLUMN_BYTES * table.shape().1 as f64, || "Pass fewer columns.".into())?;
        pairwise::fit_pairwise(table, weights, &options)
    };
    run(py, pair_products(table.shape()), work).map(Model::from)
}

#[pyfunction]
fn pairwise_covariance<'py>(py: Python<'py>, cells: Cells, pairs: Pairs) -> PyResult<Bound<'py, PyAny>> {
    let (table, weights) = (cells.table()?, pairs.weights()?);
    let work = || {
        memory::ensure(32.0 * (table.shape().1 as f64).powi(2), || "Use kl.fit_pairwise, or fewer columns.".into())?;
        Scatter::new(table, weights, &Options::default())?.moments()?.covariance(true, 0.0)
    };
    arrays::matrix(py, run(py, pair_products(table.shape()), work)?.view())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_pairwise, module)?)?;
    module.add_function(wrap_pyfunction!(pairwise_covariance, module)?)
}
