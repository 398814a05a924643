"""Our stages, on lists of webdataset samples."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from shardfeed.kinds.image import Image
from shardfeed.pipelines.batch import Batch
from shardfeed.pipelines.device.tensors import arranged, as_tensors
from shardfeed.pipelines.engine.stage import Stage
from shardfeed.pipelines.pixels.decoder import Encoded
from shardfeed.pipelines.workers.runner import Stages
from shardfeed.samplers.plan import Layout
from shardfeed.shards.errors import ShardfeedError

from .samples import Getter, Sample, as_pixels, identity_of, members, size_of, stream_seed


def stages(stages: Sequence[Stage], *, identity: Getter | None = None, seed: int = 0) -> "Staging":
    """From lists of samples to batches of tensors, as a `Loader` with these stages gives them, but without "label"."""
    return Staging(stages, identity, seed)


class Staging:
    def __init__(self, stages: Sequence[Stage], identity: Getter | None, seed: int) -> None:
        Stages(stages, seed)  # so that a mistake shows now
        self._stages, self._identity, self._seed, self._passes = stages, identity, seed, 0

    def __call__(self, lists: Iterable[list[Sample]]) -> Iterator[Batch]:
        epoch, self._passes = self._passes, self._passes + 1
        runner = Stages(self._stages, stream_seed(self._seed, epoch))
        for step, samples in enumerate(lists):
            if not isinstance(samples, list) or not all(isinstance(sample, dict) for sample in samples):
                raise ShardfeedError(
                    "sf.wds.stages takes lists of samples. Put group_pk, bucket, dynamic_batch or "
                    "wds.batched(n, collation_fn=None) before it."
                )
            batch = self._batch(samples, runner, epoch)
            batch.epoch, batch.step = epoch, step
            yield arranged(as_tensors(runner.run(batch, np.empty)))

    def _batch(self, samples: list[Sample], runner: Stages, epoch: int) -> Batch:
        batch, found = Batch(key=[sample.get("__key__") for sample in samples]), list(map(members, samples))
        batch.layout = getattr(samples, "layout", Layout(np.arange(len(samples)), np.arange(len(samples))))
        kinds = {name: kind for each in found for name, (kind, _) in each.items()}
        for name in runner.fields({name: kind.name for name, kind in kinds.items()}, epoch):
            values: list[Any] = [each[name][1] if name in each else None for each in found]
            if isinstance(kinds[name], Image) and all(value is not None for value in values):
                values = list(map(as_pixels, values))
                batch.sizes[name] = list(map(size_of, samples, values))
            batch[name], batch.encoded[name] = values, Encoded(name, kinds[name])
        identities = [identity_of(sample, self._identity) for sample in samples]
        batch["identity"] = [-1 if identity is None else identity for identity in identities]
        return batch
