//! The covariance and the Gram matrix of a table of bytes, from exact sums.
//!
//! The sums are moved to whole numbers near the means while they are still exact. Only what is left after that is
//! rounded, and it is too small to cancel.

use super::{ColumnMoments, Extent, Moments, Precision, Tally, Weighting};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Table;
use crate::kernel::passes::byte_syrk::{self, ByteSums, Bytes, MAX_DEPTH};
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{partition, pool};

/// A smaller matrix or a shorter sum is as quick in floats.
const LEAST_SIZE: usize = 24;
const LEAST_DEPTH: usize = 256;
/// Up to this many cells, the sum of a row of the Gram matrix fits 63 bits.
const MAX_CELLS: usize = if usize::BITS > 47 { usize::MAX >> 17 } else { usize::MAX };

/// The cells of `table`, if the products of its columns, or if `wide` of its rows, are best summed as integers.
#[inline]
pub fn of<'a>(table: Table<'a>, weighting: Weighting, wide: bool) -> Option<Bytes<'a>> {
    Bytes::new(table, wide).filter(|bytes| {
        let (depth, size) = bytes.shape();
        let has_shape =
            size >= LEAST_SIZE && depth >= LEAST_DEPTH && !(wide && depth > MAX_DEPTH.min(MAX_CELLS / size));
        has_shape && weighting.is_uniform() && byte_syrk::is_available()
    })
}

/// The moments of the columns.
pub(super) fn moments(bytes: Bytes) -> Result<Moments> {
    let (rows, cols) = bytes.shape();
    let of_part = |part: std::ops::Range<usize>| {
        let (tally, count) = (Tally::of_rows(part.len()), part.len() as f64);
        let sums = byte_syrk::scatter(bytes.block(part, 0..cols))?;
        let centers = Vec::from_iter(sums.columns.iter().map(|sum| (sum / count).round()));
        let rests = Vec::from_iter(sums.columns.iter().zip(&centers).map(|(sum, center)| sum - count * center));
        // A mean within f of a whole number leaves whole numbers a variance of at least f (1 - f), and so of f².
        let means = Vec::from_iter(rests.iter().map(|rest| rest / count));
        let products = Matrix::from_rows(cols, cols, |i, row| {
            for (j, product) in sums.products(i).enumerate() {
                row[j] = (product - centers[i] * sums.columns[j] - rests[i] * centers[j]) / count - means[i] * means[j];
            }
        })?;
        let column = |(&reference, &mean)| {
            let mut column = ColumnMoments { reference, ..ColumnMoments::default() };
            column.shift(mean);
            column
        };
        let columns = centers.iter().zip(&means).map(column).collect();
        Ok(Moments { tally, columns, products, extent: Extent::Full, precision: Precision::Double })
    };
    let mut parts = partition::cut(rows, MAX_DEPTH).map(of_part);
    let mut all = parts.next().expect("there are rows")?;
    parts.try_for_each(|part: Result<Moments>| part.map(|part| all.merge(part)))?;
    Ok(all)
}

/// The sum of each row of the whole symmetric matrix.
fn row_totals(sums: &ByteSums) -> Result<Vec<i64>> {
    let size = sums.columns.len();
    let part = |rows: std::ops::Range<usize>| {
        let mut totals = vec![0; rows.end];
        for i in rows {
            let mut own = 0;
            for (total, product) in totals[..i].iter_mut().zip(sums.products(i)) {
                (*total, own) = (*total + product as i64, own + product as i64);
            }
            totals[i] += own + sums.products(i).next_back().map_or(0, |square| square as i64);
        }
        Ok(totals)
    };
    let parts = partition::cut(size, size.div_ceil(partition::MAX_PARTS)).rev();
    pool::reduce(parts, (size * size) as f64 * CELL_NANOS, part, |totals, part| {
        totals.iter_mut().zip(part).for_each(|(total, part)| *total += part);
        Ok(())
    })
}

/// The lower triangle of the Gram matrix of the rows, less their mean if `centered`, times `factor`.
pub fn gram(bytes: Bytes, centered: bool, factor: f64) -> Result<Matrix> {
    let (rows, sums) = (bytes.shape().1, byte_syrk::scatter(bytes)?);
    // Centring takes aᵢ + aⱼ from entry (i, j), where aᵢ is the mean of its row less half the mean of all entries.
    let (totals, count) = (if centered { row_totals(&sums)? } else { vec![0; rows] }, rows as i128);
    // Each 2 aᵢ is a whole number and a rest, and the rest is at most the centred entry (i, i).
    let (total, square) = (totals.iter().map(|&own| i128::from(own)).sum::<i128>(), count * count);
    let split = |&own: &i64| {
        let twice = 2 * count * i128::from(own) - total;
        let whole = (twice + square / 2).div_euclid(square);
        [whole as f64 / 2.0, (twice - whole * square) as f64 / square as f64 / 2.0]
    };
    let terms = Vec::from_iter(totals.iter().map(split));
    Matrix::from_rows(rows, rows, |i, row| {
        for ((entry, product), [whole, rest]) in row.iter_mut().zip(sums.products(i)).zip(&terms) {
            *entry = ((product - terms[i][0] - whole) - (terms[i][1] + rest)) * factor;
        }
    })
}
