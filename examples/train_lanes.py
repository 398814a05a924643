"""Train a tiny recurrent model on event recordings to find each frame's first box.

python examples/train_lanes.py RELEASE
torchrun --nproc-per-node 2 examples/train_lanes.py s3://bucket/gen1
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import shardfeed as sf

HIDDEN = 32


class Tracker(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.AdaptiveAvgPool2d(8), nn.Flatten(), nn.Linear(channels * 64, HIDDEN))
        self.memory, self.head = nn.GRU(HIDDEN, HIDDEN, batch_first=True), nn.Linear(HIDDEN, 4)

    def forward(self, frames: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.features(frames.flatten(0, 1).clamp(max=1).float()).unflatten(0, frames.shape[:2])
        outputs, state = self.memory(features, state)
        return self.head(outputs), state


def loss_of(found: torch.Tensor, batch: sf.Batch) -> torch.Tensor:
    height, width = batch["events"].shape[-2:]
    scale, frames = found.new_tensor([width, height] * 2), [boxes for lane in batch["boxes"] for boxes in lane]
    errors = [
        guess - boxes[0, :4] / scale for guess, boxes in zip(found.flatten(0, 1), frames, strict=True) if len(boxes)
    ]
    return torch.stack(errors).square().mean() if errors else found.sum() * 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lanes", type=int, default=2, help="on each rank")
    parser.add_argument("--checkpoints", type=Path, help="a folder: saved after every step, and resumed from")
    parser.add_argument("--stop-after", type=int, help="steps, to try resuming")
    options = parser.parse_args()

    rank, world_size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu")
    if world_size > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    data = sf.Dataset(options.release)
    loader = sf.Loader(data, sf.LaneSampler(options.lanes, length=5), sf.event_recipe(), device=device)
    torch.manual_seed(0)
    model = Tracker(len(data[0]["events"])).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    state = torch.zeros(1, options.lanes, HIDDEN, device=device)

    # The lanes' state differs between ranks, so each saves its own.
    parts: dict[str, nn.Module | torch.optim.Optimizer | sf.Loader] = {"model": model, "optimizer": optimizer}
    parts["loader"], checkpoint = loader, options.checkpoints and options.checkpoints / f"rank-{rank}.pt"
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        state = saved["lanes"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    trained, losses = nn.parallel.DistributedDataParallel(model) if world_size > 1 else model, []
    for batch in (batch for _ in range(loader.epoch, options.epochs) for batch in loader):
        found, state = trained(batch["events"], state.detach() * ~batch["is_first"][None, :, None])
        optimizer.zero_grad()
        torch.autograd.backward(loss := loss_of(found, batch))
        optimizer.step()
        losses.append(loss.item())
        if checkpoint:
            everything = {name: part.state_dict() for name, part in parts.items()} | {"lanes": state.detach()}
            torch.save(everything, partial := checkpoint.with_suffix(".partial"))
            partial.replace(checkpoint)
        if len(losses) == options.stop_after:
            break

    if rank == 0 and losses:
        print(f"loss: {losses[0]:.5f} at first, {losses[-1]:.5f} at last")
    if world_size > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
