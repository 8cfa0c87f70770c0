//! y = A x for a symmetric A and a few vectors x, like SYMV, and the update A - Uᵀ V of its triangle, like GEMMT.
//!
//! Reading A is what takes time, so only its lower triangle is read.

use std::ops::Range;

use super::level1;
use crate::Result;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::gemm::driver;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::{Real, Simd, dispatch, load, store};
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _};
use crate::runtime::cost::TASK_NANOS;
use crate::runtime::pool;

/// Rows that share each load of x and y.
const ROWS: usize = 4;
/// The triangle is cut into two parts from this size. Products follow each other so closely that the workers stay awake,
/// so a part of a few microseconds repays.
const SHARED_SIZE: usize = 256;
/// It is cut into more once each has the area of a triangle of this size.
const PART_SIZE: usize = 512;
const MAX_PARTS: usize = 32;

/// Room for the partial results of [`multiply`] on `count` vectors, and matrices up to this size.
pub fn workspace(size: usize, count: usize) -> Result<Matrix> {
    Matrix::zeros(parts(size) - 1, count * size.next_multiple_of(f64::STRIP))
}

fn parts(size: usize) -> usize {
    if size < SHARED_SIZE { 1 } else { 1 << (size * size / (PART_SIZE * PART_SIZE)).clamp(2, MAX_PARTS).ilog2() }
}

/// The time to tell the pool, so that it gives each part a thread. The part then stays in that thread's cache.
fn nanos(size: usize) -> f64 {
    parts(size) as f64 * TASK_NANOS
}

/// The rows of the triangle, in parts of equal area. The last rows come first: the calling thread takes them, and they
/// are those that tridiagonalisation reads next.
fn cut(size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
    let parts = parts(size);
    let edge = move |i: usize| {
        ((size as f64 * (i as f64 / parts as f64).sqrt()) as usize).next_multiple_of(f64::STRIP).min(size)
    };
    (0..parts).rev().map(move |i| edge(i)..edge(i + 1))
}

/// Subtracts `left`ᵀ `right` from the leading block of `a`. Each part mostly stays with the thread that multiplies it.
pub fn subtract(a: &mut Matrix, left: View, right: View) -> Result<()> {
    let (size, mut rest) = (right.cols, Some(a.view_mut()));
    let split = move |rows: Range<usize>| {
        let (above, part) = rest.take().expect("each part leaves a rest").rows(0..rows.end).split(rows.start);
        rest = Some(above);
        (rows, part)
    };
    pool::for_each(cut(size).map(split), pool::if_even(parts(size), nanos(size)), |(rows, part)| {
        let out = Target::lower_from(part.cols(0..rows.end), rows.start);
        driver::multiply(out, Update::Subtract, left.cols(rows.clone()).t(), right.cols(0..rows.end))
    })
}

/// Sets each vector in y to the leading block of `a` times that in x. Their entries from `size` on hold anything
/// afterwards.
///
/// The vectors follow each other, and each ends with its strip. Those in x are 0 from `size` on. The squares on the
/// diagonal, a vector or four entries wide, must hold both their triangles, as [`Target::lower`] leaves them.
///
/// `more` may add terms to y. It runs with the first part, while the other threads start on theirs.
pub fn multiply(
    a: &Matrix,
    size: usize,
    (x, y): (&[f64], &mut [f64]),
    workspace: &mut Matrix,
    more: impl Fn(&mut [f64]) + Sync,
) {
    let whole = size.next_multiple_of(f64::STRIP);
    assert!(0 < size && size <= a.rows().min(a.cols()) && x.len().is_multiple_of(whole) && y.len() == x.len());
    let part = |rows: Range<usize>, y: &mut [f64]| {
        y.chunks_mut(whole).for_each(|y| y[..rows.end.next_multiple_of(f64::STRIP)].fill(0.0));
        if rows.end == size {
            more(y);
        }
        let groups = rows.len().div_ceil(ROWS);
        dispatch!(simd => for group in 0..groups {
            // Tridiagonalisation calls again with one row fewer. Turning round then starts with the rows still in the
            // cache.
            let (first, mut at) = (rows.start + ROWS * if size.is_multiple_of(2) { group } else { groups - 1 - group }, 0);
            // SAFETY: `first` lies below `size`, which `a` reaches, and x and y hold these vectors.
            unsafe {
                while at + 2 * whole <= x.len() {
                    add_rows::<_, 2>(simd, a, first, &x[at..], &mut y[at..], whole);
                    at += 2 * whole;
                }
                if at < x.len() {
                    add_rows::<_, 1>(simd, a, first, &x[at..], &mut y[at..], whole);
                }
            }
        });
    };
    let stride = workspace.stride();
    let mut outputs = std::iter::once(&mut *y).chain(workspace.padded_mut().chunks_mut(stride));
    let tasks = cut(size).map(|rows| (rows, outputs.next().expect("the workspace has room")));
    pool::for_all(tasks, nanos(size), |(rows, y)| part(rows, &mut y[..x.len()]));
    for (index, rows) in cut(size).skip(1).enumerate() {
        for (y, more) in y.chunks_mut(whole).zip(workspace.row(index).chunks(whole)) {
            level1::add_multiple(&mut y[..rows.end], 1.0, more);
        }
    }
}

/// The rows of `vectors` times the symmetric `a`.
pub fn product(vectors: View, a: &Matrix) -> Result<Matrix> {
    let (count, size) = vectors.shape();
    let whole = size.next_multiple_of(f64::STRIP);
    let mut both = Matrix::zeros(2, count * whole)?;
    let (mut x, mut y) = both.view_mut().split(1);
    ViewMut::new(x.row(0), count, size, whole).assign(vectors);
    multiply(a, size, (x.row(0), y.row(0)), &mut workspace(size, count)?, |_| ());
    Matrix::of(View::new(y.row(0), count, size, whole))
}

/// Adds what [`ROWS`] rows of the triangle from `first` on, and their mirror image, give to `COUNT` vectors of y.
///
/// Rows past the edge repeat the last.
///
/// # Safety
/// `first` is a multiple of [`ROWS`], and a row and a column of `a`. The vectors in x and y are `step` apart, and reach
/// the end of the strip that holds `first`.
#[inline(always)]
unsafe fn add_rows<S: Simd, const COUNT: usize>(
    simd: S,
    a: &Matrix,
    first: usize,
    x: &[f64],
    y: &mut [f64],
    step: usize,
) {
    let (lanes, zero) = (S::f64s::LEN, S::f64s::splat(simd, 0.0));
    let (square, x, y) = (lanes.max(ROWS), x.as_ptr(), y.as_mut_ptr());
    let (edge, mut rows) = (first / square * square, [x; ROWS]);
    let [mut dots, mut factors] = [[[zero; ROWS]; COUNT]; 2];
    // SAFETY: columns stay below the end of the strip that holds `first`, to which the rows of `a` are padded.
    unsafe {
        for i in 0..ROWS {
            rows[i] = a.padded().as_ptr().add((first + i).min(a.rows() - 1) * a.stride());
            for c in 0..COUNT {
                factors[c][i] = S::f64s::splat(simd, *x.add(c * step + first + i));
            }
        }
        for j in (0..edge).step_by(lanes) {
            let mut entries = [zero; ROWS];
            for i in 0..ROWS {
                entries[i] = load::<S, f64, f64>(simd, rows[i].add(j));
            }
            for c in 0..COUNT {
                let at = c * step + j;
                let (across, mut sum) = (load::<S, f64, f64>(simd, x.add(at)), load::<S, f64, f64>(simd, y.add(at)));
                for i in 0..ROWS {
                    dots[c][i] = entries[i].mul_add(across, dots[c][i]);
                    sum = entries[i].mul_add(factors[c][i], sum);
                }
                store::<S, f64>(sum, y.add(at));
            }
        }
        for c in 0..COUNT {
            for i in 0..ROWS {
                for j in (edge..edge + square).step_by(lanes) {
                    // The padding of a row may hold anything.
                    let across = load::<S, f64, f64>(simd, x.add(c * step + j));
                    let entries = across.simd_eq(0.0).select(zero, load::<S, f64, f64>(simd, rows[i].add(j)));
                    dots[c][i] = entries.mul_add(across, dots[c][i]);
                }
                *y.add(c * step + first + i) += dots[c][i].reduce_sum();
            }
        }
    }
}
