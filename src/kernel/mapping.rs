//! Read-only maps of files, which survive the truncation of their file.
//!
//! On Unix, reading a mapped page that its file no longer has raises SIGBUS, which ends the process. A program
//! that rewrites a file truncates it first, and a failing disk or network raises the same signal. So while any
//! *guarded* map exists, a handler puts zeros in place of the lost pages and marks the map. Its owner must ask
//! [`Mapping::has_faulted`] before it trusts a result. Windows refuses to truncate a mapped file.

#![allow(unsafe_code)]

use std::io;

use memmap2::{Mmap, MmapOptions};

pub(crate) struct Mapping {
    /// It comes first, so that it is dropped while the addresses are still this map's.
    #[cfg(unix)]
    guard: Option<guard::Guard>,
    map: Mmap,
}

impl Mapping {
    /// Maps the first `len` bytes of the file that has this descriptor in the C runtime.
    pub fn new(descriptor: i32, len: usize, _guarded: bool) -> io::Result<Self> {
        #[cfg(windows)]
        // SAFETY: the call only looks the descriptor up. An invalid handle makes `map` fail.
        let descriptor = unsafe { libc::get_osfhandle(descriptor) } as std::os::windows::io::RawHandle;
        // SAFETY: the danger is that the file changes under a reference to its bytes. They are only handed to
        // NumPy, and the crate trusts no value of a NumPy array to stay the same.
        let map = unsafe { MmapOptions::new().len(len).map(descriptor) }?;
        Ok(Self {
            #[cfg(unix)]
            guard: _guarded.then(|| guard::Guard::new(map.as_ptr().expose_provenance(), len)).transpose()?,
            map,
        })
    }

    /// Ends the guard. Dropping the result unmaps the file, which may take long.
    pub fn into_unguarded(self) -> impl Send {
        self.map
    }

    pub fn address(&self) -> usize {
        self.map.as_ptr().expose_provenance()
    }

    /// Whether some pages could not be read, and have been replaced by zeros.
    pub fn has_faulted(&self) -> bool {
        #[cfg(unix)]
        return self.guard.as_ref().is_some_and(guard::Guard::has_faulted);
        #[cfg(not(unix))]
        false
    }

    /// Takes the pages out of the process's resident set. They stay in the page cache.
    pub fn release_pages(&self) {
        #[cfg(unix)]
        // SAFETY: the map is shared and read-only, so a later read finds the same bytes in the file.
        let _only_advice = unsafe { self.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

#[cfg(unix)]
mod guard {
    use std::collections::BTreeMap;
    use std::ffi::{c_int, c_void};
    use std::sync::{Mutex, MutexGuard, PoisonError};
    use std::{io, mem, ptr};

    use libc::{SIGBUS, sigaction};

    struct Guarded {
        len: usize,
        has_faulted: bool,
    }

    struct Registry {
        by_address: BTreeMap<usize, Guarded>,
        /// The action for SIGBUS that [`on_bus_error`] has replaced, while it is installed.
        previous: Option<sigaction>,
    }

    /// The handler locks this too. That cannot deadlock on a fault, because no code reads a mapped page while
    /// it holds the lock.
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry { by_address: BTreeMap::new(), previous: None });

    fn registry() -> MutexGuard<'static, Registry> {
        REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The entry of the map at this address in the registry.
    pub struct Guard(usize);

    impl Guard {
        pub fn new(address: usize, len: usize) -> io::Result<Self> {
            let mut registry = registry();
            // Another library may have replaced the handler. If that one passes a signal back to this one, it then
            // gets the default action, since `uninstall` takes `previous`.
            if replace_action(None)?.sa_sigaction != handler_address() {
                let mut action = default_action();
                (action.sa_sigaction, action.sa_flags) = (handler_address(), libc::SA_SIGINFO);
                registry.previous = Some(replace_action(Some(&action))?);
            }
            registry.by_address.insert(address, Guarded { len, has_faulted: false });
            Ok(Self(address))
        }

        pub fn has_faulted(&self) -> bool {
            registry().by_address[&self.0].has_faulted
        }
    }

    impl Drop for Guard {
        fn drop(&mut self) {
            let mut registry = registry();
            registry.by_address.remove(&self.0);
            // A handler that another library has installed since must stay. It may pass signals on to this one.
            if registry.by_address.is_empty()
                && replace_action(None).is_ok_and(|current| current.sa_sigaction == handler_address())
            {
                uninstall(&mut registry);
            }
        }
    }

    fn uninstall(registry: &mut Registry) {
        let _cannot_fail = replace_action(Some(&registry.previous.take().unwrap_or_else(default_action)));
    }

    fn default_action() -> sigaction {
        // SAFETY: all its fields are integers or optional pointers, and zero is the default action.
        unsafe { mem::zeroed() }
    }

    fn handler_address() -> usize {
        on_bus_error as *const () as usize
    }

    /// Returns the action for SIGBUS, and replaces it if there is a `new` one.
    fn replace_action(new: Option<&sigaction>) -> io::Result<sigaction> {
        let mut old = default_action();
        // SAFETY: both pointers are valid or null. A new action is the default, one that the process had
        // before, or `on_bus_error`, whose signature is the one for `SA_SIGINFO`.
        let status = unsafe { sigaction(SIGBUS, new.map_or(ptr::null(), ptr::from_ref), &mut old) };
        if status == 0 { Ok(old) } else { Err(io::Error::last_os_error()) }
    }

    extern "C" fn on_bus_error(_signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
        // SAFETY: the system passes a valid `info` to a handler that was installed with `SA_SIGINFO`.
        let address = unsafe { (*info).si_addr() }.addr();
        let mut registry = registry();
        if let Some((&start, guarded)) = registry.by_address.range_mut(..=address).next_back()
            && address - start < guarded.len
        {
            guarded.has_faulted = true;
            let (start, flags) =
                (ptr::with_exposed_provenance_mut(start), libc::MAP_PRIVATE | libc::MAP_ANON);
            // SAFETY: the range is exactly that of a live `Mapping`, and stays readable. Its values change,
            // which they may do at any time. The `Mapping` unmaps these pages as it would its own.
            if unsafe { libc::mmap(start, guarded.len, libc::PROT_READ, flags | libc::MAP_FIXED, -1, 0) }
                == start
            {
                return;
            }
        }
        // The signal is not about a guarded map, so it goes to the action that the process had before.
        uninstall(&mut registry);
        // SAFETY: `raise` may be called in a handler. The signal is blocked until this one returns.
        unsafe { libc::raise(SIGBUS) };
    }
}
