"""Event frames of 20×240×304, in 8 lanes of 21."""

import random
import tempfile
import tracemalloc
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageOps

from tests.recordings import REPRESENTATION, write_recording
from tests.servers import Proxy, s3_server

from . import corpus
from .harness import ROUNDS, WORKERS, Contender, Figures, compare, endless, markdown, steady_rate

LANES, LENGTH, _RECORDINGS, _FRAMES = 8, 21, 6, 420


def run() -> str:
    release = corpus.converted(source())
    contenders = {"shardfeed": Contender(shardfeed), "DataLoader + h5py": Contender(dataloader)}
    contenders["shardfeed, `prefetch=3`"] = Contender(shardfeed, {"prefetch": 3})
    return f"{compare(contenders, min(ROUNDS, 3)).table('event frames')}\n\n{_sizes(release)}"


def source() -> Path:
    """Events fall on the edges of a moving photograph, in about 2% of the cells. It is drawn on first use."""
    folder, rng = corpus.DATA / "events", np.random.default_rng(0)
    for number, photo in enumerate(corpus.photographs()[:_RECORDINGS]):
        if not (folder / f"{number}/labels_v2/labels.npz").exists():
            edges = np.abs(np.gradient(np.array(ImageOps.fit(photo, (304, 240)).convert("L"), "f4"), axis=1))
            rates, frames = (edges / edges.sum()).ravel(), np.zeros((_FRAMES, 20, 240 * 304), np.uint8)
            for frame in range(_FRAMES):
                cells = (rng.choice(len(rates), 32_000, p=rates) + frame) % len(rates)
                np.add.at(frames[frame], (rng.integers(20, size=len(cells)), cells), 1)
            labelled = list(range(20, _FRAMES, 10))
            write_recording(folder / str(number), number, _FRAMES, labelled, frames=frames.reshape(-1, 20, 240, 304))
    return corpus.in_memory(folder)


def shardfeed(prefetch: int | None = None) -> Figures:
    import shardfeed as sf

    data = sf.Dataset(corpus.converted(source()))
    loader = sf.Loader(data, sf.LaneSampler(LANES, LENGTH), workers=WORKERS, prefetch=prefetch)
    return steady_rate(endless(loader, lambda batch: int(batch["valid"].sum())))


def dataloader() -> Figures:
    """Windows of frames alone, with no boxes, from files that stay open."""
    import h5py
    import torch

    files = sorted(source().glob(f"*/{REPRESENTATION}/*.h5"))
    opened = cache(lambda path: h5py.File(path, "r")["data"])

    class Windows(torch.utils.data.Dataset[Any]):
        def __len__(self) -> int:
            return 10**6

        def __getitem__(self, number: int) -> Any:
            start = LENGTH * random.randrange(_FRAMES // LENGTH)
            return torch.from_numpy(opened(random.choice(files))[start : start + LENGTH])

    loader = torch.utils.data.DataLoader(Windows(), LANES, num_workers=WORKERS)
    return steady_rate(endless(loader, lambda batch: batch.shape[0] * batch.shape[1]))


def _sizes(release: Path) -> str:
    import shardfeed as sf

    stored, given = (sum(p.stat().st_size for p in each.rglob("*") if p.is_file()) for each in (release, source()))
    with (
        tempfile.TemporaryDirectory(dir=corpus.DATA) as folder,
        s3_server(Path(folder)) as bucket,
        Proxy(bucket.port) as proxy,
    ):
        data = sf.Dataset(bucket.upload(release, "events"), storage_options=proxy.options)
        with sf.Loader(data, sf.LaneSampler(LANES, LENGTH), workers=WORKERS) as loader:
            used = data.index["events_size"].to_numpy()[loader.plan.shown()].sum()
            sum(1 for _ in loader)
        fetched = proxy.sent(".tar")
    loader = sf.Loader(sf.Dataset(release), sf.LaneSampler(LANES, LENGTH), sf.event_recipe(fields="boxes"), workers=0)
    tracemalloc.start()
    sum(1 for _ in loader)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = [["event frames", ""], ["the release ÷ the source, in bytes", f"{stored / given:.2f}"]]
    rows.append(["bytes fetched from a bucket ÷ those of the frames used", f"{fetched / used:.2f}"])
    return markdown(
        [*rows, ["peak allocation of a labels-only epoch (one frame has 1,459 kB)", f"{peak / 1e3:,.0f} kB"]]
    )
