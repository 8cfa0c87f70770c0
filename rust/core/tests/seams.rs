//! The kernels that take an epilogue or a map give the results of plain loops with others than the product's own.

mod common;

use common::{assert_close, on_each_instruction_set, plain_product, random, random_values};
use karhunen_core::kernel::batched::lane_matrix::LaneMatrix;
use karhunen_core::kernel::data::matrix::{Matrix, View};
use karhunen_core::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use karhunen_core::kernel::data::table::Table;
use karhunen_core::kernel::distance::tile::{PointSet, for_each_pair};
use karhunen_core::kernel::gemm::pack::Panel;
use karhunen_core::kernel::passes::combine;
use karhunen_core::kernel::passes::product_map_product::{self, Scores};
use karhunen_core::kernel::simd::lanes::Pack;
use karhunen_core::kernel::simd::{Simd, SimdBase, Token, math};
use karhunen_core::linalg::cholesky::inverse_factor;
use karhunen_core::linalg::dense::Dense;

/// Calls the generic function `$check` with each instruction set.
macro_rules! with_each_token {
    ($check:ident) => {
        on_each_instruction_set(|_| match Token::current() {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(simd) => $check(simd),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(simd) => $check(simd),
            Token::Baseline(simd) => $check(simd),
        })
    };
}

#[test]
fn the_pair_tile_gives_a_gaussian_kernel_and_the_nearest_point() {
    fn check<S: Simd>(simd: S) {
        for (rows, cols, depth) in [(16, 16, 1), (32, 48, 5), (48, 32, 19)] {
            let (x, y) = (random(rows, depth, 1), random(cols, depth, 2));
            let square = |i: usize, j: usize| (0..depth).map(|k| (x[(i, k)] - y[(j, k)]).powi(2)).sum::<f64>();
            let [own, others] = [&x, &y].map(|points| plain_product(points.view(), points.view().t()).diagonal());
            let doubled = Matrix::from_fn(depth, rows, |k, i| -2.0 * x[(i, k)]).unwrap();
            let (left, right) = (Panel::of(doubled.view()).unwrap(), Panel::of(y.view().t()).unwrap());
            let down = PointSet { points: left.operand(), norms: &own };
            let across = PointSet { points: right.operand(), norms: &others };
            let (mut kernel, mut nearest) = (Matrix::zeros(rows, cols).unwrap(), vec![(f64::INFINITY, 0); rows]);
            for_each_pair(simd, down, across, |i, j, squares, _| {
                let values = math::exp2::<S>(squares * -std::f64::consts::LOG2_E);
                for lane in 0..S::f64s::LEN {
                    kernel[(i, j + lane)] += values[lane];
                    if squares[lane] < nearest[i].0 {
                        nearest[i] = (squares[lane], j + lane);
                    }
                }
            });
            assert_close(
                kernel.view(),
                Matrix::from_fn(rows, cols, |i, j| (-square(i, j)).exp()).unwrap().view(),
                1e-14,
            );
            assert!((0..rows).all(|i| (0..cols).all(|j| square(i, nearest[i].1) <= square(i, j))));
        }
    }
    with_each_token!(check);
}

#[test]
fn the_vector_functions_keep_their_error_bounds() {
    fn check<S: Simd>(simd: S) {
        for (index, value) in random_values(4000, 3).into_iter().enumerate() {
            let exponent = value * [2040.0, 20.0, 2.0, 1e-6][index % 4];
            let (x, vector) = (exponent.exp2(), S::f64s::splat(simd, exponent.exp2()));
            for (name, actual, expected, bound) in [
                ("sqrt", math::sqrt::<S>(vector), x.sqrt(), 2.0),
                ("inverse_sqrt", math::inverse_sqrt::<S>(vector), x.powf(-0.5), 2.0),
                ("inverse_sqrt_of_normal", math::inverse_sqrt_of_normal::<S>(vector), x.powf(-0.5), 2.0),
                ("log2", math::log2::<S>(vector), x.log2(), 3.0),
                ("exp2", math::exp2::<S>(S::f64s::splat(simd, exponent)), x, 2.0),
            ] {
                assert!((actual[0] - expected).abs() <= bound * f64::EPSILON * expected.abs(), "{name} at {x}");
            }
        }
    }
    with_each_token!(check);
}

#[test]
fn exp_tanh_and_erf_keep_their_error_bounds() {
    fn check<S: Simd>(simd: S) {
        for x in (-4000..4000).map(|i| f64::from(i) / 173.0).chain([-700.0, -1e-9, 1e-300, 700.0]) {
            let vector = S::f64s::splat(simd, x);
            for (name, actual, expected, bound) in [
                ("exp", math::exp::<S>(vector), x.exp(), (2.0 + x.abs()) * x.exp()),
                (
                    "exp_m1",
                    math::exp_m1::<S>(S::f64s::splat(simd, -x.abs())),
                    (-x.abs()).exp_m1(),
                    -3.0 * (-x.abs()).exp_m1(),
                ),
                ("tanh", math::tanh::<S>(vector).0, x.tanh(), 2.0),
                ("erf", math::normal_integral::<S>(vector).0, libm::erf(x / 2f64.sqrt()), 4.0),
            ] {
                assert!((actual[0] - expected).abs() <= bound * f64::EPSILON, "{name} at {x}");
            }
        }
    }
    with_each_token!(check);
}

/// The step of FastICA: the scores become their tanh, and the sum of its derivative is noted for each vector.
#[test]
fn a_product_map_product_gives_the_step_of_fast_ica_on_every_route() {
    on_each_instruction_set(|_| {
        // In place along the rows and down the columns, packed with few and with many vectors, and converted twice.
        let cases = [(700, 200, 3, 1.0), (3000, 9, 4, 1.0), (300, 40, 17, 1.0), (230, 450, 5, 0.5), (9, 4100, 2, 0.5)];
        for (rows, cols, count, factor) in cases {
            let (values, vectors) = (random_values(rows * cols, 4), random(count, cols, 5));
            let map = ColumnMap { reference: 0.1, remainder: 0.01, factor, inverse_scale: 0.25 };
            let affine = Affine::new(cols, |_| map).unwrap();
            for x in [View::new(&values, rows, cols, cols), View::new(&values, cols, rows, rows).t()] {
                let source = Standardized { affine: Some(&affine), ..Standardized::plain(Table::of(x)) };
                let pass =
                    product_map_product::run(&source, vectors.view(), |slopes: &mut [f64; 17], rows, mut scores| {
                        for (i, c) in (0..rows.len()).flat_map(|i| (0..count).map(move |c| (i, c))) {
                            let score = match &mut scores {
                                Scores::RowPerVector(scores) => &mut scores.row(c)[i],
                                Scores::ColumnPerVector(scores) => &mut scores.row(i)[c],
                            };
                            *score = score.tanh();
                            slopes[c] += 1.0 - *score * *score;
                        }
                    });
                let (images, slopes) = pass.unwrap();
                let z = Matrix::from_fn(rows, cols, |i, j| (x.at(i, j) - 0.11) * factor * 0.25).unwrap();
                let scores = plain_product(vectors.view(), z.view().t());
                let mapped = Matrix::from_fn(count, rows, |c, i| scores[(c, i)].tanh()).unwrap();
                assert_close(images.view(), plain_product(mapped.view(), z.view()).view(), 1e-12);
                for c in 0..count {
                    let expected: f64 = mapped.row(c).iter().map(|g| 1.0 - g * g).sum();
                    assert!((slopes.iter().map(|part| part[c]).sum::<f64>() - expected).abs() < 1e-10);
                }
            }
        }
    });
}

#[test]
fn a_row_of_weight_zero_may_hold_nan_though_it_is_read_in_place() {
    on_each_instruction_set(|_| {
        let (rows, cols) = (200, 210);
        let sqrt_weights = Vec::from_iter((0..rows).map(|i| (i % 3) as f64));
        let mut x = random(rows, cols, 6);
        let z = Matrix::from_fn(rows, cols, |i, j| sqrt_weights[i] * x[(i, j)]).unwrap();
        (x[(3, 7)], x[(99, 205)]) = (f64::NAN, f64::INFINITY);
        let transpose = Matrix::of(x.view().t()).unwrap();
        for x in [x.view(), transpose.view().t()] {
            let source = Standardized { sqrt_weights: Some(&sqrt_weights), ..Standardized::plain(Table::of(x)) };
            let (vectors, map) =
                (random(3, cols, 7), ColumnMap { reference: 0.0, remainder: 0.0, factor: 1.0, inverse_scale: 1.0 });
            let scores = plain_product(vectors.view(), z.view().t());
            let expected = plain_product(scores.view(), z.view());
            let (images, _) = product_map_product::run(&source, vectors.view(), |(), _, _| ()).unwrap();
            assert_close(images.view(), expected.view(), 1e-10);
            let combined = combine::rows(scores.view(), source, |band| Affine::new(band.len(), |_| map));
            assert_close(combined.unwrap().view(), expected.view(), 1e-10);
        }
    });
}

#[test]
fn each_lane_of_a_matrix_is_inverted_and_decomposed() {
    fn check<S: Simd>(simd: S) {
        for size in [1, 2, 4, 9] {
            let tables = Vec::from_iter((0..Pack::<S>::LEN).map(|lane| random(size + 5, size, lane as u64)));
            let entry = |i, j| Pack::read(simd, &Vec::from_iter(tables.iter().map(|table| table[(i, j)])));
            let gram = LaneMatrix::tabulate(size + 5, size, entry).unwrap().gram().unwrap();
            let (inverse, (values, vectors)) =
                (inverse_factor(&gram).unwrap().0.gram().unwrap(), gram.eigenpairs().unwrap());
            for (lane, table) in tables.iter().enumerate() {
                let own = |all: &LaneMatrix<S>| Matrix::from_fn(size, size, |i, j| all[(i, j)].lane(lane)).unwrap();
                let (expected, identity) =
                    (plain_product(table.view().t(), table.view()), Matrix::identity(size).unwrap());
                assert_close(plain_product(own(&inverse).view(), expected.view()).view(), identity.view(), 1e-12);
                let images = Matrix::from_fn(size, size, |i, j| (values[i] * vectors[(i, j)]).lane(lane)).unwrap();
                assert_close(plain_product(own(&vectors).view().t(), images.view()).view(), expected.view(), 1e-12);
            }
        }
    }
    with_each_token!(check);
}
