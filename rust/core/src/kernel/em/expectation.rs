//! Expected products of rows with gaps under a [`Predictor`], weighted by the rows' masses.
//!
//! But for its own noise, a gap is its column's row of the predictor times the row's scores and a 1. So whatever it adds to a
//! product is that row times a small matrix, which is the same for all gaps of a row.

use std::hint::black_box;

use super::conditional::{Group, HELD, Predictor, gather};
use super::gappy::{Gappy, pick, place};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::kernel::gemm::macrokernel::{Operand, Target, Update};
use crate::kernel::passes::syrk;
use crate::kernel::simd::prefetch::Prefetch;
use crate::kernel::simd::{Simd, dispatch, load, store};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::partition;

/// Rows of cells that are read side by side. The processor fetches no more streams ahead.
const STREAMS: usize = 16;
/// Gaps whose rows of the predictor and of the sums stay in the first-level cache.
const NEAR_GAPS: usize = 32;

/// The products of the columns with some quantities that each row has.
pub struct Sums {
    /// Those of the observed cells, a row for each quantity.
    pub observed: Matrix,
    /// Those of the gaps, in units of their noise and without it, a column for each quantity.
    pub gaps: Matrix,
    /// That of the [`Group::loss`].
    pub loss: f64,
}

impl Sums {
    pub fn new(count: usize, cols: usize) -> Result<Self> {
        Ok(Self { observed: Matrix::zeros(count, cols)?, gaps: Matrix::zeros(cols, count)?, loss: 0.0 })
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.loss += other.loss;
        syrk::add(&mut self.observed, other.observed).and(syrk::add(&mut self.gaps, other.gaps))
    }

    /// The products of the whole columns with the first `count` quantities, a row for each.
    pub fn totals(mut self, predictor: &Predictor, count: usize) -> Result<Matrix> {
        let gaps = Matrix::of(self.gaps.view().t())?;
        self.observed.truncate(count);
        dispatch!(_ => for r in 0..count {
            let gaps = gaps.row(r).iter().zip(&predictor.units);
            self.observed.row_mut(r).iter_mut().zip(gaps).for_each(|(sum, (gaps, unit))| *sum += gaps * unit);
        });
        Ok(self.observed)
    }

    /// Adds the rows of `block`, whose k + 1 quantities are their scores and a 1. Only the gaps are multiplied with that 1.
    pub fn add_scores(&mut self, predictor: &Predictor, block: &Gappy, masses: &[f64]) -> Result<()> {
        let mut scores = predictor.products(block)?;
        dispatch!(simd => self.add_score_gaps(simd, predictor, block, masses, &mut scores))?;
        self.add_observed(block, &scores, masses)
    }

    /// Adds the rows of `block`, whose quantities are their products with the columns of `vectors`.
    ///
    /// `scaled` are those with each row times its column's unit, and `known` the block's [`Predictor::products`].
    pub fn add_images(
        &mut self,
        predictor: &Predictor,
        (block, masses, known): (&Gappy, &[f64], &Matrix),
        [vectors, scaled]: [&Matrix; 2],
    ) -> Result<()> {
        let mut along = product(block.cells.view(), vectors.view())?;
        dispatch!(simd => self.add_image_gaps(simd, predictor, (block, masses, known), scaled, &mut along))?;
        self.add_observed(block, &along, masses)
    }

    fn add_observed(&mut self, block: &Gappy, quantities: &Matrix, masses: &[f64]) -> Result<()> {
        let weighted = Matrix::from_fn(masses.len(), quantities.cols(), |i, r| quantities[(i, r)] * masses[i])?;
        let mut target = Target::of(self.observed.view_padded().rows(0..quantities.cols()));
        for rows in partition::cut(masses.len(), STREAMS) {
            let (weighted, cells) =
                (Operand::of(weighted.view()).depths(rows.clone()), block.cells.operand().depths(rows));
            target.update(Update::Add, weighted, cells, &mut Prefetch::default());
        }
        Ok(())
    }

    /// It turns the rows' [`Predictor::products`] into their `scores`.
    #[inline(always)]
    fn add_score_gaps<S: Simd>(
        &mut self,
        simd: S,
        predictor: &Predictor,
        block: &Gappy,
        masses: &[f64],
        scores: &mut Matrix,
    ) -> Result<()> {
        let (rank, mut loss) = (scores.cols(), S::f64s::splat(simd, 0.0));
        let mut group = Group::new(simd, block, rank)?;
        let mut weights = Matrix::zeros((rank + 1).next_multiple_of(HELD), rank + 1)?;
        for (rows, _) in block.groups::<S>() {
            group.solve(simd, predictor, block, rows, scores)?;
            loss = group.loss.mul_add(pick(simd, masses, rows), loss);
            for (lane, &row) in rows.iter().enumerate() {
                let (z, gaps, mass) = (group.scores.row(lane), block.gaps(row), masses[row]);
                scores.row_mut(row).copy_from_slice(&z[..rank]);
                if group.has_few {
                    for (g, &j) in gaps.iter().enumerate() {
                        let sums = self.gaps.row_mut(j as usize);
                        level1::add_multiple_with(simd, sums, mass * group.mean(simd, predictor, lane, g, j), z);
                        for (h, &other) in gaps.iter().enumerate() {
                            let share = mass * group.inverse[place(g, h)][lane];
                            level1::add_multiple_with(simd, &mut sums[..rank], share, predictor.u(other));
                        }
                    }
                    continue;
                }
                let (stride, entries) = (weights.stride(), weights.padded_mut());
                for r in 0..=rank {
                    for c in 0..=r {
                        let moment =
                            mass * (z[r] * z[c] + if r < rank { group.inverse[place(r, c)][lane] } else { 0.0 });
                        (entries[r * stride + c], entries[c * stride + r]) = (moment, moment);
                    }
                }
                self.spread(simd, (block, row), &predictor.columns, &weights);
            }
        }
        self.loss += loss.reduce_sum();
        Ok(())
    }

    /// It adds the gaps' part to the products of the observed cells `along` the vectors.
    #[inline(always)]
    fn add_image_gaps<S: Simd>(
        &mut self,
        simd: S,
        predictor: &Predictor,
        (block, masses, known): (&Gappy, &[f64], &Matrix),
        scaled: &Matrix,
        along: &mut Matrix,
    ) -> Result<()> {
        let (rank, lanes, stride) = (known.cols(), S::f64s::LEN, scaled.stride());
        let (mut group, height) = (Group::new(simd, block, rank)?, (rank + 1).next_multiple_of(HELD));
        let (mut reach, mut weights) = (Matrix::zeros(height, scaled.cols())?, Matrix::zeros(height, scaled.cols())?);
        for (rows, _) in block.groups::<S>().take_while(|(_, columns)| !columns.is_empty()) {
            group.solve(simd, predictor, block, rows, known)?;
            for (lane, &row) in rows.iter().enumerate() {
                let (z, gaps, mass) = (group.scores.row(lane), block.gaps(row), masses[row]);
                if group.has_few {
                    for (g, &j) in gaps.iter().enumerate() {
                        let mean = group.mean(simd, predictor, lane, g, j);
                        level1::add_multiple_with(simd, along.row_mut(row), mean, scaled.row(j as usize));
                    }
                    for (g, &j) in gaps.iter().enumerate() {
                        let sums = self.gaps.row_mut(j as usize);
                        level1::add_multiple_with(
                            simd,
                            sums,
                            mass * group.mean(simd, predictor, lane, g, j),
                            along.row(row),
                        );
                        for (h, &other) in gaps.iter().enumerate() {
                            let share = mass * (group.inverse[place(g, h)][lane] - f64::from(g == h));
                            level1::add_multiple_with(simd, sums, share, scaled.row(other as usize));
                        }
                    }
                    continue;
                }
                gather(simd, (block, row), &predictor.columns, Some(scaled), &mut reach);
                for (r, &score) in z.iter().enumerate() {
                    level1::add_multiple_with(simd, along.row_mut(row), score, reach.row(r));
                }
                for left in (0..scaled.cols()).step_by(lanes) {
                    let filled = S::f64s::from_slice(simd, &along.padded()[row * stride + left..][..lanes]);
                    for (r, &score) in z.iter().enumerate() {
                        let mut sum = filled * score;
                        for c in 0..if r < rank { rank } else { 0 } {
                            let line = S::f64s::from_slice(simd, &reach.padded()[c * stride + left..][..lanes]);
                            sum = line.mul_add(group.inverse[place(r, c)][lane], sum);
                        }
                        (sum * mass).store_slice(&mut weights.padded_mut()[r * stride + left..][..lanes]);
                    }
                }
                self.spread(simd, (block, row), &predictor.columns, &weights);
            }
        }
        Ok(())
    }

    /// Adds to the sums of each gap of a row its row of `columns` times `weights`, whose further rows are 0.
    #[inline(always)]
    fn spread<S: Simd>(&mut self, simd: S, (block, row): (&Gappy, usize), columns: &Matrix, weights: &Matrix) {
        assert!(columns.rows() == block.cols && self.gaps.view().shape() == (block.cols, weights.cols()));
        for gaps in block.gaps(row).chunks(NEAR_GAPS) {
            for top in (0..columns.cols()).step_by(HELD) {
                // SAFETY: a gap is one of the block's columns, and `top` is a whole step within `columns`.
                unsafe {
                    match columns.cols() - top > HELD / 2 {
                        true => self.spread_rows::<S, HELD>(simd, gaps, (columns, top), weights),
                        false => self.spread_rows::<S, { HELD / 2 }>(simd, gaps, (columns, top), weights),
                    }
                }
            }
        }
    }

    /// The same for the `N` rows of `weights` from `top` on.
    ///
    /// # Safety
    /// The `gaps` are rows of `columns`, whose stride covers `N` entries from `top`, and of the sums, which are as wide as
    /// `weights`.
    #[inline(always)]
    unsafe fn spread_rows<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        gaps: &[u32],
        (columns, top): (&Matrix, usize),
        weights: &Matrix,
    ) {
        let (step, stride, columns) = (columns.stride(), self.gaps.stride(), columns.padded()[top..].as_ptr());
        for left in (0..weights.cols()).step_by(S::f64s::LEN) {
            let (mut held, sums) = ([S::f64s::splat(simd, 0.0); N], self.gaps.padded_mut()[left..].as_mut_ptr());
            for h in 0..N {
                held[h] = S::f64s::from_slice(simd, &weights.padded()[(top + h) * stride + left..][..S::f64s::LEN]);
            }
            for &j in gaps {
                // SAFETY: the caller vouches for it, and a stride is whole vectors.
                unsafe {
                    // Hidden from the optimiser, as in `gather`.
                    let (factors, out) = (black_box(columns.add(j as usize * step)), sums.add(j as usize * stride));
                    let mut sum = load::<S, f64, f64>(simd, out);
                    for h in 0..N {
                        sum = held[h].mul_add(*factors.add(h), sum);
                    }
                    store::<S, f64>(sum, out);
                }
            }
        }
    }
}
