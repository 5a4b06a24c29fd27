//! Tables on every instruction set, and with failed allocations. The Python tests have the reference.

use ndarray::Array2;

use super::memory::survives;
use super::tools::{config, noise};
use crate::base::{CounterRandom, Result, filled, zeros};
use crate::driver::{FitOptions, RefineOptions};
use crate::exec::{Executor, RuntimeConfig};
use crate::kernel::Cpu;
use crate::table::{Columns, Layout, PackedCenters, Table, fit};
use crate::update::UNLABELLED;

/// Numbers and codes, of which about a tenth are missing, and weights. The first row is empty.
struct Case {
    numbers: Array2<f64>,
    codes: Array2<i32>,
    n_levels: usize,
    weights: ndarray::Array1<f64>,
}

impl Case {
    fn new(n_rows: usize, n_columns: usize, n_levels: usize) -> Self {
        let mut numbers =
            noise((n_rows, n_columns), 0.9).mapv(|value| if value == 0.0 { f64::NAN } else { value });
        let code = |value: f64| if value == 0.0 { -1 } else { (value * 1e6).abs() as i32 % n_levels as i32 };
        let mut codes = noise((n_rows, n_columns + 1), 0.9).mapv(code);
        numbers.row_mut(0).fill(f64::NAN);
        codes.row_mut(0).fill(-1);
        Self { numbers, codes, n_levels, weights: (0..n_rows).map(|row| (row % 5) as f64 / 3.0).collect() }
    }

    fn columns(&self) -> Columns<'_> {
        Columns {
            n_rows: self.numbers.nrows(),
            numbers: self.numbers.columns().into_iter().collect(),
            codes: self.codes.columns().into_iter().collect(),
            weights: Some(self.weights.view()),
        }
    }

    /// Fits the table, checks its labels against the referee's, and returns what all its calls give.
    fn run(
        &self,
        columns: &Columns,
        k: usize,
        max_iter: usize,
        exec: &Executor,
    ) -> Result<(Vec<u32>, [u64; 4])> {
        let (n_rows, n_levels) = (columns.n_rows, filled(columns.codes.len(), self.n_levels)?);
        let column_weights = filled(columns.numbers.len() + n_levels.len(), 1.0)?;
        let table =
            Table::for_fit(columns, Layout::new(columns.numbers.len(), &n_levels)?, &column_weights, exec)?;
        let refine = RefineOptions { max_iter, tol: 0.02, ..RefineOptions::default() };
        let options = FitOptions { n_init: 2, local_search: 1, refine, ..FitOptions::new(k) };
        let mut labels = zeros(n_rows)?;
        let refined = fit(&table, &options, || Ok(()), &mut CounterRandom::new(0), &mut labels, exec)?;
        let centers = PackedCenters::new(&table.scale, &refined.passes.centers, exec)?;
        let (mut nearest, mut costs) = (zeros(2 * n_rows)?, zeros(2 * n_rows)?);
        Table::for_query(columns, table.scale.clone(), exec)?.nearest(
            &centers,
            2,
            &mut nearest,
            &mut costs,
            exec,
        )?;
        assert!(labels.iter().eq(nearest.iter().step_by(2)) && labels[0] == UNLABELLED);
        let scores = table.scores(&labels, k, exec)?;
        table.silhouettes(&labels, k, &column_weights, &mut costs[..n_rows], exec)?;
        Ok((
            labels,
            [refined.inertia, scores.calinski_harabasz, scores.davies_bouldin, costs[1]].map(f64::to_bits),
        ))
    }
}

#[test]
fn every_instruction_set_gives_the_same_bits() {
    for (case, k) in [(Case::new(700, 9, 5), 37), (Case::new(700, 0, 40), 3)] {
        let run = |cpu| {
            case.run(&case.columns(), k, 20, &Executor::single_threaded(RuntimeConfig { cpu, ..config() }))
                .unwrap()
        };
        let expected = run(config().cpu);
        Cpu::available().for_each(|cpu| assert_eq!(run(cpu), expected, "{}", cpu.name()));
    }
}

#[test]
fn any_allocation_may_fail() {
    for (case, k) in [(Case::new(520, 1, 70), 3), (Case::new(90, 1, 3), 65), (Case::new(12, 130, 2), 2)] {
        let columns = case.columns();
        survives(|| case.run(&columns, k, 1, &Executor::single_threaded(config())));
    }
}
