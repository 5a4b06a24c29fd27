//! Serialises what the client and the workers exchange, so that Python can carry it without reading it.
//!
//! The format may change in any release, so every message begins with the crate's version.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::{Error, Result, zeros};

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
        // Postcard drops the text of custom errors. The only one is a failed allocation in `base::wire`.
        Some(Err(postcard::Error::SerdeDeCustom)) => Err(Error::OutOfMemory { bytes: bytes.len() }),
        _ => Err(Error::InvalidOption(
            "The client and the workers must run the same version of briskmeans.".into(),
        )),
    }
}
