"""What would make our stages misread a field: a declaration that names nothing, or a mask that passes for an image."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from PIL import Image as Pillow

from shardfeed.converters.conversion.doubts import weigh_image
from shardfeed.converters.notes import stop_at_doubts, taking_notes
from shardfeed.kinds.recognise import declared_kind
from shardfeed.kinds.table import KINDS
from shardfeed.shards.codecs import image_info
from shardfeed.shards.errors import AmbiguityError, DataError, listed, quoted
from shardfeed.shards.format.fields import METADATA
from shardfeed.shards.format.manifest import DEFAULT_MAX_RECORD_SIZE

from .samples import as_pixels, in_our_words


def check_spelling(option: str, named: Collection[str], present: list[str], or_else: str = "") -> None:
    """Samples may lack what an option names. But then nothing else in them has nearly that name."""
    others = [name for name in present if name not in named]
    for name in named:
        if name not in present and (meant := get_close_matches(name, others, 1)):
            have = listed(present)
            raise AmbiguityError(f"{option} names {name!r}, but the samples have {have}. Write {meant[0]!r}{or_else}.")


def check_declared(declared: Mapping[str, str], kinds: Mapping[str, str], known: Collection[str]) -> None:
    """Raise if a declared field is neither among the batch's, which have these `kinds`, nor `known` to exist.

    Samples need not have boxes and the like. So such a name stands, unless it may be meant for a field that is there.
    """
    asked = [name for name in declared if name in kinds or name not in known]
    check_spelling("kind", asked, list(kinds), ", or if that is another field, declare its kind too")
    plain = [name for name, kind in kinds.items() if kind in ("array", "bytes", "json")]
    undeclared = [name for name in plain if name not in declared and name != METADATA]
    for name in asked:
        if name in kinds:
            continue
        start = f"kind names {name!r}, but the samples have {listed(kinds)}. Name one of those, or its member."
        if not declared_kind(declared[name], False).optional:
            raise AmbiguityError(f"{start} Or leave it out.")
        if undeclared:
            others = ", ".join(f'"{each}": "{kinds[each]}"' for each in undeclared)
            raise AmbiguityError(f"{start} Or if only some samples have {name!r}, add {others} to kind.")


def are_photographs(name: str, values: Mapping[str, Any]) -> bool:
    """Say whether an undeclared image field is plainly no mask, and raise if it may be one. `values` are by key.

    Blank images, and damaged ones, tell neither.
    """
    try:
        with taking_notes() as notes:
            for key, value in values.items():
                with suppress(DataError):  # which decoding will report
                    if isinstance(value, bytes):
                        weigh_image(key, name, image_info.describe(value), beside_others=True)
                    elif isinstance(value, Pillow.Image):
                        weigh_image(key, name, image_info.described(value), beside_others=True)
        stop_at_doubts(notes, final=True)
    except AmbiguityError as error:
        raise AmbiguityError(in_our_words(error)) from None
    counts: dict[str, int] = {}
    for key, value in values.items():
        with suppress(DataError):
            counts[key] = _count_colours(value)
            if counts[key] > image_info.FEW_LEVELS:
                return True
    if flat := [key for key, count in counts.items() if count > 1]:
        raise AmbiguityError(
            f"The {name!r} of {quoted(flat[0])} has only {counts[flat[0]]} colours, as masks do. Pass "
            f'kind={{"{name}": "mask"}} to keep its class numbers, or kind={{"{name}": "image"}} if resizing may '
            f'blend them. If the classes are colours, kind={{"{name}": "raster"}} keeps those.'
        )
    return False


def _count_colours(value: Any) -> int:
    """Return how many colours an image has, decoded or not, up to one more than a few."""
    pixels = KINDS["image"].value_of(value, DEFAULT_MAX_RECORD_SIZE) if isinstance(value, bytes) else as_pixels(value)
    colours = Pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).getcolors(image_info.FEW_LEVELS)
    return len(colours) if colours else image_info.FEW_LEVELS + 1
