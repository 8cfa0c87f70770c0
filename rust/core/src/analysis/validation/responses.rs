//! Regressions of y on the first 0, 1, 2, ... scores. The scores are uncorrelated, so each adds a term to the last.

use super::{FoldErrors, blocks};
use crate::Result;
use crate::kernel::blas::level1;
use crate::kernel::data::matrix::{Matrix, View};
use crate::kernel::gemm::driver::product;
use crate::linalg::cholesky::inverse_factor;
use crate::model::{Model, Options, Standardization};
use crate::moments::{Moments, shifted};
use crate::pca::dense;
use crate::runtime::pool;

/// With k components, a response is its intercept plus the first k products of a slope and a score.
pub(super) struct Equation {
    intercepts: Vec<f64>,
    /// A row for each response.
    slopes: Matrix,
    /// The means of the whitened scores, and the lower triangle that then makes them uncorrelated, if they need it.
    decorrelation: Option<(Vec<f64>, Matrix)>,
}

impl Equation {
    /// The model of the first `cols` columns of `joint`, and the regression of the others on its whitened scores.
    pub fn of_moments(joint: &Moments, cols: usize, options: &Options) -> Result<(Model, Self)> {
        let products = Matrix::of(joint.products.view().rows(0..cols).cols(0..cols))?;
        let moments = Moments { columns: joint.columns[..cols].to_vec(), products, ..*joint };
        let (scaling, responses) = (Standardization::new(&moments, options)?, &joint.columns[cols..]);
        let covariances = Matrix::from_fn(responses.len(), cols, |r, j| {
            shifted(joint.products[(cols + r, j)] * scaling.inverse_scales[j], responses[r].exponent) / scaling.divisor
        })?;
        let model = dense::fit_moments(moments, options)?;
        // The slope on an uncorrelated score of unit variance is its covariance with the response.
        let slopes = Matrix::from_fn(responses.len(), model.eigenvalues.len(), |r, i| {
            level1::dot(covariances.row(r), model.components.row(i)) * model.score_unit(i, true)
        })?;
        let intercepts = responses.iter().map(|column| column.reference + column.remainder).collect();
        Ok((model, Self { intercepts, slopes, decorrelation: None }))
    }

    /// The regression of these `rows` of `y` on their `scores`, which are correlated if gaps were filled.
    pub fn of_scores(mut scores: Matrix, y: View, rows: &[usize]) -> Result<Self> {
        let mut targets = Matrix::picked(y, rows)?;
        let (means, intercepts) = (center(&mut scores), center(&mut targets));
        let (turn, _) = inverse_factor(&product(scores.view().t(), scores.view())?)?;
        let slopes = product(product(targets.view().t(), scores.view())?.view(), turn.view().t())?;
        Ok(Self { intercepts, slopes, decorrelation: Some((means, turn)) })
    }

    /// The errors in the rows `held` of `y`. `scores_of` gives the whitened scores of some rows.
    pub fn errors(
        &self,
        y: View,
        held: &[usize],
        scores_of: impl Fn(&[usize]) -> Result<Matrix>,
    ) -> Result<FoldErrors> {
        let (responses, most) = self.slopes.view().shape();
        let mut squares = vec![0.0; most + 1];
        for rows in blocks(held, most) {
            pool::checkpoint()?;
            let mut scores = scores_of(rows)?;
            if let Some((means, turn)) = &self.decorrelation {
                (0..rows.len()).for_each(|i| level1::add_multiple(scores.row_mut(i), -1.0, means));
                scores = product(scores.view(), turn.view().t())?;
            }
            let columns = Matrix::of(scores.view().t())?;
            for r in 0..responses {
                let mut residuals = Vec::from_iter(rows.iter().map(|&row| y.at(row, r) - self.intercepts[r]));
                squares[0] += level1::squared_norm(&residuals);
                for i in 0..most {
                    level1::add_multiple(&mut residuals, -self.slopes[(r, i)], columns.row(i));
                    squares[i + 1] += level1::squared_norm(&residuals);
                }
            }
        }
        Ok(FoldErrors::of(&squares, held.len() * responses, 0))
    }
}

/// Subtracts each column's mean, and returns those.
fn center(matrix: &mut Matrix) -> Vec<f64> {
    let (rows, mut means) = (matrix.rows(), vec![0.0; matrix.cols()]);
    (0..rows).for_each(|i| level1::add_multiple(&mut means, 1.0 / rows as f64, matrix.row(i)));
    (0..rows).for_each(|i| level1::add_multiple(matrix.row_mut(i), -1.0, &means));
    means
}
