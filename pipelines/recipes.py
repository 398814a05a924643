"""Ready-made lists of stages."""

from collections.abc import Mapping, Sequence

from shardfeed.pipelines.engine.stage import Stage
from shardfeed.pipelines.stages.augment import RandAugment
from shardfeed.pipelines.stages.blur import RandomBlur
from shardfeed.pipelines.stages.branches import Branches
from shardfeed.pipelines.stages.cameras import PrincipalCrop, PrincipalResize, Unproject
from shardfeed.pipelines.stages.crop import CenterCrop, RandomCrop, RandomResizedCrop
from shardfeed.pipelines.stages.decode import Decode
from shardfeed.pipelines.stages.downscale import RandomDownscale
from shardfeed.pipelines.stages.erasing import RandomErasing
from shardfeed.pipelines.stages.flip import RandomFlip
from shardfeed.pipelines.stages.grayscale import RandomGrayscale
from shardfeed.pipelines.stages.jitter import ColorJitter
from shardfeed.pipelines.stages.mixing import CutMix, MixUp
from shardfeed.pipelines.stages.normalize import IMAGENET_MEAN, IMAGENET_STD, Normalize
from shardfeed.pipelines.stages.patch import Patch
from shardfeed.pipelines.stages.per_group import PerGroup
from shardfeed.pipelines.stages.resize import Fit, Resize
from shardfeed.pipelines.stages.rotation import RandomRotation
from shardfeed.pipelines.stages.solarize import RandomSolarize
from shardfeed.pipelines.stages.zoom import RandomZoom

from .batch import Fields

_AS_IMAGENET = Normalize(IMAGENET_MEAN, IMAGENET_STD)


def face_recipe(
    *, train: bool = True, augment: bool = False, size: int | tuple[int, int] | None = None, fields: Fields = None
) -> list[Stage]:
    """The usual stages for aligned faces: RGB, a random flip when training, and a scale from -1 to 1.

    When training, `augment` adds loss of resolution, blur, colour jitter and grey. `size` resizes first, to a square
    or to (height, width).
    """
    stages: list[Stage] = [Decode(fields)]
    if size is not None:
        stages.append(Resize(size if isinstance(size, Sequence) else (size, size)))
    if train:
        stages.append(RandomFlip())
    if train and augment:
        stages += [
            RandomDownscale(p=0.1, scale=(0.5, 0.8)),
            RandomBlur(p=0.2, sigma=(0.1, 2.0), sizes=(3, 5)),
            ColorJitter(saturation=(1.0, 1.2), hue=10 / 360, p=0.2),
            RandomGrayscale(p=0.1),
        ]
    return [*stages, Normalize(mean=0.5, std=0.5)]


def imagenet_recipe(
    *,
    train: bool = True,
    size: int = 224,
    resize: int = 256,
    normalize: bool = True,
    fields: Fields = None,
    reduce: bool = False,
) -> list[Stage]:
    """A random resized crop to `size` and a flip; or for validation, the short side to `resize` and a centre crop.

    Without `normalize`, the floats run from 0 to 1. `reduce` is `Decode`'s.
    """
    moves: list[Stage] = [RandomResizedCrop(size), RandomFlip()] if train else [Resize(resize), CenterCrop(size)]
    return [Decode(fields, reduce=reduce), *moves, _AS_IMAGENET if normalize else Normalize()]


def deit_recipe(
    num_classes: int | None = None, *, train: bool = True, size: int = 224, reduce: bool = False, fields: Fields = None
) -> list[Stage]:
    """DeiT's stages: a bicubic random resized crop, a flip, timm's RandAugment, and random erasing with noise.

    With `num_classes`, each batch gets MixUp or CutMix, and smoothed soft labels. `ShuffleSampler(repeats=3)` is DeiT's
    sampler. For validation, the short side goes to `size` / 0.875, and the centre is cropped.
    """
    if not train:
        return [Decode(fields, reduce=reduce), Resize(int(size / 0.875), "bicubic"), CenterCrop(size), _AS_IMAGENET]
    stages: list[Stage] = [
        Decode(fields, reduce=reduce),
        RandomResizedCrop(size, interpolation="bicubic"),
        RandomFlip(),
    ]
    stages += [RandAugment(config="rand-m9-mstd0.5-inc1"), RandomErasing(0.25, (0.02, 1 / 3), (0.3, 1 / 0.3), "random")]
    if num_classes is not None:
        stages += [MixUp(num_classes, 0.8, p=0.5, smoothing=0.1), CutMix(num_classes, 1.0)]
    return [*stages, _AS_IMAGENET]


def dino_recipe(
    *,
    global_size: int = 224,
    local_size: int = 96,
    local_crops: int = 8,
    global_scale: tuple[float, float] = (0.4, 1.0),
    local_scale: tuple[float, float] = (0.05, 0.4),
    reduce: bool = False,
    fields: Fields = None,
) -> list[Stage]:
    """DINO's multi-crop, from one decoding: "global0_image" and "global1_image", and "local0_image" and so on.

    Each crop gets its own flip, colour jitter, grey and blur, and the second global one may be solarised.
    """

    def view(size: int, scale: tuple[float, float], blur: float) -> list[Stage]:
        crop, colours = RandomResizedCrop(size, scale, interpolation="bicubic"), ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8)
        return [crop, RandomFlip(), colours, RandomGrayscale(0.2), RandomBlur(blur, (0.1, 2.0), (9,))]

    views: dict[str, list[Stage]] = {
        "global0": view(global_size, global_scale, 1.0),
        "global1": [*view(global_size, global_scale, 0.1), RandomSolarize(128, 0.2)],
        **{f"local{number}": view(local_size, local_scale, 0.5) for number in range(local_crops)},
    }
    return [Decode(fields, reduce=reduce), Branches(views), _AS_IMAGENET]


def reid_recipe(
    *,
    train: bool = True,
    size: tuple[int, int] = (256, 128),
    padding: int = 10,
    erase: float = 0.5,
    fields: Fields = None,
) -> list[Stage]:
    """The usual stages for re-identification: a resize to (height, width), a flip, a random crop after `padding`, and
    random erasing with probability `erase`. Validation only resizes.
    """
    augmentation: list[Stage] = [RandomFlip(), RandomCrop(size, padding), RandomErasing(erase, (0.02, 0.4))]
    return [Decode(fields), Resize(size), *(augmentation if train else []), _AS_IMAGENET]


def patch_recipe(
    full_size: int = 197,
    patch_size: int | None = 101,
    *,
    train: bool = True,
    resolution: int | Mapping[int, int] | None = None,
    pre_resize: int | None = None,
    center_crop: int | None = None,
    coordinates: int | None = 3,
    legacy: bool = False,
) -> list[Stage]:
    """InfinityGAN's stages: the full "image" and, unless `patch_size` is None, a "patch" with its "ac_coords"."""
    stages: list[Stage] = [Decode(resolution=resolution), *([Fit(pre_resize)] if pre_resize else []), Fit(full_size)]
    if center_crop:
        stages.append(CenterCrop(center_crop, round_down=True))
    if train:
        stages.append(RandomFlip())
    if patch_size:
        stages.append(Patch(patch_size, coordinates, train=train, legacy=legacy))
    return [*stages, Normalize(mean=0.5, std=0.5)]


def multi_view_recipe(
    *,
    train: bool = True,
    fields: Sequence[str] = ("image", "depth", "intrinsics", "extrinsics"),
    scales: tuple[float, float] = (0.8, 1.2),
    enlarge: float = 0.3,
    turn: float = 0.0,
    shared_colour: float = 0.7,
    blur: float = 0.0,
) -> list[Stage]:
    """VGGT's stages, for a `DynamicSampler`. Images run from 0 to 1. With depth among `fields`, points are added.

    A scene's views share their changes of colour with probability `shared_colour`. Without `train`, nothing is random.
    """
    stages: list[Stage] = [Decode(fields), PrincipalCrop((1, 1)), PrincipalResize()]
    if train:
        colour: list[Stage] = [
            ColorJitter(0.5, 0.5, 0.5, 0.1, p=0.9),
            RandomGrayscale(0.05),
            RandomBlur(blur, (0.1, 1.0), (5,)),
        ]
        stages[1:] = [
            PrincipalCrop(scales),
            PrincipalResize(enlarge=enlarge, turn=turn),
            PerGroup(colour, shared_colour),
        ]
    return [*stages, *([Unproject()] if "depth" in fields else []), Normalize()]


def event_recipe(
    *,
    train: bool = True,
    fields: Fields = None,
    flip: float = 0.5,
    rotate: float = 0.0,
    zoom: float = 0.5,
    zoom_inwards: float = 0.0,
    weak_view: bool = False,
) -> list[Stage]:
    """RVT's and LEOD's stages, for a `LaneSampler`. The numbers are probabilities. `fields="boxes"` reads no frames.

    With `weak_view`, entries come twice: as "weak_events" and so on, only flipped, and as "strong_events".
    """
    strong: list[Stage] = [RandomFlip(flip), RandomRotation(rotate), RandomZoom(zoom, inwards=zoom_inwards)]
    if weak_view and train:
        return [Decode(fields), Branches({"weak": [RandomFlip()], "strong": strong})]
    return [Decode(fields), *(strong if train else [])]
