"""LMDB layouts in which a sample is one key: bare images (LSUN, BasicSR), Caffe's Datum, and folder2lmdb."""

import math
import re
from contextlib import suppress
from typing import Any, ClassVar

import msgpack
import numpy as np
import pyarrow as pa

from shardfeed.converters.source import Catalog, Damage, Entry, Sample
from shardfeed.converters.sources import pickles
from shardfeed.converters.sources.listing import Rows, as_text, in_natural_order, valid_text, with_identities
from shardfeed.converters.text import decoded, encoding_of
from shardfeed.shards.codecs import image_info, images
from shardfeed.shards.errors import DataError

from .database import Database, LmdbSource, check_count
from .datum import Datum


class _ValuesSource(LmdbSource):
    bookkeeping: ClassVar[tuple[bytes, ...]] = ()

    def identity(self, value: memoryview) -> int | str | None:
        """Raises `DataError` if the value is not of this layout."""
        return None

    def fits(self, key: bytes, value: memoryview) -> bool:
        with suppress(DataError):
            if key not in self.bookkeeping:
                self.identity(value)
            return True
        return False

    def list_samples(self, database: Database) -> Catalog:
        rows = Rows({"source_key": pa.string(), "size": pa.int64(), "_key": pa.binary(), "_identity": pa.string()})
        damage = []
        for key, value in database:
            if key not in self.bookkeeping:
                try:
                    # A value beyond the limit is refused when its turn comes, without being read.
                    identity = self.identity(value) if len(value) <= self.reading.limits.max_record_size else None
                    rows.add(as_text(key), len(value), key, None if identity is None else str(identity))
                except DataError as error:
                    damage.append(Damage(as_text(key), str(error)))
        return Catalog(with_identities(in_natural_order(rows.table())), damage)


class ImagesSource(_ValuesSource):
    """Each value is an image file, as in LSUN and BasicSR. BasicSR's meta_info.txt is checked against the keys."""

    format = "lmdb-images"

    def fits(self, key: bytes, value: memoryview) -> bool:
        return images.has_signature(bytes(value[:16]))

    def list_samples(self, database: Database) -> Catalog:
        catalog = super().list_samples(database)
        listing = self.path.with_name("meta_info.txt")
        if listing.is_file():
            data = listing.read_bytes()
            text = decoded(data, encoding_of(data, self.reading.encoding, listing))
            names = re.findall(r"(?m)^(.+)\.\w+ \(\d+, ?\d+, ?\d+\)", text)
            absent = [name for name in names if database.get(name.encode()[:511]) is None]
            catalog.damage += [Damage(name, "meta_info.txt lists it, but the database lacks it") for name in absent]
        return catalog

    def sample(self, database: Database, entry: Entry) -> Sample:
        return Sample({"image": database[entry["_key"]]})


class CaffeSource(_ValuesSource):
    format = "lmdb-caffe"

    def identity(self, value: memoryview) -> int | None:
        return Datum.parse(value).label

    def sample(self, database: Database, entry: Entry) -> Sample:
        return Sample({"image": Datum.parse(database[entry["_key"]]).image(self.reading.limits.max_pixels)})


class Folder2LmdbSource(_ValuesSource):
    """Each value is (image, label), in pickle or msgpack."""

    format = "lmdb-folder2lmdb"
    bookkeeping = (b"__keys__", b"__len__", b"__classnum__")

    def identity(self, value: memoryview) -> int | str | None:
        if pair := pickles.plain_pair(value):
            return pair[1]
        labels = self._unpacked(bytes(value))[1]
        if labels and isinstance(labels[0], float):
            return int(labels[0]) if labels[0].is_integer() and abs(labels[0]) < 2**53 else None
        return labels[0] if labels else None

    def list_samples(self, database: Database) -> Catalog:
        catalog = super().list_samples(database)
        try:
            stated = self._load(value) if (value := database.get(b"__len__")) else None
        except DataError:
            stated = "something unreadable"
        stated = stated if isinstance(stated, int | str | None) else "no number"
        check_count(catalog, "__len__", stated, len(catalog.entries) + len(catalog.damage))
        return catalog

    def sample(self, database: Database, entry: Entry) -> Sample:
        if pair := pickles.plain_pair(value := database[entry["_key"]]):
            return Sample({"image": value[pair[0]]})
        image, labels = self._unpacked(value)
        if isinstance(image, np.ndarray):  # raw pixels
            image_info.check_pixels(image.shape[1], image.shape[0], self.reading.limits.max_pixels)
            image = images.encode(image, "png", 100)
        plain = not labels or (len(labels) == 1 and entry["identity"] is not None)
        if plain:
            return Sample({"image": image})
        finite = [None if isinstance(label, float) and not math.isfinite(label) else label for label in labels]
        return Sample({"image": image}, {"labels": finite})

    def _load(self, value: bytes) -> Any:
        # No msgpack value that is of use here ends in a full stop and starts as a pickle does.
        if value[:1] in (b"\x80", b"(", b"I") and value.endswith(b"."):
            return pickles.load(value, self.reading.limits.max_nesting)
        try:
            return msgpack.unpackb(value, raw=True, strict_map_key=False)
        except (ValueError, TypeError, msgpack.UnpackException):
            raise DataError("the value is neither pickle nor msgpack") from None

    def _unpacked(self, value: bytes) -> tuple[Any, list[Any]]:
        content = self._load(value)
        if not isinstance(content, list) or len(content) != 2:
            raise DataError("the value is not a pair of an image and a label")
        image, label = content
        return as_image(image), _as_labels(label)


def as_image(value: Any) -> Any:
    """An encoded image's bytes, or raw pixels as an array, from any of the forms that people serialise them in."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.size:
        if value.ndim == 1 or value.shape[1:] == (1,):
            return value.tobytes()
        if value.ndim == 2 or value.shape[2:] in ((1,), (3,), (4,)):
            return value
    if not isinstance(value, bytes):
        raise DataError(f"where the image should be, there is a {type(value).__name__}")
    return value


def _as_labels(label: Any) -> list[Any]:
    labels = (
        label.reshape(-1).tolist() if isinstance(label, np.ndarray) else label if isinstance(label, list) else [label]
    )
    labels = [as_text(each) if isinstance(each, bytes) else each for each in labels if each is not None]
    if not all(isinstance(each, float | str) or (isinstance(each, int) and abs(each) < 10**18) for each in labels):
        raise DataError("the label is neither numbers nor a name")
    texts = (valid_text(each) if isinstance(each, str) else each for each in labels)
    return [int(each) if isinstance(each, bool) else each for each in texts]
