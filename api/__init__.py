"""shardfeed: convert image data sets to tar shards, and stream exact, resumable batches from them to PyTorch.
The public names are listed here and loaded on first use, so that the command and the workers start quickly."""

import importlib
from typing import TYPE_CHECKING, Any

_PUBLIC = {
    "converters.adopting": ["index"],
    "converters.convert": ["convert"],
    "converters.source": ["Catalog", "Damage", "Sample", "Source"],
    "pipelines.batch": ["Batch"],
    "pipelines.dataset": ["Dataset"],
    "pipelines.draws": ["Draws"],
    "pipelines.loader": ["Loader"],
    "pipelines.mixing": ["mix"],
    "pipelines.recipes": ["event_recipe", "face_recipe", "imagenet_recipe", "multi_view_recipe", "patch_recipe"],
    "pipelines.stages.blur": ["RandomBlur"],
    "pipelines.stages.branches": ["Branches"],
    "pipelines.stages.cameras": ["PrincipalCrop", "PrincipalResize", "Unproject"],
    "pipelines.stages.crop": ["CenterCrop", "RandomResizedCrop"],
    "pipelines.stages.decode": ["Decode"],
    "pipelines.stages.downscale": ["RandomDownscale"],
    "pipelines.stages.flip": ["RandomFlip"],
    "pipelines.stages.grayscale": ["RandomGrayscale"],
    "pipelines.stages.jitter": ["ColorJitter"],
    "pipelines.stages.map": ["Map"],
    "pipelines.stages.normalize": ["Normalize"],
    "pipelines.stages.patch": ["Patch"],
    "pipelines.stages.per_group": ["PerGroup"],
    "pipelines.stages.resize": ["Fit", "Resize"],
    "pipelines.stages.rotation": ["RandomRotation"],
    "pipelines.stages.zoom": ["RandomZoom"],
    "samplers.buckets": ["BucketSampler"],
    "samplers.dynamic": ["DynamicSampler"],
    "samplers.lanes": ["LaneSampler"],
    "samplers.pk": ["PKSampler"],
    "samplers.sequential": ["SequentialSampler"],
    "samplers.shuffle": ["ShuffleSampler"],
    "shards.errors": ["ShardfeedError"],
    "shards.fields": ["Member"],
    "verifying": ["verify"],
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}

if TYPE_CHECKING:
    from . import wds as wds
    from .converters.adopting import index as index
    from .converters.convert import convert as convert
    from .converters.source import Catalog as Catalog
    from .converters.source import Damage as Damage
    from .converters.source import Sample as Sample
    from .converters.source import Source as Source
    from .pipelines.batch import Batch as Batch
    from .pipelines.dataset import Dataset as Dataset
    from .pipelines.draws import Draws as Draws
    from .pipelines.loader import Loader as Loader
    from .pipelines.mixing import mix as mix
    from .pipelines.recipes import event_recipe as event_recipe
    from .pipelines.recipes import face_recipe as face_recipe
    from .pipelines.recipes import imagenet_recipe as imagenet_recipe
    from .pipelines.recipes import multi_view_recipe as multi_view_recipe
    from .pipelines.recipes import patch_recipe as patch_recipe
    from .pipelines.stages.blur import RandomBlur as RandomBlur
    from .pipelines.stages.branches import Branches as Branches
    from .pipelines.stages.cameras import PrincipalCrop as PrincipalCrop
    from .pipelines.stages.cameras import PrincipalResize as PrincipalResize
    from .pipelines.stages.cameras import Unproject as Unproject
    from .pipelines.stages.crop import CenterCrop as CenterCrop
    from .pipelines.stages.crop import RandomResizedCrop as RandomResizedCrop
    from .pipelines.stages.decode import Decode as Decode
    from .pipelines.stages.downscale import RandomDownscale as RandomDownscale
    from .pipelines.stages.flip import RandomFlip as RandomFlip
    from .pipelines.stages.grayscale import RandomGrayscale as RandomGrayscale
    from .pipelines.stages.jitter import ColorJitter as ColorJitter
    from .pipelines.stages.map import Map as Map
    from .pipelines.stages.normalize import Normalize as Normalize
    from .pipelines.stages.patch import Patch as Patch
    from .pipelines.stages.per_group import PerGroup as PerGroup
    from .pipelines.stages.resize import Fit as Fit
    from .pipelines.stages.resize import Resize as Resize
    from .pipelines.stages.rotation import RandomRotation as RandomRotation
    from .pipelines.stages.zoom import RandomZoom as RandomZoom
    from .samplers.buckets import BucketSampler as BucketSampler
    from .samplers.dynamic import DynamicSampler as DynamicSampler
    from .samplers.lanes import LaneSampler as LaneSampler
    from .samplers.pk import PKSampler as PKSampler
    from .samplers.sequential import SequentialSampler as SequentialSampler
    from .samplers.shuffle import ShuffleSampler as ShuffleSampler
    from .shards.errors import ShardfeedError as ShardfeedError
    from .shards.fields import Member as Member
    from .verifying import verify as verify
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name == "wds":
            return importlib.import_module(".wds", __name__)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return list(__all__)
