//! Random matrices, and plain loops to compare the kernels with.
#![allow(dead_code)]

use std::sync::{Mutex, PoisonError};

use karhunen_core::kernel::data::matrix::{Matrix, View};
use karhunen_core::kernel::simd::InstructionSet;

/// Sizes on both sides of every vector, strip and tile.
pub const EDGES: [usize; 14] = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 25, 33, 49];

/// Runs `test` with each instruction set that the machine has, the baseline first.
pub fn on_each_instruction_set(mut test: impl FnMut(InstructionSet)) {
    static CAP: Mutex<()> = Mutex::new(());
    let _alone = CAP.lock().unwrap_or_else(PoisonError::into_inner);
    for set in InstructionSet::ALL {
        set.cap();
        if InstructionSet::current() == set {
            test(set);
        }
    }
}

/// Exactly as many values as asked for, so that a memory checker sees any read past them.
pub fn random_values(count: usize, seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.f64() - 0.5).collect()
}

pub fn random(rows: usize, cols: usize, seed: u64) -> Matrix {
    Matrix::of(View::new(&random_values(rows * cols, seed), rows, cols, cols)).unwrap()
}

pub fn plain_product(a: View, b: View) -> Matrix {
    Matrix::from_fn(a.shape().0, b.shape().1, |i, j| (0..a.shape().1).map(|k| a.at(i, k) * b.at(k, j)).sum()).unwrap()
}

#[track_caller]
pub fn assert_close(actual: View, expected: View, tolerance: f64) {
    assert_eq!(actual.shape(), expected.shape());
    let (rows, cols) = actual.shape();
    for (i, j) in (0..rows).flat_map(|i| (0..cols).map(move |j| (i, j))) {
        let (x, y) = (actual.at(i, j), expected.at(i, j));
        assert!((x - y).abs() <= tolerance, "{x} is not {y} at ({i}, {j}) of {rows} by {cols}");
    }
}
