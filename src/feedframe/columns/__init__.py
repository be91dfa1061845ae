"""Columns in memory.

A column is a NumPy array of (rows, *shape) when it is dense, numeric and has no nulls, since that is what most
batches are made of. Otherwise it is an Arrow array of the type that `parts.arrow_type` gives.
"""
