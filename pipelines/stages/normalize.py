from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from ...shards.errors import ShardfeedError
from ..batch import Batch, Fields, Image
from ..draws import Draws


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
            sound = self.constants.ndim == 2 and np.isfinite(self.constants).all() and (self.constants[1] > 0).all()
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise ShardfeedError(
                f"mean and std must be numbers, or one a channel, with std above 0, not {self.mean!r} and {self.std!r}."
            )

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        return batch.update_images(lambda image, _: self.write(image, np.empty(image.shape, np.float32)), self.fields)

    @cached_property
    def constants(self) -> NDArray[np.float32]:
        """The means over the deviations: one column, or one a channel."""
        both = np.array(np.broadcast_arrays(np.atleast_1d(self.mean), np.atleast_1d(self.std)), np.float32)
        return both[:, :1] if (both == both[:, :1]).all() else both

    def check(self, channels: int) -> None:
        if self.constants.shape[1] not in (1, channels):
            raise ShardfeedError(
                f"Normalize has {self.constants.shape[1]} means, but the images have {channels} channel(s). "
                "Give one number, or one a channel."
            )

    def write(self, image: Image, out: Image) -> Image:
        self.check(image.shape[-1])
        if image.dtype == np.uint8:
            cv2.LUT(image, self._table, out)
        else:
            np.divide(image - self.constants[0], self.constants[1], out=out)
        return out

    @cached_property
    def _table(self) -> Image:
        levels = np.arange(256, dtype=np.float32).reshape(1, 256, 1) / np.float32(255)
        table: Image = (levels - self.constants[0]) / self.constants[1]
        return table
