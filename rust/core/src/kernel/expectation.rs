//! What becomes of the gaps' distribution: filled cells, or the sums of an EM step.

use super::conditional::{Gappy, Group, Predictor};
use super::matrix::Matrix;
use super::pool;
use super::prefetch::{NEAR, Prefetch, touch};
use super::product::product;
use super::simd::{Real as _, Simd, dispatch};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::tile::{Operand, Target, Update};
use crate::Result;

/// A group with more work than this, in vector operations, asks whether to stop.
const POLLED_WORK: usize = 1 << 18;
/// This much of each row is fetched while its system is solved. The processor follows on by itself.
const FETCHED_CELLS: usize = 64;

/// The layout of the sums of an EM step, weighted by the rows' masses. They have a row for each column of the table.
///
/// With `whole`, that starts with a matrix H, such that the gaps add H + Hᵀ to the expected products off the diagonal.
/// Without, it starts with the expected products of the column with the scores. Either is followed by the expected sum
/// of its gaps, and that of their squares. A last row and one more entry take the padding of the lanes, and the loss.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub whole: bool,
    pub cols: usize,
    /// Of the leading part.
    pub width: usize,
}

impl Layout {
    pub fn new(whole: bool, cols: usize, rank: usize) -> Self {
        Self { whole, cols, width: if whole { cols } else { rank } }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.cols + 1, self.width + 4)
    }

    pub fn sum(&self, j: usize) -> (usize, usize) {
        (j, self.width + 1)
    }

    pub fn square(&self, j: usize) -> (usize, usize) {
        (j, self.width + 2)
    }

    pub fn loss(&self) -> (usize, usize) {
        (self.cols, self.width + 3)
    }
}

/// The rows of `block` times the probes.
fn products(predictor: &Predictor, block: &Gappy) -> Result<Matrix> {
    product(block.cells.view(), predictor.probes.view())
}

#[inline(always)]
fn poll<S: Simd>(group: &Group<S>) -> Result<()> {
    if group.gaps * group.rank * group.gaps.min(group.rank) > POLLED_WORK { pool::checkpoint() } else { Ok(()) }
}

/// Writes each gap's expected value into its cell.
pub fn fill(predictor: &Predictor, block: &mut Gappy) -> Result<()> {
    let products = products(predictor, block)?;
    dispatch!(simd => fill_with(simd, predictor, block, &products))
}

#[inline(always)]
fn fill_with<S: Simd>(simd: S, predictor: &Predictor, block: &mut Gappy, products: &Matrix) -> Result<()> {
    let (mut group, count) = (Group::new(simd, block, products.cols())?, block.rows());
    for rows in block.order().to_vec().chunks(S::f64s::LEN) {
        group.solve(simd, predictor, block, rows, products);
        poll(&group)?;
        for (lane, &row) in rows.iter().enumerate() {
            let (gaps, mut cells) = (block.gaps(row).len(), block.cells.view_mut(count));
            let cells = cells.row(row);
            (0..gaps).for_each(|g| cells[group.columns[g][lane] as usize] = group.values[g][lane]);
        }
    }
    Ok(())
}

/// Adds the rows of `block`, which have these `masses`, to `sums`.
pub fn add(predictor: &Predictor, block: &Gappy, masses: &[f64], layout: Layout, sums: &mut Matrix) -> Result<()> {
    let mut scores = products(predictor, block)?;
    dispatch!(simd => add_with(simd, predictor, block, masses, layout, &mut scores, sums))?;
    if !layout.whole {
        let mut target = Target::of(sums.view_mut().rows(0..layout.cols).cols(0..layout.width));
        target.update(Update::Add, block.cells.operand(), Operand::of(scores.view()), &mut Prefetch::default());
    }
    Ok(())
}

/// Unless the layout is whole, `scores` become those of the filled rows, times their masses.
#[inline(always)]
fn add_with<S: Simd>(
    simd: S,
    predictor: &Predictor,
    block: &Gappy,
    masses: &[f64],
    layout: Layout,
    scores: &mut Matrix,
    sums: &mut Matrix,
) -> Result<()> {
    let (mut group, lanes) = (Group::new(simd, block, scores.cols())?, S::f64s::LEN);
    let (stride, cells) = (sums.stride(), block.cells.view());
    let mut loss = S::f64s::splat(simd, 0.0);
    let mut line = vec![loss; if layout.whole { 0 } else { group.rank }];
    for rows in block.order().chunks(lanes) {
        for &row in rows.iter().filter(|_| layout.whole) {
            let cells = &cells.values[row * cells.row_step..][..layout.cols.min(FETCHED_CELLS)];
            cells.chunks(f64::STRIP).for_each(|line| touch::<NEAR>(line.as_ptr().addr()));
        }
        group.solve(simd, predictor, block, rows, scores);
        group.regress(simd, !layout.whole);
        poll(&group)?;
        let mut mass = S::f64s::splat(simd, 0.0);
        rows.iter().enumerate().for_each(|(lane, &row)| mass[lane] = masses[row]);
        loss = group.loss.mul_add(mass, loss);
        let sums = sums.padded_mut();
        // Vectors are added before single entries, for a vector must wait for every earlier write to it to finish.
        for (lane, &row) in rows.iter().enumerate().filter(|_| layout.whole) {
            // Whole vectors are faster, and the cells' padding is 0.
            let cells = &cells.values[row * cells.row_step..][..layout.cols.next_multiple_of(lanes)];
            for (&column, value) in block.gaps(row).iter().zip(&group.values) {
                let (sums, factor) = (&mut sums[column as usize * stride..][..cells.len()], value[lane] * masses[row]);
                for (sum, x) in sums.chunks_exact_mut(lanes).zip(cells.chunks_exact(lanes)) {
                    S::f64s::from_slice(simd, x).mul_add(factor, S::f64s::from_slice(simd, sum)).store_slice(sum);
                }
            }
        }
        for g in 0..group.gaps {
            let (columns, weighted) = (group.columns[g], group.values[g] * mass);
            let square = weighted.mul_add(group.values[g], group.covariance(simd, g, g) * mass);
            if layout.whole {
                for h in 0..g {
                    let product = weighted.mul_add(group.values[h], group.covariance(simd, g, h) * mass);
                    for lane in 0..lanes {
                        sums[columns[lane] as usize * stride + group.columns[h][lane] as usize] += product[lane];
                    }
                }
            } else {
                for ((entry, &score), &b) in line.iter_mut().zip(&group.scores).zip(group.regression(g)) {
                    *entry = weighted.mul_add(score, b * (group.units[g] * mass));
                }
            }
            for lane in 0..lanes {
                let sums = &mut sums[columns[lane] as usize * stride..][..stride];
                sums.iter_mut().zip(&line).for_each(|(sum, entry)| *sum += entry[lane]);
                sums[layout.sum(0).1] += weighted[lane];
                sums[layout.square(0).1] += square[lane];
            }
        }
        for (lane, &row) in rows.iter().enumerate().filter(|_| !layout.whole) {
            scores.row_mut(row).iter_mut().zip(&group.scores).for_each(|(to, score)| *to = score[lane] * masses[row]);
        }
    }
    sums[layout.loss()] += loss.reduce_sum();
    Ok(())
}
