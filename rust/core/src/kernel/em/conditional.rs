//! The distribution of a row's gaps, given its other cells, under k factors and independent noise.
//!
//! In units of the noise, the inverse of the covariance is I - U Uᵀ, for a U of p by k. Let A be the rows of U at a row's
//! g gaps, y the observed deviations times U, and K = (I - Aᵀ A)⁻¹. The filled row's deviations times U are then its scores
//! z = K y. Its gaps have the mean A z and the covariance I + A K Aᵀ, which is (I - A Aᵀ)⁻¹.

use std::hint::black_box;

use super::gappy::{DEPTH, Gappy, dot, invert_negative, multiply, place, poll};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::gemm::driver::product;
use crate::kernel::simd::{Simd, dispatch, load};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::memory;

/// Rows of a small matrix that are held in registers. A matrix's stride is a multiple of it.
pub(in crate::kernel) const HELD: usize = 8;

/// A normal distribution of k factors plus noise, laid out for the kernels.
pub struct Predictor {
    /// For each column: its row of U, and its mean in units of its noise. So a gap's mean is this times the scores and a 1.
    pub columns: Matrix,
    pub units: Vec<f64>,
    /// U, each row divided by its unit, and the mean times that.
    pub probes: Matrix,
    pub offsets: Vec<f64>,
}

impl Predictor {
    /// y for each row of `block`, but for the means of its gaps.
    pub fn products(&self, block: &Gappy) -> Result<Matrix> {
        let mut products = product(block.cells.view(), self.probes.view())?;
        for i in 0..products.rows() {
            products.row_mut(i).iter_mut().zip(&self.offsets).for_each(|(y, offset)| *y -= offset);
        }
        Ok(products)
    }

    /// Sets each gap of `block` to its mean.
    pub fn fill(&self, block: &mut Gappy) -> Result<()> {
        let (products, mut means) = (self.products(block)?, Vec::with_capacity(block.count()));
        dispatch!(simd => self.find_means(simd, block, &products, &mut means))?;
        let mut cells = block.cells.view_mut(products.rows());
        means.into_iter().for_each(|(row, j, mean)| cells.row(row)[j] = mean * self.units[j]);
        Ok(())
    }

    /// Lists the row, the column and the [`Group::mean`] of each gap.
    #[inline(always)]
    fn find_means<S: Simd>(
        &self,
        simd: S,
        block: &Gappy,
        products: &Matrix,
        out: &mut Vec<(usize, usize, f64)>,
    ) -> Result<()> {
        let mut group = Group::new(simd, block, products.cols())?;
        for (rows, _) in block.groups::<S>().take_while(|(_, columns)| !columns.is_empty()) {
            group.solve(simd, self, block, rows, products)?;
            for (lane, &row) in rows.iter().enumerate() {
                for (g, &j) in block.gaps(row).iter().enumerate() {
                    out.push((row, j as usize, group.mean(simd, self, lane, g, j)));
                }
            }
        }
        Ok(())
    }

    /// Row `j` of U.
    #[inline(always)]
    pub(in crate::kernel) fn u(&self, j: u32) -> &[f64] {
        &self.columns.row(j as usize)[..self.offsets.len()]
    }
}

/// The systems of a vector of rows, one in each lane.
pub(in crate::kernel) struct Group<S: Simd> {
    /// Whether the rows have far fewer gaps than there are factors.
    pub has_few: bool,
    /// If so the covariance of the gaps, and otherwise K. It is stored as for [`place`].
    pub inverse: Vec<S::f64s>,
    /// A row for each lane: z, and then a 1.
    pub scores: Matrix,
    /// The part of -2 log likelihood that is not a sum over the observed cells.
    pub loss: S::f64s,
    /// The right side of the system, and its solution: A y and A z, or y and z.
    sides: Vec<S::f64s>,
    solution: Vec<S::f64s>,
    pending: Vec<[S::f64s; DEPTH]>,
    square: Matrix,
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    pub fn new(simd: S, block: &Gappy, rank: usize) -> Result<Self> {
        let (zero, size) = (S::f64s::splat(simd, 0.0), if are_few(block.most(), rank) { block.most() } else { rank });
        memory::ensure(48.0 * size as f64 * size as f64, || "Ask for fewer components.".into())?;
        Ok(Self {
            has_few: false,
            inverse: vec![zero; place(size, 0)],
            scores: Matrix::from_fn(S::f64s::LEN, rank + 1, |_, _| 1.0)?,
            loss: zero,
            sides: vec![zero; size],
            solution: vec![zero; size],
            pending: vec![[zero; DEPTH]; size],
            square: Matrix::zeros((size + 1).next_multiple_of(HELD), size + 1)?,
        })
    }

    /// Solves one of the [`Gappy::groups`] of a block, given its [`Predictor::products`].
    #[inline(always)]
    pub fn solve(
        &mut self,
        simd: S,
        predictor: &Predictor,
        block: &Gappy,
        rows: &[usize],
        products: &Matrix,
    ) -> Result<()> {
        let (rank, most, zero) = (products.cols(), block.gaps(rows[0]).len(), S::f64s::splat(simd, 0.0));
        (self.has_few, self.loss) = (are_few(most, rank), zero);
        let size = if self.has_few { most } else { rank };
        let (system, sides) = (&mut self.inverse[..place(size, 0)], &mut self.sides[..size]);
        if self.has_few || rows.len() < S::f64s::LEN {
            system.fill(zero);
            sides.fill(zero);
        }
        for (lane, &row) in rows.iter().enumerate() {
            let (gaps, y) = (block.gaps(row), &mut self.scores.row_mut(lane)[..rank]);
            poll(gaps.len() * rank * size)?;
            if self.has_few {
                y.copy_from_slice(products.row(row));
                for &j in gaps {
                    level1::add_multiple_with(simd, y, predictor.columns[(j as usize, rank)], predictor.u(j));
                }
                self.loss[lane] = -level1::dot_with(simd, y, y);
                for (g, &j) in gaps.iter().enumerate() {
                    sides[g][lane] = level1::dot_with(simd, predictor.u(j), y);
                    for (h, &other) in gaps[..=g].iter().enumerate() {
                        system[place(g, h)][lane] = level1::dot_with(simd, predictor.u(j), predictor.u(other));
                    }
                }
            } else {
                gather(simd, (block, row), &predictor.columns, None, &mut self.square);
                for (r, product) in products.row(row).iter().enumerate() {
                    let line = system[place(r, 0)..].iter_mut().zip(&self.square.row(r)[..=r]);
                    line.for_each(|(entry, &sum)| entry[lane] = sum);
                    sides[r][lane] = product + self.square[(rank, r)];
                }
            }
        }
        for i in 0..size {
            system[place(i, i)] -= 1.0;
        }
        self.loss += invert_negative(simd, system, &mut self.pending[..size])?;
        multiply(simd, system, sides, &mut self.solution[..size]);
        self.loss -= dot(simd, sides, &self.solution);
        for (lane, &row) in rows.iter().enumerate() {
            let z = &mut self.scores.row_mut(lane)[..rank];
            if self.has_few {
                for (&j, deviation) in block.gaps(row).iter().zip(&self.solution) {
                    level1::add_multiple_with(simd, z, deviation[lane], predictor.u(j));
                }
            } else {
                z.iter_mut().zip(&self.solution).for_each(|(z, all)| *z = all[lane]);
            }
        }
        Ok(())
    }

    /// The mean of gap `g` of a lane, which is in column `j`, in units of its noise.
    #[inline(always)]
    pub fn mean(&self, simd: S, predictor: &Predictor, lane: usize, g: usize, j: u32) -> f64 {
        let line = predictor.columns.row(j as usize);
        if self.has_few {
            self.solution[g][lane] + line[line.len() - 1]
        } else {
            level1::dot_with(simd, line, self.scores.row(lane))
        }
    }
}

/// Whether the system of the gaps is quicker than that of the factors, whose loops are tighter.
fn are_few(gaps: usize, rank: usize) -> bool {
    3 * gaps <= 2 * rank
}

/// Sets `out`, which has room for whole sets of [`HELD`] rows, to aᵀ b over the rows of those at the gaps of a row.
///
/// Without a `b` it sets the lower triangle of aᵀ a.
#[inline(always)]
pub(in crate::kernel) fn gather<S: Simd>(
    simd: S,
    (block, row): (&Gappy, usize),
    a: &Matrix,
    b: Option<&Matrix>,
    out: &mut Matrix,
) {
    let (is_lower, b, stride) = (b.is_none(), b.unwrap_or(a), out.stride());
    assert!(a.rows() == block.cols && b.rows() == block.cols);
    for top in (0..a.cols()).step_by(HELD) {
        for left in (0..if is_lower { b.cols().min(top + HELD) } else { b.cols() }).step_by(S::f64s::LEN) {
            let (gaps, out) = (block.gaps(row), &mut out.padded_mut()[top * stride + left..]);
            // SAFETY: a gap is one of the block's columns, and `top` and `left` are whole steps within a and b.
            unsafe {
                match a.cols() - top > HELD / 2 {
                    true => gather_tile::<S, HELD>(simd, gaps, (a, top), (b, left), (out, stride)),
                    false => gather_tile::<S, { HELD / 2 }>(simd, gaps, (a, top), (b, left), (out, stride)),
                }
            }
        }
    }
}

/// # Safety
/// The `gaps` are rows of both matrices, whose strides cover `N` entries from `top` and a vector from `left`.
#[inline(always)]
unsafe fn gather_tile<S: Simd, const N: usize>(
    simd: S,
    gaps: &[u32],
    (a, top): (&Matrix, usize),
    (b, left): (&Matrix, usize),
    (out, stride): (&mut [f64], usize),
) {
    let (steps, a, b) = ([a.stride(), b.stride()], a.padded()[top..].as_ptr(), b.padded()[left..].as_ptr());
    let mut sums = [S::f64s::splat(simd, 0.0); N];
    for &j in gaps {
        // SAFETY: the caller vouches for it.
        unsafe {
            // Hidden from the optimiser, whose addresses of two registers would cost each multiply-add a second step.
            let factors = black_box(a.add(j as usize * steps[0]));
            let line = load::<S, f64, f64>(simd, b.add(j as usize * steps[1]));
            for h in 0..N {
                sums[h] = line.mul_add(*factors.add(h), sums[h]);
            }
        }
    }
    for h in 0..N {
        sums[h].store_slice(&mut out[h * stride..][..S::f64s::LEN]);
    }
}
