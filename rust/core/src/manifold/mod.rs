//! Curves, surfaces and graphs that are fitted to rows.
//!
//! All five methods alternate two steps. Each row goes to its nearest node, which yields each node's weight and sum
//! ([`sums`]). Then the nodes move, by those alone. Early rounds run on samples ([`rows`]).
//!
//! | Module | What it holds |
//! |---|---|
//! | [`rows`] | The table in blocks, centred and of unit total variance, and samples of it |
//! | [`sums`] | The first step, and k-means |
//! | [`mesh`] | The nearest point on segments or triangles |
//! | [`grid`] | Chains and lattices, and their places on the principal axes |
//! | [`elastic`] | The elastic energy, and its descent |
//! | [`path`] | A start for curves that wind |
//! | [`soften`] | Curves and elastic maps, and the choice of their stiffness |
//! | [`grammar`] | Trees |
//! | [`som`], [`gas`] | Self-organising maps and neural gas |
//!
//! The folder may import all others.

pub mod elastic;
pub mod gas;
pub mod grammar;
pub mod grid;
pub mod mesh;
pub mod path;
pub mod rows;
pub mod soften;
pub mod som;
pub mod sums;

use crate::Result;
use crate::kernel::data::matrix::Matrix;
use elastic::Stiffness;
use mesh::Mesh;
use rows::{Rows, Source};

/// A fitted graph, in the units of [`Source`].
pub struct Graph {
    pub nodes: Matrix,
    pub edges: Vec<[usize; 2]>,
    /// The rows of positive weight that are nearest to each node.
    pub counts: Vec<usize>,
    /// The share of the sum of squares that the nearest points keep.
    pub explained: f64,
    /// The stiffness of an elastic graph, and its energy in each round on all rows.
    pub elastic: Option<(Stiffness, Vec<f64>)>,
}

impl Graph {
    /// Measures the fit of `mesh` in one pass.
    fn measure(source: &Source, mesh: Mesh, edges: Vec<[usize; 2]>) -> Result<Self> {
        let (count, rows) = (mesh.nodes.rows(), Rows::All(source));
        let (counts, left, total) = rows.fold(
            count,
            || Ok((vec![0; count], 0.0, 0.0)),
            |(counts, left, total), block| {
                for (i, place) in mesh.locate(block).iter().enumerate() {
                    counts[place.node] += usize::from(block.weights[i] > 0.0);
                    *left += block.weights[i] * place.square;
                    *total += block.weights[i] * block.packed.norms()[i];
                }
                Ok(())
            },
            |all, part| {
                all.0.iter_mut().zip(part.0).for_each(|(count, more)| *count += more);
                (all.1, all.2) = (all.1 + part.1, all.2 + part.2);
            },
        )?;
        let explained = if total > 0.0 { 1.0 - left / total } else { 1.0 };
        Ok(Self { nodes: mesh.nodes, edges, counts, explained, elastic: None })
    }
}

/// The sum of `term(0..len)`, in four chains that run side by side.
#[inline(always)]
fn sum_of(len: usize, term: impl Fn(usize) -> f64) -> f64 {
    let mut sums = [0.0; 4];
    for four in 0..len / 4 {
        (0..4).for_each(|lane| sums[lane] += term(4 * four + lane));
    }
    (len / 4 * 4..len).map(term).sum::<f64>() + (sums[0] + sums[2]) + (sums[1] + sums[3])
}

/// The nodes that are joined to each of `count` nodes.
fn neighbours(count: usize, edges: &[[usize; 2]]) -> Vec<Vec<usize>> {
    let mut lists = vec![Vec::new(); count];
    for &[a, b] in edges {
        lists[a].push(b);
        lists[b].push(a);
    }
    lists
}
