//! The nearest point to a row on a set of nodes, segments or triangles, which are all called *cells*.
//!
//! The point with the shares λ of the corners y is at the squared distance Σ λᵢ ‖x - yᵢ‖² - Σᵢ<ⱼ λᵢ λⱼ ‖yᵢ - yⱼ‖². So a
//! cell can beat its nearest corner by at most a quarter of its squared length, or a third of its longest squared
//! side. That bound leaves a few cells to try for each row, and the answer is exact. It holds with gaps too.

use super::rows::{BLOCK, Block, Rows, Source};
use super::sum_of;
use crate::Result;
use crate::kernel::blas::level1::{self, squared_distance};
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::distance::nearest::Packed;
use crate::kernel::simd::{Real, Simd, SimdBase as _, SimdFloat as _, dispatch};
use crate::runtime::{partition, pool};

/// The pairs of a row and a cell whose nearest points are found side by side.
const BATCH: usize = 64;

/// Where a row falls.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// The nearest node.
    pub node: usize,
    /// The cell of the nearest point, the shares of its second and third corner, and the squared distance.
    pub cell: usize,
    pub shares: [f64; 2],
    pub square: f64,
}

/// Nodes, and the cells between them.
pub struct Mesh {
    pub nodes: Matrix,
    packed: Packed,
    /// The corners of each cell, of which it has `corners`.
    cells: Vec<usize>,
    corners: usize,
    /// The cells at each node, and the most by which one of them can beat the node.
    incident: Vec<Vec<usize>>,
    slack: Vec<f64>,
    /// The sides u and v from the first corner of each cell, and u·u, u·v and v·v.
    sides: Matrix,
    grams: Vec<[f64; 3]>,
}

impl Mesh {
    /// `cells` lists the 1, 2 or 3 `corners` of each cell. Every node is in some cell. Rows may have `gaps`.
    pub fn new(nodes: Matrix, cells: &[usize], corners: usize, gaps: bool) -> Result<Self> {
        let (mut incident, mut slack) = (vec![Vec::new(); nodes.rows()], vec![0.0; nodes.rows()]);
        let mut sides = Matrix::zeros(2 * cells.len() / corners, if corners > 1 { nodes.cols() } else { 1 })?;
        let mut grams = Vec::new();
        for (cell, ends) in cells.chunks(corners).enumerate() {
            let mut longest = 0.0_f64;
            for k in 1..corners {
                let side = sides.row_mut(2 * cell + k - 1).iter_mut().zip(nodes.row(ends[k])).zip(nodes.row(ends[0]));
                side.for_each(|((side, to), from)| *side = to - from);
                longest =
                    (0..k).map(|l| squared_distance(nodes.row(ends[k]), nodes.row(ends[l]))).fold(longest, f64::max);
            }
            grams.push(gram(sides.row(2 * cell), sides.row(2 * cell + 1), |_| 1.0));
            for &node in ends {
                incident[node].push(cell);
                slack[node] = (longest / if corners == 2 { 4.0 } else { 3.0 }).max(slack[node]);
            }
        }
        let packed = Packed::nodes(&nodes, gaps)?;
        Ok(Self { nodes, packed, cells: cells.to_vec(), corners, incident, slack, sides, grams })
    }

    /// The mesh whose cells are the nodes themselves.
    pub fn of_nodes(nodes: Matrix, gaps: bool) -> Result<Self> {
        let cells = Vec::from_iter(0..nodes.rows());
        Self::new(nodes, &cells, 1, gaps)
    }

    /// The length or the area that belongs to each node.
    pub fn extents(&self) -> Vec<f64> {
        let extent = |&cell: &usize| match (self.corners, self.grams[cell]) {
            (3, [uu, uv, vv]) => (uu * vv - uv * uv).max(0.0).sqrt() / 6.0,
            (_, [uu, ..]) => uu.sqrt() / 2.0,
        };
        self.incident.iter().map(|cells| cells.iter().map(extent).sum()).collect()
    }

    /// Sets `out` to row `i` less the point at `place`, with 0 in the gaps.
    #[inline(always)]
    pub fn residual(&self, block: &Block, i: usize, place: &Place, out: &mut [f64]) {
        block.residual(i, self.nodes.row(self.cells[place.cell * self.corners]), out);
        for k in 0..self.corners - 1 {
            out.iter_mut().zip(self.sides.row(2 * place.cell + k)).for_each(|(x, side)| *x -= place.shares[k] * side);
        }
        out.iter_mut().zip(block.observed(i).unwrap_or(&[])).for_each(|(x, seen)| *x *= seen);
    }

    /// For a row x and the sides u and v of `cell`, with x taken from its first corner: x·x, x·u and x·v.
    ///
    /// `row` and the marks of its `seen` cells are padded with zeros, as the nodes are.
    #[inline(always)]
    fn products<S: Simd>(&self, simd: S, row: &[f64], seen: &[f64], cell: usize) -> [f64; 3] {
        let (stride, lanes) = (row.len(), S::f64s::LEN);
        let corner = &self.nodes.padded()[self.cells[cell * self.corners] * stride..][..stride];
        let (u, v) = self.sides.padded()[2 * cell * stride..][..2 * stride].split_at(stride);
        let (seen, mut sums) = (&seen[..stride], [S::f64s::splat(simd, 0.0); 3]);
        for start in (0..stride / lanes).map(|vector| vector * lanes) {
            let part = start..start + lanes;
            let x = S::f64s::from_slice(simd, &row[part.clone()]) - S::f64s::from_slice(simd, &corner[part.clone()]);
            let x = x * S::f64s::from_slice(simd, &seen[part.clone()]);
            sums[0] = x.mul_add(x, sums[0]);
            sums[1] = x.mul_add(S::f64s::from_slice(simd, &u[part.clone()]), sums[1]);
            sums[2] = x.mul_add(S::f64s::from_slice(simd, &v[part]), sums[2]);
        }
        [sums[0].reduce_sum(), sums[1].reduce_sum(), sums[2].reduce_sum()]
    }

    /// Moves each row's place to the nearest of its cells in `trials`, which are pairs (row, cell) in the order of the rows.
    ///
    /// The new squared distances come from products, and so may have cancelled.
    #[inline(always)]
    fn try_cells<S: Simd>(&self, simd: S, block: &Block, trials: &[(usize, usize)], places: &mut [Place]) {
        let (cols, mut loaded) = (self.nodes.cols(), usize::MAX);
        let (mut row, mut seen) = (vec![0.0; self.nodes.stride()], vec![0.0; self.nodes.stride()]);
        seen[..cols].fill(1.0);
        let [mut xx, mut xu, mut xv, mut uu, mut uv, mut vv, mut s, mut t] = [[0.0; BATCH]; 8];
        for batch in trials.chunks(BATCH) {
            for (k, &(i, cell)) in batch.iter().enumerate() {
                if std::mem::replace(&mut loaded, i) != i {
                    row[..cols].copy_from_slice(block.row(i));
                    block.observed(i).into_iter().for_each(|marks| seen[..cols].copy_from_slice(marks));
                }
                [xx[k], xu[k], xv[k]] = self.products(simd, &row, &seen, cell);
                [uu[k], uv[k], vv[k]] = match block.observed(i) {
                    None => self.grams[cell],
                    Some(seen) => gram(self.sides.row(2 * cell), self.sides.row(2 * cell + 1), |c| seen[c]),
                };
            }
            for k in 0..BATCH {
                let (along, gram) = ([xu[k], xv[k]], [uu[k], uv[k], vv[k]]);
                [s[k], t[k]] = if self.corners == 2 { [share(xu[k], uu[k]), 0.0] } else { in_triangle(along, gram) };
                xx[k] += gain([s[k], t[k]], along, gram);
            }
            for (k, &(i, cell)) in batch.iter().enumerate() {
                if xx[k] < places[i].square {
                    places[i] = Place { cell, shares: [s[k], t[k]], square: xx[k], ..places[i] };
                }
            }
        }
    }

    /// As [`Self::try_cells`], but a row moves only if its squared distance, taken free of cancellation, is less.
    fn improve(&self, block: &Block, trials: &[(usize, usize)], places: &mut [Place]) {
        let (mut moved, mut residual) = (places.to_vec(), vec![0.0; self.nodes.cols()]);
        dispatch!(simd => {
            self.try_cells(simd, block, trials, &mut moved);
            for (i, (place, new)) in places.iter_mut().zip(&moved).enumerate().filter(|(_, (old, new))| new.square < old.square) {
                self.residual(block, i, new, &mut residual);
                let square = level1::dot_with(simd, &residual, &residual);
                if square < place.square {
                    *place = Place { square, ..*new };
                }
            }
        });
    }

    /// The place of each row of `block`.
    pub fn locate(&self, block: &Block) -> Vec<Place> {
        let at_node = |(i, node): (usize, usize)| {
            let cell = self.incident[node][0];
            let shares = [1, 2].map(|k| f64::from(k < self.corners && self.cells[cell * self.corners + k] == node));
            Place { node, cell, shares, square: block.square(i, self.nodes.row(node)) }
        };
        let mut places = Vec::from_iter(self.packed.nearest(&block.packed).into_iter().enumerate().map(at_node));
        if self.corners == 1 {
            return places;
        }
        let mut trials = Vec::with_capacity(self.corners * (self.corners - 1) * places.len());
        for (i, place) in places.iter().enumerate() {
            trials.extend(self.incident[place.node].iter().map(|&cell| (i, cell)));
        }
        self.improve(block, &trials, &mut places);
        trials.clear();
        let bounds = Vec::from_iter(places.iter().map(|place| place.square));
        let mut near = self.packed.within(&block.packed, &bounds, &self.slack);
        near.retain(|&(i, node)| places[i as usize].node != node as usize);
        near.sort_unstable();
        let mut tried_by = vec![usize::MAX; self.grams.len()];
        for group in near.chunk_by(|a, b| a.0 == b.0) {
            let i = group[0].0 as usize;
            self.incident[places[i].node].iter().for_each(|&cell| tried_by[cell] = i);
            for &cell in group.iter().flat_map(|&(_, node)| &self.incident[node as usize]) {
                if std::mem::replace(&mut tried_by[cell], i) != i {
                    trials.push((i, cell));
                }
            }
        }
        self.improve(block, &trials, &mut places);
        places
    }

    /// Sets each row of `out` to the `values` at that row's place. They have a row for each corner of each cell.
    pub fn interpolate<T: Real>(&self, source: &Source, values: View, out: ViewMut<T>) -> Result<()> {
        let parts = partition::cut(source.shape().0, BLOCK).zip(out.blocks(BLOCK));
        pool::for_each(parts, Rows::All(source).nanos(self.corners * self.nodes.rows()), |(rows, mut out)| {
            pool::checkpoint()?;
            for (i, place) in self.locate(&source.block(rows)?).iter().enumerate() {
                let [a, b, c] = [0, 1, 2].map(|k| values.row(place.cell * self.corners + k.min(self.corners - 1)));
                let [s, t] = place.shares;
                for (j, out) in out.row(i).iter_mut().enumerate() {
                    *out = T::from_f64(a[j] + s * (b[j] - a[j]) + t * (c[j] - a[j]));
                }
            }
            Ok(())
        })
    }

    /// Writes for each row its nearest node, its second nearest, and its distance from the first.
    pub fn assign(&self, source: &Source, first: &mut [i64], second: &mut [i64], distances: &mut [f64]) -> Result<()> {
        let outputs = first.chunks_mut(BLOCK).zip(second.chunks_mut(BLOCK)).zip(distances.chunks_mut(BLOCK));
        let parts = partition::cut(source.shape().0, BLOCK).zip(outputs);
        pool::for_each(parts, Rows::All(source).nanos(self.nodes.rows()), |(rows, ((first, second), distances))| {
            pool::checkpoint()?;
            let block = source.block(rows)?;
            for (i, [a, b]) in self.packed.two_nearest(&block.packed).into_iter().enumerate() {
                (first[i], second[i], distances[i]) = (a as i64, b as i64, block.square(i, self.nodes.row(a)).sqrt());
            }
            Ok(())
        })
    }
}

/// u·u, u·v and v·v over the cells that are `seen`.
fn gram(u: &[f64], v: &[f64], seen: impl Fn(usize) -> f64) -> [f64; 3] {
    [(u, u), (u, v), (v, v)].map(|(a, b)| sum_of(a.len(), |c| seen(c) * a[c] * b[c]))
}

/// The share of a side at which a point is nearest, given their product and the side's squared length.
#[inline(always)]
fn share(product: f64, square: f64) -> f64 {
    if square > 0.0 { (product / square).clamp(0.0, 1.0) } else { 0.0 }
}

/// ‖x - s u - t v‖² - ‖x‖², given x·u and x·v.
#[inline(always)]
fn gain([s, t]: [f64; 2], [xu, xv]: [f64; 2], [uu, uv, vv]: [f64; 3]) -> f64 {
    s * (s * uu + 2.0 * (t * uv - xu)) + t * (t * vv - 2.0 * xv)
}

/// The s, t ≥ 0 with s + t ≤ 1 for which s u + t v is nearest to x. Every case is computed, so that it vectorises.
#[inline(always)]
fn in_triangle(along @ [xu, xv]: [f64; 2], gram @ [uu, uv, vv]: [f64; 3]) -> [f64; 2] {
    /// A triangle whose angle has a smaller squared sine is as good as its sides.
    const FLAT: f64 = 1e-14;
    let across = share(xv - xu + uu - uv, uu + vv - 2.0 * uv);
    let mut best = [share(xu, uu), 0.0];
    for next in [[0.0, share(xv, vv)], [1.0 - across, across]] {
        let is_nearer = gain(next, along, gram) < gain(best, along, gram);
        best = [if is_nearer { next[0] } else { best[0] }, if is_nearer { next[1] } else { best[1] }];
    }
    let (determinant, s, t) = (uu * vv - uv * uv, xu * vv - xv * uv, xv * uu - xu * uv);
    let is_inside = (determinant > FLAT * uu * vv) & (s >= 0.0) & (t >= 0.0) & (s + t <= determinant);
    [if is_inside { s / determinant } else { best[0] }, if is_inside { t / determinant } else { best[1] }]
}
