"""Identities that a small network can learn in seconds: each is a few strokes, drawn a little differently each time."""

import io
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional

from shardfeed.samplers.plan import Plan

SIDE, EPOCHS = 24, 2


def images(identities: range, each: int) -> Iterator[bytes]:
    for identity in identities:
        rng = np.random.default_rng(identity)
        strokes = rng.uniform(-0.33, 0.33, (3, 3, 2))
        for _ in range(each):
            warp = np.eye(2) + rng.normal(0, 0.1, (2, 2))
            points = ((strokes + rng.normal(0, 0.035, strokes.shape)) @ warp + rng.normal(0.5, 0.04, 2)) * 2 * SIDE
            picture, file = Image.new("L", (2 * SIDE, 2 * SIDE)), io.BytesIO()
            for stroke in points:
                ImageDraw.Draw(picture).line(stroke.reshape(-1).tolist(), 255, 3)
            picture.reduce(2).save(file, "PNG")
            yield file.getvalue()


def pixels(encoded: Iterator[bytes]) -> torch.Tensor:
    stacked = np.stack([np.asarray(Image.open(io.BytesIO(data))) for data in encoded])
    return torch.from_numpy(stacked[:, None] / np.float32(255))


def recall_after(plans: list[Plan], train: torch.Tensor, labels: torch.Tensor, test: torch.Tensor, seed: int) -> float:
    """Recall@1 of a CosFace model on unseen identities, of which `test` has ten images each."""
    torch.manual_seed(seed)
    layers = [
        layer
        for before, after in ((1, 16), (16, 32), (32, 64))
        for layer in (nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
    ]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 9, 64), nn.BatchNorm1d(64))
    centres = nn.Parameter(torch.randn(int(labels.max()) + 1, 64) * 0.01)
    optimizer = torch.optim.SGD([*model.parameters(), centres], 0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, sum(map(len, plans)), cycle_momentum=False)
    for rows in (torch.from_numpy(step.astype(np.int64)) for plan in plans for step in plan.rows):
        cosines = functional.normalize(model(train[rows])) @ functional.normalize(centres).T
        margins = torch.zeros_like(cosines).scatter_(1, labels[rows, None], 0.2)
        optimizer.zero_grad()
        functional.cross_entropy(30 * (cosines - margins), labels[rows]).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        features = functional.normalize(model.eval()(test))
        nearest = (features @ features.T).fill_diagonal_(-1).argmax(dim=1)
    return float((nearest // 10 == torch.arange(len(test)) // 10).float().mean())
