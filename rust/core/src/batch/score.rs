//! Scores of rows, each on the model of its own problem.

use super::Problems;
use crate::kernel::blocks::{self, CELL_NANOS};
use crate::kernel::pack::ColumnMap;
use crate::kernel::simd::{Real, dispatch};
use crate::kernel::table::Table;
use crate::kernel::{pool, vector};
use crate::model::Frame;
use crate::project::score_unit;
use crate::{Error, Result};

/// Cells that are read at a time.
const BLOCK_CELLS: usize = 2048;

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
    row: Vec<f64>,
    current: usize,
    maps: Vec<ColumnMap>,
    units: Vec<f64>,
}

impl<'a> Models<'a> {
    /// Scores row i of `table` on the model `keys[i]`, or without `keys` on model i.
    pub fn score_rows<T: Real>(self, table: Table, keys: Option<&[usize]>, out: &mut [T]) -> Result<()> {
        let (rows, nanos) = (table.shape().0, self.nanos(table.shape().0));
        let size = blocks::part_rows(rows, self.nanos(1), 0.0);
        let tasks = blocks::cut(rows, size).zip(out.chunks_mut(size * self.kept));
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
    pub fn score_problems<T: Real>(self, problems: &dyn Problems, mut out: &mut [T]) -> Result<()> {
        let sizes = problems.sizes();
        let size = sizes.count().div_ceil(2 * super::TASKS);
        let tasks = blocks::cut(sizes.count(), size).map(|task| {
            let rows = sizes.range(task.end - 1).end - sizes.range(task.start).start;
            (task, out.split_off_mut(..rows * self.kept).expect("room for every row"))
        });
        let workspace = || Ok((self.scorer(), super::Scratch::default()));
        pool::for_each_with(tasks, self.nanos(sizes.total()), workspace, |(scorer, scratch), (task, out)| {
            let first = sizes.range(task.start).start;
            for index in task {
                let (table, start) = (problems.get(index, scratch)?.table, sizes.range(index).start);
                scorer.score(table, |_| index, &mut out[(start - first) * self.kept..]).map_err(
                    |error| match error {
                        Error::NotFinite { row, column, missing } => {
                            Error::NotFinite { row: start + row, column, missing }
                        }
                        other => other,
                    },
                )?;
            }
            Ok(())
        })
    }

    fn nanos(self, rows: usize) -> f64 {
        rows as f64 * (5.0 + self.cols as f64 * (2.0 + self.kept as f64) * CELL_NANOS)
    }

    fn scorer(self) -> Scorer<'a> {
        let cells = vec![[0.0; 2]; BLOCK_CELLS.max(self.cols)];
        Scorer {
            models: self,
            cells,
            row: vec![0.0; self.cols],
            current: usize::MAX,
            maps: Vec::new(),
            units: Vec::new(),
        }
    }
}

impl Scorer<'_> {
    /// A model that failed gives NaN, whatever the row holds. For any other, a cell that is not finite is an error.
    fn score<T: Real>(&mut self, table: Table, key: impl Fn(usize) -> usize, out: &mut [T]) -> Result<()> {
        let Models { kept, cols, components, .. } = self.models;
        for (round, rows) in blocks::cut(table.shape().0, self.cells.len() / cols).enumerate() {
            if round % 64 == 63 {
                pool::checkpoint()?;
            }
            let cells = &mut self.cells[..];
            table.rows(rows.clone()).for_each(|i, j, high, low| cells[i * cols + j] = [high, low]);
            dispatch!(simd => { for row in rows.clone() {
                self.select(key(row));
                let (cells, mut finite) = (&self.cells[(row - rows.start) * cols..][..cols], true);
                for ((z, &[high, low]), map) in self.row.iter_mut().zip(cells).zip(&self.maps) {
                    let ColumnMap { reference, remainder, factor, gain } = *map;
                    *z = ((high * factor - reference * factor) + (low - remainder) * factor) * gain;
                    finite &= high.is_finite();
                }
                let components = &components[self.current * kept * cols..][..kept * cols];
                if !finite && !components[0].is_nan() {
                    return table.check_finite(|i| i == row).map_err(|error| super::located(error, &table));
                }
                for (i, (score, unit)) in out[row * kept..][..kept].iter_mut().zip(&self.units).enumerate() {
                    let (component, mut sum) = (&components[i * cols..][..cols], 0.0);
                    if cols < 8 {
                        component.iter().zip(&self.row).for_each(|(x, z)| sum += x * z);
                    } else {
                        sum = vector::dot_with(simd, component, &self.row);
                    }
                    *score = T::from_f64(sum * unit);
                }
            } Ok(()) })?;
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
