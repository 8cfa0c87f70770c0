//! The loss of ICA as a problem for L-BFGS, with the steps W ← exp(D) W (Ablin, Cardoso and Gramfort, 2018).
//!
//! Each source has a sign s, which is +1 for heavy tails and -1 for light ones. If W is orthogonal the loss is
//! Σ s mean(log cosh y), and D is skew. If not, it is that of extended Infomax (Lee, Girolami and Sejnowski, 1999):
//! Σ (mean(y²) / 2 + s mean(log cosh y)) - log |det W|.
//!
//! The preconditioner keeps the entries of the Hessian that couple D_ij with itself and with D_ji. They depend on
//! mean((1 - t_i²) y_j²), which for independent sources is a product of two means.

use super::statistics::{Statistics, slopes_by_squares};
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::latent::square::exponential;
use crate::linalg::lbfgs::{Problem, Value};
use crate::runtime::memory;

/// The least curvature that the preconditioner assumes. Two normal sources have none.
const LEAST_CURVATURE: f64 = 0.01;
/// A bound on the rounding of each source's part of the loss, which is a mean of terms of about size 1.
const SOURCE_ROUNDING: f64 = 64.0 * f64::EPSILON;

/// An unmixing matrix, and what the rows say of it.
pub struct Point {
    pub unmixing: Matrix,
    pub statistics: Statistics,
    /// mean(y yᵀ), which is W Wᵀ.
    covariance: Matrix,
    /// log |det W|, less that of the start.
    log_determinant: f64,
}

impl Point {
    pub fn new(rows: View, unmixing: Matrix) -> Result<Self> {
        let (statistics, covariance) =
            (Statistics::of(rows, &unmixing)?, product(unmixing.view(), unmixing.view().t())?);
        Ok(Self { unmixing, statistics, covariance, log_determinant: 0.0 })
    }

    pub fn variance(&self, i: usize) -> f64 {
        self.covariance[(i, i)]
    }

    pub fn kappa(&self, i: usize) -> f64 {
        self.statistics.kappa(i, self.variance(i))
    }
}

pub struct Picard<'a> {
    pub rows: View<'a>,
    pub orthogonal: bool,
    pub signs: Vec<f64>,
    /// The sources that are no longer turned among each other.
    pub held: Vec<bool>,
    /// The covariance of 1 - t_i² with y_j², as it was last measured.
    pub dependence: Matrix,
}

impl Picard<'_> {
    /// The loss and its gradient under the present signs.
    pub fn value(&self, point: &Point) -> Result<Value> {
        let (size, signed) = (self.signs.len(), |i: usize, j: usize| self.signs[i] * point.statistics.cross[(i, j)]);
        let mut loss: f64 = (0..size).map(|i| self.signs[i] * point.statistics.log_cosh(i)).sum();
        if !self.orthogonal {
            loss += (0..size).map(|i| point.variance(i) / 2.0).sum::<f64>() - point.log_determinant;
        }
        let entry = |i: usize, j: usize| match self.orthogonal {
            true => (signed(i, j) - signed(j, i)) / 2.0,
            false => point.covariance[(i, j)] + signed(i, j) - f64::from(u8::from(i == j)),
        };
        let mut gradient = memory::collect((0..size * size).map(|index| entry(index / size, index % size)))?;
        self.hold(&mut gradient);
        Ok(Value { loss, rounding: SOURCE_ROUNDING * size as f64, gradient })
    }

    /// Measures [`Self::dependence`]. The sources of real data tend to be large together, which flattens the loss.
    pub fn measure_dependence(&mut self, at: &Point) -> Result<()> {
        let (size, means) = (self.signs.len(), slopes_by_squares(self.rows, &at.unmixing)?);
        self.dependence = Matrix::from_fn(size, size, |i, j| means[(i, j)] - at.statistics.slope(i) * at.variance(j))?;
        Ok(())
    }

    /// s_i mean((1 - t_i²) y_j²).
    fn curvature(&self, at: &Point, i: usize, j: usize) -> f64 {
        self.signs[i] * (at.statistics.slope(i) * at.variance(j) + self.dependence[(i, j)])
    }

    /// Takes from a step or a gradient what would turn two held sources.
    fn hold(&self, matrix: &mut [f64]) {
        let size = self.held.len();
        for i in (0..size).filter(|&i| self.held[i]) {
            for j in (0..i).filter(|&j| self.held[j]) {
                let mean = (matrix[i * size + j] + matrix[j * size + i]) / 2.0;
                (matrix[i * size + j], matrix[j * size + i]) = (mean, mean);
            }
        }
    }

    /// The Hessian of Infomax couples only D_ij with D_ji, by the block [[h_ij, 1], [1, h_ji]].
    fn solve_blocks(&self, at: &Point, matrix: &mut [f64]) {
        let (size, statistics) = (self.signs.len(), &at.statistics);
        let curvature = |i: usize, j: usize| at.variance(j) + self.curvature(at, i, j);
        for i in 0..size {
            for j in 0..i {
                let (a, b, x, y) = (curvature(i, j), curvature(j, i), matrix[i * size + j], matrix[j * size + i]);
                let least = (a + b - ((a - b) * (a - b) + 4.0).sqrt()) / 2.0;
                let [a, b] = [a, b].map(|entry| entry + (LEAST_CURVATURE - least).max(0.0));
                let determinant = a * b - 1.0;
                (matrix[i * size + j], matrix[j * size + i]) = ((b * x - y) / determinant, (a * y - x) / determinant);
            }
            matrix[i * size + i] /=
                1.0 + at.variance(i) + self.signs[i] * (at.variance(i) - statistics.weighted_square(i));
        }
    }
}

impl Problem for Picard<'_> {
    type Point = Point;

    fn advance(&mut self, from: &Point, step: &[f64]) -> Result<(Point, Value)> {
        let size = self.signs.len();
        let unmixing = product(exponential(View::new(step, size, size, size))?.view(), from.unmixing.view())?;
        let log_determinant = from.log_determinant + step.iter().step_by(size + 1).sum::<f64>();
        let point = Point { log_determinant, ..Point::new(self.rows, unmixing)? };
        let value = self.value(&point)?;
        Ok((point, value))
    }

    fn precondition(&self, at: &Point, matrix: &mut [f64]) -> Result<()> {
        if self.orthogonal {
            let size = self.signs.len();
            let half =
                |i: usize, j: usize| (self.curvature(at, i, j) - self.signs[i] * at.statistics.cross[(i, i)]) / 2.0;
            for (i, row) in matrix.chunks_exact_mut(size).enumerate() {
                row.iter_mut().enumerate().for_each(|(j, x)| *x /= (half(i, j) + half(j, i)).max(LEAST_CURVATURE));
            }
        } else {
            self.solve_blocks(at, matrix);
        }
        self.hold(matrix);
        Ok(())
    }
}
