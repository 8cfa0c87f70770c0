//! The scatter matrix Σ w (x - c)(x - c)ᵀ and the sums Σ w (x - c), with a problem in each SIMD lane: a batched SYRK.
//!
//! Rows are summed about a point near their mean, in blocks whose size depends on the columns alone. A problem that
//! has ended adds exact zeros, so no lane feels how long the others are.

use std::ops::Range;

use super::{Prior, Problem};
use crate::kernel::batched::interleave::{self, Slots};
use crate::kernel::batched::lane_products::{TILE, multiply, project};
use crate::kernel::data::matrix::View;
use crate::kernel::data::table::Table;
use crate::kernel::simd::Simd;
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::lanes::{Lanes, MAX_PACK, Pack, triangle, vectorized};
use crate::kernel::simd::math;
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _, SimdMask as _};

/// The mean of this many leading rows is the first centre.
const SAMPLE: usize = 8;
/// The SIMD vectors in a block of cells, which stays in the first-level cache, and its fewest and most rows.
const BLOCK: (usize, usize, usize) = (384, 24, interleave::MAX_ROWS);

/// The problems in the lanes.
pub struct LaneProblems<'a> {
    pub tables: [Table<'a>; MAX_PACK],
    pub weights: [Option<&'a [f64]>; MAX_PACK],
    pub priors: [Option<Prior<'a>>; MAX_PACK],
    /// Where their models go.
    pub slots: Slots,
    len: usize,
}

impl<'a> LaneProblems<'a> {
    #[inline]
    pub fn new() -> Self {
        let tables = [Table::of(View::<f64>::new(&[], 0, 0, 0)); MAX_PACK];
        Self { tables, weights: [None; MAX_PACK], priors: [None; MAX_PACK], slots: Slots::default(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn push(&mut self, Problem { table, weights, prior }: Problem<'a>) {
        (self.tables[self.len], self.weights[self.len], self.priors[self.len]) = (table, weights, prior);
        self.len += 1;
    }

    /// Repeats the first problem until vectors of `lanes` are full.
    pub fn pad(&mut self, lanes: usize) {
        while !self.len.is_multiple_of(lanes) {
            self.push(Problem { table: self.tables[0], weights: self.weights[0], prior: self.priors[0] });
        }
    }
}

/// What a pass over the rows does.
#[derive(Clone, Copy)]
pub enum Pass<'a, S: Simd> {
    /// Chooses a centre, and sums about it.
    First,
    /// Sums about the centre as it stands.
    Again,
    /// The same, but the products are those of the scores on the rows of this square matrix.
    Scores(&'a [Pack<S>]),
}

/// The sums of the problems in the lanes, and the buffers that make them.
pub struct Scatter<S: Simd> {
    simd: S,
    pub center: Vec<Pack<S>>,
    /// Of each column less its centre, weighted.
    pub totals: Vec<Pack<S>>,
    /// The bits of those differences, or-ed together: 0 only if the column is constant.
    pub seen: Vec<Pack<S>>,
    /// A lower [`triangle`].
    pub products: Vec<Pack<S>>,
    /// The rows that have weight.
    pub count: Pack<S>,
    /// Σw, Σw², and (Σw)² - Σw². A weight that is not valid makes the first NaN.
    pub mass: Pack<S>,
    pub squares: Pack<S>,
    pub pairs: Pack<S>,
    /// What the next problems will read.
    pub ahead: PrefetchQueue,
    cells: Vec<S::f64s>,
    scores: Vec<S::f64s>,
    /// The weight of each row of the block, and then its square root.
    sqrt_weights: Vec<S::f64s>,
    stride: usize,
}

impl<S: Simd> Scatter<S> {
    pub fn new(simd: S, cols: usize) -> Self {
        let (zero, depth) = (Pack::new(simd, 0.0), (BLOCK.0 / cols / SAMPLE * SAMPLE).clamp(BLOCK.1, BLOCK.2));
        // Rows a multiple of 2 kB apart would share a few sets of the cache.
        let stride = cols + usize::from(cols.is_multiple_of(32));
        // A tile at the edge reads past its row.
        let block = vec![zero.0[0]; depth * stride + TILE];
        Self {
            simd,
            center: vec![zero; cols],
            totals: vec![zero; cols],
            seen: vec![zero; cols],
            products: vec![zero; triangle(cols)],
            count: zero,
            mass: zero,
            squares: zero,
            pairs: zero,
            ahead: PrefetchQueue::default(),
            cells: block.clone(),
            scores: block,
            sqrt_weights: vec![zero.0[0]; depth],
            stride,
        }
    }

    /// Sums all rows of `problems`, which must fill whole vectors. Lanes beyond them get a mass of 0.
    pub fn sum(&mut self, problems: &LaneProblems, pass: Pass<S>) {
        vectorized!(self.simd, self.start(problems, matches!(pass, Pass::First)));
        for way in 0..problems.len / S::f64s::LEN {
            vectorized!(self.simd, self.add_way(problems, way, pass));
        }
    }

    /// Starts from the priors, or from 0.
    #[inline(always)]
    fn start(&mut self, problems: &LaneProblems, first: bool) {
        let zero = Pack::new(self.simd, 0.0);
        (self.count, self.mass, self.squares, self.pairs) = (zero, zero, zero, zero);
        for sums in [&mut self.totals, &mut self.seen, &mut self.products] {
            sums.fill(zero);
        }
        if first {
            self.center.fill(zero);
        }
        if problems.priors.iter().all(Option::is_none) {
            return;
        }
        for (lane, prior) in problems.priors[..problems.len].iter().enumerate() {
            let Some(Prior { moments, halvings }) = *prior else { continue };
            let (tally, power) = (moments.tally, f64::from(moments.tally.exponent) - halvings);
            let mass = if power == 0.0 { tally.mass } else { tally.mass * power.exp2() };
            (*self.count.lane_mut(lane), *self.mass.lane_mut(lane)) = (tally.count, mass);
            *self.squares.lane_mut(lane) = tally.concentration * mass * mass;
            *self.pairs.lane_mut(lane) = tally.spread * mass * mass;
            for (i, column) in moments.columns.iter().enumerate() {
                if first {
                    *self.center[i].lane_mut(lane) = column.reference;
                }
                *self.totals[i].lane_mut(lane) = (column.reference - self.center[i].lane(lane)) + column.remainder;
                for (product, &entry) in self.products[triangle(i)..][..=i].iter_mut().zip(moments.products.row(i)) {
                    *product.lane_mut(lane) = entry;
                }
            }
        }
        for i in (0..self.center.len()).rev() {
            let (distance, row) = (self.totals[i], &mut self.products[triangle(i)..][..=i]);
            self.seen[i] = distance.abs() + row[i].abs();
            for (product, &other) in row.iter_mut().zip(&self.totals) {
                *product = distance.mul_add(other, *product) * self.mass;
            }
            self.totals[i] = distance * self.mass;
        }
    }

    #[inline(always)]
    fn add_way(&mut self, problems: &LaneProblems, way: usize, pass: Pass<S>) {
        let (simd, lanes, cols, stride) = (self.simd, S::f64s::LEN, self.center.len(), self.stride);
        let (tables, weights) = (&problems.tables[way * lanes..][..lanes], &problems.weights[way * lanes..][..lanes]);
        let (mut lengths, weighted) = (S::f64s::splat(simd, 0.0), weights.iter().any(Option::is_some));
        for lane in 0..lanes {
            lengths[lane] = tables[lane].shape().0 as f64;
        }
        let (shortest, longest) = (lengths.reduce_min() as usize, lengths.reduce_max() as usize);
        for start in (0..longest).step_by(self.sqrt_weights.len()) {
            let rows = start..longest.min(start + self.sqrt_weights.len());
            let (depth, uneven) = (rows.len(), weighted || rows.end > shortest);
            vectorized!(simd, interleave::load(simd, tables, rows.clone(), &mut self.cells, stride));
            let sampled = if start == 0 && matches!(pass, Pass::First) { depth.min(SAMPLE) } else { 0 };
            self.fill_weights(weights, lengths, if uneven { rows } else { 0..sampled });
            if sampled > 0 {
                self.center_on_sample(way, sampled);
            }
            if uneven {
                self.tally(way, depth);
                self.subtract::<true>(way, depth);
            } else {
                self.count.0[way] += depth as f64;
                self.mass.0[way] += depth as f64;
                self.subtract::<false>(way, depth);
            }
            let mut block = &self.cells;
            if let Pass::Scores(vectors) = pass {
                project(vectors, way, &self.cells, &mut self.scores, (depth, cols), stride);
                block = &self.scores;
            }
            multiply::<S, false>(
                simd,
                block,
                (depth, cols),
                stride,
                |at, sum| self.products[at].0[way] += sum,
                &mut self.ahead,
            );
        }
    }

    /// Sets the weights of these `rows`, which are 0 past the end of a table.
    #[inline(always)]
    fn fill_weights(&mut self, weights: &[Option<&[f64]>], lengths: S::f64s, rows: Range<usize>) {
        let (zero, one) = (S::f64s::splat(self.simd, 0.0), S::f64s::splat(self.simd, 1.0));
        for (weight, row) in self.sqrt_weights.iter_mut().zip(rows.clone()) {
            *weight = lengths.simd_gt(row as i64 as f64).select(one, zero);
        }
        for (lane, weights) in weights.iter().enumerate() {
            let Some(weights) = weights.and_then(|weights| weights.get(rows.start..)) else { continue };
            for (row, &weight) in self.sqrt_weights.iter_mut().zip(weights) {
                row[lane] = weight;
            }
        }
    }

    /// Starts at the heaviest row, which makes a constant column exactly 0, and moves to the mean of the first `rows`.
    #[inline(always)]
    fn center_on_sample(&mut self, way: usize, rows: usize) {
        let zero = S::f64s::splat(self.simd, 0.0);
        let (weights, mut heaviest, mut mass) = (&self.sqrt_weights[..rows], zero, zero);
        for &weight in weights {
            (heaviest, mass) = (heaviest.max(weight), mass + weight);
        }
        let (open, share) = (self.count.0[way].simd_eq(0.0) & mass.simd_gt(0.0), mass.recip());
        if !open.any_true() {
            return;
        }
        for (j, center) in self.center.iter_mut().enumerate() {
            self.ahead.fetch(4);
            let (cells, mut anchor, mut sum) = (&self.cells[j..], zero, zero);
            for (i, weight) in weights.iter().enumerate() {
                anchor = weight.simd_eq(heaviest).select(cells[i * self.stride], anchor);
            }
            for (i, &weight) in weights.iter().enumerate() {
                sum = weight.simd_gt(0.0).select(cells[i * self.stride] - anchor, zero).mul_add(weight, sum);
            }
            center.0[way] = open.select(sum.mul_add(share, anchor), center.0[way]);
        }
    }

    /// Adds up the weights of a block, and leaves their square roots.
    #[inline(always)]
    fn tally(&mut self, way: usize, rows: usize) {
        let (zero, one) = (S::f64s::splat(self.simd, 0.0), S::f64s::splat(self.simd, 1.0));
        let (mut count, mut mass) = (self.count.0[way], self.mass.0[way]);
        let (mut squares, mut pairs, mut least) = (self.squares.0[way], self.pairs.0[way], zero);
        for entry in &mut self.sqrt_weights[..rows] {
            let (weight, live) = (*entry, entry.simd_gt(0.0));
            (squares, pairs) = (weight.mul_add(weight, squares), (weight + weight).mul_add(mass, pairs));
            (count, mass, least) = (count + live.select(one, zero), mass + weight, least.min(weight));
            *entry = live.select(math::sqrt::<S>(weight), zero);
        }
        self.mass.0[way] = least.simd_lt(0.0).select(zero + f64::NAN, mass);
        (self.count.0[way], self.squares.0[way], self.pairs.0[way]) = (count, squares, pairs);
    }

    /// Takes the centre from the block and adds to the totals. If `UNEVEN`, it also multiplies rows by the roots of their weights.
    #[inline(always)]
    fn subtract<const UNEVEN: bool>(&mut self, way: usize, rows: usize) {
        let (zero, stride, sqrt_weights) = (S::f64s::splat(self.simd, 0.0), self.stride, &self.sqrt_weights[..rows]);
        for j in 0..self.center.len() {
            let (center, mut total, mut seen) = (self.center[j].0[way], zero, self.seen[j].0[way].to_bits());
            // Even and odd rows have a total each, so that neither waits for the other.
            let (cells, mut other) = (&mut self.cells[j..], zero);
            for (i, &root) in sqrt_weights.iter().enumerate() {
                let cell = &mut cells[i * stride];
                let difference = if UNEVEN { root.simd_gt(0.0).select(*cell - center, zero) } else { *cell - center };
                seen |= difference.to_bits();
                *cell = if UNEVEN { difference * root } else { difference };
                (other, total) = (if UNEVEN { cell.mul_add(root, total) } else { total + difference }, other);
            }
            self.ahead.fetch(4);
            self.totals[j].0[way] += total + other;
            self.seen[j].0[way] = S::f64s::from_bits(seen);
        }
    }
}
