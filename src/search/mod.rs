//! The search for near centres, which every fit, seeding and query goes through.
//!
//! The referee's float64 distances define the result, but they are slow. So the search is a *filter*: it
//! computes cheap approximate distances with a known error, rules out the centres that cannot win, and leaves
//! only the rest to the referee. A search has these steps:
//!
//! 1. [`choose`] picks a [`codec`]: a cheap form for rows and centres, such as 8-bit codes.
//! 2. The codec encodes the rows ([`encoded_rows`]) and packs the centres ([`index`]), in the coordinates of
//!    a [`scaling`].
//! 3. A scan has the codec compute *scores*: distances between encoded points, squared under Euclidean and
//!    cosine. There is one scan for each layout. [`tiles`] give each row a vector lane, and [`panels`] give
//!    each centre one.
//! 4. A [`sink`] takes the scores while they are in the cache. With the codec's error bound it turns them
//!    into what the caller wants, such as each row's nearest centre.
//! 5. If several centres are left for a row, [`settle`] tries a sharper bound and the row's low plane, and
//!    then asks the referee.
//!
//! With many wide centres, step 3 may score their [`projection`]s first.
//!
//! Every bound on a distance is a float32 in scaled units, with room to spare for the referee's own rounding.
//! So if one centre's upper bound is below another's lower bound, the referee agrees, and sees no tie. An
//! upper bound may be infinite. A lower bound may be negative, but is never plus infinity.

pub(crate) mod budget;
mod choose;
pub(crate) mod codec;
mod context;
mod encoded_rows;
pub(crate) mod error_bounds;
mod index;
mod panels;
mod projection;
mod scaling;
pub(crate) mod settle;
pub(crate) mod sink;
mod tiles;
mod trial;
mod value_range;

pub(crate) use self::budget::{MIN_BUDGET, default_budget, encoded_share};
pub(crate) use self::choose::{CodecChooser, MAX_UNFILTERED_VALUES, MIN_TRIAL_ROWS, Use};
pub(crate) use self::codec::Encoding;
pub(crate) use self::context::SearchContext;
pub(crate) use self::encoded_rows::{EncodeScratch, EncodedRows, EncodedRowsCache};
pub(crate) use self::index::{Index, Search, SlotOrder};
pub(crate) use self::panels::block::PanelBlock;
pub(crate) use self::panels::centers::{NO_CENTER, Panels};
pub(crate) use self::panels::grouping::Grouping;
pub(crate) use self::panels::pairs::PairCenters;
pub(crate) use self::panels::scan::{BATCH_ROWS, PanelScan};
pub(crate) use self::projection::{ProjectedCenters, ProjectedRows, Projection};
pub(crate) use self::scaling::Scaling;
pub(crate) use self::sink::gains::{BlockState, GAIN_ERROR, Gain, GainScratch, RoundedWeights, ZERO_WEIGHT};
pub(crate) use self::sink::nearest::{Assignment, SearchScratch};
pub(crate) use self::sink::neighbors::lists::{Neighbor, NeighborLists, Neighborhood};
pub(crate) use self::sink::neighbors::{Listed, NeighborSearch};
pub(crate) use self::sink::priced::{PricedScratch, ROUNDING, ScoredTile, lower_prices};
pub(crate) use self::sink::shortlist::Shortlist;
pub(crate) use self::sink::tile_search::{TileSearch, Wanted};
pub(crate) use self::sink::top_m::TopMScratch;
pub(crate) use self::tiles::centers::TileCenters;
pub(crate) use self::tiles::scan::{BATCH_SCORES, TileScan, prefetch_distance};
