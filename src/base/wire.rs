//! Serde for long vectors of numbers: `#[serde(with = "crate::base::wire")]`.
//!
//! It copies a vector as plain bytes, which is many times faster than serde's element-by-element default, and
//! its allocation can fail without an abort. The types that a distributed fit sends between processes use it.

use std::ops::DerefMut;

use bytemuck::Pod;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serializer};

use super::alloc::{Buffer, zeros};

pub(crate) trait Vector: DerefMut<Target = [Self::Item]> + Sized {
    type Item: Pod;

    fn zeroed(len: usize) -> crate::base::error::Result<Self>;
}

impl<T: Pod> Vector for Vec<T> {
    type Item = T;

    fn zeroed(len: usize) -> crate::base::error::Result<Self> {
        zeros(len)
    }
}

impl<T: Pod> Vector for Buffer<T> {
    type Item = T;

    fn zeroed(len: usize) -> crate::base::error::Result<Self> {
        Self::zeroed(len)
    }
}

pub(crate) fn serialize<T: Pod, S: Serializer>(values: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytemuck::cast_slice(values))
}

pub(crate) fn deserialize<'de, V: Vector, D: Deserializer<'de>>(deserializer: D) -> Result<V, D::Error> {
    let bytes = <&[u8]>::deserialize(deserializer)?;
    let mut vector = V::zeroed(bytes.len() / size_of::<V::Item>()).map_err(D::Error::custom)?;
    bytemuck::cast_slice_mut(&mut vector).copy_from_slice(bytes);
    Ok(vector)
}
