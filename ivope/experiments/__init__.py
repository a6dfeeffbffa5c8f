"""Experiments: files that describe them, running them on Dask, and keeping their results."""
