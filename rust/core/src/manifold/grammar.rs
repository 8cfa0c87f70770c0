//! Principal trees, grown by a topological grammar (Gorban, Sumner and Zinovyev, 2007).
//!
//! Two steps that split an edge or add a leaf are followed by one that shrinks an edge. Each keeps the change with the
//! least elastic energy. All changes are screened by moving only the rows beside them, and solving once. The best few
//! are then refitted. The full tree is pruned and regrown for as long as that lowers its energy.

use fastrand::Rng;

use super::elastic::{Springs, Stiffness};
use super::mesh::Mesh;
use super::rows::{Sample, Source};
use super::sums::Sums;
use super::{Graph, neighbours, sum_of};
use crate::kernel::blas::level1::squared_distance;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::distance::nearest::Packed;
use crate::kernel::simd::dispatch;
use crate::runtime::{partition, pool};
use crate::{Progress, Result};

/// The tree grows on this many rows, or on the second number for each node if that is more.
const SAMPLE: [usize; 2] = [2000, 20];
/// How many changes of each kind are refitted: the first number, or the second over the number of nodes. Small trees
/// are quick to refit, and a change moves more of their rows than screening allows for.
const FINALISTS: [usize; 2] = [3, 100];
/// A refit ends when a round lowers the energy by less than this share: as the tree grows, and once it is full.
const GROWING: f64 = 2e-3;
const FULL: f64 = 1e-4;
/// The ways in which a full tree is regrown. Each step adds a node (true) or takes one away.
const REGROWTHS: [&[bool]; 4] =
    [&[true, false], &[false, true], &[true, true, false, false], &[false, false, true, true]];
/// Energies within this share tie. Changes that differ only in their numbering must not be told apart by rounding.
const TIE: f64 = 1e-9;

struct Tree {
    nodes: Matrix,
    edges: Vec<[usize; 2]>,
}

#[derive(Clone, Copy)]
enum Change {
    /// Puts a node in the middle of this edge.
    Split(usize),
    /// Joins a new leaf to this node.
    Sprout(usize),
    /// Makes one node of the ends of this edge. That also removes leaves.
    Shrink(usize),
}

/// The rows of a sample under the present tree, with their nodes' coordinates in their gaps.
struct Partition {
    rows: Matrix,
    /// For each node, its rows with their weights and squared distances.
    members: Vec<Vec<(usize, f64, f64)>>,
    sums: Sums,
    neighbours: Vec<Vec<usize>>,
}

impl Partition {
    fn new(sample: &Sample, tree: &Tree) -> Result<Self> {
        let (count, cols) = tree.nodes.view().shape();
        let packed = Packed::nodes(&tree.nodes, sample.rows().has_gaps())?;
        let (mut rows, mut sums) = (Matrix::zeros(sample.each().count(), cols)?, Sums::zeros(count, cols, false)?);
        let mut members = vec![Vec::new(); count];
        let nearest = sample.blocks.iter().flat_map(|block| packed.nearest(&block.packed));
        for (row, ((block, i), node)) in sample.each().zip(nearest).enumerate() {
            block.residual(i, tree.nodes.row(node), rows.row_mut(row));
            rows.row_mut(row).iter_mut().zip(tree.nodes.row(node)).for_each(|(x, y)| *x += y);
            members[node].push((row, block.weights[i], block.square(i, tree.nodes.row(node))));
            give(&mut sums, node, rows.row(row), block.weights[i]);
        }
        Ok(Self { rows, members, sums, neighbours: neighbours(count, &tree.edges) })
    }

    /// The tree after a `change`, and its sums once the rows beside the change have moved.
    fn apply(&self, tree: &Tree, change: Change) -> Result<(Tree, Sums)> {
        let ((count, cols), old) = (tree.nodes.view().shape(), &tree.nodes);
        let (mut edges, mut order) = (tree.edges.clone(), Vec::from_iter(0..count));
        let between = |a: usize, b: usize, share: f64| {
            Vec::from_iter((0..cols).map(|c| old[(a, c)] + share * (old[(b, c)] - old[(a, c)])))
        };
        let (point, donors) = match change {
            Change::Split(edge) => {
                let [a, b] = edges[edge];
                edges[edge] = [a, count];
                edges.push([count, b]);
                (between(a, b, 0.5), vec![a, b])
            }
            Change::Sprout(node) => {
                edges.push([node, count]);
                let mean =
                    self.sums.columns(node).zip(old.row(node)).map(|((sum, n), &y)| if n > 0.0 { sum / n } else { y });
                let point =
                    if let [inner] = self.neighbours[node][..] { between(inner, node, 2.0) } else { mean.collect() };
                (point, [node].into_iter().chain(self.neighbours[node].iter().copied()).collect())
            }
            Change::Shrink(edge) => {
                let [a, b] = edges.swap_remove(edge);
                let (kept, gone) = (a.min(b), a.max(b));
                order.swap_remove(gone);
                for node in edges.as_flattened_mut() {
                    *node = if *node == gone {
                        kept
                    } else if *node == count - 1 {
                        gone
                    } else {
                        *node
                    };
                }
                let (mut nodes, mut sums) = (old.pick(&order)?, Sums::zeros(count - 1, cols, false)?);
                nodes.row_mut(kept).copy_from_slice(&between(a, b, 0.5));
                sums.table = self.sums.table.pick(&order)?;
                sums.table.row_mut(kept).iter_mut().zip(self.sums.table.row(gone)).for_each(|(sum, more)| *sum += more);
                return Ok((Tree { nodes, edges }, sums));
            }
        };
        order.push(0);
        let (mut nodes, mut sums) = (old.pick(&order)?, Sums::zeros(count + 1, cols, false)?);
        nodes.row_mut(count).copy_from_slice(&point);
        sums.table.view_mut().rows(0..count).assign(self.sums.table.view());
        dispatch!(_ => for &donor in &donors {
            for &(row, weight, square) in &self.members[donor] {
                if squared_distance(self.rows.row(row), &point) < (1.0 - TIE) * square {
                    give(&mut sums, donor, self.rows.row(row), -weight);
                    give(&mut sums, count, self.rows.row(row), weight);
                }
            }
        });
        Ok((Tree { nodes, edges }, sums))
    }

    /// The tree after a `change` and one solve, and its energy less the rows' mean square.
    fn screen(&self, tree: &Tree, change: Change, stiffness: Stiffness) -> Result<(Tree, f64)> {
        pool::checkpoint()?;
        let (mut tree, sums) = self.apply(tree, change)?;
        let springs = Springs::of_tree(&tree.edges, stiffness);
        springs.solve(&sums, &mut tree.nodes)?;
        let misfit = |node: usize| {
            let (y, sum, weight) = (tree.nodes.row(node), sums.table.row(node), sums.weight(node));
            sum_of(y.len(), |c| y[c] * (weight * y[c] - 2.0 * sum[c]))
        };
        let energy = sum_of(tree.nodes.rows(), misfit) / sums.total_weight() + springs.energy(&tree.nodes);
        Ok((tree, energy))
    }
}

#[inline(always)]
fn give(sums: &mut Sums, node: usize, row: &[f64], weight: f64) {
    let (total, cells) = sums.table.row_mut(node).split_last_mut().expect("there is a weight");
    *total += weight;
    cells.iter_mut().zip(row).for_each(|(sum, x)| *sum += weight * x);
}

/// The first of the least `energies`.
fn least(energies: &[f64]) -> usize {
    (0..energies.len())
        .fold(0, |best, k| if energies[k] < energies[best] - TIE * energies[best].abs() { k } else { best })
}

/// The best tree that one change makes of `tree`, which `grows` or shrinks, and its energy.
fn step(sample: &Sample, tree: &Tree, grows: bool, stiffness: Stiffness, tolerance: f64) -> Result<(Tree, f64)> {
    /// The time that screening a change takes for each node and column.
    const SCREEN_NANOS: f64 = 30.0;
    let (partition, mut finalists) = (Partition::new(sample, tree)?, Vec::new());
    let (edges, count) = (0..tree.edges.len(), tree.nodes.rows());
    let kinds: Vec<Vec<Change>> = match grows {
        true => vec![edges.map(Change::Split).collect(), (0..count).map(Change::Sprout).collect()],
        false => vec![edges.map(Change::Shrink).collect()],
    };
    for changes in kinds {
        let nanos = SCREEN_NANOS * (changes.len() * tree.nodes.padded().len()) as f64;
        let mut energies =
            partition::map_blocks(changes.iter(), nanos, |&change| Ok(partition.screen(tree, change, stiffness)?.1))?;
        for _ in 0..FINALISTS[0].max(FINALISTS[1] / count).min(changes.len()) {
            let best = least(&energies);
            finalists.push(changes[best]);
            energies[best] = f64::MAX;
        }
    }
    let nanos = 4.0 * finalists.len() as f64 * sample.rows().nanos(tree.nodes.rows());
    let refits = partition::map_blocks(finalists.into_iter(), nanos, |change| {
        let mut tree = partition.screen(tree, change, stiffness)?.0;
        let springs = Springs::of_tree(&tree.edges, stiffness);
        let energies = springs.relax(sample.rows(), &mut tree.nodes, tolerance, &|_| Ok(()))?;
        Ok((tree, energies[energies.len() - 1]))
    })?;
    let (mut trees, energies): (Vec<_>, Vec<_>) = refits.into_iter().unzip();
    let best = least(&energies);
    Ok((trees.swap_remove(best), energies[best]))
}

/// Grows a tree of `count` nodes, at least two, from a segment along the first of the `axes`.
pub fn fit(
    source: &Source,
    axes: &Matrix,
    count: usize,
    stiffness: Stiffness,
    seed: u64,
    progress: Progress,
) -> Result<Graph> {
    let size = SAMPLE[0].max(SAMPLE[1] * count);
    // Each thread screens a change, which takes the nodes, their sums and their steps.
    source.require_memory(count, 2 * FINALISTS[0] + 3 * pool::threads(), size)?;
    let sample = source.sample(size, &mut Rng::with_seed(seed))?;
    let axes = sample.orient(axes)?;
    let mut tree =
        Tree { nodes: Matrix::from_fn(2, axes.cols(), |j, c| [-1.0, 1.0][j] * axes[(0, c)])?, edges: vec![[0, 1]] };
    let steps = |tree: &Tree, plan: &[bool], tolerance: f64| {
        let first = step(&sample, tree, plan[0], stiffness, tolerance)?;
        progress(1)?;
        plan[1..].iter().try_fold(first, |(tree, _), &grows| step(&sample, &tree, grows, stiffness, tolerance))
    };
    while tree.nodes.rows() < count {
        tree = steps(&tree, &[true, true, false], GROWING)?.0;
    }
    let (mut energy, mut failures) = (f64::INFINITY, 0);
    // A tree of under four nodes is a chain, and cannot lose two.
    for plan in REGROWTHS.iter().cycle().take(if count < 4 { 0 } else { count + 2 * REGROWTHS.len() }) {
        let (regrown, reached) = steps(&tree, plan, FULL)?;
        if reached < (1.0 - 2.0 * FULL) * energy {
            (tree, energy, failures) = (regrown, reached, 0);
        } else {
            failures += 1;
        }
        if failures == REGROWTHS.len() {
            break;
        }
    }
    let Tree { mut nodes, edges } = tree;
    let energies = Springs::of_tree(&edges, stiffness).settle(sample.or_all(source), &mut nodes, FULL, progress)?;
    let graph = Graph::measure(source, Mesh::new(nodes, edges.as_flattened(), 2, source.gaps)?, edges)?;
    Ok(Graph { elastic: Some((stiffness, energies)), ..graph })
}
