//! Isotonic regression by pooling adjacent violators, of pairs whose ties take the order of their distances.
//!
//! The fit is the slope of the lower convex hull of the running sums. A point above any chord is not on the hull, so the
//! pools of an earlier, similar fit serve as chords that rule out most cuts. A cell of pairs that stays above its chord
//! even in the worst order is passed over at once, and its ties are not sorted.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::simd::{Simd, SimdBase as _, SimdFloat as _, dispatch};
use crate::runtime::memory;

/// A cell has at least this many pairs, and ends with a tie.
const CELL: usize = 32;
/// Ties are dealt into buckets by distance, and then sorted by insertion until that has taken this many moves for each.
const MOVES: usize = 4;

/// Consecutive values that are fitted by their mean.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pool {
    /// Where the next pool starts.
    pub end: usize,
    /// Σ w y and Σ w.
    pub sum: f64,
    pub weight: f64,
}

impl Pool {
    pub fn mean(&self) -> f64 {
        self.sum / self.weight
    }
}

/// Appends a pool, and merges it with those before it until the means ascend.
#[inline]
pub fn push(pools: &mut Vec<Pool>, mut pool: Pool) {
    while let Some(last) = pools.pop_if(|last| last.sum * pool.weight >= pool.sum * last.weight) {
        (pool.sum, pool.weight) = (pool.sum + last.sum, pool.weight + last.weight);
    }
    pools.push(pool);
}

/// Two points, the value that they are sorted by, and their weight, which is above 0.
#[derive(Clone, Copy)]
pub struct Pair {
    pub points: [u32; 2],
    pub value: f64,
    pub weight: f64,
}

/// Pairs by ascending dissimilarity, and the regression of their distances on it.
pub struct Sequence {
    pub points: Vec<[u32; 2]>,
    pub dissimilarities: Vec<f64>,
    pub weights: Vec<f64>,
    pub distances: Vec<f64>,
    /// The ends of the cells, and whether each has a tie.
    cells: Vec<(usize, bool)>,
    /// The last regression.
    pub pools: Vec<Pool>,
}

impl Sequence {
    /// Of at least one pair, with its dissimilarity as its value.
    pub fn new(mut pairs: Vec<Pair>) -> Result<Self> {
        pairs.sort_unstable_by_key(|pair| pair.value.to_bits());
        let (mut cells, mut start, mut end, mut has_tie) = (Vec::new(), 0, 0, false);
        for run in pairs.chunk_by(|a, b| a.value == b.value) {
            (end, has_tie) = (end + run.len(), has_tie || run.len() > 1);
            if end - start >= CELL || end == pairs.len() {
                cells.push((end, has_tie));
                (start, has_tie) = (end, false);
            }
        }
        Ok(Self {
            points: memory::collect(pairs.iter().map(|pair| pair.points))?,
            dissimilarities: memory::collect(pairs.iter().map(|pair| pair.value))?,
            weights: memory::collect(pairs.iter().map(|pair| pair.weight))?,
            distances: memory::zeros(pairs.len())?,
            cells,
            pools: vec![Pool { end, ..Pool::default() }],
        })
    }

    /// Regresses the distances. That reorders some of the pairs that tie.
    pub fn regress(&mut self) -> Result<()> {
        let (chords, mut spare) = (std::mem::take(&mut self.pools), Buckets::default());
        // A chord must start and end on the running sums, so the cell in which it ends is sorted first.
        let (mut start, mut cell, mut sorted) = (0, 0, usize::MAX);
        for Pool { end, .. } in chords {
            // A short chord would rule out too little to repay its sums.
            if end < self.points.len().min(start + CELL) {
                continue;
            }
            let last = cell + self.cells[cell..].partition_point(|cell| cell.0 < end);
            let (first, was_sorted) = (cell, std::mem::replace(&mut sorted, last));
            if last != was_sorted {
                self.sort_ties(last, &mut spare)?;
            }
            let (distances, weights) = (&self.distances[start..end], &self.weights[start..end]);
            let mean = level1::dot(distances, weights) / level1::sum(weights);
            let mut walk = Walk { mean, excess: 0.0, open: Pool::default() };
            for number in first..=last {
                let range = start..end.min(self.cells[number].0);
                if !dispatch!(simd => walk.leap(simd, &self.distances[range.clone()], &self.weights[range.clone()])) {
                    if number != last && number != was_sorted {
                        self.sort_ties(number, &mut spare)?;
                    }
                    walk.step(range.clone(), &self.distances, &self.weights, &mut self.pools);
                }
                start = range.end;
            }
            if walk.open.weight > 0.0 {
                push(&mut self.pools, Pool { end, ..walk.open });
            }
            cell = last;
        }
        Ok(())
    }

    fn sort_ties(&mut self, cell: usize, spare: &mut Buckets) -> Result<()> {
        let (mut start, (end, has_tie)) =
            (cell.checked_sub(1).map_or(0, |before| self.cells[before].0), self.cells[cell]);
        for run in self.dissimilarities[start..end].chunk_by(|a, b| a == b).take_while(|_| has_tie) {
            let tie = start..start + run.len();
            start = tie.end;
            if self.distances[tie.clone()].is_sorted() {
                continue;
            }
            let pair = |i: usize| Pair { points: self.points[i], value: self.distances[i], weight: self.weights[i] };
            spare.deal(&self.distances[tie.clone()], |i| pair(tie.start + i))?;
            sort_nearly_sorted(&mut spare.pairs);
            for (i, pair) in tie.zip(&spare.pairs) {
                (self.points[i], self.distances[i], self.weights[i]) = (pair.points, pair.value, pair.weight);
            }
        }
        Ok(())
    }
}

/// Room for a counting sort.
#[derive(Default)]
struct Buckets {
    pairs: Vec<Pair>,
    starts: Vec<usize>,
}

impl Buckets {
    /// Takes the pairs that have these `distances` in rough order, by as many buckets of equal width as there are pairs.
    fn deal(&mut self, distances: &[f64], pair: impl Fn(usize) -> Pair) -> Result<()> {
        let (Self { pairs, starts }, count) = (self, distances.len());
        pairs.clear();
        starts.clear();
        memory::reserve(pairs, count)?;
        if count < CELL {
            pairs.extend((0..count).map(pair));
            return Ok(());
        }
        memory::reserve(starts, count + 1)?;
        pairs.resize(count, pair(0));
        starts.resize(count + 1, 0);
        let density = count as f64 / level1::largest(distances);
        let bucket = |distance: f64| ((distance * density) as usize).min(count - 1);
        distances.iter().for_each(|&distance| starts[bucket(distance) + 1] += 1);
        (1..count).for_each(|i| starts[i] += starts[i - 1]);
        for (i, &distance) in distances.iter().enumerate() {
            let place = &mut starts[bucket(distance)];
            pairs[*place] = pair(i);
            *place += 1;
        }
        Ok(())
    }
}

fn sort_nearly_sorted(pairs: &mut [Pair]) {
    let mut moves = 0;
    for i in 1..pairs.len() {
        let (pair, mut place) = (pairs[i], i);
        while place > 0 && pairs[place - 1].value > pair.value {
            (pairs[place], place) = (pairs[place - 1], place - 1);
        }
        (pairs[place], moves) = (pair, moves + i - place);
        if moves > MOVES * (i + MOVES) {
            return pairs.sort_unstable_by_key(|pair| pair.value.to_bits());
        }
    }
}

/// The way along a chord whose slope is `mean`.
struct Walk {
    mean: f64,
    /// How far the running sum is above the chord.
    excess: f64,
    /// The pairs since the last cut.
    open: Pool,
}

impl Walk {
    /// Takes in these pairs if they stay above the chord in any order, and tells whether it did.
    #[inline(always)]
    fn leap<S: Simd>(&mut self, simd: S, distances: &[f64], weights: &[f64]) -> bool {
        let (lanes, zero) = (S::f64s::LEN, S::f64s::splat(simd, 0.0));
        let [mut sums, mut masses, mut dips] = [zero; 3];
        for (distances, weights) in distances.chunks_exact(lanes).zip(weights.chunks_exact(lanes)) {
            let (distances, weights) = (S::f64s::from_slice(simd, distances), S::f64s::from_slice(simd, weights));
            (sums, masses) = (weights.mul_add(distances, sums), masses + weights);
            dips = weights.mul_add((distances - self.mean).min(zero), dips);
        }
        let (mut sum, mut mass, mut dip) = (sums.reduce_sum(), masses.reduce_sum(), dips.reduce_sum());
        for (distance, weight) in distances.iter().zip(weights).skip(distances.len() / lanes * lanes) {
            (sum, mass) = (sum + weight * distance, mass + weight);
            dip += weight * (distance - self.mean).min(0.0);
        }
        let stays_above = self.excess + dip >= 0.0;
        if stays_above {
            self.excess += sum - self.mean * mass;
            (self.open.sum, self.open.weight) = (self.open.sum + sum, self.open.weight + mass);
        }
        stays_above
    }

    /// Takes in the pairs of `range` one by one, and cuts after each that ends below the chord.
    fn step(&mut self, range: Range<usize>, distances: &[f64], weights: &[f64], pools: &mut Vec<Pool>) {
        let Self { mean, mut excess, mut open } = *self;
        for (i, (distance, weight)) in range.clone().zip(distances[range.clone()].iter().zip(&weights[range])) {
            excess += weight * (distance - mean);
            open = Pool { end: i + 1, sum: open.sum + weight * distance, weight: open.weight + weight };
            if excess < 0.0 {
                push(pools, std::mem::take(&mut open));
            }
        }
        (self.excess, self.open) = (excess, open);
    }
}
