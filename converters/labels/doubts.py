"""Warnings where the labels will probably not be what the user expects."""

import logging
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.converters.sources.listing import all_match, look_like_splits
from shardfeed.kinds.recognise import kind_named_in
from shardfeed.shards.errors import listed
from shardfeed.shards.format.index import as_numpy

_FEW = 12
_log = logging.getLogger("shardfeed")


def warn_of_class_names(entries: pa.Table) -> None:
    if "identity_name" not in entries.column_names or len(unique := entries["identity_name"].unique()) > _FEW:
        return
    names = unique.drop_null().to_pylist()
    if look_like_splits(names):
        _log.warning(
            f"{listed(names)} become identities, but look like splits. Convert each by itself, and take identities "
            "from its folders, or from its file names with --pattern."
        )
    elif any(re.fullmatch("(jpeg)?(images?|imgs?|rgb)", name.lower()) for name in names) and any(
        kind_named_in(name.lower()) for name in names
    ):
        _log.warning(
            f"{listed(names)} become identities, but look like fields. Pair them as in image=images/ mask=masks/."
        )


def warn_of_renumbering(identities: pa.Table) -> None:
    """`identities` are the release's."""
    labels, names = as_numpy(identities["label"]), identities["name"]
    numbered_folders = names.null_count < len(names) and all_match(names, r"^[0-9]{1,18}$")
    if not numbered_folders and names.null_count < len(names):
        return
    numbers = as_numpy(pc.cast(names, pa.int64()) if numbered_folders else identities["identity"])
    if len(changed := np.flatnonzero(numbers != labels)):
        first = changed[np.argmin(numbers[changed])]
        in_order = bool((np.diff(numbers) > 0).all())
        why = "the source's numbers have gaps or do not start at 0" if in_order else "names are sorted as text"
        _log.warning(
            f"Class {numbers[first]} gets the label {labels[first]}, because labels are ranks and {why}. To keep the "
            "numbers, pass --labels identity; to agree with another split, --classes-from. "
            "--labels rank ends this warning."
        )
