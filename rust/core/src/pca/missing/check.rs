//! Whether a model of factors has biased the leading eigenvalues.
//!
//! It does where much is missing, and neighbouring columns have more in common than the factors can hold. Scattered gaps then
//! lose what the factors lack. Gaps in long stretches are filled by factors that were bent to suit the neighbours.

use super::covariance::Covariance;
use super::factors::Settled;
use super::rows::Rows;
use super::whole::Whole;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::linalg::eigen::{Pairs, direct};

/// An eigenvalue may seem to be off by this many standard errors, or by this share.
const ALLOWED_ERRORS: f64 = 0.5;
const ALLOWED_SHARE: f64 = 0.01;

/// Whether any of the first `count` eigenvalues of the expected covariance seems to be off.
pub fn is_biased(rows: &mut Rows, model: &Settled, count: usize) -> Result<bool> {
    let allowed = (ALLOWED_ERRORS * (2.0 / rows.freedom(0)).sqrt()).max(ALLOWED_SHARE);
    let matrix = Covariance::new(rows, &model.predictor, &model.expected.mean)?.matrix()?;
    let Pairs { values, vectors } = direct::solve(&matrix)?;
    let is_off = |r: usize, error: f64| error.abs() > allowed * values[r];

    // What two columns share beyond the factors is seen only in the rows that have both.
    let (common, seen) = (product(model.loadings.view().t(), model.loadings.view())?, rows.observed.row(0));
    let lost = |i: usize, j: usize| (matrix[(i, j)] - common[(i, j)]) * (1.0 / (seen[i] * seen[j]) - 1.0);
    let lost = Matrix::from_fn(seen.len(), seen.len(), |i, j| if i == j { 0.0 } else { lost(i, j) })?;
    let images = product(vectors.view().rows(0..count), lost.view())?;
    if (0..count).any(|r| is_off(r, level1::dot(images.row(r), vectors.row(r)))) {
        return Ok(true);
    }

    // Bent factors show in a step with the whole matrix, which is too slow to show the former.
    let stepped = direct::solve(&Whole::new(rows, count)?.step_from(matrix, &model.expected.mean)?)?.values;
    Ok((0..count).any(|r| is_off(r, stepped[r] - values[r])))
}
