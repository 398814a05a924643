"""Conversion of LMDB: the faces as folder2lmdb writes them, and at two sizes as StyleGAN2's script does."""

import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import lmdb
from PIL import Image

from . import conversion, corpus
from .harness import Contender, Figures, compare

_SIDES = (56, 112)


def run() -> str:
    tables = []
    for layout in ("folder2lmdb", "multires"):
        path, samples = str(database(layout)), corpus.COUNTS["faces"]
        contenders = {
            "shardfeed": Contender(conversion.shardfeed, {"source": path, "samples": samples}),
            "usual script": Contender(usual_script, {"layout": layout, "source": path, "samples": samples}),
        }
        tables.append(compare(contenders).table(f"LMDB faces ({layout}), converted"))
    return "\n\n".join(tables)


def usual_script(layout: str, source: str, samples: int) -> Figures:
    return conversion.timed(["-m", "benchmarks.conversion_lmdb", layout, source], samples)


def database(layout: str) -> Path:
    """It is written on first use."""
    path = corpus.DATA / f"faces-{layout}"
    if not path.exists():
        records, partial = corpus.Records(corpus.source("faces")), path.with_suffix(".partial")
        items = _as_folder2lmdb(records) if layout == "folder2lmdb" else _as_multires(records)
        with lmdb.open(str(partial), map_size=1 << 36) as environment, environment.begin(write=True) as transaction:
            for key, value in items:
                transaction.put(key, value)
        partial.rename(path)
    return path


def _as_folder2lmdb(records: corpus.Records) -> Iterable[tuple[bytes, bytes]]:
    for number, record in enumerate(records):
        yield b"%d" % number, pickle.dumps(record)
    yield b"__keys__", pickle.dumps([b"%d" % number for number in range(len(records))])
    yield b"__len__", pickle.dumps(len(records))


def _as_multires(records: corpus.Records) -> Iterable[tuple[bytes, bytes]]:
    small, large = _SIDES
    for number, (image, _) in enumerate(records):
        file = io.BytesIO()
        Image.open(io.BytesIO(image)).resize((small, small)).save(file, "JPEG", quality=95)
        yield b"%d-%05d" % (small, number), file.getvalue()
        yield b"%d-%05d" % (large, number), image
    yield b"length", b"%d" % len(records)


def _read_as_usual(layout: str, source: str) -> Iterator[tuple[dict[str, bytes], int | None]]:
    with lmdb.open(source, readonly=True, lock=False) as environment, environment.begin() as transaction:

        def value(key: bytes) -> bytes:
            return transaction.get(key) or b""

        if layout == "folder2lmdb":
            for key in pickle.loads(value(b"__keys__")):
                image, label = pickle.loads(value(key))
                yield {"jpg": image}, label
        else:
            for number in range(int(value(b"length"))):
                yield {f"r{side}.jpg": value(b"%d-%05d" % (side, number)) for side in _SIDES}, None


if __name__ == "__main__":
    conversion.write_as_usual(_read_as_usual(sys.argv[1], sys.argv[2]), sys.argv[3])
