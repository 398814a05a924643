"""Batches of identities that the model confuses, chosen anew for each epoch by a function of our own.

torchrun --nproc-per-node 2 examples/mine_hard_identities.py RELEASE --checkpoint last.pt
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from train_faces import SIZE, embedding_model

import shardfeed as sf

P, K = 8, 4  # identities in a global step, and samples of each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--checkpoint", type=Path, required=True, help="saved after every step, and resumed from")
    options = parser.parse_args()
    dist.init_process_group("gloo")

    data = sf.Dataset(options.release).relabel()
    labels = data.index["label"].to_numpy()
    torch.manual_seed(0)
    model = nn.Sequential(embedding_model(), head := nn.Linear(64, data.num_classes, bias=False))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    # The steps depend on the centres as they were when the epoch began, so those belong in the checkpoint.
    model.register_buffer("centres", centres := nn.functional.normalize(head.weight.detach()))

    def hard_steps(epoch: int) -> Iterator[list[int]]:
        """Each step is an identity with its nearest ones. The loader seeds NumPy for the epoch."""
        for anchor in np.random.permutation(data.num_classes)[::4]:
            nearest = (centres @ centres[anchor]).topk(P).indices.tolist()
            yield [row for label in nearest for row in np.random.choice(np.flatnonzero(labels == label), K)]

    loader = sf.Loader(data, sf.CustomSampler(hard_steps), sf.face_recipe(augment=True, size=SIZE))
    parts: dict[str, nn.Module | torch.optim.Optimizer | sf.Loader] = {"model": model, "optimizer": optimizer}
    parts["loader"] = loader  # last, since it checks its steps against the restored centres
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint).items():
            parts[name].load_state_dict(state)

    trained = nn.parallel.DistributedDataParallel(model)
    while loader.epoch < options.epochs:
        if dist.get_rank() == 0:
            print(f"epoch {loader.epoch}", flush=True)
        for batch in loader:
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(trained(batch["image"]), batch["label"]))
            optimizer.step()
            if dist.get_rank() == 0:
                partial = options.checkpoint.with_suffix(".partial")
                torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
                partial.replace(options.checkpoint)
        centres.copy_(nn.functional.normalize(head.weight.detach()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
