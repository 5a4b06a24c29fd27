//! Which threads get which problems, and which of several errors is reported.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::tools::config;
use crate::base::{Error, Result};
use crate::exec::{CheckMode, Executor, RuntimeConfig, Threads};

const HUGE: usize = 1 << 30;

fn with_threads<T>(count: usize, check: CheckMode, work: impl FnOnce(&Executor) -> T) -> T {
    let threads = || Threads::new(count.try_into().ok());
    work(&Executor::new(RuntimeConfig { check, ..config() }, &threads, None))
}

#[test]
fn only_problems_that_would_leave_threads_idle_run_on_all_threads() {
    let threads_of = |work: &[usize], count| {
        with_threads(count, CheckMode::Simulate, |exec| {
            exec.solve_each(work, |_, exec| Ok(exec.threads().count))
        })
        .unwrap()
    };
    assert!(threads_of(&[], 2).is_empty());
    assert_eq!(threads_of(&[5], 2), [2]);
    assert_eq!(threads_of(&[HUGE; 16], 2), [1; 16]);
    assert_eq!(threads_of(&[HUGE; 3], 2), [2, 1, 1]);
    assert_eq!(threads_of(&[HUGE; 3], 16), [16; 3]);
    assert_eq!(threads_of(&[1000; 3], 16), [1; 3]);
    assert_eq!(threads_of(&[1000, HUGE, 1000], 2), [1, 2, 1]);
}

#[test]
fn the_first_problem_that_fails_is_reported_though_larger_ones_run_earlier() {
    let solve = |center, _: &Executor| if center == 0 { Ok(()) } else { Err(Error::ZeroCenter { center }) };
    let outcome = with_threads(2, CheckMode::Off, |exec| exec.solve_each(&[1, 2, 3, HUGE], solve));
    assert!(matches!(outcome, Err(Error::ZeroCenter { center: 1 })));
}

#[test]
fn the_first_task_that_fails_is_reported_though_a_later_one_ends_sooner() {
    let (has_failed, began) = (AtomicBool::new(false), Instant::now());
    let fail = |center| -> Result<()> {
        if center == 0 {
            // On one core, the other task never runs.
            while !has_failed.load(Relaxed) && began.elapsed() < Duration::from_secs(1) {
                std::thread::yield_now();
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        has_failed.store(true, Relaxed);
        Err(Error::ZeroCenter { center })
    };
    let outcome = with_threads(2, CheckMode::Off, |exec| exec.par_for_each(HUGE, 0..2, fail));
    assert!(matches!(outcome, Err(Error::ZeroCenter { center: 0 })));
}
