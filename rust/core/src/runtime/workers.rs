//! The threads that help a caller, and how work reaches them.
//!
//! A sleeping thread takes tens of microseconds to wake, which is longer than many jobs. So a worker that has finished
//! lingers for a moment, and watches a mailbox of its own. Nothing here takes a lock, for a fork could leave one held.

use std::ptr::{dangling_mut, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::memory;

/// How long a worker lingers. It outlasts most serial steps between two jobs of a call.
const LINGER: Duration = Duration::from_micros(200);
/// A thread waits by spinning, from the first of these rounds on by yielding, and from the second by sleeping.
const WAITING_ROUNDS: (u64, u64) = (200, 2000);
/// What must be free for each worker to start: its stack of 2 MB, and its thread-local data, without which it aborts.
const WORKER_BYTES: f64 = 4e6;

/// Offers `work` to this many `helpers` from a pool of `size`, runs `own`, and waits for those that have begun.
///
/// It calls `meanwhile` now and then if that takes long. A panic in any of the three ends the process.
pub fn share(helpers: usize, size: usize, work: &(dyn Fn() + Sync), own: impl FnOnce(), meanwhile: impl Fn()) {
    let Some(workers) = (helpers > 0).then(|| Workers::get(size.max(helpers))).flatten() else { return own() };
    // SAFETY: only the lifetime changes, and the gate keeps workers from the closure once this function returns.
    let work = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
    let (offer, no_unwinding) = (Arc::new(Offer { gate: AtomicUsize::new(0), work }), Abort);
    let lingering = workers.mailboxes.iter().filter(|mailbox| mailbox.deliver(&offer)).take(helpers).count();
    for _ in lingering..helpers {
        let offer = offer.clone();
        workers.queued.fetch_add(1, Ordering::Relaxed);
        workers.pool.spawn(move || workers.serve(offer));
    }
    own();
    offer.gate.fetch_or(CLOSED, Ordering::Relaxed);
    for round in (0..).take_while(|_| offer.gate.load(Ordering::Acquire) != CLOSED) {
        if round < WAITING_ROUNDS.1 {
            pause(round);
        } else {
            meanwhile();
            std::thread::sleep(Duration::from_micros(50));
        }
    }
    std::mem::forget(no_unwinding);
}

/// Ends the process when dropped, for unwinding would free what workers still use.
struct Abort;

impl Drop for Abort {
    fn drop(&mut self) {
        std::process::abort();
    }
}

fn pause(round: u64) {
    if round < WAITING_ROUNDS.0 { std::hint::spin_loop() } else { std::thread::yield_now() }
}

/// Work that is open to workers until its caller closes the gate.
struct Offer {
    /// The number of workers inside, plus [`CLOSED`] once no more may enter.
    gate: AtomicUsize,
    /// It is alive only for a worker that is inside.
    work: *const (dyn Fn() + Sync),
}

const CLOSED: usize = 1 << (usize::BITS - 1);

// SAFETY: the closure behind the pointer is `Sync`.
unsafe impl Send for Offer {}
// SAFETY: as above.
unsafe impl Sync for Offer {}

/// Null while its worker is busy or asleep, [`EMPTY`] while it lingers, and then an offer from `Arc::into_raw`.
///
/// Each has cache lines of its own, for its worker reads it without a break.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox(AtomicPtr<Offer>);

const EMPTY: *mut Offer = dangling_mut();

impl Mailbox {
    /// Whether the worker lingers, and so now has the offer.
    fn deliver(&self, offer: &Arc<Offer>) -> bool {
        if self.0.load(Ordering::Relaxed) != EMPTY {
            return false;
        }
        let own = Arc::into_raw(offer.clone()).cast_mut();
        let is_taken = self.0.compare_exchange(EMPTY, own, Ordering::Release, Ordering::Relaxed).is_ok();
        if !is_taken {
            // SAFETY: nobody else has seen this reference.
            drop(unsafe { Arc::from_raw(own) });
        }
        is_taken
    }

    /// Lingers for an offer, unless some are `queued`, and closes the mailbox.
    fn receive(&self, queued: &AtomicUsize) -> Option<Arc<Offer>> {
        let end = Instant::now() + LINGER;
        let goes_on =
            |&round: &u64| queued.load(Ordering::Relaxed) == 0 && (round < WAITING_ROUNDS.0 || Instant::now() < end);
        (0..).take_while(|round| self.0.load(Ordering::Relaxed) == EMPTY && goes_on(round)).for_each(pause);
        let found = self.0.swap(null_mut(), Ordering::Acquire);
        // SAFETY: the mailbox was open, so anything else in it is a reference that `deliver` gave up.
        (found != EMPTY).then(|| unsafe { Arc::from_raw(found) })
    }
}

struct Workers {
    process: u32,
    pool: ThreadPool,
    mailboxes: Vec<Mailbox>,
    /// The offers that wait in the pool's queue. They would pile up behind a worker that kept getting mail.
    queued: AtomicUsize,
}

impl Workers {
    /// The pool, built on first use, again in the child of a fork, and again to grow. `None` if no thread can start.
    ///
    /// Old pools are leaked: after a fork their threads are gone.
    fn get(size: usize) -> Option<&'static Self> {
        static CURRENT: AtomicPtr<Workers> = AtomicPtr::new(null_mut());
        let (process, current) = (std::process::id(), CURRENT.load(Ordering::Acquire));
        // SAFETY: the pointer is null or comes from a box that is never freed.
        if let Some(workers) = unsafe { current.as_ref() }
            && workers.process == process
            && workers.mailboxes.len() >= size
        {
            return Some(workers);
        }
        if !memory::is_available(size as f64 * WORKER_BYTES) {
            return None;
        }
        let pool = ThreadPoolBuilder::new().num_threads(size).thread_name(|i| format!("karhunen-{i}")).build().ok()?;
        let mailboxes = (0..size).map(|_| Mailbox::default()).collect();
        let entry = Box::into_raw(Box::new(Self { process, pool, mailboxes, queued: AtomicUsize::new(0) }));
        if CURRENT.compare_exchange(current, entry, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: another caller published its pool first, so this box was never shared.
            drop(unsafe { Box::from_raw(entry) });
        }
        Self::get(size)
    }

    /// Takes up the `first` offer on a worker's thread, and then any that follow closely.
    fn serve(&self, first: Arc<Offer>) {
        let mailbox = &self.mailboxes[self.pool.current_thread_index().expect("the pool runs this")];
        self.queued.fetch_sub(1, Ordering::Relaxed);
        for offer in std::iter::once(first).chain(std::iter::from_fn(|| mailbox.receive(&self.queued))) {
            let enter = |gate| (gate & CLOSED == 0).then_some(gate + 1);
            let is_inside = offer.gate.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_ok();
            if is_inside {
                // SAFETY: this worker is inside the gate, so the caller waits and `work` is alive.
                (unsafe { &*offer.work })();
            }
            // The mailbox opens before the caller is let go, so that its next job finds this worker.
            mailbox.0.store(EMPTY, Ordering::Relaxed);
            if is_inside {
                offer.gate.fetch_sub(1, Ordering::Release);
            }
        }
    }
}
