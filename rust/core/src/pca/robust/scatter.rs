//! The reweighted minimum covariance determinant (MCD) of a few scores (Rousseeuw and Van Driessen, 1999).
//!
//! The concentration steps start from the least outlying rows alone. Random starts would find lower determinants, but
//! the lowest is often that of a tight cluster of outliers together with part of the bulk.

use super::outlyingness::outlyingness;
use super::univariate::{REWEIGHTINGS, least};
use super::{Rows, Trimming, too_flat};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, ColumnMap};
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::product;
use crate::linalg::cholesky::inverse_factor;
use crate::moments::{Extent, Moments, Precision, Weighting};
use crate::runtime::pool;

/// The lines through two rows, for each score. A few scores need fewer than the whole table does.
const LINES_PER_SCORE: usize = 4;
/// The steps end when the variance falls by less than this share, on average over the scores. Reweighting does the
/// rest.
const SETTLED: f64 = 1e-2;
const MAX_STEPS: usize = 50;
/// Reweighting ends when the members change by less than one row in this many.
const UNCHANGED: usize = 1000;
/// Whitened scores whose variance is below this in some direction are constant there, but for rounding.
const FLAT: f64 = 1e-24;

/// A centre and a covariance of the scores, and each row's squared Mahalanobis distance under them.
pub(super) struct Scatter {
    pub center: Vec<f64>,
    pub covariance: Matrix,
    pub distances: Vec<f64>,
    log_determinant: f64,
}

impl Scatter {
    /// That of the rows `members`, with the covariance multiplied by `factor`.
    fn of(scores: View, members: &[usize], factor: f64) -> Result<Self> {
        pool::checkpoint()?;
        let ((rows, count), weighting) = (scores.shape(), Weighting::new(None, None, members.len())?);
        let moments = Moments::of(Table::of(scores).pick(members), weighting, Extent::Full, Precision::Double)?;
        let center = Vec::from_iter(moments.columns.iter().map(|column| column.reference + column.remainder));
        let mut covariance = moments.covariance(true, 1.0)?;
        level1::scale(covariance.padded_mut(), factor);
        let (inverse, pivots) = inverse_factor(&covariance)?;
        let rank = pivots.iter().filter(|&&pivot| pivot > FLAT).count();
        if rank < count {
            return Err(too_flat(rank, count));
        }
        let (whitened, mut distances) = (product(inverse.view(), scores.t())?, vec![0.0; rows]);
        for i in 0..count {
            let middle = level1::dot(inverse.row(i), &center);
            distances.iter_mut().zip(whitened.row(i)).for_each(|(distance, x)| *distance += (x - middle).powi(2));
        }
        Ok(Self { center, covariance, distances, log_determinant: pivots.iter().map(|pivot| pivot.ln()).sum() })
    }

    /// The reweighted MCD of `scores`, of which `bulk` rows have a size near 1. It is consistent for normal rows.
    pub fn robust(scores: View, bulk: usize, trimming: &Trimming, random: &mut fastrand::Rng) -> Result<Self> {
        let (rows, count) = scores.shape();
        let unchanged = ColumnMap { reference: 0.0, remainder: 0.0, factor: 1.0, inverse_scale: 1.0 };
        let plain = Rows { table: Table::of(scores), affine: Affine::new(count, |_| unchanged)? };
        let (coverage, lines) = (bulk as f64 / rows as f64, (LINES_PER_SCORE * count).min(super::LINES));
        let mut members = least(&outlyingness(&plain, lines, count, coverage, random)?, bulk);
        let mut scatter = Self::of(scores, &members, trimming.raw_factor)?;
        for _ in 0..MAX_STEPS {
            let before = scatter.log_determinant;
            members = least(&scatter.distances, bulk);
            scatter = Self::of(scores, &members, trimming.raw_factor)?;
            if before - scatter.log_determinant < SETTLED * count as f64 {
                break;
            }
        }
        // One reweighting would inherit the raw estimate's bias, which is downward for few rows and upward beside
        // outliers.
        for round in 0..REWEIGHTINGS {
            let limits = limits(trimming.cutoff, members.len(), count);
            let mut is_member = vec![false; rows];
            members.iter().for_each(|&i| is_member[i] = true);
            let within =
                Vec::from_iter((0..rows).filter(|&i| scatter.distances[i] <= limits[usize::from(is_member[i])]));
            if within.len() < bulk || (round > 0 && within.len().abs_diff(members.len()) * UNCHANGED < rows) {
                break;
            }
            (scatter, members) = (Self::of(scores, &within, trimming.factor)?, within);
        }
        Ok(scatter)
    }
}

/// What the squared distance of another row, and of one of the `rows` that were fitted, exceeds as often as χ² does
/// `quantile`.
///
/// Either is a function of a beta variable B, and -ln(1 - B) is very nearly a multiple of χ² (Bartlett, 1938).
pub(super) fn limits(quantile: f64, rows: usize, count: usize) -> [f64; 2] {
    let rows = rows as f64;
    let ratio = |lost: f64| quantile / (rows - count as f64 / 2.0 - lost).max(0.5);
    [(rows * rows - 1.0) / rows * ratio(1.0).exp_m1(), -(rows - 1.0).powi(2) / rows * (-ratio(2.0)).exp_m1()]
}
