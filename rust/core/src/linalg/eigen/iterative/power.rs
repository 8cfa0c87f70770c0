//! Deflated power iteration on a block, kept orthogonal to the vectors already found at every step.
//!
//! Rayleigh–Ritz separates close eigenvalues within the block, and Chebyshev polynomials take the place of plain
//! powers. A cluster wider than the block stalls both, so the block grows when nothing converges.

use super::Search;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::linalg::eigen::{Pairs, direct};
use crate::linalg::not_converged;
use crate::linalg::orthonormalize::{deflate, orthonormalize};
use crate::runtime::pool;

/// Vectors beyond those wanted, whose eigenvalues set the rate of convergence.
const SPARE: usize = 8;
/// Rounds without a new pair after which the block doubles.
const PATIENCE: usize = 12;
const MAX_ROUNDS: usize = 2000;
const MAX_DEGREE: f64 = 16.0;
/// A polynomial may favour the block's first vector over its last by this much, or the last would drown.
const MAX_GAIN: f64 = 1e5;
/// Rounding keeps a residual from falling far below this share of the largest eigenvalue.
const ROUNDING: f64 = 1e-13;

/// The pairs that `search` asks for.
pub(super) fn solve(search: &mut Search) -> Result<Pairs> {
    let (first, cols) = search.found.shape();
    // The rows to stay clear of, then the pairs found here, then the block.
    let mut rows = grown(search.found, first + search.room.min(search.count + SPARE))?;
    let (mut values, mut idle) = (Vec::new(), 0);
    // Earlier pairs leave their rounding in a product, except as far as they span whole columns.
    let earlier = search.largest * search.noise.map_or(1.0, |beside| (beside / search.operator.noise()).min(1.0));
    for _ in 0..MAX_ROUNDS {
        pool::checkpoint()?;
        let done = first + values.len();
        orthonormalize(rows.view_mut(), done, search.draw)?;
        let block = rows.view().rows(done..rows.rows());
        let images = deflated_product(search, block, rows.view().rows(0..done))?;
        let mut small = product(block, images.view().t())?;
        small.mirror();
        let ritz = direct::solve(&small)?;
        let (block, images) = (product(ritz.vectors.view(), block)?, product(ritz.vectors.view(), images.view())?);
        rows.view_mut().split(done).1.assign(block.view());

        let top = values.first().copied().unwrap_or(ritz.values[0]);
        let mut residual = vec![0.0; cols];
        let converged = (0..search.count - values.len()).take_while(|&i| {
            residual.copy_from_slice(images.row(i));
            level1::add_multiple(&mut residual, -ritz.values[i], block.row(i));
            let allowed = search.allowed(&ritz.values, i, top).max(ROUNDING * top.max(earlier));
            level1::squared_norm(&residual).sqrt() <= allowed
        });
        let converged = converged.count();
        values.extend(&ritz.values[..converged]);
        let done = done + converged;
        if values.len() == search.count {
            return Pairs { values, vectors: Matrix::of(rows.view().rows(first..done))? }.sorted();
        }
        let images = Matrix::of(images.view().rows(converged..images.rows()))?;
        let filtered = filter(search, &rows, done, images, &ritz.values[converged..])?;
        rows.view_mut().split(done).1.assign(filtered.view());
        idle = if converged > 0 { 0 } else { idle + 1 };
        if idle == PATIENCE {
            (rows, idle) = (grown(rows.view(), (2 * rows.rows() - done).min(first + search.room))?, 0);
        }
    }
    Err(not_converged("Power iteration"))
}

/// `rows`, followed by zeros up to `count` rows.
fn grown(rows: View, count: usize) -> Result<Matrix> {
    let mut grown = Matrix::zeros(count, rows.shape().1)?;
    grown.view_mut().rows(0..rows.shape().0).assign(rows);
    Ok(grown)
}

fn deflated_product(search: &Search, block: View, found: View) -> Result<Matrix> {
    let mut images = search.operator.apply(block)?;
    deflate(images.view_mut(), found)?;
    Ok(images)
}

/// Applies to the block, which starts at row `done`, the polynomial that is smallest below its least Ritz value.
fn filter(search: &Search, rows: &Matrix, done: usize, images: Matrix, values: &[f64]) -> Result<Matrix> {
    let cut = values[values.len() - 1];
    let degree = (MAX_GAIN.acosh() / (2.0 * values[0] / cut - 1.0).acosh()).min(MAX_DEGREE);
    if cut <= 0.0 || degree < 2.0 {
        return Ok(images);
    }
    let (mut previous, mut current) = (Matrix::of(rows.view().rows(done..rows.rows()))?, images);
    level1::scale(current.padded_mut(), 2.0 / cut);
    level1::add_multiple(current.padded_mut(), -1.0, previous.padded());
    for _ in 1..degree as usize {
        let mut next = deflated_product(search, current.view(), rows.view().rows(0..done))?;
        level1::scale(next.padded_mut(), 4.0 / cut);
        level1::add_multiple(next.padded_mut(), -2.0, current.padded());
        level1::add_multiple(next.padded_mut(), -1.0, previous.padded());
        previous = std::mem::replace(&mut current, next);
    }
    Ok(current)
}
