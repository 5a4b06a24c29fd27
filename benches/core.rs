//! Kernels, seeding, fits and predictions on seeded data. `BRISKMEANS_SIMD` picks a lower back end.
#![allow(missing_docs, reason = "criterion's macro makes a public function")]

use std::time::Duration;

use briskmeans::ndarray::{Array2, s};
use briskmeans::{Algorithm, KMeans, Metric, Model, bench_hooks};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use rand::prelude::*;

/// Rows, features and centres.
const SHAPES: [(usize, usize, usize); 4] =
    [(200_000, 2, 256), (100_000, 13, 32), (40_000, 64, 128), (10_000, 256, 256)];

/// Overlapping clusters in a subspace of at most twelve dimensions, as real data tends to have.
fn clustered(n_samples: usize, n_features: usize) -> Array2<f32> {
    let mut rng = StdRng::seed_from_u64(0);
    let mut table = |shape| Array2::from_shape_simple_fn(shape, || rng.random::<f32>() - rng.random::<f32>());
    let rank = n_features.min(12);
    let (means, mut latent) = (table((61, rank)) * 2.0, table((n_samples, rank)));
    for (mut row, mean) in latent.rows_mut().into_iter().zip(means.rows().into_iter().cycle()) {
        row += &mean;
    }
    latent.dot(&table((rank, n_features))) + table((n_samples, n_features)) * 0.2
}

fn kernels(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("kernel");
    let mut measure = |name: &str, multiply_adds: usize, call: &mut dyn FnMut()| {
        group.throughput(Throughput::Elements(multiply_adds as u64));
        group.bench_function(name, |bencher| bencher.iter(&mut *call));
    };
    bench_hooks::peak(&mut measure).unwrap();
    for n_features in [2, 13, 64, 256] {
        bench_hooks::kernels(clustered(128, n_features).view(), &mut measure).unwrap();
    }
}

fn whole_calls(criterion: &mut Criterion) {
    use Algorithm::{Auto, Drake, Elkan, Elkan8, Hamerly, KdTree, Lloyd, PKMeans, Tiles, Verlet, Yinyang};
    for (n_samples, n_features, k) in SHAPES {
        let data = clustered(n_samples, n_features);
        let (data, start) = (data.view(), data.slice(s![..k, ..]));
        let mut group = criterion.benchmark_group(format!("{n_samples}x{n_features}, k={k}"));
        group.bench_function("seeding", |bencher| bencher.iter(|| KMeans::new(k).seed_rows(data).unwrap()));
        let model = Model::from_centers(start, Metric::Euclidean).unwrap();
        group.bench_function("predict", |bencher| bencher.iter(|| model.predict(data).unwrap()));
        for algorithm in [Auto, Lloyd, Hamerly, PKMeans, Elkan, Elkan8, Drake, Verlet, Yinyang, Tiles, KdTree]
        {
            if algorithm != KdTree || n_features <= 4 {
                let kmeans = KMeans::new(k).start(start).algorithm(algorithm).max_iter(20).tol(0.0);
                group.bench_function(format!("fit, {algorithm:?}"), |bencher| {
                    bencher.iter(|| kmeans.fit(data).unwrap())
                });
            }
        }
    }
}

fn brief() -> Criterion {
    Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
}

criterion_group! { name = benches; config = brief(); targets = kernels, whole_calls }
criterion_main!(benches);
