//! Models and streams that serde has stored open, whole, in this release.
//!
//! `tests/stored/` keeps a sample of each format in JSON, which names fields, and in postcard,
//! which counts them.

use briskmeans::ndarray::{Array2, array, s};
use briskmeans::{
    Balance, BalancedKMeans, BisectingKMeans, BisectingTree, KMeans, Metric, MiniBatchKMeans, Model,
    ProductCodebooks, ProductQuantizer, Stream,
};

/// The stored samples hold these, so a new metric does not join them.
const FORMAT_1_METRICS: [Metric; 6] = [
    Metric::Euclidean,
    Metric::SqEuclidean,
    Metric::Manhattan,
    Metric::Chebyshev,
    Metric::Canberra,
    Metric::Cosine,
];

type Sample = (Vec<Model<f32>>, Stream<f64>);

fn batch(number: usize) -> Array2<f64> {
    Array2::from_shape_fn((40, 2), |(row, column)| {
        ((row * 37 + column * 11 + number * 5) % 23) as f64 / 7.0 + 0.1
    })
}

/// What the stored samples hold.
fn sample() -> Sample {
    let models = FORMAT_1_METRICS
        .map(|metric| Model::from_centers(array![[0.6, 0.8], [-1.0, 0.0]].view(), metric).unwrap());
    let stream =
        MiniBatchKMeans::new(3).seed(5).reassignment_ratio(0.9).stream(batch(0).view(), None).unwrap();
    (models.into(), stream)
}

type Indexes = (BisectingTree<f64>, ProductCodebooks<f64>);

/// What the stored samples of trees and product codebooks hold.
fn indexes() -> Indexes {
    let tree = BisectingKMeans::new(4).fit(batch(0).view()).unwrap().tree;
    (tree, ProductQuantizer::new(2).n_clusters(3).fit(batch(0).view()).unwrap())
}

/// What format 2 added: a model with prices, from a fit with weights.
fn balanced() -> Model<f64> {
    let kmeans = BalancedKMeans::new(KMeans::new(3).start(batch(0).slice(s![..3, ..])));
    kmeans.size_max(vec![5, 30, 30]).fit_weighted(batch(0).view(), batch(1).column(0)).unwrap().model
}

/// What format 3 added: prices for one unit of weight.
fn by_weight() -> Model<f64> {
    let kmeans =
        BalancedKMeans::new(KMeans::new(3).start(batch(0).slice(s![..3, ..]))).balance(Balance::Weight);
    kmeans.size_max(vec![5.5, 60.0, 60.0]).fit_weighted(batch(0).view(), batch(1).column(0)).unwrap().model
}

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("tests/stored/{name}")).unwrap()
}

/// The stream of the stored samples, checked against the text of its file. Its draws are not part of the contract, so a
/// new stream from the same seed need not equal it.
fn stored_stream() -> Stream<f64> {
    let text = stored("rust-format-1.json");
    let (_, stream): Sample = serde_json::from_slice(&text).unwrap();
    let expected = &serde_json::from_slice::<serde_json::Value>(&text).unwrap()[1];
    let opened = serde_json::to_value(&stream).unwrap();
    for field in [
        "/model/centers",
        "/counts",
        "/rows_since_reassignment",
        "/reassignment_ratio",
        "/n_steps",
        "/random",
    ] {
        assert_eq!(opened.pointer(field).unwrap(), expected.pointer(field).unwrap(), "{field}");
    }
    stream
}

fn assert_is_the_sample((models, mut stream): Sample, mut expected_stream: Stream<f64>) {
    let (expected_models, _) = sample();
    assert_eq!(format!("{models:?}"), format!("{expected_models:?}"));
    for number in 1..5 {
        stream.partial_fit(batch(number).view(), None).unwrap();
        expected_stream.partial_fit(batch(number).view(), None).unwrap();
        assert_eq!(stream.model().centers(), expected_stream.model().centers());
    }
    assert_eq!(stream.n_steps(), 5);
}

#[test]
fn format_1_opens_and_its_stream_goes_on() {
    assert_is_the_sample(serde_json::from_slice(&stored("rust-format-1.json")).unwrap(), stored_stream());
    assert_is_the_sample(postcard::from_bytes(&stored("rust-format-1.postcard")).unwrap(), stored_stream());
}

#[test]
fn trees_and_product_codebooks_of_format_1_open() {
    let json = String::from_utf8(stored("rust-format-1-indexes.json")).unwrap();
    for opened in [
        serde_json::from_str::<Indexes>(&json).unwrap(),
        postcard::from_bytes(&stored("rust-format-1-indexes.postcard")).unwrap(),
        postcard::from_bytes(&postcard::to_stdvec(&indexes()).unwrap()).unwrap(),
    ] {
        assert_eq!(format!("{opened:?}"), format!("{:?}", indexes()));
    }
    let (before, children) = json.split_once(r#""children":["#).unwrap();
    let endless = format!(r#"{before}"children":[0,{}"#, children.split_once(',').unwrap().1);
    assert!(serde_json::from_str::<Indexes>(&endless).unwrap_err().to_string().contains("malformed"));
}

#[test]
fn format_2_opens_with_its_prices() {
    type Both = (Sample, Indexes, Model<f64>);
    let json = String::from_utf8(stored("rust-format-2.json")).unwrap();
    for (opened, opened_indexes, model) in [
        serde_json::from_str::<Both>(&json).unwrap(),
        postcard::from_bytes(&stored("rust-format-2.postcard")).unwrap(),
        postcard::from_bytes(
            &postcard::to_stdvec(&((sample().0, stored_stream()), indexes(), balanced())).unwrap(),
        )
        .unwrap(),
    ] {
        assert_is_the_sample(opened, stored_stream());
        assert_eq!(format!("{opened_indexes:?}{model:?}"), format!("{:?}{:?}", indexes(), balanced()));
        assert_ne!(model.predict(batch(0).view()).unwrap(), model.nearest(batch(0).view()).unwrap().labels);
    }
    let damaged = json.replace(r#""prices":["#, r#""prices":[1.0,"#);
    assert!(serde_json::from_str::<Both>(&damaged).unwrap_err().to_string().contains("4 prices"));
}

#[test]
fn format_3_opens_with_both_kinds_of_prices() {
    type All = (Sample, Indexes, Model<f64>, Model<f64>);
    for (_, _, of_rows, of_weight) in [
        serde_json::from_slice::<All>(&stored("rust-format-3.json")).unwrap(),
        postcard::from_bytes(&stored("rust-format-3.postcard")).unwrap(),
    ] {
        assert_eq!(format!("{of_rows:?}{of_weight:?}"), format!("{:?}{:?}", balanced(), by_weight()));
        let (rows, weights) = (batch(0), batch(2));
        let labels = of_weight.predict(rows.view()).unwrap();
        assert_eq!(of_weight.predict_weighted(rows.view(), weights.column(0)).unwrap(), labels);
        assert_ne!(of_weight.nearest(rows.view()).unwrap().labels, labels);
    }
}

#[test]
fn this_release_reads_what_it_writes() {
    assert_is_the_sample(
        serde_json::from_str(&serde_json::to_string(&sample()).unwrap()).unwrap(),
        sample().1,
    );
    assert_is_the_sample(postcard::from_bytes(&postcard::to_stdvec(&sample()).unwrap()).unwrap(), sample().1);
    for metric in FORMAT_1_METRICS {
        let model = KMeans::new(4).metric(metric).fit(batch(0).view()).unwrap().model;
        let opened: Model<f64> = postcard::from_bytes(&postcard::to_stdvec(&model).unwrap()).unwrap();
        assert_eq!((opened.centers(), opened.metric()), (model.centers(), metric));
    }
}

#[test]
fn what_is_damaged_or_from_a_later_release_is_refused() {
    let stored = serde_json::to_string(&sample().1).unwrap();
    for (old, new, cause) in [
        (r#""format":3"#, r#""format":4"#, "from a later briskmeans"),
        (r#""counts":["#, r#""counts":[1.0,"#, "4 counts"),
        (r#""counts":["#, r#""counts":[-"#, "not negative"),
        (r#""dim":[3,2]"#, r#""dim":[4,2]"#, "must match"),
    ] {
        let error = serde_json::from_str::<Stream<f64>>(&stored.replace(old, new)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let empty = r#"{"format":1,"metric":"Cosine","centers":{"v":1,"dim":[0,2],"data":[]}}"#;
    assert!(serde_json::from_str::<Model<f64>>(empty).unwrap_err().to_string().contains("empty"));
}

#[test]
#[ignore = "run it once for each new format, under the new format's name, and keep the old files"]
fn write_the_sample() -> std::io::Result<()> {
    fn write(name: &str, sample: &impl serde::Serialize) -> std::io::Result<()> {
        use std::io::Write;
        let create = |kind| std::fs::File::create_new(format!("tests/stored/{name}.{kind}"));
        create("json")?.write_all(&serde_json::to_vec(sample)?)?;
        create("postcard")?.write_all(&postcard::to_stdvec(sample).unwrap())
    }
    write("rust-format-3", &(sample(), indexes(), balanced(), by_weight()))
}
