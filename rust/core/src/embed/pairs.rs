//! A number for each pair of points, where the user holds it.

use crate::Result;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::simd::dispatch;
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::{partition, pool};

/// The side of the squares in which a matrix is compared with its transpose. Two of them fit a near cache.
const SIDE: usize = 128;

/// A symmetric matrix, of which the upper triangle is read.
#[derive(Debug, Clone, Copy)]
pub enum Symmetric<'a> {
    /// In rows.
    Square(View<'a>),
    /// The entries above the diagonal, row after row, for this many points. The diagonal is 0.
    Condensed(&'a [f64], usize),
}

/// The extremes of some entries, and of 0. NaN takes no part in them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Survey {
    pub least: f64,
    pub greatest: f64,
    /// The largest difference across the diagonal. It is infinite if only one of the two is NaN.
    pub asymmetry: f64,
    pub has_nan: bool,
}

impl Survey {
    fn add(&mut self, entries: &[f64], mirrored: &[f64]) {
        // The bits of numbers that are not negative are ordered as they are, and maxima of integers vectorise.
        let bits = |x: f64| if x > 0.0 { x.to_bits() as i64 } else { 0 };
        let [mut below, mut above, mut apart, mut nan] = [0i64; 4];
        dispatch!(_ => for (&x, &y) in entries.iter().zip(mirrored) {
            let gap = if x.is_nan() == y.is_nan() { (x - y).abs() } else { f64::INFINITY };
            (below, above, apart) = (below.max(bits(-x)), above.max(bits(x)), apart.max(bits(gap)));
            nan |= i64::from(x.is_nan());
        });
        let [below, greatest, asymmetry] = [below, above, apart].map(|bits| f64::from_bits(bits as u64));
        self.merge(Self { least: -below, greatest, asymmetry, has_nan: nan != 0 });
    }

    fn merge(&mut self, other: Self) {
        (self.least, self.greatest) = (self.least.min(other.least), self.greatest.max(other.greatest));
        (self.asymmetry, self.has_nan) = (self.asymmetry.max(other.asymmetry), self.has_nan | other.has_nan);
    }
}

impl<'a> Symmetric<'a> {
    pub fn size(self) -> usize {
        match self {
            Self::Square(view) => view.shape().0,
            Self::Condensed(_, size) => size,
        }
    }

    pub fn diagonal(self, i: usize) -> f64 {
        if let Self::Square(view) = self { view.at(i, i) } else { 0.0 }
    }

    /// The entries of row `i` that lie right of the diagonal.
    pub fn after(self, i: usize) -> &'a [f64] {
        match self {
            Self::Square(view) => &view.row(i)[i + 1..],
            Self::Condensed(values, size) => &values[i * size - i * (i + 1) / 2..][..size - i - 1],
        }
    }

    /// Surveys the entries beside the diagonal.
    pub fn survey(self) -> Result<Survey> {
        let size = self.size();
        let band = |rows: std::ops::Range<usize>| {
            pool::checkpoint()?;
            let mut survey = Survey::default();
            let Self::Square(view) = self else {
                rows.for_each(|i| survey.add(self.after(i), self.after(i)));
                return Ok(survey);
            };
            let mut mirror = Matrix::zeros(rows.len(), SIDE.min(size))?;
            for cols in partition::cut_range(rows.start..size, SIDE) {
                mirror.view_mut().cols(0..cols.len()).assign(view.rows(cols.clone()).cols(rows.clone()).t());
                for i in rows.clone() {
                    let first = cols.start.max(i + 1);
                    survey.add(&view.row(i)[first..cols.end], &mirror.row(i - rows.start)[first - cols.start..]);
                }
            }
            Ok(survey)
        };
        pool::reduce(partition::cut(size, SIDE), size as f64 * size as f64 * CELL_NANOS, band, |all, part| {
            all.merge(part);
            Ok(())
        })
    }
}
