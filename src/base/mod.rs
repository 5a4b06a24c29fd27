//! The bottom layer, which imports no other: errors, allocation, floats, exact sums, random numbers and
//! progress records.

mod alloc;
mod entry;
pub(crate) mod error;
mod exact_sum;
mod float;
pub(crate) mod history;
pub(crate) mod limits;
mod random;
pub(crate) mod wire;

pub(crate) use self::alloc::{
    Buffer, collect, ensure_len, filled, get_or_make, out_of_memory, push, reserve, zeros,
};
pub(crate) use self::entry::{Entry, for_each_column};
pub(crate) use self::error::{Error, Result, require, require_shape, require_unchanged};
pub(crate) use self::exact_sum::{ExactSum, round_ratio, round_units};
pub(crate) use self::float::{
    MIN_EXPONENT, PowerOfTwo, ROUND_DOWN, ROUND_UP, ROUNDOFF_32, ROUNDOFF_64, Values, magnitude_bits,
    power_of_two, split_float, times_power_of_two, two_sum,
};
pub(crate) use self::history::{MoveRecord, PassRecord, StepRecord, StopReason, WorkCounts};
pub(crate) use self::limits::{MAX_FEATURES, MAX_ROWS, check_enough_rows, check_limits};
pub(crate) use self::random::{CounterRandom, Random, index_below, mix, uniform_at};
