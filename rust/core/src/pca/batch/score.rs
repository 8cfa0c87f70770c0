//! Scores of rows, each on the model of its own problem.

use super::Problems;
use crate::kernel::blas::level1;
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
    pub whiten: bool,
}

/// The workspace of one thread: a block of cells in two parts, and the model that was last used.
struct Scorer<'a> {
    models: Models<'a>,
    cells: Vec<[f64; 2]>,
    /// Cells as the model sees them.
    block: Vec<f64>,
    current: usize,
    maps: Vec<ColumnMap>,
    units: Vec<f64>,
}

impl<'a> Models<'a> {
    /// Scores row i of `table` on the model `keys[i]`, or without `keys` on model i.
    pub fn score_rows<T: Real>(self, table: Table, keys: Option<&[usize]>, out: &mut [T]) -> Result<()> {
        let (rows, nanos) = (table.shape().0, self.nanos(table.shape().0));
        let size = partition::part_rows(rows, self.nanos(1), 0.0);
        let tasks = partition::cut(rows, size).zip(out.chunks_mut(size * self.kept));
        pool::for_each_with(
            tasks,
            nanos,
            || Ok(self.scorer()),
            |scorer, (rows, out)| {
                scorer.score(
                    table.rows(rows.clone()),
                    |i| keys.map_or(rows.start + i, |keys| keys[rows.start + i]),
                    out,
                )
            },
        )
    }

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

    fn nanos(self, rows: usize) -> f64 {
        rows as f64 * (5.0 + self.cols as f64 * (2.0 + self.kept as f64) * CELL_NANOS)
    }

    fn scorer(self) -> Scorer<'a> {
        let (cells, block) = (Vec::new(), Vec::new());
        Scorer { models: self, cells, block, current: usize::MAX, maps: Vec::new(), units: Vec::new() }
    }

    #[inline(always)]
    fn components(&self, index: usize) -> &'a [f64] {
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
    /// Scores each row on the model that `key` names.
    fn score<T: Real>(&mut self, table: Table, key: impl Fn(usize) -> usize, out: &mut [T]) -> Result<()> {
        let (Models { kept, cols, .. }, depth) = (self.models, BLOCK_ROWS.min(table.shape().0));
        self.cells.resize(depth * cols, [0.0; 2]);
        self.block.resize(cols, 0.0);
        for (round, rows) in partition::cut(table.shape().0, depth).enumerate() {
            if round % 64 == 63 {
                pool::checkpoint()?;
            }
            let cells = &mut self.cells[..];
            table.rows(rows.clone()).for_each(|i, j, high, low| cells[i * cols + j] = [high, low]);
            for row in rows.clone() {
                self.select(key(row));
                let (cells, mut finite) = (&self.cells[(row - rows.start) * cols..][..cols], true);
                for ((z, &[high, low]), &map) in self.block.iter_mut().zip(cells).zip(&self.maps) {
                    (*z, finite) = (mapped(map, high, low), finite & high.is_finite());
                }
                let components = self.models.components(self.current);
                if !finite && !components[0].is_nan() {
                    return table.check_finite(|i| i == row).map_err(|error| super::located(error, &table));
                }
                for (i, (score, unit)) in out[row * kept..][..kept].iter_mut().zip(&self.units).enumerate() {
                    let component = &components[i * cols..][..cols];
                    let sum = match cols {
                        ..SHORT_ROW => component.iter().zip(&self.block).map(|(x, z)| x * z).sum(),
                        _ => level1::dot(component, &self.block),
                    };
                    *score = T::from_f64(sum * unit);
                }
            }
        }
        Ok(())
    }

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
        let Models { kept, cols, spectrum: (spectrum, width), reference, remainder, scale, whiten, .. } = self.models;
        let (exponent, first) = (self.models.exponent[index] as i32, index * cols);
        let scale = if scale.len() > cols { &scale[first..] } else { scale };
        self.maps.clear();
        self.maps.extend((0..cols).map(|j| {
            Frame::map(
                reference[first + j],
                remainder[first + j],
                if scale[j] > 0.0 { scale[j] } else { 1.0 },
                exponent,
            )
        }));
        self.units.clear();
        self.units.extend(spectrum[index * width..][..kept].iter().map(|&value| score_unit(value, exponent, whiten)));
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
