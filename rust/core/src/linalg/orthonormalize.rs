//! Block Gram–Schmidt on rows, with Cholesky QR within a block, repeated until the rows are orthonormal.
//!
//! [`orthonormal_rows`] tests rows that are probably orthonormal already, in far less time than it takes to make sure.

use super::cholesky::{RESOLVED, inverse_factor};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View, ViewMut};
use crate::kernel::skinny::threaded;
use crate::linalg::not_converged;
use crate::runtime::partition;

const BLOCK: usize = 48;
/// A row that keeps this share of its squared length through a round is orthogonal to rounding.
const KEPT: f64 = 0.25;
/// A row that this many rounds have not set apart from the earlier ones lies in their span.
const PATIENCE: usize = 3;
const MAX_ROUNDS: usize = 16;
/// The random vectors that are multiplied with V Vᵀ - I for a group of rows, and the groups of the second round.
const PROBES: usize = 8;
const GROUPS: usize = 8;
/// The largest entry of V Vᵀ - I that passes. It leaves room for the rounding of the test within the promised 1e-12.
const SOUND: f64 = 7e-13;
/// If the probes put a row's sum of squares above the first multiple of `SOUND`², it is tested exactly. Above the second it
/// fails at once.
const DOUBTFUL: f64 = 0.5;
const HOPELESS: f64 = 100.0;

/// Fills a row with random entries.
pub type Draw<'a> = dyn FnMut(&mut [f64]) + 'a;

/// A seeded [`Draw`] that leaves 0 where `is_empty` says.
pub fn random_rows(seed: u64, is_empty: impl Fn(usize) -> bool) -> impl FnMut(&mut [f64]) {
    let mut random = fastrand::Rng::with_seed(seed);
    move |row| row.iter_mut().enumerate().for_each(|(j, x)| *x = if is_empty(j) { 0.0 } else { random.f64() - 0.5 })
}

/// Makes each row from `first` on a unit vector orthogonal to all before it, which must be orthonormal already.
///
/// A row that lies in the span of the earlier ones, such as a row of zeros, gives way to a random one.
pub fn orthonormalize(mut rows: ViewMut, first: usize, draw: &mut Draw) -> Result<()> {
    for block in partition::cut(rows.shape().0 - first, BLOCK) {
        let (earlier, block) = rows.reborrow().rows(0..first + block.end).split(first + block.start);
        orthonormalize_block(earlier.view(), block, draw)?;
    }
    Ok(())
}

/// How many leading rows are orthonormal to 1e-12, of which the first `sound` are known to be.
///
/// Probes find the rows that are in doubt, and those are multiplied with all others. Many small errors look like one large
/// one to a probe, so if many rows are in doubt, they are first probed again in smaller groups.
pub fn orthonormal_rows(rows: View, sound: usize) -> Result<usize> {
    let (mut count, mut random) = (rows.shape().0, fastrand::Rng::with_seed(0));
    let mut doubtful = Vec::from_iter(sound..count);
    if doubtful.len() > 4 * PROBES {
        let excesses = probe(rows, (&doubtful, rows.rows(sound..count)), 1, &mut random)?;
        count = sound + excesses.iter().take_while(|&&excess| excess <= HOPELESS).count();
        // By chance, the other entries of a row can hide one from the probes. All but its length are in two rows.
        count = (sound..count).find(|&i| (level1::squared_norm(rows.row(i)) - 1.0).abs() > SOUND).unwrap_or(count);
        doubtful.retain(|&i| i < count && excesses[i - sound] > DOUBTFUL);
    }
    if doubtful.len() > 4 * PROBES && count > 4 * GROUPS * PROBES {
        let mut excesses =
            probe(rows.rows(0..count), (&doubtful, Matrix::picked(rows, &doubtful)?.view()), GROUPS, &mut random)?
                .into_iter();
        doubtful.retain(|_| excesses.next().is_some_and(|excess| excess > DOUBTFUL));
    }
    for some in doubtful.chunks(BLOCK) {
        if some[0] >= count {
            break;
        }
        let products = threaded::dots(rows.rows(0..count), Matrix::picked(rows, some)?.view())?;
        for (c, &i) in some.iter().enumerate() {
            let is_sound = |j: usize| (products[(j, c)] - f64::from(i == j)).abs() <= SOUND;
            count = (0..count).find(|&j| !is_sound(j)).map_or(count, |j| count.min(i.max(j)));
        }
    }
    Ok(count)
}

/// For `some` rows, with their `indices`, the largest sum of squares that a group of rows has in that row of
/// E = V Vᵀ - I, over the square of [`SOUND`]. With random signs x on a group, that sum is the mean of (E x)².
fn probe(rows: View, (indices, some): (&[usize], View), groups: usize, random: &mut fastrand::Rng) -> Result<Vec<f64>> {
    let (count, cols) = rows.shape();
    let signs = Matrix::from_fn(PROBES, count, |_, _| if random.bool() { 1.0 } else { -1.0 })?;
    let mut sums = Matrix::from_rows(groups * PROBES, cols, |_, _| ())?;
    for (group, out) in sums.view_mut().blocks(PROBES).enumerate() {
        threaded::subtract(out, signs.view().t().every(group, groups).t(), rows.every(group, groups))?;
    }
    let images = threaded::dots(some, sums.view())?;
    let excess = |(at, &i): (usize, &usize)| {
        let of_group = |group: usize| {
            let own = |probe: usize| if i % groups == group { signs[(probe, i)] } else { 0.0 };
            (0..PROBES).map(|probe| (images[(at, group * PROBES + probe)] + own(probe)).powi(2)).sum::<f64>()
        };
        // With one group, NaN stays NaN.
        (1..groups).map(of_group).fold(of_group(0), f64::max) / (PROBES as f64 * SOUND * SOUND)
    };
    Ok(indices.iter().enumerate().map(excess).collect())
}

/// Takes from `rows` what lies along the orthonormal rows of `basis`, and returns that, a column for each row.
pub fn deflate(rows: ViewMut, basis: View) -> Result<Matrix> {
    if basis.shape().0 == 0 {
        return Matrix::zeros(0, 0);
    }
    let along = threaded::dots(basis, rows.view())?;
    threaded::subtract(rows, along.view().t(), basis)?;
    Ok(along)
}

fn orthonormalize_block(earlier: View, mut block: ViewMut, draw: &mut Draw) -> Result<()> {
    let count = block.shape().0;
    for i in 0..count {
        let largest = level1::largest(block.row(i));
        if largest < f64::MIN_POSITIVE {
            draw(block.row(i));
        } else if !(1e-50..1e50).contains(&largest) {
            level1::scale(block.row(i), 1.0 / largest);
        }
    }
    for round in 0..MAX_ROUNDS {
        let along = deflate(block.reborrow(), earlier)?;
        let gram = threaded::dots(block.view(), block.view())?;
        let (inverse, pivots) = inverse_factor(&gram)?;
        threaded::mix(block.reborrow(), inverse.view())?;
        let mut settled = true;
        for (i, &pivot) in pivots.iter().enumerate() {
            let length = gram[(i, i)] + (0..along.rows()).map(|j| along[(j, i)] * along[(j, i)]).sum::<f64>();
            settled &= pivot > KEPT * length;
            if gram[(i, i)] < 1e-250 || (round >= PATIENCE && pivot <= RESOLVED * length) {
                draw(block.row(i));
            }
        }
        if settled {
            return Ok(());
        }
    }
    Err(not_converged("Orthogonalisation"))
}
