"""Whether memory stays flat: over epochs, and over steps whose shapes vary."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from . import corpus, faces
from .harness import WORKERS, Contender, Figures, endless, family_memory, markdown


def run() -> str:
    corpus.release("faces")
    rows = [["memory of all processes, MB", "after a tenth", "halfway", "at the end"]]
    for title, function in {"20 epochs of faces": epochs, "2,000 steps of varying shape": shapes}.items():
        rows.append([title, *(f"{size / 1e6:,.0f}" for size in Contender(function).run().values())])
    return markdown(rows)


def epochs() -> Figures:
    import shardfeed as sf

    sampler = sf.PKSampler(faces.P, faces.K, "samples")
    loader = sf.Loader(sf.Dataset(corpus.release("faces")), sampler, sf.face_recipe(), workers=WORKERS)
    return _watched(endless(loader, len), 20 * len(loader))


def shapes() -> Figures:
    import shardfeed as sf

    stages: list[Any] = [sf.Decode(), sf.Resize(), sf.Normalize()]
    loader = sf.Loader(sf.Dataset(corpus.release("faces")), sf.DynamicSampler(size=224), stages, workers=WORKERS)
    return _watched(endless(loader, len), 2000)


def _watched(batches: Iterator[int], steps: int) -> Figures:
    figures = {}
    for name, tenths in {"tenth": 1, "half": 4, "end": 5}.items():
        sum(islice(batches, steps * tenths // 10))
        figures[name] = float(family_memory())
    return figures
