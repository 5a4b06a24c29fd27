"""Reads a table in the container that the user gave, with its text, dates and missing values.

`_input/` converts X to one numeric matrix, which neither a Pipeline's input nor a `TableKMeans`' can be.
`columns.py`, `rows.py`, `levels.py` and `units.py` serve both. The rest is for `TableKMeans`: `values.py`
reads one column, `text.py` refuses text that is no category, `suspicions.py` has the warnings, `reading.py`
and `matching.py` read a whole table for a fit and for a query, `schema.py` is what a model keeps of it, and
`frames.py` gives centres back as a table.
"""
