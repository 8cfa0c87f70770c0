//! The stress Σ w (d - δ)² between a few points and many, with half its gradient Σ w (1 - δ / d) (x - y) for both sides.
//!
//! The distances d are summed from the differences, which the gradient needs anyway, and so they do not cancel.

use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::prefetch::{FAR, touch};
use crate::kernel::simd::{Real, Simd, dispatch, load, math, store};
use crate::kernel::simd::{Select as _, SimdBase as _, SimdFloat as _};

/// This is added to every squared distance, so that points which coincide push each other with a force of 0.
pub const LEAST_SQUARE: f64 = 1e-280;
const LANE_NUMBERS: [f64; 8] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];

/// One of the few points, by its pairs with all of the many. Its slices are padded to whole strips.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The dissimilarities δ. A pair with NaN does not count, and the padding must be NaN.
    pub targets: &'a [f64],
    /// All rows have weights, which must be finite, or none has.
    pub weights: Option<&'a [f64]>,
    /// Pairs before this one do not count either.
    pub from: usize,
}

/// The running sums of one task. Every matrix here has a row for each axis, and a column for each point.
pub struct Sums {
    /// Σ w (d - δ)².
    pub stress: f64,
    /// Half its gradient for the many points.
    pub pull: Matrix,
    /// That for the few points of the last call, with a strip of partial sums for each.
    own: Matrix,
}

impl Sums {
    /// The most rows that one call takes.
    pub const ROWS: usize = 4;

    pub fn new(axes: usize, count: usize) -> crate::Result<Self> {
        Ok(Self { stress: 0.0, pull: Matrix::zeros(axes, count)?, own: Matrix::zeros(axes, Self::ROWS * f64::STRIP)? })
    }

    /// Half the gradient for row `i` of the last call, along an axis.
    pub fn own_pull(&self, axis: usize, i: usize) -> f64 {
        self.own.row(axis)[i * f64::STRIP..][..f64::STRIP].iter().sum()
    }

    /// Adds the pairs of `rows` with the `many` points. `few` has the coordinates of the former, for each axis.
    pub fn add<const N: usize>(&mut self, rows: &[Row; N], few: &[[f64; N]], many: &Matrix) {
        self.own.padded_mut().fill(0.0);
        // With a constant number of axes, the usual case keeps all its sums in registers.
        match (rows[0].weights.is_some(), few.len()) {
            (false, 2) => dispatch!(simd => self.add_with::<_, N, false, true>(simd, rows, &few[..2], many, [0; N])),
            (false, _) => dispatch!(simd => self.add_with::<_, N, false, true>(simd, rows, few, many, [0; N])),
            (true, _) => dispatch!(simd => self.add_with::<_, N, true, true>(simd, rows, few, many, [0; N])),
        }
    }

    /// The same for rows without weights, and for the stress alone. Meanwhile it fetches the rows `ahead`.
    pub fn add_stress<const N: usize>(&mut self, rows: &[Row; N], few: &[[f64; N]], many: &Matrix, ahead: [&[f64]; N]) {
        let ahead = ahead.map(|row| row.as_ptr().addr());
        dispatch!(simd => self.add_with::<_, N, false, false>(simd, rows, few, many, ahead));
    }

    #[inline(always)]
    fn add_with<S: Simd, const N: usize, const WEIGHTED: bool, const PULLS: bool>(
        &mut self,
        simd: S,
        rows: &[Row; N],
        few: &[[f64; N]],
        many: &Matrix,
        ahead: [usize; N],
    ) {
        assert!(N <= Self::ROWS && few.len() == many.rows() && many.view().shape() == self.pull.view().shape());
        let (lanes, zero, end) = (S::f64s::LEN, S::f64s::splat(simd, 0.0), many.cols().next_multiple_of(f64::STRIP));
        let targets = rows.map(|row| row.targets[..end].as_ptr());
        let weights = rows.map(|row| if WEIGHTED { row.weights.expect("all rows have weights") } else { row.targets });
        let (weights, from) = (weights.map(|row| row[..end].as_ptr()), rows.map(|row| row.from));
        let (first, last) = from.iter().fold((end, 0), |(first, last), &from| (first.min(from), last.max(from)));
        let (points, stride, own_stride) = (many.padded().as_ptr(), many.stride(), self.own.stride());
        let (pull, own, mut stress) = (self.pull.padded_mut().as_mut_ptr(), self.own.padded_mut().as_mut_ptr(), zero);
        for j in (first / lanes * lanes..end).step_by(lanes) {
            for address in ahead.into_iter().take_while(|_| !PULLS) {
                touch::<FAR>(address + size_of::<f64>() * j.saturating_sub(first));
            }
            // SAFETY: the rows reach `end`. So do those of `many` and of `pull`, which have the same shape and a row for
            // each of `few`. So has `own`, with a strip for each of the `N` rows.
            unsafe {
                let mut factors = [S::f64s::splat(simd, LEAST_SQUARE); N];
                for (axis, coordinates) in few.iter().enumerate() {
                    let others = load::<S, f64, f64>(simd, points.add(axis * stride + j));
                    for i in 0..N {
                        let step = others - coordinates[i];
                        factors[i] = step.mul_add(step, factors[i]);
                    }
                }
                for i in 0..N {
                    let (squares, targets) = (factors[i], load::<S, f64, f64>(simd, targets[i].add(j)));
                    let inverse = math::inverse_sqrt_of_normal::<S>(squares);
                    let mut misfit = targets.simd_eq(targets).select(squares.mul_sub(inverse, targets), zero);
                    if j < last {
                        let numbers = S::f64s::from_slice(simd, &LANE_NUMBERS[..lanes]) + j as f64;
                        misfit = numbers.simd_lt(from[i] as f64).select(zero, misfit);
                    }
                    let force = if WEIGHTED { misfit * load::<S, f64, f64>(simd, weights[i].add(j)) } else { misfit };
                    (stress, factors[i]) = (force.mul_add(misfit, stress), force * inverse);
                }
                for (axis, coordinates) in few.iter().enumerate().take_while(|_| PULLS) {
                    let (others, total) = (points.add(axis * stride + j), pull.add(axis * stride + j));
                    let (others, mut sum) = (load::<S, f64, f64>(simd, others), load::<S, f64, f64>(simd, total));
                    for i in 0..N {
                        let force = (others - coordinates[i]) * factors[i];
                        let own = own.add(axis * own_stride + i * f64::STRIP);
                        store::<S, f64>(load::<S, f64, f64>(simd, own) - force, own);
                        sum += force;
                    }
                    store::<S, f64>(sum, total);
                }
            }
        }
        self.stress += stress.reduce_sum();
    }
}
