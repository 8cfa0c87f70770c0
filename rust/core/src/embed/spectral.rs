//! The algebraically largest eigenpairs (λ, v) of J A J, where J = I - 1 1ᵀ / n centres, and the coordinates √λ v.
//!
//! A is a kernel matrix, or -D∘D / 2 in classical scaling, and may be indefinite. J is applied to the vectors, so no
//! centred copy is made. A new point whose entries of A are a lands at (a - A 1 / n) · v / √λ (Gower, 1968).

use std::ops::Range;

use libm::{ilogb, scalbn};

use super::blocks::{Blocks, STORED_BYTES, Source};
use super::pairs::Symmetric;
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::gemm::driver::product;
use crate::kernel::simd::dispatch;
use crate::linalg::eigen::iterative::{self, operator::Operator};
use crate::linalg::eigen::{Pairs, choice, direct};
use crate::linalg::orthonormalize::{deflate, orthonormalize, random_rows};
use crate::linalg::sign::{ITERATED_TIE, orient};
use crate::linalg::tolerances::MATRIX_NOISE;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::error::require;
use crate::runtime::{memory, partition, pool};

/// One run leaves residuals of 1e-9 of its largest eigenvalue. Those below this share of it get a run of their own.
const RESOLVED: f64 = 1e-3;
/// The new points that one task places.
const PROJECTED: usize = 64;

/// The axes of an embedding. Each matrix has a row for each axis.
pub struct Axes {
    /// Descending. One that rounding explains is 0.
    pub eigenvalues: Vec<f64>,
    /// The sum of all eigenvalues.
    pub trace: f64,
    /// √λ v, or 0 where λ is not above 0.
    pub coordinates: Matrix,
    /// A new point lands at its entries times these, less the offsets.
    pub coefficients: Matrix,
    pub offsets: Vec<f64>,
}

impl Axes {
    /// Applies the sign rule to the coordinates.
    pub fn oriented(mut self) -> Self {
        for axis in 0..self.offsets.len() {
            let row = self.coordinates.row_mut(axis);
            let Some(place) = row.iter().position(|&x| x != 0.0) else { continue };
            let before = row[place];
            orient(row, ITERATED_TIE);
            if row[place] != before {
                level1::scale(self.coefficients.row_mut(axis), -1.0);
                self.offsets[axis] *= -1.0;
            }
        }
        self
    }
}

/// How the numbers that a user gives become entries of A.
#[derive(Debug, Clone, Copy)]
pub struct Reading {
    /// They are first multiplied by this power of two.
    pub unit: f64,
    /// Whether they are distances d, which stand for -d² / 2.
    pub are_distances: bool,
}

impl Reading {
    #[inline(always)]
    fn entry(self, given: f64) -> f64 {
        let x = given * self.unit;
        if self.are_distances { -0.5 * x * x } else { x }
    }

    /// Writes the coordinates of new points, each of which has a row of `given`. `coefficients` has a column for each axis.
    pub fn project(self, given: View, coefficients: View, offsets: &[f64], out: ViewMut) -> Result<()> {
        let ((rows, cols), axes) = (given.shape(), offsets.len());
        require!(coefficients.shape() == (cols, axes), "The shapes of an embedding's arrays do not agree.");
        let nanos = rows as f64 * cols as f64 * CELL_NANOS;
        pool::for_each(partition::cut(rows, PROJECTED).zip(out.blocks(PROJECTED)), nanos, |(part, mut out)| {
            pool::checkpoint()?;
            let entries = Matrix::from_rows(part.len(), cols, |i, row| {
                row.iter_mut().zip(given.row(part.start + i)).for_each(|(entry, &x)| *entry = self.entry(x));
            })?;
            out.assign(product(entries.view(), coefficients)?.view());
            (0..part.len()).for_each(|i| level1::add_multiple(out.row(i), -1.0, offsets));
            Ok(())
        })
    }
}

/// A matrix that the user gave.
pub struct Given<'a> {
    pub matrix: Symmetric<'a>,
    pub reading: Reading,
}

impl Source for Given<'_> {
    fn size(&self) -> usize {
        self.matrix.size()
    }

    fn fill(&self, mut out: ViewMut, rows: Range<usize>, cols: Range<usize>) {
        let (reading, are_distances) = (self.reading, self.reading.are_distances);
        let entry = |x: f64| reading.entry(x);
        dispatch!(_ => for i in rows.clone() {
            let (first, row) = (cols.start.max(i + 1), out.row(i - rows.start));
            for (out, &x) in row[first - cols.start..].iter_mut().zip(&self.matrix.after(i)[first - i - 1..]) {
                *out = entry(x);
            }
            if rows == cols {
                row[i - rows.start] = if are_distances { 0.0 } else { entry(self.matrix.diagonal(i)) };
                (rows.start..i).for_each(|j| row[j - rows.start] = entry(self.matrix.after(j)[i - j - 1]));
            }
        });
    }

    fn nanos(&self) -> f64 {
        CELL_NANOS
    }
}

/// Subtracts from a vector its mean.
pub fn center(vector: &mut [f64]) {
    let mean = level1::sum(vector) / vector.len() as f64;
    vector.iter_mut().for_each(|x| *x -= mean);
}

/// J A J times `unit`, on the complement of the eigenvectors `found`.
struct Centered<'a> {
    blocks: &'a Blocks<'a>,
    unit: f64,
    found: View<'a>,
}

impl Centered<'_> {
    fn project(&self, mut vectors: Matrix) -> Result<Matrix> {
        (0..vectors.rows()).for_each(|i| center(vectors.row_mut(i)));
        deflate(vectors.view_mut(), self.found)?;
        Ok(vectors)
    }
}

impl Operator for Centered<'_> {
    fn size(&self) -> usize {
        self.blocks.size()
    }

    fn apply(&self, vectors: View) -> Result<Matrix> {
        let mut images = self.blocks.apply(self.project(Matrix::of(vectors)?)?.view())?;
        level1::scale(images.padded_mut(), self.unit);
        self.project(images)
    }

    fn nanos(&self, count: usize) -> f64 {
        self.blocks.nanos(count)
    }
}

/// The first `count` axes of the matrix that `source` makes.
pub fn solve(source: &dyn Source, count: usize, seed: u64) -> Result<Axes> {
    let size = source.size() as f64;
    // The Lanczos basis, the vectors as they are turned, and the results.
    let vectors = 8.0 * size * (choice::basis_size(count, choice::block_width(count)) + 8 * count) as f64;
    let stored = if memory::fits(2.0 * STORED_BYTES + vectors) { STORED_BYTES } else { 0.0 };
    memory::ensure(vectors + stored.min(4.5 * size * size), || {
        "Ask for fewer components, or pass fewer points.".into()
    })?;
    let blocks = Blocks::new(source, stored)?;
    require!(
        (blocks.largest * size * size).is_finite(),
        "The kernel of X is too large for float64. Pass scale=True, or lower gamma, coef0 or degree."
    );
    let Pairs { values, vectors: mut coordinates } = leading(&blocks, count, seed)?;
    let mut coefficients = Matrix::zeros(count, source.size())?;
    for (axis, &value) in values.iter().enumerate() {
        let (vector, deviation) = (coordinates.row_mut(axis), value.max(0.0).sqrt());
        if value > 0.0 {
            // Any constant that is left in the vector would multiply the large mean of a new point's entries.
            center(vector);
            level1::add_multiple(coefficients.row_mut(axis), 1.0 / deviation, vector);
        }
        vector.iter_mut().for_each(|x| *x = *x * deviation + 0.0);
    }
    let offsets = (0..count).map(|axis| level1::dot(coefficients.row(axis), &blocks.sums) / size).collect();
    let trace = blocks.trace - level1::sum(&blocks.sums) / size;
    Ok(Axes { eigenvalues: values, trace, coordinates, coefficients, offsets }.oriented())
}

fn leading(blocks: &Blocks, count: usize, seed: u64) -> Result<Pairs> {
    let (mut values, mut vectors) = (vec![0.0; count], Matrix::zeros(count, blocks.size())?);
    if blocks.largest < f64::MIN_POSITIVE {
        return Ok(Pairs { values, vectors });
    }
    let (unit, noise) = (scalbn(1.0, -ilogb(blocks.largest)), MATRIX_NOISE * blocks.size() as f64 * blocks.largest);
    let unless_noise = |found: f64| if (found / unit).abs() > noise { found / unit } else { 0.0 };
    let (mut open, mut refined) = (0..count, 0);
    while !open.is_empty() {
        let operator = Centered { blocks, unit, found: vectors.view().rows(0..open.start) };
        let pairs = iterative::leading(&operator, open.len(), seed)?;
        vectors.view_mut().rows(open.clone()).assign(pairs.vectors.view());
        if open.start > 0 {
            orthonormalize(vectors.view_mut().rows(0..open.end), open.start, &mut random_rows(seed, |_| false))?;
            refined = refined.max(open.end);
        }
        for (value, found) in values[open.clone()].iter_mut().zip(&pairs.values) {
            *value = unless_noise(*found);
        }
        let above = |least: f64| open.start + values[open.clone()].partition_point(|&value| value > least);
        open = above(RESOLVED * values[open.start].abs())..above(0.0);
    }
    if refined > 0 {
        // Each run's vectors hold a trace of the others', and of the rounding of the largest eigenvalues. A Rayleigh-Ritz
        // step on them and their images removes both.
        let (found, size) = (vectors.view().rows(0..refined), blocks.size());
        let operator = Centered { blocks, unit, found: found.rows(0..0) };
        let (images, mut basis) = (operator.apply(found)?, Matrix::zeros(size.min(2 * refined), size)?);
        let (mut first, mut rest) = basis.view_mut().split(refined);
        first.assign(found);
        rest.assign(images.view().rows(refined - rest.shape().0..refined));
        orthonormalize(basis.view_mut(), refined, &mut random_rows(seed, |_| false))?;
        let mut small = product(operator.apply(basis.view())?.view(), basis.view().t())?;
        small.mirror();
        let mut ritz = direct::solve(&small)?;
        ritz.truncate(refined);
        let turned = product(ritz.vectors.view(), basis.view())?;
        vectors.view_mut().rows(0..refined).assign(turned.view());
        values.iter_mut().zip(ritz.values).for_each(|(value, found)| *value = unless_noise(found));
    }
    Pairs { values, vectors }.sorted()
}
