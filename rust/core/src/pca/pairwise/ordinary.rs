//! What a pairwise fit takes from the unweighted rows: their mean, their scale, and units in which to read them.

use libm::{ilogb, scalbn};

use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::{Affine, ColumnMap, Standardized};
use crate::kernel::data::table::Table;
use crate::kernel::passes::copy::copy_rows;
use crate::model::{Options, Standardization};
use crate::moments::{ColumnMoments, Extent, Moments, Precision, Weighting};

/// Two to this power and its inverse are both normal numbers.
const MAX_EXPONENT: i32 = 1020;

/// A map of the cells that rounds none of them, so that the difference of two close rows stays exact.
pub struct Units {
    /// A column is read as `(x - origin) / 2^exponent`. Only integers, which may not fit a float, have an origin.
    pub(super) exponents: Vec<i32>,
    pub(super) origins: Vec<f64>,
    affine: Affine,
}

impl Units {
    pub(super) fn new(table: Table, exponents: Vec<i32>) -> Result<Self> {
        let mut origins = vec![0.0; exponents.len()];
        table.rows(0..1).for_each(|_, j, high, _| origins[j] = if table.rounding(j) == 0.0 { high } else { 0.0 });
        let affine = Affine::new(exponents.len(), |j| ColumnMap {
            reference: origins[j],
            remainder: 0.0,
            factor: scalbn(1.0, -exponents[j]),
            inverse_scale: 1.0,
        })?;
        Ok(Self { exponents, origins, affine })
    }

    pub(super) fn source<'a>(&'a self, table: Table<'a>) -> Standardized<'a> {
        Standardized { affine: Some(&self.affine), ..Standardized::plain(table) }
    }

    /// A copy of `table` in these units.
    pub(super) fn read(&self, table: Table) -> Result<Matrix> {
        let mut copy = Matrix::zeros(table.shape().0, table.shape().1)?;
        copy_rows(&self.source(table), copy.view_mut())?;
        Ok(copy)
    }
}

/// The unweighted moments of the rows, as ordinary PCA has them.
pub struct Ordinary {
    pub scaling: Standardization,
    pub(super) moments: Moments,
    pub(super) units: Units,
    /// From the units to the scaled columns, but for a common factor.
    pub(super) inverse_scales: Vec<f64>,
}

impl Ordinary {
    /// Reads `table`, and picks units in which each column has a deviation near 1.
    pub(super) fn of(table: Table, options: &Options) -> Result<Self> {
        let moments = Moments::of(table, Weighting::default(), Extent::Diagonal, Precision::Double)?;
        let exponent = |(j, column): (usize, &ColumnMoments)| match moments.variance(j).sqrt() {
            deviation if deviation > 0.0 => (ilogb(deviation) + column.exponent).clamp(-MAX_EXPONENT, MAX_EXPONENT),
            _ => 0,
        };
        let units = Units::new(table, moments.columns.iter().enumerate().map(exponent).collect())?;
        Self::new(moments, units, options)
    }

    pub(super) fn new(moments: Moments, units: Units, options: &Options) -> Result<Self> {
        let scaling = Standardization::new(&moments, &Options { center: true, ddof: 1.0, ..*options })?;
        let inverse_scale = |(j, exponent): (usize, &i32)| {
            let map = scaling.column(j, 1.0);
            scalbn(map.inverse_scale, ilogb(map.factor) + exponent)
        };
        let inverse_scales = units.exponents.iter().enumerate().map(inverse_scale).collect();
        Ok(Self { scaling, moments, units, inverse_scales })
    }

    /// The means, with the exponents of the units.
    pub fn columns(&self) -> Vec<ColumnMoments> {
        let columns = self.moments.columns.iter().zip(&self.units.exponents);
        columns.map(|(column, &exponent)| ColumnMoments { exponent, ..*column }).collect()
    }

    /// Whether each column counts. One that is too near constant to be standardised does not.
    pub(super) fn live(&self) -> impl Iterator<Item = bool> {
        self.scaling.variances.iter().map(|&variance| variance > 0.0 || !self.scaling.sample.standardized)
    }

    /// The trace, once scaled, of a matrix with this diagonal.
    pub(super) fn trace(&self, diagonal: &[f64]) -> f64 {
        diagonal.iter().zip(&self.inverse_scales).map(|(square, inverse)| square * inverse * inverse).sum()
    }

    /// What a sum over pairs with this diagonal is multiplied by, for its `mass` or else to get the ordinary trace.
    pub(super) fn share(&self, mass: Option<f64>, diagonal: &[f64]) -> f64 {
        let (rows, trace) = (self.moments.tally.count, self.trace(diagonal));
        match mass {
            Some(mass) => 0.5 / mass,
            // The inverse scales include the square root of n / (n - 1).
            None if trace > 0.0 => self.scaling.trace() / trace * rows / (rows - 1.0),
            None => 0.0,
        }
    }
}
