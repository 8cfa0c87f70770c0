//! Plane rotations of all pairs of neighbouring columns at once, like LASR, for Jacobi's method in odd-even order.
//!
//! The two columns of a pair also change places, so that over a sweep each column meets every other.

use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::lanes::{MAX_PACK, Pack};
use crate::kernel::simd::{Simd, load, store};
use crate::kernel::simd::{SimdBase as _, SimdFloat as _};

/// For each pair, the cosine and sine with which its (x, y) becomes (s x + c y, c x - s y), up to a whole pack.
#[derive(Clone)]
pub struct Rotations {
    pub c: Vec<f64>,
    pub s: Vec<f64>,
}

/// A matrix of `2 * pairs + 1` columns. With a shift of 0 or 1, pair i is column `2 * i + shift` and the next.
///
/// A row holds its odd columns and then its even ones, so each side of consecutive pairs is a vector.
pub struct OddEvenMatrix {
    cells: Matrix,
    pairs: usize,
    /// The pairs up to a whole pack, which is where the even columns start.
    room: usize,
}

impl OddEvenMatrix {
    pub fn zeros(rows: usize, pairs: usize) -> Result<Self> {
        let room = pairs.next_multiple_of(MAX_PACK);
        Ok(Self { cells: Matrix::zeros(rows, 2 * room + 1)?, pairs, room })
    }

    #[inline(always)]
    fn column(&self, j: usize) -> usize {
        j / 2 + if j.is_multiple_of(2) { self.room } else { 0 }
    }

    #[inline(always)]
    pub fn at(&mut self, i: usize, j: usize) -> &mut f64 {
        let j = self.column(j);
        &mut self.cells[(i, j)]
    }

    /// The first and the second entries of the pairs in row 0, up to a whole pack.
    #[inline(always)]
    pub fn sides(&mut self, shift: usize) -> [&mut [f64]; 2] {
        let (odd, even) = self.cells.row_mut(0).split_at_mut(self.room);
        if shift == 0 { [&mut even[..self.room], odd] } else { [odd, &mut even[1..]] }
    }

    /// Of a square matrix, the entry below the diagonal within each pair.
    #[inline(always)]
    pub fn couplings(&mut self, shift: usize) -> impl Iterator<Item = &mut f64> {
        let (stride, column) = (self.cells.stride(), self.column(shift));
        self.cells.padded_mut()[(shift + 1) * stride + column..].iter_mut().step_by(2 * stride + 1)
    }

    /// Rotates the rows and the columns of each pair, below the diagonal of a square matrix.
    ///
    /// The [`Self::couplings`] are left with any value. The row and column without a partner must hold zeros.
    #[inline(always)]
    pub fn exchange<S: Simd>(&mut self, simd: S, shift: usize, turns: &Rotations) {
        let (stride, cosines, sines) = (self.cells.stride(), &turns.c[..self.pairs], &turns.s[..self.pairs]);
        assert!(shift <= 1 && self.cells.rows() > 2 * self.pairs);
        for first in (0..cosines.len()).step_by(S::f64s::LEN) {
            let (lanes, start) =
                (first..first + S::f64s::LEN, self.cells.padded_mut().as_mut_ptr().wrapping_add(first));
            let (x, y) = (start.wrapping_add(self.column(shift)), start.wrapping_add(self.column(shift + 1)));
            let (c, s) =
                (S::f64s::from_slice(simd, &turns.c[lanes.clone()]), S::f64s::from_slice(simd, &turns.s[lanes]));
            for i in first + 1..cosines.len() {
                let (own_c, own_s) = (S::f64s::splat(simd, cosines[i]), S::f64s::splat(simd, sines[i]));
                // SAFETY: each side of a vector of pairs lies within a row, and the matrix has both rows of a pair.
                unsafe {
                    let (xx, xy) = (x.add((2 * i + shift) * stride), y.add((2 * i + shift) * stride));
                    let (yx, yy) = (xx.add(stride), xy.add(stride));
                    let upper = reflect::<S>(load::<S, f64, f64>(simd, xx), load::<S, f64, f64>(simd, xy), c, s);
                    let lower = reflect::<S>(load::<S, f64, f64>(simd, yx), load::<S, f64, f64>(simd, yy), c, s);
                    let left = reflect::<S>(upper.0, lower.0, own_c, own_s);
                    let right = reflect::<S>(upper.1, lower.1, own_c, own_s);
                    store::<S, f64>(left.0, xx);
                    store::<S, f64>(right.0, xy);
                    store::<S, f64>(left.1, yx);
                    store::<S, f64>(right.1, yy);
                }
            }
        }
    }
}

/// Rotates the pairs of `places` in two rounds, with the shifts 0 and 1. The first and the last place are empty,
/// and leave their partners as they are.
///
/// A place holds some entries of one eigenvector. Doing two rounds at once halves the loads and stores.
#[inline(always)]
pub fn exchange_twice<S: Simd>(simd: S, places: &mut [[f64; MAX_PACK]], [even, odd]: &[Rotations; 2]) {
    let pairs = places.len() / 2;
    let (even_c, even_s, odd_c, odd_s) = (&even.c[..pairs], &even.s[..pairs], &odd.c[..pairs], &odd.s[..pairs]);
    for first in (0..MAX_PACK).step_by(Pack::<S>::LEN) {
        let mut carried = Pack::read(simd, &places[1][first..]);
        for i in 1..pairs {
            let [before, x, y] = &mut places[2 * i - 1..2 * i + 2] else { unreachable!("these are three places") };
            let (left, right) = (Pack::read(simd, &x[first..]), Pack::read(simd, &y[first..]));
            let (left, right) = reflect_packs(simd, left, right, even_c[i], even_s[i]);
            let turned = reflect_packs(simd, carried, left, odd_c[i - 1], odd_s[i - 1]);
            turned.0.write(&mut before[first..]);
            turned.1.write(&mut x[first..]);
            carried = right;
        }
        carried.write(&mut places[2 * pairs - 1][first..]);
    }
}

#[inline(always)]
fn reflect<S: Simd>(x: S::f64s, y: S::f64s, c: S::f64s, s: S::f64s) -> (S::f64s, S::f64s) {
    (x.mul_add(s, y * c), x.mul_sub(c, y * s))
}

#[inline(always)]
fn reflect_packs<S: Simd>(simd: S, x: Pack<S>, y: Pack<S>, c: f64, s: f64) -> (Pack<S>, Pack<S>) {
    let (c, s) = (S::f64s::splat(simd, c), S::f64s::splat(simd, s));
    let (one, other) = (reflect::<S>(x.0[0], y.0[0], c, s), reflect::<S>(x.0[1], y.0[1], c, s));
    (Pack([one.0, other.0]), Pack([one.1, other.1]))
}
