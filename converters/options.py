"""The settings of a conversion. docs/converting.md gives their meanings."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from shardfeed.kinds.recognise import checked_declarations
from shardfeed.shards.codecs import jpeg
from shardfeed.shards.codecs.compiled import missing
from shardfeed.shards.errors import ShardfeedError, check_choice, check_integer
from shardfeed.shards.format.manifest import DEFAULT_MAX_RECORD_SIZE
from shardfeed.shards.storage.locations import is_url
from shardfeed.shards.system.sizes import parse_size

ENCODINGS = ("jpg", "png", "webp")
_RECORDED_IF_SET = ("exif_transpose", "optimize_jpeg")
_NOT_RECORDED = ("format", "image_root", "limits", "enough", "location", "command")


@dataclass(frozen=True)
class Limits:
    """The most that one sample may hold.

    A sample beyond one of these is a bad record. They change no bytes, so a resumed run may raise them.
    """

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
    columns: Collection[str] = ()
    pattern: str | None = None
    labels: str | None = None
    kind: Mapping[str, str] = field(default_factory=dict)  # by field
    dotted_names: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    ignore: Collection[str] = ()
    split: Collection[str] = ()
    match: str | None = None
    limits: Limits = field(default_factory=Limits)
    enough: int | None = None  # a source that is costly to list may stop once it has so many samples
    location: str | None = field(default=None, repr=False)  # of a source whose labels are to agree with other splits
    command: str | None = None  # as the user could type it, up to and with OUT, for messages

    def __post_init__(self) -> None:
        check_choice("labels", self.labels, (None, "rank", "identity"))
        check_choice("dotted_names", self.dotted_names, (None, "keys", "fields"))
        object.__setattr__(self, "kind", checked_declarations(self.kind))
        object.__setattr__(self, "columns", _names("columns", self.columns))
        object.__setattr__(self, "split", _names("split", self.split))
        object.__setattr__(self, "ignore", _texts("ignore", self.ignore))
        object.__setattr__(self, "delimiter", _delimiter(self.delimiter))
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise ShardfeedError(f"There is no encoding {self.encoding!r}. Name one such as cp1251 or gbk.") from None
        try:
            re.compile("" if self.match is None else self.match)
        except (re.error, TypeError) as error:
            remedy = r"Write it like '(\d{4})'"
            raise ShardfeedError(f"--match is not a regular expression ({error}). {remedy}.") from None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Return the reading that an operation's arguments, or a recipe, ask for."""
        limits = Limits(**{name: _number(name, arguments) for name in _names_of(Limits) if name in arguments})
        given = {name: arguments[name] for name in _names_of(cls) if arguments.get(name) is not None}
        given |= {"resolutions": sides("resolutions", given.get("resolutions")), "limits": limits}
        if root := given.get("image_root"):
            given["image_root"] = os.path.abspath(os.path.expanduser(root))
        return cls(**given)

    def to_json(self) -> dict[str, Any]:
        """Return the options that a manifest records. No path is among them."""
        chosen = {name: getattr(self, name) for name in _names_of(Reading) if name not in _NOT_RECORDED}
        chosen |= {"resolutions": list(self.resolutions)}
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
    exif_transpose: bool = False
    optimize_jpeg: bool = False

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
        if self.optimize_jpeg and jpeg.compiled is None:
            raise ShardfeedError(f"--optimize-jpeg needs shardfeed's C code, but {missing[f'{jpeg.__name__}._jpeg']}.")

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Return the options that an operation's arguments, or a recipe, ask for."""
        given = {name: _number(name, arguments) for name in _names_of(cls) if name in arguments}
        given["resize"] = sides("resize", given["resize"])
        return cls(**given)

    @property
    def reencodes(self) -> bool:
        return bool(self.swap_rb or self.encode or self.resize)

    @property
    def rewrites(self) -> bool:
        """Whether any image may be stored with other bytes than the source's."""
        return self.reencodes or self.exif_transpose or self.optimize_jpeg

    def to_json(self) -> dict[str, Any]:
        recorded = asdict(self) | {"resize": list(self.resize)}
        return {name: value for name, value in recorded.items() if value or name not in _RECORDED_IF_SET}


def _names_of(settings: type) -> list[str]:
    return [each.name for each in fields(settings)]


def _number(name: str, arguments: Mapping[str, Any]) -> Any:
    """Return the argument, in bytes if it is a size such as "2MB"."""
    return parse_size(name, arguments[name]) if name.endswith("_size") else arguments[name]


def sides(name: str, given: int | Iterable[int] | None) -> tuple[int, ...]:
    """Return one side length or several as a sorted tuple."""
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [] if given is None else [given]
    return tuple(sorted({check_integer(name, side) for side in several}))


def _texts(option: str, given: str | Iterable[str]) -> list[str]:
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ShardfeedError(f"{option} must be a text or a list of texts, not {given!r}.")
    return texts


def _names(option: str, given: str | Iterable[str]) -> list[str]:
    """Return the distinct names in the texts, each of which may have several with commas between them."""
    names = (name.strip() for text in _texts(option, given) for name in text.split(","))
    return list(dict.fromkeys(filter(None, names)))


def _delimiter(given: str | None) -> str | None:
    mark = {"\\t": "\t", "tab": "\t", "space": " "}.get(given or "", given)
    if mark is not None and (not isinstance(mark, str) or len(mark) != 1 or mark in '"\r\n'):
        raise ShardfeedError(f"delimiter must be one mark, such as ';', or 'tab' or 'space', not {given!r}.")
    return mark


def path_on_disk(source: object) -> str | None:
    if not isinstance(source, str | os.PathLike) or is_url(os.fspath(source)):
        return None
    return str(os.path.abspath(os.path.expanduser(source)))


def command_line(command: str, source: object, out: object) -> str:
    """Return a command up to its OUT, for a message. A URL with a password or a query is not repeated."""
    words = ["shardfeed", command]
    for name, place in source.items() if isinstance(source, Mapping) else [(None, source)]:
        words.append(f"{name}={_typed(place, 'SOURCE')}" if name else _typed(place, "SOURCE"))
    return shlex.join([*words, _typed(out, "OUT").rstrip("/")])


def _typed(place: object, otherwise: str) -> str:
    if not isinstance(place, str | os.PathLike) or re.match(r"pipe:|\w+://([^/]*@|.*\?)", os.fspath(place)):
        return otherwise
    return str(os.fspath(place))
