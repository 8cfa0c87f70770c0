//! Kruskal's (1964) stress S = Σ w (d - d̂)² / Σ w d², where d̂ is the isotonic regression of d on the dissimilarities.
//!
//! Pairs that tie may take any order, and so take that of their distances: the primary treatment of ties. The pairs are
//! kept sorted, in parts that threads regress apart. Pooling the parts' pools then gives the regression of all.

use std::ops::Range;

use super::descent::Loss;
use super::isotonic::{self, Pool};
use super::targets::{Targets, merge};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::distance::stress::LEAST_SQUARE;
use crate::runtime::{memory, partition, pool};

/// A part has about this many pairs, or this many for each point if that is more, to repay a gradient of its own.
const PART_PAIRS: usize = 1 << 14;
const PAIRS_PER_POINT: usize = 16;
/// The bounds between parts are quantiles of a sample with this many pairs for each part.
const SAMPLED: usize = 32;
/// Nanoseconds that one core takes for a pair in either half of an evaluation.
const PAIR_NANOS: f64 = 3.0;
/// Ties are sorted by insertion, for they are mostly in order already, until that has taken this many moves for each.
const MOVES: usize = 8;
/// The fitted curve has a knot whenever the pairs, the dissimilarity or the fit has advanced by this share of its range.
const KNOT_SHARE: f64 = 1.0 / 256.0;
/// A lighter pair weighs this, so that the product of two weights does not underflow.
const LEAST_WEIGHT: f64 = 1e-140;

#[derive(Clone, Copy)]
struct Pair {
    points: [u32; 2],
    distance: f64,
    weight: f64,
}

impl Pair {
    fn place(&self) -> (usize, usize) {
        self.points.map(|i| i as usize).into()
    }
}

/// Pairs by ascending dissimilarity. No tie reaches beyond a part.
#[derive(Default)]
struct Part {
    pairs: Vec<Pair>,
    dissimilarities: Vec<f64>,
    ties: Vec<Range<usize>>,
    /// The pairs in the parts before.
    first: usize,
    /// The last regression of this part alone.
    pools: Vec<Pool>,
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
    /// Sorts pairs that hold their dissimilarities in place of distances.
    fn sort(&mut self) -> Result<()> {
        self.pairs.sort_unstable_by_key(|pair| pair.distance.to_bits());
        self.dissimilarities = memory::collect(self.pairs.iter().map(|pair| pair.distance))?;
        self.ties = self.runs().filter(|run| run.len() > 1).collect();
        self.pools = vec![Pool { end: self.pairs.len(), sum: 0.0, weight: 0.0 }];
        Ok(())
    }

    /// The runs of equal dissimilarities.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.dissimilarities.chunk_by(|a, b| a == b).scan(0, |end, run| {
            *end += run.len();
            Some(*end - run.len()..*end)
        })
    }

    /// Measures the pairs, regresses them, and returns Σ w d². `points` has the coordinates of one point after another.
    #[inline(always)]
    fn regress(&mut self, points: &[f64], axes: usize) -> f64 {
        let mut squares = 0.0;
        for pair in &mut self.pairs {
            let [x, y] = pair.points.map(|i| &points[i as usize * axes..][..axes]);
            let square = (0..axes).fold(LEAST_SQUARE, |sum, axis| sum + (x[axis] - y[axis]).powi(2));
            (pair.distance, squares) = (square.sqrt(), squares + pair.weight * square);
        }
        self.ties.iter().for_each(|tie| sort_by_distance(&mut self.pairs[tie.clone()]));
        let hints = self.pools.iter().map(|pool| pool.end);
        self.pools = isotonic::regress(&self.pairs, |pair| (pair.distance, pair.weight), hints);
        squares
    }

    /// The stretches of this part that lie in each of the `pools` of all pairs, with their fit.
    fn stretches<'a>(&self, pools: &'a [Pool]) -> impl Iterator<Item = (Range<usize>, f64)> + use<'a> {
        let (first, count) = (self.first, self.pairs.len());
        pools[pools.partition_point(|pool| pool.end <= first)..].iter().scan(0, move |end, pool| {
            let start = std::mem::replace(end, count.min(pool.end - first));
            (start < count).then(|| (start..*end, pool.mean()))
        })
    }

    /// Returns Σ w (d - d̂)², and adds half its gradient for a fixed d̂ times `stretch` to `pull`.
    #[inline(always)]
    fn pull(&self, pools: &[Pool], stretch: f64, points: &[f64], axes: usize, pull: &mut [f64]) -> f64 {
        let mut misfit = 0.0;
        for (range, fit) in self.stretches(pools) {
            for pair in &self.pairs[range] {
                let [i, j] = pair.points.map(|i| i as usize * axes);
                let factor = pair.weight * (1.0 - stretch * fit / pair.distance);
                misfit += pair.weight * (pair.distance - fit).powi(2);
                for axis in 0..axes {
                    let force = factor * (points[i + axis] - points[j + axis]);
                    pull[i + axis] += force;
                    pull[j + axis] -= force;
                }
            }
        }
        misfit
    }
}

fn sort_by_distance(pairs: &mut [Pair]) {
    let mut moves = 0;
    for i in 1..pairs.len() {
        let (pair, mut place) = (pairs[i], i);
        while place > 0 && pairs[place - 1].distance > pair.distance {
            (pairs[place], place) = (pairs[place - 1], place - 1);
        }
        (pairs[place], moves) = (pair, moves + i - place);
        if moves > MOVES * (i + MOVES) {
            return pairs.sort_unstable_by_key(|pair| pair.distance.to_bits());
        }
    }
}

impl Ordinal {
    /// Sorts the known pairs by a sample sort.
    pub fn new(targets: &Targets) -> Result<Self> {
        let size = targets.size();
        let known = |i: usize| {
            let row = targets.row(i, 0);
            (i + 1..size).filter(move |&j| !row.targets[j].is_nan()).map(move |j| Pair {
                points: [i as u32, j as u32],
                distance: row.targets[j],
                weight: row.weights.map_or(1.0, |weights| weights[j].max(LEAST_WEIGHT)),
            })
        };
        let (length, mut random) = (PART_PAIRS.max(PAIRS_PER_POINT * size), fastrand::Rng::with_seed(0));
        let draws = (0..size * size / 2 / length * SAMPLED).map(|_| (random.usize(..size), random.usize(..size)));
        let mut sample: Vec<f64> = draws.map(|(i, j)| targets.row(i, 0).targets[j]).filter(|x| !x.is_nan()).collect();
        sample.sort_by(f64::total_cmp);
        let bounds: Vec<f64> = sample.into_iter().skip(SAMPLED).step_by(SAMPLED).collect();
        let mut parts: Vec<Part> = (0..=bounds.len()).map(|_| Part::default()).collect();
        for i in 0..size {
            pool::checkpoint()?;
            for pair in known(i) {
                let pairs = &mut parts[bounds.partition_point(|&bound| bound <= pair.distance)].pairs;
                if pairs.len() == pairs.capacity() {
                    memory::reserve(pairs, pairs.len().max(size))?;
                }
                pairs.push(pair);
            }
        }
        parts.retain(|part| !part.pairs.is_empty());
        let mut count = 0;
        for part in &mut parts {
            (part.first, count) = (count, count + part.pairs.len());
            part.pairs.shrink_to_fit();
        }
        let nanos = 10.0 * PAIR_NANOS * count as f64;
        pool::for_each(parts.iter_mut(), nanos, |part| pool::checkpoint().and_then(|()| part.sort()))?;
        Ok(Self { parts, count, total: targets.total, pools: vec![], squares: 0.0 })
    }

    /// Each pair with the root of its mean rank as a share, for short distances in a plane grow as the roots of theirs.
    pub fn ranks(&self) -> impl Iterator<Item = ((usize, usize), f64)> {
        self.parts.iter().flat_map(move |part| {
            part.runs().flat_map(move |run| {
                let rank = ((2 * part.first + run.start + run.end) as f64 / (2 * self.count) as f64).sqrt();
                part.pairs[run].iter().map(move |pair| (pair.place(), rank))
            })
        })
    }

    /// Each pair with its fit in the last regression.
    pub fn fits(&self) -> impl Iterator<Item = ((usize, usize), f64)> {
        self.parts.iter().flat_map(|part| {
            let stretches = part.stretches(&self.pools);
            stretches.flat_map(|(range, fit)| part.pairs[range].iter().map(move |pair| (pair.place(), fit)))
        })
    }

    /// Regresses the distances of `points`, and returns the coordinates of one point after another.
    fn regress(&mut self, points: &Matrix) -> Result<Vec<f64>> {
        let (axes, size) = points.view().shape();
        let flat = memory::collect((0..size * axes).map(|at| points[(at % axes, at / axes)]))?;
        let squares = partition::map_blocks(self.parts.iter_mut(), PAIR_NANOS * self.count as f64, |part| {
            pool::checkpoint()?;
            Ok(with_axes!(axes, axes => part.regress(&flat, axes)))
        })?;
        self.squares = level1::sum(&squares);
        self.pools.clear();
        for part in &self.parts {
            for pool in &part.pools {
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
        let last = self.parts.last().and_then(|part| part.dissimilarities.last()).zip(self.pools.last());
        let ranges = last.map_or([0.0; 3], |(&top, pool)| [top, pool.mean(), self.count as f64]);
        let (mut knots, mut sums, mut opening) = (Vec::new(), [0.0; 3], [0.0; 3]);
        for part in &self.parts {
            let fits = part.stretches(&self.pools).flat_map(|(range, fit)| range.map(move |i| (i, fit)));
            for (i, fit) in fits {
                let (here, weight) = ([part.dissimilarities[i], fit, (part.first + i) as f64], part.pairs[i].weight);
                let has_advanced = || (0..3).any(|k| here[k] - opening[k] > KNOT_SHARE * ranges[k]);
                if sums[2] == 0.0 || ((i == 0 || part.dissimilarities[i - 1] < here[0]) && has_advanced()) {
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
