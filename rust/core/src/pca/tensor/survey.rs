//! The first pass over a tensor without gaps: its frame, its size, and a start for its terms.

use std::ops::Range;

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::table::Table;
use crate::kernel::simd::double_double::two_sum;
use crate::kernel::skinny::bands::{COUNT, Stream};
use crate::linalg::orthonormalize::{Draw, orthonormalize};
use crate::model::{Frame, Options, Standardization};
use crate::moments::{Extent, Moments, Precision, Weighting};
use crate::runtime::memory;

/// Sums of squares that need no change of units, and that show every cell to be finite.
const PLAIN_TOTALS: Range<f64> = 1e-50..1e50;
/// The squares about the first row may be this many times those about the mean, which then lose two digits at most.
const MAX_CANCELLING: f64 = 100.0;

pub struct Survey {
    pub frame: Frame,
    /// The sum of the squares of the cells, in the frame.
    pub total: f64,
    /// Rows of [`random_scores`] times the products of the observations, if they came with the same pass.
    pub images: Option<Matrix>,
}

impl Survey {
    pub fn new(table: Table, options: &Options, draw: &mut Draw) -> Result<Self> {
        if let Some(survey) = Self::in_place(table, options.center, draw)? {
            return Ok(survey);
        }
        let scaling = Standardization::new(
            &Moments::of(table, Weighting::default(), Extent::Diagonal, Precision::Double)?,
            options,
        )?;
        Ok(Self { total: scaling.trace() * table.shape().0 as f64, frame: scaling.frame, images: None })
    }

    /// It works about the first row. Scores that sum to 0 have the same faces about any row, as they have about the mean.
    fn in_place(table: Table, center: bool, draw: &mut Draw) -> Result<Option<Self>> {
        let (rows, cols) = table.shape();
        let (mut reference, mut remainder) = (memory::zeros(cols)?, memory::zeros(cols)?);
        if center {
            table.rows(0..1).for_each(|_, j, x, _| reference[j] = x);
        }
        let Some(stream) = Stream::new(table, &reference) else { return Ok(None) };
        let centered = |mut scores: Matrix| {
            for r in (0..scores.rows()).filter(|_| center) {
                let mean = level1::sum(scores.row(r)) / rows as f64;
                scores.row_mut(r).iter_mut().for_each(|score| *score -= mean);
            }
            scores
        };
        let (scores, mut sums) = (centered(random_scores(rows, draw)?), memory::zeros(cols)?);
        let (images, squares) = stream.survey(scores.view(), &mut sums)?;
        level1::scale(&mut sums, if center { 1.0 / rows as f64 } else { 0.0 });
        let total = squares - rows as f64 * level1::sum(&Vec::from_iter(sums.iter().map(|mean| mean * mean)));
        if !PLAIN_TOTALS.contains(&total) || squares > MAX_CANCELLING * total {
            return Ok(None);
        }
        for ((high, low), &mean) in reference.iter_mut().zip(&mut remainder).zip(&sums) {
            [*high, *low] = two_sum(*high, mean);
        }
        let frame = Frame { reference, remainder, scale: vec![1.0; cols], exponent: 0 };
        Ok(Some(Self { frame, total, images: Some(centered(images)) }))
    }
}

/// [`COUNT`] orthonormal rows of this length, or as many as there can be.
pub fn random_scores(length: usize, draw: &mut Draw) -> Result<Matrix> {
    let mut scores = Matrix::zeros(COUNT.min(length), length)?;
    orthonormalize(scores.view_mut(), 0, draw).map(|()| scores)
}
