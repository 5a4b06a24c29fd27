"""Python's side of a call into the core: its rows, options, callbacks, random numbers and threads."""
