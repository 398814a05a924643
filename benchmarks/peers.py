"""DALI's CPU pipeline and FFCV, on shuffled batches: neither makes PK batches, and neither checks what it reads.

This file runs in their environment, which has no shardfeed.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from . import corpus
from .harness import WORKERS, Figures, endless, steady_rate

BATCH, SIZE = 128, 224
_MEANS = {"faces": [0.5] * 3, "photos": [0.485, 0.456, 0.406]}
_DEVIATIONS = {"faces": [0.5] * 3, "photos": [0.229, 0.224, 0.225]}


def dali(kind: str) -> Figures:
    """It reads the release's shards. Its batches stay its own tensors: handing them to torch would add a copy."""
    from nvidia.dali import fn, pipeline_def, types

    def graph() -> Any:
        shards = sorted(map(str, corpus.release(kind).glob("shards/*.tar")))
        options = {"random_shuffle": True, "missing_component_behavior": "error", "name": "reader"}
        files, notes = fn.readers.webdataset(paths=shards, ext=["jpg", "json"], **options)
        if kind == "faces":
            images = fn.decoders.image(files, device="cpu")
        else:
            images = fn.decoders.image_random_crop(files, device="cpu", random_area=[0.08, 1.0], num_attempts=10)
            images = fn.resize(images, size=[SIZE, SIZE], interp_type=types.INTERP_TRIANGULAR)
        scales = {"mean": [255 * x for x in _MEANS[kind]], "std": [255 * x for x in _DEVIATIONS[kind]]}
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, dtype=types.FLOAT, output_layout="CHW", mirror=mirror, **scales), notes

    pipeline = pipeline_def(graph, batch_size=BATCH, num_threads=WORKERS, device_id=None, prefetch_queue_depth=3)()
    pipeline.build()
    assert pipeline.epoch_size("reader") == corpus.COUNTS[kind], "DALI does not find every sample in the shards"

    def batches() -> Iterator[int]:
        while True:
            yield len(pipeline.run()[0])

    return steady_rate(batches())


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
        transforms.NormalizeImage(255 * np.array(_MEANS[kind]), 255 * np.array(_DEVIATIONS[kind]), np.float32),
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
