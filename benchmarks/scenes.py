"""A CO3D-style corpus, and the usual way to load one of its views."""

import gzip
import json
import random
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from . import corpus

_SCENES, _FRAMES, _WIDTH, _HEIGHT = 6, 25, 1000, 750


@cache
def source() -> Path:
    """It is drawn on first use. Depth is a smooth surface inside an elliptical mask."""
    folder = corpus.DATA / "scenes"
    if (folder / "things_train.jgz").exists():
        return corpus.in_memory(folder)
    rows, columns = np.mgrid[-1 : 1 : _HEIGHT * 1j, -1 : 1 : _WIDTH * 1j]
    camera = {"intri": [[900, 0, _WIDTH / 2], [0, 900, _HEIGHT / 2], [0, 0, 1]], "extri": np.eye(3, 4).tolist()}
    listed: dict[str, list[dict[str, Any]]] = {}
    for scene, photo in enumerate(corpus.photographs()[:_SCENES]):
        for part in ("images", "depths", "depth_masks"):
            (folder / str(scene) / part).mkdir(parents=True, exist_ok=True)
        for frame in range(_FRAMES):
            path, inside = f"{scene}/images/{frame}.jpg", rows**2 + columns**2 < 0.6
            ImageOps.fit(photo, (_WIDTH, _HEIGHT), bleed=frame / 200).save(folder / path, quality=95)
            depth = (4 + np.sin(3 * rows + frame) + np.cos(4 * columns + scene)).astype(np.float16)
            Image.fromarray(depth.view(np.uint16)).save(folder / f"{scene}/depths/{frame}.jpg.geometric.png")
            Image.fromarray(inside * np.uint8(255)).save(folder / f"{scene}/depth_masks/{frame}.png")
            listed.setdefault(str(scene), []).append({"filepath": path, **camera})
    (folder / "things_train.jgz").write_bytes(gzip.compress(json.dumps(listed).encode()))
    return folder


def usual_view(frame: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    path, (intrinsics, extrinsics) = (
        str(source() / frame["filepath"]),
        (np.array(frame[n], "f4") for n in ("intri", "extri")),
    )
    depth = np.array(Image.open(path.replace("/images/", "/depths/") + ".geometric.png")).view(np.float16).astype("f4")
    depth[np.array(Image.open(path.replace("/images/", "/depth_masks/")[:-3] + "png")) <= 128] = 0
    depth[depth > np.percentile(depth, 98)] = 0
    pictures = [Image.open(path).convert("RGB"), Image.fromarray(depth)]

    def crop(size: Any) -> None:
        corner = np.maximum(intrinsics[:2, 2].astype(int) - size // 2, 0)
        pictures[:] = [picture.crop((*corner.tolist(), *(corner + size).tolist())) for picture in pictures]
        intrinsics[:2, 2] -= corner

    crop(np.array([int(side * min(random.uniform(0.8, 1.2), 1)) // 2 * 2 for side in pictures[0].size]))
    factor = max((np.array([width, height]) + 4 + random.triangular(0, 0.3, 0) * width) / pictures[0].size)
    size = int(pictures[0].width * factor), int(pictures[0].height * factor)
    pictures[:] = pictures[0].resize(size, Image.Resampling.LANCZOS), pictures[1].resize(size, Image.Resampling.NEAREST)
    intrinsics[:2] *= factor
    crop(np.array([width, height]))

    depth, (across, down) = (
        np.array(pictures[1]),
        np.meshgrid(np.arange(width, dtype="f4"), np.arange(height, dtype="f4")),
    )
    rays = (across - intrinsics[0, 2]) / intrinsics[0, 0], (down - intrinsics[1, 2]) / intrinsics[1, 1]
    points = np.stack([rays[0] * depth, rays[1] * depth, depth], axis=-1)
    found = {
        "depth": depth,
        "mask": depth > 1e-8,
        "cam": points,
        "world": (points - extrinsics[:, 3]) @ extrinsics[:, :3],
    }
    return {"image": pictures[0], "intrinsics": intrinsics, "extrinsics": extrinsics, **found}
