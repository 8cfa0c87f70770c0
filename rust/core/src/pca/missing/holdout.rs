//! Observed cells that are hidden from a model, so that its fills can be compared with them.
//!
//! A held row loses the cells that another row lacks, so the test is as hard as the real gaps are. The rows are picked
//! by a hash of their standardised cells. The choice therefore depends neither on the order of the rows nor on the
//! columns' units, and copies of a row lose the same cells.

use super::incomplete::Tile;
use super::normal::Normal;
use super::working::{Hidden, Working};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::runtime::partition::map_blocks;

/// One row in this many is held, up to a number that tells two models' errors apart to a few per cent.
const ONE_IN: usize = 3;
const MOST_ROWS: usize = 384;
/// Of long rows fewer are held, as many as have this many cells, but not fewer than these.
const MOST_CELLS: usize = 1 << 20;
const FEWEST_ROWS: usize = 16;
/// Held rows are filled in parts of about this many cells.
const PART_CELLS: usize = 1 << 13;
/// A squared error counts only by its logarithm beyond this many variances, or one outlier would decide the choice.
const LARGE_SQUARE: f64 = 4.0;
/// A row with less than this share of a usual row's weight is passed over, so that it changes nothing.
const LEAST_MASS: f64 = 1e-9;
/// A column with fewer cells than this cannot spare any.
const LEAST_CELLS: f64 = 8.0;
/// The hash takes each cell to this fraction of a deviation, on a grid that round numbers do not lie on.
const HASH_STEPS: f64 = 16.0;
const HASH_SHIFT: f64 = std::f64::consts::FRAC_1_PI;

pub struct Holdout {
    pub hidden: Vec<Hidden>,
    /// One copy of each held row: its cells, those that it loses, and the mass of all its copies.
    cases: Vec<(Vec<f64>, Vec<u32>, f64)>,
}

impl Holdout {
    pub fn new(table: &Working) -> Result<Self> {
        let rows = hashed_rows(table)?;
        let copies = || rows.chunk_by(|a, b| a.0 == b.0);
        let read = |row: usize| -> Result<Vec<f64>> {
            Ok(table.read(&Tile { rows: row..row + 1, cols: 0..table.shape().1 })?.view().row(0).to_vec())
        };
        // The donors of patterns come from the other end of the order.
        let donors = Vec::from_iter(copies().rev().filter(|same| same[0].2).take(MOST_ROWS).map(|same| same[0].1));
        let most = (MOST_CELLS / table.shape().1).clamp(FEWEST_ROWS, MOST_ROWS);
        let (mut hidden, mut cases) = (Vec::new(), Vec::new());
        for (same, &donor) in copies().take(copies().count().div_ceil(ONE_IN).min(most)).zip(donors.iter().cycle()) {
            let (cells, pattern) = (read(same[0].1)?, read(donor)?);
            let is_lost =
                |&j: &usize| pattern[j].is_nan() && !cells[j].is_nan() && table.columns[j].count >= LEAST_CELLS;
            let lost = Vec::from_iter((0..cells.len()).filter(is_lost).map(|j| j as u32));
            if !lost.is_empty() {
                hidden.extend(same.iter().map(|copy| (copy.1, lost.clone())));
                cases.push((cells, lost, same.iter().map(|copy| table.masses[copy.1]).sum()));
            }
        }
        hidden.sort_unstable();
        Ok(Self { hidden, cases })
    }

    /// The weighted sum of the squared errors of the fills that `model` gives to the hidden cells.
    pub fn error(&self, model: &Normal) -> Result<f64> {
        let (predictor, cols) = (model.predictor()?, model.mean.len());
        let part = |cases: &[(Vec<f64>, Vec<u32>, f64)]| {
            let mut shown = Matrix::from_fn(cases.len(), cols, |i, j| cases[i].0[j])?;
            cases
                .iter()
                .enumerate()
                .for_each(|(i, case)| case.1.iter().for_each(|&j| shown[(i, j as usize)] = f64::NAN));
            predictor.fill(&mut shown, &model.mean, |_| true)?;
            Ok(Self::sum(cases, |i, j| (shown[(i, j)] - cases[i].0[j]).powi(2)))
        };
        let nanos = (self.cases.len() * cols * model.loadings.rows()) as f64;
        Ok(if self.cases.is_empty() {
            0.0
        } else {
            map_blocks(self.cases.chunks(PART_CELLS.div_ceil(cols).next_multiple_of(8)), nanos, part)?.iter().sum()
        })
    }

    /// What [`Self::error`] would be if the scores of the held rows were known: each column's noise, and the error of its
    /// regression on them in the `training` table.
    pub fn least_error(&self, model: &Normal, training: &Working) -> f64 {
        let terms = model.loadings.rows() as f64 + 1.0;
        Self::sum(&self.cases, |_, j| {
            model.noise[j].powi(2) * (1.0 + terms / (training.columns[j].count - terms).max(1.0))
        })
    }

    /// The weighted sum of a squared error of each hidden cell, each softened beyond [`LARGE_SQUARE`].
    fn sum(cases: &[(Vec<f64>, Vec<u32>, f64)], value: impl Fn(usize, usize) -> f64) -> f64 {
        let of_case = |(i, (_, lost, mass)): (usize, &(_, Vec<u32>, f64))| {
            mass * lost.iter().map(|&j| LARGE_SQUARE * (value(i, j as usize) / LARGE_SQUARE).ln_1p()).sum::<f64>()
        };
        cases.iter().enumerate().map(of_case).sum()
    }
}

/// The hash of each row that has weight, its number, and whether it has gaps, sorted.
pub fn hashed_rows(table: &Working) -> Result<Vec<(u64, usize, bool)>> {
    let mut random = fastrand::Rng::with_seed(0);
    // A column that takes no part draws no key, so that it changes nothing.
    let keys = Vec::from_iter(table.columns.iter().map(|column| if column.is_live { random.u64(..) } else { 0 }));
    let hash_tile = |tile: Tile| {
        let cells = table.read(&tile)?;
        let hash_row = |(i, row): (usize, usize)| {
            let (hash, has_gaps) = dispatch!(_ => {
                cells.view().row(i).iter().zip(&keys).fold((0u64, false), |(hash, has_gaps), (&x, &key)| {
                    let code = if x.is_nan() { 0.5 } else { (x * HASH_STEPS + HASH_SHIFT).floor() };
                    (hash.wrapping_add(code.to_bits().rotate_left(32).wrapping_mul(key)), has_gaps | x.is_nan())
                })
            });
            (hash, row, has_gaps)
        };
        Ok(Vec::from_iter(
            tile.rows.enumerate().filter(|&(_, row)| table.masses[row] * table.size > LEAST_MASS).map(hash_row),
        ))
    };
    let mut rows = map_blocks(table.data.row_tiles().into_iter(), table.data.nanos(), hash_tile)?.concat();
    rows.sort_unstable();
    Ok(rows)
}
