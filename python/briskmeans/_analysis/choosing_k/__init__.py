"""`sweep`, which fits several values of k and scores each.

`sweep.py` takes the steps, `rows.py` hides whether the rows are a matrix or a table, `resampling.py` fits
resampled rows and rows without clusters, `uniform.py` draws the latter for a matrix, and `result.py` picks
the k that each score suggests.
"""
