//! Sinks: what callers want to know from the scores.
//!
//! A sink runs the [tile scan](super::tiles::scan) or the [panel scan](super::panels::scan), and consumes
//! each batch of scores while it is in the cache. It knows the layout, and the bounds that a score proves,
//! but not the codec.
//!
//! | Sink | What it finds for each row | Who asks |
//! |---|---|---|
//! | [`nearest`] | The nearest centre, with bounds on its distance and on the next one | Passes, and labelling by tiles |
//! | [`tile_search`] | The same among each tile's own candidates, and the margins of the others | `tiles`, `kdtree` |
//! | [`shortlist`] | The same for panels, a group of centres at a time | `yinyang`, `elkan8` |
//! | [`neighbors`] | The centres within a radius, which shrinks to fit a list | `verlet`, and labelling by panels |
//! | [`top_m`] | The `m` nearest centres, in order | Queries |
//! | [`lower_bounds`] | A lower bound for every centre | `elkan`, `drake`, silhouettes |
//! | [`gains`] | What each candidate of k-means++ would save | Seeding |
//! | [`priced`] | The centre of the least weighted cost plus price | Size limits |

pub(crate) mod gains;
pub(crate) mod lower_bounds;
pub(crate) mod nearest;
pub(crate) mod neighbors;
pub(crate) mod priced;
pub(crate) mod shortlist;
pub(crate) mod tile_search;
pub(crate) mod top_m;
