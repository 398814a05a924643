"""Folders of numbered video frames, one folder a clip."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardfeed.converters.source import Catalog

from .folders import FolderSource
from .listing import naturally, with_identities


@dataclass(frozen=True)
class FramesSource(FolderSource):
    """A clip is a group. Where clips lie in further folders, the topmost is their identity."""

    format = "frames"

    def catalog(self) -> Catalog:
        catalog = self.list_images()
        # Damaged frames keep their place, so that no lane steps over the gap.
        names = [*catalog.entries["source_key"].to_pylist(), *(damage.key for damage in catalog.damage)]
        parts = [name.rpartition("/") for name in names]
        order = sorted(range(len(names)), key=lambda n: (parts[n][0], naturally(parts[n][2].rpartition(".")[0])))
        clips = [parts[n][0] for n in order]
        _, firsts, groups = np.unique(np.array(clips, object), return_index=True, return_inverse=True)
        columns = {
            "group": groups,
            "position": np.arange(len(clips)) - firsts[groups],
            "recording": pa.array([clip or "." for clip in clips], pa.string()),
            "_identity": pa.array([clip.partition("/")[0] if "/" in clip else None for clip in clips], pa.string()),
        }
        sound = np.array(order, int) < len(catalog.entries)
        entries = catalog.entries.drop_columns("_identity").take(np.array(order, int)[sound])
        for name, column in columns.items():
            entries = entries.append_column(name, pa.array(column).filter(sound))
        catalog.entries = with_identities(entries, named=entries["_identity"].null_count < len(entries))
        return catalog
