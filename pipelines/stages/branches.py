from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np

from shardfeed.kinds.kind import Spatial
from shardfeed.pipelines.batch import Batch
from shardfeed.pipelines.engine.draws import Draws
from shardfeed.pipelines.engine.stage import Stage, apply, fused_stage, named
from shardfeed.pipelines.pixels.lazy import LazyPictures
from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.format.fields import check_field_name


@fused_stage
class Branches:
    """Make several differently augmented views of each sample. Each image is decoded only once.

    Args:
        branches: A name and a list of stages for each view. With the name "weak", "image" becomes "weak_image". Masks,
            boxes and the entries that the branch's stages add or replace are named likewise, as `MixUp`'s
            "weak_label".

    Raises:
        ShardfeedError: If a name is no valid field name, or a value is not a list of stages.

    Example:
        >>> views = sf.Branches({"weak": [sf.RandomFlip()], "strong": [sf.RandAugment()]})
        >>> sorted(next(iter(sf.Loader(faces, sf.ShuffleSampler(8), [sf.Decode(), views]))))
        ['identity', 'key', 'label', 'strong_image', 'weak_image']
    """

    branches: Mapping[str, Sequence[Stage]]

    def __post_init__(self) -> None:
        if not isinstance(self.branches, Mapping) or not self.branches:
            raise ShardfeedError(f"branches must map names to lists of stages, not {self.branches!r}.")
        for branch, stages in self.branches.items():
            check_field_name(branch)
            named(stages)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        spatial = batch.fields_of(Spatial)
        result = batch.with_entries({name: value for name, value in batch.items() if name not in spatial})
        result.kinds = {name: kind for name, kind in batch.kinds.items() if name not in spatial}
        shared = set(result)
        for branch, stages in self.branches.items():
            own = batch.with_entries(batch | {name: _copied(batch[name]) for name in spatial})
            for name, stage in named(stages).items():
                own = apply(name, stage, own, random.for_stage(f"{branch} {name}"))
            changed = [name for name in own if name not in shared or own[name] is not batch[name]]  # as MixUp's label
            names = {name: f"{branch}_{name}" for name in changed if not name.startswith("_")}
            for name, new in names.items():
                result.check_free(new, "Branches")
                result[new] = own[name]
            result.kinds |= {new: own.kinds[name] for name, new in names.items() if name in own.kinds}
            result.ignore = result.ignore | {new: own.ignore[name] for name, new in names.items() if name in own.ignore}
            of_groups = result.layout.of_groups | {names[name] for name in own.layout.of_groups if name in names}
            result.layout = result.layout._replace(of_groups=of_groups)
        return result


def _copied(values: object) -> object:
    return values.copy() if isinstance(values, LazyPictures | np.ndarray) else list(map(copy, values))  # type: ignore[call-overload]
