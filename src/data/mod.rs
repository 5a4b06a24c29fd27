//! The input as later layers see it. They read rows through [`rows::Rows`], whatever their type, layout or
//! storage.

mod c_order;
pub(crate) mod centers;
pub(crate) mod checks;
pub(crate) mod copied;
pub(crate) mod counting_sort;
pub(crate) mod dedup;
pub(crate) mod extremes;
pub(crate) mod float;
pub(crate) mod lengths;
pub(crate) mod matrix;
pub(crate) mod order;
pub(crate) mod point_buffer;
pub(crate) mod ranked;
pub(crate) mod row_reader;
pub(crate) mod rows;
pub(crate) mod selection;
pub(crate) mod stack;
pub(crate) mod stats;
pub(crate) mod weight_scale;
