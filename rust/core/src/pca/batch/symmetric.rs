//! Jacobi for a stack of symmetric matrices.

use libm::{ilogb, scalbn};

use super::pairs::rotate;
use crate::Result;
use crate::kernel::batched::interleave::{Slots, store};
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::lanes::{Lanes, Pack, set_identity, triangle, vectorized};
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::eigen::direct::jacobi;
use crate::linalg::sign::{EXACT_TIE, orient_in_lanes};
use crate::runtime::pool;

/// Larger matrices fill vectors on their own, and several would not fit in the cache.
const MAX_LANE_SIZE: usize = 64;

/// Writes the eigenvalues, descending, and the eigenvectors, as columns, of finite matrices of one `size`.
///
/// All lie end to end, and only lower triangles are read.
pub fn solve(matrices: &[f64], size: usize, values: &mut [f64], vectors: &mut [f64]) -> Result<()> {
    let (count, area) = (values.len() / size, size * size);
    let nanos = count as f64 * (30.0 + (size * area) as f64);
    let step = if size > MAX_LANE_SIZE { 1 } else { super::task_size(count, nanos) };
    let tasks = matrices.chunks(step * area).zip(values.chunks_mut(step * size)).zip(vectors.chunks_mut(step * area));
    pool::for_each(tasks, nanos, |((matrices, values), vectors)| {
        if size <= MAX_LANE_SIZE {
            return dispatch!(simd => solve_in_lanes(simd, matrices, size, values, vectors));
        }
        let mut pairs = jacobi::solve(&Matrix::of(View::new(matrices, size, size, size))?)?;
        pairs.orient(EXACT_TIE)?;
        values.copy_from_slice(&pairs.values);
        ViewMut::new(vectors, size, size, size).assign(pairs.vectors.view().t());
        Ok(())
    })
}

#[inline(always)]
fn solve_in_lanes<S: Simd>(
    simd: S,
    matrices: &[f64],
    size: usize,
    values: &mut [f64],
    vectors: &mut [f64],
) -> Result<()> {
    let (zero, area, lanes) = (Pack::new(simd, 0.0), size * size, Pack::<S>::LEN);
    let (mut a, mut diagonal, mut rows) = (vec![zero; triangle(size)], vec![zero; size], vec![zero; area]);
    for (round, matrices) in matrices.chunks(lanes * area).enumerate() {
        if round % 16 == 15 || size > 16 {
            pool::checkpoint()?;
        }
        a.fill(zero);
        let mut slots = Slots::default();
        let (mut largest, mut unit) = (zero, zero.splat(1.0));
        for (lane, matrix) in matrices.chunks_exact(area).enumerate() {
            slots.push(round * lanes + lane);
            for i in 0..size {
                a[triangle(i)..][..=i].iter_mut().zip(&matrix[i * size..]).for_each(|(to, &x)| *to.lane_mut(lane) = x);
            }
        }
        for entry in &a {
            largest = largest.max(entry.abs());
        }
        // The power of two that scales a matrix may not fit in a float, but its square root does.
        for lane in (0..lanes).filter(|&lane| largest.lane(lane) > 0.0) {
            *unit.lane_mut(lane) = scalbn(1.0, (jacobi::WORKING_EXPONENT - ilogb(largest.lane(lane))) / 2);
        }
        for entry in &mut a {
            *entry = *entry * unit * unit;
        }
        set_identity(&mut rows, size);
        rotate(simd, &mut a, &mut diagonal, &mut rows, &mut PrefetchQueue::default())?;
        vectorized!(simd, orient_in_lanes(&mut rows, size));
        let back = zero.splat(1.0) / unit;
        for i in 0..size {
            diagonal[i] = diagonal[i] * back * back + zero;
            (0..i).for_each(|j| rows.swap(i * size + j, j * size + i));
        }
        store(&diagonal, values, &slots);
        store(&rows, vectors, &slots);
    }
    Ok(())
}
