//! The models of a batch, as one array for each part of a model.

use std::ops::Range;

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::simd::ahead::PrefetchQueue;
use crate::linalg::eigen::choice::Solver;
use crate::linalg::orthonormalize::{orthonormalize, random_rows};
use crate::linalg::sign::{EXACT_TIE, orient};
use crate::model::{Frame, Kind, Model, Sample};

/// A part of a [`Model`], with the number of values that each problem has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    /// The leading eigenvalues in the frame's units, from k to p of them. After Lanczos iteration those
    /// beyond the first k are estimates, or NaN if they are all 0.
    Spectrum,
    /// k by p.
    Components,
    /// p each.
    Reference,
    Remainder,
    Scale,
    Variances,
    /// One each.
    Count,
    EffectiveSize,
    Exponent,
    ResidualVariance,
    /// The place in [`Solver::ALL`] of the solver that ran.
    Solver,
}

const FIELDS: usize = Field::Solver as usize + 1;

impl Field {
    pub const ALL: [Self; FIELDS] = [
        Self::Spectrum,
        Self::Components,
        Self::Reference,
        Self::Remainder,
        Self::Scale,
        Self::Variances,
        Self::Count,
        Self::EffectiveSize,
        Self::Exponent,
        Self::ResidualVariance,
        Self::Solver,
    ];
}

/// The model of a fitted problem, given its `row` of each field, as far as filling gaps and [`Fits`] need it.
pub fn model_of<'a>(row: impl Fn(Field) -> &'a [f64]) -> Result<Model> {
    let (spectrum, variances, number) = (row(Field::Spectrum), row(Field::Variances), |field| row(field)[0]);
    let (kept, cols) = (row(Field::Components).len() / variances.len(), variances.len());
    let [reference, remainder, scale] = [Field::Reference, Field::Remainder, Field::Scale].map(|x| row(x).to_vec());
    Ok(Model {
        kind: Kind::Ordinary,
        frame: Frame { reference, remainder, scale, exponent: number(Field::Exponent) as i32 },
        sample: Sample {
            count: number(Field::Count),
            effective_size: number(Field::EffectiveSize),
            dimensions: spectrum.len(),
            ddof: f64::NAN,
            centered: false,
            standardized: false,
            weighted: false,
        },
        eigenvalues: spectrum[..kept].to_vec(),
        components: Matrix::of(View::new(row(Field::Components), kept, cols, cols))?,
        spectrum: (!spectrum[spectrum.len() - 1].is_nan()).then(|| spectrum.to_vec()),
        estimate: None,
        variances: variances.to_vec(),
        total_variance: variances.iter().sum(),
        residual_variance: number(Field::ResidualVariance),
        whitening_floor: 0.0,
        solver: Solver::ALL.get(number(Field::Solver) as usize).unwrap_or(&Solver::Auto).name().into(),
    })
}

/// Where models are written to: a row for each problem, in those fields that are wanted.
#[derive(Debug, Default)]
pub struct Fits<'a> {
    count: usize,
    kept: usize,
    parts: [&'a mut [f64]; FIELDS],
    widths: [usize; FIELDS],
}

impl<'a> Fits<'a> {
    /// Room for nothing yet of `count` models, at least one, of `kept` components.
    pub fn new(count: usize, kept: usize) -> Self {
        Self { count, kept, ..Self::default() }
    }

    /// Asks for `field` to be written to `values`.
    pub fn with(mut self, field: Field, values: &'a mut [f64]) -> Self {
        assert!(values.len().is_multiple_of(self.count));
        (self.widths[field as usize], self.parts[field as usize]) = (values.len() / self.count, values);
        self
    }

    pub fn kept(&self) -> usize {
        self.kept
    }

    pub fn width(&self, field: Field) -> usize {
        self.widths[field as usize]
    }

    /// All rows of `field`, which is empty if it is not wanted.
    #[inline]
    pub fn part(&mut self, field: Field) -> &mut [f64] {
        self.parts[field as usize]
    }

    /// The row of `field` for one problem.
    pub(super) fn row(&self, field: Field, index: usize) -> &[f64] {
        &self.parts[field as usize][index * self.width(field)..][..self.width(field)]
    }

    pub fn reborrow(&mut self) -> Fits<'_> {
        Fits { parts: self.parts.each_mut().map(|part| &mut **part), ..*self }
    }

    /// Splits off the first `count` problems.
    pub fn take(&mut self, count: usize) -> Self {
        self.count -= count;
        let front = |i: usize| self.parts[i].split_off_mut(..count * self.widths[i]).expect("a row for each problem");
        Self { parts: std::array::from_fn(front), count, ..*self }
    }

    /// The problems at these ascending indices, each on its own.
    pub(super) fn each(mut self, indices: &[usize]) -> impl ExactSizeIterator<Item = (usize, Self)> + Send {
        let mut next = 0;
        indices.iter().map(move |&index| {
            self.take(index - std::mem::replace(&mut next, index + 1));
            (index, self.take(1))
        })
    }

    /// Adds the rows of these problems to `ahead`.
    pub(super) fn foresee(&self, problems: Range<usize>, ahead: &mut PrefetchQueue) {
        for (part, width) in self.parts.iter().zip(self.widths).filter(|&(_, width)| width > 0) {
            ahead.add_slice(&part[problems.start * width..problems.end * width]);
        }
    }

    /// Marks every problem as a failure.
    pub(super) fn spoil(&mut self) {
        self.parts.iter_mut().for_each(|part| part.fill(f64::NAN));
        for field in [Field::Count, Field::Exponent, Field::Solver] {
            self.part(field).fill(0.0);
        }
    }

    /// Writes the model of the only problem. If it has too few components, orthogonal ones without variance follow.
    /// If it has too many, the last are dropped.
    pub(super) fn write(&mut self, model: &Model) -> Result<()> {
        let (found, cols) = model.components.view().shape();
        let spectrum = self.part(Field::Spectrum);
        let whole = model.spectrum.as_ref().or(model.estimate.as_ref().map(|estimate| &estimate.spectrum));
        spectrum.fill(if whole.is_some() { 0.0 } else { f64::NAN });
        spectrum.iter_mut().zip(whole.unwrap_or(&model.eigenvalues)).for_each(|(to, &x)| *to = x);
        let mut completed = None;
        if found < self.kept && self.width(Field::Components) > 0 {
            let all = completed.insert(Matrix::zeros(self.kept, cols)?);
            all.view_mut().rows(0..found).assign(model.components.view());
            orthonormalize(all.view_mut(), found, &mut random_rows(0, |_| false))?;
            (found..self.kept).for_each(|i| orient(all.row_mut(i), EXACT_TIE));
        }
        let components = completed.as_ref().unwrap_or(&model.components);
        for (i, row) in self.part(Field::Components).chunks_mut(cols).enumerate() {
            row.copy_from_slice(components.row(i));
        }
        let Model { frame, sample, .. } = model;
        let solver = Solver::ALL.iter().position(|solver| solver.name() == model.solver).unwrap_or_default();
        let residual = model.residual_variance + model.eigenvalues.iter().skip(self.kept).sum::<f64>();
        for (field, values) in [
            (Field::Reference, &frame.reference[..]),
            (Field::Remainder, &frame.remainder),
            (Field::Scale, &frame.scale),
            (Field::Variances, &model.variances),
            (Field::Count, &[sample.count]),
            (Field::EffectiveSize, &[sample.effective_size]),
            (Field::Exponent, &[f64::from(frame.exponent)]),
            (Field::ResidualVariance, &[residual]),
            (Field::Solver, &[solver as f64]),
        ] {
            self.part(field).iter_mut().zip(values).for_each(|(to, &x)| *to = x);
        }
        Ok(())
    }
}
