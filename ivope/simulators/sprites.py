"""Hearts on a 64×64 grid, drawn to match those of dSprites (Matthey and others, 2017)."""

import functools

import numpy as np

SIDE = 64
STEPS = (6, 40, 32, 32)  # How many values the size, turn and two positions take.
_REACH = 13  # No heart extends further than this from its origin, in pixels.
_FINE = 16  # The cells to a unit of the outline, in the mask that pixels are looked up in.
_HALF = 20 * _FINE


@functools.cache
def _mask() -> np.ndarray:
    """The inside of the outline, by rows of rising y. Each x crosses it twice."""
    y, x = (np.mgrid[-_HALF : _HALF + 1, -_HALF : _HALF + 1]) / _FINE
    upper = np.arcsin(np.cbrt(np.abs(x) / 16).clip(max=1))

    def height(t: np.ndarray) -> np.ndarray:
        return 13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t) + 2.3

    return (np.abs(x) < 16) & (height(np.pi - upper) <= y) & (y <= height(upper))


def hearts(size: np.ndarray, turn: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Draws a binary image for each set of indices into `STEPS`, shape (n, 64, 64)."""
    images = np.zeros((len(size), SIDE, SIDE), np.float32)
    for image, i, j, kx, ky in zip(images, size, turn, across, down, strict=True):
        column, row = 15.5 + 32 * kx / 31, 15.5 + 32 * ky / 31
        box = tuple(slice(int(c) - _REACH, int(c) + _REACH + 2) for c in (row, column))
        rows, columns = np.ogrid[box]
        # Undoing the turn and the scale gives each pixel's place on the outline's plane.
        plane = (columns - column + 1j * (row - rows)) * np.exp(-2j * np.pi * j / 39)
        plane *= _FINE / (0.63 * (0.5 + 0.1 * i))
        y, x = (np.rint(c).astype(int).clip(-_HALF, _HALF) for c in (plane.imag, plane.real))
        image[box] = _mask()[y + _HALF, x + _HALF]
    return images


def with_noise(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return images + 0.1 * rng.standard_normal(images.shape, np.float32)


def test_hearts() -> np.ndarray:
    """The 588 images on which fits are scored."""
    places = range(0, 31, 5)
    grid = np.meshgrid([0, 3, 5], [0, 10, 20, 30], places, places, indexing="ij")
    return hearts(*(axis.ravel() for axis in grid))


def score(images: np.ndarray) -> np.ndarray:
    """The true effect of an image, which grows with the square of its area."""
    directions = np.random.default_rng(0).random((SIDE * SIDE, 10), np.float32)
    projections = (images.reshape(len(images), -1) @ directions).astype(np.float64)
    return ((projections**2).mean(1) - 5000) / 1000
