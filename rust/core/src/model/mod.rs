//! A fitted model, and the steps on either side of an eigensolver.
//!
//! - `options` holds what a fit is asked for, and [`select`] the rules for how many components to keep.
//! - [`standardization`] turns moments into the frame in which rows are seen, by the loops of `columns`.
//! - `finish` turns eigenpairs into a [`Model`].
//! - [`project`] applies a model to rows, and [`whitening`] says which directions have no whitened score.
//!
//! The folder may import `moments` and the layers below that.

pub(crate) mod columns;
mod finish;
mod options;
pub mod project;
pub mod select;
pub mod standardization;
pub mod whitening;

use std::borrow::Cow;

use libm::{ilogb, scalbn};

pub use self::finish::{Dropped, Solution};
pub use self::options::{Keep, Options, Scale};
pub use self::standardization::Standardization;
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::ColumnMap;
use crate::runtime::error::require;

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
        // The power of two is applied in two parts. Huge cells are scaled down before the mean is subtracted, lest the
        // difference overflow. Tiny ones are subtracted exactly, and scaled up mostly afterwards.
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
    /// Whether the columns were divided by their standard deviations, and not weighted after that.
    pub standardized: bool,
    /// Whether the rows had masses or counts.
    pub weighted: bool,
}

/// What a model estimates, and with that which statistics hold for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The eigenpairs of the covariance of complete rows, or of a matrix that was given.
    Ordinary,
    /// Those of a weighted sum over pairs of rows. Its terms are dependent, so it has no effective size.
    Pairwise,
    /// Those of the expected covariance of rows with gaps.
    Gaps,
    /// Those of the expected covariance of rows from which the errors of their cells have been taken out.
    CellWeights,
    /// Weighted least-squares components, the eigenvectors of no matrix. Only files of format version 1 hold them.
    Deflated,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Ordinary, Self::Pairwise, Self::Gaps, Self::CellWeights, Self::Deflated];

    pub fn name(self) -> &'static str {
        ["ordinary", "pairwise", "gaps", "cell_weights", "deflated"][self as usize]
    }
}

/// The whole spectrum as far as an iteration for its first few values has revealed it.
#[derive(Debug, Clone)]
pub struct Estimate {
    /// Every eigenvalue that can be above 0, descending. They sum to about the trace.
    pub spectrum: Vec<f64>,
    /// How many leading values are computed. The others are estimated.
    pub known: usize,
    /// An upper bound on those others.
    pub ceiling: f64,
}

/// Principal components. All variances are those of the frame's Z.
///
/// A new field is set in [`Model::finish`], copied in [`Model::try_clone`], and passed to and from Python in the
/// bindings' `model.rs`. Everything else builds on a finished model.
#[derive(Debug)]
pub struct Model {
    pub kind: Kind,
    pub frame: Frame,
    pub sample: Sample,
    pub eigenvalues: Vec<f64>,
    /// Orthonormal rows.
    pub components: Matrix,
    /// Every eigenvalue, if the solver found them.
    pub spectrum: Option<Vec<f64>>,
    /// What stands in for `spectrum` after Lanczos iteration.
    pub estimate: Option<Estimate>,
    /// The diagonal of the matrix that was decomposed.
    pub variances: Vec<f64>,
    pub total_variance: f64,
    pub residual_variance: f64,
    /// An eigenvalue up to this whitens to 0. See [`whitening::floor`].
    pub whitening_floor: f64,
    pub solver: Cow<'static, str>,
}

impl Model {
    /// A copy, unless there is no memory for the components.
    pub fn try_clone(&self) -> Result<Self> {
        let (kept, cols) = self.components.view().shape();
        // Beside the components, a model has four vectors over the columns.
        crate::runtime::memory::ensure(8.0 * (kept + 4) as f64 * cols as f64, || "Keep fewer components.".into())?;
        Ok(Self {
            frame: self.frame.clone(),
            eigenvalues: self.eigenvalues.clone(),
            components: Matrix::of(self.components.view())?,
            spectrum: self.spectrum.clone(),
            estimate: self.estimate.clone(),
            variances: self.variances.clone(),
            solver: self.solver.clone(),
            ..*self
        })
    }

    /// Checks that the parts of a model from elsewhere fit together.
    pub fn check(&self) -> Result<()> {
        let ((kept, cols), frame) = (self.components.view().shape(), &self.frame);
        let columns =
            [&frame.reference, &frame.remainder, &frame.scale, &self.variances].iter().all(|part| part.len() == cols);
        let spectrum = self.spectrum.as_ref().is_none_or(|all| all.len() == self.sample.dimensions.max(kept));
        let sizes = (1..=cols).contains(&kept)
            && (1..=cols).contains(&self.sample.dimensions)
            && self.eigenvalues.len() == kept;
        let estimate = self.estimate.as_ref().is_none_or(|Estimate { spectrum, known, .. }| {
            spectrum.len() == self.sample.dimensions && (kept.min(spectrum.len())..=spectrum.len()).contains(known)
        });
        require!(columns && spectrum && estimate && sizes, "The shapes of the model's arrays do not agree.");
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
