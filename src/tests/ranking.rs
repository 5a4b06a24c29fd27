//! A codebook's nearest centres, on every back end, against the oracle's.

use ndarray::{Array2, Axis, concatenate, s};

use super::oracle::{cost, raw_metrics};
use super::tools::{Compressed, config, noise};
use crate::data::Matrix;
use crate::exec::{Executor, RuntimeConfig};
use crate::kernel::Cpu;
use crate::metric::Metric;
use crate::query::Codebook;
use crate::search::Encoding;

fn by_oracle(metric: Metric, rows: &Array2<f64>, centers: &Array2<f64>) -> Vec<Vec<u32>> {
    let ranked = |row: &[f64]| {
        let costs =
            Vec::from_iter(centers.rows().into_iter().map(|center| cost(metric, row, &center.to_vec())));
        let mut order = Vec::from_iter(0..costs.len() as u32);
        order.sort_by(|&a, &b| costs[a as usize].total_cmp(&costs[b as usize]));
        order
    };
    rows.rows().into_iter().map(|row| ranked(&row.to_vec())).collect()
}

#[test]
fn the_nearest_centres_are_the_oracles() {
    // Codes; ties in bulk; a column that defeats the codes; and sparse rows.
    let mut dominated = noise((170, 70), 1.0);
    dominated.column_mut(0).mapv_inplace(|value| value.round() * 1e4);
    for data in [noise((171, 70), 1.0), noise((172, 20), 1.0).round(), dominated, noise((173, 300), 0.03)] {
        let rows = data.slice(s![..21, ..]).to_owned();
        let compressed = Compressed::new(rows.view());
        // The last centres repeat earlier ones, but for a bit or two.
        let twins = &data.slice(s![20..29, ..]) * (1.0 + f64::EPSILON);
        let centers = concatenate![Axis(0), data.slice(s![20.., ..]), twins];
        for metric in raw_metrics() {
            let expected = by_oracle(metric, &rows, &centers);
            let pinned = Encoding::names().map(|name| (config().cpu, Some(name)));
            for (cpu, codec) in Cpu::available().map(|cpu| (cpu, None)).chain(pinned) {
                let exec = &Executor::single_threaded(RuntimeConfig { cpu, codec, ..config() });
                let codebook = Codebook::new(Matrix::F64(centers.view()), metric, exec).unwrap();
                let matrices =
                    [Matrix::F64(rows.view()), Matrix::F64(rows.slice(s![..1, ..])), compressed.matrix()];
                for (matrix, count) in matrices
                    .into_iter()
                    .flat_map(|matrix| [1, 5, centers.nrows()].map(|count| (matrix, count)))
                {
                    let mut labels = vec![0; matrix.shape().0 * count];
                    let mut distances = vec![0.0_f64; labels.len()];
                    codebook.nearest(matrix, count, &mut labels, &mut distances, exec).unwrap();
                    for (found, expected) in labels.chunks(count).zip(&expected) {
                        assert_eq!(found, &expected[..count], "{metric:?} with {codec:?} on {}", cpu.name());
                    }
                }
            }
        }
    }
}
