"""Frames stored as PNG or JPEG."""

import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ivope.data import limits
from ivope.data.files import require


def decode(frames: Iterable[Any], extra: str) -> np.ndarray:
    """An array with a row for each encoded frame. `extra` is the one to suggest for Pillow."""
    open_image = require("PIL.Image", extra).open
    images = [open_image(io.BytesIO(bytes(frame)), formats=("PNG", "JPEG")) for frame in frames]
    limits.check_size(nbytes=sum(math.prod(one.size) * len(one.getbands()) for one in images))
    return np.array([np.asarray(image) for image in images])
