//! The model file that Rust and Python share. docs/reference/model-file-format.md defines it.
//!
//! Both languages read and write it through [`ModelFile`], so a file gets the same checks in each. Every
//! later release must open it. So a change of its meaning raises [`FORMAT`], and adds a sample to
//! `tests/stored/`.

mod models;
pub(crate) mod tensors;

use std::path::Path;

use bytemuck::{Pod, pod_read_unaligned};
use safetensors::Dtype;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::tensors::{Reader, Tensor, Tensors};
use super::minibatch::DEFAULT_REASSIGNMENT_RATIO;
use super::stream::check_stream;
use crate::balanced::ModelPrices;
use crate::base::{CounterRandom, Error, Result, check_limits, collect, require, require_shape};
use crate::exec::Executor;
use crate::metric::Metric;
use crate::query::check_tree;
use crate::update::UNLABELLED;

pub(crate) const FORMAT: u32 = 1;

const FLOATS: &[Dtype] = &[Dtype::F32, Dtype::F64];

/// The names of the Python classes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Estimator {
    KMeans,
    MiniBatchKMeans,
    BalancedKMeans,
    BisectingKMeans,
    ProductQuantizer,
    TableKMeans,
}

/// The fields of the description that the crate uses. Python has more, which are skipped here.
#[derive(Serialize, Deserialize)]
struct Description {
    format: u32,
    estimator: Estimator,
    metric: String,
    n_clusters: usize,
    n_features: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    feature_names: Option<Vec<String>>,
    #[serde(default)]
    parameters: Parameters,
    #[serde(skip_serializing_if = "Option::is_none")]
    mean_weight: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    n_steps: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows_since_reassignment: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rust_random: Option<CounterRandom>,
}

#[derive(Default, Serialize, Deserialize)]
struct Parameters {
    #[serde(skip_serializing_if = "Option::is_none")]
    reassignment_ratio: Option<f64>,
}

/// Invariant: the description and the tensors have passed [`check`](Self::check).
pub(crate) struct ModelFile<'a> {
    /// The whole description, as JSON.
    pub json: String,
    pub tensors: Tensors<'a>,
    description: Description,
}

impl<'a> ModelFile<'a> {
    pub fn new(json: String, tensors: Tensors<'a>, exec: &Executor) -> Result<Self> {
        let file = Self { description: parse(&json)?, json, tensors };
        file.check(exec).map(|()| file)
    }

    pub fn write(&self, path: &Path, exec: &Executor) -> Result<()> {
        tensors::write(path, &self.json, &self.tensors, exec)
    }

    /// Reads a file, and gives it to `convert`. Any refusal of its contents names the file.
    pub fn read<T>(
        path: &Path,
        exec: &Executor,
        convert: impl FnOnce(ModelFile<'static>) -> Result<T>,
    ) -> Result<T> {
        let read = || {
            let reader = Reader::open(path)?;
            let json = reader.description()?;
            // A file from a later release is refused before its tensors are read.
            parse(&json)?;
            convert(ModelFile::new(json, reader.tensors(exec)?, exec)?)
        };
        read().map_err(|error| match error {
            Error::Io { .. } | Error::OutOfMemory { .. } | Error::Interrupted => error,
            _ => Error::InvalidFile { path: path.into(), cause: error.to_string() },
        })
    }

    fn check(&self, exec: &Executor) -> Result<()> {
        let Description { estimator, n_clusters, n_features, ref feature_names, .. } = self.description;
        check_limits(n_clusters, n_features)?;
        require(n_clusters > 0 && n_features > 0, "The model has no centres or no features.")?;
        self.metric()?;
        feature_names.iter().try_for_each(|names| require_shape("feature names", names.len(), n_features))?;
        if estimator == Estimator::ProductQuantizer {
            let n_subspaces = self.tensor("centers")?.shape.first().map_or(1, |&count| count.max(1));
            require(n_features.is_multiple_of(n_subspaces), "The subspaces do not divide the features.")?;
            return self.check_centers("centers", &[n_subspaces, n_clusters, n_features / n_subspaces], exec);
        }
        // A table's centre has a value for each level. Python checks those against the columns.
        let stored_width =
            self.tensor("centers")?.shape.last().filter(|_| estimator == Estimator::TableKMeans);
        self.check_centers("centers", &[n_clusters, *stored_width.unwrap_or(&n_features)], exec)?;
        if estimator == Estimator::BisectingKMeans {
            self.check_centers("sides", &[2 * (n_clusters - 1), n_features], exec)?;
            check_tree(&self.vector("children", Dtype::I32)?, 2 * (n_clusters - 1))?;
        }
        self.prices()?.iter().try_for_each(|prices| prices.check(n_clusters))?;
        let ratio = self.reassignment_ratio();
        self.optional("counts")?.iter().try_for_each(|counts| check_stream(counts, ratio, n_clusters))?;
        let Some(labels) = self.tensors.get("labels") else { return Ok(()) };
        labels.require("labels", &[Dtype::I32], &[labels.bytes.len() / 4])?;
        exec.try_for_each(1, labels.values::<u32>(), |label| {
            let is_unlabelled = label == UNLABELLED && estimator == Estimator::TableKMeans;
            require((label as usize) < n_clusters || is_unlabelled, "A label is not the number of a centre.")
        })
    }

    fn check_centers(&self, name: &str, shape: &[usize], exec: &Executor) -> Result<()> {
        let tensor = self.tensor(name)?;
        tensor.require(name, FLOATS, shape)?;
        let problem = format!("The tensor {name:?} contains NaN or infinity.");
        exec.try_for_each(1, tensor.floats(), |value| require(value.is_finite(), &problem))
    }

    fn metric(&self) -> Result<Metric> {
        let name = &self.description.metric;
        name.parse().map_err(|_| Error::InvalidOption(format!("The metric {name:?} is unknown.")))
    }

    fn reassignment_ratio(&self) -> f64 {
        self.description.parameters.reassignment_ratio.unwrap_or(DEFAULT_REASSIGNMENT_RATIO)
    }

    fn prices(&self) -> Result<Option<ModelPrices>> {
        let Some(prices) = self.optional("prices")? else { return Ok(None) };
        let is_balanced = self.description.estimator == Estimator::BalancedKMeans;
        require(is_balanced, "Prices need the estimator BalancedKMeans.")?;
        Ok(Some(ModelPrices { prices, mean_weight: self.description.mean_weight }))
    }

    fn tensor(&self, name: &str) -> Result<&Tensor<'a>> {
        self.tensors.get(name).ok_or_else(|| Error::InvalidOption(format!("The tensor {name:?} is missing.")))
    }

    /// The values of a tensor of one dimension. `dtype` must be that of `T`.
    fn vector<T: Pod>(&self, name: &str, dtype: Dtype) -> Result<Vec<T>> {
        let tensor = self.tensor(name)?;
        tensor.require(name, &[dtype], &[tensor.shape.iter().product()])?;
        collect(tensor.values())
    }

    /// A float64 vector that not every model has.
    fn optional(&self, name: &str) -> Result<Option<Vec<f64>>> {
        self.tensors.contains_key(name).then(|| self.vector(name, Dtype::F64)).transpose()
    }
}

/// Reads the format first, since the other fields of a later one may differ.
fn parse(json: &str) -> Result<Description> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    fn fields<T: DeserializeOwned>(json: &str) -> Result<T> {
        serde_json::from_str(json)
            .map_err(|error| Error::InvalidOption(format!("The model's description is invalid: {error}.")))
    }
    let Version { format } = fields(json)?;
    let later = format!("It has format {format}, from a later briskmeans. Upgrade to load it.");
    require(format <= FORMAT, &later)?;
    fields(json)
}

impl Tensor<'_> {
    fn require(&self, name: &str, dtypes: &[Dtype], shape: &[usize]) -> Result<()> {
        let found =
            format!("The tensor {name:?} has the type {:?} and the shape {:?}", self.dtype, self.shape);
        let expected = format!("but should have a type in {dtypes:?} and the shape {shape:?}");
        require(dtypes.contains(&self.dtype) && self.shape == shape, &format!("{found}, {expected}."))
    }

    fn values<T: Pod>(&self) -> impl ExactSizeIterator<Item = T> {
        self.bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned)
    }

    /// The values of a float32 or float64 tensor.
    fn floats(&self) -> impl ExactSizeIterator<Item = f64> {
        let is_float32 = self.dtype == Dtype::F32;
        let widen = move |bytes: &[u8]| match is_float32 {
            true => pod_read_unaligned::<f32>(bytes).into(),
            false => pod_read_unaligned::<f64>(bytes),
        };
        self.bytes.chunks_exact(self.dtype.bitsize() / 8).map(widen)
    }
}
