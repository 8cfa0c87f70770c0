//! From the matrix in each lane to eigenpairs that keep the promises of accuracy. See [`refine`] for the bounds.

use super::{BatchWorkspace, about_means};
use crate::Result;
use crate::kernel::data::table::Kind;
use crate::kernel::simd::Simd;
use crate::kernel::simd::lanes::{Lanes, Pack, PackMask, sort, triangle, vectorized};
use crate::linalg::eigen::{choice, direct, refine};
use crate::linalg::sign;
use crate::linalg::tolerances::{GRADED, Precision, unless_rounding};
use crate::pca::batch::pairs::{self, Pairs};
use crate::pca::batch::scatter::{LaneProblems, Pass};

impl<S: Simd> BatchWorkspace<'_, S> {
    /// Finds all eigenvalues, with 0 for those that are noise, and the first `wanted` vectors.
    #[inline(always)]
    pub(super) fn solve(&mut self, problems: &LaneProblems, of_rows: bool, wanted: usize) -> Result<()> {
        let (cols, zero, one) = (self.scale.len(), self.share.splat(0.0), self.share.splat(1.0));
        let (mut top, mut least, mut live) = (one.splat(1.0 / self.plain), one.splat(self.plain), zero);
        for &variance in &self.variances {
            let varies = variance.exceeds(0.0);
            (top, least) = (top.max(variance), least.min(variance).select(varies, least));
            live = live + one.only(varies);
        }
        let mut rotated = top.above(least * GRADED) | PackMask::new(self.simd, cols <= choice::LANE_JACOBI_SIZE);
        if cols > choice::LANE_GRADED_SIZE {
            self.sound = self.sound & !rotated;
        }
        rotated = (rotated & self.sound) | (!self.sound & PackMask::new(self.simd, cols <= choice::LANE_JACOBI_SIZE));
        let (matrix, has_empty) = (&mut self.sums.products[..], one.splat(cols as f64).above(live).any());
        if has_empty {
            // A constant column gets a negative variance of its own, so that its unit vector stays apart and sorts last.
            for j in 0..cols {
                let apart = top * (-0.5 - 0.5 * j as f64 / cols as f64);
                matrix[triangle(j) + j] = apart.select(self.variances[j].is_zero(), self.variances[j]);
            }
        }
        if (!self.sound).any() {
            for entry in matrix.iter_mut() {
                *entry = entry.only(self.sound);
            }
        }
        self.sound = self.sound & self.pairs.find_values(matrix, rotated, &mut self.sums.ahead)?;

        // No eigenvalue that passes this screen is in doubt, whatever its vector.
        let rank = live.min(self.sums.count - one.splat(f64::from(u8::from(self.options.center))));
        self.sums.ahead.fetch(8);
        let mut single = zero;
        for (lane, table) in problems.tables[..problems.len()].iter().enumerate() {
            if table.kind().map_or_else(|| (0..cols).any(|j| table.rounding(j) > f64::EPSILON), Kind::is_single) {
                *single.lane_mut(lane) = 1.0;
            }
        }
        let (single, largest) = (single.exceeds(0.0), self.pairs.values[0]);
        let promise = one.splat(Precision::Single.promise()).select(single, one.splat(Precision::Double.promise()));
        let kept =
            one.splat(Precision::Single.always_kept()).select(single, one.splat(Precision::Double.always_kept()));
        let limit = largest * kept;
        let solver_error = (largest * direct::error(cols, 1.0)).only(!rotated);
        let error = solver_error + top * Precision::Double.matrix_error();
        let mut unclear = PackMask::new(self.simd, false);
        for (i, &value) in self.pairs.values.iter().enumerate() {
            unclear = unclear | (rank.exceeds(i as f64) & (error.above(promise * value) | limit.above(value)));
        }
        unclear = unclear & self.sound;

        let found = if unclear.any() { cols } else { wanted };
        self.pairs.find_vectors(matrix, found, &mut self.sums.ahead);
        if has_empty {
            for (i, vector) in self.pairs.vectors.chunks_exact_mut(cols).take(found).enumerate() {
                for (x, variance) in vector.iter_mut().zip(&self.variances) {
                    *x = x.only(!variance.is_zero()).select(live.exceeds(i as f64), one.only(x.abs().exceeds(0.5)));
                }
            }
        }
        if unclear.any() {
            vectorized!(self.simd, self.resolve(problems, of_rows, unclear, [rank, solver_error, promise, limit]))?;
        }
        for (i, value) in self.pairs.values.iter_mut().enumerate() {
            *value = value.only(rank.exceeds(i as f64));
        }
        sign::orient_in_lanes(&mut self.pairs.vectors[..wanted * cols], cols);
        Ok(())
    }

    /// Bounds the errors in the `unclear` lanes, measures what is in doubt, and zeroes what rounding explains.
    #[inline(always)]
    fn resolve(
        &mut self,
        problems: &LaneProblems,
        of_rows: bool,
        unclear: PackMask<S>,
        bounds: [Pack<S>; 4],
    ) -> Result<()> {
        let ([rank, solver_error, promise, limit], cols, zero) = (bounds, self.scale.len(), self.share.splat(0.0));
        let (mut doubtful, mut dropped, mut dropped_error) = (PackMask::new(self.simd, false), zero, zero);
        for i in 0..cols {
            let (value, counts) = (self.pairs.values[i], rank.exceeds(i as f64));
            let error = solver_error + self.size(i) * Precision::Double.matrix_error();
            self.errors[i] = error;
            if i < self.kept {
                doubtful = doubtful | (counts & error.above(promise * value));
            } else {
                (dropped, dropped_error) = (dropped + value.only(counts), dropped_error + error.only(counts));
            }
        }
        let mut has_rows = zero;
        for lane in (0..problems.len()).filter(|&lane| problems.priors[lane].is_none()) {
            *has_rows.lane_mut(lane) = 1.0;
        }
        doubtful = (doubtful | dropped_error.above(promise * dropped)) & unclear & has_rows.exceeds(0.0);
        if !of_rows {
            self.sound = self.sound & !doubtful;
        } else if doubtful.any() {
            self.measure(problems, doubtful)?;
        }
        for (lane, table) in problems.tables[..problems.len()].iter().enumerate() {
            for (j, magnitude) in self.magnitudes.iter_mut().enumerate() {
                *magnitude.lane_mut(lane) *= table.kind().map_or_else(|| table.rounding(j), Kind::rounding);
            }
        }
        let Pairs { values, vectors, .. } = &mut self.pairs;
        for ((value, vector), &error) in values.iter_mut().zip(vectors.chunks_exact(cols)).zip(&self.errors) {
            let mut blur = zero;
            for (x, &rounding) in vector.iter().zip(&self.magnitudes) {
                blur = x.abs().mul_add(rounding, blur);
            }
            *value = unless_rounding(value.only(value.above(error)), blur * blur, limit).select(unclear, *value);
        }
        sort(values, vectors);
        Ok(())
    }

    /// Σ v_j² C_jj for the vector `i`, of which the matrix's rounding is a share.
    #[inline(always)]
    fn size(&self, i: usize) -> Pack<S> {
        let mut size = self.share.splat(0.0);
        for (&x, &variance) in self.pairs.vectors[i * self.scale.len()..].iter().zip(&self.variances) {
            size = (x * x).mul_add(variance, size);
        }
        size
    }

    /// Solves the `doubtful` lanes again on the scores of their rows, whose matrix is graded and nearly diagonal.
    #[inline(always)]
    fn measure(&mut self, problems: &LaneProblems, doubtful: PackMask<S>) -> Result<()> {
        let (cols, zero) = (self.scale.len(), self.share.splat(0.0));
        let mut spare = std::mem::take(&mut self.spare);
        spare.resize(2 * cols * cols + 3 * cols, zero);
        let (weights, rest) = spare.split_at_mut(cols * cols);
        let (before, rest) = rest.split_at_mut(cols * cols);
        let (means, sources) = rest.split_at_mut(cols);
        let sources = sources.as_chunks_mut::<2>().0;
        for i in 0..cols {
            sources[i][0] = self.size(i);
        }
        let Self { sums, pairs: Pairs { values, vectors, .. }, .. } = self;
        before.copy_from_slice(&vectors[..cols * cols]);
        for (weights, vector) in weights.chunks_exact_mut(cols).zip(vectors.chunks_exact(cols)) {
            for j in 0..cols {
                weights[j] = vector[j] * self.inverse_scales[j];
            }
        }
        sums.sum(problems, Pass::Scores(weights));
        for (mean, weights) in means.iter_mut().zip(weights.chunks_exact(cols)) {
            *mean = zero;
            for (weight, &remainder) in weights.iter().zip(&self.remainder) {
                *mean = weight.mul_add(remainder, *mean);
            }
        }
        about_means(&mut sums.products, means, self.per_mass);
        for i in 0..cols {
            for (j, entry) in sums.products[triangle(i)..][..=i].iter_mut().enumerate() {
                *entry = (*entry * self.share).select(doubtful, if i == j { values[i] } else { zero });
            }
            sources[i][1] = sums.products[triangle(i) + i].abs();
        }
        pairs::rotate(self.simd, &mut sums.products, values, vectors, &mut sums.ahead)?;
        for i in 0..cols {
            let (vector, value, mut source) =
                (&self.pairs.vectors[i * cols..][..cols], self.pairs.values[i], [zero; 2]);
            for (old, [size, quotient]) in before.chunks_exact(cols).zip(&*sources) {
                let mut along = zero;
                for j in 0..cols {
                    along = vector[j].mul_add(old[j], along);
                }
                source = [(along * along).mul_add(*size, source[0]), (along * along).mul_add(*quotient, source[1])];
            }
            let own = refine::measured_error(cols, self.size(i), value);
            self.errors[i] = own.select(doubtful, self.errors[i]);
            // A fit of its own measures such a lane again.
            let blurred = refine::is_blurred(value.abs(), own, refine::measured_error(cols, source[0], source[1]));
            self.sound = self.sound & !(doubtful & blurred);
        }
        self.spare = spare;
        Ok(())
    }
}
