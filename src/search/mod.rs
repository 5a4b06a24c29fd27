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
//! 5. If several centres are left for a row, [`settle`] tries a sharper bound, and then asks the referee.
//!
//! Every bound on a distance is a float32 in scaled units, with room to spare for the referee's own rounding.
//! So if one centre's upper bound is below another's lower bound, the referee agrees, and sees no tie. An
//! upper bound may be infinite. A lower bound may be negative, but is never plus infinity.

pub(crate) mod budget;
pub(crate) mod choose;
pub(crate) mod codec;
pub(crate) mod context;
pub(crate) mod encoded_rows;
pub(crate) mod error_bounds;
pub(crate) mod index;
pub(crate) mod panels;
pub(crate) mod scaling;
pub(crate) mod settle;
pub(crate) mod sink;
pub(crate) mod tiles;
mod trial;
mod value_range;
