"""Giving each file its role: a field of a sample, a table of metadata, litter, or none that is known."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.converters.options import Reading
from shardfeed.converters.source import Damage
from shardfeed.converters.sources.json_columns import TaggedRows, wanted_values
from shardfeed.converters.sources.listing import Rows
from shardfeed.converters.sources.litter import (
    IGNORED,
    LITTER,
    UNMATCHED,
    extension_of,
    ignore_flags,
    is_document,
    is_ignored,
    is_left_by_a_system,
    is_notice,
)
from shardfeed.converters.sources.matching import matched_part
from shardfeed.converters.watch import Watch
from shardfeed.kinds.plain import Bytes
from shardfeed.kinds.table import kind_of_extension
from shardfeed.shards.codecs import image_info, images
from shardfeed.shards.errors import DataError
from shardfeed.shards.format.fields import METADATA
from shardfeed.shards.storage.locations import common_folder

from .annotations import Annotations
from .containers import Container
from .files import ARCHIVE_SUFFIXES, File
from .grouping import Group, Part, check_dots, grouped
from .identities import Identities
from .names import declaration_of, field_of, is_picture, is_video, unpacked_suffix
from .numbered import place_of

_METADATA_TABLE = re.compile(r"(.*/)?metadata\.(jsonl|csv|parquet)", re.IGNORECASE | re.DOTALL)
_ABOUT_SAMPLES = re.compile(r"(.*/)?(meta(data)?|labels|classes|annotations?|index|manifest)([-_ ][^/]*)?", re.I)
_LIST_OR_TABLE = re.compile(r"(?is).*\.(txt|lst|[ct]sv|jsonl?|xml|ya?ml|parquet|mat|pkl|md|zip|tar)(\.gz)?")
_OF_IMG2DATASET = re.compile(r"(.*/)?(\d{5})/\2\d+")
_FILES_SNIFFED, _FILES_NAMED = 4, 16


@dataclass
class Listing:
    """What one lot of files holds. Every file's name is in a sample, or in one of the lists."""

    container: int
    entries: pa.Table = None
    columns: pa.Table = None  # of JSON values, before they are given types
    damage: list[Damage] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)  # by the reason
    unknown: list[str] = field(default_factory=list)  # these could be data
    tables: list[tuple[str, bytes]] = field(default_factory=list)  # of metadata, each after its name
    folders: set[str] = field(default_factory=set)  # those that are empty, or hold only damaged samples
    suffixes: set[str] = field(default_factory=set)  # of the samples' files
    kinds: dict[str, str] = field(default_factory=dict)  # by suffix, where it is not what the extension promises
    without_pictures: list[str] = field(default_factory=list)  # the first files, if no sample has a picture
    # Of the samples with only videos (True) and with only images (False): their number, and the first files.
    alone: dict[bool, tuple[int, list[str]]] = field(default_factory=dict)
    scattered: str | None = None  # a key whose files are not adjacent
    folders_may_be_classes: bool = True
    lone: dict[str, Damage] = field(default_factory=dict)  # by key: samples only if numbered pictures make a list

    def drop_lone_files(self) -> None:
        if self.lone:
            kept = pc.invert(pc.is_in(self.entries["source_key"], pa.array(list(self.lone), pa.string())))
            self.entries = self.entries.filter(kept)
            self.columns = self.columns.filter(kept) if len(self.columns) else self.columns
            self.damage += self.lone.values()


def list_samples(
    files: Iterable[File],
    container: Container,
    shown_as: str,
    number: int,
    reading: Reading,
    watch: Watch,
    annotations: Annotations | None = None,
    takes_lists: bool = False,
) -> Listing:
    """`files` may raise `DataError` where their container stops making sense. `annotations` takes those of objects."""
    listing, found, ended = Listing(number), list[File](), None
    try:
        found.extend(files)
    except DataError as error:
        ended = str(error)
    read = container.reader()

    def content(file: File) -> bytes:
        if (size := container.size_of(file, watch)) > reading.limits.max_record_size or file.fault:
            raise DataError(file.fault or "it is too large; raise --max-record-size to keep it")
        return read(file, size)

    wanted = _without_litter(found, bool(container.name), listing, reading)
    last = wanted[-1] if wanted else None
    wanted = annotations.take(wanted, number, content) if annotations else wanted
    groups = grouped(wanted, container.is_tar, reading, _disguised_pictures(wanted, content, reading))
    samples, others = _told_apart(groups, container.is_tar, listing, reading)
    usual = {suffix for _, parts in samples for suffix, _ in parts}
    if takes_lists and container.is_tar and any(place_of(suffix, reading) for suffix in usual):
        samples, others = _with_lone_files(groups, samples, others, usual, listing)
    for suffix, file in others:
        _give_role(file, suffix if suffix in usual else None, listing, content, reading)
        if annotations and listing.unknown[-1:] == [file.name]:
            annotations.note_unknown(file, number, content)
    if container.is_tar:
        listing.scattered = _scattered(samples)
        if not reading.dotted_names:
            check_dots(samples)
    else:
        samples = _as_in_a_folder(samples, wanted)
    listing.alone = _videos_and_images_alone(samples, usual, reading)
    cut = last if ended else None
    _add_rows(listing, samples, cut, container, Identities(content, reading, listing.kinds), watch)
    listing.damage += [Damage(shown_as, ended)] if ended else []
    if METADATA in listing.suffixes or "json.gz" in listing.suffixes:
        # WebDataset's writers put no folders into a tar, and their keys' slashes mean nothing certain.
        written_as_shard = container.is_tar and not any(file.name.endswith("/") for file in found)
        downloaded = all(_OF_IMG2DATASET.match(key) for key, _ in samples)
        listing.folders_may_be_classes = not (written_as_shard or downloaded)
    return listing


def kinds_among(listings: Iterable[Listing]) -> dict[str, str]:
    """Return the kinds that the listings have found, by suffix. Where they differ, bytes go before text."""
    found = sorted((kind, suffix) for listing in listings for suffix, kind in listing.kinds.items())
    return {suffix: kind for kind, suffix in reversed(found)}


def _without_litter(files: list[File], packed: bool, listing: Listing, reading: Reading) -> list[File]:
    """The files that may be data. A hidden folder that holds all of them is only what was packed."""
    start = len(common_folder([file.name for file in files if not file.name.endswith("/")])) if packed else 0
    kept, folders, filled = [], set(), set()
    for file in files:
        name = file.name
        is_folder = name[-1:] == "/"
        if is_left_by_a_system(name[start:]):
            listing.left_out.setdefault(LITTER, []).append(name)
            continue
        if reading.ignore and is_ignored(name, reading.ignore):
            if not is_folder:
                listing.left_out.setdefault(IGNORED, []).append(name)
        elif is_folder:
            folders.add(name)
        else:
            kept.append(file)
        if not is_folder:
            filled.add(name[: name.rfind("/") + 1])
    listing.folders = folders - {above for folder in filled for above in _with_parents(folder)}
    return kept


def _with_parents(folder: str) -> Iterator[str]:
    return (folder[: slash.end()] for slash in re.finditer("/", folder))


def _disguised_pictures(files: list[File], content: Callable[[File], bytes], reading: Reading) -> set[str]:
    """The extensions, such as `img` or none, that say nothing, but whose first files are images."""
    firsts = defaultdict[str, list[File]](list)
    for file in files:
        own = firsts[extension_of(file.name)]
        if len(own) < _FILES_SNIFFED and not is_document(file.name):
            own.append(file)

    def is_image(file: File) -> bool:
        with suppress(DataError):
            data = content(file)
            # A camera's raw file is a TIFF too, of which Pillow reads only the thumbnail.
            return images.has_signature(data) and image_info.describe(data).extension != "tiff"
        return False

    return {
        extension
        for extension, own in firsts.items()
        if own and kind_of_extension(extension).name == Bytes.name and extension not in reading.kind
        if not own[0].name.lower().endswith((*ARCHIVE_SUFFIXES, ".gz")) and all(map(is_image, own))
    }


def _told_apart(
    groups: list[Group], is_tar: bool, listing: Listing, reading: Reading
) -> tuple[list[Group], list[Part]]:
    """The samples, and all other files.

    A sample has a picture; or an array, where there are no pictures. A tar without either holds samples of other
    things. Beyond these, a sample is what has only fields that --kind declares, or several files: of the usual
    fields, or in a tar of any that are no lists or tables.
    """
    suffixes = {suffix for _, parts in groups for suffix, _ in parts}
    if (content := set(filter(is_picture, suffixes))) == suffixes:
        return groups, []
    if not content:
        content = {suffix for suffix in suffixes if unpacked_suffix(suffix).endswith(("npy", "npz"))}
        arrays = (part for _, parts in groups for part in parts if part[0] in content)
        undeclared = (file.name for suffix, file in arrays if not _is_declared(suffix, reading))
        listing.without_pictures += islice(undeclared, _FILES_NAMED)
    doubtful = {place for place, (_, parts) in enumerate(groups) if not any(suffix in content for suffix, _ in parts)}
    if not doubtful:
        return groups, []
    usual = {suffix for place, (_, parts) in enumerate(groups) if place not in doubtful for suffix, _ in parts}

    def is_sample(key: str, parts: list[Part]) -> bool:
        if any(not suffix for suffix, _ in parts) or all(is_notice(file.name) for _, file in parts):
            return False
        if all(_is_declared(suffix, reading) for suffix, _ in parts):
            return True
        if content:
            unusual = [file.name for suffix, file in parts if suffix not in usual]
            return len(parts) > 1 and (not unusual or (is_tar and not any(map(_LIST_OR_TABLE.fullmatch, unusual))))
        if not is_tar or _ABOUT_SAMPLES.fullmatch(key) or parts[0][1].name.lower().endswith(ARCHIVE_SUFFIXES):
            return False
        if len(listing.without_pictures) < _FILES_NAMED:
            listing.without_pictures += [file.name for _, file in parts]
        return True

    refused = {place for place in sorted(doubtful) if not is_sample(*groups[place])}
    others = [part for place in sorted(refused) for part in groups[place][1]]
    return [group for place, group in enumerate(groups) if place not in refused], others


def _videos_and_images_alone(
    samples: list[Group], suffixes: set[str], reading: Reading
) -> dict[bool, tuple[int, list[str]]]:
    """Return `Listing.alone`. What --kind declares is wanted, and does not count."""
    sorts = {suffix: is_video(suffix) for suffix in suffixes if is_picture(suffix)}
    names: dict[bool, list[str]] = {True: [], False: []}
    for _, parts in samples:
        pictures = [part for part in parts if part[0] in sorts]
        if len(pictures) == 1 or len({sorts[suffix] for suffix, _ in pictures}) == 1:
            suffix, file = pictures[0]
            if not (reading.kind and _is_declared(suffix, reading)):
                names[sorts[suffix]].append(file.name)
    return {sort: (len(own), own[:_FILES_NAMED]) for sort, own in names.items()}


def _is_declared(suffix: str, reading: Reading) -> bool:
    return field_of(unpacked_suffix(suffix), (), reading.kind)[0] in reading.kind


def _give_role(
    file: File, usual_suffix: str | None, listing: Listing, content: Callable[[File], bytes], reading: Reading
) -> None:
    """Note what a file is that belongs to no sample. It has a `usual_suffix` if files of samples have its suffix."""
    if is_document(file.name) or (reading.format == "folder" and file.name.lower().endswith(ARCHIVE_SUFFIXES)):
        listing.left_out.setdefault(LITTER, []).append(file.name)
    elif file.fault:
        listing.damage.append(Damage(file.name, file.fault))
    elif _METADATA_TABLE.fullmatch(file.name):
        try:
            listing.tables.append((file.name, content(file)))
        except DataError as error:
            listing.damage.append(Damage(file.name, str(error)))
    elif reading.match and matched_part(reading.match, file.name) is None:
        listing.left_out.setdefault(UNMATCHED, []).append(file.name)
    elif usual_suffix and not _ABOUT_SAMPLES.fullmatch(file.name.rpartition(".")[0]):
        listing.damage.append(_without_image(file, usual_suffix))
    else:
        listing.unknown.append(file.name)


def _without_image(file: File, suffix: str) -> Damage:
    advice = f"{ignore_flags([file.name])} leaves it out, and {declaration_of(suffix)} keeps it as a sample"
    return Damage(file.name, f"no image has its name; {advice}")


def _with_lone_files(
    groups: list[Group], samples: list[Group], others: list[Part], usual: set[str], listing: Listing
) -> tuple[list[Group], list[Part]]:
    """Beside numbered pictures, a KEY.json by itself may be a sample that has none. Return the samples with those."""
    keys, refused = {key for key, _ in samples}, {file.name for _, file in others}
    for key, [(suffix, file), *more] in groups:
        is_about_all = is_document(file.name) or _ABOUT_SAMPLES.fullmatch(key)
        if key not in keys and not more and suffix in usual and not is_about_all and not file.fault:
            listing.lone[key] = _without_image(file, suffix)
            refused.discard(file.name)
    samples = [(key, parts) for key, parts in groups if parts[0][1].name not in refused]
    return samples, [part for part in others if part[1].name in refused]


def _scattered(samples: Sequence[Group]) -> str | None:
    """The key of the first sample with another's file between its own."""
    ends = [(parts[0][1].place, parts[-1][1].place, key) for key, parts in samples if parts[0][1].size]
    pairs = pairwise(ends)
    return next((key for (_, last, key), (following, _, _) in pairs if following < last), None)


def _as_in_a_folder(samples: list[Group], files: Sequence[File]) -> list[Group]:
    """Each is known by the whole name of its main file, which comes first and gives the sample its place."""
    if all(len(parts) == 1 for _, parts in samples) and len({key for key, _ in samples}) == len(samples):
        return [(parts[0][1].name, parts) for _, parts in samples]
    places = {file.name: place for place, file in enumerate(files)}
    ordered = (
        sorted(parts, key=lambda part: (not is_picture(part[0]), "." in part[0], part[0])) for _, parts in samples
    )
    return sorted(((parts[0][1].name, parts) for parts in ordered), key=lambda sample: places[sample[0]])


def _add_rows(
    listing: Listing,
    samples: list[Group],
    cut: File | None,
    container: Container,
    identities: Identities,
    watch: Watch,
) -> None:
    """`cut` is the last file, if the container breaks off after it."""
    member = pa.struct({"suffix": pa.string(), "place": container.place_type, "size": pa.int64()})
    types = {"source_key": pa.string(), "size": pa.int64(), "_container": pa.int32(), "_members": pa.list_(member)}
    rows, columns = Rows(types | {"_identity": pa.string()}), TaggedRows()
    for key, parts in samples:
        try:
            members, total = [], 0
            for suffix, file in sorted(parts, key=lambda part: part[0]) if container.is_tar else parts:
                if file.fault:
                    raise DataError(f"{suffix}: {file.fault}")
                if file is cut:
                    raise DataError("the shard breaks off after it, so it may lack members")
                size = container.size_of(file, watch)
                members.append((suffix, file.place, size))
                listing.suffixes.add(suffix)
                total += size
            identity, metadata = identities.of(parts)
            rows.add(key, total, listing.container, members, identity)
            if wanted := identities.reading.columns:
                columns.add(wanted_values(metadata, wanted))
        except DataError as error:
            listing.damage.append(Damage(key, str(error)))
            listing.folders.add(key[: key.rfind("/") + 1])
    listing.entries, listing.columns = rows.table(), columns.table()
