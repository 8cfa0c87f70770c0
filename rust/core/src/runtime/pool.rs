//! Parallel loops, and stopping them on Ctrl-C.
//!
//! A *job* is one parallel loop, and a *task* is one of its items. The calling thread takes tasks too, and never waits
//! for a worker that has not begun. So a worker that is slow to wake, or whose core a BLAS thread still spins on, costs
//! nothing. If a job has fewer tasks than there are threads, the loops inside its tasks share out the others.
//!
//! Every lock here belongs to one job, so the child of a fork never meets a lock that another thread was holding.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::cost::TASK_NANOS;
use super::record::{self, Event};
use super::workers;
use crate::{Error, Result};

/// The most threads that may be asked for.
pub const MAX_THREADS: usize = 1024;
/// How often the calling thread asks whether to stop.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A shorter job does not look for Ctrl-C between its tasks, for it ends before anyone could notice.
const POLLED_NANOS: f64 = 200e3;

static THREADS: AtomicUsize = AtomicUsize::new(0);
static INTERRUPT: OnceLock<fn() -> bool> = OnceLock::new();

thread_local! {
    /// The innermost job that this thread works on, and whether the thread is one of the pool's workers.
    static CURRENT: RefCell<Option<(Arc<Job>, bool)>> = const { RefCell::new(None) };
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Sets the number of threads, the caller's included.
pub fn set_threads(count: usize) {
    THREADS.store(count.clamp(1, MAX_THREADS), Ordering::Relaxed);
}

/// The number of threads: as set, or else the cores that the process may use.
pub fn threads() -> usize {
    if THREADS.load(Ordering::Relaxed) == 0 {
        set_threads(std::thread::available_parallelism().map_or(1, usize::from));
    }
    THREADS.load(Ordering::Relaxed)
}

/// Installs the hook that long calls poll, on the calling thread. When it returns true they end as interrupted.
pub fn on_interrupt(hook: fn() -> bool) {
    INTERRUPT.get_or_init(|| hook);
}

/// Fails once the user has asked to stop. Any loop that can run long calls it, on whatever thread.
pub fn checkpoint() -> Result<()> {
    let state = |(job, is_worker): &(Arc<Job>, bool)| (job.stopped.load(Ordering::Relaxed), *is_worker);
    let (stopped, is_worker) = CURRENT.with_borrow(|current| current.as_ref().map(state)).unwrap_or_default();
    if stopped || (!is_worker && asked_to_stop()) {
        CURRENT.with_borrow(|current| current.iter().for_each(|(job, _)| job.stopped.store(true, Ordering::Relaxed)));
        return Err(Error::Interrupted);
    }
    Ok(())
}

fn asked_to_stop() -> bool {
    let now = Instant::now();
    if LAST_POLL.get().is_some_and(|last| now - last < POLL_INTERVAL) {
        return false;
    }
    LAST_POLL.set(Some(now));
    INTERRUPT.get().is_some_and(|hook| hook())
}

/// How many threads would share a job of `nanos` on one core.
pub fn share(nanos: f64) -> usize {
    let useful = (nanos / TASK_NANOS) as usize;
    if useful < 2 { 1 } else { useful.min(available()) }
}

/// The threads that a job may use if it starts here: all of them, or within a task that task's share.
pub fn available() -> usize {
    CURRENT.with_borrow(|current| current.as_ref().map_or_else(threads, |(job, _)| job.threads_each))
}

/// The `nanos` to pass to [`for_each`] for a few large `parts`, each of which has parallel loops of its own.
///
/// If parts and threads divide evenly, each part stays with its threads and in their caches. If not, many threads could
/// be idle. The result is then 0, so that the parts run one after another and all threads share each.
pub fn if_even(parts: usize, nanos: f64) -> f64 {
    let threads = available();
    if parts.is_multiple_of(threads) || 8 * (threads % parts.max(1)) < threads { nanos } else { 0.0 }
}

/// Runs `task` on every item. `nanos` estimates the time of them all on one core.
///
/// If tasks fail, the error is that of the earliest item.
pub fn for_each<I>(items: I, nanos: f64, task: impl Fn(I::Item) -> Result<()> + Sync) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    for_each_with(items, nanos, || Ok(()), |(), item| task(item))
}

/// As [`for_each`], with a workspace for each thread.
pub fn for_each_with<I, W>(
    items: I,
    nanos: f64,
    workspace: impl Fn() -> Result<W> + Sync,
    task: impl Fn(&mut W, I::Item) -> Result<()> + Sync,
) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    let threads = share(nanos).min(items.len());
    let step = |space: &mut Option<W>, item| {
        if nanos > POLLED_NANOS {
            checkpoint()?;
        }
        let space = match space {
            Some(space) => space,
            None => space.insert(workspace()?),
        };
        task(space, item)
    };
    if threads < 2 {
        let mut space = None;
        return { items }.try_for_each(|item| step(&mut space, item));
    }
    let queue = Mutex::new((items.enumerate(), None::<(usize, Error)>));
    let next = || {
        let (items, failure) = &mut *lock(&queue);
        if failure.is_some() { None } else { items.next() }
    };
    run(threads, true, &|| {
        let mut space = None;
        while let Some((index, item)) = next() {
            if let Err(error) = step(&mut space, item) {
                let failure = &mut lock(&queue).1;
                if failure.as_ref().is_none_or(|(first, _)| index < *first) {
                    *failure = Some((index, error));
                }
            }
            record::note(Event::Task);
        }
    })?;
    let failure = lock(&queue).1.take();
    failure.map_or(Ok(()), |(_, error)| Err(error))
}

/// As [`for_each`], for a short job that must not be left half done. It cannot fail, and does not look for Ctrl-C.
#[inline]
pub fn for_all<I>(items: I, nanos: f64, task: impl Fn(I::Item) + Sync)
where
    I: ExactSizeIterator + Send,
{
    let threads = share(nanos).min(items.len());
    if threads < 2 {
        return items.for_each(task);
    }
    let queue = Mutex::new(items);
    let next = || lock(&queue).next();
    // If the job around this one has been stopped, that one reports it.
    let _ = run(threads, false, &|| {
        while let Some(item) = next() {
            task(item);
            record::note(Event::Task);
        }
    });
}

/// Maps every item and merges the results in the items' order, whichever thread made them. There must be an item.
pub fn reduce<I, R>(
    mut items: I,
    nanos: f64,
    map: impl Fn(I::Item) -> Result<R> + Sync,
    merge: impl Fn(&mut R, R) -> Result<()> + Sync,
) -> Result<R>
where
    I: ExactSizeIterator + Send,
    R: Send,
{
    if items.len() == 1 {
        return map(items.next().expect("one item"));
    }
    let (state, is_shared) = (Mutex::new((None::<R>, 0, BTreeMap::new())), share(nanos) > 1);
    for_each(items.enumerate(), nanos, |(index, item)| {
        let result = map(item)?;
        if is_shared {
            record::note(Event::Mapped);
        }
        let (total, due, early) = &mut *lock(&state);
        early.insert(index, result);
        while let Some(result) = early.remove(due) {
            *due += 1;
            match total {
                Some(total) => merge(total, result)?,
                None => *total = Some(result),
            }
        }
        Ok(())
    })?;
    let total = lock(&state).0.take();
    Ok(total.expect("at least one item"))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on this thread, and on as many of `threads - 1` workers as arrive before it ends.
///
/// If it `polls`, it looks for Ctrl-C while it waits for them.
fn run(threads: usize, polls: bool, work: &(dyn Fn() + Sync)) -> Result<()> {
    let (stopped, is_worker) = CURRENT
        .with_borrow(|outer| outer.as_ref().map(|(job, worker)| (job.stopped.clone(), *worker)))
        .unwrap_or_default();
    let job = Arc::new(Job { stopped, threads_each: (available() / threads).max(1), panic: Mutex::new(None) });
    let helpers = if record::note(Event::Fork(threads)) { 0 } else { threads - 1 };
    let own = || {
        job.perform(work, is_worker);
        record::note(Event::Join);
    };
    let meanwhile = || job.perform(&|| drop(polls.then(checkpoint)), is_worker);
    workers::share(helpers, self::threads() - 1, &|| job.perform(work, true), own, meanwhile);
    if let Some(panic) = lock(&job.panic).take() {
        resume_unwind(panic);
    }
    if job.stopped.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}

/// What the threads of one job share.
struct Job {
    /// It is that of the job around this one, if there is any.
    stopped: Arc<AtomicBool>,
    /// The threads that each task may use.
    threads_each: usize,
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
}

impl Job {
    /// Runs `work` as part of this job. A panic is kept for the caller.
    fn perform(self: &Arc<Self>, work: &(dyn Fn() + Sync), worker: bool) {
        let outer = CURRENT.replace(Some((self.clone(), worker)));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            *lock(&self.panic) = Some(panic);
        }
        CURRENT.set(outer);
    }
}
