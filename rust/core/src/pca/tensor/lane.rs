//! A candidate for a term of a tensor without gaps, and its ALS step with Anderson acceleration.

use super::factors::{CYCLES, Factors};
use crate::Result;
use crate::kernel::blas::level1;
use crate::linalg::anderson::Anderson;

/// The loss is flat at its minimum: factors within this many tolerances of it leave the magnitude right to rounding.
pub const SLACK: f64 = 100.0;
/// The *lag* is the distance that is left to go, as a multiple of the last step. It is never taken to be less than this.
const LEAST_LAG: f64 = 0.01;
/// Below this lag, plain steps converge as fast as extrapolated ones.
const LEAP_LAG: f64 = 0.1;
/// Extrapolation mixes fast directions into the steps, which then understate the lag by up to this factor.
const LEAP_DOUBT: f64 = 5.0;

/// Some factors, and the products of their pattern with the observations.
#[derive(Clone)]
pub struct Point {
    pub factors: Factors,
    pub products: Vec<f64>,
}

pub struct Candidate {
    pub point: Point,
    /// Where it was before its last move, if that was an extrapolation.
    pub origin: Option<Point>,
    /// What the terms before it leave of the products, and the squared length of that.
    pub scores: Vec<f64>,
    pub size: f64,
    /// How far the factors seem to be from their limit.
    pub error: f64,
    /// Whether the last extrapolation made it smaller.
    has_fallen: bool,
    anderson: Anderson,
}

impl Candidate {
    pub fn new(factors: Factors) -> Self {
        let (point, anderson) = (Point { factors, products: Vec::new() }, Anderson::default());
        Self { point, origin: None, scores: Vec::new(), size: 0.0, error: f64::INFINITY, has_fallen: false, anderson }
    }

    /// Forgets its steps, for other terms have come before it.
    pub fn restart(&mut self) {
        (self.origin, self.error, self.has_fallen, self.anderson) = (None, f64::INFINITY, false, Anderson::default());
    }

    /// Marks the last extrapolation as one to take back.
    pub fn fall(&mut self) {
        (self.has_fallen, self.error) = (true, f64::INFINITY);
    }

    /// Moves the factors toward the best for the `face` of the scores, less these multiples of earlier patterns.
    pub fn improve(&mut self, face: &[f64], less: &[(f64, &Factors)]) -> Result<()> {
        if std::mem::take(&mut self.has_fallen) {
            self.point.factors.set_entries(&self.anderson.retreat());
            return Ok(());
        }
        let mut next = self.point.factors.clone();
        next.refit(face, less, None, CYCLES);
        let step = level1::largest(self.anderson.record(&self.point.factors.entries(), next.entries())?);
        let lag = self.anderson.lag();
        let leap = if lag > LEAP_LAG { self.anderson.leap()? } else { None };
        self.origin = leap.is_some().then(|| self.point.clone());
        let lag = if leap.is_some() { LEAP_DOUBT * lag } else { lag }.clamp(LEAST_LAG, SLACK);
        leap.inspect(|entries| next.set_entries(entries));
        (self.point.factors, self.error) = (next, step * lag);
        Ok(())
    }
}
