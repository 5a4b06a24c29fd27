"""The arguments of calls into the Rust core: rows, options, callbacks, random numbers and threads."""
