//! The minimum covariance determinant of single numbers, which one sort finds exactly.

use super::Trimming;
use crate::kernel::blas::level1;

/// A reweighting that has not settled after this many rounds changes only a value or two in each.
pub(super) const REWEIGHTINGS: usize = 12;

/// A centre and a standard deviation.
#[derive(Debug, Clone, Copy)]
pub struct Spread {
    pub center: f64,
    pub deviation: f64,
}

impl Spread {
    fn of(values: &[f64]) -> Self {
        let (count, middle) = (values.len() as f64, values[values.len() / 2]);
        let center = middle + values.iter().map(|x| x - middle).sum::<f64>() / count;
        let squares: f64 = values.iter().map(|x| (x - center).powi(2)).sum();
        Self { center, deviation: (squares / (count - 1.0).max(1.0)).sqrt() }
    }

    /// That of the `count` neighbours among the `sorted` values that vary least. They must be over half of them.
    pub(super) fn tightest(sorted: &[f64], count: usize) -> Self {
        // Every window holds the middle value, so sums that run outwards from it never have an outlier to cancel.
        let starts = sorted.len() - count + 1;
        let (middle, step) = (sorted[starts - 1], |[sum, squares]: [f64; 2], x: f64| [sum + x, squares + x * x]);
        let mut below = vec![[0.0; 2]; starts];
        (0..starts - 1).rev().for_each(|i| below[i] = step(below[i + 1], sorted[i] - middle));
        let shared = Vec::from_iter(sorted[starts - 1..count - 1].iter().map(|x| x - middle));
        let (mut above, mut best) = ([level1::sum(&shared), level1::squared_norm(&shared)], (f64::INFINITY, 0.0));
        let share = 1.0 / count as f64;
        for (below, last) in below.iter().zip(&sorted[count - 1..]) {
            above = step(above, last - middle);
            let mean = (below[0] + above[0]) * share;
            let variance = (below[1] + above[1]) * share - mean * mean;
            if variance < best.0 {
                best = (variance, mean);
            }
        }
        Self { center: middle + best.1, deviation: best.0.max(0.0).sqrt() }
    }

    /// The estimate from the tightest `count` values, reweighted until it settles. It is consistent for normal ones.
    pub(super) fn robust(values: Vec<f64>, count: usize, trimming: &Trimming) -> Self {
        Self::raw_and_reweighted(values, count, trimming)[1]
    }

    /// The same estimate before and after its reweighting. Outliers make the first too wide.
    pub(super) fn raw_and_reweighted(mut values: Vec<f64>, count: usize, trimming: &Trimming) -> [Self; 2] {
        sort(&mut values);
        let (mut spread, mut window) = (Self::tightest(&values, count), 0..0);
        spread.deviation *= trimming.raw_factor.sqrt();
        let raw = spread;
        for _ in 0..REWEIGHTINGS {
            // The estimate's own error widens the range of a further value, as Student's t does.
            let reach = spread.deviation * (trimming.cutoff * (1.0 + trimming.cutoff / count as f64)).sqrt();
            let within = values.partition_point(|&x| x < spread.center - reach)
                ..values.partition_point(|&x| x <= spread.center + reach);
            // If only ties are left, the last estimate is the better one.
            if within == window || within.is_empty() || values[within.start] == values[within.end - 1] {
                break;
            }
            (spread, window) = (Self::of(&values[within.clone()]), within);
            spread.deviation *= trimming.factor.sqrt();
        }
        [raw, spread]
    }
}

/// Sorts `values`, as integers that have the same order, which are quicker to compare.
pub(super) fn sort(values: &mut [f64]) {
    let keys: &mut [i64] = bytemuck::cast_slice_mut(values);
    let flip = |key: &mut i64| *key ^= (*key >> 63) & i64::MAX;
    keys.iter_mut().for_each(flip);
    keys.sort_unstable();
    keys.iter_mut().for_each(flip);
}

/// The places of the `count` least values, ascending. Among equal values the first are taken.
pub(super) fn least(values: &[f64], count: usize) -> Vec<usize> {
    let limit = level1::order_statistic(&mut values.to_vec(), count - 1);
    let mut ties = count - values.iter().filter(|x| x.total_cmp(&limit).is_lt()).count();
    let taken = |&i: &usize| {
        let tie = ties > 0 && values[i].total_cmp(&limit).is_eq();
        ties -= usize::from(tie);
        tie || values[i].total_cmp(&limit).is_lt()
    };
    (0..values.len()).filter(taken).collect()
}
