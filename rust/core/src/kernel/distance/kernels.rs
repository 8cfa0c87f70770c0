//! A block of the matrix k(x, y) of a Mercer kernel between two sets of points.
//!
//! A GEMM, or a tile of differences, leaves a sum for each pair, which becomes the kernel while it is in the cache.
//! Every kernel is given less a part that centring removes anyway, so that a kernel which hardly varies keeps its digits.
//! That part is 1 for the kernels of differences. For a polynomial it is k(x, m) + k(m, y) - k(m, m), where m is a point
//! amid the others, from which they are measured. What is left is the kernel of the features φ(x) - φ(m).

use std::ops::{Add, Mul, Range};

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{View, ViewMut};
use crate::kernel::gemm::block_sizes::KC;
use crate::kernel::gemm::driver::runs;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::simd::{Real, Simd, dispatch, load, math};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::memory;

/// ‖x‖² + ‖y‖² - 2 x·y is rounded in proportion to the norms. While γ ‖y‖² is below this, a Gaussian kernel is off by
/// about 1e-13 at most. Beyond it the differences are summed instead.
const MODERATE_NORM: f64 = 256.0;
/// Nanoseconds that one core takes to turn a sum into an entry of the kernel.
const MAP_NANOS: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kernel {
    /// exp(-γ ‖x - y‖²).
    Gaussian { gamma: f64 },
    /// exp(-γ ‖x - y‖₁).
    Laplacian { gamma: f64 },
    /// (γ x·y + coef0)^degree, where `base` is γ m·m + coef0.
    Polynomial { gamma: f64, base: f64, degree: u32 },
}

/// Points that are packed with a lane for each, and their squared norms.
pub struct Points {
    panel: Panel,
    /// These two are padded to whole strips. A height is the product with m.
    norms: Vec<f64>,
    heights: Vec<f64>,
    count: usize,
    largest_norm: f64,
}

impl Points {
    /// The rows x - m of the row-major `rows`, where m is the `origin`.
    pub fn new(rows: View, origin: &[f64]) -> Result<Self> {
        let (count, padded) = (rows.shape().0, rows.shape().0.next_multiple_of(f64::STRIP));
        let (mut norms, mut heights) = (memory::zeros(padded)?, memory::zeros(padded)?);
        for i in 0..count {
            (norms[i], heights[i]) = (level1::squared_norm(rows.row(i)), level1::dot(rows.row(i), origin));
        }
        Ok(Self { panel: Panel::of(rows.t())?, largest_norm: level1::largest(&norms), norms, heights, count })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn dimensions(&self) -> usize {
        self.panel.operand().depth()
    }

    /// The time for an entry of their kernel, on one core.
    pub fn entry_nanos(&self) -> f64 {
        MAP_NANOS + self.dimensions() as f64 * FMA_NANOS
    }
}

/// Some consecutive points, the first of which starts a strip.
pub type Slice<'a> = (&'a Points, Range<usize>);

impl Kernel {
    /// The linear kernel.
    pub const LINEAR: Self = Self::Polynomial { gamma: 1.0, base: 0.0, degree: 1 };

    /// What must be added to the entries of [`Self::fill`] to make them positive semi-definite.
    pub fn constant(self) -> f64 {
        if let Self::Polynomial { .. } = self { 0.0 } else { 1.0 }
    }

    /// The entry of point `i` with itself, with that constant.
    pub fn diagonal(self, points: &Points, i: usize) -> f64 {
        let Self::Polynomial { gamma, base, degree } = self else { return 1.0 };
        mixed_power(base, [gamma * points.heights[i]; 2], gamma * points.norms[i], degree)
    }

    /// Sets `out`, whose rows must be padded to whole strips, to the entries for x in `down` and y in `across`.
    pub fn fill(self, mut out: ViewMut, down: Slice, across: Slice) {
        let is_polynomial = matches!(self, Self::Polynomial { .. });
        let [own, others] = [&down, &across].map(|(points, range)| match is_polynomial {
            true => &points.heights[range.start..],
            false => &points.norms[range.start..],
        });
        // An x of large norm is then far from every y, so its distances do not cancel either.
        let expands = matches!(self, Self::Gaussian { gamma } if gamma * across.0.largest_norm <= MODERATE_NORM);
        if expands || is_polynomial {
            let (a, b) = (operand(down), operand(across));
            for (run, update) in runs(a.depth(), KC, Update::Set) {
                let (a, b) = (a.depths(run.clone()), b.depths(run));
                Target::of(out.reborrow()).update(update, a, b, &mut Prefetch::default());
            }
        } else {
            distances(out.reborrow(), down, across, matches!(self, Self::Gaussian { .. }));
        }
        let width = out.cols.next_multiple_of(f64::STRIP);
        dispatch!(simd => for i in 0..out.rows {
            self.map(simd, &mut out.values[i * out.row_step..][..width], (own[i], &others[..width]), expands);
        });
    }

    /// Turns a row of sums into the kernel. `own` and `others` are the heights of the points for a polynomial, and else
    /// their norms, which are needed if the kernel `expands` the squared distances.
    #[inline(always)]
    fn map<S: Simd>(self, simd: S, row: &mut [f64], (own, others): (f64, &[f64]), expands: bool) {
        let vectors = row.chunks_exact_mut(S::f64s::LEN).zip(others.chunks_exact(S::f64s::LEN));
        match self {
            Self::Gaussian { gamma } | Self::Laplacian { gamma } => {
                for (cells, others) in vectors {
                    let (sums, others) = (S::f64s::from_slice(simd, cells), S::f64s::from_slice(simd, others));
                    let distances = if expands { sums.mul_add(-2.0, others + own) } else { sums };
                    math::exp_m1::<S>(distances * -gamma).store_slice(cells);
                }
            }
            Self::Polynomial { gamma, base, degree } => {
                for (cells, others) in vectors {
                    let heights = [S::f64s::splat(simd, own * gamma), S::f64s::from_slice(simd, others) * gamma];
                    let products = S::f64s::from_slice(simd, cells) * gamma;
                    mixed_power(S::f64s::splat(simd, base), heights, products, degree).store_slice(cells);
                }
            }
        }
    }
}

/// (c + a + b + t)ⁿ - (c + a)ⁿ - (c + b)ⁿ + cⁿ for n = `degree`, by a recurrence in which nothing cancels when c is large.
#[inline(always)]
fn mixed_power<T: Copy + Add<Output = T> + Mul<Output = T>>(c: T, [a, b]: [T; 2], t: T, degree: u32) -> T {
    // At each degree, `left` is (c + a)ⁿ - cⁿ, `right` is (c + b)ⁿ - cⁿ, and `power` is cⁿ.
    let (mut mixed, mut left, mut right, mut power) = (t, a, b, c);
    for _ in 1..degree {
        mixed = mixed * (c + a + b + t) + t * power + left * (b + t) + right * (a + t);
        (left, right, power) = (left * (c + a) + a * power, right * (c + b) + b * power, power * c);
    }
    mixed
}

fn operand((points, range): Slice<'_>) -> Operand<'_> {
    points.panel.operand().lanes(range)
}

/// Sets `out`, whose rows must be padded to whole strips, to the sums of the `squared` or else absolute differences.
pub fn distances(out: ViewMut, down: Slice, across: Slice, squared: bool) {
    let (a, b) = (operand(down), operand(across));
    assert!(a.has_whole_strips() && b.has_whole_strips() && a.depth == b.depth && out.shape() == (a.lanes, b.lanes));
    match squared {
        true => dispatch!(simd => sum_differences::<_, true>(simd, out, a, b)),
        false => dispatch!(simd => sum_differences::<_, false>(simd, out, a, b)),
    }
}

#[inline(always)]
fn sum_differences<S: Simd, const SQUARED: bool>(simd: S, out: ViewMut, a: Operand, b: Operand) {
    const ROWS: usize = f64::STRIP;
    for row in (0..a.lanes).step_by(ROWS) {
        for col in (0..b.lanes).step_by(S::f64s::LEN) {
            let mut sums = [S::f64s::splat(simd, 0.0); ROWS];
            let (left, right) = (a.values[a.offset(row)..].as_ptr(), b.values[b.offset(col)..].as_ptr());
            for k in 0..a.depth {
                // SAFETY: both sides have whole strips and this depth, and the rows of a tile are one strip.
                unsafe {
                    let others = load::<S, f64, f64>(simd, right.add(k * b.depth_step));
                    for i in 0..ROWS {
                        let step = others - *left.add(k * a.depth_step + i);
                        sums[i] = if SQUARED { step.mul_add(step, sums[i]) } else { sums[i] + step.abs() };
                    }
                }
            }
            for i in 0..ROWS {
                if row + i < a.lanes {
                    sums[i].store_slice(&mut out.values[(row + i) * out.row_step + col..][..S::f64s::LEN]);
                }
            }
        }
    }
}
