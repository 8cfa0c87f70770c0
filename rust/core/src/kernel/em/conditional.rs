//! The conditional mean of a row's gaps, given its other cells, under k factors and independent noise.
//!
//! In units of the noise, the inverse of the covariance is I - U Uᵀ, for a U of p by k (Woodbury's identity). Let A be the
//! rows of U at a row's g gaps, and y its observed deviations times U. The gaps' mean is then A (I - Aᵀ A)⁻¹ y, which takes a
//! system of size k, or equally (I - A Aᵀ)⁻¹ A y, which takes one of size g. The systems are solved one in each lane.

use std::hint::black_box;

use super::gappy::{DEPTH, Gappy, invert_negative, multiply, place, poll};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::product;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::{Simd, dispatch, load};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};
use crate::runtime::memory;

/// Rows of a small matrix that are held in registers. A matrix's stride is a multiple of it.
const HELD: usize = 8;

/// A normal distribution of k factors plus noise, laid out for filling gaps.
pub struct Predictor {
    /// U.
    pub columns: Matrix,
    /// The deviation of each column's noise.
    pub units: Vec<f64>,
    /// U, each row divided by its unit.
    pub probes: Matrix,
}

impl Predictor {
    /// Fills each NaN in the `used` rows of `cells`. The distribution has this `mean`, or 0 if that is empty.
    pub fn fill(&self, cells: &mut Matrix, mean: &[f64], used: impl Fn(usize) -> bool) -> Result<()> {
        let mut deviations = Panel::rows(cells.rows(), cells.cols())?;
        deviations.pack(&Standardized::plain(Table::of(cells.view())), 0..cells.rows(), 0..cells.cols(), None)?;
        let mut rows = deviations.view_mut(cells.rows());
        (0..cells.rows()).for_each(|i| rows.row(i).iter_mut().zip(mean).for_each(|(x, mean)| *x -= mean));
        let block = Gappy::new(deviations, used)?;
        let products = product(block.cells.view(), self.probes.view())?;
        dispatch!(simd => self.solve(simd, &block, &products, |row, j, deviation| {
            cells[(row, j)] = deviation * self.units[j] + mean.get(j).unwrap_or(&0.0);
        }))
    }

    /// Hands `write` the row, the column and the mean of each gap, in units of its noise. `products` has each row's y.
    #[inline(always)]
    fn solve<S: Simd>(
        &self,
        simd: S,
        block: &Gappy,
        products: &Matrix,
        mut write: impl FnMut(usize, usize, f64),
    ) -> Result<()> {
        // The system of the factors has tighter loops, so that of the gaps must be clearly smaller to be quicker.
        let (rank, zero, u) = (products.cols(), S::f64s::splat(simd, 0.0), |j: u32| self.columns.row(j as usize));
        let size_for = |gaps: usize| if 3 * gaps <= 2 * rank { gaps } else { rank };
        let most = size_for(block.most());
        memory::ensure(48.0 * most as f64 * most as f64, || "Truncate the model to fewer components.".into())?;
        let (mut system, mut pending) = (vec![zero; place(most, 0)], vec![[zero; DEPTH]; most]);
        let (mut sides, mut solution, mut scores) = (vec![zero; most], vec![zero; most], vec![0.0; rank]);
        let mut square = Matrix::zeros(most.next_multiple_of(HELD), most)?;
        for (rows, columns) in block.groups::<S>().take_while(|(_, columns)| !columns.is_empty()) {
            let size = size_for(columns.len());
            let (system, sides, solution) = (&mut system[..place(size, 0)], &mut sides[..size], &mut solution[..size]);
            system.fill(zero);
            sides.fill(zero);
            for (lane, &row) in rows.iter().enumerate() {
                let (gaps, y) = (block.gaps(row), products.row(row));
                poll(gaps.len() * rank * size)?;
                if size < rank {
                    for (g, &j) in gaps.iter().enumerate() {
                        sides[g][lane] = level1::dot_with(simd, u(j), y);
                        for (entry, &other) in system[place(g, 0)..].iter_mut().zip(&gaps[..=g]) {
                            entry[lane] = level1::dot_with(simd, u(j), u(other));
                        }
                    }
                    continue;
                }
                gather(simd, (block, row), &self.columns, &mut square);
                for r in 0..rank {
                    system[place(r, 0)..]
                        .iter_mut()
                        .zip(&square.row(r)[..=r])
                        .for_each(|(entry, &sum)| entry[lane] = sum);
                    sides[r][lane] = y[r];
                }
            }
            (0..size).for_each(|i| system[place(i, i)] -= 1.0);
            invert_negative(simd, system, &mut pending[..size])?;
            multiply(simd, system, sides, solution);
            for (lane, &row) in rows.iter().enumerate() {
                scores.iter_mut().zip(&*solution).for_each(|(score, all)| *score = all[lane]);
                for (g, &j) in block.gaps(row).iter().enumerate() {
                    write(row, j as usize, if size < rank { scores[g] } else { level1::dot_with(simd, u(j), &scores) });
                }
            }
        }
        Ok(())
    }
}

/// Sets the lower triangle of `out`, which has room for whole sets of [`HELD`] rows, to Aᵀ A for the gaps of a row.
#[inline(always)]
fn gather<S: Simd>(simd: S, (block, row): (&Gappy, usize), u: &Matrix, out: &mut Matrix) {
    let stride = out.stride();
    assert!(u.rows() == block.cols);
    for top in (0..u.cols()).step_by(HELD) {
        for left in (0..u.cols().min(top + HELD)).step_by(S::f64s::LEN) {
            let mut sums = [S::f64s::splat(simd, 0.0); HELD];
            for &j in block.gaps(row) {
                // SAFETY: a gap is a row of `u`, whose stride covers whole steps from `top` and from `left`.
                unsafe {
                    let line = u.padded().as_ptr().add(j as usize * u.stride());
                    // Hidden from the optimiser, whose addresses of two registers would cost each multiply-add a second step.
                    let (factors, line) = (black_box(line.add(top)), load::<S, f64, f64>(simd, line.add(left)));
                    for h in 0..HELD {
                        sums[h] = line.mul_add(*factors.add(h), sums[h]);
                    }
                }
            }
            for h in 0..HELD {
                sums[h].store_slice(&mut out.padded_mut()[(top + h) * stride + left..][..S::f64s::LEN]);
            }
        }
    }
}
