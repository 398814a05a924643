"""The settings of a conversion. docs/converting.md gives their meanings."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from shardfeed.shards.errors import ShardfeedError, check_choice, check_integer
from shardfeed.shards.format.manifest import DEFAULT_MAX_RECORD_SIZE

ENCODINGS = ("jpg", "png", "webp")


@dataclass(frozen=True)
class Limits:
    """A sample beyond one of these is a bad record. They change no bytes, so a resumed run may raise them."""

    max_pixels: int = 250_000_000
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE
    max_nesting: int = 64

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            object.__setattr__(self, name, check_integer(name, value))

    def admit_all_of(self, other: "Limits") -> bool:
        return all(value >= getattr(other, name) for name, value in asdict(self).items())


@dataclass(frozen=True)
class Reading:
    """How to read a source."""

    format: str | None = None
    resolutions: tuple[int, ...] = ()
    identity_from: str | None = None
    path_column: str | None = None
    image_root: str | None = None
    representation: str | None = None
    half_resolution: bool = False
    limits: Limits = field(default_factory=Limits)
    enough: int | None = None  # a source that is costly to list may stop once it has so many samples

    def to_json(self) -> dict[str, Any]:
        """Without the root: a release names no path."""
        chosen = {"resolutions": list(self.resolutions), "identity_from": self.identity_from}
        chosen |= {name: getattr(self, name) for name in ("path_column", "representation", "half_resolution")}
        return {name: value for name, value in chosen.items() if value}


@dataclass(frozen=True)
class Options:
    """All that decides a release's bytes, apart from the source."""

    shard_size: int
    block_size: int
    run_length: int
    seed: int
    swap_rb: bool
    encode: str | None
    quality: int
    resize: tuple[int, ...]
    square: bool
    min_samples: int
    limit: int | None

    def __post_init__(self) -> None:
        for name in ("run_length", "quality", "min_samples", *(["limit"] if self.limit is not None else [])):
            object.__setattr__(self, name, check_integer(name, getattr(self, name)))
        object.__setattr__(self, "seed", check_integer("seed", self.seed, minimum=0))
        if self.encode is not None:
            check_choice("encode", self.encode, ENCODINGS)
        if self.quality > 100:
            raise ShardfeedError(f"quality must be from 1 to 100, not {self.quality}.")
        if self.square and not self.resize:
            raise ShardfeedError("--square crops what --resize makes. Add sizes, as in --resize 64,128.")

    @property
    def reencodes(self) -> bool:
        return bool(self.swap_rb or self.encode or self.resize)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"resize": list(self.resize)}


def sides(name: str, given: int | Iterable[int] | None) -> tuple[int, ...]:
    """One side length or several, sorted."""
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [] if given is None else [given]
    return tuple(sorted({check_integer(name, side) for side in several}))
