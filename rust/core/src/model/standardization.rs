//! From the moments and the options to the frame in which the rows are seen, and the matrix that is decomposed.

use std::ops::Range;

use super::columns::Blanks;
use super::{Frame, Keep, Options, Sample, Scale};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::blank;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, ColumnMap};
use crate::kernel::simd::Real;
use crate::linalg::eigen::iterative::operator::shares_beside;
use crate::linalg::tolerances::{LEAST_BESIDE, PLAIN_EXPONENT, ROWS_NOISE};
use crate::moments::{Extent, Moments, Precision, Tally, shifted};
use crate::runtime::error::require;

/// All that a model takes from its rows but the eigenpairs.
pub struct Standardization {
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
    pub inverse_scales: Vec<f64>,
    trace: f64,
    /// Whether the moments were in the units of the data, so that the inverse scales lead from those to the frame.
    plain: bool,
}

pub(crate) fn check_count(keep: Keep, rows: usize, cols: usize) -> Result<()> {
    let (count, most) = (keep.count().unwrap_or(1), rows.min(cols));
    require!(
        (1..=most).contains(&count),
        "n_components is {count}, but {rows} rows of {cols} columns have at most {most} components. Ask for 1 to {most}."
    );
    Ok(())
}

impl Standardization {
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

    /// A standardization whose columns are yet to be filled in.
    pub(crate) fn blank(tally: Tally, cols: usize, options: &Options) -> Result<Self> {
        let (centered, divisor) = (options.center, Self::admit(&tally, cols, options)?);
        let count = options.scale.given().map_or(cols, <[f64]>::len);
        require!(count == cols, "scale has {count} values, but X has {cols} columns. Pass one for each.");
        let sample = Sample {
            count: tally.count,
            effective_size: tally.effective_size(),
            dimensions: cols.min(tally.repeated_rows() - usize::from(centered)),
            ddof: options.ddof,
            centered,
            standardized: matches!(options.scale, Scale::Deviation),
            weighted: tally.massive || tally.count != tally.rows as f64,
        };
        let frame = Frame { reference: Vec::new(), remainder: Vec::new(), scale: Vec::new(), exponent: 0 };
        let ([variances, rounding, inverse_scales], precision, trace, plain) =
            (Default::default(), Precision::Double, 0.0, false);
        Ok(Self { frame, sample, variances, rounding, precision, tally, divisor, inverse_scales, trace, plain })
    }

    /// Takes the `cols` columns that `fill` makes. If that stops before the last, there are none.
    pub(crate) fn fill<R>(
        &mut self,
        cols: usize,
        options: &Options,
        fill: impl FnOnce(Blanks) -> Result<R>,
    ) -> Result<R> {
        let (given, sample, ddof_factor) = (options.scale.given(), &self.sample, 1.0 / self.divisor.sqrt());
        let by_deviation = options.scale.has_deviations();
        let (result, all) =
            blank::vectors(cols, |values| fill(Blanks { values, given, by_deviation, sample, ddof_factor }))?;
        let Frame { reference, remainder, scale, .. } = &mut self.frame;
        [*reference, *remainder, *scale, self.variances, self.rounding, self.inverse_scales] = all.unwrap_or_default();
        Ok(result)
    }

    /// Completes a standardization whose columns are finished, and were stored with these roundings.
    pub(crate) fn conclude(&mut self, mut stored: impl Iterator<Item = f64>, exponent: i32, plain: bool) {
        let single = stored.any(|rounding| rounding > f64::EPSILON);
        self.precision = if single { Precision::Single } else { Precision::Double };
        (self.frame.exponent, self.plain, self.trace) = (exponent, plain, level1::sum(&self.variances));
    }

    /// Whether the variances need no exponent.
    pub(crate) fn has_plain_size(&self) -> bool {
        let (most, cols) = (shifted(1.0, 2 * PLAIN_EXPONENT), self.variances.len() as f64);
        (cols / most..most).contains(&self.trace)
    }

    pub fn new(moments: &Moments, options: &Options) -> Result<Self> {
        let mut scaling = Self::blank(moments.tally, moments.columns.len(), options)?;
        let exponent = scaling.fill(moments.columns.len(), options, |mut blanks| {
            let mut columns = blanks.take(moments.columns.len());
            for (j, column) in moments.columns.iter().enumerate() {
                (columns.reference[j], columns.remainder[j]) = (column.reference, column.remainder);
                (columns.variances[j], columns.rounding[j]) = (moments.variance(j), column.rounding);
            }
            let exponents = || moments.columns.iter().map(|column| column.exponent);
            columns.measure(exponents());
            let exponent = columns.find_inverse_scales(exponents())?;
            columns.scale_to_frame();
            Ok(exponent)
        })?;
        scaling.conclude(moments.columns.iter().map(|column| column.rounding), exponent, false);
        Ok(scaling)
    }

    pub fn trace(&self) -> f64 {
        self.trace
    }

    /// The largest eigenvalue that rounding could feign when the rows are multiplied with a vector and back.
    pub fn noise(&self) -> f64 {
        ROWS_NOISE * self.trace()
    }

    /// As [`Self::noise`], for vectors orthogonal to the components `found`.
    pub fn noise_beside(&self, found: View) -> f64 {
        let beside = self.variances.iter().zip(shares_beside(found));
        ROWS_NOISE * beside.map(|(variance, share)| variance * share.max(LEAST_BESIDE)).sum::<f64>()
    }

    /// The highest rank that the matrix can have. Unlike `sample.dimensions`, it counts a repeated row once.
    pub fn rank_bound(&self) -> usize {
        self.sample.dimensions.min(self.tally.rows as usize - usize::from(self.sample.centered))
    }

    /// The map of column `j` to Z, scaled so that Zᵀ W Z is the matrix if the weights W sum to `mass`.
    pub fn column(&self, j: usize, mass: f64) -> ColumnMap {
        let map = self.frame.column(j);
        ColumnMap {
            inverse_scale: if self.inverse_scales[j] > 0.0 {
                map.inverse_scale / (mass * self.divisor).sqrt()
            } else {
                0.0
            },
            ..map
        }
    }

    /// [`Self::column`] for each of these columns.
    pub fn affine<T: Real>(&self, cols: Range<usize>, mass: f64) -> Result<Affine<T>> {
        if !self.plain {
            return Affine::new(cols.len(), |j| self.column(cols.start + j, mass));
        }
        let factor = 1.0 / (mass * self.divisor).sqrt();
        let [references, remainders, inverse_scales] =
            [&self.frame.reference, &self.frame.remainder, &self.inverse_scales].map(|all| &all[cols.clone()]);
        let map = |((&reference, &remainder), inverse_scale)| ColumnMap {
            reference,
            remainder,
            factor: 1.0,
            inverse_scale: inverse_scale * factor,
        };
        Affine::of(references.iter().zip(remainders).zip(inverse_scales).map(map))
    }

    /// The whole symmetric matrix, from the moments that this standardization was made of.
    pub fn matrix(&self, moments: Moments) -> Matrix {
        assert_eq!(moments.extent, Extent::Full);
        let (mut matrix, share) = (moments.products, 1.0 / self.divisor);
        let mean = |(column, inverse_scale): (&crate::moments::ColumnMoments, &f64)| {
            shifted(column.reference, -column.exponent) * inverse_scale
        };
        let means: Vec<f64> = if self.sample.centered {
            Vec::new()
        } else {
            moments.columns.iter().zip(&self.inverse_scales).map(mean).collect()
        };
        matrix.update_rows(|i, row| {
            let (row, inverse_scale) = (&mut row[..=i], self.inverse_scales[i]);
            row.iter_mut()
                .zip(&self.inverse_scales)
                .for_each(|(entry, other)| *entry = *entry * inverse_scale * share * other);
            row.iter_mut().zip(&means).for_each(|(entry, other)| *entry += means[i] * share * other);
            row[i] = self.variances[i];
        });
        matrix.mirror();
        matrix
    }
}
