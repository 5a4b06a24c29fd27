"""Finds out what a Pipeline's transformers do by running them on changed samples of X."""
