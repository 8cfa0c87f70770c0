//! Rows in any order, each on the model that its key names: scores, reconstructions, residuals, T² and Q.
//!
//! With z the row as its model sees it and V the components, the scores are V z and the residual is z - Vᵀ V z.
//! As many rows are done together as a vector has lanes, so that their sums across vectors share the shuffles.

use std::ops::Range;

use super::score::Models;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{ColumnMap, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::lanes::vectorized;
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::simd::{Real, Simd, ahead, dispatch};
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _, SimdMask as _};
use crate::moments::shifted;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{memory, partition, pool};

/// The key of a row that has no model.
pub const UNKNOWN: usize = usize::MAX;
/// With this many rows for each model, all models are packed first.
const PACKED_ROWS: usize = 4;
/// A row's model is fetched this many rows before it is used, up to so many cache lines of it.
const FORESIGHT: (usize, usize) = (16, 16);
/// The rows that are read at a time have about this many cells, which stay in the first-level cache.
const BLOCK_CELLS: usize = 2048;
/// The most lanes of `f64` that a vector has.
const WIDEST: usize = 8;

/// One thing for each of the rows that are done together.
type Each<T> = [T; WIDEST];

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
    /// The model of each row. A key beyond the last model counts as [`UNKNOWN`]. Without them, row i has model i.
    pub keys: Option<&'a [usize]>,
    pub product: Product,
    pub tolerated: Tolerated,
}

/// The buffers of one thread.
struct Workspace<S: Simd> {
    /// A block of rows. A cell is the sum of its entries in both, and floats have no second part.
    highs: Panel<f64>,
    lows: Option<Matrix>,
    /// The next block, which is fetched meanwhile.
    next: Prefetch,
    /// Unless all models are packed, the records of the rows that are done together, and their keys.
    own: Matrix,
    keys: Each<usize>,
    sums: Sums<S>,
}

/// What is found of the rows that are done together.
struct Sums<S: Simd> {
    /// For each vector of columns, a 1 in the lanes that are columns, and that part of each row's z.
    columns: Vec<S::f64s>,
    z: Vec<Each<S::f64s>>,
    /// For each component, with a row in each lane.
    scores: Vec<S::f64s>,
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
        let records = (self.table.shape().0 >= PACKED_ROWS * self.models.exponent.len()).then(|| self.pack_all());
        let records = records.transpose()?;
        dispatch!(simd => self.share_out(simd, records.as_ref(), out))
    }

    #[inline(never)]
    fn share_out<S: Simd, T: Real>(&self, simd: S, records: Option<&Matrix>, out: &mut [T]) -> Result<()> {
        let ((rows, cols), lanes) = (self.table.shape(), S::f64s::LEN);
        let depth = (BLOCK_CELLS / cols).clamp(1, rows.max(1)).next_multiple_of(f64::STRIP);
        let size = partition::part_rows(rows, self.models.nanos(1), 0.0);
        let (zero, vectors) = (S::f64s::splat(simd, 0.0), cols.div_ceil(lanes));
        let workspace = || {
            let mut columns = memory::filled(vectors, zero)?;
            (0..cols).for_each(|j| columns[j / lanes].as_mut_slice()[j % lanes] = 1.0);
            let has_integers = (0..cols).any(|j| self.table.rounding(j) == 0.0);
            Ok(Workspace::<S> {
                highs: Panel::rows(depth, cols.next_multiple_of(f64::STRIP))?,
                lows: has_integers.then(|| Matrix::zeros(depth, cols)).transpose()?,
                next: Prefetch::default(),
                own: Matrix::zeros(if records.is_some() { 0 } else { lanes.min(rows) }, self.record_length())?,
                keys: [UNKNOWN; WIDEST],
                sums: Sums {
                    columns,
                    z: memory::filled(vectors, [zero; WIDEST])?,
                    scores: vec![zero; self.models.kept],
                },
            })
        };
        let tasks = partition::cut(rows, size).zip(out.chunks_mut(size * self.width()));
        pool::for_each_with(tasks, self.models.nanos(rows), workspace, |workspace, (task, out)| {
            let blocks = partition::cut_range(task, depth).zip(out.chunks_mut(depth * self.width()));
            for (round, (block, out)) in blocks.enumerate() {
                if round % 16 == 15 {
                    pool::checkpoint()?;
                }
                self.read(block.clone(), workspace)?;
                workspace.next.aim::<f64>(self.table.rows(block.end..rows.min(block.end + depth)), 0);
                match vectors {
                    // Most fleets have few columns, for which the loops over vectors would cost more than their bodies.
                    1 => vectorized!(simd, self.run_block(simd, block, 1, records, workspace, out))?,
                    _ => vectorized!(simd, self.run_block(simd, block, vectors, records, workspace, out))?,
                }
            }
            Ok(())
        })
    }

    /// Puts the cells of a `block` of rows in the workspace.
    fn read<S: Simd>(&self, block: Range<usize>, Workspace { highs, lows, .. }: &mut Workspace<S>) -> Result<()> {
        let Some(lows) = lows else {
            return highs.pack(&Standardized::plain(self.table), block, 0..self.models.cols, None);
        };
        let mut highs = highs.view_mut(block.len());
        self.table.rows(block).for_each(|i, j, high, low| (highs.row(i)[j], lows[(i, j)]) = (high, low));
        Ok(())
    }

    /// A record has all that a row needs of its model: four rows for the columns' maps, the components, the units of
    /// the scores, and a 1 if the components leave a residual. The last vector of each row runs on into what follows.
    fn record_length(&self) -> usize {
        let Models { kept, cols, .. } = self.models;
        (4 + kept) * cols + (kept + 1).max(cols.next_multiple_of(WIDEST) - cols)
    }

    fn pack_all(&self) -> Result<Matrix> {
        let (count, length) = (self.models.exponent.len(), self.record_length());
        let (mut records, nanos) = (Matrix::zeros(count, length)?, 4.0 * CELL_NANOS * length as f64);
        let size = partition::part_rows(count, nanos, 0.0);
        pool::for_each(
            partition::cut(count, size).zip(records.view_mut().blocks(size)),
            count as f64 * nanos,
            |(task, mut out)| {
                task.enumerate().for_each(|(i, index)| self.pack(index, out.row(i)));
                Ok(())
            },
        )?;
        Ok(records)
    }

    fn pack(&self, index: usize, record: &mut [f64]) {
        let (models, Models { kept, cols, .. }) = (&self.models, self.models);
        for j in 0..cols {
            let ColumnMap { reference, remainder, factor, inverse_scale } = models.map(index, j);
            for (row, part) in [reference * factor, remainder * factor, factor, inverse_scale].into_iter().enumerate() {
                record[row * cols + j] = part;
            }
        }
        let (components, units) = record[4 * cols..].split_at_mut(kept * cols);
        components.copy_from_slice(models.components(index));
        (0..kept).for_each(|i| units[i] = models.unit(index, i));
        // Where the components span all columns that take part, a residual is only rounding.
        let rank = units[..kept].iter().filter(|&&unit| unit != 0.0).count();
        units[kept] = f64::from(rank < (0..cols).filter(|&j| !models.is_absent(index, j)).count());
    }

    #[inline(always)]
    fn key(&self, row: usize) -> usize {
        self.keys.map_or(row, |keys| if keys[row] < self.models.exponent.len() { keys[row] } else { UNKNOWN })
    }

    /// Does a `block` of rows, whose cells are in the workspace and fill so many `vectors`.
    #[inline(always)]
    fn run_block<S: Simd, T: Real>(
        &self,
        simd: S,
        block: Range<usize>,
        vectors: usize,
        records: Option<&Matrix>,
        Workspace { highs, lows, next, own, keys, sums }: &mut Workspace<S>,
        out: &mut [T],
    ) -> Result<()> {
        let (lanes, cols, width, length) = (S::f64s::LEN, self.models.cols, self.width(), self.record_length());
        // A row of one vector has a stride that the compiler knows.
        let (highs, stride) =
            (highs.matrix().padded(), if vectors == 1 { f64::STRIP } else { highs.matrix().stride() });
        let groups = partition::cut_range(block.clone(), lanes).zip(highs.chunks_exact(lanes * stride));
        for ((rows, highs), out) in groups.zip(out.chunks_mut(lanes * width)) {
            let (mut models, first) = ([&[][..]; WIDEST], rows.start - block.start);
            next.fetch((lanes * cols).div_ceil(f64::STRIP));
            let has_unknown = match records {
                Some(records) => self.find_records::<S>(rows.clone(), records, length, &mut models),
                None => {
                    let has_unknown = self.pack_records(rows.clone(), own, keys);
                    for lane in 0..lanes {
                        models[lane] = &own.row(lane.min(rows.len() - 1))[..length];
                    }
                    has_unknown
                }
            };
            // Slices of one known length share their checks of bounds.
            for lane in 0..lanes {
                models[lane] = &models[lane][..length];
            }
            for (v, (z, &columns)) in sums.z[..vectors].iter_mut().zip(&sums.columns[..vectors]).enumerate() {
                for lane in 0..lanes {
                    let high = load(simd, highs, lane * stride + v * lanes);
                    z[lane] = map(simd, high, columns, models[lane], (v * lanes, cols));
                }
            }
            if let Some(lows) = lows {
                add_lows::<S>(lows.view().rows(first..first + rows.len()), &models, &mut sums.z);
            }
            self.score(simd, &models, vectors, sums);
            // A cell that is not finite spoils every score, and so does a model that failed.
            let is_sound = sums.scores[0].abs().simd_lt(f64::INFINITY).all_true();
            self.finish(simd, rows.clone(), &models, vectors, sums, out);
            if has_unknown || !is_sound {
                self.spoil(rows, View::new(highs, lanes, cols, stride), out)?;
            }
        }
        Ok(())
    }

    /// Sets the `models` of `rows`, and tells whether a row has none. Such a row, or a spare lane, gets any.
    #[inline(always)]
    fn find_records<'a, S: Simd>(
        &self,
        rows: Range<usize>,
        records: &'a Matrix,
        length: usize,
        models: &mut Each<&'a [f64]>,
    ) -> bool {
        let (lanes, values, stride, last) = (S::f64s::LEN, records.padded(), records.stride(), records.rows() - 1);
        let mut keys = [0; WIDEST];
        match self.keys.and_then(|all| all.get(rows.start..rows.start + FORESIGHT.0 + lanes)) {
            Some(coming) => {
                keys[..lanes].copy_from_slice(&coming[..lanes]);
                let mut later = [values.as_ptr(); WIDEST];
                for lane in 0..lanes {
                    later[lane] = values.as_ptr().wrapping_add(coming[FORESIGHT.0 + lane].wrapping_mul(stride));
                }
                ahead::fetch_near(&later[..lanes], stride, FORESIGHT.1);
            }
            None => rows.zip(&mut keys).for_each(|(row, key)| *key = self.key(row)),
        }
        for lane in 0..lanes {
            models[lane] = &values[keys[lane].min(last) * stride..][..length];
        }
        keys.into_iter().fold(false, |any, key| any | (key > last))
    }

    /// Packs the model of each of `rows` in its lane's `own` record, unless it is there. Tells whether a row has none.
    #[inline(never)]
    fn pack_records(&self, rows: Range<usize>, own: &mut Matrix, keys: &mut Each<usize>) -> bool {
        for (lane, key) in rows.clone().map(|row| self.key(row)).enumerate() {
            if key != UNKNOWN && std::mem::replace(&mut keys[lane], key) != key {
                self.pack(key, own.row_mut(lane));
            }
        }
        rows.into_iter().any(|row| self.key(row) == UNKNOWN)
    }

    #[inline(always)]
    fn score<S: Simd>(&self, simd: S, models: &Each<&[f64]>, vectors: usize, Sums { z, scores, .. }: &mut Sums<S>) {
        let (lanes, cols) = (S::f64s::LEN, self.models.cols);
        for (i, score) in scores.iter_mut().enumerate() {
            let mut sums = [S::f64s::splat(simd, 0.0); WIDEST];
            for (v, z) in z[..vectors].iter().enumerate() {
                for lane in 0..lanes {
                    sums[lane] = load(simd, models[lane], (4 + i) * cols + v * lanes).mul_add(z[lane], sums[lane]);
                }
            }
            *score = totals::<S>(sums);
        }
    }

    /// Writes the product of `rows`, whose z and scores are in `sums`.
    #[inline(always)]
    fn finish<S: Simd, T: Real>(
        &self,
        simd: S,
        rows: Range<usize>,
        models: &Each<&[f64]>,
        vectors: usize,
        Sums { columns, z, scores }: &mut Sums<S>,
        out: &mut [T],
    ) {
        let (Models { cols, kept, .. }, product) = (self.models, self.product);
        let (lanes, zero, units) = (S::f64s::LEN, S::f64s::splat(simd, 0.0), (4 + kept) * cols);
        // Each score gives way to the step along its component.
        let mut t2 = zero;
        for (i, score) in scores.iter_mut().enumerate() {
            let unit = entries(simd, models, units + i);
            let (is_dead, scaled) = (unit.simd_eq(0.0), *score * unit);
            t2 = is_dead.select(t2, scaled.mul_add(scaled, t2));
            *score = match product {
                Product::Scores => scaled,
                Product::Reconstruction => is_dead.select(zero, *score),
                Product::T2Parts => is_dead.select(zero, scaled),
                _ => is_dead.select(zero, -*score),
            };
        }
        if product == Product::Scores {
            for (lane, out) in out.chunks_exact_mut(kept).enumerate() {
                out.iter_mut().zip(&*scores).for_each(|(out, score)| *out = T::from_f64(score.as_slice()[lane]));
            }
            return;
        }
        let mut squares = [zero; WIDEST];
        for (v, (z, columns)) in z[..vectors].iter_mut().zip(&columns[..vectors]).enumerate() {
            let mut sums =
                if matches!(product, Product::Reconstruction | Product::T2Parts) { [zero; WIDEST] } else { *z };
            for (i, steps) in scores.iter().enumerate() {
                for lane in 0..lanes {
                    let component = load(simd, models[lane], (4 + i) * cols + v * lanes);
                    sums[lane] = component.mul_add(steps.as_slice()[lane], sums[lane]);
                }
            }
            for lane in 0..lanes {
                z[lane] = columns.simd_gt(0.0).select(sums[lane], zero);
                squares[lane] = z[lane].mul_add(z[lane], squares[lane]);
            }
        }
        if product == Product::Distances {
            let q = entries(simd, models, units + kept).simd_gt(0.0).select(totals::<S>(squares), zero);
            for (out, (&t2, &q)) in out.as_chunks_mut::<2>().0.iter_mut().zip(t2.as_slice().iter().zip(q.as_slice())) {
                *out = [T::from_f64(t2), T::from_f64(q)];
            }
            return;
        }
        for (lane, (row, out)) in rows.zip(out.chunks_exact_mut(cols)).enumerate() {
            let z = (0..cols).map(|j| z[j / lanes][lane].as_slice()[j % lanes]);
            match product {
                Product::QParts if models[lane][units + kept] == 0.0 => out.fill(T::default()),
                Product::T2Parts | Product::QParts => {
                    out.iter_mut().zip(z).for_each(|(out, z)| *out = T::from_f64(z * z))
                }
                _ => self.restore_units(self.key(row), z, out),
            }
        }
    }

    /// Writes a reconstruction or a residual `z` of the model `index` in the units of the data.
    #[inline(always)]
    fn restore_units<T: Real>(&self, index: usize, z: impl Iterator<Item = f64>, out: &mut [T]) {
        let (models, of_mean) = (&self.models, f64::from(self.product == Product::Reconstruction));
        let Some(&exponent) = models.exponent.get(index) else { return };
        for (j, (out, z)) in out.iter_mut().zip(z).enumerate() {
            let (cell, at) = (z * shifted(models.scale(index, j), exponent as i32), index * models.cols + j);
            let cell = (cell + of_mean * models.remainder[at]) + of_mean * models.reference[at];
            *out = T::from_f64(if models.is_absent(index, j) { f64::NAN } else { cell });
        }
    }

    /// Writes NaN for each of `rows` that has no fitted model, or a cell that is tolerated. Any other such is an error.
    #[inline(never)]
    fn spoil<T: Real>(&self, rows: Range<usize>, cells: View, out: &mut [T]) -> Result<()> {
        let is_refused = |(_, x): &(usize, f64)| match self.tolerated {
            Tolerated::None => true,
            Tolerated::Gaps => x.is_infinite(),
            Tolerated::All => false,
        };
        for (lane, (row, out)) in rows.zip(out.chunks_exact_mut(self.width())).enumerate() {
            let index = self.key(row);
            if index != UNKNOWN && !self.models.components(index)[0].is_nan() {
                let cells = cells.row(lane)[..self.models.cols].iter().copied().enumerate();
                let mut spoilers =
                    cells.filter(|&(j, x)| x.is_infinite() || (x.is_nan() && !self.models.is_absent(index, j)));
                if let Some((column, x)) = spoilers.clone().find(is_refused) {
                    return Err(crate::Error::NotFinite { row, column, missing: x.is_nan() });
                }
                if spoilers.next().is_none() {
                    continue;
                }
            }
            out.fill(T::from_f64(f64::NAN));
        }
        Ok(())
    }
}

/// The `cells` from the column `first` on as a `model` of `cols` columns sees them, with 0 beyond the `columns`.
#[inline(always)]
fn map<S: Simd>(simd: S, cells: S::f64s, columns: S::f64s, model: &[f64], (first, cols): (usize, usize)) -> S::f64s {
    let (origin, remainder) = (load(simd, model, first), load(simd, model, cols + first));
    let (factor, inverse_scale) = (load(simd, model, 2 * cols + first), load(simd, model, 3 * cols + first));
    // A gap in a column that takes no part is ignored.
    let counts = columns.simd_gt(0.0) & (cells.simd_eq(cells) | inverse_scale.simd_gt(0.0));
    counts.select((cells.mul_sub(factor, origin) - remainder) * inverse_scale, S::f64s::splat(simd, 0.0))
}

/// Adds to `z` what a float could not hold of each integer.
#[inline(never)]
fn add_lows<S: Simd>(lows: View, models: &Each<&[f64]>, z: &mut [Each<S::f64s>]) {
    let ((rows, cols), lanes) = (lows.shape(), S::f64s::LEN);
    for (lane, model) in models[..rows].iter().enumerate() {
        for (j, low) in lows.row(lane).iter().enumerate().filter(|&(_, &low)| low != 0.0) {
            z[j / lanes][lane].as_mut_slice()[j % lanes] += low * model[2 * cols + j] * model[3 * cols + j];
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f64], first: usize) -> S::f64s {
    S::f64s::from_slice(simd, &values[first..first + S::f64s::LEN])
}

/// The entry `at` of each model, in its lane.
#[inline(always)]
fn entries<S: Simd>(simd: S, models: &Each<&[f64]>, at: usize) -> S::f64s {
    let mut entries = S::f64s::splat(simd, 0.0);
    for lane in 0..S::f64s::LEN {
        entries[lane] = models[lane][at];
    }
    entries
}

/// The sum of each of `vectors`, in its lane. All are added up in the same order, so a row's lane changes no bit.
#[inline(always)]
fn totals<S: Simd>(mut vectors: Each<S::f64s>) -> S::f64s {
    for round in 1..=S::f64s::LEN.ilog2() {
        for i in 0..S::f64s::LEN >> round {
            let (even, odd) = vectors[2 * i].deinterleave(vectors[2 * i + 1]);
            vectors[i] = even + odd;
        }
    }
    vectors[0]
}
