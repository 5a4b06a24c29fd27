//! The starts that need no passes of Lloyd's method: random rows, k-means++, the optimum for one feature, and
//! the part of k-means|| that reads the rows. The starts that run fits of their own are in `driver`.

mod d2_weights;
pub(crate) mod init;
mod optimal;
mod oversample;
mod plus_plus;
mod random;
mod sample;
mod seeder;

pub(crate) use self::d2_weights::D2Weights;
pub(crate) use self::init::Init;
pub(crate) use self::optimal::optimal_centers;
pub(crate) use self::oversample::{CandidateRounds, NearestCandidates};
pub(crate) use self::plus_plus::{Seeded, default_trials};
pub(crate) use self::random::draw_distinct;
pub(crate) use self::sample::{Chooser, choose, sample_rows, sample_where};
pub(crate) use self::seeder::Seeder;
