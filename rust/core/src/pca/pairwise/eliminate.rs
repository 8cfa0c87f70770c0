//! The sum over pairs as the scatter of n rows, by a Cholesky factor of the Laplacian.
//!
//! Taking a row x out of the graph leaves the term Σ d (x - y) / √degree, and joins its neighbours by weights
//! d d' / degree. Degrees are summed afresh, so no weight is ever a difference (Grassmann, Taksar and Heyman, 1985).

use libm::{ilogb, scalbn};

use super::Ordinary;
use super::links::{Links, Points};
use super::terms::late_first;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Table;
use crate::kernel::distance::pairs::laplacian_rows;
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::model::Options;
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// Rows that are eliminated, or multiplied, together.
const BLOCK: usize = 32;
/// Rows whose weights one task lists. Their costs differ, so the tasks are small.
const TASK_ROWS: usize = 8;
/// The square root of the largest weight is put at this power of two, which leaves most of the range for the squares of
/// the smaller ones.
const TOP_EXPONENT: i32 = 350;

/// Rows whose scatter about their mean is the sum over pairs, and Σ d if the matrix is divided by that.
pub(super) fn factor(
    table: Table,
    mut links: Box<dyn Links + '_>,
    options: &Options,
) -> Result<(Ordinary, Matrix, Option<f64>)> {
    let ((size, cols), ordinary) = (table.shape(), Ordinary::of(table, options)?);
    let points = Points::new(table, &ordinary)?;
    links.list_all(&points)?;
    let mut weights = lower_weights(&*links, &points)?;
    let mass = links.is_averaged().then(|| level1::sum(weights.padded()));
    eliminate(&mut weights)?;

    let mut rows = Matrix::zeros(size, cols)?;
    let outputs: Vec<_> = partition::cut(size, BLOCK).zip(rows.view_padded().blocks(BLOCK)).collect();
    pool::for_each(outputs.into_iter().rev(), (size as f64).powi(2) * cols as f64 * FMA_NANOS, |(block, out)| {
        laplacian_rows(out, block.start, &weights, &points.rows);
        Ok(())
    })?;
    // The first row is 0. With this in its place, the scatter about the mean is what it was about 0.
    let (mut first, share) = (vec![0.0; cols], -1.0 / ((size as f64).sqrt() + 1.0));
    (1..size).for_each(|i| level1::add_multiple(&mut first, share, rows.row(i)));
    rows.row_mut(0).copy_from_slice(&first);
    Ok((ordinary, rows, mass))
}

fn lower_weights(links: &dyn Links, points: &Points) -> Result<Matrix> {
    let (size, cols) = points.rows.view().shape();
    let mut weights = Matrix::zeros(size, size)?;
    let parts = partition::cut(size, TASK_ROWS).zip(weights.view_mut().blocks(TASK_ROWS));
    pool::for_each(parts, links.count() * cols as f64 * CELL_NANOS, |(rows, mut out)| {
        links.edges(points, rows.clone(), &mut |i, edges| {
            edges.iter().for_each(|&(j, sqrt_weight)| out.row(i - rows.start)[j] = sqrt_weight);
            Ok(())
        })
    })?;
    let exponent = TOP_EXPONENT - ilogb(level1::largest(weights.padded()).max(f64::MIN_POSITIVE));
    weights
        .padded_mut()
        .iter_mut()
        .filter(|sqrt_weight| **sqrt_weight > 0.0)
        .for_each(|sqrt_weight| *sqrt_weight = scalbn(*sqrt_weight, exponent).powi(2));
    Ok(weights)
}

/// Eliminates the rows from the last, and leaves d / √degree in each.
fn eliminate(weights: &mut Matrix) -> Result<()> {
    for block in late_first(weights.rows(), BLOCK) {
        pool::checkpoint()?;
        let (open, done) = weights.view_mut().split(block.end);
        let (mut open, done) = (open.rows(block.clone()).cols(0..block.end), done.view());
        if done.shape().0 > 0 {
            multiply(Target::of(open.reborrow()), Update::Add, done.cols(block.clone()).t(), done.cols(0..block.end))?;
        }
        for k in block.clone().rev() {
            let (mut before, mut rest) = open.reborrow().split(k - block.start);
            let row = &mut rest.row(0)[..k];
            level1::scale(row, 1.0 / level1::sum(row).max(f64::MIN_POSITIVE).sqrt());
            for i in block.start..k {
                level1::add_multiple(&mut before.row(i - block.start)[..i], row[i], row);
            }
        }
    }
    Ok(())
}
