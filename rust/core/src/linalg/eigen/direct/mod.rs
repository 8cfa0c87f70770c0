//! The tridiagonal solver: every eigenvalue to a few ε of the largest, and only as many vectors as are wanted.
//!
//! [`tridiagonal`] reduces the matrix (like LAPACK's `dsytrd`). Then [`divide`] finds all pairs (`dstedc`), with
//! [`secular`] for its merges and [`ql`] for its leaves, or [`inverse`] finds a few vectors (`dstein`). [`jacobi`] and
//! [`odd_even`] are a solver of their own, for tiny or graded matrices. The folder imports no other solver.

pub mod divide;
pub mod inverse;
pub mod jacobi;
pub mod odd_even;
pub mod ql;
pub mod secular;
pub mod tridiagonal;

use libm::scalbn;

use self::tridiagonal::{Reflections, Tridiagonal};
use super::{Pairs, descending};
use crate::Result;
use crate::kernel::data::matrix::Matrix;

/// Inverse iteration is faster for up to one vector in this many.
const FEW: usize = 4;

/// All eigenpairs of a finite symmetric matrix, by descending value.
pub fn solve(matrix: &Matrix) -> Result<Pairs> {
    Reduced::new(matrix)?.all()
}

/// The error of this solver's eigenvalues, for a matrix of this size and largest eigenvalue.
pub fn error(size: usize, largest: f64) -> f64 {
    f64::EPSILON * largest * (4.0 + 0.5 * (size as f64).sqrt())
}

/// Whether [`Reduced::values`] and then [`Reduced::leading`] beat [`Reduced::all`] for `count` vectors.
pub fn is_few(count: usize, size: usize) -> bool {
    count * FEW <= size && size > divide::LEAF
}

/// A matrix in tridiagonal form.
pub struct Reduced {
    form: Tridiagonal,
    reflections: Reflections,
    /// The rows that were reduced, by ascending diagonal, which suits a graded matrix.
    order: Vec<usize>,
    /// The rows of zeros, such as those of constant columns. They are kept out, and so keep exact eigenpairs.
    empty: Vec<usize>,
    /// The size of the first entry on that diagonal, in the units of `form`.
    least: f64,
    exponent: i32,
}

impl Reduced {
    pub fn new(matrix: &Matrix) -> Result<Self> {
        let mut order = Vec::from_iter(0..matrix.rows());
        let empty = Vec::from_iter(order.extract_if(.., |&mut i| matrix.row(i).iter().all(|&x| x == 0.0)));
        order.sort_by(|&i, &j| matrix[(i, i)].total_cmp(&matrix[(j, j)]));
        let (size, exponent) = (order.len(), super::scaling(matrix, 0).clamp(-1022, 1022));
        let (whole, unit) = (size.next_multiple_of(8), scalbn(1.0, exponent));
        let a = Matrix::from_rows(whole, whole, |i, own| {
            let Some(row) = order.get(i).map(|&from| matrix.row(from)) else { return };
            let needed = size.min((i + 1).next_multiple_of(8).max(tridiagonal::SINGLY));
            own.iter_mut().zip(&order[..needed]).for_each(|(entry, &j)| *entry = row[j] * unit);
        })?;
        let (form, reflections) = tridiagonal::reduce(a, size)?;
        let least = order.first().map_or(0.0, |&i| matrix[(i, i)].abs() * unit);
        Ok(Self { form, reflections, order, empty, least, exponent: -exponent })
    }

    /// Every eigenvalue, descending.
    pub fn values(&self) -> Result<Vec<f64>> {
        let mut values = self.unscaled(&divide::values(&self.form)?);
        values.sort_by(|a, b| b.total_cmp(a));
        Ok(values)
    }

    /// The pairs of `values`, which are the first of [`Self::values`].
    pub fn leading(&self, values: &[f64]) -> Result<Pairs> {
        let scaled: Vec<f64> = values.iter().map(|&value| scalbn(value, -self.exponent)).collect();
        let positive = values.last().is_some_and(|&value| value > 0.0);
        match if positive { inverse::solve(&self.form, &scaled)? } else { None } {
            Some(vectors) => self.restore(Pairs { values: scaled, vectors }, values.len()),
            None => self.restore(divide::solve(&self.form)?, values.len()),
        }
    }

    /// Every pair, by descending value.
    pub fn all(&self) -> Result<Pairs> {
        let count = self.order.len() + self.empty.len();
        if self.order.len() > divide::LEAF {
            return self.restore(divide::solve(&self.form)?, count);
        }
        let mut vectors = self.reflections.matrix()?;
        self.reorder(Pairs { values: ql::solve(self.form.clone(), &mut vectors, Some(self.least))?, vectors }, count)
    }

    /// These eigenvalues in the matrix's units, and then those of the empty rows.
    fn unscaled(&self, values: &[f64]) -> Vec<f64> {
        values.iter().map(|&value| scalbn(value, self.exponent)).chain(self.empty.iter().map(|_| 0.0)).collect()
    }

    /// The `count` leading pairs of the matrix, from pairs of its tridiagonal form.
    fn restore(&self, mut pairs: Pairs, count: usize) -> Result<Pairs> {
        self.reflections.restore(&mut pairs.vectors)?;
        self.reorder(pairs, count)
    }

    /// The same from pairs of the rows that were reduced.
    fn reorder(&self, pairs: Pairs, count: usize) -> Result<Pairs> {
        let values = self.unscaled(&pairs.values);
        let ranks = &descending(&values)[..count];
        let vectors = Matrix::from_rows(count, self.order.len() + self.empty.len(), |i, row| {
            match ranks[i].checked_sub(pairs.values.len()) {
                Some(empty) => row[self.empty[empty]] = 1.0,
                None => self.order.iter().zip(pairs.vectors.row(ranks[i])).for_each(|(&j, &x)| row[j] = x),
            }
        })?;
        Ok(Pairs { values: ranks.iter().map(|&i| values[i]).collect(), vectors })
    }
}
