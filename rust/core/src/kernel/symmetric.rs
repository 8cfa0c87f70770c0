//! A symmetric matrix times a vector, reading only the lower triangle: half the work of reducing it to tridiagonal form.

use std::ops::Range;

use super::matrix::Matrix;
use super::simd::{Simd, dispatch, load, store};
use super::simd::{SimdBase as _, SimdFloat as _};
use super::{pool, vector};
use crate::Result;

/// Rows that share each load of x and y.
const ROWS: usize = 4;
/// Nanoseconds that one core takes for an entry of the triangle.
const ENTRY_NANOS: f64 = 0.25;
/// The triangle is cut into two parts from this size, and into `MAX_PARTS` from four times it.
const SHARED_SIZE: usize = 512;
const MAX_PARTS: usize = 8;

/// Room for the partial results of [`multiply`] on matrices up to this size.
pub fn workspace(size: usize) -> Result<Matrix> {
    Matrix::zeros(if size < SHARED_SIZE { 0 } else { MAX_PARTS }, size)
}

/// Sets the first `size` entries of y to the leading block of `a` times x. Later entries of y are spoilt.
///
/// x is 0 from `size` on, and x, y and the rows of `a` extend to whole strips. The squares on the diagonal, a vector or
/// four entries wide, must hold both their triangles, as [`super::tile::Target::lower`] leaves them.
pub fn multiply(a: &Matrix, size: usize, x: &[f64], y: &mut [f64], workspace: &mut Matrix) -> Result<()> {
    let whole = size.next_multiple_of(8);
    assert!(size <= whole && whole <= a.rows() && whole <= a.cols() && whole <= x.len());
    let part = |rows: Range<usize>, y: &mut [f64]| {
        let y = &mut y[..whole];
        y.fill(0.0);
        // SAFETY: the rows start at a whole strip and end within `whole`, which `a`, x and y all reach.
        dispatch!(simd => unsafe { add_rows(simd, a, rows.clone(), x, y) });
    };
    if size < SHARED_SIZE {
        part(0..size, y);
        return Ok(());
    }
    // Parts of equal area.
    let parts = if size < 4 * SHARED_SIZE { 2 } else { MAX_PARTS };
    let edge = |i: usize| ((size as f64 * (i as f64 / parts as f64).sqrt()) as usize).next_multiple_of(8).min(size);
    let stride = workspace.stride();
    let outputs = workspace.padded_mut().chunks_mut(stride).take(parts).enumerate();
    pool::for_each(outputs, (size * size) as f64 * ENTRY_NANOS, |(i, y)| {
        part(edge(i)..edge(i + 1), y);
        Ok(())
    })?;
    y[..size].copy_from_slice(&workspace.row(0)[..size]);
    (1..parts).for_each(|i| vector::add_multiple(&mut y[..size], 1.0, workspace.row(i)));
    Ok(())
}

/// Adds what `rows` of the triangle, and their mirror image, give to y.
///
/// # Safety
/// `rows` start at a whole strip, and `a` (both ways), x and y reach the end of the strip in which they end.
#[inline(always)]
unsafe fn add_rows<S: Simd>(simd: S, a: &Matrix, rows: Range<usize>, x: &[f64], y: &mut [f64]) {
    let (lanes, stride) = (S::f64s::LEN, a.stride());
    let square = lanes.max(ROWS);
    let (a, x, y) = (a.padded().as_ptr(), x.as_ptr(), y.as_mut_ptr());
    for first in rows.step_by(ROWS) {
        let edge = first / square * square;
        let mut dots = [S::f64s::splat(simd, 0.0); ROWS];
        let mut factors = dots;
        // SAFETY: rows and columns stay below the end of the strip that holds `first`.
        unsafe {
            for i in 0..ROWS {
                factors[i] = S::f64s::splat(simd, *x.add(first + i));
            }
            for j in (0..edge).step_by(lanes) {
                let (across, mut sum) = (load::<S, f64, f64>(simd, x.add(j)), load::<S, f64, f64>(simd, y.add(j)));
                for i in 0..ROWS {
                    let entries = load::<S, f64, f64>(simd, a.add((first + i) * stride + j));
                    dots[i] = entries.mul_add(across, dots[i]);
                    sum = entries.mul_add(factors[i], sum);
                }
                store::<S, f64>(sum, y.add(j));
            }
            for i in 0..ROWS {
                for j in (edge..edge + square).step_by(lanes) {
                    let entries = load::<S, f64, f64>(simd, a.add((first + i) * stride + j));
                    dots[i] = entries.mul_add(load::<S, f64, f64>(simd, x.add(j)), dots[i]);
                }
                *y.add(first + i) += dots[i].reduce_sum();
            }
        }
    }
}
