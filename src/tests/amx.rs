//! AMX beside the rest of a process: other threads, signals, a fork, and another user of the tile registers.
//! Without AMX, the same calls run on the best other back end.
#![allow(unsafe_code)]

use std::arch::asm;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ndarray::s;

use super::tools::{Fitted, config, fit_source, noise};
use crate::api::kmeans::KMeans;
use crate::assign::{Algorithm, AssignOptions};
use crate::data::{Matrix, Rows};
use crate::exec::{CheckMode, Executor, RuntimeConfig, Threads};
use crate::metric::Metric;
use crate::source::{Location, PreparedData};

unsafe extern "C" {
    fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
    safe fn pthread_self() -> usize;
    fn pthread_kill(thread: usize, number: i32) -> i32;
    fn fork() -> i32;
    fn waitpid(process: i32, status: &mut i32, options: i32) -> i32;
    safe fn _exit(status: i32) -> !;
}
const SIGUSR1: i32 = 10;

/// A fit on two threads, which calls `interrupt` between batches of products.
fn fit(check: CheckMode, interrupt: &(dyn Fn() -> bool + Sync)) -> Fitted {
    let data = noise((600, 200), 1.0);
    let kmeans = KMeans::new(100).start(data.slice(s![..100, ..])).max_iter(3);
    let threads = || Threads::new(2.try_into().ok());
    let exec = &Executor::new(RuntimeConfig { check, ..config() }, &threads, Some(interrupt));
    let rows = Rows::new(Matrix::F64(data.view()), Metric::Euclidean, None);
    let options = AssignOptions { algorithm: Algorithm::Verlet, ..AssignOptions::default() };
    fit_source(
        &kmeans,
        &mut PreparedData::new(&rows, exec).unwrap().source(rows, Location::Memory, options, exec),
    )
    .unwrap()
}

#[test]
fn signals_other_fits_and_a_fork_change_nothing() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn handle(_: i32) {
        HANDLED.fetch_add(1, Relaxed);
    }
    let expected = fit(CheckMode::Referee, &|| false);
    let (this_thread, is_done) = (pthread_self(), AtomicBool::new(false));
    // SAFETY: the handler only adds to an atomic.
    unsafe { signal(SIGUSR1, handle) };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                // SAFETY: the thread outlives this scope.
                unsafe { pthread_kill(this_thread, SIGUSR1) };
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        let other = scope.spawn(|| fit(CheckMode::Off, &|| false));
        let mut fits = Vec::new();
        while HANDLED.load(Relaxed) < 10 || fits.is_empty() {
            fits.push(fit(CheckMode::Off, &|| false));
        }
        is_done.store(true, Relaxed);
        fits.extend(other.join().ok());
        assert!(fits.len() > 1 && fits.iter().all(|fit| *fit == expected));
    });
    // SAFETY: the child only fits, which takes no lock that another thread could hold, and then exits.
    let child = unsafe { fork() };
    if child == 0 {
        _exit(i32::from(
            !std::panic::catch_unwind(|| fit(CheckMode::Off, &|| false)).is_ok_and(|fit| fit == expected),
        ));
    }
    let mut status = -1;
    // SAFETY: it writes only `status`.
    assert_eq!((unsafe { waitpid(child, &mut status, 0) }, status), (child, 0));
}

/// Another library configures one small tile on the caller's thread: before a fit, and again whenever the fit
/// asks whether to stop, as a Python signal handler could.
#[test]
fn another_user_of_the_tile_registers_keeps_its_configuration() {
    // This fit also gets the process the system's permission.
    let expected = fit(CheckMode::Off, &|| false);
    let mut theirs = [0_u8; 64];
    (theirs[0], theirs[16], theirs[48]) = (1, 8, 2);
    let has_amx = config().cpu.name() == "amx";
    let configure = || {
        if has_amx {
            // SAFETY: the processor has AMX, and the configuration is valid.
            unsafe { asm!("ldtilecfg [{}]", in(reg) &theirs) };
        }
        false
    };
    let current = || {
        let mut current = [0_u8; 64];
        // SAFETY: the processor has AMX, and the instruction writes these 64 bytes.
        unsafe { asm!("sttilecfg [{}]", in(reg) &mut current) };
        current
    };
    assert!(!has_amx || current() == [0; 64], "a fit releases the registers");
    configure();
    assert!(fit(CheckMode::Off, &configure) == expected && expected == fit(CheckMode::Referee, &|| false));
    assert!(!has_amx || current() == theirs);
}
