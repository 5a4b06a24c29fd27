//! `save` and `load` for each of the Rust models.

use std::path::Path;

use bytemuck::{Pod, cast_slice};
use ndarray::{Array, ArrayView, Dimension, Ix2, Ix3, IxDyn, aview1};
use safetensors::Dtype;

use super::tensors::{Tensor, Tensors};
use super::{Description, Estimator, FORMAT, ModelFile, Parameters};
use crate::api::bisecting::BisectingTree;
use crate::api::call::Call;
use crate::api::model::Model;
use crate::api::product::ProductCodebooks;
use crate::api::stream::Stream;
use crate::base::{CounterRandom, Result, collect, require, zeros};
use crate::data::Float;
use crate::metric::Metric;

impl<T: Float> Model<T> {
    /// Writes a safetensors file, which Python's `briskmeans.load` opens too. It replaces `path` atomically.
    ///
    /// ```
    /// use briskmeans::ndarray::array;
    /// use briskmeans::{KMeans, Model};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("model.safetensors");
    /// let data = array![[0.0_f32], [1.0], [9.0]];
    /// let fit = KMeans::new(2).fit(data.view())?;
    /// fit.model.save(&path)?;
    /// assert_eq!(Model::<f32>::load(&path)?.predict(data.view())?, fit.labels);
    /// # Ok::<(), briskmeans::Error>(())
    /// ```
    ///
    /// # Errors
    /// With [`Error::Io`](crate::base::error::Error::Io) if the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let estimator = if self.prices.is_some() { Estimator::BalancedKMeans } else { Estimator::KMeans };
        self.contents(estimator).write(path.as_ref())
    }

    /// Opens a saved `KMeans`, `BalancedKMeans` or `MiniBatchKMeans`, from Rust or from Python.
    ///
    /// `Model<f64>` also takes float32 centres, and gives the same labels with them.
    ///
    /// # Errors
    /// With [`Error::Io`](crate::base::error::Error::Io) if the file cannot be read. With
    /// [`Error::InvalidFile`](crate::base::error::Error::InvalidFile) if it is damaged, is from a later
    /// release, holds another kind of model, or has centres that `T` would round.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let kinds = [Estimator::KMeans, Estimator::BalancedKMeans, Estimator::MiniBatchKMeans];
        read(path.as_ref(), &kinds, |file| file.model())
    }

    fn contents(&self, estimator: Estimator) -> Contents<'_> {
        let mut contents =
            Contents::new(estimator, self.metric(), self.centers().dim(), self.feature_names());
        contents.add("centers", float_dtype::<T>(), self.centers());
        if let Some(prices) = &self.prices {
            contents.add("prices", Dtype::F64, aview1(&prices.prices));
            contents.description.mean_weight = prices.mean_weight;
        }
        contents
    }
}

impl<T: Float> Stream<T> {
    /// As [`Model::save`]. A stream that is saved and loaded goes on with the same bits.
    ///
    /// # Errors
    /// As [`Model::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut contents = self.model.contents(Estimator::MiniBatchKMeans);
        contents.add("counts", Dtype::F64, aview1(&self.counts));
        contents.description = Description {
            parameters: Parameters { reassignment_ratio: Some(self.reassignment_ratio) },
            n_steps: Some(self.n_steps),
            rows_since_reassignment: Some(self.rows_since_reassignment),
            rust_random: Some(self.random),
            ..contents.description
        };
        contents.write(path.as_ref())
    }

    /// Opens a saved `MiniBatchKMeans`. The crate does not have NumPy's generators, so a stream from Python
    /// draws its later reassignments from the seed 0.
    ///
    /// # Errors
    /// As [`Model::load`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read(path.as_ref(), &[Estimator::MiniBatchKMeans], |file| {
            let Description { n_clusters, n_steps, rows_since_reassignment, rust_random, .. } =
                file.description;
            Ok(Self {
                model: file.model()?,
                counts: file.optional("counts")?.map_or_else(|| zeros(n_clusters), Ok)?,
                rows_since_reassignment: rows_since_reassignment.unwrap_or(0),
                reassignment_ratio: file.reassignment_ratio(),
                n_steps: n_steps.unwrap_or(0),
                random: rust_random.unwrap_or(CounterRandom::new(0)),
            })
        })
    }
}

impl<T: Float> BisectingTree<T> {
    /// As [`Model::save`].
    ///
    /// # Errors
    /// As [`Model::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut contents = self.leaves.contents(Estimator::BisectingKMeans);
        let no_sides = self.leaves.centers().split_at(ndarray::Axis(0), 0).0;
        contents.add("sides", float_dtype::<T>(), self.sides.as_ref().map_or(no_sides, Model::centers));
        contents.add("children", Dtype::I32, aview1(&self.children));
        contents.write(path.as_ref())
    }

    /// Opens a saved `BisectingKMeans`.
    ///
    /// # Errors
    /// As [`Model::load`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read(path.as_ref(), &[Estimator::BisectingKMeans], |file| {
            let children: Vec<i32> = file.vector("children", Dtype::I32)?;
            let sides = Model::of_array(file.array::<T, Ix2>("sides")?, file.metric()?);
            Ok(Self { leaves: file.model()?, sides: (!children.is_empty()).then_some(sides), children })
        })
    }
}

impl<T: Float> ProductCodebooks<T> {
    /// As [`Model::save`].
    ///
    /// # Errors
    /// As [`Model::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (n_subspaces, n_clusters, width) = self.centers().dim();
        let shape = (n_clusters, n_subspaces * width);
        let mut contents =
            Contents::new(Estimator::ProductQuantizer, Metric::Euclidean, shape, self.feature_names());
        contents.add("centers", float_dtype::<T>(), self.centers());
        contents.write(path.as_ref())
    }

    /// Opens a saved `ProductQuantizer`.
    ///
    /// # Errors
    /// As [`Model::load`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read(path.as_ref(), &[Estimator::ProductQuantizer], |file| {
            let mut codebooks = Self::from_centers(file.array::<T, Ix3>("centers")?.view())?;
            codebooks.feature_names = file.description.feature_names.map(Into::into);
            Ok(codebooks)
        })
    }
}

fn float_dtype<T: Float>() -> Dtype {
    if T::IS_F32 { Dtype::F32 } else { Dtype::F64 }
}

/// A file that is being put together.
struct Contents<'a> {
    description: Description,
    tensors: Tensors<'a>,
}

impl<'a> Contents<'a> {
    fn new(
        estimator: Estimator,
        metric: Metric,
        (n_clusters, n_features): (usize, usize),
        feature_names: Option<&[String]>,
    ) -> Self {
        let description = Description {
            format: FORMAT,
            estimator,
            metric: <&str>::from(metric).into(),
            n_clusters,
            n_features,
            feature_names: feature_names.map(<[String]>::to_vec),
            parameters: Parameters::default(),
            mean_weight: None,
            n_steps: None,
            rows_since_reassignment: None,
            rust_random: None,
        };
        Self { description, tensors: Tensors::new() }
    }

    fn add<T: Pod, D: Dimension>(&mut self, name: &str, dtype: Dtype, array: ArrayView<'a, T, D>) {
        let bytes = cast_slice(array.to_slice().expect("a model's arrays are in C order"));
        self.tensors.insert(name.into(), Tensor { dtype, shape: array.shape().into(), bytes: bytes.into() });
    }

    fn write(self, path: &Path) -> Result<()> {
        let json = serde_json::to_string(&self.description).expect("a description has only text and numbers");
        Call::new(Metric::default(), None)?
            .with_executor(|exec| ModelFile::new(json, self.tensors, exec)?.write(path, exec))
    }
}

/// Reads a file that must hold one of the `kinds` of model.
fn read<M>(path: &Path, kinds: &[Estimator], convert: impl FnOnce(ModelFile) -> Result<M>) -> Result<M> {
    Call::new(Metric::default(), None)?.with_executor(|exec| {
        ModelFile::read(path, exec, |file| {
            let estimator = file.description.estimator;
            let loader = match estimator {
                Estimator::BisectingKMeans => "BisectingTree",
                Estimator::ProductQuantizer => "ProductCodebooks",
                _ => "Model",
            };
            require(kinds.contains(&estimator), &format!("It holds a {estimator:?}. Use {loader}::load."))?;
            convert(file)
        })
    })
}

impl ModelFile<'_> {
    fn model<T: Float>(&self) -> Result<Model<T>> {
        let mut model = Model::of_array(self.array("centers")?, self.metric()?);
        model.prices = self.prices()?;
        model.feature_names = self.description.feature_names.as_deref().map(Into::into);
        Ok(model)
    }

    /// A tensor of centres, whose dimensions have been checked to be those of `D`.
    fn array<T: Float, D: Dimension>(&self, name: &str) -> Result<Array<T, D>> {
        let tensor = self.tensor(name)?;
        let is_exact = tensor.dtype == Dtype::F32 || !T::IS_F32;
        require(is_exact, "Its centres are float64, which f32 would round. Load it as f64.")?;
        let values = Array::from_shape_vec(IxDyn(&tensor.shape), collect(tensor.floats().map(T::narrow))?);
        Ok(values.and_then(Array::into_dimensionality).expect("the shape has been checked"))
    }
}
