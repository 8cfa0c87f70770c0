//! The eigenpairs of a covariance matrix in each lane, by the solver that suits that lane.

use crate::Result;
use crate::kernel::simd::Simd;
use crate::kernel::simd::ahead::Ahead;
use crate::kernel::simd::lanes::{Flags, Lanes, Pack, set_identity, sort, triangle, vectorized};
use crate::linalg::eigen::EXACT_TIE;
use crate::linalg::eigen::batched::BatchedQl;
use crate::linalg::eigen::direct::jacobi;

pub struct Pairs<S: Simd> {
    simd: S,
    /// Descending.
    pub values: Vec<Pack<S>>,
    /// A square matrix of rows, of which [`Self::find_vectors`] completes the leading ones.
    pub vectors: Vec<Pack<S>>,
    /// The lanes that Jacobi solved.
    pub rotated: Flags<S>,
    lockstep: BatchedQl<S>,
    /// Jacobi's matrix, and its eigenvalues.
    copy: Vec<Pack<S>>,
    diagonal: Vec<Pack<S>>,
}

impl<S: Simd> Pairs<S> {
    pub fn new(simd: S, size: usize) -> Self {
        let zeros = |len| vec![Pack::new(simd, 0.0); len];
        Self {
            simd,
            values: zeros(size),
            vectors: zeros(size * size),
            rotated: Flags::new(simd, false),
            lockstep: BatchedQl::new(simd, size),
            copy: Vec::new(),
            diagonal: zeros(size),
        }
    }

    /// Finds the values of the lower triangle `matrix`, which it overwrites. Returns the lanes that converged.
    ///
    /// Jacobi takes the lanes in `rotated`, which must be all if there is one column.
    #[inline(always)]
    pub fn find_values(&mut self, matrix: &mut [Pack<S>], rotated: Flags<S>, ahead: &mut Ahead) -> Result<Flags<S>> {
        self.rotated = rotated;
        if rotated.any() {
            self.copy.clear();
            self.copy.extend_from_slice(matrix);
            for (entry, copy) in matrix.iter_mut().zip(&mut self.copy) {
                (*entry, *copy) = (entry.only(!rotated), entry.only(rotated));
            }
            set_identity(&mut self.vectors, self.values.len());
            rotate(self.simd, &mut self.copy, &mut self.diagonal, &mut self.vectors, ahead)?;
        }
        let converged = if (!rotated).any() { self.lockstep.values(matrix, &mut self.values, ahead) } else { rotated };
        for (value, diagonal) in self.values.iter_mut().zip(&self.diagonal) {
            *value = diagonal.select(rotated, *value);
        }
        Ok(converged | rotated)
    }

    /// Finds the first `count` vectors, given the matrix as [`Self::find_values`] left it.
    #[inline(always)]
    pub fn find_vectors(&mut self, matrix: &[Pack<S>], count: usize, ahead: &mut Ahead) {
        if (!self.rotated).any() {
            self.lockstep.vectors(matrix, &mut self.vectors[..count * self.values.len()], !self.rotated, ahead);
        }
    }
}

/// Sets `values` to the eigenvalues of the lower triangle `a`, descending, by Jacobi. `vectors` turn and sort along.
#[inline(never)]
pub fn rotate<S: Simd>(
    simd: S,
    a: &mut [Pack<S>],
    values: &mut [Pack<S>],
    vectors: &mut [Pack<S>],
    ahead: &mut Ahead,
) -> Result<()> {
    match values.len() {
        // Points in space are common enough for loops of their own length.
        3 => vectorized!(simd, rotate_sized(a, &mut values[..3], vectors, ahead)),
        _ => vectorized!(simd, rotate_sized(a, values, vectors, ahead)),
    }
}

#[inline(always)]
fn rotate_sized<S: Simd>(
    a: &mut [Pack<S>],
    values: &mut [Pack<S>],
    vectors: &mut [Pack<S>],
    ahead: &mut Ahead,
) -> Result<()> {
    jacobi::diagonalize(
        a,
        vectors,
        values.len(),
        #[inline(always)]
        || ahead.fetch(8),
    )?;
    for (i, value) in values.iter_mut().enumerate() {
        *value = a[triangle(i) + i];
    }
    sort(values, vectors);
    Ok(())
}

/// [`crate::linalg::eigen::orient`] in each lane, for every row of `size` entries.
#[inline(always)]
pub fn orient<S: Simd>(vectors: &mut [Pack<S>], size: usize) {
    for vector in vectors.chunks_exact_mut(size) {
        let zero = vector[0].splat(0.0);
        let (mut largest, mut decider) = (zero, zero);
        for x in &*vector {
            largest = largest.max(x.abs());
        }
        let least = largest.scaled(1.0 - EXACT_TIE);
        for x in vector.iter().rev() {
            decider = decider.select(least.above(x.abs()), *x);
        }
        let sign = zero.splat(-1.0).select(zero.above(decider), zero.splat(1.0));
        for x in vector {
            // Adding 0 turns -0 into 0.
            *x = x.mul_add(sign, zero);
        }
    }
}
