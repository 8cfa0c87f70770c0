//! The table as the estimators see it: each column has a mean of 0 and a variance of about 1 in its observed cells.
//!
//! The cells are mapped as they are read, and never copied whole.

use super::incomplete::{Incomplete, Tile};
use super::survey::Survey;
use crate::Result;
use crate::kernel::data::matrix::Matrix;
use crate::kernel::data::standardized::Affine;
use crate::kernel::em::observed::{POWERS, add_powers};
use crate::kernel::gemm::driver::multiply;
use crate::kernel::gemm::macrokernel::{Target, Update};
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::dispatch;
use crate::model::{Keep, Options, Scale, Standardization};
use crate::runtime::partition::fold_blocks;

/// The rows that two columns share are counted for up to this many evenly spaced columns.
const PAIRED_COLUMNS: usize = 256;

/// Columns whose observed cells have this share of each other's weight differ only by rounding, or by negligible rows.
pub const SAME_MASS: f64 = 1.0 - 1e-9;

/// An effective number of rows is whole only up to rounding. Where it meets a limit, one side is multiplied by this, so
/// that the order of the rows never decides a tie.
pub const ROUNDED_UP: f64 = 1.0 + 1e-9;

/// A row, and some of its observed cells by their columns, ascending.
pub type Hidden = (usize, Vec<u32>);

pub struct Working<'a> {
    pub data: &'a Incomplete<'a>,
    /// Each row's share of the weight.
    pub masses: &'a [f64],
    /// The effective number of rows.
    pub size: f64,
    /// The columns that vary. The others read as 0 throughout, and take no part.
    pub live: Vec<usize>,
    pub columns: Vec<Column>,
    pub overlap: Overlap,
    dead: Vec<usize>,
    affine: Affine<f64>,
    /// Cells that read as gaps, so that a model can be tested on them. The rows ascend.
    hidden: &'a [Hidden],
    pub survey: &'a Survey,
}

/// Sums over the observed cells of a column, each weighted by its row's share.
#[derive(Debug, Clone, Copy, Default)]
pub struct Column {
    pub is_live: bool,
    pub mass: f64,
    pub sum: f64,
    pub squares: f64,
    /// The effective number of cells.
    pub count: f64,
    /// As many normal cells would determine the variance equally well. They are few if it lies in a few rows.
    pub support: f64,
}

impl Column {
    /// Column `j` of the sums of [`add_powers`].
    pub fn of_sums(sums: &Matrix, j: usize) -> Self {
        let [mass, sum, squares, mass_squares, fourths] = std::array::from_fn(|power| sums[(power, j)]);
        let count = (mass * mass / mass_squares).max(1.0);
        let support = count.min(3.0 * squares * squares / fourths);
        Self { is_live: true, mass: mass.max(f64::MIN_POSITIVE), sum, squares, count, support }
    }
}

/// How the gaps lie.
#[derive(Debug, Clone, Copy, Default)]
pub struct Overlap {
    /// The fewest rows that two columns share.
    pub least: f64,
    /// The harmonic mean of the rows that two columns share, over the pairs that share any.
    pub typical: f64,
    /// The cube root of the mean cube of the rows' numbers of gaps.
    pub gaps: f64,
    /// Whether of any two live columns, one is observed wherever the other is. It is false unless all were compared.
    pub is_nested: bool,
}

impl<'a> Working<'a> {
    pub fn new(data: &'a Incomplete<'a>, survey: &'a Survey, hidden: &'a [Hidden]) -> Result<Self> {
        let Survey { moments, masses, .. } = survey;
        let options = Options { keep: Keep::Count(1), scale: Scale::Deviation, ddof: 0.0, ..Options::default() };
        let (frame, cols) = (Standardization::new(moments, &options)?.frame, moments.columns.len());
        let (live, dead) = (0..cols).partition(|&j| moments.variance(j) > 0.0);
        let (affine, size) = (Affine::new(cols, |j| frame.column(j))?, moments.tally.effective_size());
        let (columns, overlap) = Default::default();
        let mut working = Self { data, masses, size, live, columns, overlap, dead, affine, hidden, survey };
        working.measure()?;
        Ok(working)
    }

    /// The same table with gaps in the `hidden` cells.
    pub fn without(&self, hidden: &'a [Hidden]) -> Result<Self> {
        Self::new(self.data, self.survey, hidden)
    }

    pub fn shape(&self) -> (usize, usize) {
        self.data.table.shape()
    }

    /// The cells of `tile`, with NaN in the gaps.
    pub fn read(&self, tile: &Tile) -> Result<Panel<f64>> {
        let (Tile { rows, cols }, mut panel) = (tile, self.data.read(&self.affine, tile)?);
        let mut cells = panel.view_mut(rows.len());
        let dead = &self.dead[self.dead.partition_point(|&j| j < cols.start)..];
        for j in dead.iter().take_while(|&&j| j < cols.end) {
            (0..rows.len()).for_each(|i| cells.row(i)[j - cols.start] = 0.0);
        }
        let hidden = &self.hidden[self.hidden.partition_point(|(row, _)| *row < rows.start)..];
        for (row, columns) in hidden.iter().take_while(|(row, _)| *row < rows.end) {
            let columns = &columns[columns.partition_point(|&j| (j as usize) < cols.start)..];
            for j in columns.iter().map(|&j| j as usize).take_while(|&j| j < cols.end) {
                cells.row(row - rows.start)[j - cols.start] = f64::NAN;
            }
        }
        Ok(panel)
    }

    /// Sets `columns` and `overlap`, in one pass.
    fn measure(&mut self) -> Result<()> {
        let cols = self.shape().1;
        let paired = Vec::from_iter(self.live.iter().copied().step_by(self.live.len().div_ceil(PAIRED_COLUMNS).max(1)));
        let start = || Ok((Matrix::zeros(POWERS, cols)?, Matrix::zeros(paired.len(), paired.len())?, 0.0));
        let visit = |(sums, shared, cubes): &mut (Matrix, Matrix, f64), tile: &mut Tile| {
            let (cells, mut seen) = (self.read(tile)?, Matrix::zeros(tile.rows.len(), paired.len())?);
            let (masses, counts) =
                (&self.masses[tile.rows.clone()], self.data.counts.map(|all| &all[tile.rows.clone()]));
            // A count stands for that many rows, each with a part of the mass.
            add_powers(&cells, None, |i| [masses[i], counts.map_or(masses[i], |all| masses[i] / all[i].sqrt())], sums);
            let counted = cells.lines().zip(masses).enumerate().filter(|(_, row)| *row.1 > 0.0);
            dispatch!(_ => for (i, (line, &mass)) in counted {
                let (gaps, root) = (line[..cols].iter().filter(|x| x.is_nan()).count(), mass.sqrt());
                *cubes += mass * (gaps as f64).powi(3);
                for (seen, &j) in seen.row_mut(i).iter_mut().zip(&paired) {
                    *seen = if line[j].is_nan() { 0.0 } else { root };
                }
            });
            multiply(Target::lower(shared.view_padded()), Update::Add, seen.view().t(), seen.view())
        };
        let merge = |total: &mut (Matrix, Matrix, f64), (sums, shared, cubes)| {
            total.2 += cubes;
            total.0.merge(sums).and(total.1.merge(shared))
        };
        let entries = POWERS * cols + paired.len().pow(2);
        let (sums, shared, cubes) =
            fold_blocks(&mut self.data.row_tiles(), 2.0 * self.data.nanos(), entries, start, visit, merge)?;

        self.columns = vec![Column::default(); cols];
        self.live.iter().for_each(|&j| self.columns[j] = Column::of_sums(&sums, j));
        let pairs = || (0..paired.len()).flat_map(|i| &shared.row(i)[..i]).map(|share| share * self.size);
        let (count, sum) =
            pairs().filter(|&rows| rows > 0.0).fold((0.0, 0.0), |(n, sum), rows| (n + 1.0, sum + 1.0 / rows));
        let alone = self.live.first().map_or(self.size, |&j| self.columns[j].count);
        let typical = if count > 0.0 { (count / sum).min(self.size) } else { alone };
        let nests = |i: usize, j: usize| shared[(i, j)] > SAME_MASS * shared[(i, i)].min(shared[(j, j)]);
        let is_nested = paired.len() == self.live.len() && (0..paired.len()).all(|i| (0..=i).all(|j| nests(i, j)));
        self.overlap = Overlap { least: pairs().fold(alone, f64::min), typical, gaps: cubes.cbrt(), is_nested };
        Ok(())
    }
}
