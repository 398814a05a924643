"""How the time of `index` and `remove` grows from 1,000 small shards to ten times as many."""

import io
import subprocess
import sys
import tarfile
import tempfile
import time
from itertools import cycle
from pathlib import Path

from . import corpus
from .harness import ROUNDS, WORKERS, Contender, Figures, compare, markdown

_COUNTS = (1_000, 10_000)
_SAMPLES_A_SHARD = 2
_COMMANDS = ("index", "remove")


def run() -> str:
    contenders = {f"{count:,}": Contender(timed, {"tars": str(_tars(count)), "count": count}) for count in _COUNTS}
    comparison, (few, many) = compare(contenders, min(ROUNDS, 3)), contenders
    rows = [["shards of two faces", *(f"`{command}`, s" for command in _COMMANDS)]]
    rows += [[name, *(f"{comparison.median(name, command):.1f}" for command in _COMMANDS)] for name in contenders]
    rows.append(["growth", *(f"{comparison.ratio(many, few, command):.1f}×" for command in _COMMANDS)])
    return markdown(rows)


def timed(tars: str, count: int) -> Figures:
    seconds = {}
    with tempfile.TemporaryDirectory(dir=corpus.DATA) as out:
        commands = {"index": [tars, f"{out}/all"], "remove": [f"{out}/all", f"{out}/fewer", "--identity", "0"]}
        for name, arguments in commands.items():
            start = time.perf_counter()
            command = [sys.executable, "-m", "shardfeed", name, *arguments, "--workers", str(WORKERS)]
            subprocess.run(command, check=True, capture_output=True)
            seconds[name] = time.perf_counter() - start
    return seconds | {"rate": count / sum(seconds.values())}


def _tars(count: int) -> Path:
    """Each shard is one identity, so that identities grow with the shards."""
    folder = corpus.DATA / f"shards-{count}"
    if not (folder / f"{count - 1:06d}.tar").exists():
        folder.mkdir(parents=True, exist_ok=True)
        images = cycle(image for image, _ in corpus.Records(corpus.source("faces")))
        for shard in range(count):
            with tarfile.open(folder / f"{shard:06d}.tar", "w") as tar:
                for sample in range(_SAMPLES_A_SHARD):
                    for extension, data in (("jpg", next(images)), ("cls", b"%d" % shard)):
                        member = tarfile.TarInfo(f"{shard}-{sample}.{extension}")
                        member.size = len(data)
                        tar.addfile(member, io.BytesIO(data))
    return folder
