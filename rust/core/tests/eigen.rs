//! LAPACK's acceptance test for symmetric eigensolvers: ‖A - V Λ Vᵀ‖₁ / (‖A‖₁ n ε) and ‖I - V Vᵀ‖₁ / (n ε) below 50.

mod common;

use common::{on_each_instruction_set, random};
use karhunen_core::kernel::blas::level1::add_multiple;
use karhunen_core::kernel::data::matrix::{Matrix, View};
use karhunen_core::kernel::gemm::driver::product;
use karhunen_core::linalg::eigen::Pairs;
use karhunen_core::linalg::eigen::direct::{self, Reduced, jacobi};
use karhunen_core::linalg::eigen::iterative::{self, operator::Operator};
use karhunen_core::linalg::orthonormalize::{orthonormal_rows, orthonormalize, random_rows};
use karhunen_core::linalg::tolerances::TOLERANCE;
use karhunen_core::runtime::cost::matrix_nanos;

const EPSILON: f64 = f64::EPSILON;
const LIMIT: f64 = 50.0;

fn norm(rows: usize, cols: usize, entry: impl Fn(usize, usize) -> f64) -> f64 {
    let sums = (0..rows).map(|i| (0..cols).map(|j| entry(i, j).abs()).sum::<f64>());
    sums.inspect(|sum| assert!(sum.is_finite())).fold(0.0, f64::max)
}

/// Zero, the identity, and even, geometric and clustered spectra: diagonal and rotated, definite and not. Then the
/// glued Wilkinson matrix and a chain, whose eigenvalues pair up and whose halves are alike.
fn matrices(size: usize) -> Vec<Matrix> {
    let mut rotation = random(size, size, size as u64);
    orthonormalize(rotation.view_mut(), 0, &mut random_rows(0, |_| false)).unwrap();
    let place = |i: usize| i as f64 / (size.max(2) - 1) as f64;
    let spectra: [&dyn Fn(usize) -> f64; 6] = [
        &|_| 0.0,
        &|_| 1.0,
        &|i| 1.0 - place(i) * (1.0 - EPSILON),
        &|i| EPSILON.powf(place(i)),
        &|i| if i == 0 { 1.0 } else { EPSILON },
        &|i| 1.0 - 1e-14 * i as f64,
    ];
    let mut all = Vec::new();
    for (spectrum, sign) in spectra.into_iter().flat_map(|spectrum| [(spectrum, 1.0), (spectrum, -1.0f64)]) {
        let diagonal =
            Matrix::from_fn(size, size, |i, j| if i == j { spectrum(i) * sign.powi(i as i32) } else { 0.0 }).unwrap();
        let mut rotated =
            product(rotation.view().t(), product(diagonal.view(), rotation.view()).unwrap().view()).unwrap();
        rotated.mirror();
        all.extend([diagonal, rotated]);
    }
    let banded = |diagonal: &dyn Fn(usize) -> f64, off: &dyn Fn(usize) -> f64| {
        Matrix::from_fn(size, size, |i, j| [diagonal(i), off(i.max(j)), 0.0][i.abs_diff(j).min(2)]).unwrap()
    };
    all.push(banded(&|i| (i % 21).abs_diff(10) as f64 / 16.0, &|i| if i % 21 == 0 { 1e-9 } else { 1.0 / 16.0 }));
    all.push(banded(&|_| 0.0, &|_| 0.5));
    all
}

/// Checks the leading pairs that `solve` finds for each matrix, also scaled close to overflow and to underflow.
fn accept(sizes: &[usize], solve: impl Fn(&Matrix) -> Pairs) {
    for &size in sizes {
        for (index, a) in matrices(size).iter().enumerate() {
            for magnitude in [1.0, 2f64.powi(1000), 2f64.powi(-960)].into_iter().take(if size < 100 { 3 } else { 1 }) {
                let Pairs { values, vectors } =
                    solve(&Matrix::from_fn(size, size, |i, j| a[(i, j)] * magnitude).unwrap());
                let (count, unit) = (values.len(), size as f64 * EPSILON);
                let images = product(vectors.view(), a.view()).unwrap();
                let gram = product(vectors.view(), vectors.view().t()).unwrap();
                let residual = norm(count, size, |i, j| images[(i, j)] - values[i] / magnitude * vectors[(i, j)]);
                let skew = norm(count, count, |i, j| gram[(i, j)] - f64::from(i == j));
                let place = format!("matrix {index} of size {size} times {magnitude:e}");
                assert!(
                    residual <= LIMIT * unit * norm(size, size, |i, j| a[(i, j)]),
                    "residual {residual:e}, {place}"
                );
                assert!(skew < LIMIT * unit, "skew {skew:e}, {place}");
                assert!(values.is_sorted_by(|a, b| a >= b), "order, {place}");
            }
        }
    }
}

const SMALL: [usize; 16] = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 32, 33, 40, 41, 49, 81];

#[test]
fn jacobi_is_accepted() {
    on_each_instruction_set(|_| accept(&SMALL[..14], |a| jacobi::solve(a).unwrap()));
}

#[test]
fn the_tridiagonal_solver_is_accepted() {
    on_each_instruction_set(|_| accept(&SMALL, |a| direct::solve(a).unwrap()));
}

#[test]
fn the_tridiagonal_solver_is_accepted_on_large_matrices() {
    accept(&[127, 128, 255, 256, 513, 641], |a| direct::solve(a).unwrap());
}

#[test]
fn eigenvalues_alone_of_large_matrices_are_those_that_come_with_vectors() {
    for a in matrices(330) {
        let reduced = Reduced::new(&a).unwrap();
        let (alone, all) = (reduced.values().unwrap(), reduced.all().unwrap().values);
        assert!(alone.iter().zip(&all).all(|(x, y)| (x - y).abs() < LIMIT * EPSILON));
    }
}

#[test]
fn a_skew_between_two_rows_is_found() {
    let mut rows = random(300, 700, 1);
    orthonormalize(rows.view_mut(), 0, &mut random_rows(0, |_| false)).unwrap();
    assert_eq!(orthonormal_rows(rows.view(), 0), Ok(300));
    let earlier = rows.row(41).to_vec();
    add_multiple(rows.row_mut(200), 1e-12, &earlier);
    assert_eq!(orthonormal_rows(rows.view(), 0), Ok(200));
}

#[test]
fn many_small_skews_pass_and_hide_no_large_one() {
    let mut rows = random(300, 700, 1);
    orthonormalize(rows.view_mut(), 0, &mut random_rows(0, |_| false)).unwrap();
    let (sound, shares) = (Matrix::of(rows.view()).unwrap(), random(300, 300, 2));
    for (i, j) in (100..300).flat_map(|i| (0..i).map(move |j| (i, j))) {
        add_multiple(rows.row_mut(i), 2e-13 * shares[(i, j)].signum(), sound.row(j));
    }
    assert_eq!(orthonormal_rows(rows.view(), 10), Ok(300));
    add_multiple(rows.row_mut(280), 1e-12 * shares[(280, 7)].signum(), sound.row(7));
    assert_eq!(orthonormal_rows(rows.view(), 10), Ok(280));
    rows.row_mut(299)[0] = f64::NAN;
    assert_eq!(orthonormal_rows(rows.view(), 10), Ok(10));
}

fn leading_quarter(a: &Matrix) -> Pairs {
    let reduced = Reduced::new(a).unwrap();
    reduced.leading(&reduced.values().unwrap()[..a.rows().div_ceil(4)]).unwrap()
}

#[test]
fn a_few_leading_vectors_are_accepted() {
    accept(&[1, 5, 33, 81], leading_quarter);
}

#[test]
fn a_few_leading_vectors_of_large_matrices_are_accepted() {
    accept(&[200, 301], leading_quarter);
}

/// A matrix that can only be multiplied with.
struct Products<'a>(&'a Matrix);

impl Operator for Products<'_> {
    fn size(&self) -> usize {
        self.0.rows()
    }

    fn apply(&self, vectors: View) -> karhunen_core::Result<Matrix> {
        product(vectors, self.0.view())
    }

    fn nanos(&self, count: usize) -> f64 {
        matrix_nanos(self.size(), count)
    }
}

#[test]
fn the_leading_pairs_of_any_symmetric_operator_are_the_algebraically_largest() {
    on_each_instruction_set(|_| check_leading_pairs());
}

fn check_leading_pairs() {
    for (size, count) in [(1, 1), (5, 5), (40, 3), (200, 1), (200, 12)] {
        for (index, matrix) in matrices(size).iter().enumerate() {
            // The shift makes every eigenvalue negative, so that the wanted ones are the least in magnitude.
            for (sign, shift) in [(1.0, 0.0), (-1.0, 0.0), (1.0, -2.0)] {
                let a = Matrix::from_fn(size, size, |i, j| sign * matrix[(i, j)] + shift * f64::from(i == j)).unwrap();
                let exact = direct::solve(&a).unwrap().values;
                let allowed = 2.0 * TOLERANCE * exact[0].max(-exact[size - 1]);
                let Pairs { values, vectors } =
                    iterative::leading(&Products(&a), count, 0, iterative::forecast::Fallback::NONE).unwrap().unwrap();
                let images = product(vectors.view(), a.view()).unwrap();
                let gram = product(vectors.view(), vectors.view().t()).unwrap();
                let place = format!("{count} of matrix {index} of size {size}, times {sign} plus {shift}");
                for i in 0..count {
                    let squares: f64 = (0..size).map(|j| (images[(i, j)] - values[i] * vectors[(i, j)]).powi(2)).sum();
                    assert!(squares.sqrt() <= allowed, "residual, {place}");
                    assert!((values[i] - exact[i]).abs() <= allowed, "{:e} for {:e}, {place}", values[i], exact[i]);
                }
                assert!(norm(count, count, |i, j| gram[(i, j)] - f64::from(i == j)) < 1e-12, "skew, {place}");
            }
        }
    }
}
