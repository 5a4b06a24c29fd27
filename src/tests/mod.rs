//! Tests that need no Python, so that they also run on other processors under emulation.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod amx;
mod bounds;
mod exactness;
mod kernels;
mod memory;
mod oracle;
mod ranking;
mod referee;
mod refine;
mod rules;
mod scheduling;
mod table;
mod tools;
mod views;
mod wide;
mod workers;

/// Whether to run the long search, as CI does, and not only the quick suite's share of the cases.
fn long_search() -> bool {
    std::env::var_os("BRISKMEANS_TEST_SEEDS").is_some_and(|seeds| !seeds.is_empty())
}
