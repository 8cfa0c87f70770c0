//! The weights of rows, and what the moments remember of them.

use std::ops::Range;

use libm::scalbn;

use super::exponent_of;
use crate::kernel::blas::level1;
use crate::kernel::simd::dispatch;
use crate::runtime::error::require;
use crate::runtime::memory;
use crate::{Error, Result};

/// Sums of counts, and their squares, stay finite below this.
const MAX_COUNT: f64 = 1e100;
/// Rows that are tallied at once.
const LANES: usize = 8;

/// The masses and the frequencies of some rows. A row weighs their product.
#[derive(Debug, Clone, Copy, Default)]
pub struct Weighting<'a> {
    weights: Option<&'a [f64]>,
    counts: Option<&'a [f64]>,
    /// The number by which errors name the first row.
    first_row: usize,
}

/// The square roots of some rows' weights, which are scaled by `2^-tally.exponent`.
pub struct SqrtWeights {
    /// `None` if all are 1.
    pub values: Option<Vec<f64>>,
    pub tally: Tally,
}

impl SqrtWeights {
    /// The first row whose weight is at least a quarter of the largest.
    pub fn heavy_row(&self) -> usize {
        let sqrt_weights = self.values.as_deref().unwrap_or_default();
        let heavy = level1::largest(sqrt_weights) / 2.0;
        sqrt_weights.iter().position(|&value| value >= heavy).unwrap_or(0)
    }

    /// Whether they leave room in `f32` for the cells that they multiply.
    pub fn suit_single(&self) -> bool {
        let safe = |root: f64| (root == 0.0) | ((root > 1e-6) & (root < 1e6));
        self.values.iter().flatten().fold(true, |all, &root| all & safe(root))
    }
}

/// Sums over the rows that have weight, each in [`LANES`] parts, so that they fill vectors.
#[derive(Default)]
struct WeightSums {
    live: [f64; LANES],
    count: [f64; LANES],
    mass: [f64; LANES],
    squares: [f64; LANES],
    /// Σ w w' over ordered pairs of different rows within a lane: (Σw)² - Σw², without that difference.
    pairs: [f64; LANES],
}

impl WeightSums {
    /// Fills `sqrt_weights`. `read` gives the weights and the counts of a few rows, and weights are multiplied by `unit`.
    fn of<'a>(sqrt_weights: &mut [f64], read: impl Fn(Range<usize>) -> (&'a [f64], &'a [f64]), unit: f64) -> Self {
        Self::of_halves(sqrt_weights, 0, &read, unit)
    }

    /// For the rows from `start` on. Equal weights all round the same way, so one running sum of them would drift.
    fn of_halves<'a>(
        sqrt_weights: &mut [f64],
        start: usize,
        read: &impl Fn(Range<usize>) -> (&'a [f64], &'a [f64]),
        unit: f64,
    ) -> Self {
        const LONGEST_RUN: usize = 256 * LANES;
        if sqrt_weights.len() <= LONGEST_RUN {
            return Self::of_run(sqrt_weights, |at| read(start + at.start..start + at.end), unit);
        }
        let (first, second) = sqrt_weights.split_at_mut(sqrt_weights.len() / 2);
        let (mut sums, other) =
            (Self::of_halves(first, start, read, unit), Self::of_halves(second, start + first.len(), read, unit));
        for l in 0..LANES {
            sums.live[l] += other.live[l];
            sums.count[l] += other.count[l];
            sums.squares[l] += other.squares[l];
            sums.pairs[l] += other.pairs[l] + 2.0 * sums.mass[l] * other.mass[l];
            sums.mass[l] += other.mass[l];
        }
        sums
    }

    fn of_run<'a>(sqrt_weights: &mut [f64], read: impl Fn(Range<usize>) -> (&'a [f64], &'a [f64]), unit: f64) -> Self {
        dispatch!(_ => {
            let (mut sums, whole) = (Self::default(), sqrt_weights.len() / LANES * LANES);
            for first in (0..whole).step_by(LANES) {
                let (weights, counts) = read(first..first + LANES);
                sums.add(&mut sqrt_weights[first..first + LANES], &weights[..LANES], &counts[..LANES], unit);
            }
            let (mut last, rest) = ([[0.0; LANES]; 3], sqrt_weights.len() - whole);
            let ([out, weights, counts], given) = (&mut last, read(whole..sqrt_weights.len()));
            weights[..rest].copy_from_slice(&given.0[..rest]);
            counts[..rest].copy_from_slice(&given.1[..rest]);
            sums.add(out, weights, counts, unit);
            sqrt_weights[whole..].copy_from_slice(&out[..rest]);
            sums
        })
    }

    #[inline(always)]
    fn add(&mut self, sqrt_weights: &mut [f64], weights: &[f64], counts: &[f64], unit: f64) {
        for l in 0..LANES {
            // The weight of a row without a count may overflow in this unit.
            let weight = if counts[l] > 0.0 { weights[l] * unit } else { 0.0 };
            let (live, mass) = (if weight > 0.0 { 1.0 } else { 0.0 }, weight * counts[l]);
            self.live[l] += live;
            self.count[l] += live * counts[l];
            self.squares[l] += mass * weight;
            self.pairs[l] += mass * (2.0 * self.mass[l] + weight * (counts[l] - 1.0));
            self.mass[l] += mass;
            sqrt_weights[l] = mass.sqrt();
        }
    }

    /// Σ w w' over all ordered pairs of different rows.
    fn pairs(&self) -> f64 {
        (0..LANES).map(|l| self.pairs[l] + 2.0 * self.mass[l] * self.mass[..l].iter().sum::<f64>()).sum()
    }
}

impl<'a> Weighting<'a> {
    /// The weighting of a table of `rows` rows. The values are checked when they are used.
    pub fn new(weights: Option<&'a [f64]>, counts: Option<&'a [f64]>, rows: usize) -> Result<Self> {
        for (name, values) in [("weights", weights), ("counts", counts)] {
            let len = values.map_or(rows, <[f64]>::len);
            require!(len == rows, "{name} has {len} values, but X has {rows} rows. Pass one for each row.");
        }
        Ok(Self { weights, counts, first_row: 0 })
    }

    pub fn is_uniform(&self) -> bool {
        self.weights.is_none() && self.counts.is_none()
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        let cut = |values: Option<&'a [f64]>| values.map(|values| &values[range.clone()]);
        Self { weights: cut(self.weights), counts: cut(self.counts), first_row: self.first_row + range.start }
    }

    /// Whether row `i` has any weight.
    pub fn includes(&self, i: usize) -> bool {
        [self.weights, self.counts].iter().flatten().all(|values| values[i] > 0.0)
    }

    /// Checks the weights of these `rows` rows, tallies them and takes their square roots.
    pub fn sqrt_weights(&self, rows: usize) -> Result<SqrtWeights> {
        if self.is_uniform() {
            return Ok(SqrtWeights { values: None, tally: Tally::of_rows(rows) });
        }
        self.check("weights", self.weights, f64::MAX)?;
        self.check("counts", self.counts, MAX_COUNT)?;
        let top = match (self.weights, self.counts) {
            (None, _) => 0.0,
            (Some(weights), None) => level1::largest(weights),
            (Some(weights), _) => (0..rows).filter(|&i| self.includes(i)).fold(0.0, |top, i| weights[i].max(top)),
        };
        let exponent = exponent_of(top);
        let unit = scalbn(1.0, -exponent);
        let mut values = memory::zeros(rows)?;
        let sums = match (self.weights, self.counts) {
            (Some(weights), Some(counts)) => {
                WeightSums::of(&mut values, |at| (&weights[at.clone()], &counts[at]), unit)
            }
            (Some(weights), None) => WeightSums::of(&mut values, |at| (&weights[at], &[1.0; LANES]), unit),
            (None, counts) => WeightSums::of(&mut values, |at| (&[1.0; LANES], &counts.unwrap_or_default()[at]), unit),
        };
        let [live, count, mass, squares] =
            [sums.live, sums.count, sums.mass, sums.squares].map(|lanes| lanes.iter().sum::<f64>());
        let (live, pairs) = (live as u64, sums.pairs());
        let (concentration, spread) = (squares / mass / mass, pairs / mass / mass);
        let tally = Tally { rows: live, count, mass, exponent, concentration, spread, massive: self.weights.is_some() };
        Ok(SqrtWeights { values: Some(values), tally: if mass > 0.0 { tally } else { Tally::of_rows(0) } })
    }

    fn check(&self, name: &str, values: Option<&[f64]>, most: f64) -> Result<()> {
        let (values, valid) = (values.unwrap_or_default(), |value: f64| (value >= 0.0) & (value <= most));
        if dispatch!(_ => values.iter().fold(true, |all, &value| all & valid(value))) {
            return Ok(());
        }
        let row = values.iter().position(|&value| !valid(value)).unwrap_or(0);
        let limit = if values[row].is_finite() && values[row] > most {
            format!("at most {most:e}")
        } else {
            "finite and not negative".into()
        };
        Err(Error::Invalid(format!(
            "{name} has {:?} at row {}, but must be {limit}. Use 0 to leave a row out.",
            values[row],
            self.first_row + row
        )))
    }
}

/// How many rows have been seen, and how their weight is spread among them. Rows of weight 0 leave no trace.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tally {
    pub rows: u64,
    /// The rows, each as often as its count says.
    pub count: f64,
    /// The total weight is `mass * 2^exponent`.
    pub mass: f64,
    pub exponent: i32,
    /// Σw² / (Σw)².
    pub concentration: f64,
    /// `1 - concentration`, summed on its own, for that difference cancels when one row outweighs the rest.
    pub spread: f64,
    /// Whether any row had a mass, as opposed to a count.
    pub massive: bool,
}

impl Tally {
    pub fn of_rows(rows: usize) -> Self {
        let (count, concentration) = (rows as f64, 1.0 / rows.max(1) as f64);
        Self {
            rows: rows as u64,
            count,
            mass: count,
            exponent: 0,
            concentration,
            spread: 1.0 - concentration,
            massive: false,
        }
    }

    /// The tally of both, and the shares of its weight that `self` and `other` have. Neither may be empty.
    pub fn merged(&self, other: &Self) -> (Self, f64, f64) {
        let exponent = self.exponent.max(other.exponent);
        let [ours, theirs] = [self, other].map(|tally| scalbn(tally.mass, tally.exponent - exponent));
        let mass = ours + theirs;
        let (a, b) = (ours / mass, theirs / mass);
        let tally = Self {
            rows: self.rows.saturating_add(other.rows),
            count: self.count + other.count,
            mass,
            exponent,
            concentration: a * a * self.concentration + b * b * other.concentration,
            spread: a * a * self.spread + b * b * other.spread + 2.0 * a * b,
            massive: self.massive || other.massive,
        };
        (tally, a, b)
    }

    /// The number of rows of equal weight that would carry as much information: (Σw)² / Σw².
    pub fn effective_size(&self) -> f64 {
        if self.massive { 1.0 / self.concentration } else { self.count }
    }

    /// The number of rows that the same data would have with every count written out.
    pub fn repeated_rows(&self) -> usize {
        (self.count as usize).max(self.rows as usize)
    }

    /// The divisor of the covariance, Σw - ddof Σw² / Σw, as a share of Σw.
    pub fn divisor(&self, ddof: f64) -> Result<f64> {
        require!(self.rows > 0, "No row has any weight. Give at least two rows weights and counts above 0.");
        let divisor = match self.massive {
            false => (self.count - ddof) / self.count,
            true if ddof <= 1.0 => (1.0 - ddof) + ddof * self.spread,
            true => 1.0 - ddof * self.concentration,
        };
        require!(
            divisor > 0.0 && self.count > ddof,
            "ddof={ddof} needs more than {ddof} {}, but X has {} {}. Pass more rows, or a smaller ddof.",
            if ddof == 1.0 { "row" } else { "rows" },
            self.effective_size(),
            if self.massive {
                "once weights are allowed for"
            } else if self.count == self.rows as f64 {
                "in all"
            } else {
                "by its counts"
            }
        );
        Ok(divisor)
    }
}
