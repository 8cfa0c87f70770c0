//! The energy of an elastic graph (Gorban and Zinovyev, 2005), and its descent:
//!
//! U = mean ‖x - its node‖² + stretch Σ_edges ‖y_a - y_b‖² + bend Σ_stars ‖centre - mean of its leaves‖²
//!
//! For fixed sums U is quadratic in the nodes, so one banded solve minimises it. Gaps count as lying at the node's last
//! place, which bounds U from above. Neither step can raise U.

use super::grid::Grid;
use super::rows::Rows;
use super::sums::{NEGLIGIBLE, Sums};
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::simd::dispatch;
use crate::linalg::banded::Banded;
use crate::{Progress, Result};

/// Each node is tied to its last place by this share of the largest diagonal entry. That is just above rounding, and
/// leaves in place whatever neither rows nor springs determine.
const TETHER: f64 = 1e-13;
/// A last descent on few rows ends when a round lowers U by less than this share.
const SETTLED: f64 = 1e-7;

/// The coefficients of U.
#[derive(Debug, Clone, Copy)]
pub struct Stiffness {
    pub stretch: f64,
    pub bend: f64,
}

/// The elastic part of U, as a sum of springs ‖Σ aⱼ yⱼ‖².
pub struct Springs {
    /// The nodes j and the factors a of all springs, and where each spring ends in that list.
    terms: Vec<(usize, f64)>,
    ends: Vec<usize>,
    /// Each node's row of the banded system.
    ranks: Vec<usize>,
}

impl Springs {
    fn of_edges(edges: &[[usize; 2]], stretch: f64, ranks: Vec<usize>) -> Self {
        let mut springs = Self { terms: Vec::with_capacity(5 * ranks.len()), ends: Vec::new(), ranks };
        edges.iter().for_each(|&[a, b]| springs.push(stretch, [(a, 1.0), (b, -1.0)]));
        springs
    }

    fn push(&mut self, modulus: f64, terms: impl IntoIterator<Item = (usize, f64)>) {
        if modulus > 0.0 {
            self.terms.extend(terms.into_iter().map(|(node, factor)| (node, factor * modulus.sqrt())));
            self.ends.push(self.terms.len());
        }
    }

    /// Each three nodes in a line are a star. That leaves a rectangular cell free to twist, so it pays for that too.
    pub fn of_grid(grid: &Grid, Stiffness { stretch, bend }: Stiffness) -> Self {
        let mut springs = Self::of_edges(&grid.edges(), stretch, grid.ranks());
        for site in grid.sites() {
            for way in grid.directions() {
                let centre = grid.step(site, way);
                if let Some(line) = grid.nodes([site, centre, grid.step(centre, way)]) {
                    springs.push(bend, line.into_iter().zip([-0.5, 1.0, -0.5]));
                }
            }
            let (along, below) = (grid.step(site, 0), grid.step(site, 1));
            if let Some(cell) = grid.nodes([site, along, below, grid.step(below, 0)]).filter(|_| !grid.hexagonal) {
                springs.push(bend / 8.0, cell.into_iter().zip([1.0, -1.0, -1.0, 1.0]));
            }
        }
        springs
    }

    /// Each inner node and its neighbours are a star. Subtrees come before their roots, so only forks have long rows.
    pub fn of_tree(edges: &[[usize; 2]], Stiffness { stretch, bend }: Stiffness) -> Self {
        let count = edges.len() + 1;
        let (lists, mut ranks) = (super::neighbours(count, edges), vec![usize::MAX; count]);
        let mut stack = vec![0];
        for rank in (0..count).rev() {
            let node = stack.pop().expect("a tree is connected");
            ranks[node] = rank;
            stack.extend(lists[node].iter().filter(|&&next| ranks[next] == usize::MAX));
        }
        let mut springs = Self::of_edges(edges, stretch, ranks);
        for (centre, leaves) in lists.iter().enumerate().filter(|(_, leaves)| leaves.len() > 1) {
            springs.push(bend, leaves.iter().map(|&leaf| (leaf, -1.0 / leaves.len() as f64)).chain([(centre, 1.0)]));
        }
        springs
    }

    fn each(&self) -> impl Iterator<Item = &[(usize, f64)]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.terms[std::mem::replace(start, end)..end]))
    }

    /// The elastic energy of `nodes`. Given `forces`, whose rows are in the system's order, adds minus half its gradient.
    fn strain(&self, nodes: &Matrix, mut forces: Option<&mut Matrix>) -> f64 {
        let (mut energy, mut strain) = (0.0, vec![0.0; nodes.cols()]);
        dispatch!(simd => for spring in self.each() {
            strain.fill(0.0);
            for &(node, factor) in spring {
                level1::add_multiple_with(simd, &mut strain, factor, nodes.row(node));
            }
            energy += level1::dot_with(simd, &strain, &strain);
            if let Some(forces) = forces.as_mut() {
                for &(node, factor) in spring {
                    level1::add_multiple_with(simd, forces.row_mut(self.ranks[node]), -factor, &strain);
                }
            }
        });
        energy
    }

    pub fn energy(&self, nodes: &Matrix) -> f64 {
        self.strain(nodes, None)
    }

    /// Moves the `nodes` to the least U for these `sums`.
    ///
    /// The system is solved for the step and not for the places, so that a great stiffness costs no accuracy.
    pub fn solve(&self, sums: &Sums, nodes: &mut Matrix) -> Result<()> {
        let mut first = Vec::from_iter(0..nodes.rows());
        for spring in self.each() {
            let least = spring.iter().fold(usize::MAX, |least, &(node, _)| least.min(self.ranks[node]));
            spring.iter().for_each(|&(node, _)| first[self.ranks[node]] = least.min(first[self.ranks[node]]));
        }
        let (mut system, mut steps) = (Banded::zeros(first)?, Matrix::zeros(nodes.rows(), nodes.cols())?);
        for spring in self.each() {
            for &(a, x) in spring {
                let lower = spring.iter().filter(|&&(b, _)| self.ranks[b] <= self.ranks[a]);
                lower.for_each(|&(b, y)| system.add(self.ranks[a], self.ranks[b], x * y));
            }
        }
        let share = 1.0 / sums.total_weight().max(f64::MIN_POSITIVE);
        for (node, &rank) in self.ranks.iter().enumerate() {
            system.add(rank, rank, share * sums.weight(node));
            for ((force, y), (sum, weight)) in
                steps.row_mut(rank).iter_mut().zip(nodes.row(node)).zip(sums.columns(node))
            {
                *force = share * (sum - weight * y);
            }
        }
        self.strain(nodes, Some(&mut steps));
        let tether = TETHER * system.largest_diagonal().max(1.0);
        system.factor(tether)?.solve(&mut steps);
        for (node, &rank) in self.ranks.iter().enumerate() {
            nodes.row_mut(node).iter_mut().zip(steps.row(rank)).for_each(|(y, step)| *y += step);
        }
        Ok(())
    }

    /// Alternates the two steps until a round lowers U by less than the share `tolerance`. Returns U in each round.
    ///
    /// U starts near 1 and every round but the last takes that share off it, so the loop ends.
    pub fn relax(&self, rows: Rows, nodes: &mut Matrix, tolerance: f64, progress: Progress) -> Result<Vec<f64>> {
        let mut energies: Vec<f64> = Vec::new();
        loop {
            let sums = Sums::collect(rows, nodes)?;
            let energy = sums.error / sums.total_weight() + self.energy(nodes);
            let falls = energies.last().is_none_or(|last| last - energy > tolerance * energy + NEGLIGIBLE);
            energies.push(energy);
            progress(1)?;
            if !falls {
                return Ok(energies);
            }
            self.solve(&sums, nodes)?;
        }
    }

    /// The last descent, on all rows. `tolerance` is for rows that are too many to hold, whose rounds are slow.
    pub fn settle(&self, rows: Rows, nodes: &mut Matrix, tolerance: f64, progress: Progress) -> Result<Vec<f64>> {
        self.relax(rows, nodes, if matches!(rows, Rows::All(_)) { tolerance } else { SETTLED }, progress)
    }
}
