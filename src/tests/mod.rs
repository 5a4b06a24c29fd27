//! Tests that need no Python, so that they also run on other processors under emulation.

mod exactness;
pub(crate) mod oracle;
