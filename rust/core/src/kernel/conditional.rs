//! The distribution of a row's gaps, given its other cells, under k factors and independent noise.
//!
//! In units of the noise, the inverse of the covariance is I - U Uᵀ, for a U of p by k. Let A be the rows of U at a row's
//! g gaps, and y the observed deviations times U. The gaps then have the covariance (I - A Aᵀ)⁻¹ and the mean B y, where
//! B = (I - A Aᵀ)⁻¹ A = A (I - Aᵀ A)⁻¹. Whichever system is smaller, g by g or k by k, is the one inverted.

use super::gappy::{DEPTH, Gappy, WIDEST, add_multiple, add_outer, dot, invert_negative, multiply, place, poll};
use super::matrix::Matrix;
use super::memory;
use super::simd::{MAX_LANES, Simd, transpose};
use super::simd::{SimdBase as _, SimdFloat as _};
use crate::Result;

/// A normal distribution of k factors plus noise, laid out for the kernels.
pub struct Predictor {
    /// For each column: its row of U, its mean in units of its noise, and that unit. A last row of zeros pads the lanes.
    pub columns: Matrix,
    /// U, each row divided by its unit, and the mean times that.
    pub probes: Matrix,
    pub offsets: Vec<f64>,
}

/// The gaps of one vector of rows. Each array has a vector for each entry.
pub(super) struct Group<S: Simd> {
    pub rank: usize,
    gaps: usize,
    /// Each gap's expected value.
    pub values: Vec<S::f64s>,
    /// The filled rows' deviations times U.
    pub scores: Vec<S::f64s>,
    /// The part of -2 log likelihood that is not a sum over the observed cells.
    pub loss: S::f64s,
    /// For each gap, its row of the predictor's `columns`.
    lines: Vec<S::f64s>,
    inverse: Vec<S::f64s>,
    /// y, and then the right side and the solution of the system.
    observed: Vec<S::f64s>,
    spare: [Vec<S::f64s>; 2],
    pending: Vec<[S::f64s; DEPTH]>,
    bands: Vec<[S::f64s; DEPTH]>,
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    pub fn new(simd: S, block: &Gappy, rank: usize) -> Result<Self> {
        let (gaps, zero) = (block.most(), S::f64s::splat(simd, 0.0));
        memory::ensure(16.0 * (WIDEST * gaps) as f64 * (rank + 2) as f64, || "Ask for fewer components.".into())?;
        let (values, lines) = (vec![zero; gaps], vec![zero; gaps * (rank + 2) + WIDEST]);
        let (observed, inverse) = (vec![zero; rank + WIDEST], vec![zero; place(gaps.min(rank), 0)]);
        let [scores, spare @ ..] = [(); 3].map(|()| vec![zero; rank]);
        let (pending, bands) = (vec![[zero; DEPTH]; rank], Vec::new());
        Ok(Self { rank, gaps, values, scores, loss: zero, lines, inverse, observed, spare, pending, bands })
    }

    /// Solves one of the [`Gappy::groups`] of a block, given its `products` with the probes.
    #[inline(always)]
    pub fn solve(
        &mut self,
        simd: S,
        predictor: &Predictor,
        (rows, columns): (&[usize], &[[u32; WIDEST]]),
        products: &Matrix,
    ) -> Result<()> {
        self.gaps = columns.len();
        let (gaps, rank, zero) = (self.gaps, self.rank, S::f64s::splat(simd, 0.0));
        let (size, step) = (gaps.min(rank), rank + 2);
        poll(gaps * rank * size)?;
        interleave(simd, products, &picks(rows), &mut self.observed);
        let (observed, system) = (&mut self.observed[..rank], &mut self.inverse[..place(size, 0)]);
        observed.iter_mut().zip(&predictor.offsets).for_each(|(y, &offset)| *y -= offset);
        system.fill(zero);
        for (g, columns) in columns.iter().enumerate() {
            interleave(simd, &predictor.columns, columns, &mut self.lines[g * step..]);
            let a = &self.lines[g * step..][..step];
            add_multiple::<S>(observed, a[rank], a);
            if gaps <= rank {
                for h in 0..=g {
                    system[place(g, h)] = dot(simd, &a[..rank], &self.lines[h * step..]);
                }
            } else {
                self.pending.iter_mut().zip(a).for_each(|(line, &a)| line[g % DEPTH] = a);
                if (g + 1).is_multiple_of(DEPTH) || g + 1 == gaps {
                    let shares = std::array::from_fn(|q| zero + f64::from(q <= g % DEPTH));
                    add_outer::<S>(system, &self.pending, shares);
                }
            }
        }
        for i in 0..size {
            system[place(i, i)] -= 1.0;
        }
        let ([side, solution], lines) = (&mut self.spare, self.lines.chunks_exact(step).take(gaps));
        self.loss = invert_negative(simd, system, &mut self.pending[..size])?;

        if gaps <= rank {
            for (side, a) in side.iter_mut().zip(lines.clone()) {
                *side = dot(simd, observed, a);
            }
        }
        multiply(simd, system, if gaps <= rank { side } else { observed }, &mut solution[..size]);
        self.scores.copy_from_slice(observed);
        for (g, a) in lines.enumerate() {
            // In units of the noise, and about the mean.
            let deviation = if gaps <= rank { solution[g] } else { dot(simd, solution, a) };
            add_multiple::<S>(&mut self.scores, deviation, a);
            self.values[g] = (deviation + a[rank]) * a[rank + 1];
        }
        self.loss -= dot(simd, &self.scores, observed);
        Ok(())
    }

    /// Row `g` of A, and the unit of that gap.
    #[inline(always)]
    pub fn gap(&self, g: usize) -> (&[S::f64s], S::f64s) {
        let line = &self.lines[g * (self.rank + 2)..][..self.rank + 2];
        (&line[..self.rank], line[self.rank + 1])
    }

    /// Lays the inverse out for [`Self::regress`]: as A (I - Aᵀ A)⁻¹ needs it, in bands of [`DEPTH`] whole columns.
    #[inline(always)]
    pub fn unfold(&mut self) {
        let rank = self.rank;
        self.bands.clear();
        for first in (0..rank).step_by(DEPTH).filter(|_| self.gaps > rank) {
            for i in 0..rank {
                let mut line = [self.loss; DEPTH];
                for q in 0..DEPTH {
                    line[q] = self.inverse[place(i, (first + q).min(rank - 1))];
                }
                self.bands.push(line);
            }
        }
    }

    /// Sets the start of `b` to row `g` of B: the covariance of that gap, in units of its noise, with the scores.
    ///
    /// `b` must have room for whole bands.
    #[inline(always)]
    pub fn regress(&self, simd: S, g: usize, b: &mut [S::f64s]) {
        let (rank, zero) = (self.rank, S::f64s::splat(simd, 0.0));
        if self.gaps <= rank {
            b[..rank].fill(zero);
            for h in 0..self.gaps {
                add_multiple::<S>(b, self.inverse[place(g, h)], self.gap(h).0);
            }
        }
        for (index, band) in self.bands.chunks(rank).enumerate() {
            let mut sums = [zero; DEPTH];
            for (line, a) in band.iter().zip(self.gap(g).0) {
                for q in 0..DEPTH {
                    sums[q] = a.mul_add(line[q], sums[q]);
                }
            }
            b[index * DEPTH..][..DEPTH].copy_from_slice(&sums);
        }
    }
}

/// The `rows`, a lane for each.
#[inline(always)]
pub(super) fn picks(rows: &[usize]) -> [u32; WIDEST] {
    std::array::from_fn(|lane| rows.get(lane).map_or(0, |&row| row as u32))
}

/// Puts the rows that `picks` lists into the lanes of `out`, which must have room for whole vectors of columns.
#[inline(always)]
pub(super) fn interleave<S: Simd>(simd: S, matrix: &Matrix, picks: &[u32; WIDEST], out: &mut [S::f64s]) {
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

/// The way back: adds each lane of `line`, which is whole vectors long, to the row of `matrix` that `picks` lists.
#[inline(always)]
pub(super) fn scatter<S: Simd>(simd: S, line: &[S::f64s], picks: &[u32; WIDEST], matrix: &mut Matrix) {
    let (lanes, stride, values) = (S::f64s::LEN, matrix.stride(), matrix.padded_mut());
    for (chunk, entries) in line.chunks_exact(lanes).enumerate() {
        let mut square = [S::f64s::splat(simd, 0.0); MAX_LANES];
        square[..lanes].copy_from_slice(entries);
        transpose(&mut square);
        for lane in 0..lanes {
            let sums = &mut values[picks[lane] as usize * stride + chunk * lanes..][..lanes];
            (S::f64s::from_slice(simd, sums) + square[lane]).store_slice(sums);
        }
    }
}
