"""What a tar member's name says: its sample's key, and its field."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from shardfeed.converters.sources.listing import is_hidden
from shardfeed.kinds.plain import Bytes
from shardfeed.kinds.table import kind_of_extension
from shardfeed.shards.codecs import gzipped
from shardfeed.shards.codecs.images import EXTENSIONS
from shardfeed.shards.errors import ShardfeedError, listed
from shardfeed.shards.format.fields import METADATA, RESERVED

_AT_FIRST_DOT = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_AT_LAST_DOT = re.compile(r"((?:.*/)?[^./][^/]*?)\.([^./]+(?:\.gz)?)", re.DOTALL | re.IGNORECASE)
_DOCUMENT = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|changelog|citation|authors|terms|meta(data)?|labels|classes|annotations?"
    r"|(dataset_?)?info|stats|index|manifest|(md5|sha\d+|check)sums?|__.*__)([-_ ].*)?",
    re.IGNORECASE,
)
_FEW = 5

Named = tuple[str, list[str]]  # a key, and its members' suffixes


def key_and_suffix(name: str, dotted_names: str | None) -> tuple[str, str] | None:
    match = (_AT_LAST_DOT if dotted_names == "keys" else _AT_FIRST_DOT).fullmatch(name)
    return (match[1], match[2].lower()) if match else None


def unpacked_suffix(suffix: str) -> str:
    """`txt` for `txt.gz`. What would stay plain bytes, such as `nii.gz`, is left as it is."""
    inner = suffix.removesuffix(gzipped.SUFFIX)
    return inner if inner != suffix and kind_of_extension(inner.rpartition(".")[2]).name != Bytes.name else suffix


def is_picture(suffix: str) -> bool:
    return unpacked_suffix(suffix).rpartition(".")[2] in EXTENSIONS


def field_of(suffix: str, taken: Collection[str]) -> tuple[str, str]:
    """`jpg` is the field `image`, `left.jpg` is `left`, and `txt` is `txt`."""
    stem, _, extension = suffix.rpartition(".")
    extension = re.sub("[^a-z0-9]", "", extension)[:16] or "bin"
    if suffix == METADATA:
        return METADATA, extension
    name = re.sub("[^a-z0-9]", "_", stem)[:28] or ("image" if extension in EXTENSIONS else extension)
    name = name if name[0].isalpha() else f"m{name}"
    if name in taken or name in RESERVED or (name == "image" and extension not in EXTENSIONS):
        name = f"{name}_{extension}"
    return (f"{name[:42]}_{len(taken)}" if name in taken else name), extension


def strays_among(samples: Sequence[Named]) -> set[int]:
    """The places of what only looks like a sample, such as README.txt, or a thumbnail in a hidden folder."""
    hidden = {n for n, (key, _) in enumerate(samples) if "/" in key and any(map(is_hidden, _folders(key)))}
    hidden = hidden if len(hidden) < len(samples) else set()
    suffixes = {suffix for _, own in samples for suffix in own}
    content = {suffix for suffix in suffixes if is_picture(suffix) or suffix.endswith(("npy", "npz"))}
    others = [n for n, (_, own) in enumerate(samples) if content.isdisjoint(own)]
    documents = {n for n in others if _DOCUMENT.fullmatch(samples[n][0].rpartition("/")[2])}
    if len(others) == len(samples):
        return hidden | (documents if len(documents) < len(samples) else set())
    usual = {suffix for _, own in samples if not content.isdisjoint(own) for suffix in own}
    loners = {n for n in others if len(samples[n][1]) == 1 and usual.isdisjoint(samples[n][1])}
    return hidden | documents | (loners if len(loners) <= max(len(samples) - len(others), _FEW) else set())


def check_dots(samples: Sequence[Named]) -> None:
    """WebDataset ends a key at the first dot. Refuse where the dots seem to be part of the photographs' names."""
    counts = Counter(suffix for _, own in samples for suffix in own)
    dotted = {suffix for suffix in counts if is_picture(suffix) and "." in unpacked_suffix(suffix)}
    suspects = {s for s in dotted if s[0].isdigit() or (counts[s] == 1 and len(samples) > 1)}
    for key, own in samples if suspects else ():
        pictures = [suffix for suffix in own if is_picture(suffix)]
        # A KEY.json or KEY.cls shows that the key is meant to end there.
        says_key = any("." not in unpacked_suffix(suffix) and not is_picture(suffix) for suffix in own)
        merges = sum(suffix in suspects for suffix in pictures) > 1
        if not says_key and pictures and (suspects.issuperset(pictures) or (merges and pictures[0][0].isdigit())):
            raise ShardfeedError(
                f"Names such as {listed((f'{key}.{suffix}' for suffix in pictures), 3)} have several dots, and in "
                f"WebDataset a key ends at the first. If each is a sample of its own, pass --dotted-names keys. "
                f"If they are fields of one, pass --dotted-names fields."
            )


def _folders(key: str) -> list[str]:
    return [part for part in key.split("/")[:-1] if part not in (".", "..")]
