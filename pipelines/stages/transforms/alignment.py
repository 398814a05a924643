"""Which entries a transform must keep aligned with which images, and stopping it where it does not."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardfeed.kinds.cameras import PointMap
from shardfeed.kinds.image import Image
from shardfeed.kinds.kind import Size, Spatial
from shardfeed.pipelines.stages.batch import Fields, StageBatch, field_names
from shardfeed.pipelines.stages.geometry import have_one_aspect, without_spare_pixels
from shardfeed.pipelines.stages.lookalikes import check_no_lookalikes, lookalikes_in
from shardfeed.shards.errors import ShardfeedError, listed

from .libraries import Library
from .probe import Call, Example, keeps_one_region, moves_pixels
from .targets import can_be_handed, has_points, sizes_of


@dataclass
class Followers:
    """The entries that show the same as an image field."""

    handed: list[str]  # to the transform
    left: list[str]  # as they are, which is right only if it moves no pixel


def chosen_fields(batch: StageBatch, fields: Fields) -> tuple[list[str], list[str]]:
    """Return the image fields among `fields`, and the others, which must follow those."""
    images = batch.fields_of(Image)
    others = [name for name in (*batch.fields_of(Spatial), *batch.fields_of(PointMap)) if name not in images]
    others += lookalikes_in(batch) if fields is None else []
    names = field_names(fields, [*images, *others])
    named_images = [name for name in names if name not in others]
    return batch.image_fields(named_images or names), [name for name in names if name in others]


def followers_of(
    batch: StageBatch, sizes: Mapping[str, list[Size]], others: list[str], library: Library | None
) -> dict[str, Followers]:
    """Give each of the others to an image field: the first of its branch, and if there is one, of its size."""
    followers = {image: Followers([], []) for image in sizes}
    for name in others:
        in_branch = [image for image in sizes if batch.fields[image].branch == batch.fields[name].branch] or list(sizes)
        own_sizes = sizes_of(batch, name)
        image = next((image for image in in_branch if sizes[image] == own_sizes), in_branch[0])
        is_taken = library and (library.takes_points or not has_points(batch, name))
        if is_taken and can_be_handed(batch, name, sizes[image]):
            followers[image].handed.append(name)
        else:
            followers[image].left.append(name)
    return followers


def check_alignment(
    stage: str,
    batch: StageBatch,
    followers: Mapping[str, Followers],
    resized: set[str],
    examples: Mapping[str, Example],
    call: Call,
    seed: int,
) -> None:
    """Raise if the transform has parted an image from its followers, or from another image of the same scene.

    `resized` are the image fields whose sizes have changed. Trying the transform out is costly, so it is done only for
    the fields that have `examples`.
    """
    for image, own in followers.items():
        if own.left and (image in resized or (image in examples and moves_pixels(call, examples[image], seed))):
            if any(batch.fields[name].lookalike for name in own.left):
                check_no_lookalikes(batch, stage)
            moving = [name for each, its in followers.items() for name in (each, *its.handed)]
            raise ShardfeedError(
                f"{stage} moves the pixels of {image!r}, and would leave {listed(own.left)} behind. Use one of "
                f"shardfeed's stages instead. Or give {stage} the geometric part alone, as a torchvision v2 transform"
                f"{' or an albumentations one' * (stage == 'Map')}: those take boxes, masks and depth of the image's "
                f"size, and points (torchvision from 0.23 on). If the others are meant to stay, pass fields={moving}."
            )
    aligned = [(name, example) for name, example in examples.items() if f"{name}_key" not in batch]
    for name, other in aligned[1:]:
        first, one = aligned[0]
        has_spare_pixels = bool(without_spare_pixels((one.size, other.size)))
        is_pair = has_spare_pixels or (one.size != other.size and have_one_aspect(one.size, other.size))
        if batch.fields[name].branch != batch.fields[first].branch or not is_pair:
            continue
        moves = bool(resized & {first, name}) or moves_pixels(call, other, seed)
        if moves and (has_spare_pixels or not keeps_one_region(call, one, other, seed)):
            raise ShardfeedError(
                f"{stage} would keep different regions of {first!r}, which is {one.size[0]}×{one.size[1]}, and "
                f"{name!r}, which is {other.size[0]}×{other.size[1]}. Use one of shardfeed's stages, such as "
                "sf.RandomCrop or sf.CenterCrop, which keep them aligned."
            )
