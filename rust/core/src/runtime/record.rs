//! A record of how a call's time falls into tasks and the serial stretches between them.
//!
//! While a thread records, it cuts its work as usual but runs every task itself. The times are those of that thread
//! alone, so they tell what to expect of cores that the machine does not have, or that are busy.

use std::cell::RefCell;

/// What ends a stretch of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// A job begins, which this many threads would share.
    Fork(usize),
    /// A task has its result, and begins to merge it.
    Mapped,
    /// A task ends.
    Task,
    /// The job ends, or the record does.
    Join,
}

struct Record {
    laps: Vec<(Event, f64)>,
    last: f64,
}

thread_local! {
    static RECORD: RefCell<Option<Record>> = const { RefCell::new(None) };
}

/// The events of `work` on this thread, each with the seconds since the one before.
pub fn of<R>(work: impl FnOnce() -> R) -> (R, Vec<(Event, f64)>) {
    let outer = RECORD.replace(Some(Record { laps: Vec::new(), last: seconds() }));
    let result = work();
    note(Event::Join);
    (result, RECORD.replace(outer).map(|record| record.laps).unwrap_or_default())
}

/// Notes the `event`, and tells whether this thread records.
pub(super) fn note(event: Event) -> bool {
    RECORD.with_borrow_mut(|record| {
        let Some(Record { laps, last }) = record else { return false };
        let now = seconds();
        laps.push((event, now - std::mem::replace(last, now)));
        true
    })
}

/// The processor time of this thread.
#[cfg(unix)]
fn seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// The time of day, for other systems count a thread's time too coarsely.
#[cfg(not(unix))]
fn seconds() -> f64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0.0, |time| time.as_secs_f64())
}
