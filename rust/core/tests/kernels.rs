//! The kernels equal plain loops, with every instruction set and at sizes around every boundary.

mod common;

use common::{EDGES, assert_close, on_each_instruction_set, plain_product, random, random_values};
use karhunen_core::Error;
use karhunen_core::kernel::blas::symv;
use karhunen_core::kernel::data::matrix::{Matrix, View, ViewMut};
use karhunen_core::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use karhunen_core::kernel::data::table::Table;
use karhunen_core::kernel::em::conditional::Predictor;
use karhunen_core::kernel::gemm::driver::multiply;
use karhunen_core::kernel::gemm::macrokernel::{Target, Update};
use karhunen_core::kernel::gemm::pack::Panel;
use karhunen_core::kernel::passes::{combine, normal_operator, project, syrk};
use karhunen_core::kernel::skinny::threaded;
use karhunen_core::model::Options;
use karhunen_core::moments::{Extent, Moments, Precision, Weighting};
use karhunen_core::pca::dense::fit;
use karhunen_core::runtime::pool;

/// Small shapes around the vectors, and larger ones around the blocks.
fn shapes() -> impl Iterator<Item = (usize, usize)> {
    let small = EDGES.into_iter().flat_map(|rows| EDGES.map(|cols| (rows, cols)));
    small.chain([
        (127, 9),
        (129, 40),
        (161, 17),
        (257, 3),
        (513, 8),
        (601, 20),
        (261, 5),
        (303, 10),
        (17, 191),
        (9, 193),
        (33, 257),
        (3, 513),
    ])
}

/// The same values in C order and in Fortran order.
fn both_orders<T: karhunen_core::kernel::simd::Real>(values: &[T], rows: usize, cols: usize) -> [View<'_, T>; 2] {
    [View::new(values, rows, cols, cols), View::new(values, cols, rows, rows).t()]
}

#[test]
fn a_product_updates_its_output_and_nothing_beside_it() {
    on_each_instruction_set(|_| {
        for ((rows, cols), depth) in shapes().zip([0, 1, 7, 8, 9, 40, 257].into_iter().cycle()) {
            let (left, right) = (random_values(rows * depth, 1), random_values(depth * cols, 2));
            for (a, b) in both_orders(&left, rows, depth)
                .into_iter()
                .flat_map(|a| both_orders(&right, depth, cols).map(|b| (a, b)))
            {
                let product = plain_product(a, b);
                for (update, old, sign) in
                    [(Update::Set, 0.0, 1.0), (Update::Add, 1.0, 1.0), (Update::Subtract, 1.0, -1.0)]
                {
                    let mut out = vec![1.0; rows * (cols + 1)];
                    multiply(Target::of(ViewMut::new(&mut out, rows, cols, cols + 1)), update, a, b).unwrap();
                    let expected =
                        Matrix::from_fn(
                            rows,
                            cols + 1,
                            |i, j| if j < cols { old + sign * product[(i, j)] } else { 1.0 },
                        );
                    assert_close(View::new(&out, rows, cols + 1, cols + 1), expected.unwrap().view(), 1e-13);
                }
            }
        }
    });
}

fn plain_covariance(x: View, weights: &[f64]) -> Matrix {
    let ((rows, cols), mass) = (x.shape(), weights.iter().sum::<f64>());
    let means: Vec<f64> = (0..cols).map(|j| (0..rows).map(|i| weights[i] * x.at(i, j)).sum::<f64>() / mass).collect();
    let z = Matrix::from_fn(rows, cols, |i, j| (x.at(i, j) - means[j]) * (weights[i] / mass).sqrt()).unwrap();
    plain_product(z.view().t(), z.view())
}

#[test]
fn moments_are_right_in_every_type_and_order_with_and_without_weights() {
    on_each_instruction_set(|_| {
        for (rows, cols) in shapes() {
            let singles: Vec<f32> = random_values(rows * cols, 3).iter().map(|x| (x + 10.0) as f32).collect();
            let doubles: Vec<f64> = singles.iter().map(|&x| f64::from(x)).collect();
            let (ones, weights) = (vec![1.0; rows], (0..rows).map(|i| ((i + 1) % 3) as f64).collect::<Vec<_>>());
            for (double, single) in both_orders(&doubles, rows, cols).into_iter().zip(both_orders(&singles, rows, cols))
            {
                for weights in [None, Some(&weights[..])] {
                    let expected = plain_covariance(double, weights.unwrap_or(&ones));
                    for (table, precision, tolerance) in [
                        (Table::of(double), Precision::Double, 1e-14),
                        (Table::of(single), Precision::Double, 1e-14),
                        (Table::of(single), Precision::Single, 1e-6),
                    ] {
                        let moments =
                            Moments::of(table, Weighting::new(weights, None, rows).unwrap(), Extent::Full, precision);
                        assert_close(
                            moments.unwrap().covariance(true, 0.0).unwrap().view(),
                            expected.view(),
                            tolerance,
                        );
                    }
                }
            }
        }
    });
}

#[test]
fn passes_over_a_table_and_its_transpose_are_right() {
    on_each_instruction_set(|_| {
        for ((rows, cols), count) in shapes().zip([1, 2, 3, 7, 8, 12, 13, 26, 5].into_iter().cycle()) {
            let values = random_values(rows * cols, 4);
            for view in both_orders(&values, rows, cols) {
                let plain = Standardized::<f64>::plain(Table::of(view));
                for (source, z) in [(plain, view), (plain.t(), view.t())] {
                    let (vectors, square) = (random(count, z.shape().1, 5), plain_product(z.t(), z));
                    let mut gram = syrk::gram(&source).unwrap();
                    gram.mirror();
                    assert_close(gram.view(), square.view(), 1e-12);
                    let applied = normal_operator::apply(&source, vectors.view()).unwrap();
                    assert_close(applied.view(), plain_product(vectors.view(), square.view()).view(), 1e-11);
                    let mut out = vec![0.0; z.shape().0 * count];
                    let weights = Panel::of(vectors.view().t()).unwrap();
                    assert!(
                        project::project(&source, &weights, ViewMut::new(&mut out, z.shape().0, count, count)).unwrap()
                    );
                    assert_close(
                        View::new(&out, z.shape().0, count, count),
                        plain_product(z, vectors.view().t()).view(),
                        1e-12,
                    );
                }
            }
        }
    });
}

#[test]
fn long_rows_and_columns_are_scored_and_combined() {
    on_each_instruction_set(|_| {
        for (rows, cols, count) in [(9, 4100, 3), (1030, 403, 8), (17, 2049, 12), (257, 401, 13)] {
            let (values, vectors) = (random_values(rows * cols, 9), random(count, cols, 10));
            for z in both_orders(&values, rows, cols) {
                let (source, scores) = (Standardized::plain(Table::of(z)), plain_product(vectors.view(), z.t()));
                let expected = plain_product(scores.view(), z);
                assert_close(normal_operator::apply(&source, vectors.view()).unwrap().view(), expected.view(), 1e-10);
                let map = ColumnMap { reference: 0.0, remainder: 0.0, factor: 1.0, inverse_scale: 1.0 };
                let combined = combine::rows(scores.view(), source, |band| Affine::new(band.len(), |_| map));
                assert_close(combined.unwrap().view(), expected.view(), 1e-10);
            }
        }
    });
}

#[test]
fn a_few_long_rows_are_multiplied_subtracted_and_mixed() {
    on_each_instruction_set(|_| {
        for (count, others, len) in [(1, 1, 1024), (2, 25, 1031), (3, 7, 2050), (5, 49, 1040), (8, 21, 4109)] {
            let (mut few, rows, weights) = (random(count, len, 1), random(others, len, 2), random(count, others, 3));
            let dots = threaded::dots(rows.view(), few.view()).unwrap();
            assert_close(dots.view(), plain_product(rows.view(), few.view().t()).view(), 1e-11);
            let (taken, square) = (plain_product(weights.view(), rows.view()), random(count, count, 4));
            let left = Matrix::from_fn(count, len, |i, j| few[(i, j)] - taken[(i, j)]).unwrap();
            threaded::subtract(few.view_mut(), weights.view(), rows.view()).unwrap();
            assert_close(few.view(), left.view(), 1e-13);
            threaded::mix(few.view_mut(), square.view()).unwrap();
            assert_close(few.view(), plain_product(square.view(), left.view()).view(), 1e-13);
        }
    });
}

#[test]
fn a_mirrored_triangle_multiplies_vectors_whatever_its_padding_holds() {
    on_each_instruction_set(|_| {
        for (size, count) in EDGES.into_iter().chain([41, 75, 517]).zip((1..=4).cycle()) {
            let (cells, vectors, mut a) =
                (random(size, size, 1), random(count, size, 2), Matrix::zeros(size, size).unwrap());
            a.padded_mut().fill(f64::NAN);
            (0..size).for_each(|i| a.row_mut(i)[..=i].copy_from_slice(&cells.row(i)[..=i]));
            a.mirror();
            assert_close(
                a.view(),
                Matrix::from_fn(size, size, |i, j| cells[(i.max(j), i.min(j))]).unwrap().view(),
                0.0,
            );
            let product = symv::product(vectors.view(), &a).unwrap();
            assert_close(product.view(), plain_product(vectors.view(), a.view()).view(), 1e-12);
        }
    });
}

#[test]
fn a_transpose_is_assigned_to_its_entries_alone() {
    on_each_instruction_set(|_| {
        for ((rows, cols), gap) in shapes().flat_map(|shape| [(shape, 0), (shape, 1)]) {
            let (from, mut out) = (random(cols, rows, 11), vec![1.0; rows * (cols + gap)]);
            ViewMut::new(&mut out, rows, cols, cols + gap).assign(from.view().t());
            let expected = Matrix::from_fn(rows, cols + gap, |i, j| if j < cols { from[(j, i)] } else { 1.0 });
            assert_close(View::new(&out, rows, cols + gap, cols + gap), expected.unwrap().view(), 0.0);
        }
    });
}

#[test]
fn picked_rows_are_read_like_their_copy() {
    let (x, picks) = (random(50, 11, 6), [49, 0, 7, 7, 21, 3, 48, 49, 30, 2, 11]);
    let copy = x.pick(&picks).unwrap();
    on_each_instruction_set(|_| {
        let moments =
            Moments::of(Table::of(x.view()).pick(&picks), Weighting::default(), Extent::Full, Precision::Double);
        assert_close(
            moments.unwrap().covariance(true, 0.0).unwrap().view(),
            plain_covariance(copy.view(), &[1.0; 11]).view(),
            1e-15,
        );
    });
}

#[test]
fn only_a_cell_of_the_table_can_be_not_finite() {
    let mut x = random(40, 6, 7);
    (x[(31, 2)], x[(17, 4)], x[(5, 5)]) = (f64::NAN, f64::INFINITY, f64::NAN);
    on_each_instruction_set(|_| {
        let failure = |cols| fit(&Table::of(x.view().cols(0..cols)), Weighting::default(), &Options::default()).err();
        assert_eq!(failure(2), None);
        assert_eq!(failure(4), Some(Error::NotFinite { row: 31, column: 2, missing: true }));
        assert_eq!(failure(5), Some(Error::NotFinite { row: 17, column: 4, missing: false }));
    });
}

#[test]
fn every_instruction_set_gives_the_model_of_the_baseline() {
    for (rows, cols) in [(150, 4), (300, 45), (30, 200), (53, 421)] {
        let (x, mut baseline) = (random(rows, cols, 8), None);
        on_each_instruction_set(|_| {
            let model = fit(&Table::of(x.view()), Weighting::default(), &Options::default()).unwrap();
            let (values, components) = baseline
                .get_or_insert_with(|| (model.eigenvalues.clone(), Matrix::of(model.components.view()).unwrap()));
            assert!(values.iter().zip(&model.eigenvalues).all(|(a, b)| (a - b).abs() < 1e-14));
            assert_close(model.components.view(), components.view(), 1e-11);
        });
    }
}

#[test]
fn gaps_are_filled_where_the_inverse_covariance_has_no_pull() {
    on_each_instruction_set(|_| {
        for (cols, rank) in [(2, 1), (9, 3), (17, 8), (25, 9), (49, 17)] {
            // The entries are small enough for I - U Uᵀ to be positive definite.
            let u = random(cols, rank, 1);
            let u = Matrix::from_fn(cols, rank, |j, r| u[(j, r)] / (cols as f64).sqrt()).unwrap();
            let predictor = Predictor {
                columns: Matrix::of(u.view()).unwrap(),
                units: vec![1.0; cols],
                probes: Matrix::of(u.view()).unwrap(),
            };
            // Row i has i gaps, so that the systems of the gaps and those of the factors are both used.
            let (given, is_gap) = (random(cols + 1, cols, 2), |i: usize, j: usize| (i + j) % cols < i);
            let mut cells =
                Matrix::from_fn(cols + 1, cols, |i, j| if is_gap(i, j) { f64::NAN } else { given[(i, j)] }).unwrap();
            predictor.fill(&mut cells, &[], |_| true).unwrap();
            let images = plain_product(plain_product(cells.view(), u.view()).view(), u.view().t());
            let expected =
                Matrix::from_fn(cols + 1, cols, |i, j| if is_gap(i, j) { images[(i, j)] } else { given[(i, j)] });
            assert_close(cells.view(), expected.unwrap().view(), 1e-13);
        }
    });
}

#[test]
fn the_pool_merges_in_order_and_reports_the_earliest_failure() {
    pool::set_threads(5);
    let join = |all: &mut Vec<usize>, one: Vec<usize>| {
        all.extend(one);
        Ok(())
    };
    assert_eq!(pool::reduce(0..500, 1e9, |i| Ok(vec![i]), join), Ok((0..500).collect()));
    let fail = |i: usize| if i % 100 == 37 { Err(Error::Invalid(i.to_string())) } else { Ok(()) };
    assert_eq!(pool::for_each(0..500, 1e9, fail), Err(Error::Invalid("37".into())));
}
