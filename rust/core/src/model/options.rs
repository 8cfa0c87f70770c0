//! What a fit is asked for.

use super::select::Rule;
use crate::linalg::eigen::choice::Solver;

/// How many components to keep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Keep {
    /// All that can have variance.
    All,
    Count(usize),
    /// What the rule says, and at least one.
    Rule(Rule),
}

impl Keep {
    /// How many to keep of this many `dimensions`, given all eigenvalues.
    pub fn resolve(self, values: &[f64], dimensions: usize) -> usize {
        match self {
            Self::All => dimensions,
            Self::Count(count) => count,
            Self::Rule(rule) => {
                let mut spectrum: Vec<f64> = values.iter().map(|value| value.max(0.0)).collect();
                spectrum.sort_by(|a, b| b.total_cmp(a));
                spectrum.resize(dimensions, 0.0);
                rule.count(&spectrum).max(1)
            }
        }
    }

    pub fn count(self) -> Option<usize> {
        if let Self::Count(count) = self { Some(count) } else { None }
    }
}

/// What each column is divided by.
#[derive(Debug, Clone, Copy)]
pub enum Scale<'a> {
    One,
    Deviation,
    /// A positive, finite number for each column.
    By(&'a [f64]),
    /// Each column's deviation times such a number. That is how standardised columns are weighted.
    DeviationTimes(&'a [f64]),
}

impl<'a> Scale<'a> {
    pub fn given(self) -> Option<&'a [f64]> {
        if let Self::By(scale) | Self::DeviationTimes(scale) = self { Some(scale) } else { None }
    }

    /// The same kind of scale, with `numbers` in place of any that were given.
    pub fn with(self, numbers: &[f64]) -> Scale<'_> {
        match self {
            Self::One => Scale::One,
            Self::Deviation => Scale::Deviation,
            Self::By(_) => Scale::By(numbers),
            Self::DeviationTimes(_) => Scale::DeviationTimes(numbers),
        }
    }

    /// Whether the columns' deviations enter.
    pub fn has_deviations(self) -> bool {
        matches!(self, Self::Deviation | Self::DeviationTimes(_))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Options<'a> {
    pub keep: Keep,
    pub center: bool,
    pub scale: Scale<'a>,
    pub ddof: f64,
    pub solver: Solver,
    pub seed: u64,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { keep: Keep::All, center: true, scale: Scale::One, ddof: 1.0, solver: Solver::Auto, seed: 0 }
    }
}
