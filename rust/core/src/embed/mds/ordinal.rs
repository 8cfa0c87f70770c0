//! Kruskal's (1964) stress S = Σ w (d - d̂)² / Σ w d², where d̂ is the isotonic regression of d on the dissimilarities.
//!
//! Pairs that tie may take any order, and so take that of their distances: the primary treatment of ties. The pairs are
//! kept sorted, in parts that threads regress apart. Pooling the parts' pools then gives the regression of all.

use std::ops::Range;

use super::descent::Loss;
use super::isotonic::{self, Pair, Pool, Sequence};
use super::targets::{Targets, merge};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::distance::stress::LEAST_SQUARE;
use crate::kernel::simd::{Simd, SimdBase as _, dispatch, math};
use crate::runtime::{memory, partition, pool};

/// A part has about this many pairs, or this many for each point if that is more, to repay a gradient of its own.
const PART_PAIRS: usize = 1 << 14;
const PAIRS_PER_POINT: usize = 16;
/// The bounds between parts are quantiles of a sample with this many pairs for each part.
const SAMPLED: usize = 32;
/// Nanoseconds that one core takes for a pair in either half of an evaluation.
const PAIR_NANOS: f64 = 2.0;
/// The pairs whose factors are computed side by side.
const BATCH: usize = 256;
/// The fitted curve has a knot whenever the pairs, the dissimilarity or the fit has advanced by this share of its range.
const KNOT_SHARE: f64 = 1.0 / 256.0;
/// A lighter pair weighs this, so that the product of two weights does not underflow.
const LEAST_WEIGHT: f64 = 1e-140;

/// Pairs by ascending dissimilarity. No tie reaches beyond a part.
struct Part {
    pairs: Sequence,
    /// The pairs in the parts before.
    first: usize,
}

pub struct Ordinal {
    parts: Vec<Part>,
    count: usize,
    /// Σ w δ², which sets the size of configurations and of the loss.
    total: f64,
    /// The last regression of all pairs, and its Σ w d².
    pools: Vec<Pool>,
    squares: f64,
}

/// Runs `$body` with `$axes` as a constant in the usual cases, so that loops over the axes unroll.
macro_rules! with_axes {
    ($count:expr, $axes:ident => $body:expr) => {
        match $count {
            $axes @ 2 => $body,
            $axes @ 3 => $body,
            $axes => $body,
        }
    };
}

impl Part {
    /// The two points of pair `i`.
    fn place(&self, i: usize) -> (usize, usize) {
        self.pairs.points[i].map(|point| point as usize).into()
    }

    /// The runs of equal dissimilarities.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.pairs.dissimilarities.chunk_by(|a, b| a == b).scan(0, |end, run| {
            *end += run.len();
            Some(*end - run.len()..*end)
        })
    }

    /// Measures the pairs, and returns Σ w d². `points` has the coordinates of one point after another.
    #[inline(always)]
    fn measure(&mut self, points: &[f64], axes: usize) -> f64 {
        let Sequence { points: pairs, distances, weights, .. } = &mut self.pairs;
        for (pair, square) in pairs.iter().zip(&mut *distances) {
            let [x, y] = pair.map(|i| &points[i as usize * axes..][..axes]);
            *square = (0..axes).fold(LEAST_SQUARE, |sum, axis| sum + (x[axis] - y[axis]).powi(2));
        }
        let total = level1::dot(distances, weights);
        dispatch!(simd => take_roots(simd, distances));
        total
    }

    /// The stretches of this part that lie in each of the `pools` of all pairs, with their fit.
    fn stretches<'a>(&self, pools: &'a [Pool]) -> impl Iterator<Item = (Range<usize>, f64)> + use<'a> {
        let (first, count) = (self.first, self.pairs.points.len());
        pools[pools.partition_point(|pool| pool.end <= first)..].iter().scan(0, move |end, pool| {
            let start = std::mem::replace(end, count.min(pool.end - first));
            (start < count).then(|| (start..*end, pool.mean()))
        })
    }

    /// Returns Σ w (d - d̂)², and adds half its gradient for a fixed d̂ times `stretch` to `pull`.
    #[inline(always)]
    fn pull(&self, pools: &[Pool], stretch: f64, points: &[f64], axes: usize, pull: &mut [f64]) -> f64 {
        let (mut misfit, mut factors, mut residuals) = (0.0, [0.0; BATCH], [0.0; BATCH]);
        let (mut stretches, mut current) = (self.stretches(pools), (0..0, 0.0));
        for batch in partition::cut(self.pairs.points.len(), BATCH) {
            // The fits go where their residuals will be.
            let mut done = batch.start;
            while done < batch.end {
                if done == current.0.end {
                    current = stretches.next().expect("every pair is in a pool");
                }
                let end = current.0.end.min(batch.end);
                residuals[done - batch.start..end - batch.start].fill(current.1);
                done = end;
            }
            let (distances, weights) = (&self.pairs.distances[batch.clone()], &self.pairs.weights[batch.clone()]);
            let outputs = factors.iter_mut().zip(&mut residuals);
            dispatch!(_ => for ((factor, fit), (distance, weight)) in outputs.zip(distances.iter().zip(weights)) {
                (*factor, *fit) = (weight * (1.0 - stretch * *fit / distance), distance - *fit);
            });
            misfit += level1::weighted_squares(&residuals[..batch.len()], weights);
            for (pair, factor) in self.pairs.points[batch].iter().zip(&factors) {
                let [i, j] = pair.map(|i| i as usize * axes);
                let (x, y) = (&points[i..][..axes], &points[j..][..axes]);
                pull[i..][..axes].iter_mut().enumerate().for_each(|(a, sum)| *sum += factor * (x[a] - y[a]));
                pull[j..][..axes].iter_mut().enumerate().for_each(|(a, sum)| *sum -= factor * (x[a] - y[a]));
            }
        }
        misfit
    }
}

#[inline(always)]
fn take_roots<S: Simd>(simd: S, squares: &mut [f64]) {
    let mut chunks = squares.chunks_exact_mut(S::f64s::LEN);
    for chunk in &mut chunks {
        math::sqrt::<S>(S::f64s::from_slice(simd, chunk)).store_slice(chunk);
    }
    chunks.into_remainder().iter_mut().for_each(|square| *square = square.sqrt());
}

impl Ordinal {
    /// Sorts the known pairs by a sample sort.
    pub fn new(targets: &Targets) -> Result<Self> {
        let size = targets.size();
        let known = |i: usize| {
            let row = targets.row(i, 0);
            (i + 1..size).filter(move |&j| !row.targets[j].is_nan()).map(move |j| Pair {
                points: [i as u32, j as u32],
                value: row.targets[j],
                weight: row.weights.map_or(1.0, |weights| weights[j].max(LEAST_WEIGHT)),
            })
        };
        let (length, mut random) = (PART_PAIRS.max(PAIRS_PER_POINT * size), fastrand::Rng::with_seed(0));
        let draws = (0..size * size / 2 / length * SAMPLED).map(|_| (random.usize(..size), random.usize(..size)));
        let mut sample: Vec<f64> = draws.map(|(i, j)| targets.row(i, 0).targets[j]).filter(|x| !x.is_nan()).collect();
        sample.sort_by(f64::total_cmp);
        let bounds: Vec<f64> = sample.into_iter().skip(SAMPLED).step_by(SAMPLED).collect();
        let mut buckets = vec![Vec::new(); bounds.len() + 1];
        for i in 0..size {
            pool::checkpoint()?;
            for pair in known(i) {
                let pairs = &mut buckets[bounds.partition_point(|&bound| bound <= pair.value)];
                if pairs.len() == pairs.capacity() {
                    memory::reserve(pairs, pairs.len().max(size))?;
                }
                pairs.push(pair);
            }
        }
        buckets.retain(|pairs| !pairs.is_empty());
        let mut count = 0;
        let firsts: Vec<usize> = buckets
            .iter()
            .map(|pairs| {
                count += pairs.len();
                count - pairs.len()
            })
            .collect();
        let nanos = 10.0 * PAIR_NANOS * count as f64;
        let parts = partition::map_blocks(buckets.into_iter().zip(firsts), nanos, |(pairs, first)| {
            pool::checkpoint()?;
            Ok(Part { pairs: Sequence::new(pairs)?, first })
        })?;
        Ok(Self { parts, count, total: targets.total, pools: vec![], squares: 0.0 })
    }

    /// Each pair with the root of its mean rank as a share, for short distances in a plane grow as the roots of theirs.
    pub fn ranks(&self) -> impl Iterator<Item = ((usize, usize), f64)> {
        self.parts.iter().flat_map(move |part| {
            part.runs().flat_map(move |run| {
                let rank = ((2 * part.first + run.start + run.end) as f64 / (2 * self.count) as f64).sqrt();
                run.map(move |i| (part.place(i), rank))
            })
        })
    }

    /// Each pair with its fit in the last regression.
    pub fn fits(&self) -> impl Iterator<Item = ((usize, usize), f64)> {
        self.parts.iter().flat_map(|part| {
            let stretches = part.stretches(&self.pools);
            stretches.flat_map(move |(range, fit)| range.map(move |i| (part.place(i), fit)))
        })
    }

    /// Regresses the distances of `points`, and returns the coordinates of one point after another.
    fn regress(&mut self, points: &Matrix) -> Result<Vec<f64>> {
        let (axes, size) = points.view().shape();
        let flat = memory::collect((0..size * axes).map(|at| points[(at % axes, at / axes)]))?;
        let squares = partition::map_blocks(self.parts.iter_mut(), PAIR_NANOS * self.count as f64, |part| {
            pool::checkpoint()?;
            let squares = with_axes!(axes, axes => part.measure(&flat, axes));
            part.pairs.regress().map(|()| squares)
        })?;
        self.squares = level1::sum(&squares);
        self.pools.clear();
        for part in &self.parts {
            for pool in &part.pairs.pools {
                isotonic::push(&mut self.pools, Pool { end: part.first + pool.end, ..*pool });
            }
        }
        Ok(flat)
    }

    /// Scales the points so that Σ w d² = Σ w δ², which changes no stress.
    pub fn normalize(&mut self, points: &mut Matrix) -> Result<()> {
        self.regress(points)?;
        level1::scale(points.padded_mut(), (self.total / self.squares).sqrt());
        Ok(())
    }

    /// The last regression as knots of a dissimilarity and its fit, each the mean over some pairs. Both ascend.
    pub fn curve(&self) -> Vec<[f64; 2]> {
        let last = self.parts.last().and_then(|part| part.pairs.dissimilarities.last()).zip(self.pools.last());
        let ranges = last.map_or([0.0; 3], |(&top, pool)| [top, pool.mean(), self.count as f64]);
        let (mut knots, mut sums, mut opening) = (Vec::new(), [0.0; 3], [0.0; 3]);
        for part in &self.parts {
            let fits = part.stretches(&self.pools).flat_map(|(range, fit)| range.map(move |i| (i, fit)));
            for (i, fit) in fits {
                let (here, weight) =
                    ([part.pairs.dissimilarities[i], fit, (part.first + i) as f64], part.pairs.weights[i]);
                let has_advanced = || (0..3).any(|k| here[k] - opening[k] > KNOT_SHARE * ranges[k]);
                if sums[2] == 0.0 || ((i == 0 || part.pairs.dissimilarities[i - 1] < here[0]) && has_advanced()) {
                    knots.extend((sums[2] > 0.0).then(|| [sums[0] / sums[2], sums[1] / sums[2]]));
                    (sums, opening) = ([0.0; 3], here);
                }
                sums = [sums[0] + weight * here[0], sums[1] + weight * fit, sums[2] + weight];
            }
        }
        knots.push([sums[0] / sums[2], sums[1] / sums[2]]);
        // Rounding may have put equal means out of order.
        (1..knots.len()).for_each(|i| knots[i] = [0, 1].map(|k| knots[i][k].max(knots[i - 1][k])));
        knots
    }
}

impl Loss for Ordinal {
    /// That is a stress-1 of 5e-6. Putting the last few pairs in order would take thousands of steps.
    const EXACT: f64 = 1e-11;

    /// S Σ w δ² / 2. Its gradient is that of a metric stress with the targets d̂ / (1 - S), times (1 - S) Σ w δ² / Σ w d².
    fn evaluate(&mut self, points: &Matrix) -> Result<(f64, Matrix)> {
        let ((axes, size), flat) = (points.view().shape(), self.regress(points)?);
        let fitted = self.pools.iter().map(|pool| pool.sum * pool.mean()).sum::<f64>() / self.squares;
        let part = |part: &Part| {
            pool::checkpoint()?;
            let mut pull = Matrix::zeros(1, flat.len())?;
            let misfit = with_axes!(axes, axes => part.pull(&self.pools, 1.0 / fitted, &flat, axes, pull.row_mut(0)));
            Ok((misfit, pull))
        };
        let (misfit, pull) = pool::reduce(self.parts.iter(), PAIR_NANOS * self.count as f64, part, merge)?;
        let unit = self.total / self.squares;
        Ok((misfit * unit / 2.0, Matrix::from_fn(axes, size, |axis, i| pull[(0, i * axes + axis)] * fitted * unit)?))
    }
}
