//! The one pass over the rows that each step of ICA takes: with y = W z and t = tanh y, the means that it needs.

use std::f64::consts::LN_2;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes::{KC, MAX_VECTORS};
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::passes::product_map_product::{self, Scores};
use crate::kernel::simd::{Real, Simd, SimdBase as _, SimdFloat as _, dispatch, math};
use crate::kernel::skinny::operator::Operator;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// The most factors up to 2 that share one logarithm. Their product stays finite.
const FACTORS: usize = 512;

/// The means of log cosh y, t², t² y² and y⁴ for one source, or on the way there their sums.
type Means = [f64; 4];

/// What the rows say of some sources.
pub struct Statistics {
    /// M = mean(t yᵀ).
    pub cross: Matrix,
    means: Vec<Means>,
}

impl Statistics {
    /// Those of the sources that the rows of `unmixing` make of `rows`.
    pub fn of(rows: View, unmixing: &Matrix) -> Result<Self> {
        let (size, count) = (unmixing.rows(), rows.shape().0 as f64);
        // Unless few sources run along long columns, they lie side by side in the lanes, and zeros fill the last vector.
        let along_columns = size <= MAX_VECTORS && Operator::suits(Table::of(rows));
        let width = if along_columns { size } else { size.next_multiple_of(f64::STRIP) };
        let mut vectors = Matrix::zeros(width, size)?;
        vectors.view_mut().rows(0..size).assign(unmixing.view());
        let map = |sums: &mut Vec<Means>, _, scores: Scores| {
            sums.resize(width, Means::default());
            match scores {
                Scores::RowPerVector(scores) => dispatch!(simd => along_rows(simd, scores, sums)),
                Scores::ColumnPerVector(scores) => dispatch!(simd => down_columns(simd, scores, sums)),
            }
        };
        let (images, parts) = product_map_product::run(&Standardized::plain(Table::of(rows)), vectors.view(), map)?;
        let mut cross = product(images.view().rows(0..size), unmixing.view().t())?;
        level1::scale(cross.padded_mut(), 1.0 / count);
        let mean = |i: usize| std::array::from_fn(|m| parts.iter().map(|sums| sums[i][m]).sum::<f64>() / count);
        Ok(Self { cross, means: (0..size).map(mean).collect() })
    }

    /// mean(log cosh y).
    pub fn log_cosh(&self, i: usize) -> f64 {
        self.means[i][0]
    }

    /// a = mean(1 - t²), the mean slope of tanh.
    pub fn slope(&self, i: usize) -> f64 {
        1.0 - self.means[i][1]
    }

    /// mean(t² y²).
    pub fn weighted_square(&self, i: usize) -> f64 {
        self.means[i][2]
    }

    /// mean(y⁴).
    pub fn fourth_moment(&self, i: usize) -> f64 {
        self.means[i][3]
    }

    /// κ = a mean(y²) - mean(t y). It is 0 for a normal source, above for heavy tails and below for light ones.
    pub fn kappa(&self, i: usize, variance: f64) -> f64 {
        self.slope(i) * variance - self.cross[(i, i)]
    }
}

/// The matrix of mean((1 - t_i²) y_j²), which takes a pass of its own.
pub fn slopes_by_squares(rows: View, unmixing: &Matrix) -> Result<Matrix> {
    let ((count, size), weights) = (rows.shape(), Matrix::of(unmixing.view().t())?);
    let part = |part| {
        let (mut total, mut squares, mut slopes) =
            (Matrix::zeros(size, size)?, Matrix::zeros(KC, size)?, Matrix::zeros(KC, size)?);
        for block in partition::cut_range(part, KC) {
            pool::checkpoint()?;
            let used = 0..block.len();
            multiply(
                Target::of(squares.view_padded().rows(used.clone())),
                Update::Set,
                rows.rows(block),
                weights.view(),
            )?;
            let end = used.end * squares.stride();
            dispatch!(simd => square_and_slope(simd, &mut squares.padded_mut()[..end], slopes.padded_mut()));
            multiply(
                Target::of(total.view_padded()),
                Update::Add,
                slopes.view().rows(used.clone()).t(),
                squares.view().rows(used),
            )?;
        }
        Ok(total)
    };
    let row_nanos = size as f64 * (CELL_NANOS + 2.0 * size as f64 * FMA_NANOS);
    let parts = partition::cut(count, partition::part_rows(count, row_nanos, (2 * KC * size) as f64 * CELL_NANOS));
    let mut total = pool::reduce(parts, count as f64 * row_nanos, part, Matrix::merge)?;
    level1::scale(total.padded_mut(), 1.0 / count as f64);
    Ok(total)
}

/// Squares the `sources`, and sets each one's slope 1 - t².
#[inline(always)]
fn square_and_slope<S: Simd>(simd: S, sources: &mut [f64], slopes: &mut [f64]) {
    for (sources, slopes) in sources.chunks_exact_mut(S::f64s::LEN).zip(slopes.chunks_exact_mut(S::f64s::LEN)) {
        let y = S::f64s::from_slice(simd, sources);
        let t = math::tanh::<S>(y).0;
        (y * y).store_slice(sources);
        (-t).mul_add(t, 1.0).store_slice(slopes);
    }
}

/// The sums of up to [`FACTORS`] vectors of sources. A source of 0 adds nothing to them.
struct Sums<S: Simd> {
    sums: [S::f64s; 4],
    /// The product of 1 + e^(-2|y|), and its number of factors.
    product: S::f64s,
    factors: f64,
}

impl<S: Simd> Sums<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self { sums: [S::f64s::splat(simd, 0.0); 4], product: S::f64s::splat(simd, 1.0), factors: 0.0 }
    }

    /// Adds up to a vector of `sources`, and replaces each by its tanh.
    #[inline(always)]
    fn add(&mut self, simd: S, sources: &mut [f64]) {
        let (is_whole, mut y) = (sources.len() == S::f64s::LEN, S::f64s::splat(simd, 0.0));
        match is_whole {
            true => y = S::f64s::from_slice(simd, sources),
            false => y.as_mut_slice()[..sources.len()].copy_from_slice(sources),
        }
        let (t, factor) = math::tanh::<S>(y);
        let (yy, tt, [a, b, c, d]) = (y * y, t * t, self.sums);
        self.sums = [a + y.abs(), b + tt, tt.mul_add(yy, c), yy.mul_add(yy, d)];
        (self.product, self.factors) = (self.product * factor, self.factors + 1.0);
        match is_whole {
            true => t.store_slice(sources),
            false => sources.copy_from_slice(&t.as_slice()[..sources.len()]),
        }
    }

    #[inline(always)]
    fn finish(mut self) -> [S::f64s; 4] {
        self.sums[0] += (math::log2::<S>(self.product) - self.factors) * LN_2;
        self.sums
    }
}

#[inline(always)]
fn along_rows<S: Simd>(simd: S, mut scores: ViewMut, totals: &mut [Means]) {
    for (i, total) in totals.iter_mut().enumerate() {
        for run in scores.row(i).chunks_mut(FACTORS * S::f64s::LEN) {
            let (mut sums, mut vectors) = (Sums::new(simd), run.chunks_exact_mut(S::f64s::LEN));
            for sources in &mut vectors {
                sums.add(simd, sources);
            }
            sums.add(simd, vectors.into_remainder());
            for (total, sum) in total.iter_mut().zip(sums.finish()) {
                *total += sum.reduce_sum();
            }
        }
    }
}

#[inline(always)]
fn down_columns<S: Simd>(simd: S, mut scores: ViewMut, totals: &mut [Means]) {
    let lanes = S::f64s::LEN;
    for (index, totals) in totals.chunks_mut(lanes).enumerate() {
        for run in partition::cut(scores.shape().0, FACTORS) {
            let mut sums = Sums::new(simd);
            for i in run {
                sums.add(simd, &mut scores.row(i)[index * lanes..][..lanes]);
            }
            for (m, sum) in sums.finish().iter().enumerate() {
                for (total, sum) in totals.iter_mut().zip(sum.as_slice()) {
                    total[m] += sum;
                }
            }
        }
    }
}
