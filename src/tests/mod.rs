//! Tests that need no Python, so that they also run on other processors under emulation.

mod bounds;
mod exactness;
mod kernels;
mod memory;
mod oracle;
mod ranking;
mod referee;
mod refine;
mod rules;
mod tools;
mod views;
mod workers;
