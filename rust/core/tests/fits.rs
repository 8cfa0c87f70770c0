//! Fits whose inner loops are their own give the same model with every instruction set.

mod common;

use common::{assert_close, on_each_instruction_set, plain_product, random};
use karhunen_core::kernel::data::matrix::Matrix;
use karhunen_core::kernel::data::table::{Kind, Table};
use karhunen_core::linalg::eigen::choice::Solver;
use karhunen_core::model::{Keep, Model, Options};
use karhunen_core::moments::Weighting;
use karhunen_core::pca::dense::fit;
use karhunen_core::pca::missing;
use karhunen_core::pca::missing::incomplete::Incomplete;
use karhunen_core::pca::sparse::{Compressed, Indices};

#[track_caller]
fn assert_same(model: &Model, expected: &Model, tolerance: f64) {
    assert!(model.eigenvalues.iter().zip(&expected.eigenvalues).all(|(x, y)| (x - y).abs() < tolerance * y));
    assert_close(model.components.view(), expected.components.view(), tolerance);
}

#[test]
fn sparse_rows_and_columns_give_the_model_of_their_dense_copy() {
    for (rows, cols, count) in [(33, 9, 1), (65, 49, 2), (129, 97, 3), (47, 131, 5), (257, 130, 9), (140, 257, 17)] {
        let noise = random(rows, cols, 1);
        let x = Matrix::from_fn(rows, cols, |i, j| (noise[(i, j)] - 0.3).max(0.0) / (1 + j) as f64).unwrap();
        let options = Options { keep: Keep::Count(count), ..Options::default() };
        let dense = fit(&Table::of(x.view()), Weighting::default(), &options).unwrap();
        for (lines, by_rows) in [(x.view(), true), (x.view().t(), false)] {
            let (mut starts, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
            for i in 0..lines.shape().0 {
                for j in (0..lines.shape().1).filter(|&j| lines.at(i, j) != 0.0) {
                    indices.push(j as i32);
                    values.push(lines.at(i, j));
                }
                starts.push(indices.len() as i64);
            }
            let (indices, bytes) = ((Indices::Wide(&starts), Indices::Narrow(&indices)), bytemuck::cast_slice(&values));
            let sparse = Compressed::new(indices, (bytes, Kind::F64), (rows, cols), by_rows).unwrap();
            on_each_instruction_set(|_| {
                for solver in [Solver::Auto, Solver::Krylov] {
                    assert_same(
                        &fit(&sparse, Weighting::default(), &Options { solver, ..options }).unwrap(),
                        &dense,
                        1e-6,
                    );
                }
            });
        }
    }
}

#[test]
fn gaps_are_fitted_as_the_baseline_fits_them() {
    for (rows, cols, count) in [(31, 3, 1), (65, 8, 2), (49, 17, 3), (129, 33, 9)] {
        let (signal, noise) =
            (plain_product(random(rows, count, 1).view(), random(count, cols, 2).view()), random(rows, cols, 3));
        let cell = |i, j| if (3 * i + j * j) % 11 == 0 { f64::NAN } else { signal[(i, j)] + 0.01 * noise[(i, j)] };
        let (x, mut baseline) = (Matrix::from_fn(rows, cols, cell).unwrap(), None);
        let data = Incomplete::with_gaps(Table::of(x.view()));
        let model = || {
            missing::fit(&data, &Options { keep: Keep::Count(count), ..Options::default() }, None, &|_| Ok(()))
                .unwrap()
                .0
        };
        on_each_instruction_set(|_| assert_same(&model(), baseline.get_or_insert_with(model), 1e-6));
    }
}
