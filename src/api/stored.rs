//! The stored forms of the models, under the feature `serde`.
//!
//! Every later release must open them. So a change to a field raises [`FORMAT`], migrates the earlier forms,
//! and adds a sample to `tests/stored/`. What is read gets the same checks as centres from a user.

use std::fmt;
use std::marker::PhantomData;

use ndarray::{Array2, Array3};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::bisecting::BisectingTree;
use super::model::Model;
use super::product::ProductCodebooks;
use super::stream::{Stream, check_stream};
use crate::balanced::ModelPrices;
use crate::base::{CounterRandom, require_shape};
use crate::data::Float;
use crate::metric::Metric;
use crate::query::check_tree;

/// Format 2 added a model's prices, and format 3 made their mean weight optional.
const FORMAT: u32 = 3;

/// The first field of a stored form. It refuses a form from a later release, whose other fields may differ.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "u32")]
struct Format(u32);

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(format: u32) -> Result<Self, String> {
        if format > FORMAT {
            return Err(format!(
                "This model has format {format}, from a later briskmeans. Upgrade to load it."
            ));
        }
        Ok(Self(format))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Model")]
struct StoredModel<C, P> {
    format: Format,
    metric: Metric,
    centers: C,
    prices: Option<P>,
}

/// Reads a [`StoredModel`] of any format. In an encoding without field names, such as postcard, only the
/// format tells how many fields follow.
struct ModelVisitor<C>(PhantomData<C>);

impl<'de, C: Deserialize<'de>> Visitor<'de> for ModelVisitor<C> {
    type Value = StoredModel<C, ModelPrices>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a briskmeans model")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(fields))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let format: Format = fields.next_element()?.ok_or_else(|| A::Error::missing_field("format"))?;
        let metric = fields.next_element()?.ok_or_else(|| A::Error::missing_field("metric"))?;
        let centers = fields.next_element()?.ok_or_else(|| A::Error::missing_field("centers"))?;
        let prices = match format.0 {
            ..2 => None,
            2 => {
                let old: Option<(Vec<f64>, f64)> =
                    fields.next_element()?.ok_or_else(|| A::Error::missing_field("prices"))?;
                old.map(|(prices, mean_weight)| ModelPrices { prices, mean_weight: Some(mean_weight) })
            }
            _ => fields.next_element()?.ok_or_else(|| A::Error::missing_field("prices"))?,
        };
        Ok(StoredModel { format, metric, centers, prices })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Stream")]
struct StoredStream<M, C> {
    /// The model's format number covers the whole stream.
    model: M,
    counts: C,
    rows_since_reassignment: usize,
    reassignment_ratio: f64,
    n_steps: usize,
    random: CounterRandom,
}

impl<T: Float + Serialize> Serialize for Model<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let prices = self.prices.as_ref();
        StoredModel { format: Format(FORMAT), metric: self.metric(), centers: self.centers(), prices }
            .serialize(serializer)
    }
}

impl<'de, T: Float + Deserialize<'de>> Deserialize<'de> for Model<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = &["format", "metric", "centers", "prices"];
        let StoredModel { metric, centers, prices, .. } =
            deserializer.deserialize_struct("Model", fields, ModelVisitor::<Array2<T>>(PhantomData))?;
        let mut model = Self::from_centers(centers.view(), metric).map_err(D::Error::custom)?;
        prices.iter().try_for_each(|prices| prices.check(centers.nrows())).map_err(D::Error::custom)?;
        model.prices = prices;
        Ok(model)
    }
}

impl<T: Float + Serialize> Serialize for Stream<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { ref model, ref counts, rows_since_reassignment, reassignment_ratio, n_steps, random } =
            *self;
        StoredStream { model, counts, rows_since_reassignment, reassignment_ratio, n_steps, random }
            .serialize(serializer)
    }
}

impl<'de, T: Float + Deserialize<'de>> Deserialize<'de> for Stream<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredStream { model, counts, rows_since_reassignment, reassignment_ratio, n_steps, random } =
            StoredStream::<Model<T>, Vec<f64>>::deserialize(deserializer)?;
        check_stream(&counts, reassignment_ratio, model.centers().nrows()).map_err(D::Error::custom)?;
        Ok(Self { model, counts, rows_since_reassignment, reassignment_ratio, n_steps, random })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "BisectingTree")]
struct StoredTree<M, C> {
    /// This model's format number covers the whole tree.
    leaves: M,
    sides: Option<M>,
    children: C,
}

impl<T: Float + Serialize> Serialize for BisectingTree<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StoredTree { leaves: &self.leaves, sides: self.sides.as_ref(), children: &self.children }
            .serialize(serializer)
    }
}

impl<'de, T: Float + Deserialize<'de>> Deserialize<'de> for BisectingTree<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredTree { leaves, sides, children } =
            StoredTree::<Model<T>, Vec<i32>>::deserialize(deserializer)?;
        check_tree(&children, sides.as_ref().map_or(0, |sides| sides.centers().nrows()))
            .and(require_shape("leaves", leaves.centers().nrows(), children.len() / 2 + 1))
            .map_err(D::Error::custom)?;
        Ok(Self { leaves, sides, children })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "ProductCodebooks")]
struct StoredCodebooks<C> {
    format: Format,
    centers: C,
}

impl<T: Float + Serialize> Serialize for ProductCodebooks<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StoredCodebooks { format: Format(FORMAT), centers: self.centers() }.serialize(serializer)
    }
}

impl<'de, T: Float + Deserialize<'de>> Deserialize<'de> for ProductCodebooks<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_centers(StoredCodebooks::<Array3<T>>::deserialize(deserializer)?.centers.view())
            .map_err(D::Error::custom)
    }
}
