//! Nyström's approximation K ≈ Fᵀ F by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022).
//!
//! Each landmark is drawn in proportion to the diagonal of K - Fᵀ F. A round proposes many at once, and thins them by
//! rejection to that same distribution, so that F grows by matrix products. K - Fᵀ F is positive semi-definite, so its
//! trace bounds what any eigenvalue lacks. The axes are those of a PCA of the columns of F.

use fastrand::Rng;

use super::space::Space;
use super::{SIDE, principal_axes};
use crate::embed::spectral::Axes;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::distance::kernels::{Kernel, Points};
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::error::require;
use crate::runtime::{memory, partition, pool};
use crate::{Progress, Result};

/// The landmarks that a round proposes.
const PROPOSALS: usize = 64;
/// A point is spanned once this share of its k(x, x) is left. As a pivot it would only magnify rounding.
const SPANNED: f64 = 1e-12;

struct Factor<'a> {
    rows: &'a Matrix,
    space: &'a Space,
    points: Points,
    kernel: Kernel,
    /// Fᵀ: a row for each point, and a column for each landmark. The rows of the landmarks are lower triangular.
    features: Matrix,
    landmarks: Vec<usize>,
    /// The diagonal of K - Fᵀ F.
    residuals: Vec<f64>,
}

/// The landmarks as rows, the axes, and the trace that they leave.
pub fn fit(
    rows: &Matrix,
    space: &Space,
    count: usize,
    most: usize,
    seed: u64,
    progress: Progress,
) -> Result<(Matrix, Axes, f64)> {
    let (size, most) = (rows.rows(), most.min(rows.rows()));
    memory::ensure(8.0 * (size + 4 * most) as f64 * (most + count) as f64, || "Pass fewer landmarks.".into())?;
    let (points, kernel) = (space.points(rows.view())?, space.kernel());
    let residuals = memory::collect((0..size).map(|i| kernel.diagonal(&points, i)))?;
    require!(
        level1::sum(&residuals).is_finite(),
        "The kernel of X is too large for float64. Pass scale=True, or lower gamma, coef0 or degree."
    );
    let mut factor =
        Factor { rows, space, points, kernel, features: Matrix::zeros(size, most)?, landmarks: vec![], residuals };
    let mut random = Rng::with_seed(seed);
    while factor.landmarks.len() < most {
        let Some(proposed) = factor.propose(&mut random)? else { break };
        let (accepted, triangle) = factor.thin(&proposed, &mut random)?;
        factor.extend(&accepted, &triangle)?;
        progress(accepted.len())?;
    }
    let Factor { features, mut landmarks, residuals, .. } = factor;
    if landmarks.is_empty() {
        // The kernel is 0, and so are all scores, whichever point stands for it.
        landmarks.push(0);
    }
    let mut axes = principal_axes(features.view().cols(0..landmarks.len()), count, seed)?;
    // A point's features are L⁻¹ k, where L is the landmarks' triangle. So the components are multiplied by L⁻ᵀ.
    for axis in 0..count {
        let coefficients = axes.coefficients.row_mut(axis);
        for (j, &landmark) in landmarks.iter().enumerate().rev() {
            if coefficients[j] != 0.0 {
                coefficients[j] /= features[(landmark, j)];
                let solved = coefficients[j];
                level1::add_multiple(&mut coefficients[..j], -solved, features.row(landmark));
            }
        }
        axes.offsets[axis] -= kernel.constant() * level1::sum(coefficients);
    }
    let shortfall = level1::sum(&residuals);
    axes.trace += shortfall;
    Ok((rows.pick(&landmarks)?, axes.oriented(), shortfall))
}

impl Factor<'_> {
    /// Points drawn in proportion to their residuals, unless all are spanned.
    fn propose(&self, random: &mut Rng) -> Result<Option<Vec<usize>>> {
        let mut total = 0.0;
        let running = memory::collect(self.residuals.iter().enumerate().map(|(i, &residual)| {
            total += if residual > SPANNED * self.kernel.diagonal(&self.points, i) { residual } else { 0.0 };
            total
        }))?;
        let draw = |_| {
            let mark = random.f64() * total;
            running.partition_point(|&sum| sum <= mark && sum < total)
        };
        Ok((total > 0.0).then(|| (0..PROPOSALS).map(draw).collect()))
    }

    /// The block of K - Fᵀ F between these points, whose features so far are `own`, and some `others`.
    fn residual(&self, down: (&Points, std::ops::Range<usize>), own: View, others: (&Points, View)) -> Result<Matrix> {
        let (height, width) = (down.1.len(), others.0.count());
        let mut block = Matrix::zeros(height, width)?;
        self.kernel.fill(block.view_mut(), down, (others.0, 0..width));
        block.padded_mut().iter_mut().for_each(|x| *x += self.kernel.constant());
        if own.shape().1 > 0 {
            multiply(Target::of(block.view_mut()), Update::Subtract, own, others.1)?;
        }
        Ok(block)
    }

    /// These points, and their features so far as columns.
    fn pick(&self, which: &[usize]) -> Result<(Points, Matrix)> {
        let features = Matrix::from_fn(self.landmarks.len(), which.len(), |j, i| self.features[(which[i], j)])?;
        Ok((self.space.points(self.rows.pick(which)?.view())?, features))
    }

    /// Accepts each proposal by the share of its residual that those before it leave. Also returns the upper Cholesky
    /// factor of the block of the accepted.
    fn thin(&mut self, proposed: &[usize], random: &mut Rng) -> Result<(Vec<usize>, Matrix)> {
        let (points, features) = self.pick(proposed)?;
        let mut block = self.residual((&points, 0..PROPOSALS), features.view().t(), (&points, features.view()))?;
        let (before, mut accepted) = (block.diagonal(), Vec::new());
        for (j, &point) in proposed.iter().enumerate() {
            let (pivot, floor) = (block[(j, j)], SPANNED * self.kernel.diagonal(&points, j));
            if before[j] <= floor {
                // Rounding had hidden that it is spanned. It must not be proposed for ever.
                self.residuals[point] = 0.0;
            }
            let is_wanted = self.landmarks.len() + accepted.len() < self.features.cols();
            if is_wanted && pivot > floor && random.f64() * before[j] < pivot {
                level1::scale(block.row_mut(j), 1.0 / pivot.sqrt());
                let row = block.row(j).to_vec();
                (j + 1..PROPOSALS).for_each(|i| level1::add_multiple(block.row_mut(i), -row[i], &row));
                accepted.push(j);
            }
        }
        let triangle = Matrix::from_fn(accepted.len(), accepted.len(), |i, j| block[(accepted[i], accepted[j])])?;
        Ok((accepted.iter().map(|&j| proposed[j]).collect(), triangle))
    }

    /// Gives every point its features for the new `landmarks`.
    fn extend(&mut self, landmarks: &[usize], triangle: &Matrix) -> Result<()> {
        if landmarks.is_empty() {
            return Ok(());
        }
        let ((points, known), done, size) = (self.pick(landmarks)?, self.landmarks.len(), self.rows.rows());
        let mut features = std::mem::replace(&mut self.features, Matrix::zeros(0, 0)?);
        let mut residuals = std::mem::take(&mut self.residuals);
        let nanos = (size * landmarks.len()) as f64 * (points.entry_nanos() + (done + PROPOSALS) as f64 * FMA_NANOS);
        let parts = partition::cut(size, SIDE).zip(features.view_mut().blocks(SIDE)).zip(residuals.chunks_mut(SIDE));
        pool::for_each(parts, nanos, |((part, mut features), residuals)| {
            pool::checkpoint()?;
            let block = self.residual((&self.points, part), features.view().cols(0..done), (&points, known.view()))?;
            // Forward substitution, with the points in the lanes.
            let mut new = Matrix::of(block.view().t())?;
            for j in 0..landmarks.len() {
                let (mut solved, mut rest) = new.view_mut().split(j + 1);
                let row = solved.row(j);
                level1::scale(row, 1.0 / triangle[(j, j)]);
                (j + 1..landmarks.len())
                    .for_each(|i| level1::add_multiple(rest.row(i - j - 1), -triangle[(j, i)], row));
                residuals.iter_mut().zip(row).for_each(|(residual, x)| *residual = (*residual - *x * *x).max(0.0));
            }
            features.reborrow().cols(done..done + landmarks.len()).assign(new.view().t());
            Ok(())
        })?;
        landmarks.iter().for_each(|&point| residuals[point] = 0.0);
        (self.features, self.residuals) = (features, residuals);
        self.landmarks.extend(landmarks);
        Ok(())
    }
}
