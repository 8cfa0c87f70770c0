//! Principal curves and elastic maps: a lattice that starts stiff and softens by stages.
//!
//! A stage is named by its *reach* h, the number of nodes over which it smooths: bend = 4 h⁴ / m for m nodes. The reaches
//! are shares of the lattice's side, so the stages depend neither on the units nor on the number of rows or nodes.
//!
//! The distance of held-out rows cannot choose among the stages alone, for a longer curve is nearer to any row. So a
//! stage is scored as a density: rows spread along the lattice, with noise across it. Up to a constant, minus its log
//! likelihood is the entropy of the places plus (d / 2) log(mean squared distance), for noise of d dimensions. Folding
//! into a straight cloud adds as much to the first as it takes from the second, and so is not chosen.

use fastrand::Rng;

use super::elastic::{Springs, Stiffness};
use super::grid::Grid;
use super::mesh::Mesh;
use super::rows::{Block, Rows, Sample, Source};
use super::sums::{self, Sums};
use super::{Graph, path, sum_of};
use crate::kernel::blas::level1::{self, squared_distance};
use crate::kernel::data::matrix::Matrix;
use crate::kernel::distance::nearest::Packed;
use crate::runtime::{partition, pool};
use crate::{Progress, Result};

/// The stages run on this many rows, or on the second number for each node if that is more.
const SAMPLE: [usize; 2] = [3000, 8];
/// A stage ends when a round lowers the energy by less than this share.
const STAGE_TOLERANCE: f64 = 3e-3;
/// At a smaller reach the springs no longer move a node that has rows.
const LEAST_REACH: f64 = 0.2;
/// The paths that a curve also starts from have this many centres. Each suits some ratio of length to noise.
const PATH_CENTRES: [usize; 3] = [12, 24, 48];
/// A path keeps its turns if its first stage reaches over no more than this many of its centres.
const PATH_REACH: f64 = 0.7;
/// Scores closer than this tie, however many rows there are.
const LEAST_GAIN: f64 = 0.005;
/// Added entropy counts twice, up to the first number plus the second for each dimension of the noise. On straight
/// clouds, folded curves gained up to half of that, because their residuals are not quite the noise that is assumed.
const DOUBT: [f64; 2] = [0.15, 0.1];
/// On more rows than a sample, the last descent ends at this share. Further rounds only slide the nodes along.
const LAST_TOLERANCE: f64 = 2e-3;
/// A mean squared distance below this share of the variance is a perfect fit.
const PERFECT: f64 = 1e-14;
/// The copies of the nodes that [`cross_validate`] holds: the sums of the folds, a refit, and its mesh.
const TEST_COPIES: usize = 12;

/// The nodes at the end of a stage.
struct Stage {
    stiffness: Stiffness,
    nodes: Matrix,
    energy: f64,
}

/// Fits a curve or a map. Without a `bend`, held-out rows choose it.
pub fn fit(
    source: &Source,
    axes: &Matrix,
    grid: &Grid,
    (stretch, bend): (f64, Option<f64>),
    seed: u64,
    progress: Progress,
) -> Result<Graph> {
    let (count, side) = (grid.count(), grid.shape[0].max(grid.shape[1]) as f64);
    let reaches = (4..).map(|k| side * 0.5_f64.powf(f64::from(k) / 2.0)).take_while(|&reach| reach >= LEAST_REACH);
    let reaches = Vec::from_iter([4.0 * side].into_iter().chain(reaches));
    // Every stage of every start is kept, and each thread may be testing one.
    let stages = reaches.len() * if grid.is_chain() || grid.closed[0] != grid.closed[1] { 3 } else { 1 };
    let tests = if bend.is_none() { stages.min(pool::threads()) } else { 0 };
    let size = SAMPLE[0].max(SAMPLE[1] * count);
    source.require_memory(count, stages + TEST_COPIES * tests, size)?;
    let sample = source.sample(size, &mut Rng::with_seed(seed))?;
    let axes = sample.orient(axes)?;
    // A closed lattice cannot be flat. Stiffness shrinks it instead: by 2% at this reach, and by 28% at twice that.
    let stiffest = if grid.closed.contains(&true) { side / 16.0 } else { 4.0 * side };
    let mut starts = Vec::from_iter(grid.starts(&axes)?.into_iter().map(|nodes| (nodes, stiffest)));
    let bend_at = |reach: f64| 4.0 * reach.powi(4) / count as f64;
    let may_wind = grid.is_chain() && bend.is_none_or(|bend| bend < bend_at(side / 2.0));
    for size in PATH_CENTRES.into_iter().filter(|&size| may_wind && size <= 3 * count) {
        let centres = sums::quantize(&sample, axes.cols(), size)?;
        if centres.rows() > 2 {
            starts
                .push((path::through(&centres, grid.closed[1], count, axes.row(0))?, PATH_REACH * side / size as f64));
        }
    }

    let soften = |(mut nodes, first): (Matrix, f64)| {
        let bends = reaches.iter().filter(|&&reach| reach <= first).map(|&reach| bend_at(reach));
        let mut bends = Vec::from_iter(bends.filter(|&stage| bend.is_none_or(|last| stage > last)).chain(bend));
        if bends.is_empty() {
            bends.push(bend_at(first));
        }
        let mut stages = Vec::new();
        for bend in bends {
            let stiffness = Stiffness { stretch, bend };
            let energies =
                Springs::of_grid(grid, stiffness).relax(sample.rows(), &mut nodes, STAGE_TOLERANCE, progress)?;
            stages.push(Stage { stiffness, nodes: Matrix::of(nodes.view())?, energy: energies[energies.len() - 1] });
        }
        Ok(stages)
    };
    let nanos = if starts.len() > 1 { 100.0 * sample.rows().nanos(count) } else { 0.0 };
    let runs = partition::map_blocks(starts.into_iter(), nanos, soften)?;
    let Stage { stiffness, mut nodes, .. } = match bend {
        None => choose(&sample, grid, runs.into_iter().flatten().collect())?,
        Some(_) => {
            // Starts that meet in one minimum differ by rounding, which must not decide the direction of the curve.
            let lower = |best: Stage, next: Stage| {
                if next.energy < (1.0 - STAGE_TOLERANCE) * best.energy { next } else { best }
            };
            runs.into_iter().filter_map(|mut stages| stages.pop()).reduce(lower).expect("there is a start")
        }
    };

    let rows = sample.or_all(source);
    let energies = Springs::of_grid(grid, stiffness).settle(rows, &mut nodes, LAST_TOLERANCE, progress)?;
    let graph = Graph::measure(source, extended(rows, grid, &nodes)?, grid.edges())?;
    Ok(Graph { elastic: Some((stiffness, energies)), ..graph })
}

/// The stiffest stage whose score is within a standard error of the best.
///
/// The noise is first taken from the stiffest stage. If another wins, that was partly shape, so the winner's noise
/// chooses again among the softer stages.
fn choose(sample: &Sample, grid: &Grid, mut stages: Vec<Stage>) -> Result<Stage> {
    let nanos = 8.0 * stages.len() as f64 * sample.rows().nanos(grid.count());
    let tests = partition::map_blocks(stages.iter(), nanos, |stage| cross_validate(sample, grid, stage))?;
    let total: f64 = sample.each().map(|(block, i)| block.weights[i]).sum();
    let shares = Vec::from_iter(sample.each().map(|(block, i)| block.weights[i] / total));
    let means =
        Vec::from_iter(tests.iter().map(|(_, squares)| PERFECT + sum_of(shares.len(), |i| shares[i] * squares[i])));
    let bend = |k: usize| stages[k].stiffness.bend;
    let choose_from = |base: usize| -> Result<usize> {
        // Residuals turn with a bent lattice, so its own directions show among theirs, though no row strays along them.
        let is_flat = base == 0 && !grid.closed.contains(&true);
        let own = if is_flat { 0.0 } else { 2.0 - f64::from(grid.is_chain()) };
        let dimensions = (noise_dimensions(sample, grid, &stages[base].nodes)? - own).max(1.0);
        let score = |k: usize| {
            let added = tests[k].0 - tests[base].0;
            added + added.clamp(0.0, DOUBT[0] + DOUBT[1] * dimensions) + dimensions / 2.0 * means[k].ln()
        };
        let rivals = (0..stages.len()).filter(|&k| base == 0 || bend(k) <= bend(base));
        let best = rivals.clone().fold(base, |best, k| if score(k) < score(best) { k } else { best });
        let ties = |&k: &usize| {
            // Both stages are tested on the same rows, so the error is that of the paired differences.
            let difference = |i: usize| shares[i] * (tests[k].1[i] / means[k] - tests[best].1[i] / means[best]);
            let error = dimensions / 2.0 * sum_of(shares.len(), |i| difference(i).powi(2)).sqrt();
            score(k) <= score(best) + LEAST_GAIN + error
        };
        Ok(rivals.filter(ties).fold(best, |a, b| if (bend(b), -score(b)) > (bend(a), -score(a)) { b } else { a }))
    };
    let first = choose_from(0)?;
    let chosen = if first == 0 { first } else { choose_from(first)? };
    Ok(stages.swap_remove(chosen))
}

/// The mesh of `nodes` once their ends reach as far as the `rows`.
fn extended(rows: Rows, grid: &Grid, nodes: &Matrix) -> Result<Mesh> {
    let ((cells, corners), mut nodes) = (grid.cells(), Matrix::of(nodes.view())?);
    extend(rows, grid, &mut nodes)?;
    Mesh::new(nodes, &cells, corners, rows.has_gaps())
}

/// The entropy of the rows' places on a stage, and each row's squared distance from a refit without its fold.
fn cross_validate(sample: &Sample, grid: &Grid, stage: &Stage) -> Result<(f64, Vec<f64>)> {
    let springs = Springs::of_grid(grid, stage.stiffness);
    let (gaps, (count, cols)) = (sample.rows().has_gaps(), stage.nodes.view().shape());
    let parts = sample.folds().map(|fold| Sums::collect(Rows::Held(fold), &stage.nodes)).collect::<Result<Vec<_>>>()?;
    let mut squares = Vec::new();
    for (held, fold) in sample.folds().enumerate() {
        let (mut others, mut nodes) = (Sums::zeros(count, cols, gaps)?, Matrix::of(stage.nodes.view())?);
        parts.iter().enumerate().filter(|&(k, _)| k != held).for_each(|(_, part)| others.merge(part));
        springs.solve(&others, &mut nodes)?;
        // The ends will be extended, so rows beyond them must not count against a stage.
        let mesh = extended(Rows::Held(fold), grid, &nodes)?;
        squares.extend(fold.iter().flat_map(|block| mesh.locate(block)).map(|place| place.square));
    }

    // Few rows for each node would make any density look sharp, so it is averaged over neighbours until they are enough.
    const ROWS_FOR_A_DENSITY: usize = 20;
    let weights = Vec::from_iter((0..count).map(|node| parts.iter().map(|part| part.weight(node)).sum::<f64>()));
    let mut spread = [weights.clone(), extended(sample.rows(), grid, &stage.nodes)?.extents()];
    let edges = grid.edges();
    for values in &mut spread {
        for _ in 0..(ROWS_FOR_A_DENSITY * count / squares.len()).min(count) {
            let before = values.clone();
            for &[a, b] in &edges {
                let flow = (before[a] - before[b]) / 8.0;
                (values[a], values[b]) = (values[a] - flow, values[b] + flow);
            }
        }
    }
    let total: f64 = weights.iter().sum();
    let surprise = |node: usize| weights[node] / total * ((spread[1][node] + PERFECT) * total / spread[0][node]).ln();
    Ok(((0..count).filter(|&node| weights[node] > 0.0 && spread[0][node] > 0.0).map(surprise).sum(), squares))
}

/// The number of directions in which rows stray from `nodes`: (tr R)² / tr R², for the covariance R of the residuals.
///
/// tr R² is the mean squared product of two residuals, which is estimated from each row and a few others.
fn noise_dimensions(sample: &Sample, grid: &Grid, nodes: &Matrix) -> Result<f64> {
    const PARTNERS: usize = 32;
    let (mesh, cols) = (extended(sample.rows(), grid, nodes)?, nodes.cols());
    let mut residuals = Matrix::zeros(sample.each().count(), cols)?;
    let places = sample.blocks.iter().flat_map(|block| mesh.locate(block));
    let mut squares = Vec::new();
    for (row, ((block, i), place)) in sample.each().zip(places).enumerate() {
        mesh.residual(block, i, &place, residuals.row_mut(row));
        residuals.row_mut(row).iter_mut().for_each(|x| *x *= block.weights[i].sqrt());
        squares.push(block.weights[i] * place.square);
    }
    let (mut traces, mut products) = (0.0, 0.0);
    for a in 0..squares.len() {
        for b in a.saturating_sub(PARTNERS)..a {
            traces += squares[a] * squares[b];
            products += level1::dot(residuals.row(a), residuals.row(b)).powi(2);
        }
    }
    Ok(if products > 0.0 { (traces / products).clamp(1.0, cols as f64) } else { 1.0 })
}

/// Moves the nodes at the open ends straight outward, as far as their rows lie.
///
/// The descent leaves each in the middle of its rows, so half of those would have one and the same place.
fn extend(rows: Rows, grid: &Grid, nodes: &mut Matrix) -> Result<()> {
    /// A node of a map's border goes as far as any within this many nodes of it, which keeps the border smooth.
    const ALONG: isize = 2;
    let (count, cols) = nodes.view().shape();
    // For each node and axis, the next node inward if this is an end. Two rows inward, a hexagonal lattice is in line.
    let inward = |site: [isize; 2], axis: usize| {
        let (last, mut inner) = (grid.shape[axis] as isize - 1, site);
        let step = if grid.hexagonal && axis == 0 { last.min(2) } else { 1 };
        inner[axis] += if site[axis] == 0 { step } else { -step };
        grid.node(inner).filter(|_| !grid.closed[axis] && (site[axis] == 0 || site[axis] == last))
    };
    let inner = Vec::from_iter(grid.sites().map(|site| [inward(site, 0), inward(site, 1)]));
    let packed = Packed::nodes(nodes, rows.has_gaps())?;
    let add = |beyond: &mut Vec<[f64; 2]>, block: &Block| {
        let mut offset = vec![0.0; cols];
        for (i, node) in packed.nearest(&block.packed).into_iter().enumerate() {
            for axis in 0..2 {
                let Some(from) = inner[node][axis].filter(|_| block.weights[i] > 0.0) else { continue };
                let (end, from) = (nodes.row(node), nodes.row(from));
                block.residual(i, end, &mut offset);
                let share = sum_of(cols, |c| offset[c] * (end[c] - from[c])) / (squared_distance(end, from) + PERFECT);
                beyond[node][axis] = share.max(beyond[node][axis]);
            }
        }
        Ok(())
    };
    let merge = |all: &mut Vec<[f64; 2]>, part: Vec<[f64; 2]>| {
        all.as_flattened_mut().iter_mut().zip(part.as_flattened()).for_each(|(most, x)| *most = x.max(*most));
    };
    let beyond = rows.fold(count, || Ok(vec![[0.0; 2]; count]), add, merge)?;
    let before = Matrix::of(nodes.view())?;
    for (node, site) in grid.sites().enumerate() {
        for axis in 0..2 {
            let Some(from) = inner[node][axis] else { continue };
            let beside = (-ALONG..=ALONG)
                .filter_map(|k| grid.node([site[0] + k * axis as isize, site[1] + k * (1 - axis as isize)]));
            let share = beside.map(|other| beyond[other][axis]).fold(0.0, f64::max);
            (0..cols).for_each(|c| nodes[(node, c)] += share * (before[(node, c)] - before[(from, c)]));
        }
    }
    Ok(())
}
