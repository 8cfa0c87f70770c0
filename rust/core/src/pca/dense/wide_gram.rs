//! The standardization and the Gram matrix of a short, wide table from one pass over it, a band of columns at a time.
//!
//! It serves numbers of ordinary size. Anything else is left to the moments, which change units or name the bad cell.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes;
use crate::kernel::passes::wide_gram::{ColumnBand, RowWeights};
use crate::kernel::simd::dispatch;
use crate::kernel::simd::double_double::two_sum;
use crate::model::columns::{Blanks, Columns};
use crate::model::{Options, Scale, Standardization};
use crate::moments::{Precision, Weighting};
use crate::runtime::cost::{CELL_NANOS, FMA_NANOS};
use crate::runtime::{partition, pool};

/// With more rows a band leaves the cache, and a pass of its own for the moments is little beside the products.
const MAX_ROWS: usize = 256;
/// Above this many rows, products in `f32` gain more than that pass costs.
const MAX_SINGLE_ROWS: usize = 64;
/// An integer that `f64` cannot hold is far from a mean below this, so its rounding is small beside its deviation.
const EXACT_MEAN: f64 = (1u64 << 51) as f64;
/// Nanoseconds for all that is done once for each column.
const COLUMN_NANOS: f64 = 8.0;

/// `None` if the table has too many rows, or numbers that need more care.
pub(super) fn scaling_and_gram(
    table: Table,
    weighting: Weighting,
    options: &Options,
    precision: Precision,
) -> Result<Option<(Standardization, Matrix)>> {
    let (rows, cols) = table.shape();
    if rows > if precision == Precision::Single { MAX_SINGLE_ROWS } else { MAX_ROWS } {
        return Ok(None);
    }
    let sqrt_weights = weighting.sqrt_weights(rows)?;
    let Ok(mut scaling) = Standardization::blank(sqrt_weights.tally, cols, options) else { return Ok(None) };
    let (heavy, values) = (sqrt_weights.heavy_row(), sqrt_weights.values.unwrap_or_else(|| vec![1.0; rows]));
    let masses = RowWeights { sqrt_weights: &values, total: sqrt_weights.tally.mass, heavy };

    let column_nanos = COLUMN_NANOS + rows as f64 * (CELL_NANOS + rows as f64 / 2.0 * FMA_NANOS);
    let width = block_sizes::band_width(rows).min(cols);
    let size = partition::part_rows(cols, column_nanos, 200.0 + (rows * (rows + width)) as f64 / 2.0);
    let part = |(part, mut columns): (Range<usize>, Blanks)| {
        let (mut band, mut gram) = (ColumnBand::new(rows, width.min(size))?, Matrix::zeros(rows, rows)?);
        for start in part.clone().step_by(width) {
            let end = part.end.min(start + width);
            let (cells, mut own) = (table.cols(start..end), columns.take(end - start));
            if !describe(&mut own, band.read(cells, masses, options.center)?, cells) || !own.finish_plain() {
                return Ok(None);
            }
            if !matches!(options.scale, Scale::One) {
                band.scale(own.inverse_scales);
            }
            band.add_gram(&mut gram, table.cols(end..part.end.min(end + width)));
        }
        Ok(Some(gram))
    };
    let merge = |total: &mut Option<Matrix>, part: Option<Matrix>| {
        *total = total.take().filter(|_| part.is_some());
        total.as_mut().zip(part).map_or(Ok(()), |(total, part)| total.merge(part))
    };
    let gram = scaling.fill(cols, options, |mut all| {
        let parts = partition::cut(cols, size).map(move |part| (part.clone(), all.split_off(part.len())));
        pool::reduce(parts, cols as f64 * column_nanos, part, merge)
    })?;
    let Some(mut gram) = gram else { return Ok(None) };
    level1::scale(gram.padded_mut(), 1.0 / (masses.total * scaling.divisor));
    gram.mirror();
    let rounding = (0..if table.kind().is_some() { 1 } else { cols }).map(|j| table.rounding(j));
    scaling.conclude(rounding, 0, true);
    Ok(scaling.has_plain_size().then_some((scaling, gram)))
}

/// Fills in the moments of `columns`, and tells whether the `cells` were read exactly enough.
fn describe(columns: &mut Columns, [origins, steps, variances]: [&[f64]; 3], cells: Table) -> bool {
    columns.variances.copy_from_slice(variances);
    match cells.kind() {
        Some(kind) => columns.rounding.fill(kind.rounding()),
        None => columns.rounding.iter_mut().enumerate().for_each(|(j, rounding)| *rounding = cells.rounding(j)),
    }
    let means = columns.reference.iter_mut().zip(columns.remainder.iter_mut()).zip(origins.iter().zip(steps));
    dispatch!(_ => {
        let mut exact = true;
        for (((reference, remainder), (&origin, &step)), &rounding) in means.zip(&*columns.rounding) {
            [*reference, *remainder] = two_sum(origin, step);
            exact &= (rounding > 0.0) | (reference.abs() < EXACT_MEAN);
        }
        exact
    })
}
