//! The expected products of the complete table under a factor model, summed over the lines of the streamed side.
//!
//! Summed over rows they are the covariance, and over columns the Gram matrix. A cell of the complete table is the
//! model's fit plus the least noise that any cell has. It keeps the share of its residual that is such noise: all of it
//! if it has the top weight, and none in a gap. What it does not keep is uncertain, which adds to the products.

use super::super::normal::scale_columns;
use super::super::working::Working;
use super::sweep::{Other, Solved};
use super::{Factors, Side, packed, scaled_rows};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::dispatch;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::pool;

/// The expected moments, in the units of the working table.
pub struct Expected {
    pub mean: Vec<f64>,
    pub variances: Vec<f64>,
    /// The lower triangle of the covariance, or of the Gram matrix of the rows, not yet centred nor weighted.
    pub matrix: Matrix,
}

/// How a column enters a Gram matrix, given its number and its variance: what is added to it, and its weight.
pub type Placement<'a> = &'a (dyn Fn(usize, f64) -> (f64, f64) + Sync);

impl Factors {
    pub fn expected(&mut self, table: &Working, placement: Placement) -> Result<Expected> {
        let (side, width, size) = (self.side, self.rank() + 1, self.moments.rows());
        let mut covariances = packed::outer_products(side.order(&self.scores, &self.loadings).1.view())?;
        covariances.padded_mut().iter_mut().zip(self.moments.padded()).for_each(|(x, moment)| *x = moment - *x);
        scale_columns(&mut covariances, &packed::multiplicities(width));
        let start = || {
            let mean = vec![0.0; if side == Side::Rows { size } else { 0 }];
            Ok(Expected { mean, variances: Vec::new(), matrix: Matrix::zeros(size, size)? })
        };
        let visit = |sums: &mut Expected, solved: Solved, other: Other| {
            let [filled, open] = complete(table, side, &solved, other)?;
            let mut own = solved.across(side, &solved.lines.moments, &covariances)?;
            for i in 0..own.rows() {
                for ((own, open), j) in own.row_mut(i).iter_mut().zip(open.row(i)).zip(solved.tile.cols.clone()) {
                    *own = open * (open * *own + other.noise.least(j));
                }
            }
            let by_line = |matrix: Matrix| if side == Side::Rows { Ok(matrix) } else { Matrix::of(matrix.view().t()) };
            let (mut filled, open, own) = (by_line(filled)?, by_line(open)?, by_line(own)?);
            let (mut unknown, mut weights) = (Unknown::new(&open, width)?, Vec::new());
            for (i, line) in solved.range.clone().enumerate() {
                pool::checkpoint()?;
                unknown.set(
                    other.means,
                    (solved.lines.moments.row(i), solved.lines.means.row(i)),
                    open.row(i),
                    own.row(i),
                )?;
                weights.push(if side == Side::Rows {
                    level1::add_multiple(&mut sums.mean, table.masses[line], filled.row(i));
                    table.masses[line]
                } else {
                    let mean = level1::dot(table.masses, filled.row(i));
                    let spread = level1::weighted_squares(filled.row(i), table.masses) - mean * mean;
                    let variance = spread.max(0.0) + unknown.variance(table.masses);
                    let (shift, weight) = placement(line, variance);
                    filled.row_mut(i).iter_mut().for_each(|x| *x += shift);
                    sums.mean.push(mean);
                    sums.variances.push(variance);
                    weight
                });
                unknown.add_to(&mut sums.matrix, weights[i]);
            }
            let weighted = scaled_rows(filled.view(), |i| weights[i])?;
            multiply(Target::lower(sums.matrix.view_padded()), Update::Add, weighted.view().t(), filled.view())
        };
        let merge = |all: &mut Expected, part: Expected| {
            match side {
                Side::Rows => level1::add_multiple(&mut all.mean, 1.0, &part.mean),
                Side::Columns => all.mean.extend(part.mean),
            }
            all.variances.extend(part.variances);
            all.matrix.merge(part.matrix)
        };
        // Each pair of a line's gaps takes a product over the factors, and is added to a place of its own.
        let gaps = table.overlap.gaps / table.shape().1 as f64 * size as f64;
        let line_nanos = gaps * gaps * (2.0 * CELL_NANOS + width as f64 * FMA_NANOS) + (size * size) as f64 * FMA_NANOS;
        let nanos = side.order(table.shape().0, table.shape().1).0 as f64 * line_nanos;
        let mut expected = self.sweep(table, (size * size, nanos), start, visit, merge)?;
        if side == Side::Rows {
            let Expected { mean, matrix, .. } = &mut expected;
            (0..size).for_each(|i| level1::add_multiple(&mut matrix.row_mut(i)[..=i], -mean[i], mean));
            expected.variances = expected.matrix.diagonal();
        }
        Ok(expected)
    }

    /// The rows of `weights` times the expected table. The columns must be the streamed side.
    pub fn combine_rows(&mut self, table: &Working, weights: View) -> Result<Matrix> {
        let visit = |parts: &mut Vec<(usize, Matrix)>, solved: Solved, other: Other| {
            parts.push((
                solved.range.start,
                product(weights, complete(table, Side::Columns, &solved, other)?[0].view())?,
            ));
            Ok(())
        };
        let merge = |all: &mut Vec<_>, more| {
            all.extend(more);
            Ok(())
        };
        let mut combined = Matrix::zeros(weights.shape().0, table.shape().1)?;
        for (first, part) in self.sweep(table, (0, 0.0), || Ok(Vec::new()), visit, merge)? {
            combined.view_mut().cols(first..first + part.cols()).assign(part.view());
        }
        Ok(combined)
    }
}

/// The expected cells of a tile, and the share of each one's residual that it does not keep.
fn complete(table: &Working, side: Side, solved: &Solved, other: Other) -> Result<[Matrix; 2]> {
    let mut filled = solved.across(side, &solved.lines.means, other.means)?;
    let (mut open, noise) = (Matrix::zeros(filled.rows(), filled.cols())?, other.noise);
    let least = Vec::from_iter(solved.tile.cols.clone().map(|j| noise.least(j)));
    for (i, _) in solved.tile.rows.clone().enumerate().filter(|&(_, row)| table.masses[row] > 0.0) {
        let (outputs, precisions) = (filled.row_mut(i).iter_mut().zip(open.row_mut(i)), solved.weighed[0].row(i));
        for ((fit, open), ((&x, precision), &least)) in
            outputs.zip(solved.cells.row(i).iter().zip(precisions).zip(&least))
        {
            if x.is_nan() {
                *open = 1.0;
            } else {
                *open = if noise.weighted.is_some() && least > 0.0 { (1.0 - least * precision).max(0.0) } else { 0.0 };
                *fit = x + *open * (*fit - x);
            }
        }
    }
    Ok([filled, open])
}

/// The covariance of what is unknown of one line.
struct Unknown {
    /// The places of its uncertain cells.
    places: Vec<usize>,
    /// The lower triangle of their covariance.
    covariance: Matrix,
    /// For each of them, the other side's mean times its open share; and that times the line's posterior covariance.
    factors: Matrix,
    images: Matrix,
    posterior: Matrix,
}

impl Unknown {
    /// Room for any line of `open`.
    fn new(open: &Matrix, width: usize) -> Result<Self> {
        let most =
            (0..open.rows()).map(|i| open.row(i).iter().filter(|&&share| share > 0.0).count()).max().unwrap_or(0);
        let (factors, images, posterior) =
            (Matrix::zeros(most, width)?, Matrix::zeros(most, width)?, Matrix::zeros(width, width)?);
        Ok(Self { places: Vec::new(), covariance: Matrix::zeros(most, most)?, factors, images, posterior })
    }

    /// `own` is the variance that each cell has apart from the line's posterior, which has these `moments` and this `mean`.
    fn set(&mut self, other: &Matrix, (moments, mean): (&[f64], &[f64]), open: &[f64], own: &[f64]) -> Result<()> {
        self.places.clear();
        self.places.extend((0..open.len()).filter(|&place| open[place] > 0.0));
        let count = self.places.len();
        if count == 0 {
            return Ok(());
        }
        for ((r, c), moment) in packed::pairs(mean.len()).zip(moments) {
            let entry = moment - mean[r] * mean[c];
            (self.posterior[(r, c)], self.posterior[(c, r)]) = (entry, entry);
        }
        dispatch!(_ => for (g, &place) in self.places.iter().enumerate() {
            self.factors.row_mut(g).iter_mut().zip(other.row(place)).for_each(|(x, mean)| *x = open[place] * mean);
        });
        let factors = self.factors.view().rows(0..count);
        multiply(Target::of(self.images.view_padded().rows(0..count)), Update::Set, factors, self.posterior.view())?;
        let out = Target::lower(self.covariance.view_mut().rows(0..count).cols(0..count));
        multiply(out, Update::Set, self.images.view().rows(0..count), factors.t())?;
        self.places.iter().enumerate().for_each(|(g, &place)| self.covariance[(g, g)] += own[place]);
        Ok(())
    }

    /// What it adds to the line's variance about its own mean.
    fn variance(&self, masses: &[f64]) -> f64 {
        let masses = Vec::from_iter(self.places.iter().map(|&place| masses[place]));
        let of_cell = |(g, mass): (usize, &f64)| {
            let row = self.covariance.row(g);
            mass * ((1.0 - mass) * row[g] - 2.0 * level1::dot(&row[..g], &masses))
        };
        masses.iter().enumerate().map(of_cell).sum::<f64>().max(0.0)
    }

    fn add_to(&self, matrix: &mut Matrix, weight: f64) {
        for (g, &place) in self.places.iter().enumerate() {
            let row = matrix.row_mut(place);
            self.places[..=g]
                .iter()
                .zip(self.covariance.row(g))
                .for_each(|(&other, entry)| row[other] += weight * entry);
        }
    }
}
