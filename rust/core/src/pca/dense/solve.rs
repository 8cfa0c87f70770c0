//! Follows a plan from rows or a matrix to eigenpairs that keep the promises of accuracy.

use super::rows::RowOperator;
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::linalg::eigen::Pairs;
use crate::linalg::eigen::choice::{self, Costs, Plan, Solver};
use crate::linalg::eigen::direct::{self, Reduced, jacobi};
use crate::linalg::eigen::iterative::forecast::Fallback;
use crate::linalg::eigen::iterative::operator::{Operator, shares_beside};
use crate::linalg::eigen::iterative::quadrature::Quadrature;
use crate::linalg::eigen::iterative::{self, Outcome};
use crate::linalg::eigen::refine::{self, Bounded};
use crate::linalg::sign::{EXACT_TIE, ITERATED_TIE, SINGLE_TIE};
use crate::linalg::tolerances::{DIRECT_LEVEL, LEVEL, SPANNED};
use crate::model::{Dropped, Keep, Options, Solution, Standardization};
use crate::moments::Precision;

/// One eigenproblem of a fit.
pub struct Request<'a> {
    pub options: &'a Options<'a>,
    pub plan: Plan,
    pub scaling: &'a Standardization,
    /// The rows, if they can be read again.
    pub rows: Option<RowOperator<'a>>,
}

impl Request<'_> {
    /// Iterates on the rows if the plan says so, and otherwise, or if that is too slow, forms their matrix.
    pub fn solve_rows(&self, precision: Precision) -> Result<Solution> {
        let (operator, mut plan) = (self.rows.expect("only a fit of rows comes here"), self.plan);
        if let Some(fallback) = plan.on_rows {
            match self.iterate(&operator, fallback)? {
                Ok(found) => return self.conclude_iteration(&operator, found, Precision::Double),
                Err(stopped) => plan = plan.after(stopped),
            }
        }
        Self { plan, ..*self }.solve_matrix(&operator.rows.matrix(precision)?, precision)
    }

    /// Replaces the `first` solution of wide rows by iterating with Zᵀ Z, whose products keep the columns apart.
    pub fn solve_again(&self, first: Solution, costs: Costs) -> Result<Solution> {
        let (operator, options) = (self.rows.expect("only a fit of rows comes here"), self.options);
        let is_large = costs.sparse || self.scaling.rank_bound() > choice::ALWAYS_DIRECT;
        let may_omit = options.keep.count().is_some() && options.solver == Solver::Auto && is_large;
        let whole = matches!(first.dropped, Some(Dropped::Known(_))) && !may_omit;
        let count = if whole { first.kept.max(self.scaling.sample.dimensions) } else { first.kept };
        choice::plan(Solver::Krylov, operator.size(), operator.size(), Some(count), Some(costs))?;
        let again = Request { options: &Options { keep: Keep::Count(count), ..*options }, ..*self };
        let found = again.iterate(&operator, Fallback::NONE)?.expect("there is no fallback to stop for");
        let solution = again.conclude_iteration(&operator, found, Precision::Double)?;
        if !whole {
            return Ok(solution);
        }
        let (kept, dropped) = (self.kept(&solution.pairs.values), Some(Dropped::Known(Vec::new())));
        Ok(Solution { kept, dropped, residual: None, solver: first.solver, ..solution })
    }

    /// Solves a matrix that was summed in `precision`, and goes back to the rows for what it cannot resolve.
    pub fn solve_matrix(&self, matrix: &Matrix, precision: Precision) -> Result<Solution> {
        let (size, promise) = (matrix.rows(), self.scaling.precision.promise());
        let graded = refine::is_graded(&matrix.diagonal());
        if let Some(fallback) = self.plan.on_matrix
            && let Ok((pairs, quadrature)) = self.iterate(matrix, fallback)?
        {
            let top = pairs.values[0];
            let mut found = Bounded::new(pairs, matrix.diagonal(), direct::error(size, top), precision);
            let count = found.errors.len().min(self.scaling.rank_bound());
            let too_small = graded && found.pairs.values[..count].iter().any(|&value| value < LEVEL * top);
            if self.options.solver.is_iterative() || !(too_small || found.first_doubtful(count, promise).is_some()) {
                // An iteration stops at the rounding of the largest columns. A whole basis can resolve the others.
                if too_small && found.errors.len() == size {
                    found.polish(matrix, precision)?;
                    found.pairs = Pairs { values: found.resolved(), ..found.pairs }.sorted()?;
                }
                return self.conclude_iteration(matrix, (found.pairs, quadrature), precision);
            }
        }

        let solver = self.options.solver.direct(size);
        let mut found = match solver {
            Solver::Jacobi => Bounded::new(jacobi::solve(matrix)?, matrix.diagonal(), 0.0, precision),
            _ => self.solve_tridiagonal(matrix, graded, precision)?,
        };
        let kept = self.kept(&found.resolved());
        if let Some(operator) = self.rows
            && let Some(first) = self.first_doubtful(&found, kept)
        {
            // For many directions, summing the whole matrix again in `f64` is cheaper than measuring them.
            if precision == Precision::Single && 4 * (size - first) > size {
                return self.solve_matrix(&operator.rows.matrix(Precision::Double)?, Precision::Double);
            }
            found.measure(first, kept, &operator)?;
        }
        self.conclude_direct(found, kept, precision)
    }

    /// Adds the residual variance to all eigenvalues, which were `found` from sums in `precision`.
    #[inline]
    pub(super) fn conclude_direct(&self, found: Bounded, kept: usize, precision: Precision) -> Result<Solution> {
        let (size, promise) = (found.errors.len(), self.scaling.precision.promise());
        let (solver, mut values) = (self.options.solver.direct(size), found.resolved());
        let bound = self.scaling.rank_bound().min(size);
        let dropped = kept.min(bound)..bound;
        let is_known =
            found.errors[dropped.clone()].iter().sum::<f64>() <= promise * values[dropped].iter().sum::<f64>();
        let vectors = found.pairs.vectors;
        let rest = values.split_off(vectors.rows());
        let mut pairs = Pairs { values, vectors }.sorted()?;
        pairs.values.iter_mut().skip(bound).for_each(|value| *value = 0.0);
        let residual = match self.rows.filter(|_| !is_known) {
            Some(operator) => measured_residual(&operator, &pairs, kept)?,
            None => None,
        };
        let tie = if precision == Precision::Single { SINGLE_TIE } else { EXACT_TIE };
        Ok(Solution { pairs, kept, dropped: Some(Dropped::Known(rest)), residual, solver: solver.name(), tie })
    }

    /// Finds only the kept vectors if they are few and no eigenvalue needs a second solve.
    fn solve_tridiagonal(&self, matrix: &Matrix, graded: bool, precision: Precision) -> Result<Bounded> {
        let (size, reduced) = (matrix.rows(), Reduced::new(matrix)?);
        let bounded = |pairs: Pairs| {
            let error = direct::error(size, pairs.values[0]);
            Bounded::new(pairs, matrix.diagonal(), error, precision)
        };
        let fewest = match self.options.keep {
            Keep::All => self.scaling.sample.dimensions,
            keep => keep.count().unwrap_or(1),
        };
        if direct::is_few(fewest, size) {
            let values = reduced.values()?;
            let kept = self.kept(&values);
            let spans_levels =
                values[..self.scaling.rank_bound().min(size)].iter().any(|&value| value < DIRECT_LEVEL * values[0]);
            if direct::is_few(kept, size) && !(graded && spans_levels) {
                let found = bounded(Pairs { vectors: reduced.leading(&values[..kept])?.vectors, values });
                if self.rows.is_none() || self.first_doubtful(&found, kept).is_none() {
                    return Ok(found);
                }
            }
        }
        let mut found = bounded(reduced.all()?);
        if graded {
            found.polish(matrix, precision)?;
        }
        Ok(found)
    }

    fn first_doubtful(&self, found: &Bounded, kept: usize) -> Option<usize> {
        found.first_doubtful(kept.min(self.scaling.rank_bound()), self.scaling.precision.promise())
    }

    /// How many components to keep, given all eigenvalues.
    fn kept(&self, values: &[f64]) -> usize {
        self.options.keep.resolve(values, self.scaling.sample.dimensions)
    }

    pub fn iterate(&self, operator: &dyn Operator, fallback: Fallback) -> Result<Outcome<(Pairs, Option<Quadrature>)>> {
        let Options { keep, solver, seed, .. } = *self.options;
        let count = keep.count().unwrap_or(self.scaling.sample.dimensions).min(operator.size());
        iterative::solve_with_quadrature(
            operator,
            count,
            solver.iteration(operator, self.scaling.precision, seed, fallback),
        )
    }

    /// Adds the residual variance to what an iteration has found with `operator`, which was summed in `precision`.
    fn conclude_iteration(
        &self,
        operator: &dyn Operator,
        (mut pairs, mut quadrature): (Pairs, Option<Quadrature>),
        precision: Precision,
    ) -> Result<Solution> {
        let (bound, trace) = (self.scaling.rank_bound(), self.scaling.trace());
        pairs.values.iter_mut().skip(bound).for_each(|value| *value = 0.0);
        let kept = self.kept(&pairs.values);
        let left = trace - pairs.values.iter().take(kept).sum::<f64>();
        let residual = if kept >= bound {
            Some(0.0)
        } else if precision.matrix_error() * trace > self.scaling.precision.promise() * left {
            Some(self.small_residual(&pairs, precision)?)
        } else {
            None
        };
        let left = residual.unwrap_or(left);
        if residual.is_some_and(|residual| self.scaling.is_rounding(residual, &pairs.vectors, pairs.values[0])) {
            quadrature = None;
        } else if quadrature.as_ref().is_some_and(|quadrature| !quadrature.resolves(left / (bound - kept) as f64)) {
            quadrature = iterative::survey(operator, &pairs, self.options.seed)?;
        }
        let solver = self.options.solver.iterative();
        let tie = if self.scaling.precision == Precision::Single { SINGLE_TIE } else { ITERATED_TIE };
        Ok(Solution { pairs, kept, dropped: quadrature.map(Dropped::Estimated), residual, solver: solver.name(), tie })
    }

    /// The variance that `pairs` leave, where it is too small to be taken as the trace less their values.
    ///
    /// If that is because they span some huge columns, the same difference over the other columns does not cancel.
    fn small_residual(&self, pairs: &Pairs, precision: Precision) -> Result<f64> {
        let (variances, mut trace, mut left) = (&self.scaling.variances, 0.0, 0.0);
        if self.rows.is_none_or(|rows| rows.wide.is_none()) {
            for (j, _) in shares_beside(pairs.vectors.view()).iter().enumerate().filter(|&(_, &share)| share > 0.0) {
                let explained = pairs.values.iter().enumerate().map(|(i, value)| value * pairs.vectors[(i, j)].powi(2));
                (trace, left) = (trace + variances[j], left + (variances[j] - explained.sum::<f64>()));
            }
        }
        let error = precision.matrix_error() * trace;
        let measured = match self.rows.filter(|_| error >= self.scaling.precision.promise() * left) {
            Some(operator) => measured_residual(&operator, pairs, pairs.values.len())?,
            None => None,
        };
        Ok(measured.unwrap_or(if left > error { left } else { 0.0 }))
    }
}

/// Measures on the rows what the first `kept` pairs leave. `None` if the rounding of columns that they span hides it.
fn measured_residual(operator: &RowOperator, pairs: &Pairs, kept: usize) -> Result<Option<f64>> {
    let vectors = Matrix::of(pairs.vectors.view().rows(0..kept))?;
    let (residual, noise) = (operator.rows.residual(&vectors)?, operator.noise());
    let is_hidden = || operator.noise_beside(vectors.view()) < SPANNED * noise;
    Ok(if residual > noise { Some(residual) } else { (!is_hidden()).then_some(0.0) })
}
