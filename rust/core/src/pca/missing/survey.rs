//! The first two passes over an incomplete table: the mean and the variance of each column's observed cells.

use std::f64::consts::LN_2;

use libm::scalbn;

use super::incomplete::{Incomplete, Tile};
use super::normal::reciprocal;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::{Affine, ColumnMap};
use crate::kernel::passes::fold::{add, sum_blocks};
use crate::kernel::simd::dispatch;
use crate::kernel::simd::lanes::{Lanes, list, sum};
use crate::moments::{ColumnMoments, Extent, Moments, Tally, Weighting, exponent_of};
use crate::runtime::error::require;
use crate::runtime::memory;

/// A column's reference gives way to a cell whose weight has a root this many times larger, so it costs two digits at most.
const HEAVIER: f64 = 100.0;
/// The most rows that are searched for references at a time. They stay in the cache while each column is read.
const SEARCHED_ROWS: usize = 64;
/// About what a fit of low rank holds for each column, with its tiles, and for each row.
const COLUMN_BYTES: f64 = 2000.0;
const ROW_BYTES: f64 = 64.0;
/// Pooling moves a deviation by at most this many standard errors, so a lone column in other units keeps them.
const MOST_POOLED: f64 = 3.0;
/// A column is pooled if it has more effective cells than this.
pub const POOLED_COUNT: f64 = 1.5;
/// However alike the columns seem, the others say no more of a column's variance than this many of its own cells.
const MOST_POOLED_CELLS: f64 = 20.0;

/// What the observed cells say of each column alone.
pub struct Survey {
    /// Their means and variances. A column without any counts as constant at 0.
    pub moments: Moments,
    /// Whether each column has no cell that counts.
    pub is_absent: Vec<bool>,
    /// Each row's share of the weight. A row in which no cell counts has none.
    pub masses: Vec<f64>,
    /// The other columns say as much of a column's variance as this many of its own cells, and at least one.
    pub pooled_cells: f64,
    /// The effective number of cells in each column.
    counts: Vec<f64>,
}

impl Survey {
    /// The same columns, for so many of the `rows`, all of equal weight.
    pub fn of_sample(&self, rows: usize) -> Result<Self> {
        let moments = Moments { tally: Tally::of_rows(rows), ..self.moments.try_clone()? };
        let (is_absent, counts) = (self.is_absent.clone(), self.counts.clone());
        Ok(Self { moments, is_absent, masses: vec![1.0 / rows as f64; rows], counts, ..*self })
    }

    /// Applies [`pooled`] to the columns that have a deviation.
    pub fn pool_deviations(&mut self) {
        let Moments { columns, products, .. } = &mut self.moments;
        let live =
            Vec::from_iter((0..columns.len()).filter(|&j| products[(0, j)] > 0.0 && self.counts[j] > POOLED_COUNT));
        if live.is_empty() {
            return;
        }
        let log_variance = |&j: &usize| products[(0, j)].ln() + f64::from(2 * columns[j].exponent) * LN_2;
        let counts = Vec::from_iter(live.iter().map(|&j| self.counts[j]));
        let (factors, cells) = pooled(&Vec::from_iter(live.iter().map(log_variance)), &counts);
        live.iter().zip(factors).for_each(|(&j, factor)| products[(0, j)] *= factor);
        self.pooled_cells = cells;
    }
}

/// Draws the columns' deviations toward their centre, as far as sampling explains their spread (empirical Bayes).
///
/// A few cells say little of a column's size. Where the columns are alike, the others say more. Given the logarithm of
/// each column's variance and its effective number of cells, this returns a factor for each variance, and
/// [`Survey::pooled_cells`].
#[inline(always)]
pub fn pooled<L: Lanes>(log_variances: &[L], counts: &[L]) -> (Vec<L>, L) {
    let (size, zero, half) = (counts.len(), counts[0].splat(0.0), counts[0].splat(0.5));
    let freedoms = list(size, |j| counts[j] - 1.0);
    let logs = list(size, |j| (log_variances[j] + (counts[j] / freedoms[j]).ln()) * half);
    let total = sum(zero, size, |j| freedoms[j]);
    let centre = sum(zero, size, |j| logs[j] * freedoms[j]) / total;
    // The logarithm of a deviation has a variance of one half over its degrees of freedom.
    let spread = (sum(zero, size, |j| freedoms[j] * (logs[j] - centre) * (logs[j] - centre) - half) / total).max(zero);
    let factors = list(size, |j| {
        let error = half / freedoms[j];
        let most = error.sqrt() * MOST_POOLED;
        (((centre - logs[j]) * error / (error + spread)).min(most).max(zero - most) * 2.0).exp()
    });
    (factors, (half / spread).min(zero + MOST_POOLED_CELLS).max(zero + 1.0))
}

impl Incomplete<'_> {
    /// Checks every cell, and surveys the columns. A cell's weight counts up to `caps`, if there is one for each column.
    pub fn survey(&self, caps: Option<&[f64]>) -> Result<Survey> {
        let (rows, cols) = self.table.shape();
        require!(rows > 0, "X has no rows. Pass at least two.");
        require!(cols > 0, "X has no columns. Pass at least one.");
        memory::ensure(COLUMN_BYTES * cols as f64 + ROW_BYTES * rows as f64, || "Pass fewer rows or columns.".into())?;
        self.weighting()?.sqrt_weights(rows)?.tally.divisor(0.0)?;
        let mut columns = self.references()?;
        let mut counts = self.find_exponents(&mut columns)?;
        require!(counts.contains(&1.0), "X has no observed value with a weight above 0. Pass rows that have some.");
        counts.iter_mut().zip(self.counts.unwrap_or_default()).for_each(|(present, count)| *present *= count);
        let sqrt_weights = Weighting::new(self.weights, Some(&counts), rows)?.sqrt_weights(rows)?;
        let (tally, mut masses) = (sqrt_weights.tally, sqrt_weights.values.unwrap_or_default());
        masses.iter_mut().for_each(|root| *root *= *root / tally.mass);

        let (sums, mut products) = (self.power_sums(&columns, &masses, caps)?, Matrix::zeros(1, cols)?);
        let is_absent = Vec::from_iter(sums.row(0).iter().map(|&weight| weight == 0.0));
        for (j, column) in columns.iter_mut().enumerate().filter(|&(j, _)| !is_absent[j]) {
            let mean = sums[(1, j)] / sums[(0, j)];
            products[(0, j)] = (sums[(2, j)] / sums[(0, j)] - mean * mean).max(0.0);
            column.shift(mean);
        }
        let moments = Moments { tally, columns, products, ..Moments::empty(0, Extent::Diagonal)? };
        let counts = (0..cols).map(|j| sums[(0, j)].powi(2) / sums[(3, j)]).collect();
        Ok(Survey { moments, is_absent, masses, pooled_cells: 1.0, counts })
    }

    /// An early cell that counts in each column. Subtracting it makes a constant column exactly 0.
    ///
    /// It is among the column's heaviest, for a light cell may lie so far out that the others would be lost beside it.
    fn references(&self) -> Result<Vec<ColumnMoments>> {
        let ((rows, cols), weighting) = (self.table.shape(), self.weighting()?);
        let (mut columns, mut open) = (vec![ColumnMoments::default(); cols], Vec::from_iter(0..cols));
        // Roots of weights, whose products can neither overflow nor vanish.
        let top = |weights: Option<&[f64]>| weights.map_or(1.0, level1::largest).sqrt();
        let (most, mut needed) = (top(self.weights) * top(self.cell_weights), vec![0.0; cols]);
        // The first row settles most columns, and the others are searched in ever longer blocks.
        let mut block = 0..1;
        while !open.is_empty() && !block.is_empty() {
            open.retain(|&j| {
                self.table.rows(block.clone()).cols(j..j + 1).for_each(|i, _, reference, remainder| {
                    let i = block.start + i;
                    if (self.gaps && reference.is_nan()) || !weighting.includes(i) || self.is_masked(i, j) {
                        return;
                    }
                    let root =
                        self.weights.map_or(1.0, |w| w[i].sqrt()) * self.weights_of(i).map_or(1.0, |w| w[j].sqrt());
                    if root > needed[j] {
                        columns[j] =
                            ColumnMoments { reference, remainder, exponent: 0, rounding: self.table.rounding(j) };
                        needed[j] = HEAVIER * root;
                    }
                });
                needed[j] == 0.0 || needed[j] < most
            });
            block = block.end..rows.min(block.end + (2 * block.len()).min(SEARCHED_ROWS));
        }
        // A cell that is not finite is reported in its turn, when the rows are read.
        columns.iter_mut().filter(|c| !c.reference.is_finite()).for_each(|c| (c.reference, c.remainder) = (0.0, 0.0));
        Ok(columns)
    }

    /// Gives each column the exponent of its largest deviation from the reference. Returns 1 for each row that has a cell.
    fn find_exponents(&self, columns: &mut [ColumnMoments]) -> Result<Vec<f64>> {
        let (rows, cols) = self.table.shape();
        let (affine, mut present) = (Affine::new(cols, |j| halved(&columns[j], 1.0))?, memory::zeros::<f64>(rows)?);
        let tiles = self.row_tiles();
        let size = tiles[0].rows.len();
        let visit = |largest: &mut Matrix, (tile, present): &mut (Tile, &mut [f64])| {
            let (cells, largest) = (self.read_checked(&affine, tile)?, largest.row_mut(0));
            dispatch!(_ => for (i, present) in present.iter_mut().enumerate() {
                let row = cells.view().row(i);
                largest.iter_mut().zip(row).for_each(|(top, x)| *top = if x.abs() > *top { x.abs() } else { *top });
                *present = f64::from(row.iter().any(|x| !x.is_nan()));
            });
            Ok(())
        };
        let larger = |total: &mut [f64], part: &[f64]| total.iter_mut().zip(part).for_each(|(a, b)| *a = a.max(*b));
        let mut items = Vec::from_iter(tiles.into_iter().zip(present.chunks_mut(size)));
        let largest = sum_blocks(&mut items, self.nanos(), (1, cols), visit, larger)?;
        columns.iter_mut().zip(largest.row(0)).for_each(|(column, &top)| column.exponent = exponent_of(top));
        Ok(present)
    }

    /// The weighted sums of the powers 0, 1 and 2 of the deviations from the references, in the columns' units, and
    /// the sum of the squared weights.
    fn power_sums(&self, columns: &[ColumnMoments], masses: &[f64], caps: Option<&[f64]>) -> Result<Matrix> {
        let cols = columns.len();
        let affine = Affine::new(cols, |j| halved(&columns[j], scalbn(2.0, -columns[j].exponent)))?;
        let (ones, largest) = (vec![1.0; cols], vec![self.cell_weights.map_or(1.0, level1::largest); cols]);
        let caps = caps.unwrap_or(&largest);
        let visit = |sums: &mut Matrix, tile: &mut Tile| {
            let (cells, mut shares) = (self.read(&affine, tile)?, ones.clone());
            let [weights, firsts, seconds, squares] = split_rows(sums);
            dispatch!(_ => for (i, row) in tile.rows.clone().enumerate() {
                let given = self.weights_of(row).unwrap_or_default();
                shares.iter_mut().zip(given).zip(caps).for_each(|((share, weight), cap)| *share = (weight / cap).min(1.0));
                let sums = weights.iter_mut().zip(firsts.iter_mut()).zip(seconds.iter_mut().zip(squares.iter_mut()));
                let copies = self.counts.map_or(1.0, |all| reciprocal(all[row]));
                for ((&x, share), ((weight, first), (second, square))) in cells.view().row(i).iter().zip(&shares).zip(sums) {
                    let (x, share) = if x.is_nan() { (0.0, 0.0) } else { (x, share * masses[row]) };
                    (*weight, *first, *second) = (*weight + share, *first + share * x, *second + share * x * x);
                    *square += share * share * copies;
                }
            });
            Ok(())
        };
        sum_blocks(&mut self.row_tiles(), self.nanos(), (4, cols), visit, add)
    }
}

/// Half the deviation from the reference, times `inverse_scale`. Halves cannot overflow when they are subtracted.
fn halved(column: &ColumnMoments, inverse_scale: f64) -> ColumnMap {
    ColumnMap { reference: column.reference, remainder: column.remainder, factor: 0.5, inverse_scale }
}

/// The first `N` rows of `matrix`, to write to at once.
pub fn split_rows<const N: usize>(matrix: &mut Matrix) -> [&mut [f64]; N] {
    let (stride, cols) = (matrix.stride(), matrix.cols());
    let mut rows = matrix.padded_mut().chunks_mut(stride);
    [(); N].map(|()| &mut rows.next().expect("the matrix has that many rows")[..cols])
}
