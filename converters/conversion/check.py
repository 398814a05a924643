"""Giving each member its kind, and checking it as the loader will read it."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from shardfeed.converters.executors.guard import decoded_by
from shardfeed.converters.options import Reading
from shardfeed.converters.sources.json_values import parse_json
from shardfeed.kinds.boxes import Boxes
from shardfeed.kinds.depth import Depth
from shardfeed.kinds.image import UPRIGHT, Image
from shardfeed.kinds.images import Images
from shardfeed.kinds.kind import Kind, Picture, Planes, Size, Spatial, is_numeric
from shardfeed.kinds.lookalikes import lookalikes_within
from shardfeed.kinds.mask import Mask
from shardfeed.kinds.objects import Objects
from shardfeed.kinds.plain import Bytes, Json, NumpyArray
from shardfeed.kinds.points import Points
from shardfeed.kinds.raster import Raster
from shardfeed.kinds.recognise import PLAIN_BOXES, declared_kind, kind_named_in, kind_of_image, layout_in
from shardfeed.kinds.table import KINDS, kind_called, pictures_of
from shardfeed.kinds.upright import Shown, turns_of
from shardfeed.kinds.video import Video
from shardfeed.shards.codecs import arrays, image_info, videos
from shardfeed.shards.codecs.orientation import turned_size
from shardfeed.shards.errors import AmbiguityError, DataError, quoted
from shardfeed.shards.format.fields import METADATA, Member
from shardfeed.shards.format.picture_lists import PictureFile, list_member
from shardfeed.shards.system.sizes import check_unpacked

from . import doubts, objects
from .picture_lists import checked_list

Contents = Mapping[str, bytes | Member]


class _Checked(NamedTuple):
    member: Member  # with its stored size
    tag: int = 1  # its own EXIF orientation
    value: Any = None  # of a member that is no image file


@dataclass(frozen=True)
class Checker:
    """The rules by which one command gives members their kinds and checks them."""

    reading: Reading
    may_rewrite: bool = True  # not so where shards are adopted
    sizes_arrays: bool = False  # a source of the user's own says its arrays' sizes and kinds itself
    arrays_are_sound: bool = False  # the source has just encoded them
    annotated_upright: bool = False  # as if each image were declared so

    def members(self, key: str, contents: Contents, said: Mapping[str, str] | None = None) -> dict[str, Member]:
        """Return a sample's checked members, or raise `DataError`. `said` are the kinds that the sample declares."""
        if said:
            settled = {field: PLAIN_BOXES if kind == Boxes.name else kind for field, kind in said.items()}
            reading = replace(self.reading, kind={**settled, **self.reading.kind})
            return replace(self, reading=reading).members(key, contents)
        limits = self.reading.limits
        if len(contents) == 1 and isinstance(data := contents.get("image"), bytes):  # as most samples are
            check_unpacked(len(data), limits.max_record_size)
            try:
                only = self._image_file(key, "image", data, beside_others=False)
            except DataError as error:
                raise DataError(_naming("image", error)) from None
            return {"image": only.member} if only.tag == 1 else self._upright(key, {"image": only})
        sizes = (
            len(c) if isinstance(c, bytes) else kind_called(c.kind).unpacked_size(c.data) for c in contents.values()
        )
        check_unpacked(sum(sizes), limits.max_record_size)
        checked: dict[str, _Checked] = {}
        field, is_tagged = "", False
        try:
            for field, content in contents.items():
                if isinstance(content, bytes):
                    checked[field] = self._image_file(key, field, content, beside_others=len(contents) > 1)
                elif self.reading.kind.get(field, content.kind) == Images.name:
                    checked[field] = self._list(key, field, content.data)
                else:
                    checked[field] = self._other(field, content)
            for field, each in checked.items():
                is_tagged |= each.tag > 1
                if isinstance(each.value, np.ndarray):
                    checked[field] = self._beside_picture(key, field, checked)
        except DataError as error:
            raise DataError((f"{field}: " if len(contents) > 1 else "") + _naming(field, error)) from None
        except AmbiguityError as error:
            raise AmbiguityError(_naming(field, error)) from None
        members = self._upright(key, checked) if is_tagged else {field: each.member for field, each in checked.items()}
        for field, each in checked.items():
            if self._is_to_be_fitted(each.member):
                size = next((own for name in _pictures(members) if (own := _size(members[name]))), None)
                members[field] = objects.fitted(
                    key, field, each.value, members[field].turn, size, limits.max_record_size
                )
        return members

    def _is_to_be_fitted(self, member: Member) -> bool:
        return member.kind == Objects.name and self.may_rewrite

    def _list(self, key: str, field: str, data: bytes) -> _Checked:
        if not self.may_rewrite:
            raise AmbiguityError("Pictures become a list only when they are rewritten. Use `shardfeed convert`.")
        return _Checked(checked_list(key, field, data, self.reading))

    def _image_file(self, key: str, field: str, data: bytes, beside_others: bool) -> _Checked:
        if self.reading.kind.get(field) == Images.name:
            return self._list(key, field, list_member([PictureFile(data)]).data)
        limits = self.reading.limits
        info = decoded_by(image_info.validate, data, limits.max_pixels)
        if field in self.reading.kind:
            kind = self._declared_for_image(field, data, info)
        elif field == "image" and not (info.sixteen_bits or info.excess):
            member = Member(data, Image.name, info.extension, "uint8", info.width, info.height)
            return _Checked(member, info.orientation)
        else:
            kind = _recognised(key, field, data, info, beside_others)
        dtype = "uint8" if isinstance(kind, Image) or not info.deep else None
        size = info.height, info.width
        if isinstance(kind, Raster) or (info.excess and isinstance(kind, Picture)):
            size, decoded_type = decoded_by(_size_and_type, data, kind, limits.max_record_size)
            dtype = decoded_type if isinstance(kind, Raster) else dtype
        return _Checked(Member(data, kind.name, info.extension, dtype, size[1], size[0]), info.orientation)

    def _declared_for_image(self, field: str, data: bytes, info: image_info.ImageInfo) -> Kind:
        kind = declared_kind(self.reading.kind[field], is_image_file=True)
        if not kind.from_images and kind.name != Bytes.name:
            raise AmbiguityError(
                f"--kind makes {field!r} {kind.name}, but it holds images. Choose image, mask, depth or raster."
            )
        one_band = isinstance(kind, Mask | Depth)
        if (one_band and info.bands > 1) or (not info.by_pillow and (one_band or isinstance(kind, Image))):
            raise DataError(f"it has {info.excess}, which {kind.name} cannot hold; pass --kind {field}=raster")
        if one_band:
            if (info.sixteen_bits and not info.plane) or decoded_by(image_info.has_colour, data):
                raise DataError(
                    f"it has colours, but {kind.name} has one value a pixel; save it as grey or a palette, or pass "
                    f"--kind {field}=raster"
                )
            decoded_by(_size_and_type, data, kind, self.reading.limits.max_record_size)
        return kind

    def _other(self, field: str, member: Member) -> _Checked:
        limits = self.reading.limits
        if member.kind == Images.name:
            raise AmbiguityError(f"The field {field!r} holds lists of pictures. Leave it out of --kind.")
        if field in self.reading.kind:
            member = self._as_declared(field, member, declared_kind(self.reading.kind[field], is_image_file=False))
        kind, tag = KINDS[member.kind], 1
        if isinstance(kind, Video):
            video = decoded_by(videos.validate, member.data, limits.max_record_size, limits.max_pixels)
            return _Checked(member._replace(dtype="uint8", **video._asdict()))
        if isinstance(kind, Image):  # the loader trusts the index for its size
            info = decoded_by(image_info.validate, member.data, limits.max_pixels)
            if info.excess:
                decoded_by(_size_and_type, member.data, kind, limits.max_record_size)
            return _Checked(member._replace(width=info.width, height=info.height), info.orientation)
        if self._is_to_be_fitted(member):
            content = parse_json(member.data, limits.max_nesting)
            return _Checked(member, value=objects.as_given(content, layout_in(self.reading.kind.get(field, ""))))
        if self.arrays_are_sound and field not in self.reading.kind:
            return _Checked(member)
        if kind.from_images and not member.data.startswith((arrays.MAGIC, b"PK")):
            tag = decoded_by(image_info.validate, member.data, limits.max_pixels).orientation
        if isinstance(kind, Json):
            value = parse_json(member.data, limits.max_nesting)
        else:
            kind.check(value := kind.value_of(member.data, limits.max_record_size))
        if isinstance(value, np.ndarray) and not member.width and (self.sizes_arrays or field in self.reading.kind):
            size = kind.size_of(value) if isinstance(kind, Picture) else arrays.height_and_width(value.shape)
            if size and isinstance(kind, Picture | NumpyArray):
                member = member._replace(height=size[0], width=size[1])
        return _Checked(member, tag, value)

    def _as_declared(self, field: str, member: Member, kind: Kind) -> Member:
        if member.kind != Json.name or not isinstance(kind, Spatial | NumpyArray):
            return member._replace(kind=kind.name)
        if not self.may_rewrite:
            raise AmbiguityError(f"JSON becomes {kind.name} only when it is rewritten. Use `shardfeed convert`.")
        if isinstance(kind, Objects):
            return member._replace(kind=kind.name)
        rows = parse_json(member.data, self.reading.limits.max_nesting)
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            if isinstance(rows, list):
                return arrays.encode(np.array(rows, np.int64 if isinstance(kind, Mask) else np.float32), kind.name)
        raise DataError(f"its JSON is not rows of numbers, as {kind.name} must be; --kind {field}=json keeps it")

    def _beside_picture(self, key: str, field: str, sample: Mapping[str, _Checked]) -> _Checked:
        """Check an array against the sample's first picture, and return it with the kind that this shows."""
        checked = sample[field]
        kind = KINDS[checked.member.kind]
        if isinstance(kind, (Boxes, Points)):
            explicit = self.reading.kind.get(field) == PLAIN_BOXES
            doubts.weigh_places(key, field, kind, checked.value, _sizes_of(sample), explicit)
            return checked
        named = kind_named_in(field) if self.sizes_arrays and self._is_plain(field, checked) else None
        if isinstance(named, Picture) and is_numeric(checked.value) and checked.value.shape in _sizes_of(sample):
            return checked._replace(member=checked.member._replace(kind=named.name))
        return checked

    def _is_plain(self, field: str, checked: _Checked) -> bool:
        """Return whether a member is an array or JSON that nobody has declared. KEY.json does not count."""
        return checked.member.kind in (NumpyArray.name, Json.name) and field not in (METADATA, *self.reading.kind)

    def _shows_picture(self, field: str, sample: Mapping[str, _Checked]) -> bool:
        if not self._is_plain(field, checked := sample[field]):
            return isinstance(KINDS[checked.member.kind], Spatial)
        return any(any(lookalikes_within((field,), [checked.value], [size])) for size in _sizes_of(sample))

    def _upright(self, key: str, checked: dict[str, _Checked]) -> dict[str, Member]:
        """Return the members of a sample in which a picture has an orientation, with their turns and upright sizes."""
        showing = [field for field in checked if self._shows_picture(field, checked)]
        shown = {field: own for field in showing if (own := self._shown(checked[field]))}
        declared = dict.fromkeys(shown, UPRIGHT) if self.annotated_upright else {}
        members = {field: each.member for field, each in checked.items()}
        for field, turn in turns_of(key, shown, declared | dict(self.reading.kind)).items():
            member = members[field]
            if turn > 4:
                member = member._replace(width=member.height, height=member.width)
            members[field] = member._replace(turn=turn)
        return members

    def _shown(self, checked: _Checked) -> Shown | None:
        member, tag, value = checked
        kind = KINDS[member.kind]
        if isinstance(kind, Video):  # which is always shown upright, so all beside it was made for that
            return None
        if isinstance(kind, Objects):  # those that are stored already belong to the picture as it is delivered
            return objects.shown(value) if self.may_rewrite else None
        if value is None and (size := _size(member)):
            return Shown(kind, size, tag)
        # A mask of three axes may have its objects first.
        if isinstance(kind, Picture) and value is not None and (isinstance(kind, Planes) or value.ndim == 2):
            return Shown(kind, kind.size_of(value), tag)
        return Shown(kind, value=value)


def _naming(field: str, error: Exception) -> str:
    """Return an error's message with the field's name in its remedy, which a decoder does not know."""
    return str(error).replace("--kind FIELD=", f"--kind {field}=")


def _recognised(key: str, field: str, data: bytes, info: image_info.ImageInfo, beside_others: bool) -> Kind:
    kind = kind_of_image(field, data, info)
    if isinstance(kind, Image) and beside_others and isinstance(kind_named_in(field), Mask):
        if info.sixteen_bits or decoded_by(image_info.has_colour, data):
            raise AmbiguityError(
                f"The {field!r} of {quoted(key)} is named like a mask, but has colours. Pass --kind {field}=raster to "
                f"keep them exactly, or --kind {field}=image if resizing may blend them."
            )
        return KINDS[Mask.name]
    if isinstance(kind, Image):
        doubts.weigh_image(key, field, info, beside_others)
    return kind


def _size_and_type(data: bytes, kind: Picture, limit: int) -> tuple[Size, str]:
    kind.check(value := kind.value_of(data, limit))
    return kind.size_of(value), str(value.dtype)


def _sizes_of(sample: Mapping[str, _Checked]) -> list[Size]:
    """Return the stored size of the sample's first picture, if it has one, and the upright size if that is another."""
    for field in _pictures({field: each.member for field, each in sample.items()}):
        if size := _size(sample[field].member):
            return list({size, turned_size(size, sample[field].tag)})
    return []


def _pictures(members: Mapping[str, Member]) -> list[str]:
    return list(pictures_of({field: member.kind for field, member in members.items()}))


def _size(member: Member) -> Size | None:
    return (member.height, member.width) if member.height and member.width else None
