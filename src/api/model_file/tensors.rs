//! Reads and writes a safetensors file: the length of a JSON header, that header, and the tensors' bytes.
//!
//! The `safetensors` crate parses and checks the header. Its own reader wants the whole file in memory, and
//! its writer cannot be interrupted, so the bytes are moved here.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::base::{Error, Result, require, zeros};
use crate::exec::Executor;

/// The one key of the header's metadata. Several keys would be written in a random order.
const KEY: &str = "briskmeans";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The bytes that are moved between two checks for an interrupt.
const CHUNK: usize = 8 << 20;

pub(crate) struct Tensor<'a> {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// The values in C order, each with its least significant byte first.
    pub bytes: Cow<'a, [u8]>,
}

pub(crate) type Tensors<'a> = BTreeMap<String, Tensor<'a>>;

/// A file whose header has been read and checked against its length.
pub(super) struct Reader<'a> {
    path: &'a Path,
    file: File,
    metadata: Metadata,
}

impl<'a> Reader<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        require_little_endian()?;
        let facts = fs::metadata(path).map_err(failed(path))?;
        require(facts.is_file(), "It is not a regular file.")?;
        let (mut file, mut prefix) = (File::open(path).map_err(failed(path))?, [0; 8]);
        let foreign = "It is not a safetensors file, or its header is cut short.";
        require(facts.len() >= 8, foreign)?;
        file.read_exact(&mut prefix).map_err(failed(path))?;
        let header_bytes = u64::from_le_bytes(prefix);
        require(header_bytes <= MAX_HEADER_BYTES.min(facts.len() - 8), foreign)?;
        let mut header = zeros(header_bytes as usize)?;
        file.read_exact(&mut header).map_err(failed(path))?;
        let metadata: Metadata = serde_json::from_slice(&header)
            .map_err(|error| Error::InvalidOption(format!("Its safetensors header is invalid: {error}.")))?;
        let (found, expected) = (facts.len() - 8 - header_bytes, metadata.data_len() as u64);
        let cause =
            format!("It is truncated or damaged: its tensors have {found} bytes, and not {expected}.");
        require(found == expected, &cause)?;
        Ok(Self { path, file, metadata })
    }

    /// The JSON that describes the model.
    pub fn description(&self) -> Result<String> {
        let found = self.metadata.metadata().as_ref().and_then(|metadata| metadata.get(KEY)).cloned();
        found.ok_or_else(|| Error::InvalidOption("It is a safetensors file, but no briskmeans model.".into()))
    }

    pub fn tensors(mut self, exec: &Executor) -> Result<Tensors<'static>> {
        let mut tensors = Tensors::new();
        for name in self.metadata.offset_keys() {
            let TensorInfo { dtype, shape, data_offsets: (start, end) } =
                self.metadata.info(&name).expect("the name is the header's own").clone();
            let mut bytes = zeros(end - start)?;
            for chunk in bytes.chunks_mut(CHUNK) {
                exec.checkpoint()?;
                self.file.read_exact(chunk).map_err(failed(self.path))?;
            }
            tensors.insert(name, Tensor { dtype, shape, bytes: bytes.into() });
        }
        Ok(tensors)
    }
}

/// Writes a new file beside `path`, and then renames it. So `path` is always the old file or the whole new one.
pub(super) fn write(path: &Path, description: &str, tensors: &Tensors, exec: &Executor) -> Result<()> {
    require_little_endian()?;
    // With the widest types first, every tensor is aligned for its type.
    let mut ordered = Vec::from_iter(tensors);
    ordered.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype.bitsize()));
    let header = header(description, &ordered)?;

    // A symbolic link keeps pointing at the model, and a file that is replaced keeps its permissions.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failed(path))?;
    let old = fs::metadata(&target).ok();
    let (Some(folder), true) = (target.parent(), old.as_ref().is_none_or(fs::Metadata::is_file)) else {
        return Err(failed(path)(io::Error::other("It exists, and is not a regular file.")));
    };
    let create = |temporary: &Path| File::create_new(temporary);
    let mut new =
        tempfile::Builder::new().prefix(".briskmeans-").make_in(folder, create).map_err(failed(path))?;
    let file = new.as_file_mut();
    old.map_or(Ok(()), |old| file.set_permissions(old.permissions())).map_err(failed(path))?;
    let prefix = (header.len() as u64).to_le_bytes();
    let parts = [&prefix[..], &header].into_iter().chain(ordered.iter().map(|(_, tensor)| &*tensor.bytes));
    for chunk in parts.flat_map(|part| part.chunks(CHUNK)) {
        exec.checkpoint()?;
        file.write_all(chunk).map_err(failed(path))?;
    }
    file.sync_all().map_err(failed(path))?;
    new.persist(&target).map(drop).map_err(|error| failed(path)(error.error))
}

fn header(description: &str, tensors: &[(&String, &Tensor)]) -> Result<Vec<u8>> {
    let mut end = 0;
    let infos = tensors.iter().map(|&(name, Tensor { dtype, shape, bytes })| {
        end += bytes.len();
        (
            name.clone(),
            TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (end - bytes.len(), end) },
        )
    });
    let metadata = Metadata::new(Some(HashMap::from([(KEY.into(), description.into())])), infos.collect())
        .map_err(|error| Error::InvalidOption(error.to_string()))?;
    let mut header = serde_json::to_vec(&metadata).expect("a header has only text and integers");
    header.resize(header.len().next_multiple_of(8), b' ');
    require(
        header.len() as u64 <= MAX_HEADER_BYTES,
        "The feature names take more than a file's limit of 100 MB.",
    )?;
    Ok(header)
}

fn require_little_endian() -> Result<()> {
    require(cfg!(target_endian = "little"), "Model files need a little-endian processor.")
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io { path: path.into(), kind: error.kind(), message: error.to_string() }
}
