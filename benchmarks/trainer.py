"""What a trainer that runs pure Python, and a loader with one worker, cost each other, and what a step costs."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice, repeat

from . import corpus, faces
from .harness import ROUNDS, SECONDS, Contender, Figures, compare, endless, markdown
from .idle_device import stand_in_for_cuda

_PARTS = 10  # of a round: a Python loop's speed drifts within seconds, so what is compared must be close in time


def run() -> str:
    import shardfeed as sf

    sampler = sf.PKSampler(faces.P, faces.K, "samples")
    with sf.Loader(sf.Dataset(corpus.release("faces")), sampler, sf.face_recipe(), workers=1) as loader:
        batches = endless(loader, lambda batch: len(batch["image"]))
        rounds = [_round(batches) for _ in range(ROUNDS * _PARTS)]
    rows = [["faces, one worker, a trainer as fast as the loader", "median", "quartiles"]]
    for name in rounds[0]:
        low, median, high = statistics.quantiles(each[name] for each in rounds)
        rows.append([name, f"{median:.0%}", f"{low:.0%} to {high:.0%}"])
    return f"{markdown(rows)}\n\n{_step_costs()}"


def _step_costs() -> str:
    jobs = {"128 faces": "faces", "256×3×224×224": "photos"}
    contenders = {
        f"{job} {device}": Contender(step_cost, {"kind": kind, "device": device})
        for job, kind in jobs.items()
        for device in ("cuda", "cpu")
    }
    found = compare(contenders, ROUNDS)
    figures = {"trainer's thread, simulated device": ("cuda", "ms"), "its other threads": ("cuda", "others")}
    figures["trainer's thread, no device"] = "cpu", "ms"
    rows = [[job, *(f"{found.median(f'{job} {where}', name):.2f}" for where, name in figures.values())] for job in jobs]
    return markdown([["ms of CPU a step", *figures], *rows])


def step_cost(kind: str, device: str) -> Figures:
    """The trainer's loop takes 10 ms, and the loader's time counts whether or not it has to wait."""
    import shardfeed as sf

    stand_in_for_cuda()
    sampler = sf.PKSampler(faces.P, faces.K, "samples") if kind == "faces" else sf.ShuffleSampler(256, batches=1000)
    stages = sf.face_recipe() if kind == "faces" else sf.imagenet_recipe()
    with sf.Loader(sf.Dataset(corpus.release(kind)), sampler, stages, workers=1, device=device) as loader:
        batches, spent = endless(loader, len), 0.0
        sum(islice(batches, 8))
        others = time.process_time() - time.thread_time()
        for _ in range(steps := 800 if kind == "faces" else 32):
            began = time.thread_time()
            next(batches)
            spent += time.thread_time() - began
            until = time.perf_counter() + 0.01
            while time.perf_counter() < until:
                pass
        others = time.process_time() - time.thread_time() - others
    return {"rate": steps / spent, "ms": 1e3 * spent / steps, "others": 1e3 * others / steps}


def _round(batches: Iterator[int]) -> dict[str, float]:
    loader_alone, speed = _steps(batches, 0)[0], _steps(repeat(1), 100_000)[0] * 100_000
    # A step's work takes as long as a batch does, so that neither has slack to hide a loss in.
    work = round(speed / loader_alone)
    trainer_alone, (together, working) = _steps(repeat(1), work)[0], _steps(batches, work)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            beside_other = _steps(repeat(1), work)[0]
        finally:
            other.kill()
    return {
        "of its own speed, the loader keeps": together / loader_alone,
        "of its own speed, the trainer keeps": together / trainer_alone,
        "beside any busy process, and no loader, it keeps": beside_other / trainer_alone,
        "of its time, the trainer spends on its own work": working,
    }


def _steps(batches: Iterator[int], work: int) -> tuple[float, float]:
    """Steps a second, each of a batch and so many turns of a Python loop, and the loop's share of the time."""
    sum(islice(batches, 8))  # those that were made ahead must not count
    steps, working, start = 0, 0.0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < SECONDS / _PARTS:
        next(batches)
        total, began = 0, time.perf_counter()
        for number in range(work):
            total += number & 7
        steps, working = steps + 1, working + time.perf_counter() - began
    return steps / seconds, working / seconds
