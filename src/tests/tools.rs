//! What the tests share: data, and fits of any storage.

use ndarray::{Array2, ArrayView2};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::centers::Centers;
use crate::data::{Csr, Indices, Matrix, Values};
use crate::engine::{Check, Engine};
use crate::fit::fit;
use crate::kernel::Cpu;
use crate::team::Team;
use crate::{KMeans, Result, StopReason};

pub fn engine() -> Engine {
    Engine { cpu: Cpu::available().next().unwrap(), check: Check::Off }
}

pub fn centers_of(array: ArrayView2<f64>) -> Centers {
    Centers::from_matrix(Matrix::F64(array), &Team::alone(engine())).unwrap()
}

/// Uniform values from -1 to 2, of which about the share `density` are not zero.
pub fn noise(shape: (usize, usize), density: f64) -> Array2<f64> {
    let mut rng = StdRng::seed_from_u64((shape.0 * 1000 + shape.1) as u64);
    Array2::from_shape_simple_fn(shape, || {
        if rng.random_bool(density) { rng.random_range(-1.0..2.0) } else { 0.0 }
    })
}

/// The non-zeros of an array.
pub struct Compressed {
    values: Vec<f64>,
    columns: Vec<i32>,
    starts: Vec<i32>,
    shape: (usize, usize),
}

impl Compressed {
    pub fn new(array: ArrayView2<f64>) -> Self {
        let mut compressed =
            Self { values: Vec::new(), columns: Vec::new(), starts: vec![0], shape: array.dim() };
        for row in array.rows() {
            for (column, &value) in (0..).zip(row).filter(|(_, value)| **value != 0.0) {
                compressed.values.push(value);
                compressed.columns.push(column);
            }
            compressed.starts.push(compressed.values.len() as i32);
        }
        compressed
    }

    pub fn matrix(&self) -> Matrix<'_> {
        let (columns, starts) = (Indices::I32(&self.columns), Indices::I32(&self.starts));
        Matrix::Sparse(Csr { values: Values::F64(&self.values), columns, starts, shape: self.shape })
    }
}

#[derive(Debug, PartialEq)]
pub struct Fitted {
    pub centers: Array2<f64>,
    pub labels: Vec<u32>,
    pub inertia: f64,
    pub passes: usize,
    pub stop_reason: StopReason,
    pub occupied: usize,
}

pub fn fit_matrix(
    kmeans: &KMeans,
    engine: Engine,
    matrix: Matrix,
    weights: Option<&[f64]>,
) -> Result<Fitted> {
    let (labels, (centers, outcome)) = kmeans.with_rows(engine, matrix, weights, |local, host| {
        let (options, team) = (local.options, local.team);
        let outcome = fit(local, options, host, team)?;
        Ok((outcome.centers.to_array(team)?, outcome))
    })?;
    let (inertia, stop_reason, occupied) = (outcome.inertia, outcome.stop_reason, outcome.occupied);
    Ok(Fitted { centers, labels, inertia, passes: outcome.history.len(), stop_reason, occupied })
}
