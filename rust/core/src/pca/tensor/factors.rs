//! The rank-one fit that matrices and tensors share.
//!
//! A term is a score for each observation times a pattern, which is the outer product of one unit vector for each further
//! axis. Given the scores, all that the best pattern depends on is a face: the observations summed with the scores as
//! weights. So the axes after the first are cycled through without reading the data.

use crate::kernel::blas::level1;
use crate::kernel::simd::dispatch;
use crate::linalg::orthonormalize::Draw;
use crate::linalg::sign::{ITERATED_TIE, orient};

/// Cycles through the further axes for each pass over the data, and for a face that is seen for the first time.
pub const CYCLES: usize = 2;
pub const FIRST_CYCLES: usize = 6;

/// Lines shorter than this are not worth a loop of vectors each.
const SHORT: usize = 16;

/// The axes after the first.
#[derive(Clone, Copy)]
pub struct Axes<'a> {
    pub sizes: &'a [usize],
    /// Whether the first of them is the one that changes from each column to the next, as in Fortran order.
    pub reversed: bool,
}

impl Axes<'_> {
    /// The column of each cell of an observation, in C order.
    pub fn columns(self) -> Vec<usize> {
        let mut columns = vec![0];
        for &size in self.sizes {
            let (outer, inner) = if self.reversed { (1, columns.len()) } else { (size, 1) };
            columns = columns.iter().flat_map(|column| (0..size).map(move |i| column * outer + i * inner)).collect();
        }
        columns
    }

    /// For each index of each axis in turn, the sum of the `cells` of an observation that have it.
    pub fn margins(self, cells: &[f64]) -> Vec<f64> {
        let ones =
            Factors { vectors: self.sizes.iter().map(|&size| vec![1.0; size]).collect(), reversed: self.reversed };
        let around = (0..self.sizes.len()).map(|axis| ones.around(axis));
        around.flat_map(|[before, after]| contract(cells, &before, &after)).collect()
    }
}

/// A unit vector for each axis after the first.
#[derive(Debug, Clone)]
pub struct Factors {
    pub vectors: Vec<Vec<f64>>,
    reversed: bool,
}

impl Factors {
    /// The factors that lie along these consecutive vectors.
    pub fn new(axes: Axes, entries: &[f64]) -> Self {
        let mut factors =
            Self { vectors: axes.sizes.iter().map(|&size| vec![0.0; size]).collect(), reversed: axes.reversed };
        factors.set_entries(entries);
        factors
    }

    pub fn random(axes: Axes, draw: &mut Draw) -> Self {
        let mut entries = vec![0.0; axes.sizes.iter().sum()];
        draw(&mut entries);
        Self::new(axes, &entries)
    }

    pub fn entries(&self) -> Vec<f64> {
        self.vectors.concat()
    }

    pub fn set_entries(&mut self, mut entries: &[f64]) {
        for factor in &mut self.vectors {
            let size = factor.len();
            factor.copy_from_slice(entries.split_off(..size).unwrap_or_default());
            normalize(factor);
        }
    }

    /// The outer products of the factors whose axes change more slowly along the columns than `axis`, and more quickly.
    fn around(&self, axis: usize) -> [Vec<f64>; 2] {
        let (earlier, later) = (self.vectors[..axis].iter(), self.vectors[axis + 1..].iter());
        if self.reversed { [outer(later.rev()), outer(earlier.rev())] } else { [outer(earlier), outer(later)] }
    }

    pub fn pattern(&self) -> Vec<f64> {
        let mut pattern = vec![0.0; self.vectors.iter().map(Vec::len).product()];
        self.write_pattern(&mut pattern);
        pattern
    }

    pub fn write_pattern(&self, out: &mut [f64]) {
        let slowest = if self.reversed { self.vectors.len() - 1 } else { 0 };
        write_outer(&self.vectors[slowest], &self.around(slowest)[1], out);
    }

    /// The inner product of two patterns.
    pub fn overlap(&self, other: &Self) -> f64 {
        self.overlap_beside(other, None)
    }

    /// The same without one axis.
    fn overlap_beside(&self, other: &Self, axis: Option<usize>) -> f64 {
        let others = (0..self.vectors.len()).filter(|&other| Some(other) != axis);
        others.map(|axis| level1::dot(&self.vectors[axis], &other.vectors[axis])).product()
    }

    /// Applies the sign rule to every factor, and returns the sign that this gave the pattern.
    pub fn orient(&mut self) -> f64 {
        let before = self.clone();
        self.vectors.iter_mut().for_each(|factor| orient(factor, ITERATED_TIE));
        self.overlap(&before).signum()
    }

    /// Makes each factor in turn the least-squares one, given the scores t and the other factors.
    ///
    /// Σ t w x over the observations is `face`, `less` some multiples of other patterns. `weights` is Σ t² w, and `None`
    /// stands for equal weights.
    pub fn refit(&mut self, face: &[f64], less: &[(f64, &Self)], weights: Option<&[f64]>, cycles: usize) {
        let axes = self.vectors.len();
        for axis in (0..axes).cycle().take(if axes == 1 { 1 } else { axes * cycles }) {
            let [mut before, mut after] = self.around(axis);
            let mut factor = contract(face, &before, &after);
            for (multiple, other) in less {
                level1::add_multiple(
                    &mut factor,
                    -multiple * self.overlap_beside(other, Some(axis)),
                    &other.vectors[axis],
                );
            }
            if let Some(weights) = weights {
                before.iter_mut().chain(&mut after).for_each(|x| *x *= *x);
                factor
                    .iter_mut()
                    .zip(contract(weights, &before, &after))
                    .for_each(|(x, weight)| *x = ratio(*x, weight));
            }
            if normalize(&mut factor) > 0.0 {
                self.vectors[axis] = factor;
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
    let largest = level1::largest(x);
    if largest < f64::MIN_POSITIVE {
        return 0.0;
    }
    level1::scale(x, 1.0 / largest);
    let length = level1::squared_norm(x).sqrt();
    level1::scale(x, 1.0 / length);
    largest * length
}

fn outer<'a>(factors: impl Iterator<Item = &'a Vec<f64>>) -> Vec<f64> {
    factors.fold(vec![1.0], |left, right| {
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
                level1::add_multiple_with(simd, &mut summed, weight, slab);
            }),
        }
    }
    let (slab, weight) = if summed.is_empty() { (face, before[0]) } else { (&summed[..], 1.0) };
    let mut sums = vec![0.0; size / after.len()];
    let lines = sums.iter_mut().zip(slab.chunks_exact(after.len()));
    match after.len() {
        ..SHORT => lines.for_each(|(sum, line)| *sum = weight * strided_dot(line, 1, after)),
        _ => dispatch!(simd => for (sum, line) in lines {
            *sum = weight * level1::dot_with(simd, line, after);
        }),
    }
    sums
}

fn strided_dot(x: &[f64], step: usize, y: &[f64]) -> f64 {
    y.iter().enumerate().map(|(i, y)| x[i * step] * y).sum()
}
