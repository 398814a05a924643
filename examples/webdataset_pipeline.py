"""PK batches from any WebDataset shards, with no index.

python examples/webdataset_pipeline.py 'faces/shards/{000000..000003}.tar'
torchrun --nproc-per-node 2 examples/webdataset_pipeline.py 'https://HOST/faces/shards/{000000..000003}.tar'
"""

import argparse
import json
import os

import torch
import torch.distributed as dist
import webdataset as wds

import shardfeed as sf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards")
    parser.add_argument("--buffer", default="64MB")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")

    samples = wds.DataPipeline(
        wds.SimpleShardList(options.shards),
        wds.split_by_node,
        wds.split_by_worker,
        wds.tarfile_to_samples(),
        grouping := sf.wds.group_pk(p=8, k=4, buffer=options.buffer),
        sf.wds.stages([sf.Decode("image"), sf.RandomFlip()]),
    )
    device = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu"
    loader = wds.WebLoader(samples, batch_size=None, num_workers=options.workers)
    loader = loader.compose(sf.wds.same_steps(), sf.wds.prefetch(device, sf.Normalize(0.5, 0.5)))

    steps, keys = 0, set[str]()
    for batch in loader:
        identities = batch["identity"].view(8, 4)
        assert (identities == identities[:, :1]).all() and len(identities[:, 0].unique()) == 8
        steps, keys = steps + 1, keys | set(batch["key"])
    figures = {"steps": steps, "distinct samples": len(keys)}
    if not options.workers:  # otherwise the report is the workers', who log it
        figures["peak bytes"] = grouping.report.peak_bytes
    print(json.dumps(figures) + "\n", end="")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
