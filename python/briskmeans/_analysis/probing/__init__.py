"""Finds out which columns a Pipeline uses, and how, by treating its transformers as a black box.

Transformers can be arbitrary user code, so `get_feature_names_out` cannot be trusted. Instead, a *probe*
changes some cells in a sample of X, transforms the sample again, and compares the output with the original.
"""
