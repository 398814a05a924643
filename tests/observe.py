"""Looking at releases, batches and commands from the outside."""

import contextlib
import io
import json
import subprocess
import sys
import tarfile
import time
from collections import defaultdict

import numpy as np
import psutil
import torch

import shardfeed as sf
from shardfeed.cli import app


def stored_samples(release):
    """{key: {extension: bytes}}, in stored order, read with tarfile alone."""
    samples = defaultdict(dict)
    for shard in sorted(release.glob("shards/*.tar")):
        with tarfile.open(shard) as tar:
            for member in tar:
                key, _, extension = member.name.partition(".")
                samples[key][extension] = tar.extractfile(member).read()
    return dict(samples)


def by_source_key(release):
    """{source key: {extension: bytes, and "json" parsed}}"""
    samples = [members | {"json": json.loads(members["json"])} for members in stored_samples(release).values()]
    return {sample["json"]["source_key"]: sample for sample in samples}


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)


def assert_same_batches(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for name, value in one.items():
            assert _same(value, other[name]), name


def _same(one, other):
    if isinstance(one, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if torch.is_tensor(one):
        return one.dtype == other.dtype and torch.equal(_comparable(one), _comparable(other))
    return np.array_equal(one, other)


def _comparable(tensor):
    """The oldest torch cannot compare wide unsigned numbers."""
    return tensor.nan_to_num(-7) if tensor.is_floating_point() else tensor.long()


def joined(ranks):
    """The global batches, from each rank's list of batches."""
    return [
        {
            name: torch.cat([b[name] for b in step]) if torch.is_tensor(value) else [x for b in step for x in b[name]]
            for name, value in step[0].items()
        }
        for step in zip(*ranks, strict=True)
    ]


def python(*arguments, check=True, **options):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=170, **options
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def shardfeed(*arguments, check=True, **options):
    result = python("-m", "shardfeed", *arguments, check=check, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def torchrun(ranks, *arguments):
    """The arguments for `python` that run a script on so many ranks."""
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    return ["-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *loopback, *map(str, arguments)]


def children(part="shardfeed"):
    """This process's children that have `part` in their command."""
    commands = {child: child.as_dict(["cmdline"])["cmdline"] for child in psutil.Process().children()}  # None if dead
    return {child for child, words in commands.items() if part in " ".join(words or ())}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def command(*arguments):
    """Run a subcommand in this process, which is quicker. Errors are raised; with --json, the answer is parsed."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output):
        app(list(map(str, arguments)), standalone_mode=False)
    return json.loads(output.getvalue()) if "--json" in arguments else output.getvalue()


def column(data, name):
    """{source key: value}"""
    return dict(zip(data.index["source_key"].to_pylist(), data.index[name].to_pylist(), strict=True))


def whole_batch(data, stages=None):
    """All samples, in their source's order."""
    return next(iter(sf.Loader(data, sf.SequentialSampler(len(data), order="source"), stages, workers=0)))
