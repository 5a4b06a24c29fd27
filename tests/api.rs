//! The crate as a Rust user meets it.

use briskmeans::ndarray::{Array2, array, s};
use briskmeans::{Algorithm, Center, Error, Init, KMeans, Metric, Model, StopReason};

fn two_pairs() -> Array2<f32> {
    array![[0.0, 0.0], [0.0, 2.0], [8.0, 0.0], [8.0, 2.0]]
}

#[test]
fn a_fit_and_its_model() -> briskmeans::Result<()> {
    let data = two_pairs();
    let kmeans = KMeans::new(2).start(data.slice(s![1..3, ..])).algorithm(Algorithm::Hamerly);
    let fit = kmeans.fit_weighted(data.view(), array![3.0, 1.0, 1.0, 1.0].view())?;
    assert_eq!(fit.model.centers(), array![[0.0, 0.5], [8.0, 1.0]]);
    assert_eq!((fit.labels, fit.inertia), (array![0, 0, 1, 1], 5.0));
    assert_eq!(
        (fit.stop_reason, fit.history.len(), fit.algorithm),
        (StopReason::Converged, 2, Algorithm::Hamerly)
    );

    let (model, query) = (Model::from_centers(fit.model.centers(), Metric::Manhattan)?, array![[7.0, 0.0]]);
    let nearest = model.nearest(query.view())?;
    assert_eq!((nearest.labels, nearest.distances), (array![1], array![2.0]));
    assert_eq!(model.transform(query.view())?, array![[7.5, 2.0]]);
    assert_eq!(model.inertia(query.view())?, 2.0);
    Ok(())
}

#[test]
fn every_start_and_any_layout() -> briskmeans::Result<()> {
    let turned = two_pairs().t().as_standard_layout().into_owned();
    for init in [Init::KMeansPlusPlus, Init::Random, Init::Scalable] {
        assert_eq!(KMeans::new(2).init(init).n_init(8).fit(turned.t())?.inertia, 4.0);
    }
    Ok(())
}

#[test]
fn medians_ignore_an_outlier() -> briskmeans::Result<()> {
    let kmeans = KMeans::new(1).metric(Metric::Manhattan).center(Center::Median);
    assert_eq!(kmeans.fit(array![[1.0], [2.0], [4.0], [1e9]].view())?.model.centers(), array![[3.0]]);
    Ok(())
}

#[test]
fn errors_name_their_cause() {
    let (data, error) =
        (two_pairs(), |kmeans: KMeans, data: &Array2<f32>| kmeans.fit(data.view()).unwrap_err());
    assert!(matches!(
        error(KMeans::new(1), &array![[0.0, f32::NAN]]),
        Error::NotFinite { row: 0, column: 1, .. }
    ));
    assert!(matches!(error(KMeans::new(5), &data), Error::TooFewSamples { .. }));
    assert!(matches!(error(KMeans::new(1), &Array2::zeros((0, 3))), Error::Empty { .. }));
    assert!(matches!(error(KMeans::new(0), &data), Error::InvalidOption(_)));
    assert!(matches!(error(KMeans::new(2).start(data.view()), &data), Error::Shape { .. }));
    assert!(matches!(
        error(KMeans::new(2).algorithm(Algorithm::Elkan).max_memory(1), &data),
        Error::BoundsTooLarge { .. }
    ));
    assert!(matches!(KMeans::new(2).fit_weighted(data.view(), array![1.0].view()), Err(Error::Shape { .. })));
}
