//! All eigenpairs of a tridiagonal matrix by divide and conquer (Cuppen, 1981).
//!
//! The matrix is two halves plus a term of rank one. In the halves' eigenvectors it is D + ρ z zᵀ, which
//! [`super::secular`] solves once the pairs that the term leaves alone are set aside.

use super::ql;
use super::secular::Secular;
use super::tridiagonal::Tridiagonal;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, ViewMut};
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::linalg::eigen::Pairs;
use crate::runtime::pool;

/// Up to this size the QL iteration is faster.
pub const LEAF: usize = 48;
/// The same without vectors.
const VALUES_BY_QL: usize = 640;
/// Up to this size the halves are one task each. Larger ones share out their own work.
const TASK_SIZE: usize = 1280;

/// A change is negligible beside the entries that it touches, which keeps small eigenvalues of a graded matrix
/// accurate, or beside this share of the whole.
const LEAST_SIZE: f64 = 1e-3;

/// The pairs of a matrix of unit size, in no order, each with a residual of a few ε.
pub fn solve(form: &Tridiagonal) -> Result<Pairs> {
    let mut vectors = Matrix::identity(form.diagonal.len())?;
    let mut values = form.diagonal.clone();
    conquer(&mut values, &form.off, vectors.view_mut(), LEAST_SIZE * form.norm())?;
    Ok(Pairs { values, vectors })
}

/// The eigenvalues alone, in no order.
pub fn values(form: &Tridiagonal) -> Result<Vec<f64>> {
    if form.diagonal.len() <= VALUES_BY_QL {
        return ql::values(form.clone());
    }
    let (mut values, mut ends) = (form.diagonal.clone(), Matrix::zeros(form.diagonal.len(), 2)?);
    conquer(&mut values, &form.off, ends.view_mut(), LEAST_SIZE * form.norm())?;
    Ok(values)
}

/// Turns a diagonal into eigenvalues, and fills `vectors`, which are 0 off their diagonal. Entries count as no
/// smaller than `least`.
///
/// If `vectors` has two columns, it gets only their first and last entries, which are all that a merge needs.
fn conquer(values: &mut [f64], off: &[f64], mut vectors: ViewMut, least: f64) -> Result<()> {
    let (size, cols) = vectors.shape();
    if size <= LEAF {
        let mut leaf = Tridiagonal { diagonal: values.to_vec(), off: off[..size].to_vec() };
        leaf.off.last_mut().into_iter().for_each(|last| *last = 0.0);
        let mut rows = Matrix::zeros(size, cols)?;
        (0..cols).for_each(|j| rows[(if j + 1 < cols { j } else { size - 1 }, j)] = 1.0);
        // A leaf may be far smaller than the whole, whose size decides what is negligible.
        leaf.off.iter_mut().filter(|e| e.abs() <= f64::EPSILON * least).for_each(|e| *e = 0.0);
        values.copy_from_slice(&ql::solve(leaf, &mut rows, None)?);
        vectors.assign(rows.view());
        return Ok(());
    }
    let half = (size / 2 + 4) / 8 * 8;
    let coupling = off[half - 1];
    values[half - 1] -= coupling.abs();
    values[half] -= coupling.abs();
    let ((first, second), (upper, lower)) = (values.split_at_mut(half), vectors.reborrow().split(half));
    let (upper, lower) = if cols == size { (upper.cols(0..half), lower.cols(half..size)) } else { (upper, lower) };
    let halves = [(first, off, upper), (second, &off[half..], lower)];
    let nanos = if size <= TASK_SIZE { 8.0 * (size * size) as f64 } else { 0.0 };
    pool::for_each(halves.into_iter(), nanos, |(values, off, vectors)| conquer(values, off, vectors, least))?;
    merge(values, vectors, half, coupling, least)
}

/// The columns in which an eigenvector is not 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Support {
    First,
    Both,
    Second,
}

/// Turns the eigenpairs of two halves into those of the whole.
fn merge(values: &mut [f64], mut vectors: ViewMut, half: usize, coupling: f64, least: f64) -> Result<()> {
    let (size, rho) = (values.len(), coupling.abs());
    let (width, is_whole) = (vectors.shape().1, vectors.shape().1 == size);
    let edge = |i: usize| match (is_whole, i < half) {
        (true, true) => vectors.row(i)[half - 1],
        (true, false) => vectors.row(i)[half] * coupling.signum(),
        (false, true) => std::mem::take(&mut vectors.row(i)[1]),
        (false, false) => std::mem::take(&mut vectors.row(i)[0]) * coupling.signum(),
    };
    let mut z: Vec<f64> = (0..size).map(edge).collect();
    let mut supports: Vec<Support> =
        (0..size).map(|i| if i < half { Support::First } else { Support::Second }).collect();
    let mut order: Vec<usize> = (0..size).collect();
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));

    let (mut moved, mut unmoved): (Vec<usize>, Vec<usize>) = (Vec::with_capacity(size), Vec::new());
    for j in order {
        let negligible = 2.0 * f64::EPSILON * values[j].abs().max(rho).max(least);
        if rho * z[j].abs() <= negligible {
            unmoved.push(j);
            continue;
        }
        // Between two close eigenvalues, a rotation can give one of them all the weight.
        if let Some(&i) = moved.last() {
            let (gap, square) = (values[j] - values[i], z[i] * z[i] + z[j] * z[j]);
            if (gap * z[i] * z[j]).abs() <= negligible * square {
                let (c, s) = (z[j] / square.sqrt(), z[i] / square.sqrt());
                rotate(vectors.reborrow(), i, j, c, s);
                (values[i], values[j], z[j]) = (values[i] + s * s * gap, values[j] - s * s * gap, square.sqrt());
                supports[j] = if supports[i] == supports[j] { supports[j] } else { Support::Both };
                unmoved.extend(moved.pop());
            }
        }
        moved.push(j);
    }

    // Grouped by support, the blocks of zeros stay out of the products.
    let ascending: Vec<f64> = moved.iter().map(|&i| values[i]).collect();
    moved.sort_by_key(|&i| supports[i]);
    let found = Secular::new(moved.iter().map(|&i| (values[i], z[i])), rho)?.solve(&ascending)?;
    let count = moved.len();
    let (order, old) = ([&moved[..], &unmoved].concat(), vectors.view());
    let before = Matrix::from_rows(size, width, |i, row| row.copy_from_slice(old.row(order[i])))?;
    let start = |support: Support| moved.partition_point(|&i| supports[i] < support);
    let cut = if is_whole { half } else { 1 };
    for (rows, cols) in [(0..start(Support::Second), 0..cut), (start(Support::Both)..count, cut..width)] {
        let out = Target::of(vectors.reborrow().rows(0..count).cols(cols.clone()));
        multiply(out, Update::Set, found.vectors.view().cols(rows.clone()), before.view().rows(rows).cols(cols))?;
    }
    vectors.rows(count..size).assign(before.view().rows(count..size));
    let all: Vec<f64> = found.values.into_iter().chain(unmoved.iter().map(|&i| values[i])).collect();
    values.copy_from_slice(&all);
    Ok(())
}

/// (x, y) = (c x - s y, s x + c y) for rows `i` and `j`.
fn rotate(vectors: ViewMut, i: usize, j: usize, c: f64, s: f64) {
    let (mut before, mut after) = vectors.split(i.max(j));
    let (x, y) = if i < j { (before.row(i), after.row(0)) } else { (after.row(0), before.row(j)) };
    x.iter_mut().zip(y).for_each(|(x, y)| (*x, *y) = (c * *x - s * *y, s * *x + c * *y));
}
