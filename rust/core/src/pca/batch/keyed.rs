//! Rows in any order, each on the model that its key names: scores, reconstructions, residuals, T² and Q.
//!
//! With z the row as its model sees it and V the components, the scores are V z and the residual is z - Vᵀ V z.

use std::ops::Range;

use fearless_simd::f64x8;

use super::score::{BLOCK_ROWS, Models};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::{ColumnMap, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::{Real, Simd, ahead, dispatch};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::moments::shifted;
use crate::runtime::{memory, partition, pool};

/// The key of a row that has no model.
pub const UNKNOWN: usize = usize::MAX;
/// With this many rows for each model, all models are packed first.
const PACKED_ROWS: usize = 4;
/// A row's model is fetched this many rows before it is used, up to so many strips of it.
const FORESIGHT: (usize, usize) = (8, 16);

/// Rows are padded with zeros to whole strips, each of which is one SIMD vector.
const STRIP: usize = 8;
type Strip = [f64; STRIP];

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
    /// A block of rows. A cell is the sum of its entries in a pair of strips.
    cells: Vec<[Strip; 2]>,
    /// Floats have no second part, and so many rows of them can be read with vectors.
    panel: Option<Panel<f64>>,
    z: Vec<Strip>,
    scores: Vec<f64>,
    /// The last model that was used, unless all are packed.
    record: Vec<Strip>,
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
        let (rows, count, strips) = (self.table.shape().0, self.models.exponent.len(), self.strips());
        let (length, is_packed) = (self.record_length(), rows >= PACKED_ROWS * count);
        let mut packed = is_packed.then(|| Matrix::zeros(1, count * length * STRIP)).transpose()?;
        let records = packed.as_mut().map_or(&mut [][..], |packed| packed.row_mut(0).as_chunks_mut().0);
        records.chunks_exact_mut(length).enumerate().for_each(|(index, record)| self.pack(index, record));
        let (records, size) = (&*records, partition::part_rows(rows, self.models.nanos(1), 0.0));
        let tasks = partition::cut(rows, size).zip(out.chunks_mut(size * self.width()));
        let by_panel = rows >= BLOCK_ROWS && (0..self.models.cols).all(|j| self.table.rounding(j) > 0.0);
        let workspace = || {
            Ok(Workspace {
                cells: memory::filled(BLOCK_ROWS.min(rows) * strips, Default::default())?,
                panel: by_panel.then(|| Panel::rows(BLOCK_ROWS, self.models.cols)).transpose()?,
                z: vec![Strip::default(); strips],
                scores: vec![0.0; self.models.kept],
                record: memory::filled(length, Strip::default())?,
                current: UNKNOWN,
            })
        };
        pool::for_each_with(tasks, self.models.nanos(rows), workspace, |workspace, (task, out)| {
            let blocks = partition::cut_range(task, BLOCK_ROWS).zip(out.chunks_mut(BLOCK_ROWS * self.width()));
            for (round, (block, out)) in blocks.enumerate() {
                if round % 64 == 63 {
                    pool::checkpoint()?;
                }
                self.read(block.clone(), workspace)?;
                dispatch!(simd => match strips {
                    // Most fleets have few columns, for which the loops over strips would cost more than their bodies.
                    1 => self.run_block(simd, block.start, 1, records, workspace, out),
                    _ => self.run_block(simd, block.start, strips, records, workspace, out),
                })?;
            }
            Ok(())
        })
    }

    /// Puts the cells of a `block` of rows in the workspace.
    fn read(&self, block: Range<usize>, Workspace { cells, panel, .. }: &mut Workspace) -> Result<()> {
        let strips = self.strips();
        if let Some(panel) = panel {
            panel.pack(&Standardized::plain(self.table), block.clone(), 0..self.models.cols, None)?;
            for (i, cells) in cells.chunks_exact_mut(strips).take(block.len()).enumerate() {
                for ([highs, _], part) in cells.iter_mut().zip(panel.view().row(i).chunks(STRIP)) {
                    highs[..part.len()].copy_from_slice(part);
                }
            }
        } else {
            self.table.rows(block).for_each(|i, j, high, low| {
                let [highs, lows] = &mut cells[i * strips + j / STRIP];
                (highs[j % STRIP], lows[j % STRIP]) = (high, low);
            });
        }
        Ok(())
    }

    fn strips(&self) -> usize {
        self.models.cols.div_ceil(STRIP)
    }

    /// A record has all that a row needs of its model in one place: the columns' maps, the components, the scores' units.
    fn record_length(&self) -> usize {
        (4 + self.models.kept) * self.strips() + self.models.kept.div_ceil(STRIP)
    }

    fn pack(&self, index: usize, record: &mut [Strip]) {
        let (Models { kept, cols, .. }, strips) = (self.models, self.strips());
        let (maps, rest) = record.split_at_mut(4 * strips);
        let (components, units) = rest.split_at_mut(kept * strips);
        for j in 0..cols {
            let ColumnMap { reference, remainder, factor, inverse_scale } = self.models.map(index, j);
            let parts = maps[4 * (j / STRIP)..].iter_mut().zip([reference, remainder, factor, inverse_scale]);
            parts.for_each(|(strip, part)| strip[j % STRIP] = part);
        }
        for (padded, row) in components.chunks_exact_mut(strips).zip(self.models.components(index).chunks_exact(cols)) {
            padded.as_flattened_mut()[..cols].copy_from_slice(row);
        }
        (0..kept).for_each(|i| units[i / STRIP][i % STRIP] = self.models.unit(index, i));
    }

    /// Does the rows from `first` on, whose cells are in the workspace.
    #[inline(always)]
    fn run_block<S: Simd, T: Real>(
        &self,
        simd: S,
        first: usize,
        strips: usize,
        records: &[Strip],
        workspace: &mut Workspace,
        out: &mut [T],
    ) -> Result<()> {
        let (kept, length) = (self.models.kept, self.record_length());
        let Workspace { cells, z, scores, record, current, .. } = workspace;
        let (z, scores) = (&mut z[..strips], &mut scores[..kept]);
        for (row, (out, cells)) in (first..).zip(out.chunks_exact_mut(self.width()).zip(cells.chunks_exact(strips))) {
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
                    let start = records.as_ptr().wrapping_add(later.wrapping_mul(length));
                    (0..length.min(FORESIGHT.1)).for_each(|i| ahead::fetch_one(start.wrapping_add(i)));
                }
                &records[index * length..][..length]
            };
            let (maps, rest) = record.split_at(4 * strips);
            let (components, units) = rest.split_at(kept * strips);
            for ((z, [high, low]), map) in z.iter_mut().zip(cells).zip(maps.as_chunks::<4>().0) {
                let (reference, remainder, factor) = (load(simd, &map[0]), load(simd, &map[1]), load(simd, &map[2]));
                let offset = (load(simd, high) * factor - reference * factor) + (load(simd, low) - remainder) * factor;
                (offset * load(simd, &map[3])).store_slice(z);
            }
            for (score, component) in scores.iter_mut().zip(components.chunks_exact(strips)) {
                *score = dot(simd, component, z);
            }
            // A cell that is not finite spoils every score, and so does a model that failed.
            if !scores[0].is_finite() && (components[0][0].is_nan() || self.is_spoilt(row, cells)?) {
                out.fill(T::from_f64(f64::NAN));
            } else {
                self.finish(simd, index, (units.as_flattened(), components), scores, z, out);
            }
        }
        Ok(())
    }

    /// Whether any of a row's `cells` is not finite. The first that is not tolerated is an error.
    #[cold]
    fn is_spoilt(&self, row: usize, cells: &[[Strip; 2]]) -> Result<bool> {
        let mut spoilers = cells.iter().flat_map(|[highs, _]| highs).enumerate().filter(|(_, x)| !x.is_finite());
        let is_refused = |(_, x): &(usize, &f64)| match self.tolerated {
            Tolerated::None => true,
            Tolerated::Gaps => x.is_infinite(),
            Tolerated::All => false,
        };
        match spoilers.clone().find(is_refused) {
            Some((column, x)) => Err(crate::Error::NotFinite { row, column, missing: x.is_nan() }),
            None => Ok(spoilers.next().is_some()),
        }
    }

    /// Writes the product of a row that its model sees as `z`, and that has these `scores`.
    #[inline(always)]
    fn finish<S: Simd, T: Real>(
        &self,
        simd: S,
        index: usize,
        (units, components): (&[f64], &[Strip]),
        scores: &[f64],
        z: &mut [Strip],
        out: &mut [T],
    ) {
        let (models, product, cols) = (&self.models, self.product, self.models.cols);
        if product == Product::Scores {
            out.iter_mut().zip(scores).zip(units).for_each(|((out, score), unit)| *out = T::from_f64(score * unit));
            return;
        }
        if matches!(product, Product::Reconstruction | Product::T2Parts) {
            z.fill(Strip::default());
        }
        let (mut t2, mut rank) = (0.0, 0);
        for ((&score, &unit), component) in scores.iter().zip(units).zip(components.chunks_exact(z.len())) {
            let step = match product {
                _ if unit == 0.0 => continue,
                Product::Reconstruction => score,
                Product::T2Parts => score * unit,
                _ => -score,
            };
            for (z, x) in z.iter_mut().zip(component) {
                load(simd, x).mul_add(step, load(simd, z)).store_slice(z);
            }
            (t2, rank) = (t2 + (score * unit).powi(2), rank + 1);
        }
        // Where the components span all columns that take part, a residual is only rounding.
        let present =
            if models.absent.is_empty() { cols } else { (0..cols).filter(|&j| !models.is_absent(index, j)).count() };
        match product {
            Product::Distances => {
                (out[0], out[1]) = (T::from_f64(t2), T::from_f64(if rank == present { 0.0 } else { dot(simd, z, z) }));
            }
            Product::QParts if rank == present => out.fill(T::default()),
            Product::T2Parts | Product::QParts => {
                out.iter_mut().zip(z.as_flattened()).for_each(|(out, z)| *out = T::from_f64(z * z));
            }
            _ => {
                let (exponent, of_mean) =
                    (models.exponent[index] as i32, f64::from(product == Product::Reconstruction));
                for (j, (out, z)) in out.iter_mut().zip(z.as_flattened()).enumerate() {
                    let (cell, at) = (z * shifted(models.scale(index, j), exponent), index * cols + j);
                    let cell = (cell + of_mean * models.remainder[at]) + of_mean * models.reference[at];
                    *out = T::from_f64(if models.is_absent(index, j) { f64::NAN } else { cell });
                }
            }
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, strip: &Strip) -> f64x8<S> {
    f64x8::from_slice(simd, strip)
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[Strip], b: &[Strip]) -> f64 {
    let mut sums = load(simd, &a[0]) * load(simd, &b[0]);
    for (a, b) in a[1..].iter().zip(&b[1..]) {
        sums = load(simd, a).mul_add(load(simd, b), sums);
    }
    sums.reduce_sum()
}
