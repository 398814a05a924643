"""Ready-made lists of stages."""

from .applying import Stage
from .batch import Fields
from .stages.blur import RandomBlur
from .stages.decode import Decode
from .stages.downscale import RandomDownscale
from .stages.flip import RandomFlip
from .stages.grayscale import RandomGrayscale
from .stages.jitter import ColorJitter
from .stages.normalize import Normalize
from .stages.resize import Resize


def face_recipe(
    *, train: bool = True, augment: bool = False, size: int | tuple[int, int] | None = None, fields: Fields = None
) -> list[Stage]:
    """The usual stages for aligned faces: RGB, a random flip when training, and a scale from -1 to 1.

    When training, `augment` adds loss of resolution, blur, colour jitter and grey. `size` resizes first, to a square
    or to (height, width).
    """
    stages: list[Stage] = [Decode(fields)]
    if size is not None:
        stages.append(Resize(size if isinstance(size, tuple | list) else (size, size)))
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
