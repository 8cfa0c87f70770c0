//! Tries an iteration on a small part of a long table, to learn of a flat spectrum before passes are spent on it.
//!
//! The outcome chooses the route, and no number of the result comes from it.

use super::Data;
use super::rows::RowOperator;
use super::solve::Request;
use crate::kernel::data::table::Table;
use crate::linalg::eigen::choice::{self, Plan};
use crate::linalg::eigen::iterative::forecast::Stopped;
use crate::model::{Options, Standardization};
use crate::moments::{Extent, Precision, Weighting};
use crate::{Error, Result};

/// The part is square, and the table at least this many times as long.
const LONG: usize = 8;

/// `plan`, without the iterations that the start of `table` shows to be too slow.
pub(super) fn revise(table: Table, weighting: Weighting, options: &Options, wide: bool, plan: Plan) -> Result<Plan> {
    let ((rows, cols), count) = (table.shape(), options.keep.count().unwrap_or(1));
    let size = rows.min(cols);
    let Some(fallback) = plan.on_rows.filter(|_| rows.max(cols) >= LONG * size) else { return Ok(plan) };
    let part = table.rows(0..size).cols(0..size);
    let Some(fallback) = choice::trial_fallback(fallback, [table, part].map(|table| table.costs(wide)), size, count)
    else {
        return Ok(plan);
    };
    let scale = options.scale.with(options.scale.given().map_or(&[], |scale| &scale[..size.min(scale.len())]));
    let (options, weighting) = (&Options { scale, ..*options }, weighting.rows(0..size));
    let attempt = || {
        let scaling = &Standardization::new(&part.moments(weighting, Extent::Diagonal, Precision::Double)?, options)?;
        let rows = part.standardized(scaling, weighting, wide);
        let rows = RowOperator { rows: &*rows, scaling, wide: wide.then_some((size, weighting)) };
        Request { options, plan, scaling, rows: None }.iterate(&rows, fallback)
    };
    match attempt() {
        Ok(Err(stopped @ (Stopped::ForIteration | Stopped::ForDirect))) => Ok(plan.after(stopped)),
        Err(Error::Interrupted) => Err(Error::Interrupted),
        // What is wrong with the part either is not so for the table, or will be reported for that.
        _ => Ok(plan),
    }
}
