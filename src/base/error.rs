//! The crate's one error type, and the short checks that return it.

use std::io;
use std::path::PathBuf;

/// The result of a fallible call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call was refused, or did not finish.
///
/// Several messages follow scikit-learn's, because users filter on them.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("Input X contains {} at row {row}, column {column}.", non_finite_name(*value))]
    NotFinite { row: usize, column: usize, value: f64 },

    #[error("X is empty: it has {n_samples} sample(s) and {n_features} feature(s).")]
    Empty { n_samples: usize, n_features: usize },

    #[error("There are {count} {what}, and the limit is {limit}.")]
    PastLimit { what: &'static str, count: usize, limit: usize },

    #[error("n_samples={n_samples} should be >= n_clusters={n_clusters}.")]
    TooFewSamples { n_samples: usize, n_clusters: usize },

    #[error("There are {found} {what}, but {expected} are expected.")]
    Shape { what: &'static str, found: usize, expected: usize },

    #[error("sample_weight must be finite and not negative, but row {row} has the weight {weight}.")]
    InvalidWeight { row: usize, weight: f64 },

    #[error("Sample weights must contain at least one non-zero number: every weight is zero.")]
    ZeroWeights,

    #[error("The cosine metric needs a direction, but every row of positive weight has a length of zero.")]
    ZeroRows,

    #[error("Center {center} contains NaN, infinity or a value too large for its dtype.")]
    CenterNotFinite { center: usize },

    #[error("The cosine metric needs a direction, but center {center} is zero.")]
    ZeroCenter { center: usize },

    #[error(
        "The values are too large: a distance or a weighted sum of distances could overflow float64. \
         Scale down X, the centers or sample_weight."
    )]
    TooLarge,

    #[error("A distance is too large for float32. Convert X to float64, or mend its extreme values.")]
    TooLargeForFloat32,

    #[error("The range of X, {range:e}, is too small: its square underflows float64. Scale X up.")]
    TooSmall { range: f64 },

    #[error("{0}")]
    InvalidOption(String),

    #[error("Cannot allocate {bytes} bytes ({:.1} GiB).", gibibytes(*bytes))]
    OutOfMemory { bytes: usize },

    #[error(
        "algorithm='{algorithm}' needs {bytes} bytes ({:.1} GiB) for its bounds, more than max_memory \
         or the system allows. algorithm='{alternative}' or 'auto' would fit.",
        gibibytes(*bytes)
    )]
    BoundsTooLarge { algorithm: &'static str, bytes: usize, alternative: &'static str },

    #[error("In problem {problem}: {error}")]
    InProblem { problem: usize, error: Box<Error> },

    #[error("{}: {message}", path.display())]
    Io { path: PathBuf, kind: io::ErrorKind, message: String },

    #[error("Cannot load {}. {cause}", path.display())]
    InvalidFile { path: PathBuf, cause: String },

    #[error("Interrupted.")]
    Interrupted,

    #[error("X was changed during the call. Give the call a copy, or write to X only afterwards.")]
    Changed,
}

fn non_finite_name(value: f64) -> &'static str {
    if value.is_nan() { "NaN" } else { "infinity" }
}

fn gibibytes(bytes: usize) -> f64 {
    bytes as f64 / f64::from(1 << 30)
}

/// Returns `result` if it is finite. The checks of the data rule out anything else, unless X was written to
/// since.
pub(crate) fn require_unchanged(result: f64) -> Result<f64> {
    if result.is_finite() { Ok(result) } else { Err(Error::Changed) }
}

/// Refuses an option unless `valid` holds.
pub(crate) fn require(valid: bool, message: &str) -> Result<()> {
    if valid { Ok(()) } else { Err(Error::InvalidOption(message.into())) }
}

/// Refuses a dimension that is not the expected one.
pub(crate) fn require_shape(what: &'static str, found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::Shape { what, found, expected }) }
}
