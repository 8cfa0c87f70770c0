//! Reduction to tridiagonal form by Householder reflections, in panels (Dongarra, Sorensen and Hammarling, 1989).

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1::{add_multiple, add_multiple_with, dot_with, reflect_with};
use crate::kernel::blas::symv;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::{multiply, product};
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::tolerances::NEGLIGIBLE_SQUARE;
use crate::runtime::cost::FMA_NANOS;
use crate::runtime::{partition, pool};

/// Up to this size, gathering reflections into blocks costs more than it saves.
const SINGLY: usize = 40;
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
/// `a` is padded with zeros to whole strips both ways, and holds each row to the end of its diagonal's strip.
pub fn reduce(mut a: Matrix, size: usize) -> Result<(Tridiagonal, Reflections)> {
    let width = if size < 128 {
        8
    } else if size < 1024 {
        16
    } else {
        32
    };
    let mut form = Tridiagonal { diagonal: vec![0.0; size], off: vec![0.0; size] };
    let mut factors = vec![0.0; size];
    let mut panel =
        Pending { left: Matrix::zeros(2 * width, a.cols())?, right: Matrix::zeros(2 * width, a.cols())?, count: 0 };
    let (mut y, mut workspace) = (Matrix::zeros(1, a.cols())?, symv::workspace(a.cols(), 1)?);
    for j in (0..size).rev() {
        let (diagonal, off, factor) = dispatch!(simd => panel.reflector(simd, a.row_mut(j), j));
        (form.diagonal[j], factors[j]) = (diagonal, factor);
        if j > 0 {
            form.off[j - 1] = off;
        }
        if factor != 0.0 {
            let (v, y) = (&a.row(j)[..j.next_multiple_of(8)], &mut y.row_mut(0)[..j.next_multiple_of(8)]);
            symv::multiply(&a, j, v, y, &mut workspace)?;
            dispatch!(simd => panel.push(simd, v, factor, y));
        }
        if j > 0 && j.is_multiple_of(width) && panel.count > 0 {
            let [left, right] = [&panel.left, &panel.right].map(|side| side.view().rows(0..panel.count).cols(0..j));
            symv::subtract(&mut a, left, right)?;
            panel.count = 0;
            if j > 128 {
                pool::checkpoint()?;
            }
        }
    }
    Ok((form, Reflections { vectors: a, factors }))
}

/// Reflections whose effect, leftᵀ right, has yet to be subtracted from the matrix.
struct Pending {
    left: Matrix,
    right: Matrix,
    count: usize,
}

impl Pending {
    /// Brings row `j` up to date and overwrites it with its reflector. Returns its diagonal entry, the one beside, and τ.
    #[inline(always)]
    fn reflector<S: Simd>(&self, simd: S, row: &mut [f64], j: usize) -> (f64, f64, f64) {
        // Products leave entries a little past the diagonal.
        let (row, beyond) = row.split_at_mut((j + 1).next_multiple_of(8));
        beyond.iter_mut().take(16).for_each(|x| *x = 0.0);
        for r in 0..self.count {
            add_multiple_with(simd, row, -self.left[(r, j)], self.right.row(r));
        }
        let (diagonal, pivot) = (row[j], if j > 0 { row[j - 1] } else { 0.0 });
        row[j.saturating_sub(1)..].fill(0.0);
        let others = dot_with(simd, row, row);
        if others < NEGLIGIBLE_SQUARE {
            return (diagonal, pivot, 0.0);
        }
        let off = -(pivot * pivot + others).sqrt().copysign(pivot);
        let scale = 1.0 / (pivot - off);
        row.iter_mut().for_each(|x| *x *= scale);
        row[j - 1] = 1.0;
        (diagonal, off, (off - pivot) / off)
    }

    /// Adds the reflection by `v`, given `y`: the stored matrix times `v`.
    #[inline(always)]
    fn push<S: Simd>(&mut self, simd: S, v: &[f64], factor: f64, y: &mut [f64]) {
        for r in 0..self.count {
            add_multiple_with(simd, y, -dot_with(simd, v, self.left.row(r)), self.right.row(r));
        }
        y.iter_mut().for_each(|y| *y *= factor);
        let along = dot_with(simd, v, y);
        add_multiple_with(simd, y, -0.5 * factor * along, v);
        for (left, right) in [(v, &*y), (&*y, v)] {
            self.left.row_mut(self.count)[..v.len()].copy_from_slice(left);
            self.right.row_mut(self.count)[..v.len()].copy_from_slice(right);
            self.count += 1;
        }
    }
}

impl Reflections {
    #[inline(always)]
    fn reflect_singly<S: Simd>(&self, simd: S, rows: &mut Matrix) {
        let stride = rows.stride();
        for (j, &factor) in self.factors.iter().enumerate().filter(|&(_, &factor)| factor != 0.0) {
            reflect_with(simd, rows.padded_mut(), stride, &self.vectors.row(j)[..j.next_multiple_of(8)], factor);
        }
    }

    /// Turns eigenvectors of the tridiagonal matrix, as rows, into those of the matrix that was reduced.
    pub fn restore(&self, rows: &mut Matrix) -> Result<()> {
        let (count, size) = rows.view().shape();
        if size <= SINGLY {
            dispatch!(simd => self.reflect_singly(simd, rows));
            return Ok(());
        }
        let width = match (size.min(count), size) {
            (..256, _) => 24,
            (_, ..512) => 48,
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
