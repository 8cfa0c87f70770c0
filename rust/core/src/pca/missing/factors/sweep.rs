//! One pass of a factor model over the table, as matrix products.
//!
//! With W the inverse variances of the cells, 0 in the gaps, the sums H of all lines of a tile are W times the other
//! side's second moments, and their sums b are W ∘ X times its means. The same products, transposed, go back.

use std::ops::Range;

use super::super::incomplete::Tile;
use super::super::working::{Column, Working};
use super::{Factors, Noise, Side, packed, scaled_rows, share};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::em::posterior::{self, Prior};
use crate::kernel::gemm::driver::{multiply, multiply_packed, product};
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::memory;
use crate::runtime::partition::fold_blocks;

/// Some lines of one side: their sums H and b, or once solved their second moments and their means.
pub struct Lines {
    pub moments: Matrix,
    pub means: Matrix,
}

/// A tile whose lines have been solved.
pub struct Solved<'a> {
    pub tile: &'a Tile,
    /// The numbers of its lines.
    pub range: Range<usize>,
    pub cells: View<'a>,
    /// See [`Noise::weigh`].
    pub weighed: [Matrix; 2],
    pub lines: Lines,
    /// See [`Lines::solve`].
    pub residuals: Vec<f64>,
}

impl Lines {
    pub fn zeros(count: usize, width: usize) -> Result<Self> {
        Ok(Self { moments: Matrix::zeros(count, packed::place(width, 0))?, means: Matrix::zeros(count, width)? })
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.moments.merge(other.moments).and(self.means.merge(other.means))
    }

    /// Solves the lines of `side` from `first` on. For columns, it returns the mean expected squared residual of each,
    /// if all its cells have the variance `own`.
    pub fn solve(&mut self, table: &Working, side: Side, first: usize, prior: &Prior, own: &[f64]) -> Result<Vec<f64>> {
        if side == Side::Rows {
            return posterior::solve(prior, self.moments.view_mut(), self.means.view_mut()).map(|()| Vec::new());
        }
        // The sums are over shares of the rows. A column's evidence is that of its effective number of cells.
        let columns = &table.columns[first..][..self.means.rows()];
        for (j, column) in columns.iter().enumerate().filter(|(_, column)| column.is_live) {
            level1::scale(self.moments.row_mut(j), column.count / column.mass);
            level1::scale(self.means.row_mut(j), column.count / column.mass);
        }
        let (sums, width) = (Matrix::of(self.means.view())?, self.means.cols());
        posterior::solve(prior, self.moments.view_mut(), self.means.view_mut())?;
        let penalties = Vec::from_iter(packed::multiplicities(width).iter().zip(&prior.precision).map(|(m, x)| m * x));
        let residual = |(j, column): (usize, &Column)| {
            if !column.is_live {
                self.moments.row_mut(j).fill(0.0);
                return 0.0;
            }
            // By the normal equations, this is what the regression takes from the weighted sum of squares.
            let explained = level1::dot(self.means.row(j), sums.row(j)) + level1::dot(self.moments.row(j), &penalties);
            (column.squares / column.mass - (explained - width as f64) * own[first + j] / column.count).max(0.0)
        };
        Ok(columns.iter().enumerate().map(residual).collect())
    }
}

impl Solved<'_> {
    /// For each cell, the product of its line's row of `own` with the crossing line's row of `other`.
    pub fn across(&self, side: Side, own: &Matrix, other: &Matrix) -> Result<Matrix> {
        let (rows, columns) = side.order(own, other);
        product(rows.view(), columns.view().t())
    }

    /// Adds what these lines give to the sums of every line of the other side, and to the `mean` of their own moments.
    pub fn add_to(&self, table: &Working, side: Side, sums: &mut Lines, mean: &mut [f64]) -> Result<()> {
        let parts = [(&mut sums.moments, &self.lines.moments), (&mut sums.means, &self.lines.means)];
        for ((total, own), weights) in parts.into_iter().zip(&self.weighed) {
            let total = Target::of(total.view_padded());
            if side == Side::Rows {
                let weights = scaled_rows(weights.view(), |i| table.masses[self.range.start + i])?;
                multiply(total, Update::Add, weights.view().t(), own.view())?;
            } else {
                multiply(total, Update::Add, weights.view(), own.view())?;
            }
        }
        for (i, line) in self.range.clone().enumerate() {
            level1::add_multiple(mean, share(table, side, line), self.lines.moments.row(i));
        }
        Ok(())
    }
}

impl Factors {
    /// Solves each line of the streamed side, given the other side, and keeps its mean. `visit` folds the tiles into sums
    /// of about this many `entries`, in so many `nanos` beyond those of a usual step, and is given the other side.
    pub(super) fn sweep<R: Send>(
        &mut self,
        table: &Working,
        (entries, nanos): (usize, f64),
        start: impl Fn() -> Result<R> + Sync,
        visit: impl Fn(&mut R, Solved, Other) -> Result<()> + Sync,
        merge: impl Fn(&mut R, R) -> Result<()> + Sync,
    ) -> Result<R> {
        let (side, prior, noise) = (self.side, self.prior(self.side)?, &self.noise);
        let (streamed, means) = side.order(&mut self.scores, &mut self.loadings);
        let other = Other { means, moments: &self.moments, noise };
        memory::ensure(48.0 * entries as f64, || "Pass fewer rows or fewer columns.".into())?;
        let pack = |matrix: &Matrix| match side {
            Side::Rows => Panel::of(matrix.view()),
            Side::Columns => Panel::of(scaled_rows(matrix.view(), |i| table.masses[i])?.view()),
        };
        let (panels, width) = ([pack(other.moments)?, pack(other.means)?], other.means.cols());
        let solve = |sums: &mut R, (tile, out): &mut (Tile, ViewMut)| {
            let (cells, range) = (table.read(tile)?, side.order(&tile.rows, &tile.cols).0.clone());
            let (weighed, mut lines) = (noise.weigh(table, tile, cells.view())?, Lines::zeros(range.len(), width)?);
            for ((out, weights), panel) in [&mut lines.moments, &mut lines.means].into_iter().zip(&weighed).zip(&panels)
            {
                let weights = Operand::of(side.order(weights.view().t(), weights.view()).0);
                multiply_packed(Target::of(out.view_padded()), Update::Set, weights, panel.operand())?;
            }
            let residuals = lines.solve(table, side, range.start, &prior, &noise.own)?;
            out.assign(lines.means.view());
            visit(sums, Solved { tile, range, cells: cells.view(), weighed, lines, residuals }, other)
        };
        let tiles = if side == Side::Rows { table.data.row_tiles() } else { table.data.column_tiles() };
        let size = side.order(&tiles[0].rows, &tiles[0].cols).0.len();
        let mut items = Vec::from_iter(tiles.into_iter().zip(streamed.view_mut().blocks(size)));
        let products = 2 * table.shape().0 * table.shape().1 * (self.moments.cols() + width);
        let nanos = nanos + 2.0 * table.data.nanos() + products as f64 * FMA_NANOS;
        // Only the products within a part can be shared further, so here more parts repay their sums twice as soon.
        fold_blocks(&mut items, nanos, entries / 2, start, solve, merge)
    }
}

/// The side that is not streamed, and the noise.
#[derive(Clone, Copy)]
pub struct Other<'a> {
    pub means: &'a Matrix,
    pub moments: &'a Matrix,
    pub noise: &'a Noise,
}
