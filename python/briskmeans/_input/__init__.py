"""Converts data as users hold it to arrays that the Rust core can borrow.

`table.py` converts X, centres and weights. `lazy.py` computes Dask arguments first, `labels.py` reads labels,
and `names.py` checks feature names. `scratch.py` and `stack.py` hold rows that are on disk. Every form of
input must give the same bits as its values in a plain array, be copied only if necessary, and let Ctrl-C
interrupt its conversion.
"""
