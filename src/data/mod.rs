//! The input as later layers see it. They read rows through [`rows::Rows`], whatever their type, layout or
//! storage.

mod c_order;
pub(crate) mod centers;
mod checks;
mod copied;
mod counting_sort;
mod dedup;
mod extremes;
pub(crate) mod float;
mod lengths;
mod matrix;
mod order;
mod point_buffer;
mod ranked;
mod row_reader;
mod rows;
mod selection;
mod stack;
mod stats;
mod weight_scale;

pub(crate) use self::centers::{Centers, Support, holds_float32, is_finite, round_to_dtype};
pub(crate) use self::checks::check_shape;
pub(crate) use self::copied::CopiedRows;
pub(crate) use self::counting_sort::{sort_by_label, split_by_label};
pub(crate) use self::dedup::{dedup_bytes_per_row, deduplicate};
pub(crate) use self::extremes::Reader;
pub(crate) use self::float::{Float, matrix};
pub(crate) use self::lengths::measure_lengths;
pub(crate) use self::matrix::{Csr, Indices, Matrix};
pub(crate) use self::order::Order;
pub(crate) use self::point_buffer::{PointBuffer, rows_per_buffer};
pub(crate) use self::ranked::{RankedRow, RankedRows};
pub(crate) use self::row_reader::RowReader;
pub(crate) use self::rows::{RowSet, Rows};
pub(crate) use self::selection::Selection;
pub(crate) use self::stack::Stack;
pub(crate) use self::stats::{Stats, extend_box, summarise_weights};
pub(crate) use self::weight_scale::WeightScale;
