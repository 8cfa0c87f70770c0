//! Jacobi for one large matrix, in an order that fills vectors (Luk and Park, 1989).
//!
//! A round rotates all pairs of neighbours and swaps each, the odd pairs and the even ones in turn. In as many rounds
//! as there are rows, every two rows meet once. The rotations and the stop are those of [`super::jacobi`].

use super::jacobi::{MAX_SWEEPS, Rotation, is_coupled};
use crate::Result;
use crate::kernel::blas::rotations::{OddEvenMatrix, Rotations, exchange_twice};
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::lanes::{MAX_PACK, Pack};
use crate::kernel::simd::{Simd, dispatch};
use crate::linalg::eigen::descending;
use crate::linalg::not_converged;
use crate::runtime::pool;

/// Rounds between two looks at the whole matrix. It is even.
const CHECKED_ROUNDS: usize = 8;

/// The eigenvalues, in no order, and the eigenvectors, of the matrix whose lower triangle is `entry(i, j)`.
pub(super) fn solve(size: usize, entry: impl Fn(usize, usize) -> f64) -> Result<(Vec<f64>, Matrix)> {
    // Starting from a sorted diagonal saves about half a sweep.
    let order = descending(&Vec::from_iter((0..size).map(|i| entry(i, i))));
    let (mut state, mut rounds) = (State::new(&order, entry)?, 0);
    while !state.is_diagonal() {
        if rounds > MAX_SWEEPS * size {
            return Err(not_converged("Jacobi iteration"));
        }
        if size > 64 {
            pool::checkpoint()?;
        }
        dispatch!(simd => state.advance(simd));
        rounds += CHECKED_ROUNDS;
    }
    // Undoing the swaps, which repeat after two sweeps, keeps equal values in the order of their rows.
    let mut places = Vec::from_iter(1..=size);
    for round in (0..rounds % (2 * size)).rev() {
        places[1 - round % 2..].chunks_exact_mut(2).for_each(|pair| pair.swap(0, 1));
    }
    let mut own = vec![0; size];
    order.iter().zip(places).for_each(|(&row, place)| own[row] = place);
    let values = own.iter().map(|&place| *state.diagonal.at(0, place)).collect();
    Ok((values, Matrix::from_fn(size, size, |i, j| state.vectors[cell(own[i], j)])?))
}

/// Where entry `j` of the vector at `place` lies.
fn cell(place: usize, j: usize) -> (usize, usize) {
    (j / MAX_PACK, MAX_PACK * place + j % MAX_PACK)
}

/// The rows have the places from 1 to `size`, so that those at the ends have an empty neighbour.
struct State {
    size: usize,
    diagonal: OddEvenMatrix,
    below: OddEvenMatrix,
    /// A row has a pack of entries of the vector at each place. See [`cell`].
    vectors: Matrix,
    couplings: Vec<f64>,
    /// Of each round since the last look.
    turns: Vec<Rotations>,
}

impl State {
    /// The rows of the matrix take their places in this `order`.
    fn new(order: &[usize], entry: impl Fn(usize, usize) -> f64) -> Result<Self> {
        let (size, pairs) = (order.len(), order.len() / 2 + 1);
        let zeros = || vec![0.0; pairs.next_multiple_of(MAX_PACK)];
        let (mut diagonal, mut below) = (OddEvenMatrix::zeros(1, pairs)?, OddEvenMatrix::zeros(2 * pairs + 1, pairs)?);
        let mut vectors = Matrix::zeros(size.div_ceil(MAX_PACK), MAX_PACK * (2 * pairs + 1))?;
        for (place, &i) in (1..).zip(order) {
            (*diagonal.at(0, place), vectors[cell(place, i)]) = (entry(i, i), 1.0);
            (1..place).zip(order).for_each(|(other, &j)| *below.at(place, other) = entry(i.max(j), i.min(j)));
        }
        let turns = vec![Rotations { c: zeros(), s: zeros() }; CHECKED_ROUNDS];
        Ok(Self { size, diagonal, below, vectors, couplings: zeros(), turns })
    }

    fn is_diagonal(&mut self) -> bool {
        let Self { size, diagonal, below, .. } = self;
        !(1..=*size).any(|i| (1..i).any(|j| is_coupled(*diagonal.at(0, i), *diagonal.at(0, j), *below.at(i, j))))
    }

    #[inline(always)]
    fn advance<S: Simd>(&mut self, simd: S) {
        for round in 0..CHECKED_ROUNDS {
            self.round(simd, round);
        }
        for strip in 0..self.vectors.rows() {
            for turns in self.turns.as_chunks().0 {
                exchange_twice(simd, self.vectors.row_mut(strip).as_chunks_mut().0, turns);
            }
        }
    }

    #[inline(always)]
    fn round<S: Simd>(&mut self, simd: S, round: usize) {
        let Self { size, diagonal, below, couplings, turns, .. } = self;
        let (shift, turns) = (round % 2, &mut turns[round]);
        couplings.iter_mut().zip(below.couplings(shift)).for_each(|(to, from)| *to = *from);
        let [firsts, seconds] = diagonal.sides(shift);
        for at in (0..=*size / 2).step_by(Pack::<S>::LEN) {
            let (first, second) = (Pack::read(simd, &firsts[at..]), Pack::read(simd, &seconds[at..]));
            let coupling = Pack::read(simd, &couplings[at..]);
            let rotation = Rotation::new(first, second, coupling, is_coupled(first, second, coupling));
            (second + rotation.step).write(&mut firsts[at..]);
            (first - rotation.step).write(&mut seconds[at..]);
            rotation.rest.write(&mut couplings[at..]);
            rotation.c.write(&mut turns.c[at..]);
            rotation.s.write(&mut turns.s[at..]);
        }
        // A row beside an empty place stays as it is.
        for (place, s) in [(0, -1.0), (*size, 1.0)] {
            if place % 2 == shift {
                (turns.c[place / 2], turns.s[place / 2]) = (0.0, s);
                std::mem::swap(&mut firsts[place / 2], &mut seconds[place / 2]);
            }
        }
        below.exchange(simd, shift, turns);
        below.couplings(shift).zip(&*couplings).for_each(|(to, from)| *to = *from);
    }
}
