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

/// With less noise in a column, as a share of its deviation, the covariance may be singular.
/// Such a problem gets a fit of its own.
const LEAST_NOISE: f64 = 1e-3;

/// The moments of the rows that have one level, for its columns and the earlier ones in each lane's order.
struct Observed<S: Simd> {
    center: Vec<Pack<S>>,
    remainder: Vec<Pack<S>>,
    /// A lower [`triangle`].
    products: Vec<Pack<S>>,
}

/// Some lanes, and the order of the columns that they share.
type Orders<'a, S> = [(PackMask<S>, &'a [usize])];

/// The place of the entry (i, j) of a symmetric matrix in its lower [`triangle`].
#[inline(always)]
fn at(i: usize, j: usize) -> usize {
    triangle(i.max(j)) + i.min(j)
}

/// The normal distribution of the rows, for the columns in each lane's order.
///
/// The first two are in the units of the data, and the loadings and the noise in those deviations.
struct RowModel<S: Simd> {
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
        let (mut observed, mut sound, mut lane) = (Vec::new(), PackMask::new(self.simd, true), 0);
        let orders = Vec::from_iter(layouts.chunk_by(|a, b| a.order == b.order).map(|alike| {
            let lanes = lane..lane + alike.len();
            lane = lanes.end;
            let flags: [f64; MAX_PACK] = std::array::from_fn(|lane| f64::from(lanes.contains(&lane)));
            (Pack::read(self.simd, &flags).exceeds(0.0), &alike[0].order[..])
        }));
        // The first level comes last, for its sums of weights are those of the whole problem.
        for (problems, &width) in levels.iter_mut().zip(&layouts[0].pattern.widths).rev() {
            problems.pad(S::f64s::LEN);
            self.find_moments(problems);
            observed.insert(0, vectorized!(self.simd, self.observed(&orders, width)));
            sound = sound & self.sound;
        }
        self.sound = sound;
        let rows = vectorized!(self.simd, self.expect_moments(&observed, layouts, &orders))?;
        let done = self.conclude(&levels[0], false, fits)?;
        let model = |lane: usize| (done >> lane & 1 == 1).then(|| self.gap_model(&rows, lane, layouts[lane]));
        (0..layouts.len()).map(|lane| model(lane).transpose()).collect()
    }

    /// The moments of the first `width` columns in order. The later columns have gaps in these rows, and sum to NaN.
    #[inline(always)]
    fn observed(&self, orders: &Orders<S>, width: usize) -> Observed<S> {
        let zero = Pack::new(self.simd, 0.0);
        let (mut center, mut remainder, mut products) =
            (vec![zero; width], vec![zero; width], vec![zero; triangle(width)]);
        for &(lanes, order) in orders {
            for (i, &column) in order[..width].iter().enumerate() {
                center[i] = self.sums.center[column].select(lanes, center[i]);
                remainder[i] = self.remainder[column].select(lanes, remainder[i]);
                for (entry, &other) in products[triangle(i)..][..=i].iter_mut().zip(order) {
                    *entry = self.sums.products[at(column, other)].select(lanes, *entry);
                }
            }
        }
        Observed { center, remainder, products }
    }

    /// The reverse of [`Self::observed`]. A column that was never observed is constant at 0.
    #[inline(always)]
    fn set_moments(&mut self, orders: &Orders<S>, Observed { center, remainder, products }: &Observed<S>) {
        let (sums, zero) = (&mut self.sums, Pack::new(self.simd, 0.0));
        for values in [&mut sums.center, &mut self.remainder, &mut sums.seen, &mut sums.products] {
            values.fill(zero);
        }
        for &(lanes, order) in orders {
            for (i, &column) in order.iter().enumerate() {
                sums.center[column] = center[i].select(lanes, sums.center[column]);
                self.remainder[column] = remainder[i].select(lanes, self.remainder[column]);
                sums.seen[column] = (zero + 1.0).select(lanes, sums.seen[column]);
                for (entry, &other) in products[triangle(i)..][..=i].iter().zip(order) {
                    sums.products[at(column, other)] = entry.select(lanes, sums.products[at(column, other)]);
                }
            }
        }
    }

    /// Sets the moments to the expected ones.
    #[inline(always)]
    fn expect_moments(
        &mut self,
        observed: &[Observed<S>],
        layouts: &[&Layout],
        orders: &Orders<S>,
    ) -> Result<RowModel<S>> {
        let (pattern, size, zero) = (&layouts[0].pattern, layouts[0].order.len(), Pack::new(self.simd, 0.0));
        let gather = |value: &dyn Fn(&Layout) -> f64| {
            let values: [f64; MAX_PACK] = std::array::from_fn(|lane| layouts.get(lane).map_or(1.0, |x| value(x)));
            Pack::read(zero.simd(), &values)
        };
        let level_of = list(size, |i| pattern.widths.partition_point(|&width| width <= i));
        let own = list(size, |i| &observed[level_of[i]]);
        let (mut variances, mut prior_cells) = (list(size, |i| own[i].products[at(i, i)]), zero + 1.0);
        for (i, variance) in variances.iter().enumerate() {
            let rounding = own[i].center[i] * f64::EPSILON;
            self.sound = self.sound & variance.is_within(self.plain) & variance.above(rounding * rounding);
        }
        if let Scale::One = self.options.scale {
            let counts = list(observed.len(), |level| gather(&|layout| layout.levels[level].count));
            let (factors, cells) =
                survey::pooled(&list(size, |i| variances[i].ln()), &list(size, |i| counts[level_of[i]]));
            (variances, prior_cells) = (list(size, |i| variances[i] * factors[i]), cells);
        }
        let deviations = list(size, |i| variances[i].sqrt());
        let (units, mut levels) = (list(size, |i| (zero + 1.0) / deviations[i]), Vec::new());
        for (level, Observed { center, remainder, products }) in observed.iter().enumerate() {
            let width = center.len();
            levels.push(Level {
                mean: list(width, |i| {
                    ((center[i] - own[i].center[i]) + (remainder[i] - own[i].remainder[i])) * units[i]
                }),
                covariance: LaneMatrix::tabulate(width, width, |i, j| products[at(i, j)] * (units[i] * units[j]))?,
                share: gather(&|layout| layout.levels[level].share),
                rows: gather(&|layout| layout.levels[level].evidence),
            });
        }
        let (Level { mean, mut covariance, rows, .. }, ridge) =
            nested::expect(levels, pattern.is_shrunk.then_some(prior_cells))?;

        let mut products = Vec::with_capacity(triangle(size));
        for i in 0..size {
            for j in 0..=i {
                products.push(covariance[(i, j)] * deviations[i] * deviations[j]);
            }
            covariance[(i, i)] = covariance[(i, i)] + NOISE_FLOOR;
        }
        let (center, remainder) =
            (list(size, |i| own[i].center[i]), list(size, |i| mean[i] * deviations[i] + own[i].remainder[i]));
        let means = list(size, |i| center[i] + remainder[i]);
        self.set_moments(orders, &Observed { center, remainder, products });
        let (loadings, noise) =
            loadings_and_noise(&covariance, if pattern.is_shrunk { rows } else { gather(&Layout::shared_rows) })?;
        // A lane whose eigenvectors were not found has NaN for its loadings.
        for (i, noise) in noise.iter().enumerate() {
            self.sound = self.sound & noise.exceeds(LEAST_NOISE) & (zero + f64::INFINITY).above(loadings[(i, i)]);
        }
        Ok(RowModel { deviations, means, loadings, noise, ridge })
    }

    /// The `model` in one `lane`, in the frame of its fit.
    fn gap_model(&self, model: &RowModel<S>, lane: usize, layout: &Layout) -> Result<GapModel> {
        let (rank, cols) = (layout.order.len(), self.scale.len());
        let mut normal =
            Normal { mean: vec![f64::NAN; cols], loadings: Matrix::zeros(rank, cols)?, noise: vec![0.0; cols] };
        for (i, &j) in layout.order.iter().enumerate() {
            let inverse_scale = self.inverse_scales[j].lane(lane);
            let unit = model.deviations[i].lane(lane) * inverse_scale;
            normal.mean[j] = if self.options.center { 0.0 } else { model.means[i].lane(lane) * inverse_scale };
            normal.noise[j] = model.noise[i].lane(lane) * unit;
            (0..rank).for_each(|r| normal.loadings[(r, j)] = model.loadings[(r, i)].lane(lane) * unit);
        }
        let (ridge, shared_rows) = (model.ridge.lane(lane), layout.shared_rows());
        Ok(GapModel { estimator: Estimator::Covariance, rank, ridge, shared_rows, normal })
    }
}
