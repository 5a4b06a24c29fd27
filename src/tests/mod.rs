//! Tests that need no Python, so that they also run on other processors under emulation.

pub(crate) mod bounds;
mod exactness;
mod memory;
pub(crate) mod oracle;
mod referee;
mod rules;
pub(crate) mod tools;
