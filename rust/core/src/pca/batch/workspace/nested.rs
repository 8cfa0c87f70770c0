//! A fit around nested gaps in each lane: the expected moments of [`nested`] take the place of the rows' own.

use super::BatchWorkspace;
use crate::Result;
use crate::kernel::batched::lane_matrix::LaneMatrix;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::lanes::{Lanes, MAX_PACK, Pack, PackMask, list, triangle, vectorized};
use crate::kernel::simd::{Simd, SimdBase as _};
use crate::linalg::dense::Dense;
use crate::model::Scale;
use crate::pca::batch::Fits;
use crate::pca::batch::gaps::layout::Layout;
use crate::pca::batch::scatter::LaneProblems;
use crate::pca::missing::nested::{self, Level};
use crate::pca::missing::normal::{NOISE_FLOOR, loadings_and_noise};
use crate::pca::missing::{Estimator, GapModel, Normal, survey};

/// With less noise in a column, in its deviations, the rank may be exact. That is left to a fit of its own.
const LEAST_NOISE: f64 = 1e-3;

/// The moments of the rows that have one level. Those of later columns are NaN.
struct Observed<S: Simd> {
    center: Vec<Pack<S>>,
    remainder: Vec<Pack<S>>,
    products: Vec<Pack<S>>,
}

/// The model of the rows, for the columns in the pattern's order and in `deviations` of each.
struct Estimate<S: Simd> {
    deviations: Vec<Pack<S>>,
    means: Vec<Pack<S>>,
    loadings: LaneMatrix<S>,
    noise: Vec<Pack<S>>,
    ridge: Pack<S>,
}

impl<S: Simd> BatchWorkspace<'_, S> {
    /// As [`Self::fit`], given the rows of each level and the `layouts`, which have one pattern.
    ///
    /// Returns the model of the gaps for each lane that is right.
    pub fn fit_nested(
        &mut self,
        levels: &mut [LaneProblems],
        layouts: &[&Layout],
        fits: &mut Fits,
    ) -> Result<Vec<Option<GapModel>>> {
        let (mut observed, mut sound) = (Vec::new(), PackMask::new(self.simd, true));
        // The first level comes last, for its tally is that of the problem.
        for problems in levels.iter_mut().rev() {
            problems.pad(S::f64s::LEN);
            self.find_moments(problems);
            let (center, products) = (self.sums.center.clone(), self.sums.products.clone());
            observed.insert(0, Observed { center, remainder: self.remainder.clone(), products });
            sound = sound & self.sound;
        }
        let order = layouts[0].pattern.order();
        self.sound = sound;
        let estimate = vectorized!(self.simd, self.expect_moments(&observed, layouts, &order))?;
        let done = self.conclude(&levels[0], false, fits)?;
        let model =
            |lane: usize| (done >> lane & 1 == 1).then(|| self.gap_model(&estimate, &order, lane, layouts[lane]));
        (0..layouts.len()).map(|lane| model(lane).transpose()).collect()
    }

    /// Sets the moments to the expected ones. A column that was never observed is constant at 0.
    #[inline(always)]
    fn expect_moments(
        &mut self,
        observed: &[Observed<S>],
        layouts: &[&Layout],
        order: &[usize],
    ) -> Result<Estimate<S>> {
        let (pattern, size, zero) = (&layouts[0].pattern, order.len(), Pack::new(self.simd, 0.0));
        let gather = |value: &dyn Fn(&Layout) -> f64| {
            let values: [f64; MAX_PACK] = std::array::from_fn(|lane| layouts.get(lane).map_or(1.0, |x| value(x)));
            Pack::read(zero.simd(), &values)
        };
        let at = |i: usize, j: usize| triangle(order[i].max(order[j])) + order[i].min(order[j]);
        let own = list(size, |i| &observed[pattern.level_of(order[i])]);
        let (mut variances, mut prior_cells) = (list(size, |i| own[i].products[at(i, i)]), zero + 1.0);
        for (i, variance) in variances.iter().enumerate() {
            let rounding = own[i].center[order[i]] * f64::EPSILON;
            self.sound = self.sound & variance.is_within(self.plain) & variance.above(rounding * rounding);
        }
        if let Scale::One = self.options.scale {
            let counts = list(observed.len(), |level| gather(&|layout| layout.tallies[level].count));
            let (factors, cells) =
                survey::pooled(&list(size, |i| variances[i].ln()), &list(size, |i| counts[pattern.level_of(order[i])]));
            (variances, prior_cells) = (list(size, |i| variances[i] * factors[i]), cells);
        }
        let deviations = list(size, |i| variances[i].sqrt());
        let (units, mut levels) = (list(size, |i| (zero + 1.0) / deviations[i]), Vec::new());
        for (level, Observed { center, remainder, products }) in observed.iter().enumerate() {
            let width = pattern.width(level);
            levels.push(Level {
                mean: list(width, |i| {
                    let j = order[i];
                    ((center[j] - own[i].center[j]) + (remainder[j] - own[i].remainder[j])) * units[i]
                }),
                covariance: LaneMatrix::tabulate(width, width, |i, j| products[at(i, j)] * (units[i] * units[j]))?,
                share: gather(&|layout| layout.tallies[level].share),
                rows: gather(&|layout| layout.tallies[level].evidence),
            });
        }
        let (Level { mean, mut covariance, rows, .. }, ridge) =
            nested::expect(levels, pattern.is_shrunk.then_some(prior_cells))?;

        let sums = &mut self.sums;
        for values in [&mut sums.center, &mut self.remainder, &mut sums.seen, &mut sums.products] {
            values.fill(zero);
        }
        for (i, &j) in order.iter().enumerate() {
            (sums.center[j], sums.seen[j]) = (own[i].center[j], deviations[i]);
            self.remainder[j] = mean[i].mul_add(deviations[i], own[i].remainder[j]);
            for other in 0..=i {
                sums.products[at(i, other)] = covariance[(i, other)] * deviations[i] * deviations[other];
            }
            covariance[(i, i)] = covariance[(i, i)] + NOISE_FLOOR;
        }
        let means = list(size, |i| sums.center[order[i]] + self.remainder[order[i]]);
        let (loadings, noise) =
            loadings_and_noise(&covariance, if pattern.is_shrunk { rows } else { gather(&Layout::shared_rows) })?;
        for (i, noise) in noise.iter().enumerate() {
            self.sound = self.sound & noise.exceeds(LEAST_NOISE) & (zero + f64::INFINITY).above(loadings[(i, i)]);
        }
        Ok(Estimate { deviations, means, loadings, noise, ridge })
    }

    /// The `estimate` in one `lane`, in the frame of its fit.
    fn gap_model(&self, estimate: &Estimate<S>, order: &[usize], lane: usize, layout: &Layout) -> Result<GapModel> {
        let (rank, cols) = (order.len(), self.scale.len());
        let mut normal =
            Normal { mean: vec![f64::NAN; cols], loadings: Matrix::zeros(rank, cols)?, noise: vec![0.0; cols] };
        for (i, &j) in order.iter().enumerate() {
            let inverse_scale = self.inverse_scales[j].lane(lane);
            let unit = estimate.deviations[i].lane(lane) * inverse_scale;
            normal.mean[j] = if self.options.center { 0.0 } else { estimate.means[i].lane(lane) * inverse_scale };
            normal.noise[j] = estimate.noise[i].lane(lane) * unit;
            (0..rank).for_each(|r| normal.loadings[(r, j)] = estimate.loadings[(r, i)].lane(lane) * unit);
        }
        let (ridge, shared_rows) = (estimate.ridge.lane(lane), layout.shared_rows());
        Ok(GapModel { estimator: Estimator::Covariance, rank, ridge, shared_rows, normal })
    }
}
