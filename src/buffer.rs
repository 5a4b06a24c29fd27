//! Allocations that grow with the problem: zeroed, and an error rather than an abort when too large.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

use crate::error::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;

/// A vector of `len` zeros.
pub(crate) fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len)
        .map_err(|()| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })
}

/// The first `len` items of a scratch vector, which only ever grows.
pub(crate) fn room<T: Zeroable + Copy>(scratch: &mut Vec<T>, len: usize) -> &mut [T] {
    if scratch.len() < len {
        scratch.resize(len, T::zeroed());
    }
    &mut scratch[..len]
}

/// Zeros that start on a cache line. Large ones ask for huge pages, since faulting in small pages
/// can cost more than the pass that fills them.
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
