"""Conversion, as whole commands from start to exit, with the source in the page cache."""

import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from . import corpus
from .harness import WORKERS, Contender, Figures, compare


def run() -> str:
    arguments = {"source": str(corpus.source("faces")), "samples": corpus.COUNTS["faces"]}
    contenders = {"shardfeed": Contender(shardfeed, arguments), "usual script": Contender(usual_script, arguments)}
    return compare(contenders).table("RecordIO faces, converted")


def shardfeed(source: str, samples: int) -> Figures:
    """With every image validated, every file hashed and synced to disk, and the index written."""
    return _timed(["-m", "shardfeed", "convert", "--workers", str(WORKERS), source], samples)


def usual_script(source: str, samples: int) -> Figures:
    return _timed(["-m", "benchmarks.conversion", source], samples)


def _timed(arguments: list[str], samples: int) -> Figures:
    with tempfile.TemporaryDirectory(dir=corpus.DATA) as out:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments, out], check=True, capture_output=True)
        return {"rate": samples / (time.perf_counter() - start)}


def _write_as_usual(samples: Iterable[tuple[bytes, int]], out: str) -> None:
    import webdataset as wds

    with wds.ShardWriter(f"{out}/%06d.tar", maxsize=100e6, verbose=0) as writer:
        for number, (image, identity) in enumerate(samples):
            width, height = Image.open(io.BytesIO(image)).size
            metadata = {"identity": identity, "width": width, "height": height}
            writer.write({"__key__": f"{number:09d}", "jpg": image, "json": metadata})


if __name__ == "__main__":
    _write_as_usual(corpus.Records(Path(sys.argv[1])), sys.argv[2])
