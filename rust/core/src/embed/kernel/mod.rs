//! Kernel PCA (Schölkopf, Smola and Müller, 1998).
//!
//! [`space`] moves and scales the rows, and settles γ. The axes then come from the whole kernel matrix, from a few
//! [`landmarks`], or for a linear kernel from an ordinary PCA. Each way gives a [`Map`] of the same form: a row's scores
//! are its kernel with some centres, times coefficients, less offsets.

pub mod landmarks;
pub mod space;

use self::space::{Request, Space};
use super::blocks::Source;
use super::spectral::{self, Axes, center};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::table::Table;
use crate::kernel::distance::kernels::Points;
use crate::kernel::gemm::driver::product;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::simd::prefetch::Prefetch;
use crate::model::{Keep, Options};
use crate::moments::Weighting;
use crate::pca::dense;
use crate::runtime::error::require;
use crate::runtime::{partition, pool};
use crate::{Progress, Result};

/// The side of the blocks in which rows meet centres or landmarks. They stay in the second cache.
const SIDE: usize = 128;

pub struct Fit {
    pub space: Space,
    /// Points of that space, as rows.
    pub centers: Matrix,
    pub axes: Axes,
    /// The trace of what the landmarks leave of the kernel matrix. No eigenvalue is too small by more than this.
    pub shortfall: f64,
}

/// The first `count` axes of the rows of `table`, from up to this many `landmarks` if they are given.
///
/// `progress` is told of every pass over the kernel matrix, or of every landmark.
pub fn fit(
    table: Table,
    request: &Request,
    count: usize,
    landmarks: Option<usize>,
    seed: u64,
    progress: Progress,
) -> Result<Fit> {
    let (space, rows) = Space::fit(table, request)?;
    let (centers, axes, shortfall) = if space.family.is_linear() {
        let mut axes = principal_axes(rows.view(), count, seed)?.oriented();
        (std::mem::replace(&mut axes.coefficients, Matrix::identity(count)?), axes, 0.0)
    } else if let Some(most) = landmarks {
        landmarks::fit(&rows, &space, count, most, seed, progress)?
    } else {
        let axes = spectral::solve(Source::Kernel(space.kernel(), &space.points(rows.view())?), count, seed, progress)?;
        (rows, axes, 0.0)
    };
    Ok(Fit { space, centers, axes, shortfall })
}

/// The axes of an ordinary PCA of `features`, whose components are the coefficients. Those beyond its rank are 0.
fn principal_axes(features: View, count: usize, seed: u64) -> Result<Axes> {
    let (rows, cols) = features.shape();
    let options = Options { keep: Keep::Count(count.min(cols).min(rows - 1)), seed, ..Options::default() };
    let model = dense::fit(&Table::of(features), Weighting::default(), &options)?;
    let squares = |variance: f64| libm::scalbn(variance * (rows - 1) as f64, 2 * model.frame.exponent);
    let (mut eigenvalues, mut coefficients) = (vec![0.0; count], Matrix::zeros(count, cols)?);
    for (axis, &variance) in model.eigenvalues.iter().enumerate().filter(|(_, variance)| **variance > 0.0) {
        eigenvalues[axis] = squares(variance);
        coefficients.row_mut(axis).copy_from_slice(model.components.row(axis));
    }
    let mut coordinates = product(coefficients.view(), features.t())?;
    let offsets = (0..count).map(|axis| level1::sum(coordinates.row(axis)) / rows as f64).collect();
    (0..count).for_each(|axis| center(coordinates.row_mut(axis)));
    Ok(Axes { eigenvalues, trace: squares(model.total_variance), coordinates, coefficients, offsets })
}

/// A fit, packed for scoring.
pub struct Map {
    space: Space,
    centers: Points,
    /// A row for each centre.
    coefficients: Matrix,
    offsets: Vec<f64>,
}

impl Map {
    /// `centers` and `coefficients` have a row for each centre.
    pub fn new(space: Space, centers: View, coefficients: Matrix, offsets: Vec<f64>) -> Result<Self> {
        let ((count, cols), frame) = (centers.shape(), &space.frame);
        let widths = [frame.reference.len(), frame.remainder.len(), frame.scale.len(), space.origin.len()];
        let agree = widths == [cols; 4] && coefficients.view().shape() == (count, offsets.len());
        require!(agree && count.min(cols).min(offsets.len()) > 0, "The shapes of a kernel's arrays do not agree.");
        Ok(Self { centers: space.points(centers)?, space, coefficients, offsets })
    }

    /// The numbers of centres, columns and axes.
    pub fn shape(&self) -> [usize; 3] {
        [self.centers.count(), self.centers.dimensions(), self.offsets.len()]
    }

    /// Writes the scores of the rows of `table`, in the units of the space.
    pub fn project(&self, table: Table, out: ViewMut) -> Result<()> {
        let ([centers, cols, axes], rows) = (self.shape(), table.shape().0);
        require!(table.shape().1 == cols, "Expected rows of {cols} columns.");
        table.check_finite(|_| true)?;
        let (kernel, nanos) = (self.space.kernel(), rows as f64 * centers as f64 * self.centers.entry_nanos());
        let room = || Matrix::zeros(rows.min(SIDE), SIDE);
        pool::for_each_with(partition::cut(rows, SIDE).zip(out.blocks(SIDE)), nanos, room, |room, (part, mut out)| {
            let (points, height) = (self.space.points(self.space.place(table.rows(part.clone()))?.view())?, part.len());
            let mut scores = Matrix::from_fn(height, axes, |_, axis| -self.offsets[axis])?;
            for band in partition::cut(centers, SIDE) {
                pool::checkpoint()?;
                let mut block = room.view_mut().rows(0..height).cols(0..band.len());
                kernel.fill(block.reborrow(), (&points, 0..height), (&self.centers, band.clone()));
                let (a, b) = (Operand::of(block.view().t()), Operand::of(self.coefficients.view().rows(band)));
                Target::of(scores.view_padded()).update(Update::Add, a, b, &mut Prefetch::default());
            }
            out.assign(scores.view());
            Ok(())
        })
    }
}
