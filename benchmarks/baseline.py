"""A `DataLoader` as torchvision advises it: `decode_image`, v2 transforms on uint8, floats only for a whole batch."""

from typing import Any

from . import corpus
from .harness import WORKERS, Contender, Figures, endless, steady_rate
from .peers import BATCH, SIZE, normalisation

DINO_BATCH = 64


def contender(kind: str, job: str = "plain") -> dict[str, Contender]:
    return {"DataLoader, torchvision v2": Contender(dataloader, {"kind": kind, "job": job})}


def dataloader(kind: str, job: str) -> Figures:
    import torch
    from torch.utils.data import DataLoader, Dataset
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    records, views = corpus.Records(corpus.source(kind)), [v2.Compose(each) for each in _transforms(kind, job)]
    mean, std = (255 * torch.tensor(each)[:, None, None] for each in normalisation(kind))

    class Images(Dataset[Any]):
        def __len__(self) -> int:
            return len(records)

        def __getitem__(self, row: int) -> tuple[Any, int]:
            data, label = records[row]
            image = decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), "RGB")
            return [view(image) for view in views], label

    torch.set_num_threads(1)  # the workers have the cores
    size = DINO_BATCH if job == "dino" else BATCH
    loader = DataLoader(Images(), size, True, num_workers=WORKERS, drop_last=True, persistent_workers=True)

    def count(batch: Any) -> int:
        floats = [images.float().sub_(mean).div_(std) for images in batch[0]]
        return len(floats[0])

    return steady_rate(endless(loader, count))


def _transforms(kind: str, job: str) -> list[list[Any]]:
    """Of each view."""
    from torchvision.transforms import v2

    def dino_view(size: int, scale: tuple[float, float], blur: float) -> list[Any]:
        crop = v2.RandomResizedCrop(size, scale, interpolation=v2.InterpolationMode.BICUBIC)
        colours = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8)
        return [crop, flip, colours, v2.RandomGrayscale(0.2), v2.RandomApply([v2.GaussianBlur(9)], blur)]

    flip = v2.RandomHorizontalFlip()
    if job == "dino":
        second = [*dino_view(SIZE, (0.4, 1), 0.1), v2.RandomSolarize(128, 0.2)]
        return [dino_view(SIZE, (0.4, 1), 1), second, *[dino_view(96, (0.05, 0.4), 0.5)] * 8]
    plain = [flip] if kind == "faces" else [v2.RandomResizedCrop(SIZE), flip]
    return [[*plain, v2.RandAugment(), v2.RandomErasing(0.25)] if job == "randaugment" else plain]
