//! Watches an iteration converge: when to look at its residuals, and when to leave the job to another route.

/// An iteration is given this share of its fallback's time before it is judged, for its first steps say little.
const GRACE: f64 = 0.15;
/// A check that takes less than this share of the time since the last is always made, and one that takes more than
/// the second is never.
const CHECK_SHARES: [f64; 2] = [0.02, 0.4];

/// The cost of the route that takes over if an iteration is given up, in nanoseconds on one core.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fallback {
    /// To form the matrix.
    pub start: f64,
    /// For a step of an iteration on that matrix.
    pub step: f64,
    /// To solve it directly.
    pub direct: f64,
    /// Whether the iteration ends as soon as it has been judged.
    pub is_trial: bool,
}

impl Fallback {
    pub const NONE: Self = Self::direct(f64::INFINITY);

    pub const fn direct(nanos: f64) -> Self {
        Self { start: 0.0, step: f64::INFINITY, direct: nanos, is_trial: false }
    }

    /// The fallback of a trial whose steps take `trial_step` instead of `step`, unless even `flat_steps` would beat it.
    pub fn on_trial(&self, step: f64, trial_step: f64, flat_steps: f64) -> Option<Self> {
        let [start, fallback_step, direct] =
            [self.start, self.step, self.direct].map(|nanos| nanos * trial_step / step);
        (self.nanos(flat_steps) < flat_steps * step).then_some(Self {
            start,
            step: fallback_step,
            direct,
            is_trial: true,
        })
    }

    /// The time for a spectrum on which an iteration takes these `steps`.
    fn nanos(&self, steps: f64) -> f64 {
        self.start + self.direct.min(steps * self.step)
    }
}

/// Why an iteration ended early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stopped {
    /// The fallback is faster, by its iteration or by its direct solver.
    ForIteration,
    ForDirect,
    /// It was a trial, and has passed.
    Promising,
}

/// The state of an iteration at one moment.
#[derive(Clone, Copy, Default)]
struct Mark {
    steps: f64,
    spent: f64,
    /// The logarithm of the worst residual over what it may be.
    excess: f64,
}

/// Extrapolates the fall of the residuals to the time that is left.
pub struct Forecast {
    fallback: Fallback,
    /// The steps that a flat spectrum takes. Few take more, whatever their slow start suggests.
    flat_steps: f64,
    now: Mark,
    checks: Vec<Mark>,
    /// The time that seemed to be left at the last check.
    left: f64,
}

impl Forecast {
    pub fn new(fallback: Fallback, flat_steps: f64) -> Self {
        Self { fallback, flat_steps, now: Mark::default(), checks: Vec::new(), left: 0.0 }
    }

    pub fn step(&mut self, nanos: f64) {
        (self.now.steps, self.now.spent) = (self.now.steps + 1.0, self.now.spent + nanos);
    }

    /// Whether a check that takes `nanos` is worth making now. Far from the end, few are.
    pub fn is_due(&self, nanos: f64) -> bool {
        let last = self.checks.last().map_or(0.0, |check| check.spent);
        let since = self.now.spent - last;
        nanos < CHECK_SHARES[0] * since || (nanos < CHECK_SHARES[1] * since && since > 0.3 * self.left.min(last))
    }

    /// Notes a check that took `nanos`, at which the worst residual was `excess` times what it may be, and gives up
    /// if starting afresh with the fallback would end sooner.
    pub fn check(&mut self, nanos: f64, excess: f64) -> Result<(), Stopped> {
        let now = Mark { spent: self.now.spent + nanos, excess: excess.ln(), ..self.now };
        let then = self.checks.iter().rev().find(|then| then.steps <= 0.75 * now.steps).copied();
        self.now = now;
        self.checks.push(now);
        let Some(then) = then else { return Ok(()) };
        // Lanczos speeds up as it goes, and the more so the faster it has begun.
        let rate = ((then.excess - now.excess) / (now.steps - then.steps)).max(1e-9);
        let most = if now.steps < self.flat_steps { self.flat_steps - now.steps } else { f64::INFINITY };
        let steps = (now.excess / (rate * (1.0 + rate))).min(most);
        self.left = steps * (now.spent - then.spent) / (now.steps - then.steps);
        let all = now.steps + steps;
        let fallback = self.fallback.nanos(all);
        if now.spent > 2.0 * fallback || (now.spent > GRACE * fallback && self.left > fallback) {
            return Err(if all * self.fallback.step < self.fallback.direct {
                Stopped::ForIteration
            } else {
                Stopped::ForDirect
            });
        }
        if self.fallback.is_trial && now.spent > GRACE * fallback { Err(Stopped::Promising) } else { Ok(()) }
    }
}
