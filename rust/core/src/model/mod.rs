//! A fitted model.

pub(crate) mod columns;
mod finish;
mod options;
pub mod project;
pub mod select;
pub mod standardization;

use std::borrow::Cow;

use libm::{ilogb, scalbn};

pub use self::finish::Solution;
pub use self::options::{Keep, Options, Scale};
pub use self::standardization::{PLAIN_EXPONENT, Standardization};
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::ColumnMap;
use crate::runtime::error::require;

/// An eigenvalue above these shares of the largest is reported even if the rounding of the data could explain it.
pub const ALWAYS_KEPT: [f64; 2] = [1e-6, 1e-16];

/// How a model sees a row: Z = (X - reference - remainder) / scale / 2^exponent.
///
/// The exponent is 0 unless squares of the data would leave the range of `f64`.
#[derive(Debug, Clone)]
pub struct Frame {
    pub reference: Vec<f64>,
    pub remainder: Vec<f64>,
    pub scale: Vec<f64>,
    pub exponent: i32,
}

impl Frame {
    /// The map from column `j` of X to Z.
    #[inline]
    pub fn column(&self, j: usize) -> ColumnMap {
        Self::map(self.reference[j], self.remainder[j], self.scale[j], self.exponent)
    }

    /// The map of a column with these parts of a frame.
    #[inline]
    pub fn map(reference: f64, remainder: f64, scale: f64, exponent: i32) -> ColumnMap {
        if exponent == 0 && (1e-250..1e250).contains(&scale) {
            return ColumnMap { reference, remainder, factor: 1.0, inverse_scale: 1.0 / scale };
        }
        // Huge cells shrink before the subtraction. Tiny ones are subtracted exactly, and grow after it.
        let power = -ilogb(scale) - exponent;
        let early = if power < 0 { power.max(-1000) } else { (power - 900).clamp(0, ColumnMap::headroom(reference)) };
        let inverse_scale = scalbn(1.0 / scalbn(scale, -ilogb(scale)), power - early).min(f64::MAX);
        ColumnMap { reference, remainder, factor: scalbn(1.0, early), inverse_scale }
    }

    /// Whether `f32` has the range for Z, if `variance` is the largest of its variances.
    pub fn suits_single(&self, variance: f64) -> bool {
        let moderate = |x: f64| (1e-12..1e12).contains(&x);
        let columns =
            self.scale.iter().zip(&self.reference).all(|(&scale, reference)| moderate(scale) && reference.abs() < 1e24);
        self.exponent == 0 && moderate(variance.sqrt()) && columns
    }
}

/// How many rows a model has seen, and how.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub count: f64,
    /// See [`crate::moments::Tally::effective_size`].
    pub effective_size: f64,
    /// How many eigenvalues can be above 0: min(n - 1, p), or min(n, p) without centring.
    pub dimensions: usize,
    pub ddof: f64,
    pub centered: bool,
    /// Whether the columns were divided by their standard deviations.
    pub standardized: bool,
}

/// Principal components. All variances are those of the frame's Z.
#[derive(Debug)]
pub struct Model {
    pub frame: Frame,
    pub sample: Sample,
    pub eigenvalues: Vec<f64>,
    /// Orthonormal rows.
    pub components: Matrix,
    /// Every eigenvalue, if the solver found them.
    pub spectrum: Option<Vec<f64>>,
    /// The diagonal of the matrix that was decomposed.
    pub variances: Vec<f64>,
    pub total_variance: f64,
    pub residual_variance: f64,
    pub solver: Cow<'static, str>,
}

impl Model {
    /// Checks that the parts of a model from elsewhere fit together.
    pub fn check(&self) -> Result<()> {
        let ((kept, cols), frame) = (self.components.view().shape(), &self.frame);
        let columns =
            [&frame.reference, &frame.remainder, &frame.scale, &self.variances].iter().all(|part| part.len() == cols);
        let spectrum = self.spectrum.as_ref().is_none_or(|all| all.len() == self.sample.dimensions.max(kept));
        let sizes = (1..=cols).contains(&kept)
            && (1..=cols).contains(&self.sample.dimensions)
            && self.eigenvalues.len() == kept;
        require!(columns && spectrum && sizes, "The shapes of the model's arrays do not agree.");
        require!(
            frame.exponent.abs() <= 1000 && !frame.scale.iter().any(|&scale| scale <= 0.0),
            "The model's scale is not valid."
        );
        Ok(())
    }

    /// The eigenvalues in the units of the scaled data, where they may overflow or underflow.
    pub fn true_eigenvalues(&self) -> Vec<f64> {
        self.eigenvalues.iter().map(|&value| scalbn(value, 2 * self.frame.exponent)).collect()
    }
}
