//! Chains and lattices of nodes, numbered in C order. A chain is a lattice of one row.

use std::f64::consts::{SQRT_2, TAU};

use crate::Result;
use crate::kernel::data::matrix::Matrix;

/// The shape of a lattice. The odd rows of a hexagonal one lie half a step further along.
///
/// A closed axis has at least three nodes, and closed rows of a hexagonal lattice are even in number.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub shape: [usize; 2],
    pub hexagonal: bool,
    pub closed: [bool; 2],
}

/// A row and a column, which may lie outside the lattice.
pub type Site = [isize; 2];

impl Grid {
    pub fn count(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    pub fn is_chain(&self) -> bool {
        self.shape[0] == 1
    }

    pub fn sites(&self) -> impl Iterator<Item = Site> {
        let cols = self.shape[1];
        (0..self.count()).map(move |node| [(node / cols) as isize, (node % cols) as isize])
    }

    /// The node at a site, if there is one. Closed axes wrap around.
    pub fn node(&self, site: Site) -> Option<usize> {
        let index = |axis: usize| {
            let len = self.shape[axis] as isize;
            match (0..len).contains(&site[axis]) {
                true => Some(site[axis] as usize),
                false => self.closed[axis].then(|| site[axis].rem_euclid(len) as usize),
            }
        };
        Some(index(0)? * self.shape[1] + index(1)?)
    }

    /// The nodes at these sites, if all exist.
    pub fn nodes<const N: usize>(&self, sites: [Site; N]) -> Option<[usize; N]> {
        let nodes = sites.map(|site| self.node(site));
        nodes.iter().all(Option::is_some).then(|| nodes.map(Option::unwrap_or_default))
    }

    /// Where a site is in the plane, in which neighbours are 1 apart.
    pub fn position(&self, [row, col]: Site) -> [f64; 2] {
        match self.hexagonal {
            true => [row as f64 * 0.75_f64.sqrt(), col as f64 + 0.5 * (row & 1) as f64],
            false => [row as f64, col as f64],
        }
    }

    /// The directions in which nodes are joined.
    pub fn directions(&self) -> std::ops::Range<usize> {
        0..2 + usize::from(self.hexagonal)
    }

    /// The next site along the row (0), in the row below (1), or below and back (2).
    pub fn step(&self, [row, col]: Site, direction: usize) -> Site {
        let shift = if self.hexagonal { row & 1 } else { 0 };
        [[row, col + 1], [row + 1, col + shift], [row + 1, col + shift - 1]][direction]
    }

    pub fn edges(&self) -> Vec<[usize; 2]> {
        let from = |site| self.directions().filter_map(move |way| self.nodes([site, self.step(site, way)]));
        self.sites().flat_map(from).collect()
    }

    /// The corners of the segments of a chain, or of the triangles of a lattice, and how many each has.
    pub fn cell_sites(&self) -> (Vec<Site>, usize) {
        let exist = |sites: &[Site]| sites.iter().all(|&site| self.node(site).is_some());
        if self.is_chain() {
            return (self.sites().map(|site| [site, self.step(site, 0)]).filter(|x| exist(x)).flatten().collect(), 2);
        }
        let triangles = |site| {
            let [along, below, back] = [0, 1, 2].map(|way| self.step(site, way));
            [[site, along, below], [site, below, back]]
        };
        (self.sites().flat_map(triangles).filter(|x| exist(x)).flatten().collect(), 3)
    }

    /// The same as nodes.
    pub fn cells(&self) -> (Vec<usize>, usize) {
        let (sites, corners) = self.cell_sites();
        (sites.into_iter().filter_map(|site| self.node(site)).collect(), corners)
    }

    /// The place of each node in an order that keeps joined nodes close: the shorter axis runs fastest.
    pub fn ranks(&self) -> Vec<usize> {
        let [rows, cols] = self.shape;
        (0..self.count()).map(|node| if cols > rows { node % cols * rows + node / cols } else { node }).collect()
    }

    /// The ways to lay the lattice on three principal `axes`, each as long as its standard deviation.
    ///
    /// An open lattice lies flat with its longer side on the first. A ring, a tube or a torus is wound about an axis.
    pub fn starts(&self, axes: &Matrix) -> Result<Vec<Matrix>> {
        /// An even spread with this half-width has the variance 1.
        const HALF_WIDTH: f64 = 1.732;
        let longer = usize::from(self.shape[1] >= self.shape[0]);
        let around = if self.closed[0] == self.closed[1] { longer } else { usize::from(self.closed[1]) };
        let is_tube = self.closed[0] != self.closed[1] && self.shape[1 - around] > 1;
        let spacing = self.position([2, 2]).map(|x| x / 2.0);
        let scores = |site: Site| {
            let index = |axis: usize| self.position(site)[axis] / spacing[axis];
            let flat = |axis: usize| HALF_WIDTH * ((2.0 * index(axis) + 1.0) / self.shape[axis] as f64 - 1.0);
            let round = |axis: usize| (TAU * index(axis) / self.shape[axis] as f64).sin_cos();
            let ((sin, cos), (lift, swell)) = (round(around), round(1 - around));
            match self.closed {
                [false, false] => [flat(around), flat(1 - around), 0.0],
                [true, true] => [(SQRT_2 + swell / 2.0) * cos, (SQRT_2 + swell / 2.0) * sin, SQRT_2 * lift],
                _ => [SQRT_2 * cos, SQRT_2 * sin, flat(1 - around)],
            }
        };
        let scores = Vec::from_iter(self.sites().map(scores));
        let lay = |turn: usize| {
            let entry = |node: usize, c| (0..3).map(|k| scores[node][k] * axes[((k + turn) % 3, c)]).sum();
            Matrix::from_fn(self.count(), axes.cols(), entry)
        };
        (0..if is_tube { 3 } else { 1 }).map(lay).collect()
    }
}
