//! The determinant and the inverse of a correlation matrix R = Fᵀ F, by Cholesky's factorisation R = Uᵀ U.
//!
//! F has a row for each of a fit's p components, which holds its correlations with the p columns. The routines are
//! like LAPACK's `dpotrf` and `dpotri`, and take time in proportion to p³.

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::passes::syrk;
use crate::linalg::cholesky::cholesky;
use crate::runtime::{partition, pool};

/// Rows of the inverse factor that one matrix product brings up to date.
const BLOCK: usize = 48;

/// A correlation matrix that is not singular, with its Cholesky factor.
pub struct Correlations {
    matrix: Matrix,
    upper: Matrix,
}

impl Correlations {
    /// Fᵀ F, or `None` if it has an eigenvalue below the share `singular` of its Frobenius norm.
    pub fn new(factor: View, singular: f64) -> Result<Option<Self>> {
        let matrix = gram(factor)?;
        let norm = (0..matrix.rows()).map(|i| level1::squared_norm(matrix.row(i))).sum::<f64>().sqrt();
        // R - s I has a Cholesky factor just if every eigenvalue of R exceeds s.
        if !cholesky(&mut Matrix::of(matrix.view())?, -singular * norm)? {
            return Ok(None);
        }
        let mut upper = Matrix::of(matrix.view())?;
        Ok(cholesky(&mut upper, 0.0)?.then_some(Self { matrix, upper }))
    }

    pub fn log_determinant(&self) -> f64 {
        2.0 * self.upper.diagonal().iter().map(|pivot| pivot.ln()).sum::<f64>()
    }

    /// For each column, the sum of its squared correlations with the others, and that of its squared partial ones.
    ///
    /// The partial correlations are, but for their sign, the inverse of R scaled to a unit diagonal.
    pub fn sums_of_squares(&self) -> Result<[Vec<f64>; 2]> {
        let inverse = gram(self.inverse_factor()?.view())?;
        Ok([&self.matrix, &inverse].map(|matrix| {
            let diagonal = matrix.diagonal();
            let sum = |i: usize| (0..diagonal.len()).filter(move |&j| j != i).map(move |j| (j, matrix[(i, j)]));
            (0..diagonal.len()).map(|i| sum(i).map(|(j, x)| x * x / diagonal[j]).sum::<f64>() / diagonal[i]).collect()
        }))
    }

    /// The lower triangular Y that solves Uᵀ Y = I, by forward substitution. The inverse of R is Yᵀ Y.
    fn inverse_factor(&self) -> Result<Matrix> {
        let (upper, size) = (&self.upper, self.upper.rows());
        let mut lower = Matrix::identity(size)?;
        for rows in partition::cut(size, BLOCK) {
            let (done, rest) = lower.view_mut().split(rows.start);
            let mut block = rest.rows(0..rows.len()).cols(0..rows.end);
            if rows.start > 0 {
                pool::checkpoint()?;
                let weights = upper.view().rows(0..rows.start).cols(rows.clone());
                let target = Target::of(block.reborrow().cols(0..rows.start));
                multiply(target, Update::Subtract, weights.t(), done.view().cols(0..rows.start))?;
            }
            for i in rows.clone() {
                let (mut above, mut below) = block.reborrow().split(i - rows.start + 1);
                let row = above.row(i - rows.start);
                level1::scale(row, 1.0 / upper[(i, i)]);
                (i + 1..rows.end).for_each(|j| level1::add_multiple(below.row(j - i - 1), -upper[(i, j)], row));
            }
        }
        Ok(lower)
    }
}

/// Both triangles of Aᵀ A.
pub(super) fn gram(rows: View) -> Result<Matrix> {
    let mut matrix = syrk::gram(&Standardized::<f64>::plain(Table::of(rows)))?;
    matrix.mirror();
    Ok(matrix)
}
