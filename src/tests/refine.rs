//! `refine` as a driver uses it: many times on one source, with any number of centres.

use ndarray::{Array2, s};

use super::tools::{centers_of, config, fit_matrix, noise, with_source};
use crate::api::kmeans::KMeans;
use crate::assign::algorithm::Algorithm::{Auto, Elkan8, Hamerly, Tiles, Verlet, Yinyang};
use crate::base::{CounterRandom, Error};
use crate::data::Matrix;
use crate::driver::RefineOptions;
use crate::driver::refine::refine;
use crate::metric::Metric;
use crate::source::{RandomAccess, Request, Source};
use crate::update::FixedPoint;

#[test]
fn k_comes_from_the_centres_and_the_rows_are_encoded_once() {
    let data = Array2::from_shape_fn((600, 100), |(row, column)| ((row % 9) * column % 11) as f64)
        + noise((600, 100), 1.0);
    let options = RefineOptions { max_iter: 3, ..RefineOptions::default() };
    for algorithm in [Auto, Hamerly, Verlet, Yinyang, Elkan8, Tiles] {
        // Under this metric, rows of this width have one encoding for every k here.
        let kmeans = |k| KMeans::new(k).algorithm(algorithm).metric(Metric::Manhattan).max_iter(3);
        with_source(&kmeans(1), Matrix::F64(data.view()), |source| {
            let exec = source.exec;
            for k in [40, 70, 33, 33] {
                let start = data.slice(s![k..2 * k, ..]);
                let refined = refine(source, centers_of(start), &options, &mut CounterRandom::new(0), exec)?;
                let mut labels = vec![0; data.nrows()];
                source.copy_labels(&mut labels)?;
                let expected = fit_matrix(&kmeans(k).start(start), config(), Matrix::F64(data.view()), None)?;
                assert_eq!(refined.passes.centers.to_array::<f64>(source.exec)?, expected.centers);
                assert_eq!((labels, refined.inertia), (expected.labels, expected.inertia));
            }
            // Tiles encode the rows again when they sort them, and later runs keep that order.
            assert_eq!(source.caches.encoded_rows.misses, if algorithm == Tiles { 2 } else { 1 });
            Ok(())
        })
        .unwrap();
    }
}

#[test]
fn a_request_for_another_k_needs_no_new_run() {
    let data = noise((50, 3), 1.0);
    with_source(&KMeans::new(1), Matrix::F64(data.view()), |source| {
        for k in [2, 50, 3] {
            let centers = centers_of(data.slice(s![..k, ..])).into();
            source.send(&Request::Assign { centers, new_run: false })?;
            let sizes = Vec::from_iter(source.sums().iter().map(FixedPoint::size));
            assert_eq!((sizes.len(), sizes.iter().sum()), (k, 50));
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn centres_that_cannot_be_refined_are_refused() {
    let data = noise((4, 3), 1.0);
    let error = |start: Array2<f64>| {
        with_source(&KMeans::new(1), Matrix::F64(data.view()), |source| {
            let exec = source.exec;
            refine(
                source,
                centers_of(start.view()),
                &RefineOptions::default(),
                &mut CounterRandom::new(0),
                exec,
            )
        })
        .err()
    };
    assert_eq!(error(noise((5, 3), 1.0)), Some(Error::TooFewSamples { n_samples: 4, n_clusters: 5 }));
    assert!(matches!(error(noise((2, 2), 1.0)), Some(Error::Shape { what: "features", .. })));
    assert_eq!(error(noise((2, 3), 1.0) * 1e200), Some(Error::TooLarge));
}
