//! The indices of projection pursuit and their gradients, for many views in one product, a view in each lane.
//!
//! "Holes" is (1 - mean e^(-|y|²/2)) / (1 - e^(-d/2)) for a view y of d dimensions, and "mass" is 1 less that (Cook, Buja
//! and Cabrera, 1993). Friedman's index (1987) maps each coordinate to r = 2 Φ(y) - 1, which is uniform for normal rows,
//! and sums the squared Legendre coefficients of the density of r: Σ (2a + 1) (2b + 1) mean(P_a(r₁) P_b(r₂))² / 2^d.

use std::f64::consts::FRAC_2_PI;

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::block_sizes::MAX_VECTORS;
use crate::kernel::passes::product_map_product::{self, Scores};
use crate::kernel::simd::{Real, Simd, SimdBase as _, SimdFloat as _, dispatch, math};

/// Friedman's index has the terms with 0 < a + b ≤ this. He advises 4 to 8.
const ORDER: usize = 6;
const DEGREES: usize = ORDER + 1;

/// What makes a view interesting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    Holes,
    Mass,
    Friedman,
}

/// The index of each view, and its gradient. A view has one or two axes, each as long as a row, one after the other.
pub fn evaluate(rows: View, index: Index, views: &[&[f64]]) -> Result<Vec<(f64, Vec<f64>)>> {
    let (count, size) = (rows.shape().0 as f64, rows.shape().1);
    let axes = views[0].len() / size;
    // Axis a of view v is vector a * width + v. With this many vectors the scores of each are a column.
    let width = views.len().max((MAX_VECTORS + 1).div_ceil(axes)).next_multiple_of(f64::STRIP);
    let mut vectors = Matrix::zeros(axes * width, size)?;
    for (v, view) in views.iter().enumerate() {
        view.chunks(size).enumerate().for_each(|(a, axis)| vectors.row_mut(a * width + v).copy_from_slice(axis));
    }
    let (values, factor, images) = if index == Index::Friedman {
        let (values, images) = friedman(rows, &vectors, width)?;
        (values, 1.0, images)
    } else {
        let (images, means) = pass(rows, &vectors, width, |scores, sums| dispatch!(simd => bells(simd, scores, sums)))?;
        let unit = 1.0 / (1.0 - libm::exp(axes as f64 / -2.0));
        let (base, factor) = if index == Index::Holes { (0.0, unit) } else { (1.0, -unit) };
        (Vec::from_iter(means.iter().map(|mean| base + factor * (1.0 - mean))), factor, images)
    };
    let gradient = |v: usize| (0..axes).flat_map(|a| images.row(a * width + v)).map(|x| x * factor / count).collect();
    Ok((0..views.len()).map(|v| (values[v], gradient(v))).collect())
}

/// One pass, whose `map` changes the scores and adds to this many `sums`. Returns the images, and the sums' means.
fn pass(
    rows: View,
    vectors: &Matrix,
    sums: usize,
    map: impl Fn(ViewMut, &mut [f64]) + Sync,
) -> Result<(Matrix, Vec<f64>)> {
    let source = Standardized::plain(Table::of(rows));
    let (images, parts) = product_map_product::run(&source, vectors.view(), |part: &mut Vec<f64>, _, scores| {
        let Scores::ColumnPerVector(scores) = scores else { unreachable!("there are many vectors") };
        part.resize(sums, 0.0);
        map(scores, part);
    })?;
    Ok((images, (0..sums).map(|i| parts.iter().map(|part| part[i]).sum::<f64>() / rows.shape().0 as f64).collect()))
}

/// The two coordinates of the views from `first` on. A view with one axis has 0 as its second.
#[inline(always)]
fn read<S: Simd>(simd: S, row: &[f64], first: usize, width: usize) -> [S::f64s; 2] {
    let second = if row.len() > width {
        S::f64s::from_slice(simd, &row[width + first..][..S::f64s::LEN])
    } else {
        S::f64s::splat(simd, 0.0)
    };
    [S::f64s::from_slice(simd, &row[first..][..S::f64s::LEN]), second]
}

#[inline(always)]
fn write<S: Simd>([x, y]: [S::f64s; 2], row: &mut [f64], first: usize, width: usize) {
    x.store_slice(&mut row[first..][..S::f64s::LEN]);
    if row.len() > width {
        y.store_slice(&mut row[width + first..][..S::f64s::LEN]);
    }
}

#[inline(always)]
fn accumulate<S: Simd>(simd: S, totals: &mut [f64], sum: S::f64s) {
    let totals = &mut totals[..S::f64s::LEN];
    (S::f64s::from_slice(simd, totals) + sum).store_slice(totals);
}

/// Sums e^(-|y|²/2) for each view, and multiplies y by it.
#[inline(always)]
fn bells<S: Simd>(simd: S, mut scores: ViewMut, totals: &mut [f64]) {
    /// Smaller powers add nothing to a sum, and their products with the rows could be subnormal, which is slow.
    const LEAST_EXPONENT: f64 = -100.0;
    let width = totals.len();
    for first in (0..width).step_by(S::f64s::LEN) {
        let mut sum = S::f64s::splat(simd, 0.0);
        for i in 0..scores.shape().0 {
            let [x, y] = read(simd, scores.row(i), first, width);
            let bell = math::exp::<S>((x.mul_add(x, y * y) * -0.5).max(S::f64s::splat(simd, LEAST_EXPONENT)));
            write::<S>([x * bell, y * bell], scores.row(i), first, width);
            sum += bell;
        }
        accumulate(simd, &mut totals[first..], sum);
    }
}

/// Friedman's index of each view, and the images that are n times its gradient.
///
/// The gradient weighs each term by its mean, so a first pass finds those. Term (a, b) of view v is at
/// `(a * DEGREES + b) * width + v`.
fn friedman(rows: View, vectors: &Matrix, width: usize) -> Result<(Vec<f64>, Matrix)> {
    let (axes, terms) = (vectors.rows() / width, DEGREES * DEGREES * width);
    let (_, mut weights) =
        pass(rows, vectors, terms, |scores, sums| dispatch!(simd => legendre_sums(simd, scores, sums)))?;
    let mut values = vec![0.0; width];
    for (term, means) in weights.chunks_mut(width).enumerate() {
        let (a, b) = (term / DEGREES, term % DEGREES);
        let counts = term > 0 && (axes == 2 || b == 0);
        let share = if counts { ((2 * a + 1) * (2 * b + 1)) as f64 / (2 * axes) as f64 } else { 0.0 };
        for (value, mean) in values.iter_mut().zip(means) {
            *value += share * *mean * *mean;
            *mean *= 2.0 * share;
        }
    }
    let (images, _) = pass(rows, vectors, 0, |scores, _| dispatch!(simd => legendre_slopes(simd, scores, &weights)))?;
    Ok((values, images))
}

/// The Legendre polynomials of r = 2 Φ(y) - 1, and their derivatives by y.
#[inline(always)]
fn legendre<S: Simd>(simd: S, y: S::f64s) -> [[S::f64s; DEGREES]; 2] {
    let (r, bell) = math::normal_integral::<S>(y);
    let (mut values, mut slopes) = ([S::f64s::splat(simd, 1.0); DEGREES], [S::f64s::splat(simd, 0.0); DEGREES]);
    (values[1], slopes[1]) = (r, bell * FRAC_2_PI.sqrt());
    for j in 2..DEGREES {
        let (odd, degree) = ((2 * j - 1) as f64, j as f64);
        values[j] = (r * (odd / degree)).mul_sub(values[j - 1], values[j - 2] * ((degree - 1.0) / degree));
        slopes[j] = (slopes[1] * odd).mul_add(values[j - 1], slopes[j - 2]);
    }
    [values, slopes]
}

#[inline(always)]
fn legendre_sums<S: Simd>(simd: S, mut scores: ViewMut, totals: &mut [f64]) {
    let width = totals.len() / (DEGREES * DEGREES);
    for first in (0..width).step_by(S::f64s::LEN) {
        let mut sums = [[S::f64s::splat(simd, 0.0); DEGREES]; DEGREES];
        for i in 0..scores.shape().0 {
            let [x, y] = read(simd, scores.row(i), first, width);
            let ([across, _], [down, _]) = (legendre(simd, x), legendre(simd, y));
            for a in 0..DEGREES {
                for b in 0..DEGREES {
                    if a + b <= ORDER {
                        sums[a][b] = across[a].mul_add(down[b], sums[a][b]);
                    }
                }
            }
        }
        for (term, &sum) in sums.as_flattened().iter().enumerate() {
            accumulate(simd, &mut totals[term * width + first..], sum);
        }
    }
}

/// Replaces each coordinate by the derivative of the weighted sum of the terms.
#[inline(always)]
fn legendre_slopes<S: Simd>(simd: S, mut scores: ViewMut, weights: &[f64]) {
    let (width, zero) = (weights.len() / (DEGREES * DEGREES), S::f64s::splat(simd, 0.0));
    for first in (0..width).step_by(S::f64s::LEN) {
        let mut factors = [[zero; DEGREES]; DEGREES];
        for (term, factor) in factors.as_flattened_mut().iter_mut().enumerate() {
            *factor = S::f64s::from_slice(simd, &weights[term * width + first..][..S::f64s::LEN]);
        }
        for i in 0..scores.shape().0 {
            let [x, y] = read(simd, scores.row(i), first, width);
            let ([across, across_slopes], [down, down_slopes]) = (legendre(simd, x), legendre(simd, y));
            let mut slopes = [zero; 2];
            for a in 0..DEGREES {
                let (mut sum, mut slope) = (zero, zero);
                for b in 0..DEGREES {
                    if a + b <= ORDER {
                        (sum, slope) =
                            (factors[a][b].mul_add(down[b], sum), factors[a][b].mul_add(down_slopes[b], slope));
                    }
                }
                slopes = [across_slopes[a].mul_add(sum, slopes[0]), across[a].mul_add(slope, slopes[1])];
            }
            write::<S>(slopes, scores.row(i), first, width);
        }
    }
}
