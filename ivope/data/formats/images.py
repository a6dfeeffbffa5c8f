"""Frames stored as PNG or JPEG."""

import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ivope.data import limits
from ivope.data.files import require

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_DEPTH = 24  # Where a PNG file states its bits for each channel.


def decode(frames: Iterable[Any], extra: str, channels: int = 0) -> np.ndarray:
    """An array with a row for each encoded frame: uint16 if they have 16 bits, and else uint8.

    Args:
        frames: Each frame's bytes.
        extra: The extra to suggest if a library is missing.
        channels: How many channels to give, on an axis of their own. By default, as stored.
    """
    open_image, files = require("PIL.Image", extra).open, [bytes(frame) for frame in frames]
    images = [open_image(io.BytesIO(file), formats=("PNG", "JPEG")) for file in files]
    limits.check_size(nbytes=sum(math.prod(one.size) * len(one.getbands()) for one in images))

    def pixels(image: Any, file: bytes) -> np.ndarray:
        if image.format != "PNG" or file[_PNG_DEPTH] != 16:
            as_stored = not channels or (image.mode == "P" and channels == 1)  # Labels of pixels.
            return np.asarray(image if as_stored else image.convert(_MODES[channels]))
        if image.mode.startswith("I"):
            return np.asarray(image, np.uint16)
        # Pillow keeps only 8 bits of an image with several channels.
        width, height, rows, _ = require("png", extra).Reader(bytes=file).read()
        return np.array(list(rows), np.uint16).reshape(height, width, -1)

    found = np.array([pixels(image, file) for image, file in zip(images, files, strict=True)])
    return found[..., None] if channels and found.ndim == 3 else found


def size(frame: bytes, extra: str) -> tuple[int, int]:
    """An encoded frame's width and height."""
    return require("PIL.Image", extra).open(io.BytesIO(frame), formats=("PNG", "JPEG")).size
