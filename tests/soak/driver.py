"""python -m tests.soak.driver MINUTES SEED: ranks stream from MinIO under a seeded schedule of faults.

Every batch must equal that of an undisturbed local run. A `pace` below 1 shortens the faults and the watchdog alike.
"""

import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

import shardfeed as sf
from tests.servers import FAULTS, Proxy, s3_server
from tests.soak import rank as job
from tests.sources import face_set

# Each fault of the store's, and its seconds.
OF_THE_STORE = {"503": 130, "429": 30, "stall": 45, "trickle": 45, "reset": 20, "expired": 20, "a mixture": 30}
OF_THE_NODE = [
    "stop a worker",
    "stop the cache",
    "kill a worker",
    "kill the cache",
    "lock up a stage",
    "corrupt the cache",
    "a newcomer",
]
RESUMES = ["resume on 1", "resume on 4", "resume on 2"]


class Soak:
    def __init__(self, folder, release, url, proxy, seed, pace):
        self.folder, self.release, self.url, self.proxy, self.pace = folder, release, url, proxy, pace
        self.random, self.faults = random.Random(seed), Counter()
        self.ranks, self.lives, self.usage = [], [], defaultdict(list)  # of each life: its ranks; memory and files

    def run(self, seconds, resumes=RESUMES):
        """Rounds of all faults in a new order, each followed by the resumes, until the time is up."""
        began = time.monotonic()
        try:
            self.start(2)
            self.recover()
            while not self.faults or time.monotonic() - began < seconds:
                faults = [*OF_THE_STORE, *OF_THE_NODE]
                for fault in [*self.random.sample(faults, len(faults)), *resumes]:
                    if len(self.faults) < len(faults) + len(resumes) or time.monotonic() - began < seconds:
                        self.faults[fault] += 1
                        self.inflict(fault)
                        self.recover()
        finally:
            self.kill()
        return self.figures() | {"minutes": round((time.monotonic() - began) / 60, 1)}

    def inflict(self, fault):
        if fault in OF_THE_STORE:
            self.proxy.headers = {"Retry-After": str(max(round(7 * self.pace), 1))} if fault == "429" else {}
            self.proxy.fault = lambda *request: fault
            if fault == "a mixture":
                self.proxy.fail_a_share(0.2, FAULTS)
            time.sleep(OF_THE_STORE[fault] * self.pace)
            self.proxy.fault = lambda *request: None
        elif fault.startswith("resume"):
            self.kill()
            self.start(int(fault[-1]))
        elif fault.startswith(("stop", "kill")):
            helpers = self.random.choice(self.ranks).children()
            [helper] = [
                each for each in helpers if (".worker" if "worker" in fault else ".fetcher") in " ".join(each.cmdline())
            ]
            helper.send_signal(signal.SIGSTOP if fault.startswith("stop") else signal.SIGKILL)
            self.wait_until(lambda: not helper.is_running())
        elif fault == "lock up a stage":
            (self.folder / "lock-up").touch()
            self.wait_until(lambda: not (self.folder / "lock-up").exists())
        elif fault == "corrupt the cache":
            for path in (self.folder / "cache").rglob("?" * 32):
                with suppress(OSError), open(path, "r+b") as file:
                    file.write(b"corrupt")
        else:
            data = job.remote(self.folder, self.url, self.proxy.port, self.pace)
            with suppress(sf.ShardfeedError), sf.Loader(data, sf.ShuffleSampler(256, window="2MB"), workers=0) as other:
                list(other)  # it may be the one that is refused

    def start(self, count):
        arguments = [self.folder, self.url, self.proxy.port, self.pace, len(self.lives)]
        command = [sys.executable, "-m", "tests.soak.rank", *map(str, arguments)]
        options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}}
        self.ranks = [psutil.Popen([*command, str(rank), str(count)], **options) for rank in range(count)]
        self.lives.append(count)

    def kill(self):
        helpers = [child for each in self.ranks if each.poll() is None for child in each.children()]
        for process in (*self.ranks, *helpers):
            with suppress(psutil.NoSuchProcess):
                process.suspend()  # so that no rank reports another's death
        for process in (*self.ranks, *helpers):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(self.ranks)

    def recover(self):
        """Until the job has gone further than it can have read ahead."""
        states = set()

        def moved_on():
            with suppress(FileNotFoundError):
                states.add((self.folder / "state").read_text())
            return len(states) > max(200 * self.pace, 8)

        self.wait_until(moved_on)
        with suppress(psutil.Error):
            family = [process for each in self.ranks for process in (each, *each.children())]
            used = sum(each.memory_full_info().uss for each in family) / 1e6, sum(each.num_fds() for each in family)
            self.usage[len(self.lives) - 1].append(used)

    def wait_until(self, condition):
        deadline = time.monotonic() + 120 + 200 * self.pace
        while not condition():
            assert all(each.poll() is None for each in self.ranks), f"a rank has ended, after {list(self.faults)}"
            assert time.monotonic() < deadline, f"the job hangs, after {list(self.faults)}"
            time.sleep(0.01)

    def figures(self):
        local, expected = job.loader_of(sf.Dataset(self.release), 1, workers=0, streams=job.STREAMS), {}
        delivered, differing, waits, silences, warnings = set(), 0, [], [], 0
        for life, count in enumerate(self.lives):
            for rank in range(count):
                lines = (self.folder / f"{life}-{rank}.jsonl").read_text().split("\n")[:-1]
                notes = list(map(json.loads, lines))
                warnings += sum("warning" in note for note in notes)
                silences += [b["time"] - a["time"] for a, b in pairwise(notes) if "marks" not in a]
                steps = [note for note in notes if "warning" not in note]
                waits += [b["time"] - a["time"] for a, b in pairwise(steps) if "marks" in b]
                for note in (note for note in notes if "marks" in note):
                    if note["epoch"] not in expected:
                        local.set_epoch(note["epoch"])
                        expected[note["epoch"]] = list(map(job.marks, local))
                    size = len(note["marks"])
                    differing += note["marks"] != expected[note["epoch"]][note["step"]][rank * size :][: 16 // count]
                    delivered.add(note["epoch"] * len(local) + note["step"])
        usage = np.array(max(self.usage.values(), key=len))
        early, late = (np.median(half, axis=0).round().tolist() for half in np.array_split(usage, 2))
        return {
            "faults": sum(self.faults.values()),
            "kinds of fault": len(self.faults),
            "ranks, life by life": self.lives,
            "steps": len(delivered),
            "steps left out": max(delivered) + 1 - len(delivered),
            "batches that differ": differing,
            "warnings": warnings,
            "longest wait, s": round(max(waits), 1),
            "longest silence, s": round(max(silences), 1),
            "memory of the longest life's two halves, MB": [early[0], late[0]],
            "open files, likewise": [early[1], late[1]],
        }


def check(figures):
    assert figures["batches that differ"] == figures["steps left out"] == 0, figures
    assert figures["longest silence, s"] <= 60, figures
    early, late = figures["memory of the longest life's two halves, MB"]
    assert late < 1.1 * early, figures
    early, late = figures["open files, likewise"]
    assert late < early + 32, figures  # connections come and go


def main(minutes, seed):
    with tempfile.TemporaryDirectory() as name, s3_server(folder := Path(name)) as bucket, Proxy(bucket.port) as proxy:
        source = face_set(folder / "source", np.random.default_rng(seed).integers(4, 30, 300), side=32)
        sf.convert(source, folder / "release", shard_size="2MB", block_size="50kB", run_length=8)
        url = bucket.upload(folder / "release", "soak")
        figures = Soak(folder, folder / "release", url, proxy, seed, pace=1).run(60 * minutes)
    print(json.dumps(figures, indent=1))
    check(figures)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
