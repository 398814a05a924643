"""The other loaders, each beside a plain DataLoader + Pillow version of the same job."""

import gzip
import io
import json
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from PIL import Image, ImageOps

from . import corpus, scenes
from .harness import ROUNDS, WORKERS, Contender, Figures, compare, endless, steady_rate

_MULTI_VIEW = "multi-view, with depth and points"
_PIXELS, _PICTURES = 64 * 256 * 256, 600


def run() -> str:
    jobs: dict[str, tuple[Callable[[], Figures], Callable[[], Figures]]] = {
        _MULTI_VIEW: (multi_view, usual_multi_view),
        "buckets of photos": (buckets, usual_buckets),
        "patches of 256-pixel PNG": (patches, usual_patches),
        "ImageNet validation": (validation, usual_validation),
    }
    corpus.release("photos"), corpus.converted(scenes.source()), corpus.converted(_pyramid())
    pairs = {title: {"shardfeed": Contender(a), "the usual loader": Contender(b)} for title, (a, b) in jobs.items()}
    pairs[_MULTI_VIEW]["shardfeed, `prefetch=3`"] = Contender(multi_view, {"prefetch": 3})
    return "\n\n".join(compare(contenders, min(ROUNDS, 3)).table(title) for title, contenders in pairs.items())


def _ours(release: Path, sampler: Any, stages: Any, prefetch: int | None = None) -> Figures:
    import shardfeed as sf

    loader = sf.Loader(sf.Dataset(release), sampler, stages, workers=WORKERS, prefetch=prefetch)
    return steady_rate(endless(loader, lambda batch: batch["label"].numel()))


def _usual(item: Callable[[Any], dict[str, Any]], batches: Iterator[list[Any]]) -> Figures:
    from torch.utils.data import DataLoader, Dataset

    class Items(Dataset[Any]):
        def __getitem__(self, which: Any) -> dict[str, Any]:
            return item(which)

    loader = DataLoader(Items(), batch_sampler=batches, num_workers=WORKERS)
    return steady_rate(endless(loader, lambda batch: math.prod(batch["image"].shape[:-3])))


def _shuffled(count: int, size: int) -> Iterator[list[int]]:
    while True:
        yield random.sample(range(count), size)


def multi_view(prefetch: int | None = None) -> Figures:
    import shardfeed as sf

    return _ours(corpus.converted(scenes.source()), sf.DynamicSampler(batches=1000), sf.multi_view_recipe(), prefetch)


def usual_multi_view() -> Figures:
    from torchvision import transforms as t

    listed = list(json.loads(gzip.decompress((scenes.source() / "things_train.jgz").read_bytes())).values())
    colour = t.Compose([t.RandomApply([t.ColorJitter(0.5, 0.5, 0.5, 0.1)], 0.9), t.RandomGrayscale(0.05), t.ToTensor()])

    def scene(which: tuple[int, int]) -> dict[str, Any]:
        views = [scenes.usual_view(frame, which[1], 518) for frame in random.choices(random.choice(listed), k=which[0])]
        views = [view | {"image": colour(view["image"]).numpy()} for view in views]
        return {name: np.stack([view[name] for view in views]) for name in views[0]}

    def batches() -> Iterator[list[tuple[int, int]]]:
        while True:
            views = random.randint(2, 24)
            yield [(views, int(518 * round(random.uniform(0.33, 1), 2)) // 14 * 14)] * (48 // views)

    return _usual(scene, batches())


def buckets() -> Figures:
    import shardfeed as sf

    stages = [sf.Decode(), sf.Resize(), sf.RandomFlip(), sf.Normalize(0.5, 0.5)]
    return _ours(corpus.release("photos"), sf.BucketSampler(_PIXELS, sizes=256), stages)


def usual_buckets() -> Figures:
    from torchvision import transforms as t

    records, rows = corpus.Records(corpus.source("photos")), defaultdict(list)
    for row, (image, _) in enumerate(records):
        width, height = Image.open(io.BytesIO(image)).size
        rows[round(16 * (width / height) ** 0.5) * 16, round(16 * (height / width) ** 0.5) * 16].append(row)
    transform = t.Compose([t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(0.5, 0.5)])

    def item(which: tuple[int, tuple[int, int]]) -> dict[str, Any]:
        image = Image.open(io.BytesIO(records[which[0]][0])).convert("RGB")
        return {"image": transform(ImageOps.fit(image, which[1], Image.Resampling.BILINEAR))}

    def batches() -> Iterator[list[tuple[int, tuple[int, int]]]]:
        while True:
            [size] = random.choices(list(rows), [len(own) for own in rows.values()])
            yield [(row, size) for row in random.sample(rows[size], _PIXELS // math.prod(size))]

    return _usual(item, batches())


def patches() -> Figures:
    import shardfeed as sf

    stages = sf.patch_recipe(resolution=256, pre_resize=128)
    return _ours(corpus.converted(_pyramid()), sf.ShuffleSampler(16), stages)


def usual_patches() -> Figures:
    from torchvision import transforms as t

    database = lmdb.open(str(_pyramid()), readonly=True, lock=False)
    sizes = [t.Resize(side, t.InterpolationMode.LANCZOS) for side in (128, 197)]
    transform = t.Compose([*sizes, t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(0.5, 0.5)])

    def item(row: int) -> dict[str, Any]:
        with database.begin() as transaction:
            full = transform(Image.open(io.BytesIO(transaction.get(b"256-%08d" % row) or b"")).convert("RGB"))
        top, left = random.randint(0, 96), random.randint(0, 96)
        place = [top / 48 - 1, math.sin(math.pi * (left / 48 - 1)), math.cos(math.pi * (left / 48 - 1))]
        return {"image": full, "patch": full[:, top : top + 101, left : left + 101], "ac_coords": np.array(place, "f4")}

    return _usual(item, _shuffled(_PICTURES, 16))


def validation() -> Figures:
    import shardfeed as sf

    return _ours(corpus.release("photos"), sf.SequentialSampler(125), sf.imagenet_recipe(train=False))


def usual_validation() -> Figures:
    from torchvision import transforms as t

    records = corpus.Records(corpus.source("photos"))
    transform = t.Compose([t.Resize(256), t.CenterCrop(224), t.ToTensor(), t.Normalize(0.45, 0.225)])

    def item(row: int) -> dict[str, Any]:
        return {"image": transform(Image.open(io.BytesIO(records[row][0])).convert("RGB"))}

    return _usual(item, _shuffled(len(records), 125))


def _pyramid() -> Path:
    """Some of the photos as InfinityGAN stores them. It is written on first use."""
    path = corpus.DATA / "pyramid"
    if not path.exists():
        records, partial = corpus.Records(corpus.source("photos")), path.with_suffix(".partial")
        with lmdb.open(str(partial), map_size=1 << 32) as database, database.begin(write=True) as transaction:
            transaction.put(b"length", b"%d" % _PICTURES)
            for row in range(_PICTURES):
                ImageOps.fit(Image.open(io.BytesIO(records[row][0])), (256, 256)).save(file := io.BytesIO(), "PNG")
                transaction.put(b"256-%08d" % row, file.getvalue())
        partial.rename(path)
    return corpus.in_memory(path)
