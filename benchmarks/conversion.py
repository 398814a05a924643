"""Conversion, as whole commands from start to exit, with the source in the page cache."""

import compileall
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

import shardfeed as sf

from . import corpus
from .harness import WORKERS, Contender, Figures, compare


def run() -> str:
    arguments = {"source": str(corpus.source("faces")), "samples": corpus.COUNTS["faces"]}
    contenders = {"shardfeed": Contender(shardfeed, arguments), "usual script": Contender(usual_script, arguments)}
    return compare(contenders).table("RecordIO faces, converted")


def shardfeed(source: str, samples: int) -> Figures:
    """With every image validated, every file hashed and synced to disk, and the index written."""
    return timed(convert_command(source), samples)


def convert_command(source: str) -> list[str]:
    """Python's arguments, without the destination. The package is compiled, as pip leaves it and the peers are."""
    compileall.compile_dir(Path(sf.__file__).parent, quiet=1)
    return ["-m", "shardfeed", "convert", "--workers", str(WORKERS), source]


def usual_script(source: str, samples: int) -> Figures:
    return timed(["-m", "benchmarks.conversion", source], samples)


def timed(arguments: list[str], samples: int) -> Figures:
    corpus.in_memory(Path(arguments[-1]))
    with tempfile.TemporaryDirectory(dir=corpus.DATA) as out:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments, out], check=True, capture_output=True)
        return {"rate": samples / (time.perf_counter() - start)}


def write_as_usual(samples: Iterable[tuple[dict[str, bytes], int | None]], out: str) -> None:
    """Each sample is its images by extension, and an identity."""
    import webdataset as wds

    with wds.ShardWriter(f"{out}/%06d.tar", maxsize=100e6, verbose=0) as writer:
        for number, (images, identity) in enumerate(samples):
            sizes = {name: Image.open(io.BytesIO(image)).size for name, image in images.items()}
            writer.write({"__key__": f"{number:09d}", **images, "json": {"identity": identity, "sizes": sizes}})


if __name__ == "__main__":
    write_as_usual((({"jpg": image}, label) for image, label in corpus.Records(Path(sys.argv[1]))), sys.argv[2])
