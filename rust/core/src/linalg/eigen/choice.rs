//! The cost model behind `solver="auto"`. Times are nanoseconds on one core, whatever the number of threads, so that
//! the route, and with it every bit of the result, depends on the problem alone.

use super::direct;
use super::iterative::forecast::{Rival, Stopped};
use super::iterative::operator::matrix_nanos;
use crate::Result;
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::memory;

/// Up to this size `auto` gives the whole spectrum of dense data.
pub const ALWAYS_DIRECT: usize = 200;
/// Up to this size Jacobi is the faster direct solver.
const JACOBI_SIZE: usize = 4;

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

    /// The direct solver for a matrix of this size.
    pub fn direct(self, size: usize) -> Self {
        match self {
            Self::Auto if size <= JACOBI_SIZE => Self::Jacobi,
            Self::Jacobi => Self::Jacobi,
            _ => Self::Eigh,
        }
    }
}

/// What it takes to work with some data.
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
    pub on_rows: Option<Rival>,
    pub on_matrix: Option<Rival>,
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
    let mut plan = Plan { on_rows: None, on_matrix: (on_matrix < direct).then_some(Rival::direct(direct)) };
    if let Some(costs) = costs {
        let (width, on_rows) = fastest_block(|width| costs.apply(width), size, wanted);
        let fits = memory::fits(iteration_bytes + 2.0 * bytes(size, size));
        if !fits || on_rows < costs.matrix + direct.min(on_matrix) {
            let step = on_matrix / usual_steps(wanted, width);
            plan.on_rows = Some(if may_iterate && fits {
                Rival { start: costs.matrix, step, direct, is_trial: false }
            } else {
                Rival::NONE
            });
        }
    }
    Ok(plan)
}

/// The time of the tridiagonal solver for `count` vectors.
pub fn direct_nanos(size: usize, count: usize) -> f64 {
    let (n, k) = (size as f64, count as f64);
    let vectors = if direct::is_few(count, size) { 0.06 * k * n * (n + 8.0 * k) } else { 0.13 * n * n * n };
    0.08 * n * n * n + 20.0 * n * n + vectors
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

/// The time of a Lanczos step, of which the product takes `apply`, on a basis of `rows` by `cols`.
pub fn step_nanos(apply: f64, width: usize, rows: usize, cols: usize) -> f64 {
    apply + 2.0 * (rows + 8 * width) as f64 * cols as f64 * (0.3 + width as f64 * FMA_NANOS) + 10e3
}

/// The rival of a trial on a part of some rows, given the costs of both, unless the rows are too cheap for one.
pub fn trial_rival(rival: Rival, [whole, part]: [Costs; 2], size: usize, count: usize) -> Option<Rival> {
    let width = fastest_block(|width| whole.apply(width), size, count).0;
    let step = |costs: Costs| step_nanos(costs.apply(width), width, count, size);
    rival.on_trial(step(whole), step(part), flat_steps(size, count, width))
}

/// The steps that Lanczos takes on the covariance of pure noise, fitted to sizes of 300 to 3,000.
pub fn flat_steps(size: usize, count: usize, width: usize) -> f64 {
    let (size, count, width) = (size as f64, count as f64, width as f64);
    libm::cbrt(size) * (8.0 * libm::pow(width, -0.4) + libm::pow(count, 0.8) / width)
}

fn usual_steps(count: usize, width: usize) -> f64 {
    7.0 + 3.2 * count as f64 / width as f64
}
