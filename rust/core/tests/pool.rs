//! Jobs within jobs, and the record of their tasks.

use std::sync::atomic::{AtomicUsize, Ordering};

use karhunen_core::runtime::pool;
use karhunen_core::runtime::record::{self, Event};

const THREADS: usize = 8;
const LONG: f64 = 1e9;

#[test]
fn the_tasks_of_a_job_share_its_spare_threads() {
    pool::set_threads(THREADS);
    for (tasks, each) in [(2, 4), (3, 2), (20, 1)] {
        let total = AtomicUsize::new(0);
        let task = |_| {
            pool::for_all(0..100, LONG, |i| _ = total.fetch_add(i, Ordering::Relaxed));
            assert_eq!(pool::available(), each);
            Ok(())
        };
        pool::for_each(0..tasks, LONG, task).unwrap();
        assert_eq!((total.into_inner(), pool::available()), (tasks * 4950, THREADS));
    }
}

#[test]
fn a_record_lists_every_task_within_its_job() {
    pool::set_threads(THREADS);
    let inner = |_| pool::for_each(0..2, LONG, |_| Ok(()));
    let (outcome, laps) = record::of(|| pool::reduce(0..2, LONG, inner, |(), ()| Ok(())));
    outcome.unwrap();
    let task = [Event::Fork(2), Event::Task, Event::Task, Event::Join, Event::Mapped, Event::Task];
    let expected = [&[Event::Fork(2)], &task[..], &task, &[Event::Join; 2]].concat();
    assert_eq!(Vec::from_iter(laps.iter().map(|lap| lap.0)), expected);
}

#[test]
fn short_jobs_from_several_callers_run_each_task_once() {
    pool::set_threads(THREADS);
    let caller = || {
        for round in 0..2000 {
            let mut counts = [0; 5];
            pool::for_all(counts.iter_mut(), LONG, |count| *count += 1);
            assert_eq!(counts, [1; 5]);
            // Now and then the next job comes just as the workers stop lingering.
            if round % 50 == 0 {
                std::thread::sleep(std::time::Duration::from_micros(round / 5));
            }
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(caller)));
}
