"""The fastest other loaders, on shuffled batches: none makes PK batches, and none checks what it reads.

This file runs in their environment, which has no shardfeed.
"""

import io
import random
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from PIL import Image

from . import corpus
from .harness import WORKERS, Figures, endless, steady_rate

BATCH, SIZE = 128, 224


def normalisation(kind: str) -> tuple[list[float], list[float]]:
    """The means and the deviations."""
    return ([0.5] * 3, [0.5] * 3) if kind == "faces" else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def dali(kind: str) -> Figures:
    """It reads the release's shards. Its batches are channels-last as ours are, and stay its own tensors."""
    from nvidia.dali import fn, pipeline_def, types

    def graph() -> Any:
        shards = sorted(map(str, corpus.release(kind).glob("shards/*.tar")))
        options = {"random_shuffle": True, "missing_component_behavior": "error", "name": "reader"}
        files, notes = fn.readers.webdataset(paths=shards, ext=[corpus.extension(kind), "json"], **options)
        if kind == "faces":
            images = fn.decoders.image(files, device="cpu")
        else:
            images = fn.decoders.image_random_crop(files, device="cpu", random_area=[0.08, 1.0], num_attempts=10)
            images = fn.resize(images, size=[SIZE, SIZE], interp_type=types.INTERP_TRIANGULAR)
        mean, std = 255 * np.array(normalisation(kind))
        scales = {"mean": mean.tolist(), "std": std.tolist()}
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, dtype=types.FLOAT, output_layout="HWC", mirror=mirror, **scales), notes

    pipeline = pipeline_def(graph, batch_size=BATCH, num_threads=WORKERS, device_id=None, prefetch_queue_depth=3)()
    pipeline.build()
    assert pipeline.epoch_size("reader") == corpus.COUNTS[kind], "DALI does not find every sample in the shards"

    def batches() -> Iterator[int]:
        while True:
            yield len(pipeline.run()[0])

    return steady_rate(batches())


def turboloader(kind: str, cached: bool = False) -> Figures:
    """It reads one tar of the same files, or with `cached`, its own file of decoded pixels.

    It is spared the flip of faces: from a tar it flips only with a crop, and a flip slows its decoded file down.
    """
    import turboloader as turbo

    tar, side = str(corpus.tar(kind)), 112 if kind == "faces" else SIZE
    if cached:
        if not (path := corpus.DATA / f"{kind}.tbl").exists():
            turbo.preprocess_to_tbl(tar, str(path), image_size=side, num_workers=WORKERS)
        mean, std = normalisation(kind)
        loader = turbo.TblRawImageLoader(str(corpus.in_memory(path)), BATCH, mean=mean, std=std, drop_last=True)
        sum(1 for _ in loader)  # maps the file's pages, as a first pass does for our cache
    else:
        options = {"output_format": "pytorch", "train_aug": kind != "faces", "transform": turbo.ImageNetNormalize()}
        loader = turbo.DataLoader(tar, BATCH, WORKERS, shuffle=True, drop_last=True, image_size=side, **options)

    def count(batch: Any) -> int:
        assert batch[0].shape[1:] in ((3, side, side), (side, side, 3)) and np.ptp(np.asarray(batch[0][0, 0])) > 0
        return len(batch[0])

    return steady_rate(endless(loader, count))


def spdl(kind: str) -> Figures:
    """Its threads decode, crop, resize and flip with FFmpeg, and torch normalises each batch."""
    import spdl.io
    import torch
    from spdl.pipeline import PipelineBuilder

    torch.set_num_threads(1)
    records, (mean, std) = corpus.Records(corpus.source(kind)), torch.tensor(normalisation(kind))
    sizes = [Image.open(io.BytesIO(image)).size for image, _ in records]
    scale, shift = (each.repeat(112 if kind == "faces" else SIZE) for each in (1 / (255 * std), -mean / std))

    def frames(row: int) -> Any:
        filters = [] if kind == "faces" else [_random_crop(*sizes[row]), f"scale={SIZE}:{SIZE}:flags=bilinear"]
        filters += ["hflip"] * random.getrandbits(1) + ["format=pix_fmts=rgb24"]
        return spdl.io.decode_packets(spdl.io.demux_image(records[row][0]), filter_desc=",".join(filters))

    def batch(rows: list[int]) -> Any:
        images = spdl.io.to_torch(spdl.io.convert_frames([frames(row) for row in rows]))
        return images.float().flatten(2).mul_(scale).add_(shift)

    steps = (random.sample(range(len(records)), BATCH) for _ in repeat(None))
    pipeline = (
        PipelineBuilder().add_source(steps).pipe(batch, concurrency=WORKERS).add_sink(3).build(num_threads=WORKERS)
    )
    with pipeline.auto_stop():
        return steady_rate(map(len, pipeline))


def _random_crop(width: int, height: int) -> str:
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        if (across := round((area * ratio) ** 0.5)) <= width and (down := round((area / ratio) ** 0.5)) <= height:
            return f"crop={across}:{down}:{random.randint(0, width - across)}:{random.randint(0, height - down)}"
    return "null"


def ffcv(kind: str) -> Figures:
    """It reads a file of its own format, with the same images as JPEG of the same quality."""
    from ffcv import transforms
    from ffcv.fields import decoders
    from ffcv.loader import Loader, OrderOption

    path = corpus.DATA / f"{kind}.beton"
    if not path.exists():
        _write_beton(kind, str(path.with_suffix(".partial")))
        path.with_suffix(".partial").rename(path)
    faces = kind == "faces"
    image = [
        decoders.SimpleRGBImageDecoder() if faces else decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE)),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(*255 * np.array(normalisation(kind)), np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    pipelines = {"image": image, "label": [decoders.IntDecoder(), transforms.ToTensor()]}
    loader = Loader(
        str(corpus.in_memory(path)), BATCH, WORKERS, os_cache=True, order=OrderOption.RANDOM, pipelines=pipelines
    )
    return steady_rate(endless(loader, lambda batch: len(batch[0])))


def _write_beton(kind: str, path: str) -> None:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    class Decoded(corpus.Records):
        def __getitem__(self, number: int) -> Any:
            image, label = super().__getitem__(number)
            return np.array(Image.open(io.BytesIO(image))), label

    fields = {"image": RGBImageField(write_mode="jpg", jpeg_quality=95), "label": IntField()}
    DatasetWriter(path, fields, num_workers=WORKERS).from_indexed_dataset(Decoded(corpus.source(kind)))
