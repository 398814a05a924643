"""One of 512 ranks on a cold node, over synthetic releases of up to a billion samples on a web server.

Of an index of several files, only those that the rank asks for are made. The server would answer 404 for the others.
"""

import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from shardfeed.pipelines.data.view import View
from shardfeed.pipelines.epoch.position import Place
from shardfeed.shards.format.index_writer import StoredIndex, described, footer_of, index_paths, write_rows
from shardfeed.shards.format.manifest import IDENTITIES, MANIFEST, Footer, Manifest, StoredFile
from shardfeed.shards.index.by_shard import IndexByShard
from shardfeed.shards.release import Release
from shardfeed.shards.storage.folder import FolderStore
from tests.web import WebServer

from . import corpus, scale, synthetic
from .harness import WORKERS, Contender, Figures, family_memory, markdown

RANK, RANKS = 200, 512
_SAMPLERS: dict[str, tuple[str, dict[str, Any]]] = {
    "shuffle": ("ShuffleSampler", {"batch_size": 128, "window": "256MB"}),
    "PK": ("PKSampler", {"p": 32, "k": 4, "cover": "samples", "distinct": "rank", "window": "256MB"}),
    "sequential": ("SequentialSampler", {"batch_size": 128}),
}
_RUNS = np.repeat(np.arange(600), [12, 28] * 300)  # of each shard's rows


def run() -> str:
    releases = {42: synthetic.release(scale.SAMPLES, scale.IDENTITIES), 100: _release(100), 1000: _release(1000)}
    title = ["million samples", "first batch, s", "at the last step, s", "memory, MB", "`TMPDIR`, MB", "index fetched"]
    torch = 0.0
    rows: list[list[object]] = [["one of 512 ranks, cold", *title]]
    for name in _SAMPLERS:
        for millions, folder in releases.items():
            manifest = Manifest.from_bytes((folder / MANIFEST).read_bytes(), "")
            with _Server(folder) as server:
                whole = name != "sequential"
                last = Contender(rank, {"url": server.url, "name": name, "last": True, "whole": False}).run()
                server.index_bytes = 0
                first = Contender(rank, {"url": server.url, "name": name, "last": False, "whole": whole}).run()
                share = server.index_bytes / sum(file.size for file in manifest.index_files)
            sizes = [f"{first[figure] / 1e6:,.0f}" for figure in ("memory", "disk")]
            times = [f"{each['seconds']:.1f}" for each in (first, last)]
            rows.append([name, f"{millions:,}", *times, *sizes, f"{share:.2%}" if whole else ""])
            torch = first["imports"]
    return f"{markdown(rows)}\n\nOf the memory, {torch / 1e6:,.0f} MB are there once torch and shardfeed are imported."


def rank(url: str, name: str, last: bool, whole: bool) -> Figures:
    """From opening the release to its first batch. The peaks are of all processes, over the `whole` epoch or so far."""
    import shardfeed as sf

    loader_type, peaks, done = sf.Loader, {"memory": 0.0, "disk": 0.0}, threading.Event()  # imports torch

    def watch() -> None:
        while not done.wait(0.5):
            peaks.update(memory=max(peaks["memory"], family_memory()), disk=max(peaks["disk"], _size(folder)))

    with tempfile.TemporaryDirectory(dir=corpus.DATA) as folder:
        tempfile.tempdir = os.environ["TMPDIR"] = folder
        imports = family_memory()
        threading.Thread(target=watch, daemon=True).start()
        began, stages = time.perf_counter(), [sf.Decode(fields="image")]
        with loader_type(
            sf.Dataset(url), _sampler(name), stages, workers=WORKERS, rank=RANK, world_size=RANKS
        ) as loader:
            if last:
                loader._passes.move(Place(0, len(loader) - 1))  # as a state from there would
            batches = iter(loader)
            next(batches)
            seconds = time.perf_counter() - began
            assert not whole or 1 + sum(1 for _ in batches) == len(loader)
            time.sleep(1)
        done.set()
    return {"seconds": seconds, "imports": imports, **peaks}


def _sampler(name: str) -> Any:
    import shardfeed as sf

    return getattr(sf, _SAMPLERS[name][0])(**_SAMPLERS[name][1])


def _size(folder: str) -> int:
    size = 0
    for path in Path(folder).rglob("*"):
        with suppress(OSError):
            size += path.stat().st_blocks * 512
    return size


class _Server(WebServer):  # type: ignore[misc]
    """Its shards are zeros."""

    index_bytes = 0

    def answer(self, request: Any) -> tuple[int, dict[str, str], bytes]:
        path, span = urlsplit(request.path).path.lstrip("/"), re.findall(r"\d+", request.headers.get("Range", ""))
        if len(span) != 2:
            status, headers, body = super().answer(request)
        else:
            status, (start, end) = 206, map(int, span)
            headers, body = {"Content-Range": f"bytes {start}-{end}/*"}, bytes(end + 1 - start)
            if not path.endswith(".tar"):
                with open(self.folder / path, "rb") as file:
                    body = os.pread(file.fileno(), len(body), start)
        self.index_bytes += len(body) * path.startswith("index")
        self.log.clear()
        return status, headers, body


class _MadeUp(IndexByShard):
    """Makes up the rows that a plan asks for, and notes their shards."""

    identities, asked = 0, set[int]()

    def shard_tables(self, shards: Sequence[int], columns: Sequence[str] | None) -> Iterator[pa.Table]:
        self.asked = self.asked | set(shards)
        return (_rows(shard, self.identities) for shard in shards)


class _Rehearsal(Release):
    def _index_by_shard(self) -> IndexByShard:
        self.made_up = _MadeUp(self.store, self.manifest, self.shard_bounds)
        self.made_up.identities = self.manifest.counts["identities"]
        return self.made_up


def _rows(shard: int, identities: int) -> pa.Table:
    labels = np.random.default_rng(shard).integers(0, identities, _RUNS[-1] + 1)[_RUNS]
    return synthetic.rows_of(shard, shard * len(_RUNS), labels, shard * (_RUNS[-1] + 1) + _RUNS, shard * 50)


def _release(millions: int) -> Path:
    """It is written on first use."""
    from shardfeed.pipelines.epoch.choice import plan_epoch

    folder, identities = corpus.DATA / f"synthetic-{millions}-million", millions * 50_000
    if (folder / MANIFEST).exists():
        return folder
    shards = [synthetic.shard(number, len(_RUNS)) for number in range(-(-millions * 10**6 // len(_RUNS)))]
    paths, blank = index_paths(len(shards), millions * 10**6), "0" * 64
    table = StoredFile(IDENTITIES, 0, blank)
    rehearsal = _Rehearsal(FolderStore(folder), synthetic.manifest(shards, StoredIndex([], [], []), table, identities))
    for name in _SAMPLERS:
        plan = plan_epoch(_sampler(name), View(rehearsal), 0, 0, RANK, RANKS)
        for number in [*range(200), len(plan) - 1] if name == "sequential" else range(len(plan)):
            plan.step(number, RANK, RANKS)
        if name != "sequential":  # the next epoch is planned during this one
            plan_epoch(_sampler(name), View(rehearsal), 0, 1, RANK, RANKS)

    (folder / "index").mkdir(parents=True, exist_ok=True)
    stored, first = StoredIndex([], [], []), 0
    for path, count in paths.items():
        own, first = range(first, first + count), first + count
        if own[0] == 0 or first == len(shards) or rehearsal.made_up.asked.intersection(own):
            with open(folder / path, "w+b") as file:
                stored.row_digests.extend(write_rows(file, synthetic.SCHEMA, map(_rows, own, repeat(identities)), True))
                stored.footers.append(footer_of(file, count))
                stored.files.append(described(path, file))
        else:
            stored.row_digests.extend([blank] * count)
            stored.footers.append(Footer(stored.footers[0].size, blank, count))
            stored.files.append(StoredFile(path, stored.files[0].size, blank))
    (folder / MANIFEST).write_bytes(synthetic.manifest(shards, stored, table, identities).to_bytes())
    return folder
