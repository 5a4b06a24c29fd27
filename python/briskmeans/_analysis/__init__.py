"""`summarize`, `sweep` and `align`, and what they share with the plots. No estimator depends on this package.

`summarize` takes these steps:

1. `pipeline.py` separates the transformers from the model, and `clustering.py` labels the rows.
2. `probing/` finds out which columns of X the transformers use, and how they interpret them.
3. `features.py` turns those columns into numeric features, reading them through `_tables/`.
4. `moments.py` averages the features, `profile.py` ranks them, and `summary.py` builds the result.
"""
