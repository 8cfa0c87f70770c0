//! A network applied to the rows of a table, a block at a time.
//!
//! A row with gaps comes with a first guess in them. The guess is replaced by its reconstruction again and again, and
//! the round that fits the observed cells best is kept.

use std::ops::Range;

use super::network::{Block, DECODER, ENCODER, Network};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, ViewMut};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::passes::copy::copy_rows;
use crate::kernel::passes::project::for_each_block;
use crate::kernel::simd::Real;

/// The rows of a block. With the usual sizes its activities stay in the first-level cache.
pub const BLOCK_ROWS: usize = 64;
/// The most rounds for a row with gaps.
const ROUNDS: usize = 24;
/// Nanoseconds that a row takes for each weight, in one pass.
pub const WEIGHT_NANOS: f64 = 0.05;

/// Standardised rows, and perhaps a byte for each cell, in C order, that is not 0 in a gap.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub source: Standardized<'a>,
    pub gaps: Option<&'a [u8]>,
}

/// What is given, and what is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    /// The codes of rows.
    Encode,
    /// The rows that have some codes.
    Decode,
    /// Both in turn.
    Reconstruct,
    /// The squared distance of each row's observed cells from their reconstruction.
    Measure,
}

impl Task {
    /// The numbers that it gives for each row.
    pub fn width(self, network: &Network) -> usize {
        match self {
            Self::Encode => network.shape.codes,
            Self::Decode | Self::Reconstruct => network.shape.cols,
            Self::Measure => 1,
        }
    }
}

/// What `task` gives for all `rows`.
pub fn collect(network: &Network, rows: Rows, task: Task) -> Result<Matrix> {
    let mut out = Matrix::zeros(rows.source.shape().0, task.width(network))?;
    apply(network, rows, task, out.view_mut(), |_, x| x)?;
    Ok(out)
}

/// Writes what `task` gives for `rows`. `unit` changes each number, given its column.
pub fn apply<T: Real>(
    network: &Network,
    rows: Rows,
    task: Task,
    out: ViewMut<T>,
    unit: impl Fn(usize, f64) -> f64 + Sync,
) -> Result<()> {
    let (depth, width) = (BLOCK_ROWS.min(out.shape().0), task.width(network));
    let row_nanos =
        network.shape.weights() as f64 * WEIGHT_NANOS * if rows.gaps.is_some() { ROUNDS as f64 } else { 1.0 };
    let workspace = || Ok((Block::new(network.shape, depth)?, Matrix::zeros(depth, width)?));
    for_each_block(out, depth.max(1), row_nanos, workspace, |(block, found), rest, mut out| {
        block.rows = out.shape().0;
        run(network, rows, task, rest.start..rest.start + block.rows, block, found.view_mut().rows(0..out.shape().0))?;
        for i in 0..block.rows {
            out.row(i)
                .iter_mut()
                .zip(found.row(i))
                .enumerate()
                .for_each(|(j, (out, &x))| *out = T::from_f64(unit(j, x)));
        }
        Ok(true)
    })?;
    Ok(())
}

fn run(
    network: &Network,
    rows: Rows,
    task: Task,
    range: Range<usize>,
    block: &mut Block,
    mut out: ViewMut,
) -> Result<()> {
    let (cols, width, half) = (network.shape.cols, out.shape().1, if task == Task::Decode { DECODER } else { ENCODER });
    copy_rows(&Standardized { table: rows.source.table.rows(range.clone()), ..rows.source }, block.given(half))?;
    let gaps = rows
        .gaps
        .map(|gaps| &gaps[range.start * cols..range.end * cols])
        .filter(|gaps| gaps.iter().any(|&gap| gap != 0));
    if task == Task::Decode || (task == Task::Encode && gaps.is_none()) {
        block.run(network, half)?;
        out.assign(block.outputs(2 * half + 1).cols(0..width));
        return Ok(());
    }
    let mut least = [0.0; BLOCK_ROWS];
    for round in 0..if gaps.is_some() { ROUNDS } else { 1 } {
        block.forward(network)?;
        for i in 0..block.rows {
            let (given, made) = block.pair(i);
            if let Some(gaps) = gaps {
                refill(given, made, &gaps[i * cols..][..cols]);
            }
            let error: f64 = given.iter().zip(&*made).map(|(x, y)| (x - y) * (x - y)).sum();
            if round == 0 || error < least[i] {
                least[i] = error;
                out.row(i).copy_from_slice(match task {
                    Task::Measure => &least[i..=i],
                    _ => &block.outputs(if task == Task::Encode { 1 } else { 3 }).row(i)[..width],
                });
            }
        }
    }
    Ok(())
}

/// Copies what the network has `made` into the gaps of `row`, so that they add nothing to its error.
pub fn refill(row: &mut [f64], made: &[f64], gaps: &[u8]) {
    for ((cell, &made), &gap) in row.iter_mut().zip(made).zip(gaps) {
        *cell = if gap == 0 { *cell } else { made };
    }
}
