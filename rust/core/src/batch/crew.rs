//! A whole fit in each SIMD lane, for ordinary problems.
//!
//! It takes the steps of [`crate::fit::fit`], by the same thresholds, for data that needs no change of units. It has no
//! errors of its own: a lane that is not finite, out of range or short of rows is left to that function.

use libm::scalbn;

use super::pairs::{self, Pairs};
use super::sums::{Members, Pass, Sums};
use super::{Field, Fits};
use crate::Result;
use crate::eigen::{direct, refine};
use crate::fit::{Options, PLAIN_EXPONENT, Profile, Scale};
use crate::kernel::interleave::store;
use crate::kernel::lanes::{Flags, Lanes, Pack, sort, triangle, vectorized};
use crate::kernel::simd::{Simd, SimdBase as _};
use crate::kernel::table::Kind;
use crate::model::ALWAYS_KEPT;
use crate::moments::{MAX_LOSS, Precision, Tally};

/// Up to this size Jacobi is the faster solver in lanes.
const JACOBI_SIZE: usize = 3;
/// Above this size, Jacobi in lanes takes longer on a graded matrix than a fit of its own.
const GRADED_SIZE: usize = 40;
/// A sample's mean, the mean, and its last digits.
const MAX_PASSES: usize = 3;
/// Total weights between this and its inverse leave room for the squares of any plain deviation.
const PLAIN_MASS: f64 = 1e60;

/// The workspace of one thread.
pub struct Crew<'a, S: Simd> {
    simd: S,
    options: &'a Options<'a>,
    kept: usize,
    /// The square of the largest deviation that is left in its units.
    plain: f64,
    sums: Sums<S>,
    pairs: Pairs<S>,
    /// The lanes for which all has gone well.
    sound: Flags<S>,
    /// One over the total weight, and over the [`Tally::divisor`].
    per_mass: Pack<S>,
    share: Pack<S>,
    /// For each column. Its mean is `sums.center + remainder`, and `gains` is 0 or one over `scale`.
    remainder: Vec<Pack<S>>,
    scale: Vec<Pack<S>>,
    gains: Vec<Pack<S>>,
    variances: Vec<Pack<S>>,
    /// The deviation plus the size of the mean, in the frame: times the type's ε, the rounding of a cell.
    magnitudes: Vec<Pack<S>>,
    /// For each eigenvalue.
    errors: Vec<Pack<S>>,
    /// Room for a square matrix and a vector.
    spare: Vec<Pack<S>>,
}

impl<'a, S: Simd> Crew<'a, S> {
    pub fn new(simd: S, cols: usize, kept: usize, options: &'a Options<'a>) -> Self {
        let zero = Pack::new(simd, 0.0);
        let zeros = || vec![zero; cols];
        Self {
            simd,
            options,
            kept,
            plain: scalbn(1.0, 2 * PLAIN_EXPONENT),
            sums: Sums::new(simd, cols),
            pairs: Pairs::new(simd, cols),
            sound: Flags::new(simd, false),
            per_mass: zero,
            share: zero,
            remainder: zeros(),
            scale: zeros(),
            gains: zeros(),
            variances: zeros(),
            magnitudes: zeros(),
            errors: zeros(),
            spare: Vec::new(),
        }
    }

    /// Writes each member's model to its slot of `fits`. Returns a bit for each lane whose model is right.
    pub fn fit(&mut self, members: &mut Members, slots: &[usize], fits: &mut Fits) -> Result<u64> {
        members.pad(S::f64s::LEN);
        let wanted = if fits.width(Field::Components) > 0 { self.kept } else { 0 };
        vectorized!(self.simd, self.find_moments(members));
        vectorized!(self.simd, self.standardize());
        vectorized!(self.simd, self.solve(members, wanted))?;
        Ok(vectorized!(self.simd, self.write(members, slots, fits, wanted)))
    }

    /// Sums until the centre is near enough to the mean, and finds the divisor.
    #[inline(always)]
    fn find_moments(&mut self, members: &Members) {
        let (cols, most) = (self.scale.len(), 1.0 - 1.0 / MAX_LOSS[Precision::Double as usize]);
        let Self { sums, remainder, .. } = self;
        for pass in 1..=MAX_PASSES {
            sums.sum(members, if pass == 1 { Pass::First } else { Pass::Again });
            self.per_mass = sums.mass.splat(1.0) / sums.mass;
            let mut cancels = Flags::new(self.simd, false);
            for j in 0..cols {
                remainder[j] = sums.totals[j] * self.per_mass;
                cancels = cancels | (remainder[j] * sums.totals[j]).above(sums.products[triangle(j) + j].scaled(most));
            }
            self.sound = !cancels & sums.mass.is_within(PLAIN_MASS);
            if !cancels.any() || pass == MAX_PASSES {
                break;
            }
            for j in 0..cols {
                sums.center[j] = (sums.center[j] + remainder[j]).when(cancels, sums.center[j]);
            }
        }
        let square = self.per_mass * self.per_mass;
        let (concentration, spread) = (sums.squares * square, sums.pairs * square);
        let (mut divisors, mut last) = (square.splat(0.0), (usize::MAX, 0.0));
        for lane in 0..members.len() {
            let (rows, massive) = (sums.count.lane(lane) as usize, members.weights[lane].is_some());
            if massive || rows != last.0 {
                let mut tally = Tally::of_rows(rows);
                if massive {
                    tally =
                        Tally { concentration: concentration.lane(lane), spread: spread.lane(lane), massive, ..tally };
                }
                let divisor = Profile::admit(&tally, cols, self.options).unwrap_or(0.0);
                last = (if massive { usize::MAX } else { rows }, divisor);
            }
            *divisors.lane_mut(lane) = last.1;
        }
        (self.sound, self.share) = (self.sound & divisors.is_within(PLAIN_MASS), divisors.splat(1.0) / divisors);
    }

    /// Turns the sums of products into the matrix that is decomposed, as [`Profile`] does.
    #[inline(always)]
    fn standardize(&mut self) {
        let Self { sums, remainder, gains, options, share, plain, .. } = self;
        let (zero, one, share) = (share.splat(0.0), share.splat(1.0), *share);
        about_means(&mut sums.products, remainder, self.per_mass);
        for j in 0..gains.len() {
            // Knuth's two-sum.
            let (center, step) = (sums.center[j], remainder[j]);
            let mean = center + step;
            let part = mean - center;
            (sums.center[j], remainder[j]) = (mean, (center - (mean - part)) + (step - part));

            let (constant, variance) = (sums.seen[j].is_zero(), sums.products[triangle(j) + j] * share);
            let mut sound = constant | variance.is_within(*plain);
            let deviation = variance.root().only(!constant);
            self.scale[j] = match options.scale {
                Scale::One => one,
                Scale::By(given) => one.splat(given[j]),
                Scale::Deviation => {
                    sound = sound & (constant | deviation.above(mean.abs().scaled(f64::EPSILON)));
                    one.when(constant, deviation.when(variance.exceeds(0.0), one))
                }
            };
            let empty = if options.center { constant } else { constant & mean.is_zero() };
            gains[j] = if let Scale::One = options.scale { one } else { one / self.scale[j] }.only(!empty);
            self.magnitudes[j] = (deviation + mean.abs()) * gains[j];
            let (row, factor) = (&mut sums.products[triangle(j)..][..=j], gains[j] * share);
            for i in 0..=j {
                row[i] =
                    if options.center { row[i] } else { mean.times_plus(sums.center[i], row[i]) } * factor * gains[i];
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

    /// Finds all eigenvalues, with 0 for those that are noise, and the first `wanted` vectors.
    #[inline(always)]
    fn solve(&mut self, members: &Members, wanted: usize) -> Result<()> {
        let (cols, zero, one) = (self.scale.len(), self.share.splat(0.0), self.share.splat(1.0));
        let (mut top, mut least, mut live) = (one.splat(1.0 / self.plain), one.splat(self.plain), zero);
        for &variance in &self.variances {
            let varies = variance.exceeds(0.0);
            (top, least) = (top.max(variance), least.min(variance).when(varies, least));
            live = live + one.only(varies);
        }
        let mut rotated = top.above(least.scaled(refine::GRADED)) | Flags::new(self.simd, cols <= JACOBI_SIZE);
        if cols > GRADED_SIZE {
            self.sound = self.sound & !rotated;
        }
        rotated = (rotated & self.sound) | (!self.sound & Flags::new(self.simd, cols <= JACOBI_SIZE));
        let (matrix, has_empty) = (&mut self.sums.products[..], one.splat(cols as f64).above(live).any());
        if has_empty {
            // Distinct negative values keep the vectors of empty columns apart, and last.
            for j in 0..cols {
                let apart = top.scaled(-0.5 - 0.5 * j as f64 / cols as f64);
                matrix[triangle(j) + j] = apart.when(self.variances[j].is_zero(), self.variances[j]);
            }
        }
        if (!self.sound).any() {
            for entry in matrix.iter_mut() {
                *entry = entry.only(self.sound);
            }
        }
        self.sound = self.sound & self.pairs.find_values(matrix, rotated)?;

        // No eigenvalue that passes this screen is in doubt, whatever its vector.
        let rank = live.min(self.sums.count - one.splat(f64::from(u8::from(self.options.center))));
        let mut single = zero;
        for (lane, table) in members.tables[..members.len()].iter().enumerate() {
            let coarse = |kind| kind == Kind::F32;
            if table.kind().map_or_else(|| (0..cols).any(|j| table.rounding(j) > f64::EPSILON), coarse) {
                *single.lane_mut(lane) = 1.0;
            }
        }
        let (single, largest) = (single.exceeds(0.0), self.pairs.values[0]);
        let promise = one.splat(Precision::Single.promise()).when(single, one.splat(Precision::Double.promise()));
        let limit = largest * one.splat(ALWAYS_KEPT[0]).when(single, one.splat(ALWAYS_KEPT[1]));
        let solver_error = largest.scaled(direct::error(cols, 1.0)).only(!rotated);
        let error = solver_error + top.scaled(Precision::Double.matrix_error());
        let mut unclear = Flags::new(self.simd, false);
        for (i, &value) in self.pairs.values.iter().enumerate() {
            unclear = unclear | (rank.exceeds(i as f64) & (error.above(promise * value) | limit.above(value)));
        }
        unclear = unclear & self.sound;

        let found = if unclear.any() { cols } else { wanted };
        self.pairs.find_vectors(matrix, found);
        if has_empty {
            for (i, vector) in self.pairs.vectors.chunks_exact_mut(cols).take(found).enumerate() {
                for (x, variance) in vector.iter_mut().zip(&self.variances) {
                    *x = x.only(!variance.is_zero()).when(live.exceeds(i as f64), one.only(x.abs().exceeds(0.5)));
                }
            }
        }
        if unclear.any() {
            vectorized!(self.simd, self.resolve(members, unclear, [rank, solver_error, promise, limit]))?;
        }
        for (i, value) in self.pairs.values.iter_mut().enumerate() {
            *value = value.only(rank.exceeds(i as f64));
        }
        pairs::orient(&mut self.pairs.vectors[..wanted * cols], cols);
        Ok(())
    }

    /// Bounds the errors in the `unclear` lanes, measures what is in doubt, and zeroes what rounding explains.
    #[inline(always)]
    fn resolve(&mut self, members: &Members, unclear: Flags<S>, bounds: [Pack<S>; 4]) -> Result<()> {
        let ([rank, solver_error, promise, limit], cols, zero) = (bounds, self.scale.len(), self.share.splat(0.0));
        let (mut doubtful, mut dropped, mut dropped_error) = (Flags::new(self.simd, false), zero, zero);
        for i in 0..cols {
            let (value, counts) = (self.pairs.values[i], rank.exceeds(i as f64));
            let error = solver_error + self.size(i).scaled(Precision::Double.matrix_error());
            self.errors[i] = error;
            if i < self.kept {
                doubtful = doubtful | (counts & error.above(promise * value));
            } else {
                (dropped, dropped_error) = (dropped + value.only(counts), dropped_error + error.only(counts));
            }
        }
        let mut has_rows = zero;
        for lane in (0..members.len()).filter(|&lane| members.priors[lane].is_none()) {
            *has_rows.lane_mut(lane) = 1.0;
        }
        doubtful = (doubtful | dropped_error.above(promise * dropped)) & unclear & has_rows.exceeds(0.0);
        if doubtful.any() {
            self.measure(members, doubtful)?;
        }
        for (lane, table) in members.tables[..members.len()].iter().enumerate() {
            for (j, magnitude) in self.magnitudes.iter_mut().enumerate() {
                *magnitude.lane_mut(lane) *= table.kind().map_or_else(|| table.rounding(j), Kind::rounding);
            }
        }
        let Pairs { values, vectors, .. } = &mut self.pairs;
        for ((value, vector), &error) in values.iter_mut().zip(vectors.chunks_exact(cols)).zip(&self.errors) {
            let mut blur = zero;
            for (x, &rounding) in vector.iter().zip(&self.magnitudes) {
                blur = x.abs().times_plus(rounding, blur);
            }
            let is_real = value.above(error) & (value.above(blur * blur) | !limit.above(*value));
            *value = value.only(is_real | !unclear);
        }
        sort(values, vectors);
        Ok(())
    }

    /// Σ v_j² C_jj for the vector `i`.
    #[inline(always)]
    fn size(&self, i: usize) -> Pack<S> {
        let mut size = self.share.splat(0.0);
        for (&x, &variance) in self.pairs.vectors[i * self.scale.len()..].iter().zip(&self.variances) {
            size = (x * x).times_plus(variance, size);
        }
        size
    }

    /// Solves the `doubtful` lanes again on the scores of their rows, whose matrix is graded and nearly diagonal.
    #[inline(always)]
    fn measure(&mut self, members: &Members, doubtful: Flags<S>) -> Result<()> {
        let (cols, zero) = (self.scale.len(), self.share.splat(0.0));
        let Self { sums, pairs: Pairs { values, vectors, .. }, spare, .. } = self;
        spare.resize(cols * cols + cols, zero);
        let (weights, means) = spare.split_at_mut(cols * cols);
        for (weights, vector) in weights.chunks_exact_mut(cols).zip(vectors.chunks_exact(cols)) {
            for j in 0..cols {
                weights[j] = vector[j] * self.gains[j];
            }
        }
        sums.sum(members, Pass::Scores(weights));
        for (mean, weights) in means.iter_mut().zip(weights.chunks_exact(cols)) {
            *mean = zero;
            for (weight, &remainder) in weights.iter().zip(&self.remainder) {
                *mean = weight.times_plus(remainder, *mean);
            }
        }
        about_means(&mut sums.products, means, self.per_mass);
        for i in 0..cols {
            for (j, entry) in sums.products[triangle(i)..][..=i].iter_mut().enumerate() {
                *entry = (*entry * self.share).when(doubtful, if i == j { values[i] } else { zero });
            }
        }
        pairs::rotate(self.simd, &mut sums.products, values, vectors)?;
        for i in 0..cols {
            let error = refine::measured_error(cols, self.size(i), self.pairs.values[i]);
            self.errors[i] = error.when(doubtful, self.errors[i]);
        }
        Ok(())
    }

    #[inline(always)]
    fn write(&self, members: &Members, slots: &[usize], fits: &mut Fits, wanted: usize) -> u64 {
        let (zero, Self { sums, pairs: Pairs { values, vectors, .. }, .. }) = (self.share.splat(0.0), self);
        let (mut residual, mut effective) = (zero, sums.mass * sums.mass / sums.squares);
        for &value in &values[self.kept..] {
            residual = residual + value;
        }
        if fits.width(Field::EffectiveSize) > 0 {
            for lane in (0..slots.len()).filter(|&lane| members.weights[lane].is_none()) {
                *effective.lane_mut(lane) = sums.count.lane(lane);
            }
        }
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
        ] {
            store(values, fits.part(field), slots);
        }
        self.sound.bits()
    }
}

/// Turns a lower triangle of sums of products about a point into mean products about `means`.
#[inline(always)]
fn about_means<S: Simd>(products: &mut [Pack<S>], means: &[Pack<S>], per_mass: Pack<S>) {
    for (i, mean) in means.iter().enumerate() {
        for (entry, &other) in products[triangle(i)..][..=i].iter_mut().zip(means) {
            *entry = mean.times_from(other, *entry * per_mass);
        }
    }
}
