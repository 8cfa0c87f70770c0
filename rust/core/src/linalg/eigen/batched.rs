//! The tridiagonal solver with a matrix in each SIMD lane. Errors are a few ε of the largest eigenvalue.
//!
//! Householder reflections reduce the matrices, and QL sweeps find the eigenvalues while their rotations are only
//! noted. Each eigenvector that is wanted is then a unit vector taken back through the rotations and the reflections.
//! All lanes sweep together, but each with its own shift, and each splits where its own entries vanish.

use super::direct::jacobi::turn;
use crate::kernel::simd::Simd;
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::lanes::{Lanes, Pack, PackMask, sort, triangle, vectorized};
use crate::linalg::tolerances::NEGLIGIBLE_SQUARE;

/// Wilkinson's shift takes under two sweeps for each eigenvalue on average.
const SWEEPS_EACH: usize = 12;
/// Entries under this share of the norm are dropped.
const NEGLIGIBLE: f64 = f64::EPSILON;
/// Vectors that are taken back together, which fills the registers.
const BLOCK: usize = 4;

/// The workspace for matrices of one size, of at least 2, whose norms lie between 1e-70 and 1e70.
pub struct BatchedQl<S: Simd> {
    simd: S,
    /// The off-diagonal. Entry i couples i and i + 1.
    off: Vec<Pack<S>>,
    /// For each eigenvalue, its place on the diagonal before sorting.
    places: Vec<Pack<S>>,
    /// The cosine and sine of every rotation, and for each sweep how many it made.
    rotations: Vec<[Pack<S>; 2]>,
    sweeps: Vec<usize>,
    block: Vec<[Pack<S>; BLOCK]>,
}

impl<S: Simd> BatchedQl<S> {
    pub fn new(simd: S, size: usize) -> Self {
        let zero = Pack::new(simd, 0.0);
        let (off, places, block) = (vec![zero; size], vec![zero; size], vec![[zero; BLOCK]; size]);
        Self { simd, off, places, rotations: Vec::new(), sweeps: Vec::new(), block }
    }

    /// Sets `values` to the eigenvalues, descending, and the lower [`triangle`] `a` to its reflections.
    ///
    /// Returns the lanes that converged.
    pub fn values(&mut self, a: &mut [Pack<S>], values: &mut [Pack<S>], ahead: &mut PrefetchQueue) -> PackMask<S> {
        vectorized!(self.simd, reduce(a, values, &mut self.off, &mut self.places));
        vectorized!(self.simd, self.iterate(values, ahead))
    }

    /// Writes the leading eigenvectors as the rows of `vectors`, in the lanes that are `wanted`.
    pub fn vectors(
        &mut self,
        reflections: &[Pack<S>],
        vectors: &mut [Pack<S>],
        wanted: PackMask<S>,
        ahead: &mut PrefetchQueue,
    ) {
        let size = self.places.len();
        for (places, rows) in self.places.chunks(BLOCK).zip(vectors.chunks_mut(BLOCK * size)) {
            vectorized!(self.simd, {
                let (block, one) = (&mut self.block[..], places[0].splat(1.0));
                for (j, entries) in block.iter_mut().enumerate() {
                    for b in 0..BLOCK {
                        entries[b] = one.only((places[b.min(places.len() - 1)] - one.splat(j as f64)).is_zero());
                    }
                }
                rotate_back(block, &self.rotations, &self.sweeps, ahead);
                reflect_back(block, reflections);
                for (b, row) in rows.chunks_mut(size).enumerate() {
                    for (entry, entries) in row.iter_mut().zip(&*block) {
                        *entry = entries[b].select(wanted, *entry);
                    }
                }
            });
        }
    }

    #[inline(always)]
    fn iterate(&mut self, d: &mut [Pack<S>], ahead: &mut PrefetchQueue) -> PackMask<S> {
        let (size, zero) = (d.len(), Pack::new(self.simd, 0.0));
        let (e, mut norm) = (&mut self.off[..size], zero);
        for i in 0..size {
            norm = norm.max(d[i].abs() + e[i].abs());
            self.places[i] = zero.splat(i as f64);
        }
        let floor = norm * NEGLIGIBLE;
        for e in e.iter_mut() {
            *e = e.only(e.abs().above(floor));
        }
        self.sweeps.clear();
        let (mut first, mut noted, mut sound) = (0, 0, PackMask::new(self.simd, true));
        loop {
            while first < size - 1 && !(!e[first].is_zero()).any() {
                first += 1;
            }
            if first == size - 1 || self.sweeps.len() == SWEEPS_EACH * size {
                break;
            }
            let count = size - 1 - first;
            if self.rotations.len() < noted + count {
                self.rotations.resize(noted + 4 * size, [zero; 2]);
            }
            sound =
                sound & sweep(&mut d[first..], &mut e[first..], floor, &mut self.rotations[noted..][..count], ahead);
            self.sweeps.push(count);
            noted += count;
        }
        for e in &e[first..] {
            sound = sound & e.is_zero();
        }
        sort(d, &mut self.places);
        sound
    }
}

/// Reduces `a` to the diagonal `d` and the off-diagonal `e`. Row i of `a` becomes the u of a reflection I - u uᵀ.
#[inline(always)]
fn reduce<S: Simd>(a: &mut [Pack<S>], d: &mut [Pack<S>], e: &mut [Pack<S>], work: &mut [Pack<S>]) {
    let (size, zero) = (d.len(), a[0].splat(0.0));
    let mut floor = zero;
    for i in 0..size {
        floor = floor.max(a[triangle(i) + i].abs() * NEGLIGIBLE);
    }
    for i in (2..size).rev() {
        let (a, row) = a.split_at_mut(triangle(i));
        d[i] = row[i];
        let (u, w, mut rest) = (&mut row[..i], &mut work[..i], zero);
        for x in &u[..i - 1] {
            rest = x.mul_add(*x, rest);
        }
        let (needed, pivot) = (rest.above(floor * floor), u[i - 1]);
        let square = pivot.mul_add(pivot, rest);
        let length = square.fast_sqrt();
        let length = (zero - length).select(zero.above(pivot), length);
        let unit = pivot.mul_add(length, square).inverse_sqrt();
        (e[i - 1], u[i - 1]) = ((zero - length).select(needed, pivot), pivot + length);
        for x in u.iter_mut() {
            *x = (*x * unit).only(needed);
        }
        for j in 0..i {
            let (row, x) = (&a[triangle(j)..][..=j], u[j]);
            let mut sum = row[j] * x;
            for ((entry, u), w) in row.iter().zip(&u[..j]).zip(&mut w[..j]) {
                (sum, *w) = (entry.mul_add(*u, sum), entry.mul_add(x, *w));
            }
            w[j] = sum;
        }
        let mut along = zero;
        for j in 0..i {
            along = u[j].mul_add(w[j], along);
        }
        along = along * 0.5;
        for j in 0..i {
            w[j] = along.neg_mul_add(u[j], w[j]);
            let (x, y) = (u[j], w[j]);
            for ((entry, u), w) in a[triangle(j)..][..=j].iter_mut().zip(&*u).zip(&*w) {
                *entry = x.neg_mul_add(*w, y.neg_mul_add(*u, *entry));
            }
        }
    }
    (d[0], e[0], d[1], e[size - 1]) = (a[0], a[1], a[2], zero);
}

/// Chases a shift from the bottom to the top, anew above each split. Returns the lanes in which nothing underflowed.
#[inline(always)]
fn sweep<S: Simd>(
    d: &mut [Pack<S>],
    e: &mut [Pack<S>],
    floor: Pack<S>,
    notes: &mut [[Pack<S>; 2]],
    ahead: &mut PrefetchQueue,
) -> PackMask<S> {
    let (last, zero, one) = (notes.len(), floor.splat(0.0), floor.splat(1.0));
    let (d, e) = (&mut d[..=last], &mut e[..=last]);
    // The shift comes from each lane's first pair that is still coupled.
    let (mut upper, mut lower, mut coupling) = (d[0], d[1], e[0]);
    for i in 1..last {
        let split = coupling.is_zero();
        if !split.any() {
            break;
        }
        (upper, lower, coupling) =
            (d[i].select(split, upper), d[i + 1].select(split, lower), e[i].select(split, coupling));
    }
    let (half, square) = ((lower - upper) * 0.5, coupling * coupling);
    let run = half.abs() + half.mul_add(half, square).fast_sqrt();
    let shift = upper - square / (zero - run).select(zero.above(half), run);

    let (mut s, mut c, mut p, mut g) = (one, one, zero, d[last] - shift);
    let (mut was_split, mut least) = (zero.is_zero(), one);
    ahead.fetch(4);
    for i in (0..last).rev() {
        ahead.fetch(3);
        let (split, f, b, lower) = (e[i].is_zero(), s * e[i], c * e[i], d[i + 1] - p);
        let square = g.mul_add(g, f * f);
        let inverse = square.inverse_sqrt();
        // Only the products with `inverse` wait for it.
        let swing = (d[i] - lower).mul_add(f, (b + b) * g) * inverse;
        let coupling = g.select(split, square * inverse);
        (s, c) = (f * inverse, g * inverse);
        (p, g) = ((s * swing).only(!split), (d[i] - shift).select(split, c.mul_add(swing, zero - b)));
        (d[i + 1], e[i + 1]) = (lower + p, coupling.only(coupling.abs().above(floor) & !was_split));
        c = one.select(split, c);
        notes[i] = [c, s.only(!split)];
        (s, least, was_split) = (one.select(split, s), least.select(split, least.min(square)), split);
    }
    (d[0], e[0]) = (d[0] - p, g.only(g.abs().above(floor) & !was_split));
    least.exceeds(NEGLIGIBLE_SQUARE)
}

/// Undoes every sweep, from the last. Each entry of `block` holds that entry of several vectors.
#[inline(always)]
fn rotate_back<S: Simd>(
    block: &mut [[Pack<S>; BLOCK]],
    rotations: &[[Pack<S>; 2]],
    sweeps: &[usize],
    ahead: &mut PrefetchQueue,
) {
    let (last, mut end) = (block.len() - 1, sweeps.iter().sum::<usize>());
    for &count in sweeps.iter().rev() {
        end -= count;
        ahead.fetch(count.min(10));
        let (block, notes) = (&mut block[last - count..], &rotations[end..][..count]);
        let mut carried = block[0];
        for (i, &[c, s]) in notes.iter().enumerate() {
            for b in 0..BLOCK {
                (carried[b], block[i][b]) = turn(block[i + 1][b], carried[b], c, s);
            }
        }
        block[count] = carried;
    }
}

#[inline(always)]
fn reflect_back<S: Simd>(block: &mut [[Pack<S>; BLOCK]], reflections: &[Pack<S>]) {
    for i in 2..block.len() {
        let u = &reflections[triangle(i)..][..i];
        let mut along = [u[0].splat(0.0); BLOCK];
        for (u, entries) in u.iter().zip(&*block) {
            for b in 0..BLOCK {
                along[b] = u.mul_add(entries[b], along[b]);
            }
        }
        for (u, entries) in u.iter().zip(&mut *block) {
            for b in 0..BLOCK {
                entries[b] = u.neg_mul_add(along[b], entries[b]);
            }
        }
    }
}
