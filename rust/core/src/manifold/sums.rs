//! The step that all methods share: each row goes to its nearest node j, which collects a weight nⱼ and a sum Sⱼ.

use super::rows::{Block, Rows, Sample};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::distance::nearest::Packed;
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::eigen::descending;

/// A mean squared distance below this, of a total of 1, is rounding.
pub const NEGLIGIBLE: f64 = 1e-24;

/// What the nodes have collected.
pub struct Sums {
    /// For each node, S and then n. With gaps, the weight of the observed cells of each column lies between them.
    pub table: Matrix,
    cols: usize,
    /// The weighted sum of the squared distances from the nearest nodes.
    pub error: f64,
}

impl Sums {
    pub fn zeros(count: usize, cols: usize, gaps: bool) -> Result<Self> {
        Ok(Self { table: Matrix::zeros(count, (cols << usize::from(gaps)) + 1)?, cols, error: 0.0 })
    }

    /// Gives each of the `rows` to the nearest of the `nodes`.
    pub fn collect(rows: Rows, nodes: &Matrix) -> Result<Self> {
        let packed = Packed::nodes(nodes, rows.has_gaps())?;
        let add = |sums: &mut Self, block: &Block| {
            let nearest = packed.nearest(&block.packed);
            dispatch!(simd => for (i, &node) in nearest.iter().enumerate() {
                sums.add(simd, node, block, i, block.weights[i]);
                sums.error += block.weights[i] * block.square(i, nodes.row(node));
            });
            Ok(())
        };
        let start = || Self::zeros(nodes.rows(), nodes.cols(), rows.has_gaps());
        rows.fold(nodes.rows(), start, add, |all, part| all.merge(&part))
    }

    /// Gives row `i` of `block` to `node`, with this `weight`.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, node: usize, block: &Block, i: usize, weight: f64) {
        let (total, cells) = self.table.row_mut(node).split_last_mut().expect("there is a weight");
        *total += weight;
        level1::add_multiple_with(simd, cells, weight, block.cells(i));
    }

    pub fn merge(&mut self, other: &Self) {
        self.table.add(&other.table);
        self.error += other.error;
    }

    pub fn weight(&self, node: usize) -> f64 {
        self.table[(node, self.table.cols() - 1)]
    }

    pub fn total_weight(&self) -> f64 {
        (0..self.table.rows()).map(|node| self.weight(node)).sum()
    }

    /// The sum of each column's observed cells at a `node`, and their weight.
    pub fn columns(&self, node: usize) -> impl Iterator<Item = (f64, f64)> {
        let (sums, weights) = self.table.row(node).split_at(self.cols);
        let step = usize::from(weights.len() > 1);
        sums.iter().enumerate().map(move |(c, &sum)| (sum, weights[c * step]))
    }

    /// Moves each node to its mean. A coordinate for which nothing was collected stays.
    pub fn move_to_means(&self, nodes: &mut Matrix) {
        for node in 0..nodes.rows() {
            for (y, (sum, weight)) in nodes.row_mut(node).iter_mut().zip(self.columns(node)) {
                if weight >= f64::MIN_POSITIVE {
                    *y = sum / weight;
                }
            }
        }
    }
}

/// For each node with rows off it, a point this `share` of the way to the furthest of them. The worst node is first.
pub fn splits(sample: &Sample, nodes: &Matrix, share: f64) -> Result<Vec<Vec<f64>>> {
    let packed = Packed::nodes(nodes, sample.rows().has_gaps())?;
    let (mut errors, mut furthest) = (vec![0.0; nodes.rows()], vec![(NEGLIGIBLE, None); nodes.rows()]);
    for block in &sample.blocks {
        crate::runtime::pool::checkpoint()?;
        for (i, node) in packed.nearest(&block.packed).into_iter().enumerate() {
            let square = block.square(i, nodes.row(node));
            errors[node] += block.weights[i] * square;
            if square > furthest[node].0 {
                furthest[node] = (square, Some((block, i)));
            }
        }
    }
    let point = |node: usize| {
        let ((block, i), mut point) = (furthest[node].1?, vec![0.0; nodes.cols()]);
        block.residual(i, nodes.row(node), &mut point);
        point.iter_mut().zip(nodes.row(node)).for_each(|(x, y)| *x = y + share * *x);
        Some(point)
    };
    Ok(descending(&errors).into_iter().filter_map(point).collect())
}

/// Up to `count` centres, by splitting the worst ones between steps of k-means (Linde, Buzo and Gray, 1980).
///
/// Nothing is drawn at random, so the centres turn with the data, and a weight counts as repeated rows.
pub fn quantize(sample: &Sample, cols: usize, count: usize) -> Result<Matrix> {
    /// The steps of k-means after each split, and how far from its parent a new centre starts.
    const STEPS: usize = 4;
    const SHARE: f64 = 0.1;
    let mut centres = Matrix::zeros(1, cols)?;
    while centres.rows() < count {
        let (old, new) = (centres.rows(), splits(sample, &centres, SHARE)?);
        if new.is_empty() {
            break;
        }
        let total = count.min(old + new.len().min(old.div_ceil(3)));
        centres = Matrix::from_fn(total, cols, |j, c| if j < old { centres[(j, c)] } else { new[j - old][c] })?;
        for _ in 0..STEPS {
            Sums::collect(sample.rows(), &centres)?.move_to_means(&mut centres);
        }
    }
    Ok(centres)
}
