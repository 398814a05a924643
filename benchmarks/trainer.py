"""What a trainer that runs pure Python, and a loader with one worker, cost each other."""

import statistics
import time
from collections.abc import Iterator

from . import corpus, faces
from .harness import ROUNDS, SECONDS, endless, markdown


def run() -> str:
    import shardfeed as sf

    sampler = sf.PKSampler(faces.P, faces.K, "samples")
    with sf.Loader(sf.Dataset(corpus.release("faces")), sampler, sf.face_recipe(), workers=1) as loader:
        batches, trainer, loading = endless(loader, lambda batch: len(batch["image"])), [], []
        _steps(batches, 0)
        for _ in range(ROUNDS):
            loader_alone, speed = _steps(batches, 0), _steps(iter(lambda: 1, 0), 100_000) * 100_000
            # A step's work takes as long as a batch does, so that neither has slack to hide a loss in.
            work = round(speed / loader_alone)
            trainer_alone, together = _steps(iter(lambda: 1, 0), work), _steps(batches, work)
            trainer.append(together / trainer_alone)
            loading.append(together / loader_alone)
    rows = [["faces, one worker, a trainer as fast as the loader", "of its own speed"]]
    rows += [
        [f"the {name} keeps", f"{statistics.median(shares):.0%}"]
        for name, shares in (("trainer", trainer), ("loader", loading))
    ]
    return markdown(rows)


def _steps(batches: Iterator[int], work: int) -> float:
    """Steps a second, each of a batch and so many turns of a Python loop."""
    steps, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < SECONDS / 3:
        next(batches)
        total = 0
        for number in range(work):
            total += number & 7
        steps += 1
    return steps / seconds
