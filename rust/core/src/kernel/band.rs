//! A band of whole columns of a short table. It is read once, and is centred and multiplied while it is in the cache.

use super::blocks;
use super::long;
use super::matrix::Matrix;
use super::pack::{Panel, Source};
use super::prefetch::Prefetch;
use super::simd::{Real, Simd, dispatch};
use super::simd::{Select as _, SimdBase as _, SimdFloat as _};
use super::table::Table;
use super::tile::{Target, Update};
use crate::Result;

/// Vectors of columns that are summed side by side.
const WAYS: usize = 4;
/// Up to this many rows, their dot products are cheaper than transposing them for the tiles.
const FEW_ROWS: usize = 48;
/// Columns that are transposed and multiplied at a time.
const RUN: usize = 128;

/// How the rows count.
#[derive(Clone, Copy)]
pub struct Masses<'a> {
    /// The root of each row's weight. A row whose root is 0 is ignored, whatever it holds.
    pub roots: &'a [f64],
    pub total: f64,
    /// A row with much of the weight. Sums start from it, which makes a constant column exactly 0.
    pub heavy: usize,
}

/// One thread's band.
pub struct Band {
    cells: Panel<f64>,
    transposed: Option<Panel<f64>>,
    /// The two parts of each column's mean, and its variance.
    moments: Matrix,
    ahead: Prefetch,
}

impl Band {
    /// Room for `rows` rows of up to `cols` columns.
    pub fn new(rows: usize, cols: usize) -> Result<Self> {
        let cols = cols.next_multiple_of(WAYS * f64::STRIP);
        Ok(Self {
            cells: Panel::rows(rows, cols)?,
            transposed: (rows > FEW_ROWS).then(|| Panel::strips(RUN.min(cols), rows)).transpose()?,
            moments: Matrix::zeros(3, cols)?,
            ahead: Prefetch::default(),
        })
    }

    /// Takes the rows of `table`, less their mean if `centered`, times their roots.
    ///
    /// Returns for each column two floats whose sum is its mean, and its variance with `ddof=0`. That is 0 only for a
    /// constant column, even if it underflows, and is not finite if a cell is not.
    pub fn read(&mut self, table: Table, masses: Masses, centered: bool) -> Result<[&[f64]; 3]> {
        let (rows, cols) = table.shape();
        self.cells.pack(&Source::plain(table), 0..rows, 0..cols, None)?;
        let cells = self.cells.view_mut(rows);
        let (values, stride) = (cells.values, cells.row_step);
        for i in (0..rows).filter(|&i| masses.roots[i] == 0.0) {
            values.copy_within(masses.heavy * stride..masses.heavy * stride + cols, i * stride);
        }
        dispatch!(simd => center(simd, values, stride, cols, masses, centered, &mut self.moments));
        Ok([0, 1, 2].map(|part| &self.moments.row(part)[..cols]))
    }

    /// Multiplies each column by its gain.
    pub fn scale(&mut self, gains: &[f64]) {
        let rows = self.cells.view().rows;
        let mut cells = self.cells.view_mut(rows);
        dispatch!(_ => for i in 0..rows {
            cells.row(i).iter_mut().zip(gains).for_each(|(cell, gain)| *cell *= gain);
        });
    }

    /// Adds the products of the rows to the lower triangle of `gram`, and meanwhile fetches the `next` band.
    pub fn add_gram(&mut self, gram: &mut Matrix, next: Table) -> Result<()> {
        let cells = self.cells.view();
        let (rows, cols) = cells.shape();
        let Some(transposed) = &mut self.transposed else {
            long::add_dots(gram, cells, cells, true);
            return Ok(());
        };
        self.ahead.aim::<f64>(next, cols * rows * (rows + f64::STRIP) / 2);
        for run in blocks::cut(cols, RUN) {
            transposed.pack(&Source::plain(Table::of(cells)).t(), run, 0..rows, None)?;
            let block = transposed.operand();
            Target::lower(gram.view_padded()).update(Update::Add, block, block, &mut self.ahead);
        }
        Ok(())
    }
}

/// The corrected two-pass algorithm (Chan, Golub and LeVeque, 1983), on the differences from the heavy row.
#[inline(always)]
fn center<S: Simd>(
    simd: S,
    cells: &mut [f64],
    stride: usize,
    cols: usize,
    Masses { roots, total, heavy }: Masses,
    centered: bool,
    moments: &mut Matrix,
) {
    let (lanes, zero, share) = (S::f64s::LEN, S::f64s::splat(simd, 0.0), 1.0 / total);
    for first in (0..cols).step_by(WAYS * lanes) {
        let [mut origins, mut means, mut spans, mut rests, mut squares] = [[zero; WAYS]; 5];
        for w in 0..WAYS {
            origins[w] = S::f64s::from_slice(simd, &cells[heavy * stride + first + w * lanes..][..lanes]);
        }
        for (i, &root) in roots.iter().enumerate() {
            let row = &cells[i * stride + first..][..WAYS * lanes];
            for w in 0..WAYS {
                let distance = S::f64s::from_slice(simd, &row[w * lanes..][..lanes]) - origins[w];
                means[w] = distance.mul_add(root * root * share, means[w]);
                spans[w] = S::f64s::from_bits(spans[w].to_bits() | distance.to_bits());
            }
        }
        for (i, &root) in roots.iter().enumerate() {
            let row = &mut cells[i * stride + first..][..WAYS * lanes];
            for w in 0..WAYS {
                let place = &mut row[w * lanes..][..lanes];
                let cell = S::f64s::from_slice(simd, place);
                let deviation = ((cell - origins[w]) - means[w]) * root;
                (rests[w], squares[w]) = (deviation.mul_add(root, rests[w]), deviation.mul_add(deviation, squares[w]));
                if centered { deviation } else { cell * root }.store_slice(place);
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
}
