from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from ...shards.errors import ShardfeedError
from ..batch import Batch, Fields, Image
from ..draws import Draws

try:
    from .._streaming import scale_and_shift
except ImportError:  # installed without a compiler, or on another CPU; the results are the same
    scale_and_shift = None  # type: ignore[assignment]


@dataclass(frozen=True)
class Normalize:
    """To float32: (pixel / 255 - mean) / std, with one number each or one a channel.

    Float images count as being from 0 to 1 already. As the last stage it writes straight into the batch, or, for a
    CUDA device, runs there, so that only a quarter of the bytes is copied.
    """

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    fields: Fields = None

    def __post_init__(self) -> None:
        try:
            with np.errstate(all="ignore"):
                sound = self._for_bytes.ndim == 2 and np.isfinite(self._for_bytes).all() and np.min(self.std) > 0
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise ShardfeedError(
                f"mean and std must be numbers, or one a channel, with std above 0, not {self.mean!r} and {self.std!r}."
            )

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        return batch.update_images(lambda image, _: self.write(image, np.empty(image.shape, np.float32)), self.fields)

    def constants(self, channels: int, from_bytes: bool) -> NDArray[np.float32]:
        """A row to multiply by, and a row to add then. Every path does just that in float32, so they agree exactly."""
        constants = self._for_bytes if from_bytes else self._for_range(1)
        if constants.shape[1] not in (1, channels):
            raise ShardfeedError(
                f"Normalize has {constants.shape[1]} means, but the images have {channels} channel(s). "
                "Give one number, or one a channel."
            )
        return constants

    def write(self, image: Image, out: Image) -> Image:
        from_bytes = image.dtype.char == "B"
        constants = self.constants(image.shape[-1], from_bytes)
        if not from_bytes:
            np.add(image.astype(np.float32) * constants[0], constants[1], out=out)
        elif scale_and_shift is not None and constants.shape[1] <= 4:
            scale_and_shift(np.ascontiguousarray(image), out, constants)
        else:
            cv2.LUT(image, self._table, out)
        return out

    def _for_range(self, white: int) -> NDArray[np.float32]:
        mean, std = np.broadcast_arrays(np.atleast_1d(self.mean), np.atleast_1d(self.std))
        both = np.array([1 / (white * std), -mean / std], np.float32)
        return both[:, :1].copy() if (both == both[:, :1]).all() else both

    @cached_property
    def _for_bytes(self) -> NDArray[np.float32]:
        return self._for_range(255)

    @cached_property
    def _table(self) -> Image:
        table: Image = np.arange(256, dtype=np.float32).reshape(1, 256, 1) * self._for_bytes[0] + self._for_bytes[1]
        return table
