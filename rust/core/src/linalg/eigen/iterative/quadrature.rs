//! What a Lanczos basis tells of the eigenvalues that it was not asked for, at the cost of no further product.
//!
//! The Ritz values θ and the first block Y of their vectors are a Gauss quadrature of the spectrum as the random start
//! sees it (Golub and Meurant, 2010): of n eigenvalues, about n ‖y‖² / width lie near θ. Two exact facts remove most of
//! the noise in those numbers. A Ritz value that has converged stands for one eigenvalue, and all sum to the trace.

use crate::kernel::blas::level1;

/// A Ritz value whose residual is below this share of it is right to about the square of the share.
const CONVERGED: f64 = 1e-5;
/// Ritz values that agree to this share may be copies of one eigenvalue, of which a block misses those beyond its width.
const COPIES: f64 = 1e-6;
/// The chance, over random starts, that an eigenvalue exceeds [`Quadrature::ceiling`].
const RISK: f64 = 1e-4;
/// The correction to the trace is linear, and must not make the number of eigenvalues at a node negative.
const LEAST_TILT: f64 = 0.1;
/// A basis resolves eigenvalues down to this share of its largest, to about three digits.
const RANGE: f64 = 1e-13;
/// The blocks that a basis needs beyond the wanted vectors to give the first five moments of the other eigenvalues.
pub(super) const BLOCKS: usize = 3;

/// The Ritz values of a basis, descending, and the norms of their residuals.
#[derive(Debug)]
pub struct Ritz {
    pub values: Vec<f64>,
    pub residuals: Vec<f64>,
}

impl Ritz {
    /// Whether a further step would spare a run of its own for the eigenvalues after the `wanted` ones.
    pub fn are_too_few(&self, wanted: usize, width: usize) -> bool {
        let is_resolved = self.values.get(wanted).is_some_and(|&next| next > RANGE * self.values[0]);
        is_resolved && self.values.len() < wanted + BLOCKS * width
    }

    /// The first value from `first` on that may stand for several eigenvalues, because its residual reaches half way to
    /// the next value.
    fn isolated(&self, first: usize) -> usize {
        let is_isolated = |&i: &usize| {
            self.values[i] - self.values[i + 1] > (2.0 * self.residuals[i]).max(COPIES * self.values[i].abs())
        };
        first + (first..self.values.len() - 1).take_while(is_isolated).count()
    }
}

/// The spectrum of an operator, as values with the number of eigenvalues that each stands for.
#[derive(Debug)]
pub struct Quadrature {
    /// The largest eigenvalue, whose rounding blurs all others.
    top: f64,
    /// The eigenvalues after the wanted ones that the basis has set apart. The first `converged` are accurate.
    isolated: Vec<f64>,
    converged: usize,
    /// A bound on every eigenvalue after those that have converged.
    pub ceiling: f64,
    /// `[value, number]` for all eigenvalues, of which the first `passed` are wanted or isolated.
    nodes: Vec<[f64; 2]>,
    passed: usize,
    /// The vectors in the basis that made the nodes, and in one block of it.
    basis: [usize; 2],
}

impl Quadrature {
    /// From a basis that has not been restarted, in a space of `room` dimensions. `starts` are the rows of Y.
    pub(super) fn new<'a>(ritz: &Ritz, starts: impl Iterator<Item = &'a [f64]>, width: usize, room: usize) -> Self {
        let number = |start: &[f64]| (level1::squared_norm(start) * room as f64 / width as f64).max(1.0);
        let mut nodes: Vec<[f64; 2]> = ritz.values.iter().zip(starts).map(|(&x, y)| [x.max(0.0), number(y)]).collect();
        let (single, shared) = nodes.split_at_mut(ritz.isolated(0));
        let factor = (room - single.len()) as f64 / shared.iter().map(|node| node[1]).sum::<f64>();
        single.iter_mut().for_each(|node| node[1] = 1.0);
        shared.iter_mut().for_each(|node| node[1] *= factor);
        let (isolated, basis) = (Vec::new(), [ritz.values.len(), width]);
        Self { top: 0.0, isolated, converged: 0, ceiling: f64::INFINITY, nodes, passed: 0, basis }
    }

    /// Adds what the last basis shows beyond its first `wanted` values.
    pub(super) fn conclude(mut self, last: &Ritz, wanted: usize, room: usize) -> Self {
        let Ritz { values, residuals } = last;
        self.passed = if values.len() == room { room } else { last.isolated(wanted) };
        let known = (wanted..self.passed).find(|&i| residuals[i] > CONVERGED * values[i].abs()).unwrap_or(self.passed);
        self.isolated = values[wanted..self.passed].iter().map(|value| value.max(0.0)).collect();
        (self.top, self.converged) = (values[0], known - wanted);
        // A larger eigenvalue would have grown in the basis as a Chebyshev polynomial does, unless every vector of the
        // start were all but orthogonal to it (Kuczyński and Woźniakowski, 1992).
        let [size, width] = self.basis.map(|count| count as f64);
        let degree = 2.0 * (size - known as f64) / width - 1.0;
        let growth = libm::log(1.65 * (room as f64).sqrt()) - libm::log(RISK) / width;
        self.ceiling = match values.get(known) {
            Some(value) if known < self.passed => value + residuals[known],
            Some(&value) if degree >= 1.0 && value > 0.0 => value * libm::cosh(growth / degree).powi(2),
            _ => f64::INFINITY,
        };
        self
    }

    /// Whether eigenvalues of this `mean` show beside the largest.
    pub fn resolves(&self, mean: f64) -> bool {
        mean > RANGE * self.top
    }

    /// The `count` eigenvalues after the wanted ones, given their `sum` and that none is above `last`, and how many of
    /// them are accurate.
    pub fn eigenvalues(&self, count: usize, sum: f64, last: f64) -> (Vec<f64>, usize) {
        let mut values: Vec<f64> = self.isolated.iter().take(count).map(|value| value.min(last)).collect();
        let (first, highest) = (values.len(), values.last().map_or(last, |&value| value).min(self.ceiling));
        let (mut nodes, mut end) = (Vec::new(), -(self.passed as f64));
        for &[value, number] in &self.nodes {
            let within = (end + number).min((count - first) as f64) - end.max(0.0);
            nodes.extend((within > 0.0).then_some([value.min(highest), within]));
            end += number;
        }
        // Columns without variance are outside the quadrature, and have the last eigenvalues.
        let (live, sum) = (weighted(&nodes, |_| 1.0).round(), (sum - level1::sum(&values)).max(0.0));
        tilt(&mut nodes, sum / live);
        let (unit, mut end) = (live / weighted(&nodes, |_| 1.0), first as f64);
        for [value, number] in nodes {
            end += number * unit;
            values.resize((end.round() as usize).min(count), value);
        }
        let estimated = &mut values[first..];
        let factor = sum / level1::sum(estimated).max(f64::MIN_POSITIVE);
        estimated.iter_mut().for_each(|value| *value = (*value * factor).min(highest));
        let known = if first == self.converged && live == 0.0 { count } else { self.converged.min(count) };
        values.resize(count, 0.0);
        (values, known)
    }
}

fn weighted(nodes: &[[f64; 2]], function: impl Fn(f64) -> f64) -> f64 {
    nodes.iter().map(|&[value, number]| number * function(value)).sum()
}

/// Changes the numbers of the `nodes` least, in the sense of χ², such that their values have this `mean`.
fn tilt(nodes: &mut [[f64; 2]], mean: f64) {
    let total = weighted(nodes, |_| 1.0);
    let own = weighted(nodes, |value| value) / total;
    let slope = (mean - own) * total / weighted(nodes, |value| (value - own).powi(2));
    if slope.is_finite() {
        nodes.iter_mut().for_each(|[value, number]| *number *= (1.0 + slope * (*value - own)).max(LEAST_TILT));
    }
}
