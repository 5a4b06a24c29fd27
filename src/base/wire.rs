//! Messages between a client and its workers, as bytes.
//!
//! Long vectors of numbers go through this module (`#[serde(with = "crate::base::wire")]`). As plain bytes
//! they travel many times faster than one by one, and their allocation can fail without an abort.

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

#[cfg(any(test, feature = "python"))]
pub(crate) use messages::{from_bytes, to_bytes};

#[cfg(any(test, feature = "python"))]
mod messages {
    use serde::Serialize;
    use serde::de::DeserializeOwned;

    use crate::base::alloc::zeros;
    use crate::base::error::{Error, Result};

    const HEADER: &[u8] = concat!("briskmeans ", env!("CARGO_PKG_VERSION"), ";").as_bytes();

    pub(crate) fn to_bytes(message: &impl Serialize) -> Result<Vec<u8>> {
        let failed = |error: postcard::Error| Error::InvalidOption(error.to_string());
        let size = postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default());
        let mut bytes = zeros(HEADER.len() + size.map_err(failed)?)?;
        let (header, body) = bytes.split_at_mut(HEADER.len());
        header.copy_from_slice(HEADER);
        postcard::to_slice(message, body).map_err(failed)?;
        Ok(bytes)
    }

    pub(crate) fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
        match bytes.strip_prefix(HEADER).map(postcard::from_bytes) {
            Some(Ok(message)) => Ok(message),
            // Postcard drops the text of the one custom error, which is that of `deserialize`.
            Some(Err(postcard::Error::SerdeDeCustom)) => Err(Error::OutOfMemory { bytes: bytes.len() }),
            _ => Err(Error::InvalidOption(
                "The client and the workers must run the same version of briskmeans.".into(),
            )),
        }
    }
}
