"""How a conversion's time and peak memory grow from 50,000 samples to ten times as many."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from . import conversion, corpus
from .harness import ROUNDS, Contender, Figures, compare, markdown

_TIMES = 10


def run() -> str:
    few = corpus.COUNTS["faces"]
    sources = {few: corpus.source("faces"), few * _TIMES: repeated_faces()}
    contenders = {str(n): Contender(watched, {"source": str(path), "samples": n}) for n, path in sources.items()}
    comparison, (small, large) = compare(contenders, min(ROUNDS, 3)), contenders
    rows: list[list[object]] = [["RecordIO faces", "seconds", "peak memory MB"]]
    for name in contenders:
        seconds, memory = comparison.median(name, "seconds"), comparison.median(name, "memory")
        rows.append([f"{int(name):,}", f"{seconds:.1f}", f"{memory / 1e6:,.0f}"])
    added = (comparison.median(large, "memory") - comparison.median(small, "memory")) / (int(large) - int(small))
    rows.append(["growth", f"{comparison.ratio(large, small, 'seconds'):.1f}×", f"{added:,.0f} bytes a sample"])
    return markdown(rows)


def watched(source: str, samples: int) -> Figures:
    """`memory` adds up the kernel's peak resident size of each process, whether or not the peaks came together."""
    peaks: dict[int, int] = {}
    corpus.in_memory(Path(source))
    command = [sys.executable, *conversion.convert_command(source)]
    with tempfile.TemporaryDirectory(dir=corpus.DATA) as out:
        start = time.perf_counter()
        process = psutil.Popen([*command, out], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        while process.poll() is None:
            with suppress(OSError):
                for pid in _family(process.pid):
                    peaks[pid] = max(peaks.get(pid, 0), _peak(pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(process.stderr.read().decode())
    return {"rate": samples / seconds, "seconds": seconds, "memory": sum(peaks.values())}


def _family(pid: int) -> list[int]:
    """Cheaper than psutil, which reads every process of the machine."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for children in lists for child in children.read_text().split())]


def _peak(pid: int) -> int:
    words = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()
    return int(words[0]) * 1024 if words else 0


def repeated_faces() -> Path:
    """The faces ten times over, each time as other identities."""
    folder = corpus.DATA / f"faces-x{_TIMES}"
    if not (folder / "train.idx").exists():
        records = corpus.Records(corpus.source("faces"))
        images, identities = zip(*records, strict=True)
        repeated = np.concatenate([np.array(identities) + turn * (identities[-1] + 1) for turn in range(_TIMES)])
        corpus.write_recordio(folder, repeated, islice(cycle(images), len(repeated)))
    return folder
