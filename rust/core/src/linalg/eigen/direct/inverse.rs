//! A few eigenvectors of a tridiagonal matrix, by inverse iteration from their eigenvalues.

use super::tridiagonal::Tridiagonal;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::runtime::pool;

/// Two steps suffice outside tight clusters.
const MAX_STEPS: usize = 6;

/// Orthonormal eigenvectors for the descending `values`, or `None` if one fails the check of its residual.
pub fn solve(form: &Tridiagonal, values: &[f64]) -> Result<Option<Matrix>> {
    let size = form.diagonal.len();
    let (unit, tolerance) = (f64::EPSILON * form.norm(), form.tolerance());
    let mut vectors = Matrix::zeros(values.len(), size)?;
    let (mut random, mut x, mut factors) = (fastrand::Rng::with_seed(0), vec![0.0; size], Vec::with_capacity(size));
    for (index, &value) in values.iter().enumerate() {
        if size > 256 {
            pool::checkpoint()?;
        }
        factor(form, value, unit, &mut factors);
        x.fill_with(|| random.f64() - 0.5);
        let converged = (0..MAX_STEPS).any(|step| {
            substitute(&factors, &mut x);
            // Where much cancels, what is left is not yet orthogonal: twice is enough.
            for _ in 0..2 {
                let before = level1::squared_norm(&x);
                for earlier in (0..index).map(|i| vectors.row(i)) {
                    let along = level1::dot(&x, earlier);
                    level1::add_multiple(&mut x, -along, earlier);
                }
                let after = level1::squared_norm(&x);
                level1::scale(&mut x, 1.0 / after.sqrt());
                if after > 0.5 * before {
                    return step > 0 && form.residual(value, &x) <= tolerance;
                }
            }
            false
        });
        if !converged {
            return Ok(None);
        }
        vectors.row_mut(index).copy_from_slice(&x);
    }
    Ok(Some(vectors))
}

/// One step of Gaussian elimination with row exchanges, and the row of U that it leaves.
struct Step {
    exchanged: bool,
    multiplier: f64,
    inverse_pivot: f64,
    upper: [f64; 2],
}

/// Factors T - value I. No pivot is left smaller than `least`.
fn factor(form: &Tridiagonal, value: f64, least: f64, steps: &mut Vec<Step>) {
    let Tridiagonal { diagonal, off } = form;
    steps.clear();
    let mut row = [diagonal[0] - value, off[0], 0.0];
    for i in 0..diagonal.len() {
        let mut next = diagonal.get(i + 1).map_or([0.0; 3], |d| [off[i], d - value, off[i + 1]]);
        let exchanged = next[0].abs() > row[0].abs();
        if exchanged {
            std::mem::swap(&mut row, &mut next);
        }
        let inverse_pivot = 1.0 / row[0].abs().max(least).copysign(row[0]);
        let multiplier = next[0] * inverse_pivot;
        steps.push(Step { exchanged, multiplier, inverse_pivot, upper: [row[1], row[2]] });
        row = [next[1] - multiplier * row[1], next[2] - multiplier * row[2], 0.0];
    }
}

fn substitute(steps: &[Step], x: &mut [f64]) {
    for (i, step) in steps[..x.len() - 1].iter().enumerate() {
        let (pivot, next) = if step.exchanged { (x[i + 1], x[i]) } else { (x[i], x[i + 1]) };
        (x[i], x[i + 1]) = (pivot, next - step.multiplier * pivot);
    }
    let mut later = [0.0; 2];
    for (x, step) in x.iter_mut().zip(steps).rev() {
        *x = ((*x - step.upper[1] * later[1]) - step.upper[0] * later[0]) * step.inverse_pivot;
        later = [*x, later[0]];
    }
}
