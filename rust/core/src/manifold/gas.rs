//! Batch neural gas (Cottrell and others, 2006): a row counts for each node by exp(-rank / λ), and λ falls.
//!
//! Steps of k-means on all rows end the fit. Edges then join each row's two nearest nodes (Martinetz and Schulten, 1991).

use std::collections::BTreeSet;

use fastrand::Rng;

use super::Graph;
use super::mesh::Mesh;
use super::rows::{Block, Rows, Sample, Source};
use super::sums::{self, NEGLIGIBLE, Sums};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::distance::nearest::Packed;
use crate::kernel::simd::dispatch;
use crate::{Progress, Result};

/// The rounds on samples, and the first and last λ. The first is at most half the nodes.
const ROUNDS: usize = 100;
const RANGE: [f64; 2] = [10.0, 0.2];
/// A round draws this many rows, or the second number for each node if that is more.
const SAMPLE: [usize; 2] = [600, 6];
/// The share of its sums that a round passes on to the next, which evens out the noise of small samples.
const MEMORY: f64 = 0.7;
/// Ranks beyond this many λ are left out, for they have 2% of the weight.
const REACH: f64 = 4.0;
/// k-means ends when a step lowers the error by less than this share: on rows that are held in memory, and on more.
const SETTLED: [f64; 2] = [1e-9, 2e-4];
/// Up to this many rows are held for k-means, or ten times a round's.
const HELD: usize = 5000;

/// Fits a gas of `count` nodes.
pub fn fit(source: &Source, count: usize, seed: u64, progress: Progress) -> Result<Graph> {
    let (mut random, size, cols) = (Rng::with_seed(seed), SAMPLE[0].max(SAMPLE[1] * count), source.shape().1);
    // The running sums and the splits of k-means take three copies of the nodes.
    source.require_memory(count, 3, HELD.max(10 * size))?;
    let held = source.sample(HELD.max(10 * size), &mut random)?;
    let mut sample = source.sample(size, &mut random)?;
    let mut nodes = sums::quantize(&sample, cols, count)?;
    nodes = nodes.pick(&Vec::from_iter((0..count).map(|j| j % nodes.rows())))?;
    let (first, mut running) = (RANGE[0].min(count as f64 / 2.0), Sums::zeros(count, cols, source.gaps)?);
    for round in 0..ROUNDS {
        if !sample.is_whole {
            sample = source.sample(size, &mut random)?;
        }
        let range = first * (RANGE[1] / first).powf(round as f64 / (ROUNDS - 1) as f64);
        level1::scale(running.table.padded_mut(), MEMORY);
        running.merge(&collect_by_rank(sample.rows(), &nodes, range)?);
        running.move_to_means(&mut nodes);
        progress(1)?;
    }
    settle(held.or_all(source), &held, &mut nodes, progress)?;
    while held.is_whole && transfer(&held, &mut nodes)? {
        settle(held.rows(), &held, &mut nodes, progress)?;
    }
    let edges = edges(held.or_all(source), &nodes)?;
    Graph::measure(source, Mesh::of_nodes(nodes, source.gaps)?, edges)
}

/// The sums in which each row counts for each node by exp(-rank / `range`).
fn collect_by_rank(rows: Rows, nodes: &Matrix, range: f64) -> Result<Sums> {
    let (count, packed) = (nodes.rows(), Packed::nodes(nodes, rows.has_gaps())?);
    let shares =
        Vec::from_iter((0..count.min(1 + (REACH * range) as usize)).map(|rank| (-(rank as f64) / range).exp()));
    let add = |sums: &mut Sums, block: &Block| {
        let nearest = packed.ranked(&block.packed, shares.len());
        dispatch!(simd => for (i, nodes) in nearest.chunks_exact(shares.len()).enumerate() {
            for (&node, share) in nodes.iter().zip(&shares) {
                sums.add(simd, node, block, i, block.weights[i] * share);
            }
        });
        Ok(())
    };
    // Ranking takes several times as long as the search.
    rows.fold(4 * count, || Sums::zeros(count, nodes.cols(), rows.has_gaps()), add, |all, part| all.merge(&part))
}

/// Runs k-means. A node without rows moves onto a row of `sample` that is far from its own.
fn settle(rows: Rows, sample: &Sample, nodes: &mut Matrix, progress: Progress) -> Result<()> {
    let (tolerance, mut last) = (SETTLED[usize::from(!sample.is_whole)], f64::INFINITY);
    loop {
        let sums = Sums::collect(rows, nodes)?;
        sums.move_to_means(nodes);
        progress(1)?;
        let error = sums.error / sums.total_weight();
        let falls = last - error > tolerance * error + NEGLIGIBLE;
        if !falls {
            return Ok(());
        }
        let empty = Vec::from_iter((0..nodes.rows()).filter(|&node| sums.weight(node) == 0.0));
        if !empty.is_empty() {
            for (node, row) in empty.into_iter().zip(sums::splits(sample, nodes, 1.0)?) {
                nodes.row_mut(node).copy_from_slice(&row);
            }
        }
        last = error;
    }
}

/// Moves rows to their second nodes where that lowers the error once both means have followed (Hartigan and Wong,
/// 1979), and tells whether any moved. k-means misses those moves. Each node takes part in one at most.
fn transfer(sample: &Sample, nodes: &mut Matrix) -> Result<bool> {
    /// A move must gain this share of what the row costs, and leave that share of its node's weight behind.
    const CLEAR: f64 = 1e-6;
    let (mut sums, packed) = (Sums::collect(sample.rows(), nodes)?, Packed::nodes(nodes, sample.rows().has_gaps())?);
    let (before, mut touched) = (sums.error, vec![false; nodes.rows()]);
    let nearest = sample.blocks.iter().flat_map(|block| packed.two_nearest(&block.packed));
    for ((block, i), [a, b]) in sample.each().zip(nearest) {
        let (weight, from, to) = (block.weights[i], sums.weight(a), sums.weight(b));
        if a == b || touched[a] || touched[b] || from - weight <= CLEAR * from {
            continue;
        }
        let (stay, go) = (
            block.square(i, nodes.row(a)) * from / (from - weight),
            block.square(i, nodes.row(b)) * to / (to + weight),
        );
        if go + NEGLIGIBLE < (1.0 - CLEAR) * stay {
            dispatch!(simd => [(a, -weight), (b, weight)].map(|(node, weight)| sums.add(simd, node, block, i, weight)));
            (touched[a], touched[b]) = (true, true);
        }
    }
    // With gaps the gains above are only estimates, so the error is measured.
    let mut moved = Matrix::of(nodes.view())?;
    sums.move_to_means(&mut moved);
    let falls = Sums::collect(sample.rows(), &moved)?.error < (1.0 - CLEAR) * before;
    if falls {
        *nodes = moved;
    }
    Ok(falls)
}

/// The pairs of nodes that are the two nearest to some row, in order.
fn edges(rows: Rows, nodes: &Matrix) -> Result<Vec<[usize; 2]>> {
    let packed = Packed::nodes(nodes, rows.has_gaps())?;
    let add = |pairs: &mut BTreeSet<[usize; 2]>, block: &Block| {
        let nearest = packed.two_nearest(&block.packed).into_iter().zip(&block.weights);
        pairs.extend(
            nearest.filter(|&([a, b], &weight)| weight > 0.0 && a != b).map(|([a, b], _)| [a.min(b), a.max(b)]),
        );
        Ok(())
    };
    Ok(rows.fold(nodes.rows(), || Ok(BTreeSet::new()), add, |all, part| all.extend(part))?.into_iter().collect())
}
