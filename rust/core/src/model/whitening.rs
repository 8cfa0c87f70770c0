//! Whitening divides each score by its deviation, except along directions that are dead.
//!
//! Embeddings often have a few dimensions whose values are 1e-8 or 1e-33 beside others of 0.05. Their variance is real,
//! but it is below the rounding of the arithmetic that made the row, so the least change to a new row would swamp all
//! other whitened scores. Such a direction is told from a column in small units by the *typical* column, not by the
//! largest: ordinary columns stay alive beside a few that are 1e16 times their size.

use crate::kernel::blas::level1;
use crate::linalg::tolerances::Precision;

/// Among fewer columns none is typical, and a small one is taken to have its own unit.
pub const FEWEST_COLUMNS: usize = 16;
/// A variance below this share of the total is dead among any columns. Nanoseconds beside millimetres reach only 1e-40.
const ALWAYS_DEAD: f64 = 1e-48;

/// The variance up to which a direction is dead, among columns with these `variances`.
///
/// It is the square of the rounding of a row's length, were every column as large as three quarters of them are.
pub fn floor(variances: &[f64], precision: Precision) -> f64 {
    let mut varying: Vec<f64> = variances.iter().copied().filter(|&variance| variance > 0.0).collect();
    let count = varying.len();
    let typical = if count < FEWEST_COLUMNS { 0.0 } else { level1::order_statistic(&mut varying, count / 4) };
    (precision.epsilon().powi(2) * count as f64 * typical).max(ALWAYS_DEAD * level1::sum(variances))
}

/// Whether any of these `eigenvalues` may be dead. No [`floor`] exceeds 4/3 of ε² times the `trace`.
pub fn may_be_dead(eigenvalues: &[f64], trace: f64, precision: Precision) -> bool {
    let highest_floor = 2.0 * precision.epsilon().powi(2) * trace;
    eigenvalues.iter().any(|&value| value > 0.0 && value <= highest_floor)
}
