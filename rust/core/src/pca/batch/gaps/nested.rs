//! Shares out the problems whose gaps are nested. Those of one pattern are fitted together, one in each lane.

use std::sync::Mutex;

use super::WithGaps;
use super::layout::{Layout, MOST_COLUMNS};
use crate::Result;
use crate::kernel::gemm::pack::Panel;
use crate::kernel::simd::lanes::{MAX_PACK, Pack};
use crate::kernel::simd::{Simd, dispatch};
use crate::model::Options;
use crate::pca::batch::rounds::longest;
use crate::pca::batch::scatter::LaneProblems;
use crate::pca::batch::workspace::BatchWorkspace;
use crate::pca::batch::{self, Fits, Problems, Scratch};
use crate::runtime::pool::{self, lock};

/// Such a fit takes about as long as this many plain ones in lanes.
const PASSES: f64 = 4.0;
/// The most problems whose layouts a thread holds at a time.
const MOST_IN_TASK: usize = 1024;

/// Fits those of the ascending problems `indices` that it can, and adds them to `found`.
///
/// The rows of `fits` for the others may be overwritten.
pub fn fit(
    problems: &dyn Problems,
    indices: &[usize],
    options: &Options,
    fits: Fits,
    found: &Mutex<Vec<WithGaps>>,
) -> Result<()> {
    if problems.cols() > MOST_COLUMNS || indices.is_empty() {
        return Ok(());
    }
    dispatch!(simd => fit_with(simd, problems, indices, options, fits, found))
}

#[inline(never)]
fn fit_with<S: Simd>(
    simd: S,
    problems: &dyn Problems,
    indices: &[usize],
    options: &Options,
    mut fits: Fits,
    found: &Mutex<Vec<WithGaps>>,
) -> Result<()> {
    let (sizes, cols, kept, mut next) = (problems.sizes(), problems.cols(), fits.kept(), 0);
    let nanos = PASSES * batch::nanos(indices.len(), indices.iter().map(|&i| sizes.range(i).len()).sum(), cols);
    let tasks = indices.chunks(batch::task_size(indices.len(), nanos).min(MOST_IN_TASK)).map(|task| {
        let first = std::mem::replace(&mut next, task[task.len() - 1] + 1);
        (task, first, fits.take(next - first))
    });
    let workspace = || Ok((BatchWorkspace::new(simd, cols, kept, options), <[Scratch; MAX_PACK]>::default()));
    pool::for_each_with(tasks, nanos, workspace, |(workspace, scratches), (task, first, mut fits)| {
        let (mut layouts, mut buffers) = (layouts(problems, task, options, &mut scratches[0])?, Vec::new());
        layouts.sort_by(|a, b| a.1.pattern.cmp(&b.1.pattern));
        for round in layouts.chunk_by(|a, b| a.1.pattern == b.1.pattern).flat_map(|alike| alike.chunks(Pack::<S>::LEN))
        {
            pool::checkpoint()?;
            let mut levels = Vec::from_iter(round[0].1.tallies.iter().map(|_| LaneProblems::new()));
            buffers.resize(buffers.len().max(round.len() * levels.len()), Vec::new());
            let mut free = buffers.iter_mut();
            for ((index, layout), scratch) in round.iter().zip(&mut *scratches) {
                let problem = problems.get(*index, scratch)?;
                for (level, (in_lanes, buffer)) in levels.iter_mut().zip(&mut free).enumerate() {
                    in_lanes.slots.push(index - first);
                    in_lanes.push(layout.rows_of(level, problem, buffer));
                }
            }
            let models = workspace.fit_nested(&mut levels, &Vec::from_iter(round.iter().map(|x| &x.1)), &mut fits)?;
            let fitted = round.iter().zip(models).filter_map(|((index, _), model)| Some((*index, model?)));
            lock(found).extend(fitted.map(|(index, gap_model)| WithGaps {
                index,
                dimensions: gap_model.rank,
                gap_model,
            }));
        }
        Ok(())
    })
}

/// The layouts of those problems that have one, and suit lanes.
fn layouts(
    problems: &dyn Problems,
    indices: &[usize],
    options: &Options,
    scratch: &mut Scratch,
) -> Result<Vec<(usize, Layout)>> {
    let (sizes, most, mut layouts, mut last) = (problems.sizes(), longest(problems.cols()), Vec::new(), None);
    for &index in indices.iter().filter(|&&index| (1..=most).contains(&sizes.range(index).len())) {
        let Ok(problem) = problems.get(index, scratch) else { continue };
        let cells = Panel::pack_all(&mut last, problem.table)?;
        let has_columns =
            |layout: &Layout| options.keep.count() <= Some(layout.pattern.width(layout.tallies.len() - 1));
        layouts.extend(Layout::of(cells, problem.weights)?.filter(has_columns).map(|layout| (index, layout)));
    }
    Ok(layouts)
}
