//! The Gram matrix Z Zᵀ of a table with few rows, like SYRK, and the moments of its columns, in one pass.
//!
//! A band of whole columns is read once, and is centred, scaled and multiplied while it is in the cache.

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::{Kind, Order, Table};
use crate::kernel::gemm::block_sizes::DOT_GRAM_ROWS;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::pack::{Panel, PanelWriter};
use crate::kernel::gemm::pack_loop::Sink as _;
use crate::kernel::simd::prefetch::{NEAR, Prefetch, touch};
use crate::kernel::simd::{MAX_LANES, Real, Simd, dispatch, load, store};
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _};
use crate::kernel::skinny::dot;
use crate::kernel::skinny::lines::Lines;

/// Vectors of columns that are summed side by side.
const WAYS: usize = 2;
/// The columns that those hold at most.
const STEP: usize = WAYS * f64::STRIP;
/// Cells of each row that are fetched before they are needed.
const AHEAD: usize = 24;

/// The weights of the rows.
#[derive(Clone, Copy)]
pub struct RowWeights<'a> {
    /// The square root of each row's weight. A row of weight 0 is ignored, whatever it holds.
    pub sqrt_weights: &'a [f64],
    pub total: f64,
    /// A row with much of the weight. Sums start from it, which makes a constant column exactly 0.
    pub heavy: usize,
}

/// One thread's band.
pub struct ColumnBand {
    /// The cells, if they cannot be read where they lie.
    copy: Option<Panel>,
    /// The centred rows. If they are many, it holds one step of them on its way to `transposed`.
    centered: Matrix,
    transposed: Option<Panel>,
    /// The two parts of each column's mean, and its variance.
    moments: Matrix,
    /// Where each row is read.
    lines: Vec<*const f64>,
    cols: usize,
    ahead: Prefetch,
}

impl ColumnBand {
    /// Room for `rows` rows of up to `cols` columns.
    pub fn new(rows: usize, cols: usize) -> Result<Self> {
        let (cols, many) = (cols.next_multiple_of(STEP), rows > DOT_GRAM_ROWS);
        Ok(Self {
            copy: None,
            centered: Matrix::zeros(rows.next_multiple_of(f64::STRIP), if many { STEP } else { cols })?,
            transposed: many.then(|| Panel::strips(cols, rows)).transpose()?,
            moments: Matrix::zeros(3, cols)?,
            lines: vec![std::ptr::null(); rows],
            cols: 0,
            ahead: Prefetch::default(),
        })
    }

    /// Takes the rows of `table`, less their mean if `centered`, times the square roots of their weights.
    ///
    /// Returns for each column two floats whose sum is its mean, and its variance with `ddof=0`. That is 0 only for a
    /// constant column, even if it underflows, and is not finite if a cell is not.
    pub fn read(&mut self, table: Table, masses: RowWeights, centered: bool) -> Result<[&[f64]; 3]> {
        let ((rows, cols), room) = (table.shape(), self.moments.cols());
        assert!(rows == self.lines.len() && rows == masses.sqrt_weights.len() && cols <= room);
        let in_place =
            table.kind() == Some(Kind::F64) && table.order() == Some(Order::Rows) && cols.is_multiple_of(STEP);
        let table = match &mut self.copy {
            _ if in_place => table,
            copy => {
                let copy = match copy {
                    Some(copy) => copy,
                    None => copy.insert(Panel::rows(rows, room)?),
                };
                copy.pack(&Standardized::plain(table), 0..rows, 0..cols, None)?;
                Table::of(View::new(copy.view().values, rows, room, copy.view().row_step))
            }
        };
        let regular = table.lines();
        for (i, (line, &sqrt_weight)) in self.lines.iter_mut().zip(masses.sqrt_weights).enumerate() {
            let i = if sqrt_weight == 0.0 { masses.heavy } else { i };
            *line = regular
                .map_or_else(|| table.address(i, 0), |(start, step)| start.wrapping_offset(i as isize * step))
                .cast();
        }
        let mut store = self.transposed.as_mut().map(|panel| panel.store((cols, rows), true));
        dispatch!(simd => for first in (0..cols).step_by(WAYS * lanes(simd)) {
            let stride = self.centered.stride();
            let out = self.centered.padded_mut()[if store.is_some() { 0 } else { first }..].as_mut_ptr();
            // SAFETY: the lines and the rows of `centered` hold whole steps, and the latter whole squares.
            unsafe {
                center(simd, (&self.lines, out, stride), first, masses, centered, &mut self.moments);
                if let Some(store) = &mut store {
                    hand_over(simd, (out, stride), first, store);
                }
            }
        });
        self.cols = cols;
        Ok([0, 1, 2].map(|part| &self.moments.row(part)[..cols]))
    }

    /// Multiplies each column by its inverse scale.
    pub fn scale(&mut self, inverse_scales: &[f64]) {
        match &mut self.transposed {
            Some(panel) => panel.scale_rows(inverse_scales),
            None => dispatch!(_ => for i in 0..self.lines.len() {
                self.centered.row_mut(i).iter_mut().zip(inverse_scales).for_each(|(cell, inverse_scale)| *cell *= inverse_scale);
            }),
        }
    }

    /// Adds the products of the rows to the lower triangle of `gram`, and meanwhile fetches the `next` band.
    pub fn add_gram(&mut self, gram: &mut Matrix, next: Table) {
        let (rows, cols) = (self.lines.len(), self.cols);
        let Some(block) = self.transposed.as_ref().map(Panel::operand) else {
            let cells = self.centered.view().rows(0..rows).cols(0..cols);
            return dot::for_each(Lines::of(cells), cells, true, |i, j, sum| gram[(i, j)] += sum);
        };
        self.ahead.aim::<f64>(next, cols * rows * (rows + f64::STRIP) / 2);
        Target::lower(gram.view_padded()).update(Update::Add, block, block, &mut self.ahead);
    }
}

#[inline(always)]
fn lanes<S: Simd>(_: S) -> usize {
    S::f64s::LEN
}

/// Gives `store` the columns from `first` on that [`center`] has left in `cells`.
///
/// # Safety
/// `cells` has the store's rows, to whole squares, of [`WAYS`] vectors each.
#[inline(always)]
unsafe fn hand_over<S: Simd>(simd: S, (cells, stride): (*mut f64, usize), first: usize, store: &mut PanelWriter<f64>) {
    let (lanes, (rows, cols)) = (S::f64s::LEN, store.shape());
    for row in (0..rows).step_by(lanes) {
        for col in (0..(cols - first).min(WAYS * lanes)).step_by(lanes) {
            let mut square = [S::f64s::splat(simd, 0.0); MAX_LANES];
            // SAFETY: the caller vouches for the cells, and the square starts within the store's shape.
            unsafe {
                for l in 0..lanes {
                    square[l] = load::<S, f64, f64>(simd, cells.add((row + l) * stride + col));
                }
                store.take(simd, square, Order::Rows, row, first + col);
            }
        }
    }
}

/// The corrected two-pass algorithm (Chan, Golub and LeVeque, 1983), on the differences from the heavy row.
///
/// # Safety
/// [`WAYS`] vectors are readable from `first` on in each of the `lines`, and writable in as many rows of `out`.
#[inline(always)]
unsafe fn center<S: Simd>(
    simd: S,
    (lines, out, stride): (&[*const f64], *mut f64, usize),
    first: usize,
    RowWeights { sqrt_weights, total, heavy }: RowWeights,
    centered: bool,
    moments: &mut Matrix,
) {
    let (lanes, zero, share) = (S::f64s::LEN, S::f64s::splat(simd, 0.0), 1.0 / total);
    let [mut origins, mut means, mut spans, mut rests, mut squares] = [[zero; WAYS]; 5];
    // SAFETY: the caller vouches for it.
    unsafe {
        for w in 0..WAYS {
            origins[w] = load::<S, f64, f64>(simd, lines[heavy].add(first + w * lanes));
        }
        for (i, (line, &sqrt_weight)) in lines.iter().zip(sqrt_weights).enumerate() {
            for w in 0..WAYS {
                if (w * lanes).is_multiple_of(f64::STRIP) {
                    touch::<NEAR>(line.wrapping_add(first + w * lanes + AHEAD).addr());
                }
                let cell = load::<S, f64, f64>(simd, line.add(first + w * lanes));
                store::<S, f64>(cell, out.add(i * stride + w * lanes));
                means[w] = (cell - origins[w]).mul_add(sqrt_weight * sqrt_weight * share, means[w]);
                spans[w] = S::f64s::from_bits(spans[w].to_bits() | (cell - origins[w]).to_bits());
            }
        }
        for (i, &sqrt_weight) in sqrt_weights[..lines.len()].iter().enumerate() {
            for w in 0..WAYS {
                let place = out.add(i * stride + w * lanes);
                let cell = load::<S, f64, f64>(simd, place);
                let deviation = ((cell - origins[w]) - means[w]) * sqrt_weight;
                (rests[w], squares[w]) =
                    (deviation.mul_add(sqrt_weight, rests[w]), deviation.mul_add(deviation, squares[w]));
                store::<S, f64>(if centered { deviation } else { cell * sqrt_weight }, place);
            }
        }
    }
    for w in 0..WAYS {
        let least = spans[w].simd_eq(0.0).select(zero, S::f64s::splat(simd, f64::MIN_POSITIVE));
        let parts = [origins[w], rests[w].mul_add(share, means[w]), squares[w].mul_add(share, least)];
        for part in 0..3 {
            parts[part].store_slice(&mut moments.row_mut(part)[first + w * lanes..][..lanes]);
        }
    }
}
