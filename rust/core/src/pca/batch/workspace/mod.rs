//! A whole fit in each SIMD lane, for ordinary problems.
//!
//! It takes the steps of [`crate::pca::dense::fit`], by the same tolerances, for data that needs no change of units.
//! This file goes from the rows to the matrix, and `solve` from there to the eigenpairs. Neither has errors of its own:
//! a lane that is not finite, out of range or short of rows is left to that function. `nested` finds
//! the matrix of rows with gaps.

mod nested;
mod solve;

use libm::scalbn;

use super::pairs::Pairs;
use super::scatter::{LaneProblems, Pass, Scatter};
use super::{Field, Fits};
use crate::Result;
use crate::kernel::batched::interleave::store;
use crate::kernel::simd::Simd;
use crate::kernel::simd::SimdBase as _;
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::kernel::simd::double_double::two_sum;
use crate::kernel::simd::lanes::{Lanes, Pack, PackMask, triangle, vectorized};
use crate::linalg::eigen::choice::Solver;
use crate::linalg::tolerances::{Centering, PLAIN_EXPONENT};
use crate::model::{Options, Scale, Standardization};
use crate::moments::Tally;

/// One pass about a sample's mean, one about the mean, and one about its last digits.
const MAX_PASSES: usize = 3;
/// Total weights between this and its inverse leave room for the squares of any plain deviation.
const PLAIN_MASS: f64 = 1e60;

/// The workspace of one thread.
pub struct BatchWorkspace<'a, S: Simd> {
    simd: S,
    options: &'a Options<'a>,
    kept: usize,
    /// The square of the largest deviation that is left in its units.
    plain: f64,
    sums: Scatter<S>,
    pairs: Pairs<S>,
    /// The lanes for which all has gone well.
    sound: PackMask<S>,
    /// One over the total weight, and over the [`Tally::divisor`].
    per_mass: Pack<S>,
    share: Pack<S>,
    /// For each column. Its mean is `sums.center + remainder`, and `inverse_scales` is 0 or one over `scale`.
    remainder: Vec<Pack<S>>,
    scale: Vec<Pack<S>>,
    inverse_scales: Vec<Pack<S>>,
    variances: Vec<Pack<S>>,
    /// The deviation plus the size of the mean, in the frame: times the type's ε, the rounding of a cell.
    magnitudes: Vec<Pack<S>>,
    /// For each eigenvalue.
    errors: Vec<Pack<S>>,
    /// Room for a square matrix and a vector.
    spare: Vec<Pack<S>>,
}

impl<'a, S: Simd> BatchWorkspace<'a, S> {
    pub fn new(simd: S, cols: usize, kept: usize, options: &'a Options<'a>) -> Self {
        let zero = Pack::new(simd, 0.0);
        let zeros = || vec![zero; cols];
        Self {
            simd,
            options,
            kept,
            plain: scalbn(1.0, 2 * PLAIN_EXPONENT),
            sums: Scatter::new(simd, cols),
            pairs: Pairs::new(simd, cols),
            sound: PackMask::new(simd, false),
            per_mass: zero,
            share: zero,
            remainder: zeros(),
            scale: zeros(),
            inverse_scales: zeros(),
            variances: zeros(),
            magnitudes: zeros(),
            errors: zeros(),
            spare: Vec::new(),
        }
    }

    pub fn ahead(&mut self) -> &mut PrefetchQueue {
        &mut self.sums.ahead
    }

    /// Writes each problem's model to its slot of `fits`. Returns a bit for each lane whose model is right.
    pub fn fit(&mut self, problems: &mut LaneProblems, fits: &mut Fits) -> Result<u64> {
        problems.pad(S::f64s::LEN);
        self.find_moments(problems);
        self.conclude(problems, true, fits)
    }

    /// The rest of a fit, from the moments on.
    ///
    /// Unless they are those `of_rows`, a lane in doubt cannot be measured, and fails.
    fn conclude(&mut self, problems: &LaneProblems, of_rows: bool, fits: &mut Fits) -> Result<u64> {
        let wanted = if fits.width(Field::Components) > 0 { self.kept } else { 0 };
        vectorized!(self.simd, {
            self.find_divisors(problems);
            self.standardize();
        });
        vectorized!(self.simd, self.solve(problems, of_rows, wanted))?;
        Ok(vectorized!(self.simd, self.write(problems, fits, wanted)))
    }

    /// Sums until the centre is near enough to the mean, and leaves the mean products about the mean.
    fn find_moments(&mut self, problems: &LaneProblems) {
        vectorized!(self.simd, {
            self.sum_near_means(problems);
            about_means(&mut self.sums.products, &self.remainder, self.per_mass);
        });
    }

    #[inline(always)]
    fn sum_near_means(&mut self, problems: &LaneProblems) {
        let cols = self.scale.len();
        let Self { sums, remainder, .. } = self;
        for pass in 1..=MAX_PASSES {
            sums.sum(problems, if pass == 1 { Pass::First } else { Pass::Again });
            self.per_mass = sums.mass.splat(1.0) / sums.mass;
            let mut cancels = PackMask::new(self.simd, false);
            for j in 0..cols {
                remainder[j] = sums.totals[j] * self.per_mass;
                cancels = cancels
                    | Centering::FirstRows.cancels(remainder[j] * sums.totals[j], sums.products[triangle(j) + j]);
            }
            self.sound = !cancels & sums.mass.is_within(PLAIN_MASS);
            if !cancels.any() || pass == MAX_PASSES {
                break;
            }
            for j in 0..cols {
                sums.center[j] = (sums.center[j] + remainder[j]).select(cancels, sums.center[j]);
            }
        }
        sums.ahead.fetch(8);
    }

    #[inline(always)]
    fn find_divisors(&mut self, problems: &LaneProblems) {
        let (sums, cols) = (&self.sums, self.scale.len());
        let square = self.per_mass * self.per_mass;
        let (concentration, spread) = (sums.squares * square, sums.pairs * square);
        let (mut divisors, mut last) = (square.splat(0.0), (usize::MAX, 0.0));
        for lane in 0..problems.len() {
            let (rows, massive) = (sums.count.lane(lane) as usize, problems.weights[lane].is_some());
            if massive || rows != last.0 {
                let mut tally = Tally::of_rows(rows);
                if massive {
                    tally =
                        Tally { concentration: concentration.lane(lane), spread: spread.lane(lane), massive, ..tally };
                }
                let divisor = Standardization::admit(&tally, cols, self.options).unwrap_or(0.0);
                last = (if massive { usize::MAX } else { rows }, divisor);
            }
            *divisors.lane_mut(lane) = last.1;
        }
        (self.sound, self.share) = (self.sound & divisors.is_within(PLAIN_MASS), divisors.splat(1.0) / divisors);
    }

    /// Turns the mean products into the matrix that is decomposed, as [`Standardization`] does.
    #[inline(always)]
    fn standardize(&mut self) {
        let Self { sums, remainder, inverse_scales, options, share, plain, .. } = self;
        let (zero, one, share) = (share.splat(0.0), share.splat(1.0), *share);
        for j in 0..inverse_scales.len() {
            sums.ahead.fetch(4);
            let [mean, lost] = two_sum(sums.center[j], remainder[j]);
            (sums.center[j], remainder[j]) = (mean, lost);

            let (constant, variance) = (sums.seen[j].is_zero(), sums.products[triangle(j) + j] * share);
            let mut sound = constant | variance.is_within(*plain);
            let deviation = variance.fast_sqrt().only(!constant);
            self.scale[j] = match options.scale {
                Scale::One => one,
                Scale::By(given) => one.splat(given[j]),
                Scale::DeviationTimes(_) => unreachable!("a batch has no column weights"),
                Scale::Deviation => {
                    sound = sound & (constant | deviation.above(mean.abs() * f64::EPSILON));
                    one.select(constant, deviation.select(variance.exceeds(0.0), one))
                }
            };
            let empty = if options.center { constant } else { constant & mean.is_zero() };
            inverse_scales[j] = if let Scale::One = options.scale { one } else { one / self.scale[j] }.only(!empty);
            self.magnitudes[j] = (deviation + mean.abs()) * inverse_scales[j];
            let (row, factor) = (&mut sums.products[triangle(j)..][..=j], inverse_scales[j] * share);
            for i in 0..=j {
                row[i] = if options.center { row[i] } else { mean.mul_add(sums.center[i], row[i]) }
                    * factor
                    * inverse_scales[i];
            }
            if options.center && matches!(options.scale, Scale::Deviation) {
                row[j] = one.only(!empty);
            }
            self.variances[j] = row[j];
            self.sound = self.sound & sound & (empty | row[j].is_within(*plain));
        }
        if !options.center {
            sums.center.fill(zero);
            remainder.fill(zero);
        }
    }

    #[inline(always)]
    fn write(&self, problems: &LaneProblems, fits: &mut Fits, wanted: usize) -> u64 {
        let (zero, Self { sums, pairs: Pairs { values, vectors, .. }, .. }) = (self.share.splat(0.0), self);
        let (mut residual, mut effective) = (zero, zero);
        for &value in &values[self.kept..] {
            residual = residual + value;
        }
        if fits.width(Field::EffectiveSize) > 0 {
            effective = sums.mass * sums.mass / sums.squares;
            for lane in (0..problems.len()).filter(|&lane| problems.weights[lane].is_none()) {
                *effective.lane_mut(lane) = sums.count.lane(lane);
            }
        }
        let [jacobi, eigh] = [Solver::Jacobi, Solver::Eigh].map(|solver| f64::from(solver as u8));
        for (field, values) in [
            (Field::Spectrum, &values[..fits.width(Field::Spectrum)]),
            (Field::Components, &vectors[..wanted * values.len()]),
            (Field::Reference, &sums.center),
            (Field::Remainder, &self.remainder),
            (Field::Scale, &self.scale),
            (Field::Variances, &self.variances),
            (Field::Count, &[sums.count]),
            (Field::EffectiveSize, &[effective]),
            (Field::Exponent, &[zero]),
            (Field::ResidualVariance, &[residual]),
            (Field::Solver, &[zero.splat(jacobi).select(self.pairs.rotated, zero.splat(eigh))]),
        ] {
            store(values, fits.part(field), &problems.slots);
        }
        self.sound.bits()
    }
}

/// Turns a lower triangle of sums of products about a point into mean products about `means`.
#[inline(always)]
fn about_means<S: Simd>(products: &mut [Pack<S>], means: &[Pack<S>], per_mass: Pack<S>) {
    for (i, mean) in means.iter().enumerate() {
        for (entry, &other) in products[triangle(i)..][..=i].iter_mut().zip(means) {
            *entry = mean.neg_mul_add(other, *entry * per_mass);
        }
    }
}
