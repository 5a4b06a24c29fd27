//! The starts that need no passes of Lloyd's method: random rows, k-means++, the optimum for one feature, and
//! the part of k-means|| that reads the rows. The starts that run fits of their own are in `driver`.

pub(crate) mod d2_weights;
pub(crate) mod init;
pub(crate) mod optimal;
pub(crate) mod oversample;
pub(crate) mod plus_plus;
pub(crate) mod random;
pub(crate) mod sample;
pub(crate) mod seeder;
