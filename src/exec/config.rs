//! The switches that tests and benchmarks set through the environment. None of them changes a result.

use crate::base::{Error, Result};
use crate::kernel::Cpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CheckMode {
    Off,
    /// After every pass, compare each label and bound with the referee's distances.
    Audit,
    /// Use no filter at all.
    Referee,
    /// Run all threads' tasks on one, and [model](super::simulation) the time that they would have taken.
    Simulate,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RuntimeConfig {
    pub cpu: Cpu,
    pub check: CheckMode,
    /// The name of the codec that the search is pinned to, if any.
    pub codec: Option<&'static str>,
}

impl RuntimeConfig {
    /// `codecs` are the names that `BRISKMEANS_CODEC` may have.
    pub fn from_environment(codecs: impl Iterator<Item = &'static str> + Clone) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let check = match variable("BRISKMEANS_CHECK").as_deref() {
            None => CheckMode::Off,
            Some("audit") => CheckMode::Audit,
            Some("referee") => CheckMode::Referee,
            Some("simulate") => CheckMode::Simulate,
            Some(other) => {
                let message = format!(
                    "BRISKMEANS_CHECK must be \"audit\", \"referee\" or \"simulate\", not {other:?}."
                );
                return Err(Error::InvalidOption(message));
            }
        };
        let find_codec = |wanted: String| {
            codecs.clone().find(|&name| name == wanted).ok_or_else(|| {
                let names = Vec::from_iter(codecs);
                Error::InvalidOption(format!("BRISKMEANS_CODEC must be one of {names:?}, not {wanted:?}."))
            })
        };
        let codec = variable("BRISKMEANS_CODEC").map(find_codec).transpose()?;
        Ok(Self { cpu: Cpu::best(variable("BRISKMEANS_SIMD").as_deref())?, check, codec })
    }
}
