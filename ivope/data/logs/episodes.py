"""Arithmetic on runs of rows. `ends` flags the last row of each episode."""

import numpy as np


def run_ends(labels: np.ndarray) -> np.ndarray:
    """Flags the last row of each run of equal labels."""
    return np.r_[labels[1:] != labels[:-1], True]


def first_rows(ends: np.ndarray) -> np.ndarray:
    """The first row of each episode."""
    return np.flatnonzero(np.r_[True, ends[:-1]])


def lengths(ends: np.ndarray) -> np.ndarray:
    """The number of rows of each episode."""
    return np.diff(np.flatnonzero(ends), prepend=-1)


def numbering(ends: np.ndarray) -> np.ndarray:
    """The episode of each row."""
    return np.cumsum(ends) - ends


def renumbering(kept: np.ndarray) -> np.ndarray:
    """Each episode's number among those that a mask keeps, or -1. The number -1 stays so."""
    return np.append(np.where(kept, kept.cumsum() - 1, -1), -1)


def positions(ends: np.ndarray) -> np.ndarray:
    """Each row's position in its episode, from 0."""
    return np.arange(len(ends)) - first_rows(ends)[numbering(ends)]


def longest_endings(ends: np.ndarray) -> np.ndarray:
    """Flags the last rows of the episodes of the greatest length."""
    sizes = lengths(ends)
    return ends & np.repeat(sizes == sizes.max(), sizes)
