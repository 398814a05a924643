"""A view's camera in OpenCV's convention, and the 3D points that `Unproject` computes with it."""

import numpy as np

from .kind import Array, Kind, Move, Size, Spatial


class Intrinsics(Spatial):
    name, known_by_name = "intrinsics", True

    def move(self, value: Array, move: Move, size: Size) -> Array:
        pixels, camera = move.matrices(size)
        return np.asarray(pixels @ value @ camera.T, value.dtype)


class Extrinsics(Spatial):
    name, known_by_name, fits_any_size = "extrinsics", True, True

    def move(self, value: Array, move: Move, size: Size) -> Array:
        moved = value.copy()
        moved[:3] = move.matrices(size)[1] @ value[:3]
        return moved


class PointMap(Kind):
    name, blocks_moves = "point_map", "would move the pixels from under their points. Put it before Unproject"
