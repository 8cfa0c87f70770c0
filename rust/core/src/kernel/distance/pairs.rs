//! The inner loops of Σ d (x - y)(x - y)ᵀ over pairs of rows with weights d: degrees, differences and distances.
//!
//! Rows are passed with their padding, as whole strips.

use std::ops::Range;

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::{Kind, Order, Table};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::prefetch::{NEAR, touch};
use crate::kernel::simd::{Real, Simd, dispatch, load, store};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// Rows of weights that [`row_and_column_sums`] holds in registers.
const SUMMED_ROWS: usize = 8;
/// Vectors that [`laplacian_rows`] sums at once, to hide the latency of each sum.
const SUMMED_VECTORS: usize = 4;
/// Rows that are picked from a matrix of more bytes than this are fetched this many turns before they are used.
const CACHED_BYTES: usize = 128 << 10;
const ROWS_AHEAD: usize = 8;
/// After this many cache lines of a row, the processor's own prefetcher has caught on.
const FIRST_LINES: usize = 8;

/// An edge to row j from a row that the context gives, with its length or the square root of its weight.
pub type Edge = (usize, f64);

/// Prefetches the start of a row.
#[inline(always)]
fn fetch(row: &[f64]) {
    row.iter().step_by(f64::STRIP).take(FIRST_LINES).for_each(|cell| touch::<NEAR>(std::ptr::from_ref(cell).addr()));
}

/// Row `i` with its padding.
#[inline(always)]
pub fn padded_row(matrix: &Matrix, i: usize) -> &[f64] {
    &matrix.padded()[i * matrix.stride()..][..matrix.cols().next_multiple_of(f64::STRIP)]
}

/// A table, or its transpose if its columns are what lies together in memory, read a block at a time.
#[derive(Clone, Copy)]
pub struct BlockReader<'a> {
    pub source: Standardized<'a>,
    in_place: Option<View<'a>>,
}

impl<'a> BlockReader<'a> {
    /// The table must not be empty.
    pub fn new(table: Table<'a>) -> Self {
        let source = Standardized { transposed: table.nearest_order() == Order::Columns, ..Standardized::plain(table) };
        let ((rows, cols), start) = (source.shape(), table.address(0, 0).cast::<f64>());
        let last = table.address(table.shape().0 - 1, table.shape().1 - 1).cast::<f64>();
        let gapless = table.kind() == Some(Kind::F64) && table.order().is_some() && !table.is_picked();
        let whole = last == start.wrapping_add(rows * cols - 1) && table.reaches(last.wrapping_add(1).cast());
        let in_place = (gapless && whole && start.is_aligned()).then(|| {
            // SAFETY: the cells are aligned `f64` in one buffer, and they fill it from `start` to `last`.
            View::new(unsafe { std::slice::from_raw_parts(start, rows * cols) }, rows, cols, cols)
        });
        Self { source, in_place }
    }

    /// A block in rows, where it lies or else converted into `panel`.
    pub fn read<'b>(&'b self, rows: Range<usize>, cols: Range<usize>, panel: &'b mut Panel) -> Result<View<'b>> {
        if let Some(view) = self.in_place {
            return Ok(view.rows(rows).cols(cols));
        }
        panel.pack(&self.source, rows, cols, None)?;
        Ok(panel.view())
    }
}

/// For a `block` B, adds B `factors` to `across`, and Bᵀ u to v for each (u, v) of `down`: several GEMVs in one reading.
///
/// Returns the least entry, or 0 if that is less, and NaN shows in the sums. If `N` is 1 it always returns 0, for that
/// is the case of weights that we have computed, which need no check.
pub fn row_and_column_sums<const N: usize>(
    block: View,
    factors: &[f64],
    across: &mut [f64],
    mut down: [(&[f64], &mut [f64]); N],
) -> f64 {
    assert_eq!(block.col_step, 1);
    let (whole, mut least) = (block.rows / SUMMED_ROWS * SUMMED_ROWS, 0.0f64);
    dispatch!(simd => {
        for first in (0..whole).step_by(SUMMED_ROWS) {
            least = least.min(sum_rows::<_, SUMMED_ROWS, N>(simd, block, first, factors, across, &mut down));
        }
        for first in whole..block.rows {
            least = least.min(sum_rows::<_, 1, N>(simd, block, first, factors, across, &mut down));
        }
    });
    least
}

#[inline(always)]
fn sum_rows<S: Simd, const ROWS: usize, const N: usize>(
    simd: S,
    block: View,
    first: usize,
    factors: &[f64],
    across: &mut [f64],
    down: &mut [(&[f64], &mut [f64]); N],
) -> f64 {
    let (lanes, cols, zero) = (S::f64s::LEN, block.cols, S::f64s::splat(simd, 0.0));
    let (mut rows, mut times) = ([&factors[..cols]; ROWS], [[0.0; ROWS]; N]);
    for i in 0..ROWS {
        rows[i] = &block.values[(first + i) * block.row_step..][..cols];
        (0..N).for_each(|k| times[k][i] = down[k].0[first + i]);
    }
    assert!(down.iter().all(|(_, totals)| totals.len() >= cols));
    let (mut sums, mut least, whole) = ([zero; ROWS], [zero; 2], cols / lanes * lanes);
    for j in (0..whole).step_by(lanes) {
        // SAFETY: the rows, the factors and the totals have `cols` values each, and the vector at `j` ends within them.
        unsafe {
            let read = |values: &[f64]| values.as_ptr().add(j);
            let (factor, mut totals) = (load::<S, f64, f64>(simd, read(factors)), [zero; N]);
            for i in 0..ROWS {
                let cells = load::<S, f64, f64>(simd, read(rows[i]));
                sums[i] = cells.mul_add(factor, sums[i]);
                for k in 0..N {
                    totals[k] = cells.mul_add(times[k][i], totals[k]);
                }
                if N != 1 {
                    least[i % 2] = least[i % 2].min(cells);
                }
            }
            for k in 0..N {
                let total = down[k].1.as_mut_ptr().add(j);
                store::<S, f64>(load::<S, f64, f64>(simd, total) + totals[k], total);
            }
        }
    }
    let mut least = least[0].min(least[1]).reduce_min();
    for i in 0..ROWS {
        across[first + i] += sums[i].reduce_sum();
    }
    for j in whole..cols {
        for i in 0..ROWS {
            across[first + i] += rows[i][j] * factors[j];
            (0..N).for_each(|k| down[k].1[j] += rows[i][j] * times[k][i]);
            least = least.min(rows[i][j]);
        }
    }
    least
}

/// out = (x - y) factor.
pub fn difference(out: &mut [f64], x: &[f64], y: &[f64], factor: f64) {
    dispatch!(simd => differ(simd, out, x, y, factor));
}

#[inline(always)]
fn differ<S: Simd>(simd: S, out: &mut [f64], x: &[f64], y: &[f64], factor: f64) {
    let lanes = S::f64s::LEN;
    for ((out, x), y) in out.chunks_exact_mut(lanes).zip(x.chunks_exact(lanes)).zip(y.chunks_exact(lanes)) {
        ((S::f64s::from_slice(simd, x) - S::f64s::from_slice(simd, y)) * factor).store_slice(out);
    }
}

/// Sets a row of `out` to (x - y) √d for each edge (j, √d), where y is row j of `points`.
pub fn differences(out: ViewMut, x: &[f64], points: &Matrix, edges: &[Edge]) {
    assert!(out.padded);
    dispatch!(simd => {
        if size_of_val(points.padded()) > CACHED_BYTES * ROWS_AHEAD {
            edges.iter().take(2 * ROWS_AHEAD).for_each(|&(j, _)| fetch(padded_row(points, j)));
        }
        for (k, &(j, sqrt_weight)) in edges.iter().enumerate() {
            differ(simd, &mut out.values[k * out.row_step..][..x.len()], x, padded_row(points, j), sqrt_weight);
        }
    });
}

/// Sets the number of each edge to the [`squared_distance`] of `x` from that row of `points`.
pub fn squared_distances(x: &[f64], points: &Matrix, inverse_scales: &[f64], edges: &mut [Edge]) {
    dispatch!(simd => for (j, square) in edges {
        *square = squared_distance_with(simd, x, padded_row(points, *j), inverse_scales);
    });
}

/// The sum of the squares of (x - y) times the inverse scales.
pub fn squared_distance(x: &[f64], y: &[f64], inverse_scales: &[f64]) -> f64 {
    dispatch!(simd => squared_distance_with(simd, x, y, inverse_scales))
}

#[inline(always)]
fn squared_distance_with<S: Simd>(simd: S, x: &[f64], y: &[f64], inverse_scales: &[f64]) -> f64 {
    let (lanes, mut sum) = (S::f64s::LEN, S::f64s::splat(simd, 0.0));
    let pairs = x.chunks_exact(lanes).zip(y.chunks_exact(lanes));
    for ((x, y), scales) in pairs.zip(inverse_scales.chunks_exact(lanes)) {
        let step = (S::f64s::from_slice(simd, x) - S::f64s::from_slice(simd, y)) * S::f64s::from_slice(simd, scales);
        sum = step.mul_add(step, sum);
    }
    sum.reduce_sum()
}

/// Sets row k of `out` to the sum, over j < i, of `weights[i][j]` (x_i - x_j), where i = `first + k`.
///
/// `out` must be padded as `points` is.
pub fn laplacian_rows(out: ViewMut, first: usize, weights: &Matrix, points: &Matrix) {
    assert!(out.padded && out.cols == points.cols());
    dispatch!(simd => laplacian_rows_with(simd, out, first, weights, points));
}

#[inline(always)]
fn laplacian_rows_with<S: Simd>(simd: S, out: ViewMut, first: usize, weights: &Matrix, points: &Matrix) {
    let (lanes, mut col) = (S::f64s::LEN, 0);
    while col < out.cols {
        let many = col + SUMMED_VECTORS * lanes <= out.cols;
        for k in 0..out.rows {
            let (out, weights) = (&mut out.values[k * out.row_step + col..], &weights.row(first + k)[..first + k]);
            match many {
                true => {
                    laplacian_vectors::<S, SUMMED_VECTORS>(simd, out, weights, &points.padded()[col..], points.stride())
                }
                false => laplacian_vectors::<S, 1>(simd, out, weights, &points.padded()[col..], points.stride()),
            }
        }
        col += lanes * if many { SUMMED_VECTORS } else { 1 };
    }
}

#[inline(always)]
fn laplacian_vectors<S: Simd, const N: usize>(
    simd: S,
    out: &mut [f64],
    weights: &[f64],
    points: &[f64],
    stride: usize,
) {
    let (lanes, zero) = (S::f64s::LEN, S::f64s::splat(simd, 0.0));
    let (mut own, mut sums) = ([zero; N], [zero; N]);
    for v in 0..N {
        own[v] = S::f64s::from_slice(simd, &points[weights.len() * stride + v * lanes..][..lanes]);
    }
    for (j, &weight) in weights.iter().enumerate() {
        let other = &points[j * stride..][..N * lanes];
        for v in 0..N {
            sums[v] = (own[v] - S::f64s::from_slice(simd, &other[v * lanes..][..lanes])).mul_add(weight, sums[v]);
        }
    }
    for v in 0..N {
        sums[v].store_slice(&mut out[v * lanes..][..lanes]);
    }
}

/// What the rows of each class are measured from, and the square roots of their weights.
pub struct Anchors<'a> {
    pub points: &'a Matrix,
    pub sqrt_weights: &'a [f64],
}

/// Subtracts from each row of `block` the anchor of its class, and adds the difference to the class's row of `sums` and
/// its squares to `squares`. The row is left as the difference times the square root of the class's weight.
pub fn center_by_class(block: ViewMut, classes: &[u32], anchors: &Anchors, sums: &mut Matrix, squares: &mut Matrix) {
    assert!(block.padded);
    dispatch!(simd => center_by_class_with(simd, block, classes, anchors, sums, squares.padded_mut()));
}

#[inline(always)]
fn center_by_class_with<S: Simd>(
    simd: S,
    block: ViewMut,
    classes: &[u32],
    anchors: &Anchors,
    sums: &mut Matrix,
    squares: &mut [f64],
) {
    let (lanes, width, steps) =
        (S::f64s::LEN, block.cols.next_multiple_of(f64::STRIP), (anchors.points.stride(), sums.stride()));
    let (points, sums, squares) = (anchors.points.padded(), sums.padded_mut(), &mut squares[..width]);
    let distant = size_of_val(points) > CACHED_BYTES;
    for (i, class) in classes.iter().map(|&class| class as usize).enumerate() {
        if distant && let Some(&next) = classes.get(i + ROWS_AHEAD) {
            fetch(&points[next as usize * steps.0..][..width]);
            fetch(&sums[next as usize * steps.1..][..width]);
        }
        let (row, sqrt_weight) = (&mut block.values[i * block.row_step..][..width], anchors.sqrt_weights[class]);
        let inputs = row.chunks_exact_mut(lanes).zip(points[class * steps.0..][..width].chunks_exact(lanes));
        let outputs = sums[class * steps.1..][..width].chunks_exact_mut(lanes).zip(squares.chunks_exact_mut(lanes));
        for ((cells, anchor), (sum, square)) in inputs.zip(outputs) {
            let step = S::f64s::from_slice(simd, cells) - S::f64s::from_slice(simd, anchor);
            (S::f64s::from_slice(simd, sum) + step).store_slice(sum);
            step.mul_add(step, S::f64s::from_slice(simd, square)).store_slice(square);
            (step * sqrt_weight).store_slice(cells);
        }
    }
}
