"""Running contenders in turns, each time in a fresh process, and measuring them all in the same way."""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

WORKERS = 2
ROUNDS = int(os.environ.get("SHARDFEED_BENCH_ROUNDS", "5"))
SECONDS = float(os.environ.get("SHARDFEED_BENCH_SECONDS", "5"))

Figures = dict[str, float]


@dataclass(frozen=True)
class Contender:
    """`function(**arguments)` returns figures, among them `rate`. `python` is the interpreter to call it in."""

    function: Callable[..., Figures]
    arguments: dict[str, Any] = field(default_factory=dict)
    python: str = sys.executable

    def run(self) -> Figures:
        with tempfile.NamedTemporaryFile("r") as result:
            call = [self.function.__module__, self.function.__name__, json.dumps(self.arguments), result.name]
            command = [self.python, "-m", "benchmarks.harness", *call]
            subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=900)
            figures: Figures = json.load(result)
            return figures


@dataclass(frozen=True)
class Comparison:
    runs: dict[str, list[Figures]]

    def median(self, name: str, figure: str = "rate") -> float:
        return statistics.median(run[figure] for run in self.runs[name])

    def ratio(self, name: str, peer: str, figure: str = "rate") -> float:
        """The median of the ratios within each round, which a machine's slow drift affects least."""
        return statistics.median(a[figure] / b[figure] for a, b in zip(self.runs[name], self.runs[peer], strict=True))

    def table(self, title: str, ours: str = "shardfeed") -> str:
        costs = all("cpu" in runs[0] for runs in self.runs.values())
        rows = [[title, "a second", "lowest to highest", *(["CPU µs each", "memory MB"] * costs), f"{ours} ÷ this"]]
        for name, runs in self.runs.items():
            rates = [run["rate"] for run in runs]
            cost = [f"{self.median(name, 'cpu'):,.0f}", f"{self.median(name, 'memory'):,.0f}"] if costs else []
            spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
            rows.append([name, f"{self.median(name):,.0f}", spread, *cost, f"{self.ratio(ours, name):.2f}"])
        return markdown(rows)


def compare(contenders: Mapping[str, Contender], rounds: int = ROUNDS) -> Comparison:
    runs: dict[str, list[Figures]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            runs[name].append(contenders[name].run())
            print(f"  round {number + 1}, {name}: {runs[name][-1]['rate']:,.0f} a second", file=sys.stderr)
    return Comparison(runs)


def markdown(rows: Sequence[Sequence[object]]) -> str:
    lines = [rows[0], ["---", *["---:"] * (len(rows[0]) - 1)], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def endless(loader: Iterable[Any], count: Callable[[Any], int]) -> Iterator[int]:
    """The sizes of a loader's batches, epoch after epoch."""
    while True:
        yield from map(count, loader)


def steady_rate(batch_sizes: Iterator[int]) -> Figures:
    """Images a second once a loader is running, with the CPU time and memory of this process and its children."""
    next(batch_sizes)
    _consume(batch_sizes, 1.0)
    cpu, start = _cpu_seconds(), time.perf_counter()
    images = _consume(batch_sizes, SECONDS)
    seconds, cpu = time.perf_counter() - start, _cpu_seconds() - cpu
    return {"rate": images / seconds, "cpu": cpu / images * 1e6, "memory": family_memory() / 1e6}


def family_memory() -> int:
    """Bytes of this process and its children, with shared pages counted once."""
    return sum(_of_family(lambda process: process.memory_full_info().pss))


def _consume(batch_sizes: Iterator[int], seconds: float) -> int:
    images, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        images += next(batch_sizes)
    return images


def _cpu_seconds() -> float:
    return float(sum(_of_family(lambda process: sum(process.cpu_times()[:4]))))


def _of_family(figure: Callable[[Any], Any]) -> Iterator[Any]:
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.Error):
            yield figure(process)


if __name__ == "__main__":
    module, function, arguments, result = sys.argv[1:]
    Path(result).write_text(json.dumps(getattr(importlib.import_module(module), function)(**json.loads(arguments))))
