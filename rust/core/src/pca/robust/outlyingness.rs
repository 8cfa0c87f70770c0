//! A row's outlyingness: its largest standardised distance from the bulk along any of some directions (Stahel, Donoho).
//!
//! *Lines* pass through two rows, and mostly follow the large components. A tight cluster of outliers hides from them,
//! for it lies in the middle of most. *Rays* point from the mean to one row, after whitening. One that points to a row
//! of such a cluster is Fisher's discriminant between it and the bulk (Peña and Prieto, 2007).

use super::univariate::{Spread, sort};
use super::{Rows, covered};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::product;
use crate::kernel::simd::dispatch;
use crate::model::{Keep, Options};
use crate::moments::Weighting;
use crate::pca::dense;
use crate::runtime::{cost, partition};

/// A cluster of a tenth of the rows escapes this many rays once in a thousand times.
const RAYS: usize = 64;
/// The rays see this many components more than the bulk has, for the outliers have some of their own.
const SPARE_COMPONENTS: usize = 5;
/// With fewer rows than this for each component, whitening would set every row apart.
const ROWS_PER_COMPONENT: usize = 5;
/// The bulk is located from at most this many rows. That is to 4% of its spread, and only ranks the rows for a start.
pub(super) const SAMPLE: usize = 512;
/// A sample may hold more than its share of outliers, so its coverage is lowered by this many standard errors.
const CHANCE: f64 = 3.0;
/// Along a direction in which the bulk ties, this is its spread, in a frame where usual rows have a length near 1.
const LEAST_SPREAD: f64 = 1e-12;
/// Nanoseconds for each value of a sort.
pub(super) const SORT_NANOS: f64 = 12.0;

/// Unit directions as rows, and for each the two rows of the sample that made it, which may be the same.
fn directions(
    sampled: &Matrix,
    lines: usize,
    count: usize,
    random: &mut fastrand::Rng,
) -> Result<(Matrix, Vec<[usize; 2]>)> {
    let (size, cols) = sampled.view().shape();
    let mut draw = |below: usize| random.u64(..below as u64) as usize;
    let pair = |line: usize| {
        let first = draw(size);
        [first, if line < RAYS { first } else { (first + 1 + draw(size - 1)) % size }]
    };
    let makers = Vec::from_iter((0..RAYS + lines).map(pair));
    let mut directions = Matrix::picked(sampled.view(), &Vec::from_iter(makers.iter().map(|pair| pair[0])))?;
    (RAYS..makers.len()).for_each(|d| level1::add_multiple(directions.row_mut(d), -1.0, sampled.row(makers[d][1])));

    // A ray is Vᵀ Λ⁻¹ V (x - mean), by the leading components of the whole sample.
    let keep =
        Keep::Count((count + SPARE_COMPONENTS).min(cols).min(size.div_ceil(ROWS_PER_COMPONENT).max(count)).min(size));
    let options = Options { keep, ..Options::default() };
    let model = dense::fit(&Table::of(sampled.view()), Weighting::new(None, None, size)?, &options)?;
    (0..RAYS).for_each(|d| level1::add_multiple(directions.row_mut(d), -1.0, &model.frame.reference));
    let mut scores = product(directions.view().rows(0..RAYS), model.components.view().t())?;
    for d in 0..RAYS {
        scores.row_mut(d).iter_mut().enumerate().for_each(|(i, score)| *score *= model.score_unit(i, true).powi(2));
    }
    directions.view_mut().rows(0..RAYS).assign(product(scores.view(), model.components.view())?.view());
    for d in 0..makers.len() {
        let length = level1::squared_norm(directions.row(d)).sqrt();
        level1::scale(directions.row_mut(d), if length > 0.0 { 1.0 / length } else { 0.0 });
    }
    Ok((directions, makers))
}

/// The outlyingness of `rows`, whose bulk has about `count` components, along the rays and so many `lines`.
pub(super) fn outlyingness(
    rows: &Rows,
    lines: usize,
    count: usize,
    coverage: f64,
    random: &mut fastrand::Rng,
) -> Result<Vec<f64>> {
    let (all, cols) = rows.table.shape();
    let picks = partition::stratified_sample(all, SAMPLE, random);
    let (sampled, size) = (rows.read(rows.table.pick(&picks))?, picks.len());
    let (directions, pairs) = directions(&sampled, lines, count, random)?;

    let error = (coverage * (1.0 - coverage) * (1.0 / size as f64 - 1.0 / all as f64)).sqrt();
    let (bulk, mut along) =
        (covered(size, coverage - CHANCE * error, 1), product(directions.view(), sampled.view().t())?);
    let nanos = (directions.rows() * size) as f64 * SORT_NANOS;
    let spreads = partition::map_blocks(along.view_mut().blocks(1), nanos, |mut values| {
        sort(values.row(0));
        Ok(Spread::tightest(values.row(0), bulk))
    })?;
    let centers = Vec::from_iter(spreads.iter().map(|spread| spread.center));
    let gains = Vec::from_iter(spreads.iter().map(|spread| 1.0 / spread.deviation.max(LEAST_SPREAD)));

    let row_nanos = directions.rows() as f64 * (cost::CELL_NANOS + cols as f64 * cost::FMA_NANOS);
    rows.map(row_nanos, |block, cells| {
        let mut along = product(cells.view(), directions.view().t())?;
        // In many columns, any row lies far out on a line through itself. So those lines do not judge it.
        for (d, pair) in pairs.iter().enumerate() {
            for row in pair.map(|i| picks[i]).into_iter().filter(|row| block.contains(row)) {
                along[(row - block.start, d)] = centers[d];
            }
        }
        dispatch!(_ => for i in 0..block.len() {
            let terms = along.row_mut(i).iter_mut().zip(&centers).zip(&gains);
            terms.for_each(|((x, center), gain)| *x = (*x - center) * gain);
        });
        Ok((0..block.len()).map(|i| level1::largest(along.row(i))).collect())
    })
}
