//! From the eigenvectors u of the Gram matrix Z Zᵀ to the components, which lie along Zᵀ u.
//!
//! That map magnifies the rounding of u by λ₁ / λ, so the components of small eigenvalues are checked, and made
//! orthonormal again from the first that fails.

use super::Rows;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::linalg::eigen::iterative::operator::least_positive;
use crate::linalg::orthonormalize::{orthonormal_rows, orthonormalize, random_rows};
use crate::linalg::sign::EXACT_TIE;
use crate::linalg::tolerances::STRONGLY_GRADED;
use crate::model::{Dropped, Solution, Standardization};

/// The components are orthonormal to 1e-12 down to this share of the largest eigenvalue.
const SURELY_SOUND: f64 = 1e-3;
/// Down to this share they often are, and checking that saves a third of a fit of all components of 1,000 by 10,000.
const OFTEN_SOUND: f64 = 1e-7;

/// Whether the Gram matrix has lost eigenvalues that `solution` reports, or their sum.
///
/// Each of its entries sums over all columns, so a column that is far larger than the others drowns them.
pub(super) fn has_lost_columns(solution: &Solution, scaling: &Standardization) -> bool {
    let (least, bound) = (STRONGLY_GRADED * scaling.trace(), scaling.rank_bound());
    let kept = &solution.pairs.values[..solution.kept.min(bound).min(solution.pairs.values.len())];
    let leaves_little = kept.len() < bound && solution.residual.is_some_and(|residual| residual < least * bound as f64);
    (leaves_little || kept.iter().any(|&value| value < least)) && least_positive(&scaling.variances) < least
}

/// Turns the kept pairs of `solution` into those of Zᵀ Z.
pub(super) fn map_back(mut solution: Solution, rows: &dyn Rows) -> Result<Solution> {
    let Solution { pairs, kept, dropped, tie, .. } = &mut solution;
    if let Some(Dropped::Known(dropped)) = dropped {
        dropped.extend(pairs.values.iter().skip(*kept));
    }
    pairs.values.resize(*kept, 0.0);
    let above = |share: f64| pairs.values.partition_point(|&value| value > share * pairs.values[0]);
    let mut weights = Matrix::zeros(*kept, pairs.vectors.cols())?;
    (0..above(0.0))
        .for_each(|i| level1::add_multiple(weights.row_mut(i), 1.0 / pairs.values[i].sqrt(), pairs.vectors.row(i)));
    let mut components = rows.combine(weights.view())?;
    let (mut sound, hopeful) = if *tie == EXACT_TIE { (above(SURELY_SOUND), above(OFTEN_SOUND)) } else { (0, 0) };
    if hopeful > sound {
        sound = orthonormal_rows(components.view().rows(0..hopeful), sound)?;
    }
    orthonormalize(components.view_mut(), sound, &mut random_rows(0, |_| false))?;
    pairs.vectors = components;
    Ok(solution)
}
