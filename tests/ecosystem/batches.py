"""The loader that all trainers here are given, and what it delivers when no trainer is involved."""

import zlib

import shardfeed as sf

STEPS = 6  # of an epoch


def loader(data, ranks=1, **options):
    """The same global batches for any number of `ranks`."""
    return sf.Loader(data, sf.PKSampler(4 // ranks, 2), sf.face_recipe(augment=True), **{"workers": 0} | options)


def marks(batch):
    """For each sample, its key and a checksum of its pixels."""
    images = batch["image"].contiguous().numpy()
    return [f"{key} {zlib.crc32(image)}" for key, image in zip(batch["key"], images, strict=True)]


def expected(data, epochs, steps=STEPS):
    plain = loader(data)
    return [marks(batch) for _ in range(epochs) for batch in list(plain)[:steps]]


def side_by_side(ranks):
    """The global batches' marks, from each rank's."""
    return [[mark for part in step for mark in part] for step in zip(*ranks, strict=True)]
