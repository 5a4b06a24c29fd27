"""Reads, samples and edits a table in the container that the user gave.

`_input/` converts X to one numeric matrix. A Pipeline's input cannot be treated so: it may hold text, dates
and missing values, and its transformers expect the container and the column types that they were fitted on.
"""
