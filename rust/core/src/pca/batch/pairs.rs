//! The eigenpairs of a covariance matrix in each lane, by the solver that suits that lane.

use crate::Result;
use crate::kernel::simd::Simd;
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::lanes::{Lanes, Pack, PackMask, set_identity, sort, triangle, vectorized};
use crate::linalg::eigen::batched::BatchedQl;
use crate::linalg::eigen::direct::jacobi;

pub struct Pairs<S: Simd> {
    simd: S,
    /// Descending.
    pub values: Vec<Pack<S>>,
    /// A square matrix of rows, of which [`Self::find_vectors`] completes the leading ones.
    pub vectors: Vec<Pack<S>>,
    /// The lanes that Jacobi solved.
    pub rotated: PackMask<S>,
    ql: BatchedQl<S>,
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
            rotated: PackMask::new(simd, false),
            ql: BatchedQl::new(simd, size),
            copy: Vec::new(),
            diagonal: zeros(size),
        }
    }

    /// Finds the values of the lower triangle `matrix`, which it overwrites. Returns the lanes that converged.
    ///
    /// Jacobi takes the lanes in `rotated`, which must be all if there is one column.
    #[inline(always)]
    pub fn find_values(
        &mut self,
        matrix: &mut [Pack<S>],
        rotated: PackMask<S>,
        ahead: &mut PrefetchQueue,
    ) -> Result<PackMask<S>> {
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
        let converged = if (!rotated).any() { self.ql.values(matrix, &mut self.values, ahead) } else { rotated };
        for (value, diagonal) in self.values.iter_mut().zip(&self.diagonal) {
            *value = diagonal.select(rotated, *value);
        }
        Ok(converged | rotated)
    }

    /// Finds the first `count` vectors, given the matrix as [`Self::find_values`] left it.
    #[inline(always)]
    pub fn find_vectors(&mut self, matrix: &[Pack<S>], count: usize, ahead: &mut PrefetchQueue) {
        if (!self.rotated).any() {
            self.ql.vectors(matrix, &mut self.vectors[..count * self.values.len()], !self.rotated, ahead);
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
    ahead: &mut PrefetchQueue,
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
    ahead: &mut PrefetchQueue,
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
