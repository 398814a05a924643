"""CO3D-style scenes of one known point, with none of shardfeed's code."""

import gzip
import json

import numpy as np
from PIL import Image

POINT = np.array([0.3, -0.2, 0.5])


def view(random, height, width):
    """A camera that sees POINT near its principal point, a round mark where that falls, and a wall at its depth."""
    rotation = np.linalg.qr(random.normal(size=(3, 3)))[0]
    rotation *= np.linalg.det(rotation)
    in_camera = np.array([*random.uniform(-0.08, 0.08, 2), 4])
    extrinsics = np.column_stack([rotation, in_camera - rotation @ POINT])
    centre = np.array([width, height]) / 2 + random.uniform(-6, 6, 2)
    intrinsics = np.array([[random.uniform(90, 110), 0, centre[0]], [0, random.uniform(90, 110), centre[1]], [0, 0, 1]])
    x, y, _ = intrinsics @ in_camera / 4
    rows, columns = np.mgrid[:height, :width]
    mark = 255 * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 8)
    return mark.round().astype(np.uint8), np.full((height, width), 4, np.float16), intrinsics, extrinsics


def write_scenes(folder, frames=(6, 7, 4, 9, 5, 6)):
    """Every other scene is upright. Each depth map has a masked corner, and one value that is far too large."""
    random, lists = np.random.default_rng(0), {}
    for number, count in enumerate(frames):
        category, scene = ("apple", "bench")[number % 2], f"scene{number}"
        for part in ("images", "depths", "depth_masks"):
            (folder / category / scene / part).mkdir(parents=True)
        for frame in range(count):
            mark, depth, intrinsics, extrinsics = view(random, *((120, 80) if number % 2 else (84, 110)))
            mask = np.full(depth.shape, 255, np.uint8)
            mask[:4, :4], depth[-1, -1] = 128, 90
            path = f"{category}/{scene}/images/frame{frame:06d}.jpg"
            Image.fromarray(mark).convert("RGB").save(folder / path, quality=100)
            Image.fromarray(depth.view(np.uint16)).save(folder / f"{path.replace('images', 'depths')}.geometric.png")
            Image.fromarray(mask).save((folder / path.replace("images", "depth_masks")).with_suffix(".png"))
            entry = {"filepath": path, "intri": intrinsics.tolist(), "extri": extrinsics.tolist()}
            lists.setdefault(category, {}).setdefault(scene, []).append(entry)
    for category, scenes in lists.items():
        (folder / f"{category}_train.jgz").write_bytes(gzip.compress(json.dumps(scenes).encode()))
    return folder
