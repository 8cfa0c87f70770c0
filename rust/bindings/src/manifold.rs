//! Curves, elastic maps, trees, self-organising maps and neural gas.

use karhunen_core::kernel::data::matrix::Matrix;
use karhunen_core::kernel::data::standardized::Affine;
use karhunen_core::manifold::elastic::Stiffness;
use karhunen_core::manifold::grid::Grid;
use karhunen_core::manifold::mesh::Mesh;
use karhunen_core::manifold::rows::{Source, standardization};
use karhunen_core::manifold::{gas, grammar, soften, som};
use pyo3::prelude::*;

use crate::arrays::{self, Cells, Output, Values};
use crate::call::{require, run, translate};
use crate::model::Job;
use crate::progress::run_reporting;

type Array<'py> = Bound<'py, PyAny>;
/// A lattice's shape, whether it is hexagonal, and which axes are closed. Without one, the shape is (1, nodes).
type Lattice = ([usize; 2], bool, [bool; 2]);
/// The nodes, the edges, the counts, the explained share, and an elastic graph's bend and energies.
type Fitted<'py> = (Array<'py>, Vec<[usize; 2]>, Vec<usize>, f64, Option<(f64, Vec<f64>)>);

fn grid((shape, hexagonal, closed): Lattice) -> PyResult<Grid> {
    require(shape.iter().all(|len| (1..1 << 24).contains(len)), "a lattice with nodes")?;
    Ok(Grid { shape, hexagonal, closed })
}

fn affine([mean, units]: &[Values; 2], cols: usize) -> PyResult<Affine> {
    require(
        cols > 0 && mean.slice().len() == cols && units.slice().len() == cols,
        "a mean and a unit for each column",
    )?;
    standardization(mean.slice(), units.slice()).map_err(translate)
}

/// Fits the graph of this `kind`. `frame` is each column's mean and unit, and `axes` are three principal axes in those.
///
/// `settings` are the stretch and the bend, or a self-organising map's radius and None.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn fit_graph<'py>(
    py: Python<'py>,
    kind: &str,
    cells: Cells,
    gaps: bool,
    weights: Option<Values>,
    frame: [Values; 2],
    axes: Values,
    lattice: Lattice,
    settings: (f64, Option<f64>),
    seed: u64,
    advance: Option<Py<PyAny>>,
) -> PyResult<Fitted<'py>> {
    let (table, weights, axes, grid) =
        (cells.table()?, weights.as_ref().map(Values::slice), axes.matrix()?, grid(lattice)?);
    let ((rows, cols), count) = (table.shape(), grid.count());
    let weighs = weights.is_none_or(|weights| weights.len() == rows && weights.iter().any(|&weight| weight > 0.0));
    require(rows > 0 && weighs && axes.view().shape() == (3, cols), "rows of some weight, and three axes")?;
    let affine = affine(&frame, cols)?;
    let graph = run_reporting(py, f64::INFINITY, advance, |progress| {
        let source = Source::new(table, &affine, gaps, weights)?;
        let stiffness = Stiffness { stretch: settings.0, bend: settings.1.unwrap_or(0.0) };
        match kind {
            "tree" => grammar::fit(&source, &axes, count, stiffness, seed, progress),
            "som" => som::fit(&source, &axes, &grid, settings.0, seed, progress),
            "gas" => gas::fit(&source, count, seed, progress),
            _ => soften::fit(&source, &axes, &grid, settings, seed, progress),
        }
    })?;
    let elastic = graph.elastic.map(|(stiffness, energies)| (stiffness.bend, energies));
    Ok((arrays::matrix(py, graph.nodes.view())?, graph.edges, graph.counts, graph.explained, elastic))
}

/// The position of each node of a lattice, the corners of its cells, and their positions before any wrapping.
#[pyfunction]
fn lattice_cells<'py>(py: Python<'py>, lattice: Lattice) -> PyResult<(Array<'py>, Vec<usize>, Array<'py>)> {
    let grid = grid(lattice)?;
    let positions = |sites: Vec<[isize; 2]>| {
        let places = Matrix::from_fn(sites.len(), 2, |i, axis| grid.position(sites[i])[axis]).map_err(translate)?;
        arrays::matrix(py, places.view())
    };
    Ok((positions(grid.sites().collect())?, grid.cells().0, positions(grid.cell_sites().0)?))
}

/// The nodes and cells that a `GraphResult` places rows on.
#[pyclass(frozen, module = "karhunen._core")]
struct GraphMesh {
    affine: Affine,
    mesh: Mesh,
    corners: usize,
    gaps: bool,
}

impl GraphMesh {
    fn source<'a>(&'a self, cells: &'a Cells) -> PyResult<Source<'a>> {
        let table = cells.table()?;
        require(table.shape().1 == self.mesh.nodes.cols(), "the columns of the fit")?;
        Source::new(table, &self.affine, self.gaps, None).map_err(translate)
    }
}

#[pymethods]
impl GraphMesh {
    #[new]
    fn new(frame: [Values; 2], nodes: Values, cells: Vec<usize>, corners: usize, gaps: bool) -> PyResult<Self> {
        let (nodes, used) = (nodes.matrix()?, std::collections::BTreeSet::from_iter(cells.iter().copied()));
        let whole = (1..=3).contains(&corners) && !cells.is_empty() && cells.len().is_multiple_of(corners);
        require(whole && used.into_iter().eq(0..nodes.rows()), "cells that cover the nodes")?;
        let affine = affine(&frame, nodes.cols())?;
        Ok(Self {
            affine,
            mesh: Mesh::new(nodes, &cells, corners, gaps).map_err(translate)?,
            corners: cells.len(),
            gaps,
        })
    }

    /// The `values`, which have a row for each corner of each cell, at each row's place.
    fn interpolate<'py>(&self, py: Python<'py>, cells: Cells<'py>, values: Values) -> PyResult<Array<'py>> {
        let (source, values) = (self.source(&cells)?, values.view()?);
        require(values.shape().0 == self.corners && values.shape().1 > 0, "values for each corner")?;
        let (rows, width, products) = (source.shape().0, values.shape().1, self.mesh.nodes.padded().len());
        let job = Job { py, rows, flat: cells.is_flat(), width, products, out: None };
        match cells.table()?.is_single() {
            true => job.run::<f32>(|out| self.mesh.interpolate(&source, values, out)),
            false => job.run::<f64>(|out| self.mesh.interpolate(&source, values, out)),
        }
    }

    /// Each row's nearest node, its second nearest, and its distance from the first.
    fn assign<'py>(&self, py: Python<'py>, cells: Cells<'py>) -> PyResult<[Array<'py>; 3]> {
        let source = self.source(&cells)?;
        let shape = &[source.shape().0];
        let (mut first, mut second, mut distances) =
            (Output::new(py, shape)?, Output::new(py, shape)?, Output::new(py, shape)?);
        let (a, b, c) = (first.slice(), second.slice(), distances.slice());
        run(py, shape[0] as f64 * self.mesh.nodes.padded().len() as f64, || self.mesh.assign(&source, a, b, c))?;
        Ok([first.into_any(), second.into_any(), distances.into_any()])
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_graph, module)?)?;
    module.add_function(wrap_pyfunction!(lattice_cells, module)?)?;
    module.add_class::<GraphMesh>()
}
