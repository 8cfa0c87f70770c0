//! Agglomerative clustering of points by their Euclidean distances, with the result in the form of SciPy's `linkage`.
//!
//! The algorithms are those of Müllner (2011), "Modern hierarchical, agglomerative clustering algorithms": Prim's
//! spanning tree for single linkage, a list of nearest neighbours for centroid linkage, and the nearest-neighbour chain
//! for the others. Each reads the distances from one cluster to all others a few times for each merge.
//!
//! Each cluster has a slot, at first the number of its point. A merge leaves the union in the higher of the two slots.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::simd::dispatch;
use crate::runtime::{memory, pool};

/// The distances of so few points stay in the cache, so looking them up beats computing them again.
const CACHED_POINTS: usize = 512;
/// Beyond this many columns, computing a distance again takes longer than fetching it from memory.
const RECOMPUTED_COLUMNS: usize = 32;
/// Distances whose least is sought side by side.
const LANES: usize = 16;

/// How the distance between two clusters follows from those between their points.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Single,
    Complete,
    Average,
    Centroid,
    Ward,
}

/// The two slots of a merge, and its height.
type Merge = (usize, usize, f64);

/// The n - 1 merges of n ≥ 2 `points`, whose squared distances are in range: two clusters, a height and a size each.
pub fn linkage(points: View, method: Method) -> Result<Matrix> {
    let mut clusters = Clusters::new(points, method)?;
    let mut merges = match method {
        Method::Single => spanning_tree(&mut clusters)?,
        Method::Centroid => closest_pairs(&mut clusters)?,
        _ => neighbor_chain(&mut clusters)?,
    };
    // Centroid linkage can merge at a lower height than before, and finds its merges in their true order.
    if method != Method::Centroid {
        merges.sort_by(|a, b| a.2.total_cmp(&b.2));
    }
    numbered(&merges)
}

/// What the distances between clusters are taken from.
enum Store {
    /// The clusters' means, as columns. They are enough for single, centroid and Ward's linkage.
    Centroids(Matrix),
    /// The distances of all pairs, which merges update by the formulas of Lance and Williams (1967).
    Pairs(Matrix),
}

struct Clusters {
    method: Method,
    store: Store,
    sizes: Vec<f64>,
    /// What is added to each slot's distances: 0, or infinity once it has left the search.
    barred: Vec<f64>,
    /// The distances that [`Self::measure`] found last.
    distances: Vec<f64>,
}

impl Clusters {
    fn new(points: View, method: Method) -> Result<Self> {
        let (count, cols) = points.shape();
        let bytes = (count as f64).powi(2) * size_of::<f64>() as f64;
        let holds_pairs = match method {
            Method::Single => false,
            Method::Complete | Method::Average => true,
            Method::Centroid | Method::Ward => count <= CACHED_POINTS || cols > RECOMPUTED_COLUMNS,
        };
        let mut columns = Matrix::of(points.t())?;
        let store = if holds_pairs {
            memory::ensure(bytes, || {
                "Clustering holds the distances of all pairs. Pass a sample of the points.".into()
            })?;
            let mut pairs = Matrix::zeros(count, count)?;
            let rows = pairs.view_mut().blocks(1).enumerate();
            pool::for_each(rows, bytes * cols as f64 / 32.0, |(i, mut row)| {
                add_squared_distances(&columns, i, row.row(0));
                dispatch!(_ => row.row(0).iter_mut().for_each(|x| *x = x.sqrt()));
                Ok(())
            })?;
            Store::Pairs(pairs)
        } else {
            // A mean is rounded in proportion to its size. Taken from the median, the size is at most the spread.
            for j in 0..cols {
                let median = level1::order_statistic(&mut columns.row(j).to_vec(), count / 2);
                columns.row_mut(j).iter_mut().for_each(|x| *x -= median);
            }
            Store::Centroids(columns)
        };
        Ok(Self { method, store, sizes: vec![1.0; count], barred: vec![0.0; count], distances: vec![0.0; count] })
    }

    fn is_open(&self, slot: usize) -> bool {
        self.barred[slot] == 0.0
    }

    /// Sets `distances` to those from `slot`, squared if they come from centroids. Its own and barred ones are infinite.
    fn measure(&mut self, slot: usize) -> Result<()> {
        pool::checkpoint()?;
        let Self { store, sizes, barred, distances, .. } = self;
        distances.copy_from_slice(barred);
        match store {
            Store::Pairs(pairs) => dispatch!(_ => distances.iter_mut().zip(pairs.row(slot)).for_each(|(x, y)| *x += y)),
            Store::Centroids(columns) => {
                add_squared_distances(columns, slot, distances);
                if self.method == Method::Ward {
                    let own = sizes[slot];
                    dispatch!(_ => for (distance, size) in distances.iter_mut().zip(&*sizes) {
                        *distance *= 2.0 * own * size / (own + size);
                    });
                }
            }
        }
        distances[slot] = f64::INFINITY;
        Ok(())
    }

    /// The height of a merge at a distance that [`Self::measure`] found.
    fn height(&self, distance: f64) -> f64 {
        if matches!(self.store, Store::Centroids(_)) { distance.sqrt() } else { distance }
    }

    fn merge(&mut self, low: usize, high: usize, distance: f64) -> Merge {
        let (a, b) = (self.sizes[low], self.sizes[high]);
        self.barred[low] = f64::INFINITY;
        match &mut self.store {
            Store::Centroids(columns) => (0..columns.rows()).for_each(|j| {
                let column = columns.row_mut(j);
                column[high] += (column[low] - column[high]) * (a / (a + b));
            }),
            Store::Pairs(pairs) => {
                for other in (0..self.sizes.len()).filter(|&other| self.barred[other] == 0.0 && other != high) {
                    let (x, y, z, c) = (pairs[(low, other)], pairs[(high, other)], distance, self.sizes[other]);
                    let updated = match self.method {
                        Method::Single => x.min(y),
                        Method::Complete => x.max(y),
                        Method::Average => (a * x + b * y) / (a + b),
                        Method::Centroid => {
                            ((a * x * x + b * y * y - a * b * z * z / (a + b)) / (a + b)).max(0.0).sqrt()
                        }
                        Method::Ward => {
                            let t = 1.0 / (a + b + c);
                            ((c + a) * t * x * x + (c + b) * t * y * y - c * t * z * z).max(0.0).sqrt()
                        }
                    };
                    (pairs[(high, other)], pairs[(other, high)]) = (updated, updated);
                }
            }
        }
        self.sizes[high] = a + b;
        (low, high, self.height(distance))
    }
}

/// Adds to `sums` the squared distance of each of the `columns` from the one numbered `from`.
fn add_squared_distances(columns: &Matrix, from: usize, sums: &mut [f64]) {
    dispatch!(_ => for j in 0..columns.rows() {
        let (coordinates, own) = (columns.row(j), columns[(j, from)]);
        sums.iter_mut().zip(coordinates).for_each(|(sum, x)| *sum += (x - own) * (x - own));
    });
}

/// The first index of the least of `values`, and that value. There is at least one, and none is negative or NaN.
fn least(values: &[f64]) -> (usize, f64) {
    let (runs, rest) = values.as_chunks::<LANES>();
    dispatch!(_ => {
        // The bits of such numbers have the same order, and the least of integers is found with vectors.
        let value = f64::from_bits(values.iter().fold(u64::MAX, |least, x| least.min(x.to_bits())));
        let run = runs.iter().position(|run| run.iter().fold(false, |found, &x| found | (x == value)));
        let (start, part) = run.map_or((runs.len() * LANES, rest), |run| (run * LANES, &runs[run][..]));
        (start + part.iter().position(|&x| x == value).unwrap_or(0), value)
    })
}

/// Single linkage: its merges are the edges of the minimum spanning tree, which grows by the nearest point outside it.
fn spanning_tree(clusters: &mut Clusters) -> Result<Vec<Merge>> {
    let count = clusters.sizes.len();
    let (mut to_tree, mut newest, mut merges) = (vec![f64::INFINITY; count], 0, Vec::with_capacity(count));
    for _ in 1..count {
        (clusters.barred[newest], to_tree[newest]) = (f64::INFINITY, f64::INFINITY);
        clusters.measure(newest)?;
        dispatch!(_ => to_tree.iter_mut().zip(&clusters.distances).for_each(|(old, &new)| *old = old.min(new)));
        let (next, distance) = least(&to_tree);
        // The newest point need not be the edge's end, but is in one cluster with it at this height.
        merges.push((newest, next, clusters.height(distance)));
        newest = next;
    }
    Ok(merges)
}

/// Follows nearest neighbours until two clusters are each other's, and merges those.
///
/// That gives the same tree as merging the closest pair first, if no union is nearer to a cluster than both its parts.
fn neighbor_chain(clusters: &mut Clusters) -> Result<Vec<Merge>> {
    let count = clusters.sizes.len();
    let (mut chain, mut merges) = (Vec::new(), Vec::with_capacity(count));
    while merges.len() + 1 < count {
        let Some(&last) = chain.last() else {
            chain.push(least(&clusters.barred).0);
            continue;
        };
        clusters.measure(last)?;
        let (nearest, distance) = least(&clusters.distances);
        // The cluster before wins a tie, or the chain could go round in a circle.
        match chain.iter().nth_back(1).copied().filter(|&before| clusters.distances[before] <= distance) {
            Some(before) => {
                merges.push(clusters.merge(before.min(last), before.max(last), distance));
                // Rounding may have let a cluster enter the chain twice.
                chain.truncate(chain.iter().position(|&slot| slot == before || slot == last).unwrap_or(0));
            }
            None => chain.push(nearest),
        }
    }
    Ok(merges)
}

/// Merges the closest pair again and again, which holds for any linkage.
///
/// Each slot has a lower bound on its distance from all higher slots, and the neighbour at that distance while it is
/// known. A lost neighbour is sought again only once the slot's bound is the least of all.
fn closest_pairs(clusters: &mut Clusters) -> Result<Vec<Merge>> {
    let count = clusters.sizes.len();
    let (mut bounds, mut neighbors) = (vec![0.0; count - 1], vec![None; count - 1]);
    let mut merges = Vec::with_capacity(count);
    while merges.len() + 1 < count {
        let (low, distance) = least(&bounds);
        let measured = neighbors[low].unwrap_or(low);
        if let Some(high) = neighbors[low] {
            merges.push(clusters.merge(low, high, distance));
            bounds[low] = f64::INFINITY;
            clusters.measure(high)?;
            for slot in (0..high).filter(|&slot| clusters.is_open(slot)) {
                if clusters.distances[slot] <= bounds[slot] {
                    (bounds[slot], neighbors[slot]) = (clusters.distances[slot], Some(high));
                } else if neighbors[slot].is_some_and(|neighbor| neighbor == low || neighbor == high) {
                    neighbors[slot] = None;
                }
            }
        } else {
            clusters.measure(low)?;
        }
        if measured + 1 < count {
            let (offset, distance) = least(&clusters.distances[measured + 1..]);
            (bounds[measured], neighbors[measured]) = (distance, Some(measured + 1 + offset));
        }
    }
    Ok(merges)
}

/// The merges with SciPy's numbers for the clusters: a point has its own, and merge i makes the cluster n + i.
fn numbered(merges: &[Merge]) -> Result<Matrix> {
    let count = merges.len() + 1;
    let (mut parents, mut sizes) = ((0..2 * count).collect::<Vec<_>>(), vec![1.0; 2 * count]);
    let mut table = Matrix::zeros(merges.len(), 4)?;
    for (i, &(first, second, height)) in merges.iter().enumerate() {
        let [a, b] = [first, second].map(|mut node| {
            while parents[node] != node {
                parents[node] = parents[parents[node]];
                node = parents[node];
            }
            node
        });
        (parents[a], parents[b], sizes[count + i]) = (count + i, count + i, sizes[a] + sizes[b]);
        table.row_mut(i).copy_from_slice(&[a.min(b) as f64, a.max(b) as f64, height, sizes[count + i]]);
    }
    Ok(table)
}
