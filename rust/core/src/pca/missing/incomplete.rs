//! A table in which only some cells count: those that are not missing and have weight. It is read a tile at a time.

use std::ops::Range;

use libm::scalbn;

use crate::kernel::blas::level1;
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::dispatch;
use crate::moments::{Weighting, exponent_of};
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::partition;
use crate::{Error, Result};

/// Cells in a tile, which stays in the second-level cache.
const TILE_CELLS: usize = 1 << 14;
/// A tile of long lines has up to this many, if there are enough to share, for it must repay reading the model and the sums.
const DEEP_LINES: usize = 96;
/// But it has no more cells than this, unless that leaves fewer than a strip of lines.
const MOST_CELLS: usize = 1 << 19;
/// Gaps usually show in this many rows, which spares a plain pass that would fail.
const FIRST_ROWS: usize = 4;

/// A table, and what decides which of its cells count. A cell without weight is ignored, whatever it holds.
#[derive(Clone, Copy)]
pub struct Incomplete<'a> {
    pub table: Table<'a>,
    /// Whether NaN is a gap, and not an error.
    pub gaps: bool,
    /// A byte for each cell, row after row. Any but 0 marks a gap.
    pub mask: Option<&'a [u8]>,
    /// The weight of each cell, row after row: finite, and not negative.
    pub cell_weights: Option<&'a [f64]>,
    pub weights: Option<&'a [f64]>,
    pub counts: Option<&'a [f64]>,
}

/// Some whole rows, or some whole columns.
#[derive(Debug, Clone)]
pub struct Tile {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

/// Cuts `count` lines of this `length` into runs whose number suits the usual numbers of threads.
fn cut_lines(count: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    let most = (TILE_CELLS / length.max(1)).clamp(16, 256).max(count.div_ceil(4).min(DEEP_LINES));
    let runs = count.div_ceil(most.min(MOST_CELLS / length.max(1)).max(1)).max(1);
    partition::cut(
        count,
        count.div_ceil(runs.next_power_of_two().min(runs.next_multiple_of(8))).next_multiple_of(8).max(8),
    )
}

impl<'a> Incomplete<'a> {
    /// A table whose gaps are NaN, and whose other cells all count alike.
    pub fn with_gaps(table: Table<'a>) -> Self {
        Self { table, gaps: true, mask: None, cell_weights: None, weights: None, counts: None }
    }

    pub fn weighting(&self) -> Result<Weighting<'a>> {
        Weighting::new(self.weights, self.counts, self.table.shape().0)
    }

    /// The cell weights of row `i`.
    pub fn weights_of(&self, i: usize) -> Option<&'a [f64]> {
        let cols = self.table.shape().1;
        self.cell_weights.map(|weights| &weights[i * cols..][..cols])
    }

    pub fn is_masked(&self, i: usize, j: usize) -> bool {
        self.mask.is_some_and(|mask| mask[i * self.table.shape().1 + j] != 0)
    }

    /// The power of two that brings the largest cell weight near 1.
    pub fn weight_unit(&self) -> f64 {
        scalbn(1.0, -exponent_of(self.cell_weights.map_or(1.0, level1::largest)))
    }

    /// The result of the `plain` method, unless the cells have different weights or it meets a gap.
    pub fn unless_gaps<T>(&self, plain: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let (weighting, first) =
            (self.weighting()?, self.table.rows(0..self.table.shape().0.min(if self.gaps { FIRST_ROWS } else { 0 })));
        let even = self.mask.is_none()
            && self.cell_weights.is_none_or(|all| all.iter().all(|&weight| weight == all[0] && weight > 0.0));
        match even.then(|| first.check_finite(|i| weighting.includes(i)).and_then(|()| plain())) {
            Some(Err(Error::NotFinite { missing: true, .. })) if self.gaps => Ok(None),
            result => result.transpose(),
        }
    }

    /// Tiles of whole rows. All but the last have as many.
    pub fn row_tiles(&self) -> Vec<Tile> {
        let (rows, cols) = self.table.shape();
        cut_lines(rows, cols).map(|rows| Tile { rows, cols: 0..cols }).collect()
    }

    /// Tiles of whole columns. All but the last have as many.
    pub fn column_tiles(&self) -> Vec<Tile> {
        let (rows, cols) = self.table.shape();
        cut_lines(cols, rows).map(|cols| Tile { rows: 0..rows, cols }).collect()
    }

    /// The cells of `tile`, mapped by `affine`, with NaN in each that does not count.
    pub fn read(&self, affine: &Affine<f64>, tile: &Tile) -> Result<Panel<f64>> {
        let (mut panel, weighting) = (Panel::rows(tile.rows.len(), tile.cols.len())?, self.weighting()?);
        let source = Standardized { affine: Some(affine), ..Standardized::plain(self.table) };
        panel.pack(&source, tile.rows.clone(), tile.cols.clone(), None)?;
        if self.mask.is_none() && self.cell_weights.is_none() && weighting.is_uniform() {
            return Ok(panel);
        }
        let mut cells = panel.view_mut(tile.rows.len());
        dispatch!(_ => for (i, row) in tile.rows.clone().enumerate() {
            let (cells, first) = (cells.row(i), row * self.table.shape().1 + tile.cols.start);
            if !weighting.includes(row) {
                cells.fill(f64::NAN);
            }
            for (cell, &byte) in cells.iter_mut().zip(self.mask.map_or(&[][..], |mask| &mask[first..])) {
                *cell = if byte == 0 { *cell } else { f64::NAN };
            }
            for (cell, &weight) in cells.iter_mut().zip(self.cell_weights.map_or(&[][..], |all| &all[first..])) {
                *cell = if weight > 0.0 { *cell } else { f64::NAN };
            }
        });
        Ok(panel)
    }

    /// As [`Self::read`], for whole rows. A cell that counts is an error if it is infinite, or NaN where that is no gap.
    pub fn read_checked(&self, affine: &Affine<f64>, tile: &Tile) -> Result<Panel<f64>> {
        let (panel, weighting, gaps) = (self.read(affine, tile)?, self.weighting()?, self.gaps);
        let is_bad = |x: f64| x.is_infinite() | (x.is_nan() & !gaps);
        for (i, row) in tile.rows.clone().enumerate().filter(|&(_, row)| weighting.includes(row)) {
            let (cells, weights) = (panel.view().row(i), self.weights_of(row));
            if dispatch!(_ => cells.iter().fold(false, |any, &x| any | is_bad(x)))
                && let Some(column) = (0..cells.len()).find(|&j| is_bad(cells[j]) && weights.is_none_or(|w| w[j] > 0.0))
            {
                return Err(Error::NotFinite { row, column, missing: cells[column].is_nan() });
            }
        }
        Ok(panel)
    }

    /// The time of a light pass over the cells.
    pub fn nanos(&self) -> f64 {
        self.table.shape().0 as f64 * self.table.shape().1 as f64 * 2.0 * CELL_NANOS
    }
}
