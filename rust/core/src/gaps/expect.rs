//! The first half of an EM step: the expected moments of the rows, given their observed cells.

use super::normal::{Normal, reciprocal};
use super::observed::{Block, add, sum_blocks};
use crate::Result;
use crate::eigen::choice;
use crate::eigen::orthogonal::inverse_factor;
use crate::kernel::blocks::FMA_NANOS;
use crate::kernel::conditional::{Gappy, Predictor};
use crate::kernel::expectation::{self, Layout};
use crate::kernel::matrix::Matrix;
use crate::kernel::product::{multiply_packed, product};
use crate::kernel::simd::dispatch;
use crate::kernel::tile::{Operand, Target, Update};
use crate::kernel::{pool, vector};

/// A step with the whole matrix does as much as about this many with its products.
const WHOLE_GAIN: f64 = 3.0;

/// The expected covariance, or without centring the expected products about 0.
pub enum Covariance {
    Whole(Matrix),
    /// An F for which Fᵀ F agrees with the covariance on the model's components (Nyström's approximation).
    Factor(Matrix),
}

pub struct Expected {
    pub mean: Vec<f64>,
    pub variances: Vec<f64>,
    pub covariance: Covariance,
    /// -2 log likelihood of a row's observed cells, less a constant, and a bound on its rounding.
    pub loss: f64,
    pub rounding: f64,
}

/// Rows with gaps, and the sums over their observed cells, which no step changes.
pub struct Rows<'a> {
    blocks: Vec<(Gappy, &'a [f64])>,
    centered: bool,
    /// For each column, the mass of its observed cells, their weighted sum, and that of their squares.
    observed: Matrix,
    /// The lower triangle of the weighted products, once it has been needed.
    products: Option<Matrix>,
    /// The number of rows, of gaps, and of pairs of gaps in one row.
    counts: [f64; 3],
}

impl<'a> Rows<'a> {
    pub fn new(blocks: Vec<Block>, masses: &'a [f64], centered: bool) -> Result<Self> {
        let cols = blocks[0].cells.view().shape().1;
        let nanos = masses.len() as f64 * cols as f64;
        let list = |Block { rows, cells }| {
            let masses = &masses[rows];
            Ok(vec![(Gappy::new(cells, |i| masses[i] > 0.0)?, masses)])
        };
        let mut blocks = pool::reduce(blocks.into_iter(), nanos, list, |all, more| {
            all.extend(more);
            Ok(())
        })?;
        let visit = |sums: &mut Matrix, (block, masses): &mut (Gappy, &[f64])| {
            for (i, &mass) in masses.iter().enumerate() {
                block.gaps(i).iter().for_each(|&j| sums[(0, j as usize)] -= mass);
            }
            let mut cells = block.cells.view_mut(masses.len());
            dispatch!(_ => for (i, mass) in masses.iter().enumerate() {
                sums.row_mut(1).iter_mut().zip(&*cells.row(i)).for_each(|(sum, x)| *sum += mass * x);
                sums.row_mut(2).iter_mut().zip(&*cells.row(i)).for_each(|(sum, x)| *sum += mass * x * x);
            });
            Ok(())
        };
        let mut observed = sum_blocks(&mut blocks, nanos, (3, cols), visit, add)?;
        observed.row_mut(0).iter_mut().for_each(|mass| *mass = (*mass + 1.0).max(f64::EPSILON));
        let gaps = blocks.iter().flat_map(|(block, _)| (0..block.rows()).map(|i| block.gaps(i).len() as f64));
        let counts = gaps.fold([0.0; 3], |[rows, gaps, pairs], g| [rows + 1.0, gaps + g, pairs + g * g / 2.0]);
        Ok(Self { blocks, centered, observed, products: None, counts })
    }

    /// The time of a step on one core.
    fn nanos(&self, whole: bool, rank: usize) -> f64 {
        let ([rows, gaps, pairs], cols, k) = (self.counts, self.observed.cols() as f64, rank as f64);
        let pass = rows * cols * (0.2 + rank.next_multiple_of(8) as f64 * FMA_NANOS);
        let systems = 20.0 * rows + gaps * (3.0 + 0.5 * k) + 0.15 * k * pairs.min(gaps * k);
        pass + systems + if whole { 0.15 * gaps * cols + pairs * (1.0 + 0.05 * k) } else { pass + gaps * k }
    }

    /// Whether it is faster to iterate on the whole matrix than on its products with the components.
    pub fn prefers_whole(&self, rank: usize) -> bool {
        let cols = self.observed.cols();
        4 * rank > cols
            || self.nanos(true, rank) + choice::direct_nanos(cols, rank) < WHOLE_GAIN * self.nanos(false, rank)
    }

    pub fn expect(&mut self, normal: &Normal, whole: bool) -> Result<Expected> {
        let (rank, cols) = normal.loadings.view().shape();
        let ((predictor, logarithm), layout) = (normal.predictor()?, Layout::new(whole, cols, rank));
        let nanos = self.nanos(whole, rank);
        let visit = |sums: &mut Matrix, (block, masses): &mut (Gappy, &[f64])| {
            expectation::add(&predictor, block, masses, layout, sums)
        };
        let sums = sum_blocks(&mut self.blocks, nanos, layout.shape(), visit, add)?;

        let (mut mean, mut variances) = (vec![0.0; cols], vec![0.0; cols]);
        let (mut logarithms, mut squares) = (logarithm, 0.0);
        for (j, (&noise, &old)) in normal.noise.iter().zip(normal.mean).enumerate() {
            let [mass, sum, square] = [0, 1, 2].map(|part| self.observed[(part, j)]);
            mean[j] = if self.centered { sum + sums[layout.sum(j)] } else { 0.0 };
            variances[j] = (square + sums[layout.square(j)] - mean[j] * mean[j]).max(0.0);
            logarithms += if noise > 0.0 { 2.0 * mass * noise.ln() } else { 0.0 };
            squares += (square - old * (2.0 * sum - old * mass)) * reciprocal(noise).powi(2);
        }
        let covariance = match whole {
            true => Covariance::Whole(self.whole(&sums, &mean, &variances)?),
            false => Covariance::Factor(factor(&predictor, &sums, &mean)?),
        };
        let rounding = 64.0 * f64::EPSILON * (squares + logarithms.abs());
        Ok(Expected { mean, variances, covariance, loss: logarithms + (squares + sums[layout.loss()]), rounding })
    }

    /// Moments to start from: the correlations of the cells with 0 in each gap, and the variances of those observed.
    ///
    /// They understate the correlations, so the noise starts high and falls, which keeps clear of poor local optima.
    pub fn guess(&mut self) -> Result<Expected> {
        let cols = self.observed.cols();
        let gains: Vec<f64> = self.observed.row(0).iter().map(|mass| 1.0 / mass.sqrt()).collect();
        let products = self.products()?;
        let matrix = Matrix::from_fn(cols, cols, |i, j| products[(i.max(j), i.min(j))] * gains[i] * gains[j])?;
        let (mean, variances) = (vec![0.0; cols], matrix.diagonal());
        Ok(Expected { mean, variances, covariance: Covariance::Whole(matrix), loss: f64::INFINITY, rounding: 0.0 })
    }

    fn products(&mut self) -> Result<&Matrix> {
        let cols = self.observed.cols();
        let visit = |total: &mut Matrix, (block, masses): &mut (Gappy, &[f64])| {
            let mut weighted = Matrix::of(block.cells.view())?;
            masses.iter().enumerate().for_each(|(i, &mass)| vector::scale(weighted.row_mut(i), mass));
            multiply_packed(
                Target::lower(total.view_padded()),
                Update::Add,
                Operand::of(weighted.view()),
                block.cells.operand(),
            )
        };
        let nanos = self.counts[0] * (cols * cols) as f64 * FMA_NANOS;
        let products = match self.products.take() {
            Some(products) => products,
            None => sum_blocks(&mut self.blocks, nanos, (cols, cols), visit, add)?,
        };
        Ok(self.products.insert(products))
    }

    fn whole(&mut self, sums: &Matrix, mean: &[f64], variances: &[f64]) -> Result<Matrix> {
        let (products, mut matrix) = (self.products()?, Matrix::zeros(mean.len(), mean.len())?);
        for i in 0..mean.len() {
            (0..i).for_each(|j| matrix[(i, j)] = products[(i, j)] + sums[(i, j)] + sums[(j, i)] - mean[i] * mean[j]);
            matrix[(i, i)] = variances[i];
        }
        matrix.mirror();
        Ok(matrix)
    }
}

/// With the probes Q and Y = C Q, this is L⁻¹ Yᵀ, where L Lᵀ = Qᵀ Y.
fn factor(predictor: &Predictor, sums: &Matrix, mean: &[f64]) -> Result<Matrix> {
    let (probes, (cols, rank)) = (Matrix::of(predictor.probes.view().t())?, predictor.probes.view().shape());
    let mut products = Matrix::of(sums.view().rows(0..cols).cols(0..rank).t())?;
    for (r, offset) in predictor.offsets.iter().enumerate() {
        vector::add_multiple(products.row_mut(r), offset - vector::dot(probes.row(r), mean), mean);
    }
    let (mut inverse, pivots) = inverse_factor(&product(products.view(), predictor.probes.view())?)?;
    (0..rank).filter(|&r| pivots[r] == 0.0).for_each(|r| inverse.row_mut(r).fill(0.0));
    product(inverse.view(), products.view())
}
