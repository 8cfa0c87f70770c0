//! A start for the factors of a long table with cell weights, from a sample of its rows.
//!
//! Most steps of a fit go to finding the rank and the two parts of the noise, which the sample does nearly as well.

use super::super::choice::Request;
use super::super::holdout::hashed_rows;
use super::super::incomplete::Incomplete;
use super::super::working::Working;
use super::{Factors, Noise, Side};
use crate::Result;
use crate::kernel::data::matrix::Matrix;

/// The sample has this many rows for each column, and at least so many.
const SAMPLE_ROWS: (usize, usize) = (32, 1024);
/// It repays its time in a table that is this many times as long.
const LEAST_STEP: usize = 3;

impl Factors {
    /// The factors of a sample, unless the table is short, its rows have weights, or a column is mostly gaps.
    ///
    /// The rows are evenly spaced in the order of their hashes, so their own order does not matter.
    pub fn of_sample(table: &Working, noise: &Noise, request: &Request) -> Result<Option<Self>> {
        let ((rows, cols), data) = (table.shape(), table.data);
        let step = rows / (SAMPLE_ROWS.0 * cols).max(SAMPLE_ROWS.1);
        let is_dense = table.live.iter().all(|&j| table.columns[j].count > 0.5 * rows as f64);
        if step < LEAST_STEP || table.live.is_empty() || !is_dense || !data.weighting()?.is_uniform() {
            return Ok(None);
        }
        let picks = Vec::from_iter(hashed_rows(table)?.iter().step_by(step).map(|row| row.1));
        let (mask, weights) =
            (data.mask.map(|all| lines(all, cols, &picks)), data.cell_weights.map(|all| lines(all, cols, &picks)));
        let sample = Incomplete {
            table: data.table.pick(&picks),
            mask: mask.as_deref(),
            cell_weights: weights.as_deref(),
            ..*data
        };
        let survey = table.survey.of_sample(picks.len())?;
        let sample = Working::new(&sample, &survey, &[])?;
        let mut factors = Self::new(&sample, Side::Rows, noise.clone())?;
        factors.settle(&sample, false, request)?;
        Ok(Some(Self { scores: Matrix::zeros(rows, factors.rank() + 1)?, ..factors }))
    }
}

fn lines<T: Copy>(cells: &[T], cols: usize, rows: &[usize]) -> Vec<T> {
    rows.iter().flat_map(|i| &cells[i * cols..][..cols]).copied().collect()
}
