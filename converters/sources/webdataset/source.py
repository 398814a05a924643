"""Existing WebDataset shards."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from braceexpand import braceexpand

from shardfeed.converters.options import Reading
from shardfeed.converters.source import Catalog, Damage, Entry, Input, Sample
from shardfeed.converters.sources.json_values import parse_json
from shardfeed.converters.sources.listing import Rows, as_text, with_identities
from shardfeed.converters.watch import SourceChangedError, Watch
from shardfeed.kinds.table import kind_of_extension
from shardfeed.shards.codecs.images import EXTENSIONS
from shardfeed.shards.errors import DataError, ShardfeedError, listed
from shardfeed.shards.format.fields import METADATA, RESERVED, Member
from shardfeed.shards.storage.folder import FolderStore
from shardfeed.shards.storage.locations import Location, is_url, split_location
from shardfeed.shards.storage.store import Store
from shardfeed.shards.system.temporary import TemporaryFolder

from . import tar_streams, tars

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")

_MEMBER = pa.struct({"suffix": pa.string(), "offset": pa.int64(), "size": pa.int64()})
_KEY_AND_SUFFIX = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)


@dataclass
class WebDatasetSource:
    """A store of `None` marks a `pipe:` command. `catalog` swaps those and compressed shards for plain copies."""

    shards: dict[int, tuple[Any, str]]  # by number
    reading: Reading
    _copies: TemporaryFolder | None = field(default=None, repr=False)
    format = "webdataset"

    @classmethod
    def at(cls, pattern: Location, reading: Reading, open_store: Callable[[str], Store]) -> "WebDatasetSource":
        """`pattern` is a tar, a folder of tars, or a pattern with braces or, on a disk, with `*`."""
        stores: dict[str, Store] = {}
        found: list[tuple[Any, str]] = []
        for location in expand(os.fspath(pattern)):
            folder, name = split_location(location)
            if location.startswith("pipe:"):
                found.append((None, location.removeprefix("pipe:")))
            else:
                found.append((stores.get(folder) or stores.setdefault(folder, open_store(folder)), name))
        if not found:
            raise ShardfeedError(f"No tar file matches {pattern}. Check the pattern.")
        return cls(dict(enumerate(found)), reading)

    def inputs(self) -> list[Input]:
        return [Input(store, name) for store, name in self.shards.values() if store is not None]

    def for_entries(self, entries: pa.Table) -> "WebDatasetSource":
        return replace(self, shards={number: self.shards[number] for number in entries["_shard"].unique().to_pylist()})

    def paths_from(self, out: Store) -> list[str]:
        """How a manifest at `out` can refer to the shards as they are."""
        paths = []
        for store, name in self.shards.values():
            if store is None or tars.is_compressed(tars.StoredFile(store, name)):
                what = "A pipe: command" if store is None else f"The compressed {name}"
                raise ShardfeedError(f"{what} allows no random access. Repack it with `shardfeed convert`.")
            paths.append(out.path_to(store, name))
        return paths

    def catalog(self) -> Catalog:
        columns = {"source_key": pa.string(), "size": pa.int64(), "_shard": pa.int32(), "_members": pa.list_(_MEMBER)}
        rows, catalog, watch = Rows(columns | {"_identity": pa.string()}), Catalog(pa.table({})), Watch()
        strays: list[str] = []
        scattered: list[str] = []
        piped = any(store is None for store, _ in self.shards.values())
        for number, (store, name) in list(self.shards.items()):
            if self.reading.enough is not None and len(rows) >= self.reading.enough:
                break
            label = f"shard {number}" if store is None else name
            if store is not None:
                watch.stat(store, name)
            try:
                self._list(number, rows, catalog.damage, strays, scattered)
            except DataError as error:
                catalog.damage.append(Damage(label, str(error)))
        if strays:
            catalog.warnings.append(
                f"{len(strays):,} members belong to no sample and are left out: {listed(strays, 3)}."
            )
        if scattered:
            catalog.warnings.append(
                f"The members of {len(scattered):,} keys, such as {scattered[0]!r}, are not adjacent in their shard, "
                "and so become several samples. If they belong together, pack them with `tar --sort=name`."
            )
        watch.vouch(catalog).entries = with_identities(rows.table())
        catalog.stamp = None if piped else catalog.stamp
        asked = self.reading.identity_from
        if asked not in (None, "none") and 0 < len(catalog.entries) == catalog.entries["identity"].null_count:
            raise ShardfeedError(f"No sample has a member or a JSON field called {asked!r}. Check --identity-from.")
        return catalog

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample | Damage]:
        for entry in entries:
            fields = {name: content for name, content, _ in self.members(entry)}
            try:
                yield Sample(fields, self._metadata(fields.pop(METADATA, None), entry))
            except DataError as error:
                yield Damage(entry["source_key"], str(error))

    def members(self, entry: Entry) -> Iterator[tuple[str, bytes | Member, int]]:
        """Each member's field, content and offset."""
        store, name = self.shards[entry["_shard"]]
        members, taken = sorted(entry["_members"], key=lambda member: member["suffix"]), set[str]()
        for member, data in zip(
            members, store.read_spans([(name, m["offset"], m["size"]) for m in members]), strict=True
        ):
            if len(data) < member["size"]:
                raise SourceChangedError.of(store.where(name))
            name_in_batch, extension = field_of(member["suffix"], taken)
            taken.add(name_in_batch)
            content = data if extension in EXTENSIONS else Member(data, kind_of_extension(extension).name, extension)
            yield name_in_batch, content, member["offset"]

    def _tar_members(self, number: int) -> Iterator[tars.TarMember]:
        """Raises `DataError` where the shard stops making sense."""
        store, name = self.shards[number]
        file = None if store is None else tars.StoredFile(store, name)
        if file and not tars.is_compressed(file):
            yield from tars.members_of(file)
            return
        self._copies = self._copies or TemporaryFolder("shards")
        try:
            with (
                file.buffered() if file else tar_streams.output_of(name) as packed,
                open(self._copies.path / str(number), "wb") as out,
            ):
                members, fault = tar_streams.unpack(packed, out, self._within_limit())
        except OSError as error:
            raise ShardfeedError(
                f"Cannot unpack the shards in {self._copies.path.parent}: {error.strerror}. "
                "Set TMPDIR to a disk with room for all."
            ) from None
        self.shards[number] = FolderStore(self._copies.path), str(number)
        yield from members
        if fault:
            raise DataError(fault)

    def _within_limit(self) -> Callable[[tars.TarMember], bool]:
        """Tells of each member in turn whether it will be read. Of a sample that is too large, only the label is."""
        limit, labels = self.reading.limits.max_record_size, ("cls", METADATA, self.reading.identity_from or "identity")
        sizes: Counter[str] = Counter()  # of the current sample

        def wanted(member: tars.TarMember) -> bool:
            if not (match := _KEY_AND_SUFFIX.fullmatch(member.name)):
                return False
            if match[1] not in sizes:
                sizes.clear()
            sizes[match[1]] += member.size
            return (member.size if match[2].lower() in map(str.lower, labels) else sizes[match[1]]) <= limit

        return wanted

    def _list(self, number: int, rows: Rows, damage: list[Damage], strays: list[str], scattered: list[str]) -> None:
        ended: list[DataError] = []
        seen: set[str] = set()

        def named() -> Iterator[tuple[str, str, tars.TarMember]]:
            try:
                for member in self._tar_members(number):
                    if match := _KEY_AND_SUFFIX.fullmatch(member.name):
                        yield match[1], match[2].lower(), member
                    elif not member.name.rpartition("/")[2].startswith("."):
                        strays.append(member.name)
            except DataError as error:
                ended.append(error)

        for key, group in groupby(named(), lambda item: item[0]):
            members = [(suffix, member) for _, suffix, member in group]
            scattered += [key] if key in seen else []
            seen.add(key)
            try:
                if fault := next((f"{suffix}: {member.fault}" for suffix, member in members if member.fault), None):
                    raise DataError(fault)
                if ended:
                    raise DataError("the shard breaks off after it, so it may lack members")
                if len(dict(members)) < len(members):
                    raise DataError("it has two members of the same name")
                places = [(suffix, member.offset, member.size) for suffix, member in members]
                rows.add(key, sum(size for *_, size in places), number, places, self._identity(number, dict(members)))
            except DataError as error:
                damage.append(Damage(key, str(error)))
        if ended:
            raise ended[0]

    def _identity(self, number: int, members: dict[str, tars.TarMember]) -> str | None:
        asked = self.reading.identity_from or ("cls" if "cls" in members else "identity")
        member = members.get(asked.lower()) or members.get(METADATA)
        if asked == "none" or member is None or member.size > self.reading.limits.max_record_size:
            return None
        store, name = self.shards[number]
        [data] = store.read_spans([(name, member.offset, member.size)])
        if asked.lower() in members:
            return as_text(data[:1000]).strip() or None
        value = parse_json(data, self.reading.limits.max_nesting)
        for part in [asked] if isinstance(value, dict) and asked in value else asked.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if isinstance(value, list | dict):
            raise DataError(f"its JSON field {asked!r} is neither a number nor a name")
        value = int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value
        return None if value is None else str(value).encode(errors="backslashreplace").decode()

    def _metadata(self, member: bytes | Member | None, entry: Entry) -> dict[str, Any]:
        """The sample's own JSON goes into KEY.json. What would clash with ours there is kept under `source_json`."""
        if not isinstance(member, Member):
            return {}
        own = parse_json(member.data, self.reading.limits.max_nesting)
        if not isinstance(own, dict):
            return {"source_json": own}
        ours = {"identity", "identity_name", "source_key", "images", "source_json"}
        clashing = {name: value for name, value in own.items() if name in ours and value != entry.get(name, ...)}
        return {name: value for name, value in own.items() if name not in ours} | (
            {"source_json": clashing} if clashing else {}
        )


def expand(pattern: str, suffixes: tuple[str, ...] = TAR_SUFFIXES) -> list[str]:
    path = Path(os.path.expanduser(pattern))
    if not is_url(pattern) and os.path.isdir(path):
        return sorted(
            str(file) for file in path.iterdir() if file.name.lower().endswith(suffixes) and file.name[0] != "."
        )
    if os.path.exists(path):
        return [str(path)]
    try:
        locations = list(braceexpand(pattern, escape=False))
    except ValueError:
        raise ShardfeedError("The pattern's braces are not balanced. Write it like 'train-{0000..0127}.tar'.") from None
    if is_url(pattern) or pattern.startswith("pipe:"):
        return locations
    return [
        name for each in locations for name in (sorted(glob.glob(os.path.expanduser(each))) if "*" in each else [each])
    ]


def field_of(suffix: str, taken: set[str]) -> tuple[str, str]:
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
