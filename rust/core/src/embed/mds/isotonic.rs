//! Isotonic regression, by pooling adjacent violators.
//!
//! The fit is the slope of the lower convex hull of the running sums. A point above any chord is not on the hull, so the
//! pools of an earlier, similar fit serve as chords that rule out most cuts without a branch that is hard to predict.

/// Consecutive values that are fitted by their mean.
#[derive(Debug, Clone, Copy)]
pub struct Pool {
    /// Where the next pool starts.
    pub end: usize,
    /// Σ w y and Σ w.
    pub sum: f64,
    pub weight: f64,
}

impl Pool {
    pub fn mean(&self) -> f64 {
        self.sum / self.weight
    }
}

/// Appends a pool, and merges it with those before it until the means ascend.
#[inline]
pub fn push(pools: &mut Vec<Pool>, mut pool: Pool) {
    while let Some(last) = pools.pop_if(|last| last.sum * pool.weight >= pool.sum * last.weight) {
        (pool.sum, pool.weight) = (pool.sum + last.sum, pool.weight + last.weight);
    }
    pools.push(pool);
}

/// The pools of `items`, each of which has a value and a weight above 0. Any ascending `hints` give the same fit, as long
/// as the last is the number of items. The ends of the right pools give it soonest.
#[inline]
pub fn regress<T>(items: &[T], read: impl Fn(&T) -> (f64, f64), hints: impl Iterator<Item = usize>) -> Vec<Pool> {
    let (mut pools, mut start) = (Vec::new(), 0);
    for end in hints {
        let add = |(sum, mass): (f64, f64), (value, weight): (f64, f64)| (sum + weight * value, mass + weight);
        let (sum, mass) = items[start..end].iter().map(&read).fold((0.0, 0.0), add);
        let (mean, mut excess, mut open) = (sum / mass, 0.0, (0.0, 0.0));
        for i in start..end {
            let (value, weight) = read(&items[i]);
            (excess, open) = (excess + weight * (value - mean), add(open, (value, weight)));
            if excess < 0.0 || i + 1 == end {
                push(&mut pools, Pool { end: i + 1, sum: open.0, weight: open.1 });
                open = (0.0, 0.0);
            }
        }
        start = end;
    }
    pools
}
