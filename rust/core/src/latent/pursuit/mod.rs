//! Projection pursuit: the views of whitened rows, of two dimensions each, in which an [`index`] is highest.
//!
//! The index has many local maxima, so each view is the best of a [`search`] from dozens of starts. Each later view is
//! sought in the complement of those before it, and the last has one dimension if their total is odd.

mod index;
mod search;

pub use self::index::Index;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::data::standardized::Standardized;
use crate::kernel::data::table::Table;
use crate::kernel::gemm::driver::product;
use crate::kernel::passes::syrk;
use crate::linalg::eigen::{descending, direct};
use crate::linalg::orthonormalize::{Draw, orthonormalize, random_rows};
use crate::runtime::memory;
use crate::{Progress, Result};

/// The searches for each view. Twice as many start if there are under the second number of rows for each column, for
/// chance then makes many local maxima.
const STARTS: (usize, usize) = (32, 100);
/// Some start from this many eigenvectors at each end of the spectrum of the fourth moments.
const EXTREMES: usize = 3;
/// Some start towards this many of the farthest rows.
const FARTHEST: usize = 4;

/// `count` orthonormal axes as rows, of which each two make a view, and the index of each view.
///
/// `rows` are whitened, and have at least `count` columns.
pub fn fit(rows: View, count: usize, index: Index, seed: u64, progress: Progress) -> Result<(Matrix, Vec<f64>)> {
    let (size, mut draw) = (rows.shape().1, random_rows(seed, |_| false));
    // The rows of the basis are the axes that are found, and then their complement.
    let (mut basis, mut values) = (Matrix::identity(size)?, Vec::new());
    for done in (0..count).step_by(2) {
        let (axes, complement) = ((count - done).min(2), basis.view().rows(done..size));
        let rest = (done > 0).then(|| product(rows, complement.t())).transpose()?;
        let rest = rest.as_ref().map_or(rows, Matrix::view);
        let (view, value) = search::climb(rest, index, starts(rest, axes, &mut draw)?, progress)?;
        let found = product(View::new(&view, axes, size - done, size - done), complement)?;
        basis.view_mut().rows(done..done + axes).assign(found.view());
        if done + axes < count {
            (done + axes..size).for_each(|i| draw(basis.row_mut(i)));
            orthonormalize(basis.view_mut(), done + axes, &mut draw)?;
        }
        values.push(value);
    }
    basis.truncate(count);
    Ok((basis, values))
}

/// Views with this many `axes` to start from.
///
/// mean(|z|² z zᵀ) is a multiple of the identity for normal rows. Its least eigenvectors point along even clusters, and
/// its greatest towards small clusters and outliers (Peña, Prieto and Viladomat, 2010). The other starts are random.
fn starts(rows: View, axes: usize, draw: &mut Draw) -> Result<Vec<Vec<f64>>> {
    let (count, size) = rows.shape();
    let lengths = memory::collect((0..count).map(|i| level1::squared_norm(rows.row(i)).sqrt()))?;
    let weighted = Standardized { sqrt_weights: Some(&lengths), ..Standardized::<f64>::plain(Table::of(rows)) };
    let mut moments = syrk::gram(&weighted)?;
    moments.mirror();
    let vectors = direct::solve(&moments)?.vectors;
    let ends = Vec::from_iter((0..size).filter(|&i| i < EXTREMES || i + EXTREMES >= size).map(|i| vectors.row(i)));
    let farthest = Vec::from_iter(descending(&lengths).iter().take(FARTHEST).map(|&i| rows.row(i)));
    let mut chosen = Vec::new();
    for candidates in [ends, farthest] {
        for (i, &first) in candidates.iter().enumerate() {
            match axes {
                1 => chosen.push(vec![first]),
                _ => chosen.extend(candidates[..i].iter().map(|&second| vec![first, second])),
            }
        }
    }
    chosen.resize(if count < STARTS.1 * size { 2 * STARTS.0 } else { STARTS.0 }, Vec::new());
    let start = |given: Vec<&[f64]>| {
        // An axis that is left 0, or that repeats the other, gives way to a random one.
        let mut view = Matrix::from_fn(axes, size, |i, j| given.get(i).map_or(0.0, |axis| axis[j]))?;
        orthonormalize(view.view_mut(), 0, draw)?;
        Ok((0..axes).flat_map(|i| view.row(i)).copied().collect())
    };
    chosen.into_iter().map(start).collect()
}
