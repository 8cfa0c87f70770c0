//! A working copy of a table in which only some cells count: those that are not missing and have weight.

use std::ops::Range;

use libm::scalbn;

use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, ColumnMap, Source};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::passes::fold::{add, map_blocks, sum_blocks};
use crate::kernel::simd::dispatch;
use crate::model::{Options, Standardization};
use crate::moments::{ColumnMoments, Extent, Moments, Weighting, exponent_of};
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::error::require;
use crate::runtime::{memory, partition, pool};
use crate::{Error, Result};

/// Cells in a block, which stays in the second-level cache.
const BLOCK_CELLS: usize = 1 << 14;
/// A block of long rows has up to this many, if there are enough to share, for it must repay reading the model and the sums.
const DEEP_ROWS: usize = 80;
/// Gaps usually show in this many rows, which spares a plain pass that would fail.
const FIRST_ROWS: usize = 4;
/// A column's reference gives way to a cell whose weight has a root this many times larger, so it costs two digits at most.
const HEAVIER: f64 = 100.0;

/// A table, and what decides which of its cells count. A cell without weight is ignored, whatever it holds.
#[derive(Clone, Copy)]
pub struct Incomplete<'a> {
    pub table: Table<'a>,
    /// Whether NaN is a gap, and not an error.
    pub gaps: bool,
    /// The weight of each cell, row after row: finite, and not negative.
    pub cell_weights: Option<&'a [f64]>,
    pub weights: Option<&'a [f64]>,
    pub counts: Option<&'a [f64]>,
}

/// Some consecutive rows, with NaN in each cell that does not count.
pub struct Block {
    pub rows: Range<usize>,
    pub cells: Panel<f64>,
}

/// The cells in the frame of `scaling`, which describes each column by the cells that count.
pub struct Observed {
    pub blocks: Vec<Block>,
    pub moments: Moments,
    pub scaling: Standardization,
    /// Each row's share of the weight. A row in which no cell counts has none.
    pub masses: Vec<f64>,
}

/// The rows of a block of a table with this many columns.
pub fn block_rows(cols: usize) -> usize {
    (BLOCK_CELLS / cols.max(1)).next_multiple_of(8).clamp(16, 256)
}

/// The same for blocks that are kept, whose number suits the usual numbers of threads.
fn even_rows(rows: usize, cols: usize) -> usize {
    let size = block_rows(cols).max(rows.div_ceil(4).min(DEEP_ROWS));
    let count = rows.div_ceil(size);
    rows.div_ceil(count.next_power_of_two().min(count.next_multiple_of(8)))
}

impl<'a> Incomplete<'a> {
    pub fn weighting(&self) -> Result<Weighting<'a>> {
        Weighting::new(self.weights, self.counts, self.table.shape().0)
    }

    /// The cell weights of row `i`.
    pub fn weights_of(&self, i: usize) -> Option<&'a [f64]> {
        let cols = self.table.shape().1;
        self.cell_weights.map(|weights| &weights[i * cols..][..cols])
    }

    /// The power of two that brings the largest cell weight near 1.
    pub fn weight_unit(&self) -> f64 {
        scalbn(1.0, -exponent_of(self.cell_weights.map_or(1.0, level1::largest)))
    }

    /// The result of the `plain` method, unless the cells have different weights or it meets a gap.
    pub fn unless_gaps<T>(&self, plain: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let (weighting, first) =
            (self.weighting()?, self.table.rows(0..self.table.shape().0.min(if self.gaps { FIRST_ROWS } else { 0 })));
        let even = self.cell_weights.is_none_or(|all| all.iter().all(|&weight| weight == all[0] && weight > 0.0));
        match even.then(|| first.check_finite(|i| weighting.includes(i)).and_then(|()| plain())) {
            Some(Err(Error::NotFinite { missing: true, .. })) if self.gaps => Ok(None),
            result => result.transpose(),
        }
    }

    /// Fills `block` with its rows, mapped by `affine`.
    pub fn read(&self, affine: &Affine<f64>, block: &mut Block) -> Result<()> {
        let (rows, cols, weighting) = (block.rows.clone(), self.table.shape().1, self.weighting()?);
        block.cells.pack(&Source { affine: Some(affine), ..Source::plain(self.table) }, rows.clone(), 0..cols, None)?;
        let mut cells = block.cells.view_mut(rows.len());
        for (i, row) in rows.enumerate() {
            let (cells, gaps) = (cells.row(i), self.gaps);
            if !weighting.includes(row) {
                cells.fill(f64::NAN);
                continue;
            }
            let weights = self.weights_of(row);
            let is_bad = |x: f64| x.is_infinite() | (x.is_nan() & !gaps);
            if dispatch!(_ => cells.iter().fold(false, |any, &x| any | is_bad(x)))
                && let Some(column) = (0..cols).find(|&j| is_bad(cells[j]) && weights.is_none_or(|w| w[j] > 0.0))
            {
                return Err(Error::NotFinite { row, column, missing: cells[column].is_nan() });
            }
            for (cell, &weight) in cells.iter_mut().zip(weights.unwrap_or_default()) {
                *cell = if weight > 0.0 { *cell } else { f64::NAN };
            }
        }
        Ok(())
    }

    /// An early cell that counts in each column. Subtracting it makes a constant column exactly 0.
    ///
    /// It is among the column's heaviest, for a light cell may lie so far out that the others would be lost beside it.
    fn references(&self) -> Result<Vec<ColumnMoments>> {
        let ((rows, cols), weighting) = (self.table.shape(), self.weighting()?);
        let (mut columns, mut open) = (vec![ColumnMoments::default(); cols], Vec::from_iter(0..cols));
        // SqrtWeights of weights, whose products can neither overflow nor vanish.
        let top = |weights: Option<&[f64]>| weights.map_or(1.0, level1::largest).sqrt();
        let (most, mut needed) = (top(self.weights) * top(self.cell_weights), vec![0.0; cols]);
        for i in (0..rows).filter(|&i| weighting.includes(i)) {
            let (root, weights) = (self.weights.map_or(1.0, |w| w[i].sqrt()), self.weights_of(i));
            open.retain(|&j| {
                let root = root * weights.map_or(1.0, |w| w[j].sqrt());
                if root > needed[j] {
                    self.table.rows(i..i + 1).cols(j..j + 1).for_each(|_, _, reference, remainder| {
                        if !(self.gaps && reference.is_nan()) {
                            let rounding = self.table.rounding(j);
                            columns[j] = ColumnMoments { reference, remainder, exponent: 0, rounding };
                            needed[j] = HEAVIER * root;
                        }
                    });
                }
                needed[j] == 0.0 || needed[j] < most
            });
            if open.is_empty() {
                break;
            }
        }
        // A cell that is not finite is reported in its turn, when the rows are read.
        columns.iter_mut().filter(|c| !c.reference.is_finite()).for_each(|c| (c.reference, c.remainder) = (0.0, 0.0));
        needed.iter().position(|&root| root == 0.0).map_or(Ok(columns), |j| Err(Error::EmptyColumn(j)))
    }

    /// Copies the table, and centres and scales it as `options` say.
    pub fn observe(&self, options: &Options) -> Result<Observed> {
        let (rows, cols) = self.table.shape();
        require!(rows > 0, "X has no rows. Pass at least two.");
        require!(cols > 0, "X has no columns. Pass at least one.");
        let copies = if self.cell_weights.is_some() { 2.0 } else { 1.5 };
        memory::ensure(copies * 8.0 * rows as f64 * cols.next_multiple_of(8) as f64, || "Pass less data.".into())?;
        self.weighting()?.sqrt_weights(rows)?.tally.divisor(0.0)?;
        let mut columns = self.references()?;
        let (mut blocks, present) = self.deviations(&mut columns)?;

        let counts: Vec<f64> =
            present.iter().enumerate().map(|(i, is)| is * self.counts.map_or(1.0, |c| c[i])).collect();
        let sqrt_weights = Weighting::new(self.weights, Some(&counts), rows)?.sqrt_weights(rows)?;
        let masses: Vec<f64> =
            sqrt_weights.values.iter().flatten().map(|root| root * root / sqrt_weights.tally.mass).collect();
        let means = self.column_means(&mut blocks, &masses, &vec![0.0; cols], |x| x)?;
        let variances = self.column_means(&mut blocks, &masses, &means, |x| x * x)?;
        columns.iter_mut().zip(&means).for_each(|(column, &mean)| column.shift(mean));
        let products = Matrix::of(View::new(&variances, 1, cols, cols))?;
        let moments = Moments { tally: sqrt_weights.tally, columns, products, ..Moments::empty(0, Extent::Diagonal)? };

        let scaling = Standardization::new(&moments, options)?;
        let origin =
            |column: &ColumnMoments| if options.center { 0.0 } else { scalbn(column.reference, -column.exponent) };
        let shifts: Vec<f64> = moments.columns.iter().zip(&means).map(|(column, mean)| origin(column) - mean).collect();
        self.map(&mut blocks, &shifts, &scaling.inverse_scales)?;
        Ok(Observed { blocks, moments, scaling, masses })
    }

    /// The cells less the references, in units near the largest of each column; and 1 for each row that has any.
    fn deviations(&self, columns: &mut [ColumnMoments]) -> Result<(Vec<Block>, Vec<f64>)> {
        let (rows, cols) = self.table.shape();
        // Halves cannot overflow when they are subtracted.
        let halved = |j: usize| ColumnMap {
            reference: columns[j].reference,
            remainder: columns[j].remainder,
            factor: 0.5,
            inverse_scale: 1.0,
        };
        let (affine, mut present) = (Affine::new(cols, halved)?, memory::zeros::<f64>(rows)?);
        let size = even_rows(rows, cols);
        let empty = |rows: Range<usize>| Ok(Block { cells: Panel::rows(rows.len(), cols)?, rows });
        let mut blocks = map_blocks(partition::cut(rows, size), self.nanos(), empty)?;
        let read = |largest: &mut Matrix, (block, present): &mut (&mut Block, &mut [f64])| {
            self.read(&affine, block)?;
            let (mut cells, largest) = (block.cells.view_mut(present.len()), largest.row_mut(0));
            dispatch!(_ => for (i, present) in present.iter_mut().enumerate() {
                largest.iter_mut().zip(&*cells.row(i)).for_each(|(top, x)| *top = if x.abs() > *top { x.abs() } else { *top });
                *present = f64::from(cells.row(i).iter().any(|x| !x.is_nan()));
            });
            Ok(())
        };
        let larger = |total: &mut [f64], part: &[f64]| total.iter_mut().zip(part).for_each(|(a, b)| *a = a.max(*b));
        let mut items: Vec<_> = blocks.iter_mut().zip(present.chunks_mut(size)).collect();
        let largest = sum_blocks(&mut items, self.nanos(), (1, cols), read, larger)?;
        columns.iter_mut().zip(largest.row(0)).for_each(|(column, &top)| column.exponent = exponent_of(top));
        let inverse_scales: Vec<f64> = columns.iter().map(|column| scalbn(2.0, -column.exponent)).collect();
        self.map(&mut blocks, &vec![0.0; cols], &inverse_scales)?;
        Ok((blocks, present))
    }

    /// The weighted mean of `value(cell - origin)` over the cells that count in each column.
    fn column_means(
        &self,
        blocks: &mut [Block],
        masses: &[f64],
        origins: &[f64],
        value: impl Fn(f64) -> f64 + Sync,
    ) -> Result<Vec<f64>> {
        let cols = self.table.shape().1;
        let (ones, unit) = (vec![1.0; cols], self.weight_unit());
        let visit = |sums: &mut Matrix, block: &mut Block| {
            let (mut cells, (mut totals, mut shares)) =
                (block.cells.view_mut(block.rows.len()), sums.view_mut().split(1));
            let (totals, shares) = (totals.row(0), shares.row(0));
            dispatch!(_ => for (i, row) in block.rows.clone().enumerate() {
                let (weights, mass) = (self.weights_of(row).unwrap_or(&ones), masses[row]);
                let sums = totals.iter_mut().zip(shares.iter_mut());
                for (((x, origin), weight), (total, share)) in cells.row(i).iter().zip(origins).zip(weights).zip(sums) {
                    let (weight, value) = (weight * unit * mass, value(x - origin));
                    *total += if x.is_nan() { 0.0 } else { weight * value };
                    *share += if x.is_nan() { 0.0 } else { weight };
                }
            });
            Ok(())
        };
        let sums = sum_blocks(blocks, self.nanos(), (2, cols), visit, add)?;
        (0..cols)
            .map(|j| if sums[(1, j)] > 0.0 { Ok(sums[(0, j)] / sums[(1, j)]) } else { Err(Error::EmptyColumn(j)) })
            .collect()
    }

    /// Adds its shift to each cell of a column, and multiplies by its gain.
    fn map(&self, blocks: &mut [Block], shifts: &[f64], inverse_scales: &[f64]) -> Result<()> {
        pool::for_each(blocks.iter_mut(), self.nanos(), |block| {
            let mut cells = block.cells.view_mut(block.rows.len());
            dispatch!(_ => for i in 0..block.rows.len() {
                cells.row(i).iter_mut().zip(shifts).zip(inverse_scales).for_each(|((x, shift), inverse_scale)| *x = (*x + shift) * inverse_scale);
            });
            Ok(())
        })
    }

    /// The time of a light pass over the cells.
    pub fn nanos(&self) -> f64 {
        self.table.shape().0 as f64 * self.table.shape().1 as f64 * CELL_NANOS
    }
}
