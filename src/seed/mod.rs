//! The starts that need no passes: random rows, k-means++, and what k-means|| asks of each row.

pub(crate) mod d2_weights;
pub(crate) mod gain_filter;
pub(crate) mod init;
pub(crate) mod optimal;
pub(crate) mod oversample;
pub(crate) mod plus_plus;
pub(crate) mod random;
pub(crate) mod sample;
pub(crate) mod seeder;
