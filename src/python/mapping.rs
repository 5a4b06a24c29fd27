//! Mapped files, and the memory that is left for the page cache and for a fit of them.

use memmap2::MmapMut;
use pyo3::prelude::*;
use sysinfo::System;

use crate::kernel::mapping::Mapping;

/// Python makes an array of these bytes through `__array_interface__`, and that array keeps this object alive.
///
/// Python's own `mmap` would hold a file descriptor for each file, and a process often may have only 1,024.
#[pyclass(frozen, name = "Mapping", module = "briskmeans._native")]
pub(super) struct PyMapping(Option<Mapping>);

#[pymethods]
impl PyMapping {
    /// Maps the first `n_bytes` of an open file, which the caller may then close.
    #[new]
    fn new(descriptor: i32, n_bytes: usize, guarded: bool) -> PyResult<Self> {
        Ok(Self(Some(Mapping::new(descriptor, n_bytes, guarded)?)))
    }

    #[getter]
    fn address(&self) -> usize {
        self.get().address()
    }

    fn has_faulted(&self) -> bool {
        self.get().has_faulted()
    }

    fn release_pages(&self) {
        self.get().release_pages();
    }
}

impl PyMapping {
    fn get(&self) -> &Mapping {
        self.0.as_ref().expect("only `drop` takes the mapping")
    }
}

/// Freeing gigabytes of pages takes long, so other threads may run meanwhile.
impl Drop for PyMapping {
    fn drop(&mut self) {
        let map = self.0.take().map(Mapping::into_unguarded);
        Python::try_attach(|py| py.detach(|| drop(map)));
    }
}

/// The bytes that this process could still allocate, within the limits of the machine, its container and
/// itself.
#[pyfunction]
pub(super) fn available_memory() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    // `cgroup_limits` panics if the system's memory could not be read.
    let container = (system.total_memory() > 0).then(|| system.cgroup_limits()).flatten();
    let in_container = container.map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    // On macOS, `available_memory` includes what other programs are using.
    let unused = system.available_memory().min(system.total_memory().saturating_sub(system.used_memory()));
    let mut bytes = usize::try_from(unused.min(in_container)).unwrap_or(usize::MAX);
    // Pages that are never touched cost nothing, but count against a limit that `ulimit` has set.
    while bytes > 0 && MmapMut::map_anon(bytes).is_err() {
        bytes = bytes / 8 * 7;
    }
    bytes
}
