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
use crate::runtime::cost::CELL_NANOS;
use crate::runtime::partition::{self, TASKS_PER_THREAD};
use crate::runtime::pool::{self, lock};

/// Such a fit takes about as long as this many plain ones in lanes.
const PASSES: f64 = 4.0;
/// The most problems whose layouts are held at a time.
const WAVE: usize = 4096;

/// Fits those of the ascending problems `indices` that it can, and adds them to `found`.
///
/// The rows of `fits` for the others may be overwritten.
pub fn fit(
    problems: &dyn Problems,
    indices: &[usize],
    options: &Options,
    mut fits: Fits,
    found: &Mutex<Vec<WithGaps>>,
) -> Result<()> {
    let (sizes, cols) = (problems.sizes(), problems.cols());
    let suits = |&index: &usize| cols <= MOST_COLUMNS && (1..=longest(cols)).contains(&sizes.range(index).len());
    for wave in Vec::from_iter(indices.iter().copied().filter(suits)).chunks(WAVE) {
        let rows: usize = wave.iter().map(|&index| sizes.range(index).len()).sum();
        let (tasks, nanos) = (wave.chunks(wave.len().div_ceil(batch::TASKS)), (rows * cols) as f64 * CELL_NANOS);
        let all = partition::map_blocks(tasks, nanos, |task| layouts(problems, task, options))?;
        let mut layouts = Vec::from_iter(all.into_iter().flatten());
        dispatch!(simd => fit_with(simd, problems, &mut layouts, options, fits.reborrow(), found))?;
    }
    Ok(())
}

#[inline(never)]
fn fit_with<S: Simd>(
    simd: S,
    problems: &dyn Problems,
    layouts: &mut [(usize, Layout)],
    options: &Options,
    mut fits: Fits,
    found: &Mutex<Vec<WithGaps>>,
) -> Result<()> {
    let (sizes, cols, kept, mut next) = (problems.sizes(), problems.cols(), fits.kept(), 0);
    let nanos = PASSES * batch::nanos(layouts.len(), layouts.iter().map(|x| sizes.range(x.0).len()).sum(), cols);
    // The longer a task, the more of its problems share a pattern.
    let size = layouts.len().div_ceil(TASKS_PER_THREAD * pool::share(nanos)).max(1).next_multiple_of(MAX_PACK);
    let tasks = layouts.chunks_mut(size).map(|task| {
        let first = std::mem::replace(&mut next, task[task.len() - 1].0 + 1);
        (task, first, fits.take(next - first))
    });
    let workspace = || Ok((BatchWorkspace::new(simd, cols, kept, options), <[Scratch; MAX_PACK]>::default()));
    pool::for_each_with(tasks, nanos, workspace, |(workspace, scratches), (layouts, first, mut fits)| {
        let mut buffers = Vec::new();
        layouts.sort_by(|(_, a), (_, b)| (&a.pattern, &a.order).cmp(&(&b.pattern, &b.order)));
        for round in layouts.chunk_by(|a, b| a.1.pattern == b.1.pattern).flat_map(|alike| alike.chunks(Pack::<S>::LEN))
        {
            pool::checkpoint()?;
            let mut levels = Vec::from_iter(round[0].1.levels.iter().map(|_| LaneProblems::new()));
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

/// The layouts of those problems that have one, and enough columns for the components.
fn layouts(problems: &dyn Problems, indices: &[usize], options: &Options) -> Result<Vec<(usize, Layout)>> {
    let (mut layouts, mut scratch, mut last) = (Vec::new(), Scratch::default(), None);
    for &index in indices {
        let Ok(problem) = problems.get(index, &mut scratch) else { continue };
        let layout = Layout::of(Panel::pack_all(&mut last, problem.table)?, problem.weights)?;
        layouts.extend(layout.filter(|x| options.keep.count() <= Some(x.order.len())).map(|x| (index, x)));
    }
    Ok(layouts)
}
