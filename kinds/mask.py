"""Masks, height × width: a .npy, or an image of grey levels or of a palette's numbers."""

from typing import Any

from shardfeed.shards.codecs import arrays, images

from .kind import Picture

_NAMES = {"mask", "masks", "seg", "segmentation", "segmap", "semantic", "instance", "trimap"}
_NAMES |= {"annotation", "annotations", "label", "labels", "labelmap"}


class Mask(Picture):
    name, known_by_name, precedence = "mask", True, 3
    usual_names, from_images = _NAMES, True

    def decode(self, data: bytes, limit: int) -> Any:
        return arrays.decode(data, limit) if data.startswith(arrays.MAGIC) else images.decode_plane(data)
