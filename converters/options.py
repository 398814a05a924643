"""The settings of a conversion."""

from dataclasses import asdict, dataclass
from typing import Any

from ..shards.errors import ShardfeedError, check_choice, check_integer

ENCODINGS = ("jpg", "png", "webp")


@dataclass(frozen=True)
class Options:
    """All that decides a release's bytes, apart from the source. See `convert` for their meanings."""

    shard_size: int
    block_size: int
    run_length: int
    seed: int
    swap_rb: bool
    encode: str | None
    quality: int
    max_pixels: int

    def __post_init__(self) -> None:
        for name in ("run_length", "quality", "max_pixels"):
            object.__setattr__(self, name, check_integer(name, getattr(self, name)))
        object.__setattr__(self, "seed", check_integer("seed", self.seed, minimum=0))
        if self.encode is not None:
            check_choice("encode", self.encode, ENCODINGS)
        if self.quality > 100:
            raise ShardfeedError(f"quality must be from 1 to 100, not {self.quality}.")

    @property
    def reencodes(self) -> bool:
        return self.swap_rb or self.encode is not None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
