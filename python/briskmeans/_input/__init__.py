"""Converts data as users hold it to arrays that the Rust core can borrow.

The entry points are in `table.py`. Every form of input must give the same bits as its values in a plain
array, be copied only if necessary, and let Ctrl-C interrupt its conversion.
"""
