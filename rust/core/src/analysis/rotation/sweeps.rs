//! Sweeps that improve one pair of factors at a time, until no pair can be improved.
//!
//! Each routine takes loadings that are already rotated, with the `axes` of their factors, and returns the axes at the
//! optimum, or the first at which `stop` holds. A pair's step also sees the curvature, so sweeps leave a saddle at which a gradient method would stop.

use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::runtime::pool;
use crate::{Error, Result};

/// A slope below this share of the terms that make it is rounding.
const FLAT: f64 = 1e-13;
/// Where the optimum is degenerate the slope falls ever more slowly. After `PATIENT_SWEEPS`, this is enough.
const NEARLY_FLAT: f64 = 1e-8;
/// Sweeps after which [`NEARLY_FLAT`] takes the place of [`FLAT`].
const PATIENT_SWEEPS: usize = 3_000;
/// Sweeps after which the rotation fails.
const MAX_SWEEPS: usize = 100_000;
/// The rate of convergence is measured over this many sweeps, and the steps are then lengthened to suit it.
const TRIAL_SWEEPS: usize = 16;
/// A step that is stretched by less than 2 still improves the criterion.
const MAX_STRETCH: f64 = 1.93;
/// Terms that are summed side by side. A padded row is a whole number of such runs.
const LANES: usize = 8;

/// Is asked after each sweep that has not settled.
type Stop<'a> = &'a mut dyn FnMut(&Matrix) -> bool;

/// Turns each pair by the angle that is best for the orthomax criterion with this `gamma` (Kaiser, 1958).
pub fn orthomax(mut loadings: Matrix, axes: Matrix, gamma: f64, stop: Stop) -> Result<Matrix> {
    let (count, share) = (loadings.rows(), gamma / loadings.cols() as f64);
    let pairs = (0..count).flat_map(|i| (i + 1..count).map(move |j| (i, j)));
    sweep(axes, pairs, stop, |axes, i, j, stretch| {
        let (x, y) = two_rows(&mut loadings, i, j);
        let [u, v, uu, vv, uv] = sums(x, y, x, |x, y, _| {
            let (u, v) = (x * x - y * y, 2.0 * x * y);
            [u, v, u * u, v * v, u * v]
        });
        // As a function of the angle θ, the criterion is a constant plus `sine` sin 4θ + `cosine` cos 4θ.
        let (sine, cosine) = (2.0 * (uv - share * u * v), uu - vv - share * (u * u - v * v));
        let slope = sine.abs().max(-cosine) / (uu + vv).max(f64::MIN_POSITIVE);
        if slope > FLAT {
            let (s, c) = (stretch * sine.atan2(cosine) / 4.0).sin_cos();
            for (x, y) in [(x, y), two_rows(axes, i, j)] {
                dispatch!(simd => level1::rotate_with(simd, x, y, c, -s));
            }
        }
        slope
    })
}

/// Tilts each axis f towards each other one g, so as to lower the quartimin criterion (Jennrich and Sampson, 1966).
///
/// With f ← (f + δ g) / length, the loadings a on f become a · length and those b on g become b - δ a. The criterion is
/// then a quartic in δ, whose coefficients are sums over the columns.
pub fn quartimin(mut loadings: Matrix, axes: Matrix, stop: Stop) -> Result<Matrix> {
    let count = loadings.rows();
    // For each column, the sum of its squared loadings.
    let mut squares = vec![0.0; loadings.stride()];
    let pairs = (0..count).flat_map(|i| (0..count).filter(move |&j| j != i).map(move |j| (i, j)));
    sweep(axes, pairs, stop, |axes, i, j, stretch| {
        // Summed afresh for each factor, so that the updates below cannot drift.
        if j == usize::from(i == 0) {
            squares.fill(0.0);
            level1::add_squares(&mut squares, loadings.view());
        }
        let (a, b) = two_rows(&mut loadings, i, j);
        let [aabb, aaab, aaaa, others_aa, others_ab, size] = sums(a, b, &squares, |a, b, all| {
            let (aa, ab, others) = (a * a, a * b, all - a * a - b * b);
            [ab * ab, aa * ab, aa * aa, others * aa, others * ab, all * (aa + ab.abs())]
        });
        let (r, own) = (level1::dot(axes.row(i), axes.row(j)), aabb + others_aa);
        let linear = 2.0 * (r * own - aaab - others_ab);
        let quadratic = own - 4.0 * r * aaab + aaaa + others_aa;
        let slope = linear.abs().max(-quadratic) / size.max(f64::MIN_POSITIVE);
        if slope > FLAT {
            let tilt = descend([linear, quadratic, 2.0 * (r * aaaa - aaab), aaaa], stretch);
            let (f, g) = two_rows(axes, i, j);
            level1::add_multiple(f, tilt, g);
            let length = level1::squared_norm(f).sqrt();
            level1::scale(f, 1.0 / length);
            dispatch!(_ => for ((all, a), b) in squares.iter_mut().zip(&*a).zip(&*b) {
                *all += tilt * a * (2.0 * (r * a - b) + 2.0 * tilt * a);
            });
            level1::add_multiple(b, -tilt, a);
            level1::scale(a, length);
        }
        slope
    })
}

/// An x at which the polynomial with these coefficients of x, x², x³ and x⁴ is below 0: a damped Newton step.
fn descend([c1, c2, c3, c4]: [f64; 4], stretch: f64) -> f64 {
    let longest = if c2 > 0.0 { (stretch * c1.abs() / (2.0 * c2)).min(0.5) } else { 0.5 };
    let steps = std::iter::successors(Some(longest.copysign(-c1)), |x| Some(x / 2.0));
    steps.take(60).find(|x| x * (c1 + x * (c2 + x * (c3 + x * c4))) < 0.0).unwrap_or(0.0)
}

/// Runs `step(axes, i, j, stretch)` on all `pairs`, again and again, until the slopes that it returns are flat.
fn sweep(
    mut axes: Matrix,
    pairs: impl Iterator<Item = (usize, usize)> + Clone,
    stop: Stop,
    mut step: impl FnMut(&mut Matrix, usize, usize, f64) -> f64,
) -> Result<Matrix> {
    let (mut stretch, mut before, count) = (1.0, f64::INFINITY, axes.rows());
    for sweeps in 1..=MAX_SWEEPS {
        let mut steepest = 0.0f64;
        for (index, (i, j)) in pairs.clone().enumerate() {
            if index % (4 * count) == 0 {
                pool::checkpoint()?;
            }
            steepest = steepest.max(step(&mut axes, i, j, stretch));
        }
        if steepest <= if sweeps < PATIENT_SWEEPS { FLAT } else { NEARLY_FLAT } || stop(&axes) {
            return Ok(axes);
        }
        if sweeps % TRIAL_SWEEPS == 0 {
            stretch = best_stretch(stretch, (steepest / before).powf(1.0 / TRIAL_SWEEPS as f64));
            before = steepest;
        }
    }
    Err(unsettled())
}

pub fn unsettled() -> Error {
    Error::Convergence(format!(
        "The rotation did not settle in {MAX_SWEEPS} sweeps. Rotate fewer components, or those of \
         kl.fit(X, scale=True)."
    ))
}

/// Young's factor for successive over-relaxation, given the `rate` at which steps of this `stretch` shrink the slope.
fn best_stretch(stretch: f64, rate: f64) -> f64 {
    if rate <= stretch - 1.0 {
        return stretch;
    }
    let plain_rate = if rate < 1.0 { (rate + stretch - 1.0).powi(2) / (rate * stretch * stretch) } else { 1.0 };
    (2.0 / (1.0 + (1.0 - plain_rate).max(0.0).sqrt())).min(MAX_STRETCH)
}

/// Two different rows, with their padding.
fn two_rows(matrix: &mut Matrix, i: usize, j: usize) -> (&mut [f64], &mut [f64]) {
    let stride = matrix.stride();
    let rows = matrix.padded_mut().get_disjoint_mut([i, j].map(|row| row * stride..(row + 1) * stride));
    rows.expect("different rows of the matrix").into()
}

/// The sums of `terms` along three padded rows.
#[inline(always)]
fn sums<const N: usize>(x: &[f64], y: &[f64], z: &[f64], terms: impl Fn(f64, f64, f64) -> [f64; N]) -> [f64; N] {
    let [x, y, z] = [x, y, z].map(|values| values.as_chunks::<LANES>().0);
    dispatch!(_ => {
        let mut totals = [[0.0; LANES]; N];
        for ((x, y), z) in x.iter().zip(y).zip(z) {
            for lane in 0..LANES {
                totals.iter_mut().zip(terms(x[lane], y[lane], z[lane])).for_each(|(total, term)| total[lane] += term);
            }
        }
        std::hint::black_box(totals)
    })
    .map(|lanes| lanes.iter().sum())
}
