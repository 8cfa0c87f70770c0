//! The rank-one fit that matrices and tensors share.
//!
//! A term is a score for each observation times a pattern, which is the outer product of one unit vector for each further
//! axis. Given the scores, all that the best pattern depends on is a face: the observations summed with the scores as
//! weights. So the axes after the first are cycled through without reading the data.

use crate::eigen::orthogonal::Draw;
use crate::eigen::{leading, orient};
use crate::kernel::simd::dispatch;
use crate::kernel::vector;

/// Cycles through the further axes for each pass over the data, and for a face that is seen for the first time.
pub const CYCLES: usize = 2;
pub const FIRST_CYCLES: usize = 6;

/// Lines shorter than this are not worth a loop of vectors each.
const SHORT: usize = 16;

/// A unit vector for each axis after the first.
#[derive(Debug, Clone)]
pub struct Factors(pub Vec<Vec<f64>>);

impl Factors {
    pub fn random(sizes: &[usize], draw: &mut Draw) -> Self {
        let mut entries = vec![0.0; sizes.iter().sum()];
        draw(&mut entries);
        Self::split(&entries, sizes)
    }

    /// The factors that lie along these consecutive vectors.
    pub fn split(mut entries: &[f64], sizes: &[usize]) -> Self {
        let mut next = |&size: &usize| {
            let mut factor = entries.split_off(..size).unwrap_or_default().to_vec();
            normalize(&mut factor);
            factor
        };
        Self(sizes.iter().map(&mut next).collect())
    }

    pub fn pattern(&self) -> Vec<f64> {
        outer(&self.0)
    }

    pub fn write_pattern(&self, out: &mut [f64]) {
        let Some((last, others)) = self.0.split_last() else { return };
        write_outer(&outer(others), last, out);
    }

    /// The inner product of two patterns.
    pub fn overlap(&self, other: &Self) -> f64 {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| vector::dot(ours, theirs)).product()
    }

    /// Applies the sign rule to every factor, and returns the sign that this gave the pattern.
    pub fn orient(&mut self) -> f64 {
        let before = self.clone();
        self.0.iter_mut().for_each(|factor| orient(factor, leading::TIE));
        self.overlap(&before).signum()
    }

    /// Makes each factor in turn the least-squares one, given the scores t and the other factors.
    ///
    /// `face` is Σ t w x over the observations, and `weights` is Σ t² w. `None` stands for equal weights.
    pub fn refit(&mut self, face: &[f64], weights: Option<&[f64]>, cycles: usize) {
        let axes = self.0.len();
        for axis in (0..axes).cycle().take(if axes == 1 { 1 } else { axes * cycles }) {
            let (mut before, mut after) = (outer(&self.0[..axis]), outer(&self.0[axis + 1..]));
            let mut factor = contract(face, &before, &after);
            if let Some(weights) = weights {
                before.iter_mut().chain(&mut after).for_each(|x| *x *= *x);
                factor
                    .iter_mut()
                    .zip(contract(weights, &before, &after))
                    .for_each(|(x, weight)| *x = ratio(*x, weight));
            }
            if normalize(&mut factor) > 0.0 {
                self.0[axis] = factor;
            }
        }
    }
}

/// A least-squares coefficient, which is 0 where nothing has weight.
pub fn ratio(sum: f64, weight: f64) -> f64 {
    if weight > 0.0 { sum / weight } else { 0.0 }
}

/// Gives `x` unit length, unless it is 0, and returns the length that it had.
pub fn normalize(x: &mut [f64]) -> f64 {
    let largest = vector::largest(x);
    if largest < f64::MIN_POSITIVE {
        return 0.0;
    }
    vector::scale(x, 1.0 / largest);
    let length = vector::squared_norm(x).sqrt();
    vector::scale(x, 1.0 / length);
    largest * length
}

fn outer(factors: &[Vec<f64>]) -> Vec<f64> {
    factors.iter().fold(vec![1.0], |left, right| {
        let mut product = vec![0.0; left.len() * right.len()];
        write_outer(&left, right, &mut product);
        product
    })
}

fn write_outer(left: &[f64], right: &[f64], out: &mut [f64]) {
    dispatch!(_ => for (row, x) in out.chunks_exact_mut(right.len()).zip(left) {
        row.iter_mut().zip(right).for_each(|(out, y)| *out = x * y);
    });
}

/// Sums a face of three axes over the first and the last, with these weights.
fn contract(face: &[f64], before: &[f64], after: &[f64]) -> Vec<f64> {
    let (size, mut summed) = (face.len() / before.len(), Vec::new());
    if before.len() > 1 {
        summed.resize(size, 0.0);
        match size {
            ..SHORT => summed.iter_mut().enumerate().for_each(|(j, sum)| *sum = strided_dot(&face[j..], size, before)),
            _ => dispatch!(simd => for (slab, &weight) in face.chunks_exact(size).zip(before) {
                vector::add_multiple_with(simd, &mut summed, weight, slab);
            }),
        }
    }
    let (slab, weight) = if summed.is_empty() { (face, before[0]) } else { (&summed[..], 1.0) };
    let mut sums = vec![0.0; size / after.len()];
    let lines = sums.iter_mut().zip(slab.chunks_exact(after.len()));
    match after.len() {
        ..SHORT => lines.for_each(|(sum, line)| *sum = weight * strided_dot(line, 1, after)),
        _ => dispatch!(simd => for (sum, line) in lines {
            *sum = weight * vector::dot_with(simd, line, after);
        }),
    }
    sums
}

fn strided_dot(x: &[f64], step: usize, y: &[f64]) -> f64 {
    y.iter().enumerate().map(|(i, y)| x[i * step] * y).sum()
}
