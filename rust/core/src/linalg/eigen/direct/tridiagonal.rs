//! Reduction to tridiagonal form by Householder reflections, in panels (Dongarra, Sorensen and Hammarling, 1989).

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1::{add_multiple, add_multiple_with, dot_with};
use crate::kernel::blas::{householder, symv};
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::tolerances::NEGLIGIBLE_SQUARE;
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::{memory, partition, pool};

/// Up to this size, gathering reflections into blocks costs more than it saves.
pub const SINGLY: usize = 48;
/// Nor does it repay for so few vectors.
const FEW_ROWS: usize = 10;
/// So many vectors repay packing the reflections for them alone.
const PART_ROWS: usize = 128;

/// A symmetric tridiagonal matrix. `off[i]` joins rows i and i + 1, and its last entry is 0.
#[derive(Debug, Clone)]
pub struct Tridiagonal {
    pub diagonal: Vec<f64>,
    pub off: Vec<f64>,
}

impl Tridiagonal {
    /// A bound on the norm, within a factor of 3.
    pub fn norm(&self) -> f64 {
        self.diagonal.iter().zip(&self.off).fold(0.0, |norm, (d, e)| (d.abs() + 2.0 * e.abs()).max(norm))
    }

    /// ‖T x - value x‖.
    pub fn residual(&self, value: f64, x: &[f64]) -> f64 {
        let entry = |i: usize| {
            let before = if i > 0 { self.off[i - 1] * x[i - 1] } else { 0.0 };
            before + (self.diagonal[i] - value) * x[i] + x.get(i + 1).map_or(0.0, |x| self.off[i] * x)
        };
        (0..x.len()).map(|i| entry(i) * entry(i)).sum::<f64>().sqrt()
    }

    /// The largest residual that rounding explains.
    pub fn tolerance(&self) -> f64 {
        f64::EPSILON * self.norm() * (8.0 + 2.0 * (self.diagonal.len() as f64).sqrt())
    }
}

/// The reflections I - τ v vᵀ that lead to a tridiagonal matrix. Row j holds the v that acts on the first j entries.
pub struct Reflections {
    vectors: Matrix,
    factors: Vec<f64>,
}

/// Reduces the leading `size` rows of `a`, whose entries are at most about 1, from the last row up.
///
/// `a` is padded with zeros to whole strips both ways. It holds both triangles of its first [`SINGLY`] rows and columns,
/// and each later row to the end of its diagonal's strip.
pub fn reduce(mut a: Matrix, size: usize) -> Result<(Tridiagonal, Reflections)> {
    let mut steps = Steps {
        form: Tridiagonal { diagonal: memory::zeros(size)?, off: memory::zeros(size)? },
        factors: memory::zeros(size)?,
    };
    if size > SINGLY {
        steps.reduce_in_panels(&mut a, size)?;
        a.mirror_leading(SINGLY);
        (0..SINGLY).for_each(|j| clear_overrun(&mut a.row_mut(j)[SINGLY..]));
    }
    dispatch!(simd => steps.reduce_singly(simd, &mut a, size.min(SINGLY)));
    Ok((steps.form, Reflections { vectors: a, factors: steps.factors }))
}

/// Products leave entries up to two strips past the diagonal's, which must not become part of a v.
fn clear_overrun(beyond: &mut [f64]) {
    beyond.iter_mut().take(16).for_each(|x| *x = 0.0);
}

/// What the reflections so far have given.
struct Steps {
    form: Tridiagonal,
    factors: Vec<f64>,
}

impl Steps {
    /// Takes the entries of the tridiagonal matrix from `row` number `j`, and overwrites it with its v. Returns τ.
    #[inline(always)]
    fn take<S: Simd>(&mut self, simd: S, row: &mut [f64], j: usize) -> f64 {
        self.form.diagonal[j] = row[j];
        if j > 0 {
            (self.form.off[j - 1], self.factors[j]) = householder::generate(simd, row, j, NEGLIGIBLE_SQUARE);
        }
        self.factors[j]
    }

    /// Applies each reflection at once, like `dsytd2`.
    #[inline(always)]
    fn reduce_singly<S: Simd>(&mut self, simd: S, a: &mut Matrix, size: usize) {
        let (stride, mut w) = (a.stride(), [0.0; SINGLY]);
        for j in (0..size).rev() {
            let ((rows, row), whole) = (a.padded_mut().split_at_mut(j * stride), j.next_multiple_of(8));
            let factor = self.take(simd, &mut row[..size.next_multiple_of(8)], j);
            if factor != 0.0 {
                householder::reflect_both_sides(simd, (rows, stride), (&row[..whole], &mut w[..whole]), factor, j);
            }
        }
    }

    /// Reduces all but the first [`SINGLY`] rows, and applies a panel of reflections at a time, like `dlatrd`.
    fn reduce_in_panels(&mut self, a: &mut Matrix, size: usize) -> Result<()> {
        let width = if size < 128 {
            8
        } else if size < 1024 {
            16
        } else {
            32
        };
        // The matrix is `a` less leftᵀ right. Their rows are v, w, v, w and so on, and w, v, w, v.
        let (mut left, mut right) = (Matrix::<f64>::zeros(2 * width, a.cols())?, Matrix::zeros(2 * width, a.cols())?);
        let (mut count, mut y, mut workspace) = (0, Matrix::zeros(1, a.cols())?, symv::workspace(a.cols(), 1)?);
        for j in (SINGLY..size).rev() {
            let (row, beyond) = a.row_mut(j).split_at_mut((j + 1).next_multiple_of(8));
            clear_overrun(beyond);
            let factor = dispatch!(simd => {
                for r in 0..count {
                    add_multiple_with(simd, row, -left[(r, j)], left.row(r ^ 1));
                }
                self.take(simd, row, j)
            });
            if factor != 0.0 {
                let (v, y) = (&a.row(j)[..j.next_multiple_of(8)], &mut y.row_mut(0)[..j.next_multiple_of(8)]);
                symv::multiply(a, j, (v, y), &mut workspace, |y| {
                    dispatch!(simd => for r in 0..count {
                        add_multiple_with(simd, y, -dot_with(simd, v, left.row(r)), left.row(r ^ 1));
                    })
                });
                dispatch!(simd => householder::partner(simd, v, factor, y));
                for (r, vector) in [(count, v), (count + 1, &*y)] {
                    left.row_mut(r)[..v.len()].copy_from_slice(vector);
                    right.row_mut(r ^ 1)[..v.len()].copy_from_slice(vector);
                }
                count += 2;
            }
            if (j.is_multiple_of(width) || j == SINGLY) && count > 0 {
                let [left, right] = [&left, &right].map(|side| side.view().rows(0..count).cols(0..j));
                symv::subtract(a, left, right)?;
                count = 0;
                if j > 128 {
                    pool::checkpoint()?;
                }
            }
        }
        Ok(())
    }
}

impl Reflections {
    /// What [`Self::restore`] makes of the identity, by one reflection at a time, like `dorgtr`.
    pub fn matrix(&self) -> Result<Matrix> {
        let mut rows = Matrix::identity(self.factors.len())?;
        dispatch!(simd => for (j, &factor) in self.factors.iter().enumerate().rev() {
            if factor != 0.0 {
                householder::reflect(simd, &mut rows, self.vectors.row(j), factor, j);
            }
        });
        Ok(rows)
    }

    /// Turns eigenvectors of the tridiagonal matrix, as rows, into those of the matrix that was reduced.
    pub fn restore(&self, rows: &mut Matrix) -> Result<()> {
        let ((count, size), stride) = (rows.view().shape(), rows.stride());
        if count <= FEW_ROWS {
            dispatch!(simd => for (j, &factor) in self.factors.iter().enumerate().filter(|&(_, &factor)| factor != 0.0) {
                let v = &self.vectors.row(j)[..j.next_multiple_of(8)];
                for row in rows.padded_mut().chunks_exact_mut(stride) {
                    let along = dot_with(simd, v, row);
                    add_multiple_with(simd, &mut row[..v.len()], -factor * along, v);
                }
            });
            return Ok(());
        }
        let width = match (size.min(count), size) {
            (..256, _) => 24,
            (_, ..1024) => 48,
            _ => 96,
        };
        let blocks = Vec::from_iter(partition::cut(size, width));
        let mut triangles = Vec::from_iter(blocks.iter().map(|_| None));
        let nanos = |rows: usize| (rows * size * size) as f64 * FMA_NANOS;
        pool::for_each(blocks.iter().zip(&mut triangles).rev(), nanos(blocks[0].len()), |(block, triangle)| {
            self.triangle(block.clone()).map(|found| *triangle = Some(found))
        })?;
        let parts = rows.view_mut().blocks(count.div_ceil(if count < 4 * PART_ROWS { 2 } else { 4 }).max(PART_ROWS));
        let nanos = pool::if_even(parts.len(), nanos(count));
        pool::for_each(parts, nanos, |mut rows| {
            for (block, t) in blocks.iter().zip(triangles.iter().flatten()) {
                let (v, part) = (self.block(block.clone()), rows.reborrow().cols(0..block.end));
                let along = product(product(part.view(), v.t())?.view(), t.view().t())?;
                multiply(Target::of(part), Update::Subtract, along.view(), v)?;
            }
            Ok(())
        })
    }

    fn block(&self, block: Range<usize>) -> View<'_> {
        self.vectors.view().cols(0..block.end).rows(block)
    }

    /// The T with which a block's reflections together are I - Vᵀ T V (Schreiber and Van Loan, 1989).
    fn triangle(&self, block: Range<usize>) -> Result<Matrix> {
        let v = self.block(block.clone());
        let (mut t, mut column) = (product(v, v.t())?, vec![0.0; block.len()]);
        for (i, &factor) in self.factors[block].iter().enumerate() {
            column.fill(0.0);
            (0..i).for_each(|l| add_multiple(&mut column, -factor * t[(i, l)], t.row(l)));
            column[i] = factor;
            t.row_mut(i).copy_from_slice(&column);
        }
        Ok(t)
    }
}
