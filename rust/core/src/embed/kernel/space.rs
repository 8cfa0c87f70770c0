//! The coordinates in which a kernel is evaluated, and its γ.
//!
//! Rows are measured from the columns' medians, which no outlier drags away from the bulk of the rows. All
//! columns are then divided by one power of two, such that γ is near 1, so that the data's units cost no accuracy.

use libm::{ilogb, scalbn};

use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::{Affine, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::distance::kernels::{Kernel, Points, distances};
use crate::kernel::passes::copy::copy_rows;
use crate::model::{Frame, Options, Scale, Standardization};
use crate::moments::{Extent, Moments, Precision, Weighting};
use crate::runtime::error::require;
use crate::runtime::{memory, partition, pool};

/// Medians are those of this many rows, or of all if there are no more. The median distance is then good to about 2%.
const SAMPLE: usize = 1000;
/// The rows of the sample whose distances are computed at a time.
const BAND: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Family {
    Rbf,
    Laplacian,
    Poly { coef0: f64, degree: u32 },
    Cosine,
    Linear,
}

impl Family {
    /// Whether the kernel is the product of two rows, once they are placed.
    pub fn is_linear(self) -> bool {
        matches!(self, Self::Cosine | Self::Linear)
    }

    /// The power of a length that γ multiplies.
    fn power(self) -> i32 {
        if self == Self::Laplacian { 1 } else { 2 }
    }
}

pub struct Request<'a> {
    pub family: Family,
    /// In the units of the scaled columns. Without it, γ is 1 over the median distance to the family's power.
    pub gamma: Option<f64>,
    pub scale: Scale<'a>,
}

pub struct Space {
    pub family: Family,
    pub frame: Frame,
    /// Where the frame's reference lies, as a polynomial kernel sees it. It is 0 for the others.
    pub origin: Vec<f64>,
    /// In the units of the frame.
    pub gamma: f64,
}

impl Space {
    /// The space for the rows of `table`, and those rows in it.
    pub fn fit(table: Table, &Request { family, gamma, scale }: &Request) -> Result<(Self, Matrix)> {
        let (rows, cols) = table.shape();
        memory::ensure(24.0 * rows as f64 * (cols + 8) as f64, || "A fit copies X. Pass fewer rows.".into())?;
        let moments = Moments::of(table, Weighting::default(), Extent::Diagonal, Precision::Double)?;
        let frame = Standardization::new(&moments, &Options { scale, ..Options::default() })?.frame;
        let mut space = Self { family, frame, origin: vec![0.0; cols], gamma: 1.0 };
        // The draw is fixed, so that γ does not depend on the seed.
        let sample = partition::stratified_sample(rows, SAMPLE, &mut fastrand::Rng::with_seed(0));
        let (frame, sample) = (&mut space.frame, table.pick(&sample));
        // A shift changes the polynomial and the cosine kernel, so their rows count as centred only if standardised.
        let is_standardized = scale.has_deviations();
        let has_origin = matches!(family, Family::Poly { .. }) && !is_standardized;
        if has_origin || matches!(family, Family::Rbf | Family::Laplacian) {
            (frame.reference, frame.remainder) = (medians(sample)?, vec![0.0; cols]);
        } else if family == Family::Cosine && !is_standardized {
            (frame.reference, frame.remainder, frame.exponent) = (vec![0.0; cols], vec![0.0; cols], 0);
        }
        match gamma {
            _ if family.is_linear() => (),
            Some(gamma) => {
                space.frame.exponent = -ilogb(gamma) / family.power();
                space.gamma = scalbn(gamma, family.power() * space.frame.exponent);
            }
            None => space.settle_gamma(sample)?,
        }
        if has_origin {
            let maps = (0..cols).map(|j| space.frame.column(j));
            space.origin = maps.map(|map| map.reference * map.factor * map.inverse_scale).collect();
        }
        let placed = space.place(table)?;
        require!(
            level1::is_finite(placed.view()),
            "The values of X are too far apart for float64 to hold. Leave out the extreme rows, or lower gamma."
        );
        Ok((space, placed))
    }

    /// Takes γ from the median of the distances above 0.
    fn settle_gamma(&mut self, sample: Table) -> Result<()> {
        let rows = self.place(sample)?;
        let sizes = memory::collect((0..rows.rows()).map(|i| level1::largest(rows.row(i))))?;
        self.frame.exponent += positive_median(sizes).map_or(0, ilogb);
        let (points, count) = (self.points(self.place(sample)?.view())?, rows.rows());
        let (mut all, mut room) = (Vec::new(), Matrix::zeros(BAND, count)?);
        memory::reserve(&mut all, count * count / 2)?;
        for band in partition::cut(count, BAND) {
            pool::checkpoint()?;
            let mut out = room.view_mut().rows(0..band.len()).cols(0..band.end);
            distances(out.reborrow(), (&points, band.clone()), (&points, 0..band.end), self.family.power() == 2);
            band.clone().for_each(|i| all.extend_from_slice(&out.row(i - band.start)[..i]));
        }
        self.gamma = positive_median(all).map_or(1.0, |median| (1.0 / median).min(f64::MAX));
        Ok(())
    }

    pub fn kernel(&self) -> Kernel {
        let gamma = self.gamma;
        match self.family {
            Family::Rbf => Kernel::Gaussian { gamma },
            Family::Laplacian => Kernel::Laplacian { gamma },
            Family::Poly { coef0, degree } => {
                Kernel::Polynomial { gamma, base: gamma * level1::squared_norm(&self.origin) + coef0, degree }
            }
            Family::Cosine | Family::Linear => Kernel::LINEAR,
        }
    }

    /// Rows of this space, packed for its kernel.
    pub fn points(&self, rows: View) -> Result<Points> {
        Points::new(rows, &self.origin)
    }

    /// The rows of `table` in this space. For the cosine kernel they have length 1, unless they are 0.
    pub fn place(&self, table: Table) -> Result<Matrix> {
        let (rows, cols) = table.shape();
        let (affine, mut placed) = (Affine::new(cols, |j| self.frame.column(j))?, Matrix::zeros(rows, cols)?);
        copy_rows(&Standardized { affine: Some(&affine), ..Standardized::plain(table) }, placed.view_mut())?;
        for i in (0..rows).take_while(|_| self.family == Family::Cosine) {
            let (largest, row) = (level1::largest(placed.row(i)), placed.row_mut(i));
            if largest > 0.0 {
                row.iter_mut().for_each(|x| *x /= largest);
                level1::scale(row, 1.0 / level1::squared_norm(row).sqrt());
            }
        }
        Ok(placed)
    }
}

/// A middle value of each column.
fn medians(table: Table) -> Result<Vec<f64>> {
    let (rows, cols) = table.shape();
    let mut columns = Matrix::zeros(cols, rows)?;
    table.for_each(|i, j, value, _| columns[(j, i)] = value);
    Ok((0..cols).map(|j| level1::order_statistic(columns.row_mut(j), rows / 2)).collect())
}

/// The median of the finite values above 0.
fn positive_median(mut values: Vec<f64>) -> Option<f64> {
    values.retain(|&x| x > 0.0 && x < f64::INFINITY);
    let (count, middle) = (values.len(), values.len().checked_sub(1)? / 2);
    let (_, &mut low, above) = values.select_nth_unstable_by_key(middle, |x| x.to_bits());
    let high = if count % 2 == 1 { low } else { above.iter().copied().fold(f64::INFINITY, f64::min) };
    Some(low.midpoint(high))
}
