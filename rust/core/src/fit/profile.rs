//! From the moments and the options to the frame in which the rows are seen, and the matrix that is decomposed.

use libm::ilogb;

use super::{Keep, Options, Scale};
use crate::Result;
use crate::error::require;
use crate::kernel::matrix::{Matrix, View};
use crate::kernel::pack::ColumnMap;
use crate::model::{Frame, Sample};
use crate::moments::{Extent, Moments, Precision, Tally, shifted};

/// Deviations within this power of two of 1 are left as they are: the solvers square their variances once more.
pub const PLAIN_EXPONENT: i32 = 100;
/// The square of a score's rounding error, as a share of the variance of the columns that make it.
const NOISE: f64 = 256.0 * f64::EPSILON * f64::EPSILON;
/// Components are orthonormal to no better than this, so no less of a column is known to be left beside them.
const LEAST_LEFT: f64 = 1e-12;

/// All that a model takes from its rows but the eigenpairs.
pub struct Profile {
    pub frame: Frame,
    pub sample: Sample,
    /// The diagonal of the matrix.
    pub variances: Vec<f64>,
    /// How far rounding may have moved a cell of each column, in the frame.
    pub rounding: Vec<f64>,
    /// That of the coarsest type in which cells were stored.
    pub precision: Precision,
    pub tally: Tally,
    /// See [`Tally::divisor`].
    pub divisor: f64,
    /// For each column, the factor from the units of its moments to the frame's.
    pub gains: Vec<f64>,
}

pub(super) fn check_count(keep: Keep, rows: usize, cols: usize) -> Result<()> {
    let (count, most) = (keep.count().unwrap_or(1), rows.min(cols));
    require!(
        (1..=most).contains(&count),
        "n_components is {count}, but {rows} rows of {cols} columns have at most {most} components. Ask for 1 to {most}."
    );
    Ok(())
}

impl Profile {
    /// Checks that these rows are enough for `options`, and returns their [`Tally::divisor`].
    pub fn admit(tally: &Tally, cols: usize, options: &Options) -> Result<f64> {
        let rows = tally.repeated_rows();
        require!(
            rows != 1 || !options.center,
            "X has 1 row{}, so it has no variance. Pass at least two.",
            if tally.massive { " with weight" } else { "" }
        );
        let divisor = tally.divisor(options.ddof)?;
        check_count(options.keep, rows, cols).map(|()| divisor)
    }

    pub fn new(moments: &Moments, options: &Options) -> Result<Self> {
        let (tally, cols, centered) = (moments.tally, moments.columns.len(), options.center);
        let (rows, divisor) = (tally.repeated_rows(), Self::admit(&tally, cols, options)?);
        if let Scale::By(scale) = options.scale {
            require!(
                scale.len() == cols,
                "scale has {} values, but X has {cols} columns. Pass one for each.",
                scale.len()
            );
        }
        let standardized = matches!(options.scale, Scale::Deviation);

        // For now in the units of the moments: each column's spread about the frame's origin, and its rounding.
        let (mut spreads, mut rounding, mut scale) = (vec![0.0; cols], vec![0.0; cols], vec![1.0; cols]);
        let (root, mut top) = (1.0 / divisor.sqrt(), None);
        for (j, column) in moments.columns.iter().enumerate() {
            let (mut deviation, mean) =
                (moments.variance(j).max(0.0).sqrt() * root, shifted(column.reference, -column.exponent).abs());
            match options.scale {
                Scale::One => {}
                Scale::By(given) => scale[j] = given[j],
                // Scaling up the last bit of a float64 would invent a variable.
                Scale::Deviation if deviation <= column.rounding.min(f64::EPSILON) * mean => deviation = 0.0,
                Scale::Deviation => scale[j] = shifted(deviation, column.exponent).max(f64::from_bits(1)),
            }
            require!(
                scale[j].is_finite(),
                "The standard deviation of column {j} exceeds the largest float. Divide X by 2."
            );
            spreads[j] = if centered { deviation } else { deviation.hypot(mean * root) };
            rounding[j] = column.rounding * (deviation + mean);
            if spreads[j] > 0.0 {
                top = top.max(Some(ilogb(spreads[j]) + column.exponent - ilogb(scale[j])));
            }
        }
        let exponent = top.filter(|top| top.abs() > PLAIN_EXPONENT).map_or(0, |top| top.clamp(-1000, 1000));
        require!(
            top.is_none_or(|top| (top - exponent).abs() <= 2 * PLAIN_EXPONENT),
            "X divided by scale is beyond the range of float64. Pass a scale nearer to the size of X."
        );

        let mut gains = vec![0.0; cols];
        for (j, column) in moments.columns.iter().enumerate().filter(|&(j, _)| spreads[j] > 0.0) {
            let power = ilogb(scale[j]);
            gains[j] = shifted(1.0 / shifted(scale[j], -power), column.exponent - power - exponent);
        }
        let mut variances = spreads;
        for ((variance, rounding), gain) in variances.iter_mut().zip(&mut rounding).zip(&gains) {
            *variance = if standardized && centered && *gain > 0.0 { 1.0 } else { (*variance * gain).powi(2) };
            *rounding *= gain;
        }
        let mean =
            |part: fn(&_) -> f64| if centered { moments.columns.iter().map(part).collect() } else { vec![0.0; cols] };
        let frame = Frame {
            reference: mean(|column| column.reference),
            remainder: mean(|column| column.remainder),
            scale,
            exponent,
        };
        let sample = Sample {
            count: tally.count,
            effective_size: tally.effective_size(),
            dimensions: cols.min(rows - usize::from(centered)),
            ddof: options.ddof,
            centered,
            standardized,
        };
        let single = moments.columns.iter().any(|column| column.rounding > f64::EPSILON);
        let precision = if single { Precision::Single } else { Precision::Double };
        Ok(Self { frame, sample, variances, rounding, precision, tally, divisor, gains })
    }

    pub fn trace(&self) -> f64 {
        self.variances.iter().sum()
    }

    /// The largest eigenvalue that rounding could feign when the rows are multiplied with a vector and back.
    pub fn noise(&self) -> f64 {
        NOISE * self.trace()
    }

    /// As [`Self::noise`], for vectors orthogonal to the components `found`. A column that those span hardly enters them.
    pub fn noise_beside(&self, found: View) -> f64 {
        let spanned = |j: usize| (0..found.shape().0).map(|i| found.at(i, j).powi(2)).sum::<f64>();
        NOISE
            * self
                .variances
                .iter()
                .enumerate()
                .map(|(j, variance)| variance * (1.0 - spanned(j)).max(LEAST_LEFT))
                .sum::<f64>()
    }

    /// The most eigenvalues above 0 that these distinct rows can have.
    pub fn rank_bound(&self) -> usize {
        self.sample.dimensions.min(self.tally.rows as usize - usize::from(self.sample.centered))
    }

    /// The map of column `j` under which the sum of products, with roots of weights whose squares sum to `mass`, is
    /// the matrix.
    pub fn column(&self, j: usize, mass: f64) -> ColumnMap {
        let map = self.frame.column(j);
        ColumnMap { gain: if self.gains[j] > 0.0 { map.gain / (mass * self.divisor).sqrt() } else { 0.0 }, ..map }
    }

    /// The whole symmetric matrix, from the moments that this profile was made of.
    pub fn matrix(&self, moments: Moments) -> Matrix {
        assert_eq!(moments.extent, Extent::Full);
        let (mut matrix, share) = (moments.products, 1.0 / self.divisor);
        let mean =
            |(column, gain): (&crate::moments::ColumnMoments, &f64)| shifted(column.reference, -column.exponent) * gain;
        let means: Vec<f64> =
            if self.sample.centered { Vec::new() } else { moments.columns.iter().zip(&self.gains).map(mean).collect() };
        for (i, &gain) in self.gains.iter().enumerate() {
            let row = &mut matrix.row_mut(i)[..=i];
            row.iter_mut().zip(&self.gains).for_each(|(entry, other)| *entry = *entry * gain * share * other);
            row.iter_mut().zip(&means).for_each(|(entry, other)| *entry += means[i] * share * other);
            row[i] = self.variances[i];
        }
        matrix.mirror();
        matrix
    }
}
