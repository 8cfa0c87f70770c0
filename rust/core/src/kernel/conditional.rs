//! The distribution of a row's gaps, given its other cells, for as many rows at once as a vector has lanes.
//!
//! In units of the noise, the inverse of the covariance is I - U Uᵀ, for a U of p by k. Let A be the rows of U at a row's
//! g gaps, and y the observed deviations times U. The gaps then have the covariance (I - A Aᵀ)⁻¹ and the mean B y, where
//! B = (I - A Aᵀ)⁻¹ A = A (I - Aᵀ A)⁻¹. Whichever system is smaller, g by g or k by k, is the one inverted.

use super::matrix::Matrix;
use super::memory;
use super::pack::Panel;
use super::simd::{MAX_LANES, Simd, transpose};
use super::simd::{SimdBase as _, SimdFloat as _};
use crate::Result;

/// The most lanes of `f64` that a vector has.
const WIDEST: usize = 8;
/// Only rounding can bring a pivot below this, for the noise has a floor.
const MIN_PIVOT: f64 = 1e-15;
/// The product of this many pivots cannot underflow.
const PIVOT_RUN: usize = 16;

/// A block of rows with 0 in each gap.
pub struct Gappy {
    pub cells: Panel<f64>,
    /// The columns of the gaps of row i are `columns[starts[i]..starts[i + 1]]`.
    columns: Vec<u32>,
    starts: Vec<usize>,
    /// The rows that are used, most gaps first, so that those which share a vector have about as many.
    order: Vec<usize>,
}

impl Gappy {
    /// From cells with NaN in each gap. A row that is not `used` is all zeros, and has no gaps.
    pub fn new(mut cells: Panel<f64>, used: impl Fn(usize) -> bool) -> Result<Self> {
        let (rows, cols) = cells.view().shape();
        let (mut columns, mut starts, mut found) = (Vec::new(), vec![0], memory::zeros::<u32>(cols)?);
        let view = cells.view_mut(rows);
        for (i, row) in view.values.chunks_mut(view.row_step).take(rows).enumerate() {
            let ((row, padding), mut count) = (row.split_at_mut(cols), 0);
            padding.fill(0.0);
            for (j, x) in row.iter().enumerate() {
                found[count] = j as u32;
                count += usize::from(x.is_nan());
            }
            found[..count].iter().for_each(|&j| row[j as usize] = 0.0);
            columns.extend(&found[..if used(i) { count } else { 0 }]);
            starts.push(columns.len());
        }
        let mut order: Vec<usize> = (0..rows).filter(|&i| used(i)).collect();
        order.sort_by_key(|&i| std::cmp::Reverse(starts[i + 1] - starts[i]));
        Ok(Self { cells, columns, starts, order })
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn gaps(&self, row: usize) -> &[u32] {
        &self.columns[self.starts[row]..self.starts[row + 1]]
    }

    pub(super) fn order(&self) -> &[usize] {
        &self.order
    }
}

/// A normal distribution of k components plus noise, laid out for the kernels.
pub struct Predictor {
    /// For each column: its row of U, its mean in units of its noise, and that unit. A last row of zeros pads the lanes.
    pub columns: Matrix,
    /// U, each row divided by its unit, and the mean times that.
    pub probes: Matrix,
    pub offsets: Vec<f64>,
}

/// The gaps of one vector of rows. Each array has a vector for each entry.
pub(super) struct Group<S: Simd> {
    /// How many gaps the first row has. The others are padded with the column after the last.
    pub gaps: usize,
    pub rank: usize,
    pub columns: Vec<[u32; WIDEST]>,
    /// Each gap's unit, and its expected value.
    pub units: Vec<S::f64s>,
    pub values: Vec<S::f64s>,
    /// The filled rows' deviations times U.
    pub scores: Vec<S::f64s>,
    /// The part of -2 log likelihood that is not a sum over the observed cells.
    pub loss: S::f64s,
    a: Vec<S::f64s>,
    b: Vec<S::f64s>,
    inverse: Vec<S::f64s>,
    means: Vec<S::f64s>,
    spare: Vec<S::f64s>,
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    pub fn new(simd: S, block: &Gappy, rank: usize) -> Result<Self> {
        let gaps = block.order.first().map_or(0, |&row| block.gaps(row).len());
        memory::ensure(24.0 * (WIDEST * gaps) as f64 * rank as f64, || "Ask for fewer components.".into())?;
        let zero = S::f64s::splat(simd, 0.0);
        let [units, values, means] = [(); 3].map(|()| vec![zero; gaps]);
        let [a, b] = [(); 2].map(|()| vec![zero; gaps * rank + 2 * WIDEST]);
        let (scores, spare) = (vec![zero; rank], vec![zero; rank + WIDEST]);
        let (inverse, columns) = (vec![zero; gaps.min(rank).pow(2)], vec![[0; WIDEST]; gaps]);
        Ok(Self { gaps, rank, columns, units, values, scores, loss: zero, a, b, inverse, means, spare })
    }

    /// Solves these `rows` of `block`, given its `products` with the probes.
    #[inline(always)]
    pub fn solve(&mut self, simd: S, predictor: &Predictor, block: &Gappy, rows: &[usize], products: &Matrix) {
        self.gather(simd, predictor, block, rows, products);
        let (gaps, rank, zero) = (self.gaps, self.rank, S::f64s::splat(simd, 0.0));
        let (a, size) = (&self.a[..gaps * rank], gaps.min(rank));
        for (a, &mean) in a.chunks_exact(rank).zip(&self.means) {
            add_multiple::<S>(&mut self.scores, mean, a);
        }

        let system = &mut self.inverse[..size * size];
        if gaps <= rank {
            for (g, line) in a.chunks_exact(rank).enumerate() {
                for h in 0..=g {
                    system[g * size + h] = dot(simd, line, &a[h * rank..]);
                }
            }
        } else {
            system.fill(zero);
            for line in a.chunks_exact(rank) {
                for i in 0..rank {
                    add_multiple::<S>(&mut system[i * size..][..=i], line[i], line);
                }
            }
        }
        self.loss = invert_complement(simd, system, size, &mut self.spare);

        // `values` is first in units of the noise, and about the mean.
        if gaps <= rank {
            for (along, line) in self.spare.iter_mut().zip(a.chunks_exact(rank)) {
                *along = dot(simd, line, &self.scores);
            }
            for g in 0..gaps {
                self.values[g] = dot(simd, &system[g * size..][..size], &self.spare);
            }
        } else {
            for i in 0..rank {
                self.spare[i] = dot(simd, &system[i * size..][..size], &self.scores);
            }
            for (value, line) in self.values.iter_mut().zip(a.chunks_exact(rank)) {
                *value = dot(simd, line, &self.spare);
            }
        }
        self.spare[..rank].copy_from_slice(&self.scores);
        for (g, line) in a.chunks_exact(rank).enumerate() {
            add_multiple::<S>(&mut self.scores, self.values[g], line);
            self.values[g] = (self.values[g] + self.means[g]) * self.units[g];
        }
        self.loss -= dot(simd, &self.scores, &self.spare);
    }

    #[inline(always)]
    fn gather(&mut self, simd: S, predictor: &Predictor, block: &Gappy, rows: &[usize], products: &Matrix) {
        let (rank, padding, mut picks) = (self.rank, predictor.columns.rows() as u32 - 1, [0; WIDEST]);
        self.gaps = block.gaps(rows[0]).len();
        self.columns[..self.gaps].fill([padding; WIDEST]);
        for (lane, &row) in rows.iter().enumerate() {
            picks[lane % WIDEST] = row as u32;
            self.columns.iter_mut().zip(block.gaps(row)).for_each(|(to, &column)| to[lane % WIDEST] = column);
        }
        interleave(simd, products, &picks, &mut self.spare);
        for ((score, &product), &offset) in self.scores.iter_mut().zip(&self.spare).zip(&predictor.offsets) {
            *score = product - offset;
        }
        for g in 0..self.gaps {
            let line = &mut self.a[g * rank..];
            interleave(simd, &predictor.columns, &self.columns[g], line);
            (self.means[g], self.units[g]) = (line[rank], line[rank + 1]);
        }
    }

    /// Forms B, if [`Self::covariance`] needs it or if it is `wanted`.
    #[inline(always)]
    pub fn regress(&mut self, simd: S, wanted: bool) {
        let (gaps, rank) = (self.gaps, self.rank);
        for (g, b) in self.b.chunks_exact_mut(rank).take(gaps).enumerate() {
            if gaps > rank {
                for (b, line) in b.iter_mut().zip(self.inverse.chunks_exact(rank)) {
                    *b = dot(simd, line, &self.a[g * rank..]);
                }
            } else if wanted {
                b.fill(S::f64s::splat(simd, 0.0));
                for (&share, line) in self.inverse[g * gaps..][..gaps].iter().zip(self.a.chunks_exact(rank)) {
                    add_multiple::<S>(b, share, line);
                }
            }
        }
    }

    /// Row `g` of B: the covariance of that gap, in units of its noise, with the scores.
    #[inline(always)]
    pub fn regression(&self, g: usize) -> &[S::f64s] {
        &self.b[g * self.rank..][..self.rank]
    }

    #[inline(always)]
    pub fn covariance(&self, simd: S, g: usize, h: usize) -> S::f64s {
        let whitened = match self.gaps <= self.rank {
            true => self.inverse[g * self.gaps + h],
            false => dot(simd, self.regression(g), &self.a[h * self.rank..]) + f64::from(g == h),
        };
        whitened * self.units[g] * self.units[h]
    }
}

/// Puts the rows that `picks` lists into the lanes of `out`, which must have room for whole vectors of columns.
#[inline(always)]
fn interleave<S: Simd>(simd: S, matrix: &Matrix, picks: &[u32; WIDEST], out: &mut [S::f64s]) {
    let (lanes, values) = (S::f64s::LEN, matrix.padded());
    for first in (0..matrix.cols()).step_by(lanes) {
        let mut square = [S::f64s::splat(simd, 0.0); MAX_LANES];
        for lane in 0..lanes {
            square[lane] =
                S::f64s::from_slice(simd, &values[picks[lane] as usize * matrix.stride() + first..][..lanes]);
        }
        transpose(&mut square);
        out[first..][..lanes].copy_from_slice(&square[..lanes]);
    }
}

/// Turns the lower triangle of G into the whole of (I - G)⁻¹, by sweeps, and returns the logarithm of det(I - G).
#[inline(always)]
fn invert_complement<S: Simd>(simd: S, matrix: &mut [S::f64s], size: usize, line: &mut [S::f64s]) -> S::f64s {
    let one = S::f64s::splat(simd, 1.0);
    let (mut logarithm, mut product) = (S::f64s::splat(simd, 0.0), one);
    for i in 0..size {
        matrix[i * size + i] -= one;
    }
    // Sweeping every pivot of G - I leaves minus its inverse.
    for p in 0..size {
        let at = |i: usize| i.max(p) * size + i.min(p);
        let pivot = (-matrix[at(p)]).max(MIN_PIVOT);
        let inverse = one / pivot;
        for i in 0..size {
            line[i] = matrix[at(i)];
        }
        for i in 0..size {
            add_multiple::<S>(&mut matrix[i * size..][..=i], line[i] * inverse, line);
        }
        for i in 0..size {
            matrix[at(i)] = -line[i] * inverse;
        }
        matrix[at(p)] = inverse;
        product *= pivot;
        if (p + 1) % PIVOT_RUN == 0 || p + 1 == size {
            for lane in 0..S::f64s::LEN {
                logarithm[lane] += product[lane].ln();
            }
            product = one;
        }
    }
    for i in 0..size {
        for j in 0..i {
            matrix[j * size + i] = matrix[i * size + j];
        }
    }
    logarithm
}

/// Over the length of `x`.
#[inline(always)]
fn dot<S: Simd>(simd: S, x: &[S::f64s], y: &[S::f64s]) -> S::f64s {
    let mut sum = S::f64s::splat(simd, 0.0);
    for (x, &y) in x.iter().zip(y) {
        sum = x.mul_add(y, sum);
    }
    sum
}

#[inline(always)]
fn add_multiple<S: Simd>(y: &mut [S::f64s], factor: S::f64s, x: &[S::f64s]) {
    for (y, x) in y.iter_mut().zip(x) {
        *y = x.mul_add(factor, *y);
    }
}
