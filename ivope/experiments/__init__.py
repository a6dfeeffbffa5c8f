"""Experiments: files that describe them, running them on Dask, and keeping their results."""

from ivope.experiments.launching import launch, list_runs
from ivope.experiments.recipes import collect
from ivope.experiments.study import Study, load_study

__all__ = ["Study", "collect", "launch", "list_runs", "load_study"]
