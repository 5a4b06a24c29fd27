//! Model files from Rust and from Python open in the crate, and give the labels that their writer got.
//!
//! `tests/estimators/test_model_files.py` reads the same samples in Python, and tests damaged files.

use std::fs;
use std::path::PathBuf;

use briskmeans::ndarray::{Array2, array};
use briskmeans::{
    BalancedKMeans, BisectingKMeans, BisectingTree, Error, KMeans, Metric, MiniBatchKMeans, Model,
    ProductCodebooks, ProductQuantizer, Stream,
};
use serde_json::{Value, json};

fn stored(name: &str) -> PathBuf {
    PathBuf::from("tests/stored/models-1").join(name)
}

fn rows() -> Array2<f64> {
    Array2::from_shape_fn((40, 2), |(row, column)| ((row * 37 + column * 11) % 23) as f64 / 8.0 - 1.1)
}

struct Models {
    means: Model<f32>,
    balanced: Model<f64>,
    stream: Stream<f64>,
    tree: BisectingTree<f64>,
    quantizer: ProductCodebooks<f64>,
}

impl Models {
    fn load(path: impl Fn(&str) -> PathBuf) -> Self {
        Self {
            means: Model::load(path("means")).unwrap(),
            balanced: Model::load(path("balanced")).unwrap(),
            stream: Stream::load(path("stream")).unwrap(),
            tree: BisectingTree::load(path("tree")).unwrap(),
            quantizer: ProductCodebooks::load(path("quantizer")).unwrap(),
        }
    }

    fn of_sample(writer: &str) -> Self {
        Self::load(|name| stored(&format!("{writer}-{name}.safetensors")))
    }

    fn save(&self, path: impl Fn(&str) -> PathBuf) {
        self.means.save(path("means")).unwrap();
        self.balanced.save(path("balanced")).unwrap();
        self.stream.save(path("stream")).unwrap();
        self.tree.save(path("tree")).unwrap();
        self.quantizer.save(path("quantizer")).unwrap();
    }

    fn results(&self, x: &Array2<f64>) -> Value {
        let mut stream = self.stream.clone();
        stream.partial_fit((x + 1.0).view(), None).unwrap();
        json!({
            "x": Vec::from_iter(x),
            "means": self.means.predict(x.view()).unwrap().to_vec(),
            "balanced": self.balanced.predict(x.view()).unwrap().to_vec(),
            "stream": self.stream.model().predict(x.view()).unwrap().to_vec(),
            "tree": self.tree.predict(x.view()).unwrap().to_vec(),
            "quantizer": Vec::from_iter(self.quantizer.encode::<u8, _>(x.view()).unwrap()),
            "next_centers": Vec::from_iter(stream.model().centers()),
        })
    }
}

#[test]
fn the_stored_samples_give_the_results_that_their_writer_got() {
    for writer in ["python", "rust"] {
        let expected: Value =
            serde_json::from_slice(&fs::read(stored(&format!("{writer}.json"))).unwrap()).unwrap();
        let x =
            Array2::from_shape_vec((40, 2), serde_json::from_value(expected["x"].clone()).unwrap()).unwrap();
        assert_eq!(Models::of_sample(writer).results(&x), expected, "{writer}");
    }
}

#[test]
fn this_release_writes_what_python_is_tested_on() {
    let folder = tempfile::tempdir().unwrap();
    Models::of_sample("rust").save(|name| folder.path().join(format!("rust-{name}.safetensors")));
    for entry in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        let sample = stored(entry.file_name().to_str().unwrap());
        assert_eq!(fs::read(entry.path()).unwrap(), fs::read(sample).unwrap());
    }
}

#[test]
fn feature_names_survive_a_step_and_a_save() {
    let (folder, mut models) = (tempfile::tempdir().unwrap(), Models::of_sample("python"));
    models.stream.partial_fit(rows().view(), None).unwrap();
    models.save(|name| folder.path().join(name));
    let Models { means, stream, tree, quantizer, .. } = Models::load(|name| folder.path().join(name));
    for names in [
        means.feature_names(),
        stream.model().feature_names(),
        tree.model().feature_names(),
        quantizer.feature_names(),
    ] {
        assert_eq!(names.unwrap(), ["width", "höhe"]);
    }
}

#[test]
fn a_stream_goes_on_with_the_same_reassignments() {
    let (folder, x) = (tempfile::tempdir().unwrap(), rows());
    let path = folder.path().join("stream");
    let mut stream =
        MiniBatchKMeans::new(9).seed(u64::MAX).reassignment_ratio(0.9).stream(x.view(), None).unwrap();
    for _ in 0..6 {
        stream.save(&path).unwrap();
        let mut loaded = Stream::<f64>::load(&path).unwrap();
        loaded.partial_fit(x.view(), None).unwrap();
        stream.partial_fit(x.view(), None).unwrap();
        assert_eq!(format!("{loaded:?}"), format!("{stream:?}"));
    }
}

#[test]
fn a_tree_of_one_leaf_survives() {
    let folder = tempfile::tempdir().unwrap();
    BisectingKMeans::new(1)
        .fit(array![[1.0], [3.0]].view())
        .unwrap()
        .tree
        .save(folder.path().join("tree"))
        .unwrap();
    let tree = BisectingTree::<f64>::load(folder.path().join("tree")).unwrap();
    assert_eq!(tree.predict(array![[7.0]].view()).unwrap(), array![0]);
}

#[test]
fn centres_are_widened_exactly_and_never_rounded() {
    let widened = Model::<f64>::load(stored("python-means.safetensors")).unwrap();
    assert_eq!(widened.centers(), Models::of_sample("python").means.centers().mapv(f64::from));
    let error = Model::<f32>::load(stored("python-balanced.safetensors")).unwrap_err();
    assert!(error.to_string().contains("Load it as f64"), "{error}");
}

#[test]
fn another_kind_of_model_or_file_is_refused() {
    let error = Model::<f64>::load(stored("python-tree.safetensors")).unwrap_err();
    assert!(error.to_string().contains("BisectingTree::load"), "{error}");
    assert!(matches!(Stream::<f64>::load(stored("rust-means.safetensors")), Err(Error::InvalidFile { .. })));
    assert!(matches!(Model::<f64>::load(stored("rust.json")), Err(Error::InvalidFile { .. })));
    assert!(matches!(
        Model::<f64>::load("nowhere"),
        Err(Error::Io { kind: std::io::ErrorKind::NotFound, .. })
    ));
}

#[test]
#[ignore = "run it once for each new format, after tests/stored/make_models.py, and keep the old files"]
fn write_the_samples() {
    let x = rows();
    let balanced = BalancedKMeans::new(KMeans::new(3)).size_max(vec![5, 30, 30]);
    let models = Models {
        means: KMeans::new(4).metric(Metric::Cosine).fit(x.mapv(|value| value as f32).view()).unwrap().model,
        balanced: balanced.fit_weighted(x.view(), x.column(0).mapv(f64::abs).view()).unwrap().model,
        stream: MiniBatchKMeans::new(3).reassignment_ratio(0.0).stream(x.view(), None).unwrap(),
        tree: BisectingKMeans::new(9).fit(x.view()).unwrap().tree,
        quantizer: ProductQuantizer::new(2).n_clusters(3).fit(x.view()).unwrap(),
    };
    serde_json::to_writer(fs::File::create_new(stored("rust.json")).unwrap(), &models.results(&x)).unwrap();
    models.save(|name| stored(&format!("rust-{name}.safetensors")));
}
