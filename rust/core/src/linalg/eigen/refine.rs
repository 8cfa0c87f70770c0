//! Bounds on the errors of eigenvalues, and a second solve for those that are too small for the first.
//!
//! Two errors blur a small eigenvalue. The solver's is a few ε of the largest. The matrix's own, from rounding its
//! entries, is a few ε of Σ v_j² C_jj: the *size* of the columns that make the eigenvector v. Solving again on the span
//! of the small eigenvectors removes the first, and multiplying with the rows instead of the matrix removes the second.

use super::iterative::operator::{Operator, least_positive};
use super::{Pairs, descending, direct};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::lanes::Lanes;
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::linalg::tolerances::{DIRECT_LEVEL, GRADED, Precision, SAFE_DEVIATION};

/// Enough levels for columns whose sizes differ by 1e30.
const MAX_LEVELS: usize = 16;
/// The largest angle by which a settled vector is turned apart from the open ones. Turns are right only to first order.
const MAX_TURN: f64 = 1e-2;
/// Vectors need no second solve if their scores are uncorrelated to this. It bounds the eigenvalues' relative errors.
const UNCORRELATED: f64 = 1e-12;

/// Whether the variances on a diagonal differ enough to need [`Bounded::polish`].
pub fn is_graded(diagonal: &[f64]) -> bool {
    least_positive(diagonal) < level1::largest(diagonal) / GRADED
}

/// The error of an eigenvalue of this `size` and `value` that was measured on scores of `terms` terms.
#[inline(always)]
pub fn measured_error<L: Lanes>(terms: usize, size: L, value: L) -> L {
    // A score is a sum of rounded terms, and its error enters an eigenvalue squared, or times the score.
    let share = size.splat(f64::EPSILON * (256.0 + terms as f64).sqrt());
    share * (share * size + (size * value.abs()).sqrt())
}

/// Whether a `value` must be measured again: its vector was mixed from others, whose error it `inherited`, and that is
/// neither negligible nor near the vector's `own`.
#[inline(always)]
pub fn is_blurred<L: Lanes>(value: L, own: L, inherited: L) -> L::Mask {
    inherited.select(value.above(own), own).above((own + own).max(value * value.splat(1e-10)))
}

/// How a solve on the span of some vectors ends.
enum Outcome {
    Solved(Level),
    /// They were eigenvectors already, and only their values are new.
    Confirmed,
    /// These others would have to turn far, and must be solved along. Nothing has changed.
    Entangled(Vec<usize>),
}

/// What that solve reports.
struct Level {
    /// The largest angle by which they and the others were turned apart.
    turn: f64,
    /// The error left by what leaked into them from the others.
    leak: f64,
    /// For each new vector, the mean size and value of the old ones that make it.
    sources: Vec<[f64; 2]>,
}

/// Eigenpairs of a matrix by descending value, with a bound on the error of each value.
///
/// There may be fewer vectors than values, but only a whole set can be solved again.
pub struct Bounded {
    pub pairs: Pairs,
    pub errors: Vec<f64>,
    diagonal: Vec<f64>,
}

impl Bounded {
    /// `solver_error` is absolute, and `precision` is that in which the matrix was summed.
    pub fn new(pairs: Pairs, diagonal: Vec<f64>, solver_error: f64, precision: Precision) -> Self {
        let mut bounded = Self { pairs, errors: Vec::new(), diagonal };
        let (known, count) = (bounded.pairs.vectors.rows(), bounded.pairs.values.len());
        let mut sizes: Vec<f64> = (0..known).map(|i| bounded.size(i)).collect();
        if known < count {
            // Without its vector, the variance of the same rank stands in for an eigenvalue's size.
            sizes.extend(descending(&bounded.diagonal)[known..count].iter().map(|&j| bounded.diagonal[j]));
        }
        let error = |size: f64| if size > 0.0 { solver_error + precision.matrix_error() * size } else { 0.0 };
        bounded.errors = sizes.into_iter().map(error).collect();
        bounded
    }

    fn size(&self, i: usize) -> f64 {
        level1::weighted_squares(self.pairs.vectors.row(i), &self.diagonal)
    }

    /// The first of the leading `count` eigenvalues whose error may exceed the share `tolerance` of it.
    pub fn first_doubtful(&self, count: usize, tolerance: f64) -> Option<usize> {
        self.errors.iter().zip(&self.pairs.values).take(count).position(|(error, value)| *error > tolerance * value)
    }

    /// The eigenvalues, with 0 for those that cannot be told from it.
    pub fn resolved(&self) -> Vec<f64> {
        self.pairs
            .values
            .iter()
            .zip(&self.errors)
            .map(|(&value, &error)| if value > error { value } else { 0.0 })
            .collect()
    }

    /// Removes the solver's error from the small eigenvalues of a graded `matrix`, as Jacobi would have.
    pub fn polish(&mut self, matrix: &Matrix, precision: Precision) -> Result<()> {
        let least = DIRECT_LEVEL * self.pairs.values[0];
        let first = self.pairs.values.partition_point(|&value| value >= least);
        self.solve_from(first, usize::MAX, matrix, |size, _| precision.matrix_error() * size)
    }

    /// Measures the eigenvalues from `first` on against the rows themselves, until `count` in all are known.
    pub fn measure(&mut self, first: usize, count: usize, rows: &dyn Operator) -> Result<()> {
        self.solve_from(first, count, rows, |size, value| measured_error(rows.size(), size, value))
    }

    /// Solves again, level by level, while that helps. `noise` bounds the operator's error by size and value.
    fn solve_from(
        &mut self,
        first: usize,
        count: usize,
        op: &dyn Operator,
        noise: impl Fn(f64, f64) -> f64,
    ) -> Result<()> {
        let mut open: Vec<usize> = (first..self.errors.len()).filter(|&i| self.errors[i] > 0.0).collect();
        let (mut settled, mut turned) = (first, 0.0f64);
        'levels: for _ in 0..MAX_LEVELS {
            if open.is_empty() {
                break;
            }
            let Level { turn, leak, sources } = loop {
                match self.solve_on(&open, op)? {
                    Outcome::Solved(level) => break level,
                    Outcome::Confirmed => {
                        for &i in &open {
                            let value = self.pairs.values[i];
                            self.errors[i] = UNCORRELATED * value + noise(self.size(i), value);
                        }
                        break 'levels;
                    }
                    Outcome::Entangled(entangled) => {
                        settled = settled.saturating_sub(entangled.len());
                        open.extend(entangled);
                        open.sort_unstable();
                    }
                }
            };
            turned = turned.max(turn);
            let largest = open.iter().map(|&i| self.pairs.values[i].abs()).fold(0.0, f64::max);
            let (solver_error, mut may_improve) = (direct::error(open.len(), largest) + leak, false);
            let (before, mut sources) = (open.len(), sources.into_iter());
            open.retain(|&i| {
                let (value, [source_size, source_value]) =
                    (self.pairs.values[i].abs(), sources.next().unwrap_or_default());
                // The operator was applied to the vectors as they were, and the new one inherits their errors.
                let (own, inherited) = (noise(self.size(i), value), noise(source_size, source_value));
                self.errors[i] = solver_error + own.max(inherited);
                let small = value < DIRECT_LEVEL * largest;
                let blurred = is_blurred(value, own, inherited);
                may_improve |= blurred || (small && own < solver_error);
                small || blurred
            });
            settled += before - open.len();
            if !may_improve || settled >= count {
                break;
            }
        }
        if !self.pairs.values.is_sorted_by(|a, b| a >= b) {
            let order = descending(&self.pairs.values);
            (self.pairs, self.errors) = (self.pairs.pick(&order)?, order.iter().map(|&i| self.errors[i]).collect());
        }
        // The turns are right to first order, so they leave their squares behind.
        if turned * turned * self.errors.len() as f64 > f64::EPSILON {
            orthonormalize(self.pairs.vectors.view_mut(), 0, &mut random_rows(0, |_| false))?;
        }
        Ok(())
    }

    /// Solves on the span of the `open` vectors, less what leaks into it from the others (a Schur complement).
    fn solve_on(&mut self, open: &[usize], op: &dyn Operator) -> Result<Outcome> {
        let Self { pairs: Pairs { values, vectors }, errors, diagonal } = self;
        let others: Vec<usize> = (0..values.len())
            .filter(|&i| open.binary_search(&i).is_err() && values[i].abs() > 100.0 * errors[i])
            .collect();
        let (mut small, mut large) = (vectors.pick(open)?, vectors.pick(&others)?);
        let images = op.apply(small.view())?;
        let mut block = product(small.view(), images.view().t())?;
        let quotients = block.diagonal();
        let coupling = product(large.view(), images.view().t())?;
        let below = (0..open.len()).map(|i| (&block.row(i)[..i], quotients[i]));
        if are_uncorrelated(below.chain((0..others.len()).map(|i| (coupling.row(i), values[others[i]]))), &quotients) {
            open.iter().zip(quotients).for_each(|(&i, quotient)| values[i] = quotient);
            return Ok(Outcome::Confirmed);
        }
        let sizes = Vec::from_iter(open.iter().map(|&i| level1::weighted_squares(vectors.row(i), diagonal)));
        let angles = Matrix::from_fn(others.len(), open.len(), |i, j| coupling[(i, j)] / values[others[i]])?;
        let turns_far = |&i: &usize| level1::squared_norm(angles.row(i)) > MAX_TURN * MAX_TURN;
        if let Some(first) = (0..others.len()).find(turns_far) {
            return Ok(Outcome::Entangled(others[first..].to_vec()));
        }
        multiply(Target::of(block.view_mut()), Update::Subtract, coupling.view().t(), angles.view())?;
        block.mirror();
        multiply(Target::of(small.view_mut()), Update::Subtract, angles.view().t(), large.view())?;
        multiply(Target::of(large.view_mut()), Update::Add, angles.view(), small.view())?;
        let inner = direct::solve(&block)?;
        let small = product(inner.vectors.view(), small.view())?;
        let (mut turn, mut leak) = (0.0f64, 0.0);
        for (from, &i) in others.iter().enumerate() {
            vectors.row_mut(i).copy_from_slice(large.row(from));
            let angle = level1::largest(angles.row(from));
            (turn, leak) = (turn.max(angle), leak + angle * angle * errors[i]);
        }
        for (from, &i) in open.iter().enumerate() {
            vectors.row_mut(i).copy_from_slice(small.row(from));
            values[i] = inner.values[from];
        }
        let mean = |i: usize, all: &[f64]| inner.vectors.row(i).iter().zip(all).map(|(c, x)| c * c * x.abs()).sum();
        let sources = (0..open.len()).map(|i| [mean(i, &sizes), mean(i, &quotients)]).collect();
        Ok(Outcome::Solved(Level { turn, leak, sources }))
    }
}

/// Whether all correlations together stay under [`UNCORRELATED`].
///
/// Each of the `rows` has a vector's covariances with those of these `variances`, and its own variance.
fn are_uncorrelated<'a>(rows: impl Iterator<Item = (&'a [f64], f64)>, variances: &[f64]) -> bool {
    let inverses = Vec::from_iter(variances.iter().map(|variance| 1.0 / variance));
    // The squares of the covariances must not underflow.
    variances.iter().all(|&variance| variance > 1.0 / SAFE_DEVIATION)
        && rows.map(|(row, own)| level1::weighted_squares(row, &inverses) / own.abs()).sum::<f64>()
            <= UNCORRELATED.powi(2)
}
