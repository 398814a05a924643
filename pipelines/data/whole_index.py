"""Telling the user what it costs when something needs all of a large index."""

import logging
import shutil
import tempfile

from shardfeed.shards.format.mapped import MappedIndex
from shardfeed.shards.release import Release
from shardfeed.shards.system.sizes import format_size

COSTLY = 20_000_000  # samples
_BYTES_A_VALUE, _BYTES_A_PLANNED_SAMPLE = 7, 40


def whole_index(release: Release) -> MappedIndex:
    if (samples := release.manifest.counts["samples"]) >= COSTLY and "index" not in vars(release):
        room = shutil.disk_usage(tempfile.gettempdir()).free
        remedy = (
            "Only parts of it are needed by SequentialSampler, and with window= by ShuffleSampler, BucketSampler and "
            'PKSampler(cover="samples", distinct="rank"); docs/scale.md has the details.'
            if release.in_parts
            else "It cannot be read in parts: it was made by an earlier shardfeed, or its server has no ranges. "
            "`shardfeed index` makes it anew."
        )
        logging.getLogger("shardfeed").warning(
            f"This needs the whole index of {release.store.where()}, with {samples:,} samples. It takes about "
            f"{format_size(samples * len(release.schema) * _BYTES_A_VALUE)} in {tempfile.gettempdir()} on each node "
            f"({format_size(room)} is free), and planning takes {format_size(samples * _BYTES_A_PLANNED_SAMPLE)} of "
            f"memory on each rank. {remedy}"
        )
    return release.index
