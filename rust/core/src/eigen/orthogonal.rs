//! Gram–Schmidt on rows, a block at a time, by matrix products and Cholesky factors.

use std::ops::Range;

use crate::kernel::matrix::{Matrix, View, ViewMut};
use crate::kernel::pack::Source;
use crate::kernel::table::Table;
use crate::kernel::{blocks, covariance, long, vector};
use crate::{Error, Result};

const BLOCK: usize = 48;
/// A row that keeps this share of its squared length through a round is orthogonal to rounding.
const KEPT: f64 = 0.25;
/// A Cholesky pivot below this share of its diagonal entry is mostly rounding.
const RESOLVED: f64 = 1e-11;
/// A row that this many rounds have not set apart from the earlier ones lies in their span.
const PATIENCE: usize = 3;
const MAX_ROUNDS: usize = 16;
/// So many probes measure the entries of V Vᵀ - I for a group of so many rows.
const PROBES: usize = 8;
const PROBED_ROWS: usize = 256;
/// The length that those entries may seem to have. One probe in eight is enough to show two of 1e-12 above it.
const SOUND: f64 = 7e-13;

/// Fills a row with random entries.
pub type Draw<'a> = dyn FnMut(&mut [f64]) + 'a;

/// A seeded [`Draw`] that leaves 0 where `is_empty` says.
pub fn random_rows(seed: u64, is_empty: impl Fn(usize) -> bool) -> impl FnMut(&mut [f64]) {
    let mut random = fastrand::Rng::with_seed(seed);
    move |row| row.iter_mut().enumerate().for_each(|(j, x)| *x = if is_empty(j) { 0.0 } else { random.f64() - 0.5 })
}

/// Makes each row from `first` on a unit vector orthogonal to all before it, which must be orthonormal already.
///
/// A row that lies in the span of the earlier ones, such as a row of zeros, gives way to a random one.
pub fn orthonormalize(mut rows: ViewMut, first: usize, draw: &mut Draw) -> Result<()> {
    for block in blocks::cut(rows.shape().0 - first, BLOCK) {
        let (earlier, block) = rows.reborrow().rows(0..first + block.end).split(first + block.start);
        orthonormalize_block(earlier.view(), block, draw)?;
    }
    Ok(())
}

/// How many leading rows are orthonormal to 1e-12, from one pass over them.
///
/// With E = V Vᵀ - I and random signs x on a group of rows, the mean of (E x)² is the sum of the squares of those
/// entries in each row of E.
pub fn orthonormal_rows(rows: View) -> Result<usize> {
    let (count, mut random) = (rows.shape().0, fastrand::Rng::with_seed(0));
    let groups = count.div_ceil(PROBED_ROWS);
    let sign = |probe: usize, i: usize| {
        if probe / PROBES != i % groups {
            0.0
        } else if random.bool() {
            1.0
        } else {
            -1.0
        }
    };
    let signs = Matrix::from_fn(groups * PROBES, count, sign)?;
    let images = covariance::apply(&Source::plain(Table::of(rows)).t(), signs.view())?;
    let is_sound = |i: usize, probes: Range<usize>| {
        probes.map(|probe| (images[(probe, i)] - signs[(probe, i)]).powi(2)).sum::<f64>()
            <= PROBES as f64 * SOUND * SOUND
    };
    Ok((0..count).take_while(|&i| blocks::cut(signs.rows(), PROBES).all(|probes| is_sound(i, probes))).count())
}

/// Takes from `rows` what lies along the orthonormal rows of `basis`, and returns that, a column for each row.
pub fn deflate(rows: ViewMut, basis: View) -> Result<Matrix> {
    if basis.shape().0 == 0 {
        return Matrix::zeros(0, 0);
    }
    let along = long::dots(basis, rows.view())?;
    long::subtract(rows, along.view().t(), basis)?;
    Ok(along)
}

fn orthonormalize_block(earlier: View, mut block: ViewMut, draw: &mut Draw) -> Result<()> {
    let count = block.shape().0;
    for i in 0..count {
        let largest = vector::largest(block.row(i));
        if largest < f64::MIN_POSITIVE {
            draw(block.row(i));
        } else if !(1e-50..1e50).contains(&largest) {
            vector::scale(block.row(i), 1.0 / largest);
        }
    }
    for round in 0..MAX_ROUNDS {
        let along = deflate(block.reborrow(), earlier)?;
        let gram = long::dots(block.view(), block.view())?;
        let (inverse, pivots) = inverse_factor(&gram)?;
        long::mix(block.reborrow(), inverse.view())?;
        let mut settled = true;
        for (i, &pivot) in pivots.iter().enumerate() {
            let length = gram[(i, i)] + (0..along.rows()).map(|j| along[(j, i)] * along[(j, i)]).sum::<f64>();
            settled &= pivot > KEPT * length;
            if gram[(i, i)] < 1e-250 || (round >= PATIENCE && pivot <= RESOLVED * length) {
                draw(block.row(i));
            }
        }
        if settled {
            return Ok(());
        }
    }
    Err(Error::Convergence("The components could not be made orthogonal. Try solver=\"jacobi\".".into()))
}

/// The inverse of the Cholesky factor of `gram`, and the pivots.
///
/// A row whose pivot is lost in rounding gets the pivot 0, and later rows are not reduced by it.
pub fn inverse_factor(gram: &Matrix) -> Result<(Matrix, Vec<f64>)> {
    let size = gram.rows();
    let (mut inverse, mut pivots, mut row) = (Matrix::zeros(size, size)?, vec![0.0; size], vec![0.0; size]);
    let mut lower = Matrix::zeros(size, size)?;
    for i in 0..size {
        row.fill(0.0);
        row[i] = 1.0;
        for j in (0..i).filter(|&j| pivots[j] > 0.0) {
            lower[(i, j)] = (gram[(i, j)] - vector::dot(&lower.row(i)[..j], lower.row(j))) / lower[(j, j)];
            vector::add_multiple(&mut row, -lower[(i, j)], inverse.row(j));
        }
        let (pivot, least) = (gram[(i, i)] - vector::squared_norm(lower.row(i)), RESOLVED * gram[(i, i)]);
        pivots[i] = if pivot > least { pivot } else { 0.0 };
        lower[(i, i)] = pivot.max(least).max(f64::MIN_POSITIVE).sqrt();
        vector::add_multiple(inverse.row_mut(i), 1.0 / lower[(i, i)], &row);
    }
    Ok((inverse, pivots))
}
