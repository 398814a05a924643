"""Convert on a real Ray instance that stays on loopback, and kill the worker that first reads a sample."""

import os
import signal
import sys
import tempfile
from pathlib import Path

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import ray

import shardfeed as sf
from shardfeed.converters.sources.recordio.source import RecordIOSource
from shardfeed.shards.storage.folder import FolderStore

source, killed, *outs = sys.argv[1:]


class Dying(RecordIOSource):
    def read(self, entries):
        try:
            Path(killed).touch(exist_ok=False)
        except FileExistsError:
            return super().read(entries)
        return os.kill(os.getpid(), signal.SIGKILL)


# The dashboard's process would ask cloud metadata services where it runs, even with usage statistics off.
ray._private.node.Node.start_api_server = lambda *arguments, **options: None
with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
    local = {"_node_ip_address": "127.0.0.1", "_temp_dir": folder, "object_store_memory": 100_000_000}
    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, **local)
    try:
        for out in outs:
            options = {"shard_size": "200kB", "block_size": "30kB", "run_length": 8}
            sf.convert(Dying(FolderStore(source), "train.rec"), out, executor="ray", **options)
    finally:
        ray.shutdown()
