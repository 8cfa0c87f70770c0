//! The algebraically largest eigenpairs (λ, v) of J A J, where J = I - 1 1ᵀ / n centres, and the coordinates √λ v.
//!
//! A is a kernel matrix, or -D∘D / 2 in classical scaling, and may be indefinite. Lanczos applies J to the vectors, and
//! makes no centred copy. A small matrix, or one with many wanted pairs, goes to the direct solver instead. A new point whose entries of A are a lands at (a - A 1 / n) · v / √λ (Gower, 1968).

use libm::{ilogb, scalbn};

use super::blocks::{Blocks, STORED_BYTES, Source};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::linalg::eigen::direct::{self, Reduced};
use crate::linalg::eigen::iterative::{self, forecast::Fallback, operator::Operator};
use crate::linalg::eigen::{Pairs, choice};
use crate::linalg::sign::{ITERATED_TIE, orient};
use crate::linalg::tolerances::MATRIX_NOISE;
use crate::runtime::error::require;
use crate::runtime::memory;
use crate::{Progress, Result};

/// The bytes that the direct solver takes for each entry of the matrix.
const DIRECT_BYTES: f64 = 40.0;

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

/// Subtracts from a vector its mean.
pub fn center(vector: &mut [f64]) {
    let mean = level1::sum(vector) / vector.len() as f64;
    vector.iter_mut().for_each(|x| *x -= mean);
}

/// J A J times `unit`.
struct Centered<'a> {
    blocks: &'a Blocks<'a>,
    unit: f64,
    progress: Progress<'a>,
}

fn centered(mut vectors: Matrix) -> Matrix {
    (0..vectors.rows()).for_each(|i| center(vectors.row_mut(i)));
    vectors
}

impl Operator for Centered<'_> {
    fn size(&self) -> usize {
        self.blocks.size()
    }

    fn apply(&self, vectors: View) -> Result<Matrix> {
        let mut images = self.blocks.apply(&centered(Matrix::of(vectors)?))?;
        level1::scale(images.padded_mut(), self.unit);
        (self.progress)(1)?;
        Ok(centered(images))
    }

    fn nanos(&self, count: usize) -> f64 {
        self.blocks.nanos(count)
    }

    fn noise(&self) -> f64 {
        MATRIX_NOISE * self.blocks.norm * self.unit
    }
}

impl Centered<'_> {
    /// The first `count` pairs. If the matrix `may_be_dense`, they come from the direct solver where that is faster.
    fn leading(&self, count: usize, seed: u64, may_be_dense: bool) -> Result<Pairs> {
        let size = self.size();
        let direct_nanos = if may_be_dense { choice::direct_nanos(size, count) } else { f64::INFINITY };
        if choice::fastest_block(|width| self.nanos(width), size, count).1 < direct_nanos
            && let Ok(pairs) = iterative::leading(self, count, seed, Fallback::direct(direct_nanos))?
        {
            return Ok(pairs);
        }
        let mut dense = centered(Matrix::of(centered(self.blocks.dense()?).view().t())?);
        level1::scale(dense.padded_mut(), self.unit);
        dense.mirror();
        let reduced = Reduced::new(&dense)?;
        let mut pairs =
            if direct::is_few(count, size) { reduced.leading(&reduced.values()?[..count])? } else { reduced.all()? };
        pairs.truncate(count);
        Ok(pairs)
    }
}

/// The first `count` axes of the matrix that `source` makes. `progress` is told of every pass over it.
pub fn solve(source: Source, count: usize, seed: u64, progress: Progress) -> Result<Axes> {
    let size = source.size() as f64;
    // The Lanczos basis, the vectors as they are turned, and the results.
    let vectors = 8.0 * size * (choice::basis_size(count, choice::block_width(count)) + 8 * count) as f64;
    let spare = if memory::fits(2.0 * STORED_BYTES + vectors) { STORED_BYTES } else { 0.0 };
    memory::ensure(vectors + spare.min(source.bytes()), || "Ask for fewer components, or pass fewer points.".into())?;
    let blocks = Blocks::new(source, spare)?;
    progress(1)?;
    require!(
        (blocks.norm * size).is_finite(),
        "The kernel of X is too large for float64. Pass scale=True, or lower gamma, coef0 or degree."
    );
    let Pairs { values, vectors: mut coordinates } = if blocks.norm < size * f64::MIN_POSITIVE {
        Pairs { values: vec![0.0; count], vectors: Matrix::zeros(count, source.size())? }
    } else {
        let operator = Centered { blocks: &blocks, unit: scalbn(1.0, -ilogb(blocks.norm)), progress };
        // Whoever holds the whole matrix already can spare a few more of its size, if Lanczos is slow.
        let is_affordable = matches!(source, Source::Given(..)) && memory::fits(2.0 * DIRECT_BYTES * size * size);
        let may_be_dense = is_affordable || DIRECT_BYTES * size * size <= spare + vectors;
        let mut pairs = operator.leading(count, seed, may_be_dense)?;
        for value in &mut pairs.values {
            *value = if value.abs() > operator.noise() { *value / operator.unit } else { 0.0 };
        }
        pairs
    };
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
    let trace = level1::sum(&blocks.diagonal) - level1::sum(&blocks.sums) / size;
    Ok(Axes { eigenvalues: values, trace, coordinates, coefficients, offsets }.oriented())
}
