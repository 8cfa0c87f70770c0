//! Rules for how many components to keep. Each takes all eigenvalues that can be above 0, in descending order.

use crate::Result;
use crate::runtime::error::require;

/// A negative eigenvalue above this share of the largest is rounding.
const NEGATIVE_ROUNDING: f64 = 1e-6;
/// Shares that differ by less than this differ by rounding.
const ROUNDING: f64 = 1e-13;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// The fewest components that reach this share of the variance.
    Share(f64),
    /// Those above the mean eigenvalue.
    Kaiser,
    /// Those that exceed the expected pieces of a stick broken at random, up to the first that does not.
    BrokenStick,
    /// Up to and including the point furthest below the chord from the first eigenvalue to the last.
    Scree,
}

impl Rule {
    /// As [`Self::count`], for a user's finite eigenvalues `s`, in any order and of any magnitude.
    pub fn count_given(self, s: &[f64]) -> Result<usize> {
        let largest = s.iter().copied().fold(0.0, f64::max);
        if let Some((index, &least)) = s.iter().enumerate().min_by(|a, b| a.1.total_cmp(b.1)) {
            require!(
                least >= -NEGATIVE_ROUNDING * largest,
                "s has {least:?} at index {index}, but eigenvalues of a covariance are not negative."
            );
        }
        let mut spectrum: Vec<f64> = s.iter().map(|&value| if value > 0.0 { value / largest } else { 0.0 }).collect();
        spectrum.sort_by(|a, b| b.total_cmp(a));
        Ok(self.count(&spectrum))
    }

    /// How many components the rule keeps, which may be none.
    pub fn count(self, spectrum: &[f64]) -> usize {
        let (size, total) = (spectrum.len(), spectrum.iter().sum::<f64>());
        let slack = ROUNDING * total;
        match self {
            Self::Share(share) => {
                let (mut dropped, allowed) = (0.0, (1.0 - share) * total + slack);
                let droppable = spectrum.iter().skip(1).rev().take_while(|&value| {
                    dropped += value;
                    dropped <= allowed
                });
                size - droppable.count()
            }
            Self::Kaiser => spectrum.iter().take_while(|&&value| value > total / size as f64 + slack).count(),
            Self::BrokenStick => {
                let mut piece: f64 = (1..=size).rev().map(|j| 1.0 / j as f64).sum();
                let exceeds = |&(i, &value): &(usize, &f64)| {
                    let expected = total * piece / size as f64;
                    piece -= 1.0 / (i + 1) as f64;
                    value > expected + slack
                };
                spectrum.iter().enumerate().take_while(exceeds).count()
            }
            Self::Scree => {
                let (mut elbow, mut deepest) = (0, 0.0);
                for i in 1..size.saturating_sub(1) {
                    let chord = spectrum[0] + (spectrum[size - 1] - spectrum[0]) * i as f64 / (size - 1) as f64;
                    if chord - spectrum[i] > deepest + slack {
                        (elbow, deepest) = (i, chord - spectrum[i]);
                    }
                }
                size.min(elbow + 1)
            }
        }
    }
}
