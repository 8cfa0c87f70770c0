//! The nodes that are nearest to each row, as epilogues of the pair tile.
//!
//! Each lane holds a row, so no result is gathered across lanes. A squared distance carries the number of its node in
//! its last bits, which makes it a *key*: the least key names the nearest node, and of equal distances the first wins.
//!
//! With gaps the distance is Σ o (x - y)², where o is 1 for an observed cell and 0 for a gap. If gaps hold 0, that is
//! ‖x‖² + (x, o)·(-2 y, y²): the same product at twice the depth.

use super::tile::{GRAIN, PointSet, for_each_pair};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::{Simd, SimdBase as _, SimdMask as _, dispatch, load, store};
use crate::runtime::memory;

/// The squared norm of the points that pad a set of nodes. No row is that far from a true node.
const FAR: f64 = 1e300;

/// Points in the form that the tile reads.
pub struct Packed {
    panel: Panel<f64>,
    norms: Vec<f64>,
    count: usize,
}

impl Packed {
    /// Packs `points`, which are padded to a multiple of [`GRAIN`].
    fn new(points: View, count: usize, norm: impl Fn(usize) -> f64) -> Result<Self> {
        let norms = memory::collect((0..points.shape().0).map(norm))?;
        Ok(Self { panel: Panel::of(points.t())?, norms, count })
    }

    /// Room for `count` rows and their padding. With `gaps`, each has a second half for its marks o.
    pub fn room(count: usize, cols: usize, gaps: bool) -> Result<Matrix> {
        Matrix::zeros(count.next_multiple_of(GRAIN), cols << usize::from(gaps))
    }

    /// The first `count` rows of `cells`, which came from [`Self::room`].
    pub fn rows(cells: &Matrix, count: usize, cols: usize) -> Result<Self> {
        Self::new(cells.view(), count, |i| level1::squared_norm(&cells.row(i)[..cols]))
    }

    /// Nodes, to be searched by rows that were packed with or without `gaps`.
    pub fn nodes(nodes: &Matrix, gaps: bool) -> Result<Self> {
        let (count, cols) = (nodes.rows(), nodes.cols());
        let mut terms = Self::room(count, cols, gaps)?;
        for j in 0..count {
            let (linear, squares) = terms.row_mut(j).split_at_mut(cols);
            linear.iter_mut().zip(nodes.row(j)).for_each(|(term, y)| *term = -2.0 * y);
            squares.iter_mut().zip(nodes.row(j)).for_each(|(term, y)| *term = y * y);
        }
        Self::new(terms.view(), count, |j| match j < count {
            true if gaps => 0.0,
            true => level1::squared_norm(nodes.row(j)),
            false => FAR,
        })
    }

    /// The squared norm of each row.
    pub fn norms(&self) -> &[f64] {
        &self.norms[..self.count]
    }

    fn points(&self) -> PointSet<'_> {
        PointSet { points: self.panel.operand(), norms: &self.norms }
    }

    /// The bits of a key that number a node.
    fn index_bits(&self) -> u64 {
        self.norms.len().next_power_of_two() as u64 - 1
    }

    /// The nearest of these nodes to each of the `rows`.
    pub fn nearest(&self, rows: &Self) -> Vec<usize> {
        let mut nearest = vec![0; rows.count];
        dispatch!(simd => self.rank(simd, rows, 1, &mut nearest));
        nearest
    }

    /// The nearest of these nodes to each of the `rows`, and the second nearest. A lone node is both.
    pub fn two_nearest(&self, rows: &Self) -> Vec<[usize; 2]> {
        let mut nearest = vec![[0; 2]; rows.count];
        dispatch!(simd => self.rank(simd, rows, 2, nearest.as_flattened_mut()));
        nearest
    }

    /// For each of the `rows` in turn, its nearest `ranks` nodes in order.
    pub fn ranked(&self, rows: &Self, ranks: usize) -> Vec<usize> {
        let mut nearest = vec![0; rows.count * ranks];
        dispatch!(simd => self.rank(simd, rows, ranks, &mut nearest));
        nearest
    }

    /// Each vector of rows keeps its least keys in order, and each new key sinks through them, without a branch.
    ///
    /// Each caller has its own copy, so that the loop over a fixed number of `ranks` is unrolled.
    #[inline(always)]
    fn rank<S: Simd>(&self, simd: S, rows: &Self, ranks: usize, nearest: &mut [usize]) {
        let (mut least, bits, lanes) = (vec![f64::MAX; ranks * rows.norms.len()], self.index_bits(), S::f64s::LEN);
        let start = least.as_mut_ptr();
        for_each_pair(
            simd,
            self.points(),
            rows.points(),
            #[inline(always)]
            |node, row, squares, _| {
                let mut key = key(simd, squares, node, bits);
                for rank in 0..ranks {
                    // SAFETY: `least` has `ranks` keys for each row, padding included, and `row` starts a whole vector.
                    unsafe {
                        let place = start.add(ranks * row + rank * lanes);
                        let held = load::<S, f64, f64>(simd, place);
                        store::<S, f64>(held.min(key), place);
                        key = held.max(key);
                    }
                }
            },
        );
        for (i, nodes) in nearest.chunks_exact_mut(ranks).enumerate() {
            let keys = &least[ranks * (i - i % lanes) + i % lanes..];
            for (rank, node) in nodes.iter_mut().enumerate() {
                *node = ((keys[rank * lanes].to_bits() & bits) as usize).min(self.count - 1);
            }
        }
    }

    /// Lists each (row, node) whose squared distance may be below `bounds[row] + slack[node]`, rounding allowed for.
    pub fn within(&self, rows: &Self, bounds: &[f64], slack: &[f64]) -> Vec<(u32, u32)> {
        let padded = |values: &[f64], len| Vec::from_iter((0..len).map(|i| values.get(i).map_or(-FAR, |&x| x)));
        let (bounds, slack) = (padded(bounds, rows.norms.len()), padded(slack, self.norms.len()));
        let mut found = Vec::new();
        dispatch!(simd => self.list_within(simd, rows, &bounds, &slack, &mut found));
        found
    }

    #[inline(always)]
    fn list_within<S: Simd>(&self, simd: S, rows: &Self, bounds: &[f64], slack: &[f64], found: &mut Vec<(u32, u32)>) {
        /// A generous bound on the rounding of a squared distance, as a share of the two squared norms.
        const ROUNDING: f64 = 1e-14;
        for_each_pair(
            simd,
            self.points(),
            rows.points(),
            #[inline(always)]
            |node, row, squares, norms| {
                let bound = S::f64s::from_slice(simd, &bounds[row..][..S::f64s::LEN]) + slack[node];
                let mut lanes = squares.simd_lt(bound + norms * ROUNDING).to_bitmask();
                while lanes != 0 {
                    found.push((row as u32 + lanes.trailing_zeros(), node as u32));
                    lanes &= lanes - 1;
                }
            },
        );
    }
}

/// Squared distances, made positive, with the number of their `node` in these `bits`.
#[inline(always)]
fn key<S: Simd>(simd: S, squares: S::f64s, node: usize, bits: u64) -> S::f64s {
    use crate::kernel::simd::Bytes as _;
    let positive: S::u64s = squares.max(S::f64s::splat(simd, f64::MIN_POSITIVE)).bitcast();
    ((positive & !bits) | node as u64).bitcast()
}
