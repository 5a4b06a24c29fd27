//! Fallible allocation, so that running out of memory is an error and not an abort.
//!
//! Whatever grows with the rows, the clusters or the features is allocated here. `vec!`, `Iterator::collect`,
//! `Vec::push` and stable sorts abort on failure, so they serve only small, fixed sizes. `tests::memory`
//! fails every large request in turn.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

use super::error::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;

/// The error for a failed allocation of `len` items.
pub(crate) fn out_of_memory<T>(len: usize) -> Error {
    Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) }
}

/// A vector of `len` zeros.
pub(crate) fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| out_of_memory::<T>(len))
}

/// A vector of `len` copies of `item`.
pub(crate) fn filled<T: Clone>(len: usize, item: T) -> Result<Vec<T>> {
    collect(std::iter::repeat_n(item, len))
}

pub(crate) fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    reserve(&mut vector, items.len())?;
    vector.extend(items);
    Ok(vector)
}

/// Makes sure that `count` more items can be pushed without an allocation.
#[inline]
pub(crate) fn reserve<T>(vector: &mut Vec<T>, count: usize) -> Result<()> {
    vector.try_reserve(count).map_err(|_| out_of_memory::<T>(vector.len().saturating_add(count)))
}

#[inline]
pub(crate) fn push<T>(vector: &mut Vec<T>, item: T) -> Result<()> {
    reserve(vector, 1)?;
    vector.push(item);
    Ok(())
}

/// The first `len` items of a scratch vector. If the vector is too short, it is replaced by one of zeros.
#[inline]
pub(crate) fn ensure_len<T: Zeroable>(scratch: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    #[cold]
    fn grow<T: Zeroable>(scratch: &mut Vec<T>, len: usize) -> Result<()> {
        *scratch = Vec::new();
        *scratch = zeros(len)?;
        Ok(())
    }
    if scratch.len() < len {
        grow(scratch, len)?;
    }
    Ok(&mut scratch[..len])
}

/// [`OnceLock::get_or_init`] with a `make` that can fail. Threads that race may each call it, and one result
/// is kept.
#[inline]
pub(crate) fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// A zeroed array that is aligned to a cache line.
///
/// A large one asks for huge pages. Faulting in small pages can cost more than the pass that fills them, and
/// freeing them delays the response to an interrupt.
pub(crate) struct Buffer<T> {
    memory: Memory,
    start: usize,
    end: usize,
    items: PhantomData<T>,
}

enum Memory {
    Heap(Vec<u8>),
    Mapped(MmapMut),
}

impl<T: Pod> Buffer<T> {
    pub fn zeroed(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let (start, memory) = if bytes < HUGE_PAGE {
            let heap = zeros::<u8>(bytes + 64)?;
            (heap.as_ptr().align_offset(64), Memory::Heap(heap))
        } else {
            let map = MmapMut::map_anon(bytes.saturating_add(2 * HUGE_PAGE))
                .map_err(|_| Error::OutOfMemory { bytes })?;
            #[cfg(target_os = "linux")]
            let _only_advice = map.advise(memmap2::Advice::HugePage);
            (map.as_ptr().align_offset(HUGE_PAGE), Memory::Mapped(map))
        };
        Ok(Self { memory, start, end: start + bytes, items: PhantomData })
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let bytes: &[u8] = match &self.memory {
            Memory::Heap(heap) => heap,
            Memory::Mapped(map) => map,
        };
        bytemuck::cast_slice(&bytes[self.start..self.end])
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = match &mut self.memory {
            Memory::Heap(heap) => heap,
            Memory::Mapped(map) => map,
        };
        bytemuck::cast_slice_mut(&mut bytes[self.start..self.end])
    }
}
