//! The crate as a Rust user meets it.

use std::ops::ControlFlow;

use briskmeans::ndarray::{Array1, Array2, array, s};
use briskmeans::{Algorithm, Center, Error, Init, KMeans, Metric, MiniBatchKMeans, Model, StopReason};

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
    let transposed = two_pairs().t().as_standard_layout().into_owned();
    for init in [Init::KMeansPlusPlus, Init::Random, Init::Scalable] {
        assert_eq!(KMeans::new(2).init(init).n_init(8).fit(transposed.t())?.inertia, 4.0);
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

/// Five tight clusters, far apart, whose rows take turns.
fn five_blobs() -> Array2<f64> {
    Array2::from_shape_fn((3000, 40), |(row, column)| {
        f64::from(row % 5 == column % 5) * 50.0 + ((row * 31 + column * 17) % 101) as f64 / 101.0
    })
}

#[test]
fn a_callback_hears_every_pass_of_every_run_and_can_end_the_fit() -> briskmeans::Result<()> {
    let data = five_blobs();
    let kmeans = KMeans::new(9).n_init(2).max_iter(2).tol(0.0);
    let mut heard = Vec::new();
    let fit = kmeans.fit_with_callback(data.view(), None, |progress| {
        heard.push((progress.run, progress.iteration, progress.pass.labels_changed == 3000));
        ControlFlow::Continue(())
    })?;
    assert_eq!(heard, [(1, 1, true), (1, 2, false), (2, 1, true), (2, 2, false)]);
    assert_eq!(fit.model.centers(), kmeans.fit(data.view())?.model.centers());

    let fit = kmeans.fit_with_callback(data.view(), None, |_| ControlFlow::Break(()))?;
    assert_eq!((fit.stop_reason, fit.history.len()), (StopReason::Callback, 1));
    assert_eq!(fit.model.predict(data.view())?, fit.labels);
    Ok(())
}

#[test]
fn mini_batches_find_the_clusters_on_any_threads() -> briskmeans::Result<()> {
    let data = five_blobs();
    for (metric, init) in [(Metric::Euclidean, Init::KMeansPlusPlus), (Metric::Cosine, Init::Scalable)] {
        let kmeans = MiniBatchKMeans::new(5).metric(metric).init(init).batch_size(900).n_init(2);
        let fit = kmeans.clone().n_threads(1).fit(data.view())?;
        let model = fit.stream.model();
        assert_eq!(model.centers(), kmeans.clone().n_threads(3).fit(data.view())?.stream.model().centers());
        assert_ne!(model.centers(), kmeans.seed(1).fit(data.view())?.stream.model().centers());
        assert_eq!((model.predict(data.view())?, model.inertia(data.view())?), (fit.labels, fit.inertia));
        assert!(fit.inertia < 1.01 * KMeans::new(5).metric(metric).fit(data.view())?.inertia);
    }
    Ok(())
}

#[test]
fn mini_batches_mind_the_weights_and_the_stop_rules() -> briskmeans::Result<()> {
    let data = five_blobs();
    let weights = Array1::from_shape_fn(3000, |row| if row % 5 == 0 { (row % 3) as f64 } else { 0.0 });
    let fit = MiniBatchKMeans::new(1).fit_weighted(data.view(), weights.view())?;
    assert!(fit.stream.model().centers()[(0, 0)] > 50.0);

    let kmeans = MiniBatchKMeans::new(5).batch_size(100).max_iter(4).max_no_improvement(None);
    let steps = |kmeans: MiniBatchKMeans| kmeans.fit(data.view()).map(|fit| fit.stream.n_steps());
    assert_eq!(steps(kmeans.clone())?, 120);
    assert_eq!(steps(kmeans.clone().max_no_improvement(Some(0)))?, 2);
    assert_eq!(steps(kmeans.clone().tol(0.1))?, 2);
    let fit = kmeans.fit_with_callback(data.view(), None, |record| {
        assert!(record.max_steps == 120 && record.cost > 0.0);
        if record.step < 7 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    assert_eq!(fit.stream.n_steps(), 7);
    Ok(())
}

#[test]
fn a_stream_keeps_running_means_and_moves_a_starved_centre() -> briskmeans::Result<()> {
    let kmeans = MiniBatchKMeans::new(2).start(array![[0.0], [99.0]].view());
    let batch = array![[1.0_f32], [3.0]];
    let mut stream = kmeans.clone().reassignment_ratio(0.0).stream(batch.view(), None)?;
    stream.partial_fit(array![[7.0]].view(), Some(array![6.0].view()))?;
    assert_eq!(stream.model().centers(), array![[5.75], [99.0]]);

    assert!(matches!(stream.partial_fit(array![[f32::NAN]].view(), None), Err(Error::NotFinite { .. })));
    assert!(matches!(stream.partial_fit(array![[1.0, 2.0]].view(), None), Err(Error::Shape { .. })));
    assert_eq!((stream.model().centers()[(0, 0)], stream.n_steps()), (5.75, 2));

    assert!([1.0, 3.0].contains(&kmeans.stream(batch.view(), None)?.model().centers()[(1, 0)]));
    Ok(())
}

#[test]
fn mini_batch_errors_name_their_cause() {
    let kmeans = MiniBatchKMeans::new(2);
    let errors = |kmeans: MiniBatchKMeans| {
        [kmeans.fit(two_pairs().view()).unwrap_err(), kmeans.stream(two_pairs().view(), None).unwrap_err()]
    };
    for (kmeans, cause) in [
        (MiniBatchKMeans::new(0), "n_clusters must"),
        (MiniBatchKMeans::new(usize::MAX), "n_samples=4"),
        (kmeans.clone().n_init(0), "n_init"),
        (kmeans.clone().max_iter(0), "max_iter"),
        (kmeans.clone().batch_size(0), "batch_size"),
        (kmeans.clone().init_size(0), "init_size"),
        (kmeans.clone().tol(f64::NAN), "tol"),
        (kmeans.clone().reassignment_ratio(-1.0), "reassignment_ratio"),
        (kmeans.clone().start(two_pairs().view()), "initial centers"),
        (kmeans.clone().start(array![[0.0], [1.0]].view()), "features"),
    ] {
        assert!(errors(kmeans).iter().all(|error| error.to_string().contains(cause)), "{cause}");
    }
    let huge = kmeans.batch_size(usize::MAX).max_iter(usize::MAX).init_size(usize::MAX);
    assert!(huge.fit(two_pairs().view()).is_ok());
}

fn waves(n_rows: usize, n_features: usize) -> briskmeans::ndarray::Array2<f64> {
    briskmeans::ndarray::Array2::from_shape_fn((n_rows, n_features), |(row, column)| {
        ((row * row + 7 * column * row) % 101) as f64 / 7.0
    })
}

#[test]
fn many_fits_equal_single_ones_and_name_the_first_that_fails() {
    let mut problems = [waves(90, 3), waves(900, 2), waves(30, 1), waves(31, 2)];
    let kmeans = KMeans::new(5).seed(3).max_samples(50);
    for (fit, data) in kmeans.fit_many(problems.iter().map(|data| data.view())).unwrap().iter().zip(&problems)
    {
        let alone = kmeans.fit(data.view()).unwrap();
        assert_eq!((fit.model.centers(), &fit.labels), (alone.model.centers(), &alone.labels));
    }
    problems[2..].iter_mut().for_each(|data| data[(4, 0)] = f64::NAN);
    let error = kmeans.fit_many(problems.iter().map(|data| data.view())).unwrap_err();
    assert_eq!(error.to_string(), "In problem 2: Input X contains NaN at row 4, column 0.");
}

#[test]
fn a_subspace_has_the_centres_of_its_own_fit() {
    use briskmeans::ndarray::s;
    let data = waves(900, 6);
    let codebooks = briskmeans::ProductQuantizer::new(3)
        .n_clusters(300)
        .max_samples(800)
        .seed(2)
        .fit(data.view())
        .unwrap();
    let alone = KMeans::new(300).init(briskmeans::Init::Hierarchical).max_iter(20).max_samples(800).seed(2);
    let fit = alone.fit(data.slice(s![.., 2..4])).unwrap();
    assert_eq!(codebooks.centers().slice(s![1, .., ..]), fit.model.centers());
    assert_eq!(codebooks.encode::<u16, _>(data.view()).unwrap().column(1).mapv(i32::from), fit.labels);
    assert!(codebooks.encode::<u8, _>(data.view()).unwrap_err().to_string().contains("too narrow"));
    assert!(codebooks.decode(array![[0_u16, 300, 0]].view()).is_err());
}

#[test]
fn a_model_may_cross_threads_and_panics() {
    fn shareable<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>(value: T) -> T {
        value
    }
    let data = waves(300, 40);
    let fit = KMeans::new(70).fit(data.view()).unwrap();
    let model = shareable(fit.model);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(model.neighbors(data.view(), 3).unwrap().labels.column(0), fit.labels));
        }
    });
    assert!(model.neighbors(data.view(), 71).is_err() && model.neighbors(data.view(), 0).is_err());
}

#[test]
fn a_local_search_is_heard_and_can_be_ended() {
    let data = Array2::from_shape_fn((400, 2), |(row, column)| ((row * (7 + 24 * column)) % 101) as f64);
    let kmeans = KMeans::new(20).local_search(10);
    let mut heard = Vec::new();
    let fit = kmeans
        .fit_with_callback(data.view(), None, |progress| {
            heard.extend(progress.after_move);
            if heard.len() < 8 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
        .unwrap();
    assert_eq!((fit.stop_reason, heard[7].number, heard[7].inertia), (StopReason::Callback, 8, fit.inertia));
    assert_eq!(fit.model.predict(data.view()).unwrap(), fit.labels);
    assert!(fit.inertia < KMeans::new(20).fit(data.view()).unwrap().inertia);
    assert!(briskmeans::BalancedKMeans::new(kmeans).fit(data.view()).is_err());
}

#[test]
fn a_balanced_model_predicts_its_own_clusters() {
    let data = Array2::from_shape_fn((200, 2), |(row, column)| ((row * (column + 2)) as f64).sin().exp());
    let weights = Array1::from_shape_fn(200, |row| 2.0 + (row as f64).cos());
    let balanced = briskmeans::BalancedKMeans::new(KMeans::new(5));
    let fit = balanced.fit_weighted(data.view(), weights.view()).unwrap();
    assert_eq!(fit.model.predict_weighted(data.view(), weights.view()).unwrap(), fit.labels);
    assert_ne!(fit.model.nearest(data.view()).unwrap().labels, fit.labels);
    assert_eq!(fit.model.prices().unwrap().len(), 5);
    assert!(KMeans::new(5).fit(data.view()).unwrap().model.prices().is_none());
}

#[test]
fn a_distance_beyond_float32_is_refused() {
    let model = briskmeans::Model::from_centers(array![[f32::MAX]].view(), Metric::Euclidean).unwrap();
    assert_eq!(model.transform(array![[f32::MIN]].view()), Err(Error::TooLargeForFloat32));
    assert_eq!(model.transform(array![[0.0_f32]].view()), Ok(array![[f32::MAX]]));
}
