//! The models of a batch as rows see them, and the scores of each problem's rows on its own model.

use super::Problems;
use crate::kernel::data::matrix::{View, ViewMut};
use crate::kernel::data::standardized::ColumnMap;
use crate::kernel::data::table::Table;
use crate::kernel::simd::{Real, Simd, dispatch};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::model::Frame;
use crate::model::project::{Projector, score_unit};
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{partition, pool};
use crate::{Error, Result};

/// Rows that are read at a time.
const BLOCK_ROWS: usize = 32;
/// A shorter row is multiplied sooner without vectors.
const SHORT_ROW: usize = 12;
/// From this many cells in rows that are not short, packing a model for its rows repays its time.
const PACKED_CELLS: usize = 1500;

/// The parts of a batch's models that scores need, as [`super::Field`] describes them.
#[derive(Debug, Clone, Copy)]
pub struct Models<'a> {
    pub kept: usize,
    pub cols: usize,
    /// With this many values for each problem.
    pub spectrum: (&'a [f64], usize),
    pub components: &'a [f64],
    pub reference: &'a [f64],
    pub remainder: &'a [f64],
    /// For each problem, or once for all.
    pub scale: &'a [f64],
    pub exponent: &'a [f64],
    /// For each problem, a byte for each column that is not 0 if nothing was observed in it. It may be empty.
    pub absent: &'a [u8],
    pub whiten: bool,
}

/// The workspace of one thread: a block of cells, and the model that was last used.
struct Scorer<'a> {
    models: Models<'a>,
    /// Cells as the model sees them.
    block: Vec<f64>,
    current: usize,
    maps: Vec<ColumnMap>,
    units: Vec<f64>,
}

impl<'a> Models<'a> {
    /// Scores each problem's rows on its own model, and puts them end to end. An error counts rows in that way too.
    pub fn score_problems<T: Real>(self, problems: &dyn Problems, out: &mut [T]) -> Result<()> {
        let sizes = problems.sizes();
        let size = partition::part_rows(sizes.total(), self.nanos(1), 0.0);
        let tasks = partition::cut(sizes.total(), size).zip(out.chunks_mut(size * self.kept));
        let workspace = || Ok((self.scorer(), super::Scratch::default()));
        pool::for_each_with(tasks, self.nanos(sizes.total()), workspace, |(scorer, scratch), (task, out)| {
            for index in (sizes.holder(task.start)..sizes.count()).take_while(|&i| sizes.range(i).start < task.end) {
                let (table, all) = (problems.get(index, scratch)?.table, sizes.range(index));
                let (start, end) = (all.start.max(task.start), all.end.min(task.end));
                let (table, out) =
                    (table.rows(start - all.start..end - all.start), &mut out[(start - task.start) * self.kept..]);
                scorer.score_alike(table, index, out).map_err(|error| match error {
                    Error::NotFinite { row, column, missing } => Error::NotFinite { row: start + row, column, missing },
                    other => other,
                })?;
            }
            Ok(())
        })
    }

    pub(super) fn nanos(self, rows: usize) -> f64 {
        rows as f64 * (5.0 + self.cols as f64 * (2.0 + self.kept as f64) * CELL_NANOS)
    }

    fn scorer(self) -> Scorer<'a> {
        Scorer { models: self, block: Vec::new(), current: usize::MAX, maps: Vec::new(), units: Vec::new() }
    }

    /// What column `j` of a problem is divided by, apart from the power of two.
    #[inline(always)]
    pub(super) fn scale(&self, index: usize, j: usize) -> f64 {
        let scale = self.scale[if self.scale.len() > self.cols { index * self.cols + j } else { j }];
        if scale > 0.0 { scale } else { 1.0 }
    }

    #[inline(always)]
    pub(super) fn is_absent(&self, index: usize, j: usize) -> bool {
        self.absent.get(index * self.cols + j).is_some_and(|&byte| byte != 0)
    }

    /// How a model sees column `j`. One that is absent reads as 0.
    #[inline(always)]
    pub(super) fn map(&self, index: usize, j: usize) -> ColumnMap {
        let (at, exponent) = (index * self.cols + j, self.exponent[index] as i32);
        let map = Frame::map(self.reference[at], self.remainder[at], self.scale(index, j), exponent);
        if self.is_absent(index, j) { ColumnMap { inverse_scale: 0.0, ..map } } else { map }
    }

    /// What the score on component `i` of a model is multiplied by.
    #[inline(always)]
    pub(super) fn unit(&self, index: usize, i: usize) -> f64 {
        score_unit(self.spectrum.0[index * self.spectrum.1 + i], self.exponent[index] as i32, self.whiten)
    }

    #[inline(always)]
    pub(super) fn components(&self, index: usize) -> &'a [f64] {
        &self.components[index * self.kept * self.cols..][..self.kept * self.cols]
    }
}

/// The cell `high + low` as a model sees it.
#[inline(always)]
fn mapped(ColumnMap { reference, remainder, factor, inverse_scale }: ColumnMap, high: f64, low: f64) -> f64 {
    ((high * factor - reference * factor) + (low - remainder) * factor) * inverse_scale
}

/// A model that failed gives NaN, whatever the row holds. For any other, a cell that is not finite is an error.
impl Scorer<'_> {
    /// Scores all rows on one model: as a single model does, or if they are few or short with a row in each lane.
    fn score_alike<T: Real>(&mut self, table: Table, index: usize, out: &mut [T]) -> Result<()> {
        let (Models { kept, cols, .. }, components) = (self.models, self.models.components(index));
        self.select(index);
        let rows = table.shape().0;
        if cols >= SHORT_ROW && rows >= BLOCK_ROWS && rows * cols >= PACKED_CELLS && !components[0].is_nan() {
            let projector = Projector::of(|j| self.maps[j], View::new(components, kept, cols, cols), &self.units)?;
            self.block.resize(rows * kept, 0.0);
            projector.project(table, ViewMut::new(&mut self.block, rows, kept, kept))?;
            out.iter_mut().zip(&self.block).for_each(|(out, &score)| *out = T::from_f64(score));
            return Ok(());
        }
        self.block.resize(BLOCK_ROWS * cols, 0.0);
        let (block, maps, units) = (self.block.as_chunks_mut::<BLOCK_ROWS>().0, &self.maps[..], &self.units[..]);
        for (round, rows) in partition::cut(table.shape().0, BLOCK_ROWS).enumerate() {
            if round % 64 == 63 {
                pool::checkpoint()?;
            }
            let mut finite = true;
            for (j, (column, &map)) in block.iter_mut().zip(maps).enumerate() {
                table.rows(rows.clone()).cols(j..j + 1).for_each(|i, _, high, low| {
                    (column[i % BLOCK_ROWS], finite) = (mapped(map, high, low), finite & high.is_finite());
                });
            }
            if !finite && !components[0].is_nan() {
                return table.check_finite(|_| true);
            }
            let out = &mut out[rows.start * kept..rows.end * kept];
            dispatch!(simd => combine(simd, block, components, units, out));
        }
        Ok(())
    }

    #[inline(always)]
    fn select(&mut self, index: usize) {
        if std::mem::replace(&mut self.current, index) == index {
            return;
        }
        let models = &self.models;
        self.maps.clear();
        self.maps.extend((0..models.cols).map(|j| models.map(index, j)));
        self.units.clear();
        self.units.extend((0..models.kept).map(|i| models.unit(index, i)));
    }
}

/// Writes the scores of a block of columns, a row after another.
#[inline(always)]
fn combine<S: Simd, T: Real>(simd: S, block: &[[f64; BLOCK_ROWS]], components: &[f64], units: &[f64], out: &mut [T]) {
    let (lanes, mut scores) = (S::f64s::LEN, [0.0; BLOCK_ROWS]);
    for (i, (component, &unit)) in components.chunks_exact(block.len()).zip(units).enumerate() {
        let mut sums = [S::f64s::splat(simd, 0.0); BLOCK_ROWS / 2];
        for (column, &weight) in block.iter().zip(component) {
            for part in 0..BLOCK_ROWS / lanes {
                sums[part] = S::f64s::from_slice(simd, &column[part * lanes..][..lanes]).mul_add(weight, sums[part]);
            }
        }
        for part in 0..BLOCK_ROWS / lanes {
            (sums[part] * unit).store_slice(&mut scores[part * lanes..][..lanes]);
        }
        for (out, &score) in out[i..].iter_mut().step_by(units.len()).zip(&scores) {
            *out = T::from_f64(score);
        }
    }
}
