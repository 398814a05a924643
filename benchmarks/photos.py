"""ImageNet's training recipe in batches of 128, ending as normalised float32 on the CPU."""

import io
from typing import Any

import numpy as np
from PIL import Image

from . import corpus
from .floor import decode_only
from .harness import WORKERS, Contender, Figures, compare, endless, fastest_peers, steady_rate
from .peers import BATCH, SIZE


def run() -> str:
    corpus.release("photos")
    contenders = {
        "shardfeed": Contender(shardfeed),
        "shardfeed, without its C": Contender(shardfeed, {"compiled": False}),
        "floor: decoding alone": Contender(decode_only, {"kind": "photos"}),
        **fastest_peers("photos"),
        "DataLoader + Pillow": Contender(dataloader),
    }
    found, title = compare(contenders), "photos, random resized crop"
    difference = f"The crops differ from Pillow's by {_difference_from_pillow():.2f} of 255 on average."
    return "\n\n".join([found.chart(title, "photos"), found.table(title), difference])


def shardfeed(compiled: bool = True) -> Figures:
    import shardfeed as sf

    def without_c(batch: Any, random: Any) -> Any:
        from shardfeed.pipelines.pixels import native as pixels
        from shardfeed.shards.codecs import jpeg

        vars(jpeg)["compiled"] = vars(pixels)["compiled"] = None
        return batch

    stages = sf.imagenet_recipe() if compiled else [without_c, *sf.imagenet_recipe()]
    loader = sf.Loader(sf.Dataset(corpus.release("photos")), sf.ShuffleSampler(BATCH), stages, workers=WORKERS)
    return steady_rate(endless(loader, lambda batch: len(batch["image"])))


def dataloader() -> Figures:
    return steady_rate(endless(usual_loader(WORKERS), lambda batch: len(batch[0])))


def usual_loader(workers: int, **options: Any) -> Any:
    from torch.utils.data import DataLoader, Dataset
    from torchvision import transforms as t

    records, normalize = (
        corpus.Records(corpus.source("photos")),
        t.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    )
    transform = t.Compose([t.RandomResizedCrop(SIZE), t.RandomHorizontalFlip(), t.ToTensor(), normalize])

    class Photos(Dataset[Any]):
        def __len__(self) -> int:
            return len(records)

        def __getitem__(self, row: int) -> tuple[Any, int]:
            image, label = records[row]
            return transform(Image.open(io.BytesIO(image)).convert("RGB")), label

    return DataLoader(Photos(), BATCH, True, num_workers=workers, drop_last=True, persistent_workers=True, **options)


def _difference_from_pillow() -> float:
    import shardfeed as sf

    crops: list[Any] = []

    class Noting(sf.RandomResizedCrop):
        def _crops(self, whole: Any, random: Any) -> Any:
            crops.extend(super()._crops(whole, random))
            return crops

    data, records = sf.Dataset(corpus.release("photos")), corpus.Records(corpus.source("photos"))
    batch = next(iter(sf.Loader(data, sf.ShuffleSampler(BATCH), [sf.Decode(), Noting(SIZE)], workers=0)))
    differences = []
    for key, ours, (top, left, height, width) in zip(batch["key"], batch["image"], crops, strict=True):
        part = Image.open(io.BytesIO(records[int(key)][0])).crop((left, top, left + width, top + height))
        theirs = np.array(part.resize((SIZE, SIZE), Image.Resampling.BILINEAR), int)
        differences.append(np.abs(ours.permute(1, 2, 0).numpy() - theirs).mean())
    return float(np.mean(differences))
