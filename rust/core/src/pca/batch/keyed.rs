//! Rows in any order, each on the model that its key names: scores, reconstructions, residuals, T² and Q.
//!
//! With z the row as its model sees it and V the components, the scores are V z and the residual is z - Vᵀ V z.

use super::score::{BLOCK_ROWS, Models, SHORT_ROW, mapped};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::standardized::ColumnMap;
use crate::kernel::data::table::Table;
use crate::kernel::simd::{CACHE_LINE, Real, ahead, dispatch};
use crate::moments::shifted;
use crate::runtime::{memory, partition, pool};

/// The key of a row that has no model.
pub const UNKNOWN: usize = usize::MAX;
/// With this many rows for each model, all models are packed first.
const PACKED_ROWS: usize = 4;
/// A row's model is fetched this many rows before it is used, up to so many cache lines of it.
const FORESIGHT: (usize, usize) = (8, 16);

/// What is made of each row. The last three need models that whiten, and leave dead components to the residual.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Scores,
    /// In the units of the data. An absent column is NaN in these two.
    Reconstruction,
    Residuals,
    /// T², and Q in the model's own units.
    Distances,
    /// Each column's part of one of those.
    T2Parts,
    QParts,
}

/// The cells that make a row's result NaN. Any other that is not finite is an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tolerated {
    None,
    Gaps,
    All,
}

/// Rows, and what to make of them. A row without a fitted model gives NaN, whatever it holds.
#[derive(Debug, Clone, Copy)]
pub struct Job<'a> {
    pub models: Models<'a>,
    pub table: Table<'a>,
    /// The model of each row, or [`UNKNOWN`]. Without them, row i has model i.
    pub keys: Option<&'a [usize]>,
    pub product: Product,
    pub tolerated: Tolerated,
}

/// The buffers of one thread.
struct Workspace {
    /// A block of rows, with each cell in two parts.
    cells: Vec<[f64; 2]>,
    z: Vec<f64>,
    scores: Vec<f64>,
    /// The last model that was used, unless all are packed.
    record: Vec<f64>,
    current: usize,
}

impl Job<'_> {
    /// The values that are made of each row.
    pub fn width(&self) -> usize {
        match self.product {
            Product::Scores => self.models.kept,
            Product::Distances => 2,
            _ => self.models.cols,
        }
    }

    /// Writes the rows' results end to end.
    pub fn run<T: Real>(&self, out: &mut [T]) -> Result<()> {
        let (Models { kept, cols, .. }, rows, length) = (self.models, self.table.shape().0, self.record_length());
        let count = self.models.exponent.len();
        let mut records = memory::zeros(if rows >= PACKED_ROWS * count { count * length } else { 0 })?;
        records.chunks_exact_mut(length).enumerate().for_each(|(index, record)| self.pack(index, record));
        let size = partition::part_rows(rows, self.models.nanos(1), 0.0);
        let tasks = partition::cut(rows, size).zip(out.chunks_mut(size * self.width()));
        let workspace = || {
            let (cells, record) = (vec![[0.0; 2]; BLOCK_ROWS.min(rows) * cols], memory::zeros(length)?);
            Ok(Workspace { cells, z: vec![0.0; cols], scores: vec![0.0; kept], record, current: UNKNOWN })
        };
        pool::for_each_with(tasks, self.models.nanos(rows), workspace, |workspace, (task, out)| {
            let blocks = partition::cut_range(task, BLOCK_ROWS).zip(out.chunks_mut(BLOCK_ROWS * self.width()));
            for (round, (block, out)) in blocks.enumerate() {
                if round % 64 == 63 {
                    pool::checkpoint()?;
                }
                let cells = &mut workspace.cells[..];
                self.table.rows(block.clone()).for_each(|i, j, high, low| cells[i * cols + j] = [high, low]);
                dispatch!(_ => self.run_block(block.start, &records, workspace, out))?;
            }
            Ok(())
        })
    }

    /// A record has all that a row needs of its model in one place: the columns' maps, the scores' units, the components.
    fn record_length(&self) -> usize {
        4 * self.models.cols + self.models.kept * (1 + self.models.cols)
    }

    #[inline(always)]
    fn pack(&self, index: usize, record: &mut [f64]) {
        let (maps, rest) = record.split_at_mut(4 * self.models.cols);
        let (units, components) = rest.split_at_mut(self.models.kept);
        for (j, map) in maps.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let ColumnMap { reference, remainder, factor, inverse_scale } = self.models.map(index, j);
            *map = [reference, remainder, factor, inverse_scale];
        }
        units.iter_mut().enumerate().for_each(|(i, unit)| *unit = self.models.unit(index, i));
        components.copy_from_slice(self.models.components(index));
    }

    /// Does the rows from `first` on, whose cells are in the workspace.
    #[inline(always)]
    fn run_block<T: Real>(
        &self,
        first: usize,
        records: &[f64],
        workspace: &mut Workspace,
        out: &mut [T],
    ) -> Result<()> {
        let (Models { kept, cols, .. }, length) = (self.models, self.record_length());
        let Workspace { cells, z, scores, record, current } = workspace;
        let (z, scores) = (&mut z[..cols], &mut scores[..kept]);
        for (row, (out, cells)) in (first..).zip(out.chunks_exact_mut(self.width()).zip(cells.chunks_exact(cols))) {
            let index = self.keys.map_or(row, |keys| keys[row]);
            if index == UNKNOWN {
                out.fill(T::from_f64(f64::NAN));
                continue;
            }
            let record = if records.is_empty() {
                if std::mem::replace(current, index) != index {
                    self.pack(index, record);
                }
                &record[..]
            } else {
                if let Some(later) = self.keys.and_then(|keys| keys.get(row + FORESIGHT.0)) {
                    let (start, line) = (records.as_ptr().wrapping_add(later.wrapping_mul(length)), CACHE_LINE / 8);
                    (0..(length / line + 2).min(FORESIGHT.1))
                        .for_each(|i| ahead::fetch_one(start.wrapping_add(i * line)));
                }
                &records[index * length..][..length]
            };
            let (maps, rest) = record.split_at(4 * cols);
            let ((units, components), maps, mut finite) = (rest.split_at(kept), maps.as_chunks::<4>().0, true);
            for ((z, &[high, low]), &[reference, remainder, factor, inverse_scale]) in z.iter_mut().zip(cells).zip(maps)
            {
                *z = mapped(ColumnMap { reference, remainder, factor, inverse_scale }, high, low);
                finite &= high.is_finite();
            }
            if components[0].is_nan() || !finite {
                if !components[0].is_nan() {
                    self.tolerate(row, cells)?;
                }
                out.fill(T::from_f64(f64::NAN));
                continue;
            }
            for (i, score) in scores.iter_mut().enumerate() {
                *score = dot(&components[i * cols..][..cols], z);
            }
            self.finish(index, (units, components), scores, z, out);
        }
        Ok(())
    }

    /// Refuses the first of a row's `cells` that is not finite and not tolerated.
    #[cold]
    fn tolerate(&self, row: usize, cells: &[[f64; 2]]) -> Result<()> {
        let is_bad = |&[x, _]: &[f64; 2]| match self.tolerated {
            Tolerated::None => !x.is_finite(),
            Tolerated::Gaps => x.is_infinite(),
            Tolerated::All => false,
        };
        let error = |column: usize| crate::Error::NotFinite { row, column, missing: cells[column][0].is_nan() };
        cells.iter().position(is_bad).map_or(Ok(()), |column| Err(error(column)))
    }

    /// Writes the product of a row that its model sees as `z`, and that has these `scores`.
    #[inline(always)]
    fn finish<T: Real>(
        &self,
        index: usize,
        (units, components): (&[f64], &[f64]),
        scores: &[f64],
        z: &mut [f64],
        out: &mut [T],
    ) {
        let (models, product, cols) = (&self.models, self.product, z.len());
        if product == Product::Scores {
            out.iter_mut().zip(scores).zip(units).for_each(|((out, score), unit)| *out = T::from_f64(score * unit));
            return;
        }
        if matches!(product, Product::Reconstruction | Product::T2Parts) {
            z.fill(0.0);
        }
        let (mut t2, mut rank) = (0.0, 0);
        for (i, (&score, &unit)) in scores.iter().zip(units).enumerate().filter(|(_, (_, unit))| **unit != 0.0) {
            let step = match product {
                Product::Reconstruction => score,
                Product::T2Parts => score * unit,
                _ => -score,
            };
            z.iter_mut().zip(&components[i * cols..][..cols]).for_each(|(z, x)| *z += step * x);
            (t2, rank) = (t2 + (score * unit).powi(2), rank + 1);
        }
        // Where the components span all columns, a residual is only rounding.
        let spans = || {
            rank == cols
                || (!models.absent.is_empty() && (0..cols).filter(|&j| !models.is_absent(index, j)).count() == rank)
        };
        match product {
            Product::Distances => {
                (out[0], out[1]) = (T::from_f64(t2), T::from_f64(if spans() { 0.0 } else { dot(z, z) }))
            }
            Product::QParts if spans() => out.fill(T::default()),
            Product::T2Parts | Product::QParts => {
                out.iter_mut().zip(z).for_each(|(out, z)| *out = T::from_f64(*z * *z))
            }
            _ => {
                let (exponent, of_mean) =
                    (models.exponent[index] as i32, f64::from(product == Product::Reconstruction));
                for (j, (out, z)) in out.iter_mut().zip(z).enumerate() {
                    let (cell, at) = (*z * shifted(models.scale(index, j), exponent), index * cols + j);
                    let cell = (cell + of_mean * models.remainder[at]) + of_mean * models.reference[at];
                    *out = T::from_f64(if models.is_absent(index, j) { f64::NAN } else { cell });
                }
            }
        }
    }
}

#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    if a.len() < SHORT_ROW { a.iter().zip(b).map(|(x, y)| x * y).sum() } else { level1::dot(a, b) }
}
