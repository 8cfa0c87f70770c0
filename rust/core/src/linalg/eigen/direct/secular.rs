//! The eigenpairs of D + ρ z zᵀ, for distinct poles D, ρ > 0 and no z of 0.
//!
//! The eigenvalues are the roots of f(λ) = 1/ρ + Σ z² / (d - λ), one after each pole. Each is held as an offset from
//! its nearer pole, so that its distance to every pole is known to full precision. The vectors come from the z for
//! which the computed roots are exact, which makes them orthogonal (Gu and Eisenstat, 1995).

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::{Simd, dispatch};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::linalg::eigen::Pairs;
use crate::linalg::not_converged;
use crate::runtime::{partition, pool};

/// Three or four steps are usual. After `MODEL_STEPS`, every other one bisects.
const MODEL_STEPS: usize = 12;
const MAX_STEPS: usize = 400;
/// Roots or rows in one task.
const TASK: usize = 32;
/// Beyond all poles of a matrix of unit size. Padding has this pole and no weight.
const FAR: f64 = 1e10;

pub(super) struct Secular {
    /// The poles, z and z², as rows.
    terms: Matrix,
    rho: f64,
}

#[derive(Clone, Copy, Default)]
struct Root {
    origin: f64,
    offset: f64,
}

impl Root {
    #[inline(always)]
    fn to(self, pole: f64) -> f64 {
        (pole - self.origin) - self.offset
    }
}

impl Secular {
    /// Takes each pole with its z, in any order.
    pub fn new(poles: impl ExactSizeIterator<Item = (f64, f64)>, rho: f64) -> Result<Self> {
        let mut terms = Matrix::zeros(3, poles.len().next_multiple_of(8))?;
        terms.row_mut(0).fill(FAR);
        for (i, (pole, z)) in poles.enumerate() {
            (terms[(0, i)], terms[(1, i)], terms[(2, i)]) = (pole, z, z * z);
        }
        Ok(Self { terms, rho })
    }

    /// The pairs, given the poles once more in ascending order. The vectors' entries follow the order given to `new`.
    pub fn solve(&self, ascending: &[f64]) -> Result<Pairs> {
        let count = ascending.len();
        let (poles, entries) = (&self.terms.row(0)[..count], (count * count) as f64);
        let reach = self.rho * self.terms.row(2).iter().sum::<f64>();
        let mut roots = vec![Root::default(); count];
        pool::for_each(partition::cut(count, TASK).zip(roots.chunks_mut(TASK)), 3.0 * entries, |(range, roots)| {
            for (j, root) in range.zip(roots) {
                *root = dispatch!(simd => self.root(simd, ascending[j], ascending.get(j + 1).copied(), reach))?;
            }
            Ok(())
        })?;

        let mut exact = vec![1.0; count];
        pool::for_each(poles.chunks(4 * TASK).zip(exact.chunks_mut(4 * TASK)), entries, |(poles, products)| {
            dispatch!(_ => for (root, &own) in roots.iter().zip(ascending) {
                for (product, &pole) in products.iter_mut().zip(poles) {
                    *product *= root.to(pole) / if pole == own { 1.0 } else { pole - own };
                }
            });
            Ok(())
        })?;
        exact
            .iter_mut()
            .zip(self.terms.row(1))
            .for_each(|(square, &z): (&mut f64, _)| *square = square.abs().sqrt().copysign(z));

        let vectors = Matrix::from_rows(count, count, |i, row| {
            let root = roots[i];
            dispatch!(_ => for ((entry, z), &pole) in row.iter_mut().zip(&exact).zip(poles) {
                *entry = z / root.to(pole);
            });
            level1::scale(row, 1.0 / level1::squared_norm(row).sqrt());
        })?;
        Ok(Pairs { values: roots.iter().map(|root| root.origin + root.offset).collect(), vectors })
    }

    /// The root after the pole `left`. It lies before the `next` pole, or if there is none within `reach`.
    ///
    /// Each step replaces the poles on either side by one, with the same value and slope (Li's middle way, 1993).
    #[inline(always)]
    fn root<S: Simd>(&self, simd: S, left: f64, next: Option<f64>, reach: f64) -> Result<Root> {
        let gap = next.map_or(2.5 * reach, |next| next - left);
        // Seen from the right pole everything is mirrored, so that `distance` is positive and f rises with it.
        let (mut origin, mut direction, mut distance) = (left, 1.0, gap / 2.0);
        let (mut low, mut high) = (0.0, distance);
        for step in 0..MAX_STEPS {
            let root = Root { origin, offset: direction * distance };
            let [below, above, slope_below, slope_above] = self.sums(simd, root);
            let value = 1.0 / self.rho + below + above;
            let noise = 4.0 * (above - below) + 1.0 / self.rho + distance * (slope_below + slope_above);
            if value.abs() <= f64::EPSILON * noise || high - low <= 2.0 * f64::EPSILON * high {
                return Ok(root);
            }
            if let Some(next) = next.filter(|_| step == 0 && value < 0.0) {
                (origin, direction) = (next, -1.0);
            }
            let value = direction * value;
            *(if value < 0.0 { &mut low } else { &mut high }) = distance;
            let (near, far) = if direction > 0.0 { (slope_below, slope_above) } else { (slope_above, slope_below) };
            let rest = gap - distance;
            let (constant, near, far) =
                (value + distance * near - rest * far, distance * distance * near, rest * rest * far);
            // The root of constant - near / x + far / (gap - x) that lies between the poles.
            let b = constant * gap + near + far;
            let discriminant = (b * b - 4.0 * constant * near * gap).abs().sqrt();
            let guess =
                if b > 0.0 { 2.0 * near * gap / (b + discriminant) } else { (b - discriminant) / (2.0 * constant) };
            let trusted = guess > low && guess < high && (step < MODEL_STEPS || step % 2 == 0);
            distance = if trusted { guess } else { 0.5 * (low + high) };
        }
        Err(not_converged("Divide and conquer"))
    }

    /// Σ z² / (d - λ) over the poles below λ and over those above, and the slopes of the two.
    #[inline(always)]
    fn sums<S: Simd>(&self, simd: S, at: Root) -> [f64; 4] {
        let (lanes, zero) = (S::f64s::LEN, S::f64s::splat(simd, 0.0));
        let [mut below, mut above, mut slope_below, mut slope_above] = [zero; 4];
        for (poles, weights) in self.terms.row(0).chunks_exact(lanes).zip(self.terms.row(2).chunks_exact(lanes)) {
            let inverse = S::f64s::splat(simd, 1.0) / (S::f64s::from_slice(simd, poles) - at.origin - at.offset);
            let terms = S::f64s::from_slice(simd, weights) * inverse;
            let (negative, positive) = (terms.min(zero), terms.max(zero));
            (below, above) = (below + negative, above + positive);
            (slope_below, slope_above) =
                (negative.mul_add(inverse, slope_below), positive.mul_add(inverse, slope_above));
        }
        [below.reduce_sum(), above.reduce_sum(), slope_below.reduce_sum(), slope_above.reduce_sum()]
    }
}
