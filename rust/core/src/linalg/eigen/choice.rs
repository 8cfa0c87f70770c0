//! The choice of a route and a solver, from the estimates in [`crate::runtime::cost`].
//!
//! A fit may iterate on the rows, form their matrix and iterate on that, or solve the matrix directly. A [`Plan`] lists
//! the iterations that promise to be quicker, each with the cost of the route that follows if it is given up.

use super::direct;
use super::iterative::forecast::{Fallback, Stopped};
use super::iterative::operator::Operator;
use super::iterative::{Iteration, Method};
use crate::Result;
use crate::linalg::tolerances::{FINE_TOLERANCE, Precision, SINGLE_TOLERANCE, TOLERANCE};
use crate::runtime::cost::{flat_steps, matrix_nanos, step_nanos, tridiagonal_nanos, usual_steps};
use crate::runtime::memory;

/// Up to this size `auto` gives the whole spectrum of dense data.
pub const ALWAYS_DIRECT: usize = 200;
/// Up to this size Jacobi is the faster direct solver.
const JACOBI_SIZE: usize = 4;
/// The same with a matrix in each SIMD lane.
pub const LANE_JACOBI_SIZE: usize = 3;
/// Above this size, Jacobi in lanes takes longer on a graded matrix than a fit of its own.
pub const LANE_GRADED_SIZE: usize = 40;
/// With so few columns their covariance is cheap, however few the rows.
const ALWAYS_TALL: usize = 24;
/// Up to this size and this time for a product, the steps to [`FINE_TOLERANCE`] take about a millisecond.
const FINE_SIZE: usize = 400;
const FINE_NANOS: f64 = 300e3;

/// Whether rows Z are decomposed by way of Z Zᵀ instead of Zᵀ Z.
pub fn is_wide(rows: usize, cols: usize) -> bool {
    cols > rows.max(ALWAYS_TALL)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Solver {
    Auto,
    Jacobi,
    Eigh,
    Power,
    Krylov,
}

impl Solver {
    pub const ALL: [Self; 5] = [Self::Auto, Self::Jacobi, Self::Eigh, Self::Power, Self::Krylov];

    pub fn name(self) -> &'static str {
        ["auto", "jacobi", "eigh", "power", "krylov"][self as usize]
    }

    pub fn is_iterative(self) -> bool {
        matches!(self, Self::Power | Self::Krylov)
    }

    /// The solver that runs if the plan is to iterate.
    pub fn iterative(self) -> Self {
        if self == Self::Power { self } else { Self::Krylov }
    }

    /// How that solver iterates on an `operator` of data that was stored in `precision`.
    pub fn iteration(self, operator: &dyn Operator, precision: Precision, seed: u64, fallback: Fallback) -> Iteration {
        let tolerance = match precision {
            Precision::Single => SINGLE_TOLERANCE,
            Precision::Double if operator.size() <= FINE_SIZE && operator.nanos(2) <= FINE_NANOS => FINE_TOLERANCE,
            Precision::Double => TOLERANCE,
        };
        Iteration {
            method: if self == Self::Power { Method::Power } else { Method::Lanczos },
            tolerance,
            seed,
            fallback,
        }
    }

    /// The direct solver for a matrix of this size.
    pub fn direct(self, size: usize) -> Self {
        match self {
            Self::Auto if size <= JACOBI_SIZE => Self::Jacobi,
            Self::Jacobi => Self::Jacobi,
            _ => Self::Eigh,
        }
    }
}

/// The nanoseconds that it takes to work with some rows.
#[derive(Debug, Clone, Copy)]
pub struct Costs {
    /// To form the matrix.
    pub matrix: f64,
    /// To multiply with the rows: for the pass, and for each vector.
    pub pass: f64,
    pub vector: f64,
    pub sparse: bool,
}

impl Costs {
    pub fn apply(&self, count: usize) -> f64 {
        self.pass + count as f64 * self.vector
    }
}

/// The iterations to try before the direct solver, each with the route that follows it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Plan {
    pub on_rows: Option<Fallback>,
    pub on_matrix: Option<Fallback>,
}

impl Plan {
    /// What is left once the iteration on the rows has been given up.
    pub fn after(self, stopped: Stopped) -> Self {
        Self { on_rows: None, on_matrix: self.on_matrix.filter(|_| stopped == Stopped::ForIteration) }
    }
}

/// Plans for `count` eigenvectors, or all, of a matrix of this `size`, for data of `cols` columns.
///
/// `costs` is `None` if there is only the matrix. A plan that cannot fit in memory is refused.
pub fn plan(solver: Solver, size: usize, cols: usize, count: Option<usize>, costs: Option<Costs>) -> Result<Plan> {
    let wanted = count.unwrap_or(size).min(size);
    let bytes = |rows: usize, cols: usize| 8.0 * rows as f64 * cols as f64;
    let result = 2.0 * bytes(count.unwrap_or(size).min(cols), cols);
    let direct_bytes = result + bytes(size, size) * if direct::is_few(wanted, size) { 3.0 } else { 7.0 };
    let basis = basis_size(wanted, block_width(wanted)).min(size);
    let iteration_bytes = result + 2.0 * bytes(basis, size) + 6.0 * bytes(basis, basis);
    let advice = || match count {
        None => "Ask for the leading components only, with an int such as n_components=10.".into(),
        Some(_) if solver == Solver::Jacobi || solver == Solver::Eigh => {
            "Use solver=\"auto\", or fewer components.".into()
        }
        Some(count) => format!("Ask for fewer components than n_components={count}."),
    };
    let may_iterate =
        solver == Solver::Auto && count.is_some() && (size > ALWAYS_DIRECT || costs.is_some_and(|c| c.sparse));
    if !may_iterate && !solver.is_iterative() {
        return memory::ensure(direct_bytes, advice).map(|()| Plan::default());
    }
    memory::ensure(iteration_bytes.min(direct_bytes), advice)?;
    let direct = if may_iterate && memory::fits(direct_bytes) { direct_nanos(size, wanted) } else { f64::INFINITY };
    let on_matrix = fastest_block(|width| matrix_nanos(size, width), size, wanted).1;
    let mut plan = Plan { on_rows: None, on_matrix: (on_matrix < direct).then_some(Fallback::direct(direct)) };
    if let Some(costs) = costs {
        let (width, on_rows) = fastest_block(|width| costs.apply(width), size, wanted);
        let fits = memory::fits(iteration_bytes + 2.0 * bytes(size, size));
        if !fits || on_rows < costs.matrix + direct.min(on_matrix) {
            let step = on_matrix / usual_steps(wanted, width);
            plan.on_rows = Some(if may_iterate && fits {
                Fallback { start: costs.matrix, step, direct, is_trial: false }
            } else {
                Fallback::NONE
            });
        }
    }
    Ok(plan)
}

/// The time of the tridiagonal solver for `count` vectors.
pub fn direct_nanos(size: usize, count: usize) -> f64 {
    tridiagonal_nanos(size, direct::is_few(count, size).then_some(count))
}

/// Vectors in the widest block that Lanczos starts with.
pub fn block_width(count: usize) -> usize {
    (count / 8).next_multiple_of(8).clamp(8, 48)
}

/// The fastest block for a product that takes `apply`, and the time of Lanczos on a spectrum that falls as a power law.
///
/// A narrow block needs more steps, but cheaper ones, and a smaller basis.
pub fn fastest_block(apply: impl Fn(usize) -> f64, size: usize, count: usize) -> (usize, f64) {
    let timed = |width: usize| {
        let (steps, basis) = (usual_steps(count, width), basis_size(count, width).min(size));
        (width, steps * step_nanos(apply(width), width, basis / 2, size) + 3.0 * direct_nanos(basis, basis))
    };
    [4, 2]
        .map(timed)
        .into_iter()
        .fold(timed(block_width(count)), |best, other| if other.1 < best.1 { other } else { best })
}

/// The size at which a Lanczos basis restarts.
pub fn basis_size(count: usize, width: usize) -> usize {
    2 * count + 14 * width.max(4)
}

/// The fallback for a trial on a `part` of the `whole` rows, or `None` if iterating wins even on a flat spectrum.
pub fn trial_fallback(fallback: Fallback, [whole, part]: [Costs; 2], size: usize, count: usize) -> Option<Fallback> {
    let width = fastest_block(|width| whole.apply(width), size, count).0;
    let step = |costs: Costs| step_nanos(costs.apply(width), width, count, size);
    fallback.on_trial(step(whole), step(part), flat_steps(size, count, width))
}
