//! Small symmetric matrices, stored as the rows of their lower triangles.

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
pub use crate::kernel::em::gappy::place;

/// The pairs of a row and a column, in the order in which they are stored.
pub fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(|r| (0..=r).map(move |c| (r, c)))
}

/// The leading square of this `size`.
pub fn unpack(packed: &[f64], size: usize) -> Result<Matrix> {
    Matrix::from_fn(size, size, |r, c| packed[place(r, c)])
}

/// For each row x of `vectors`, x xᵀ.
pub fn outer_products(vectors: View) -> Result<Matrix> {
    let (count, size) = vectors.shape();
    Matrix::from_rows(count, place(size, 0), |i, out| {
        let x = vectors.row(i);
        (0..size).for_each(|r| out[place(r, 0)..][..=r].iter_mut().zip(x).for_each(|(out, other)| *out = x[r] * other));
    })
}

/// How often each stored entry stands in the matrix. The trace of A B is the sum of these times the entries of both.
pub fn multiplicities(size: usize) -> Vec<f64> {
    pairs(size).map(|(r, c)| if r == c { 1.0 } else { 2.0 }).collect()
}
