"""The floor: JPEG decoding alone, from memory, with nothing read, checked, converted or delivered."""

import multiprocessing
import time
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import simplejpeg

from . import corpus
from .harness import WORKERS, Figures, steady_rate


def decode_only(kind: str) -> Figures:
    images = [image for image, _ in corpus.Records(corpus.source(kind))]
    context = multiprocessing.get_context("fork")
    counts = context.RawArray("q", WORKERS * 16)  # a cache line apart
    for number in range(WORKERS):
        context.Process(target=_decode, args=(images[number::WORKERS], counts, number * 16), daemon=True).start()

    def decoded() -> Iterator[int]:
        before = 0
        while True:
            time.sleep(0.1)
            now = sum(counts)
            yield now - before
            before = now

    return steady_rate(decoded())


def _decode(images: list[bytes], counts: Any, place: int) -> None:
    for image in cycle(images):
        simplejpeg.decode_jpeg(image)
        counts[place] += 1
