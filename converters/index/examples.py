"""A few of the adopted samples that stand for all, where a rule has to see the whole source.

Identities are numbered among all of them, and a column's type depends on all its values. With these examples beside
them, the samples of any few shards get the same numbers and types as they would among all.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.converters.labels.pattern import traits_under
from shardfeed.converters.sources.json_columns import columns_of, joined, traits_of
from shardfeed.converters.sources.webdataset.shard import Listing
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.storage.locations import common_folder


def examples_of(listings: Iterable[Listing], pattern: re.Pattern[str] | None) -> Listing:
    """With the first sample of each trait, and with all that the shards say of themselves."""
    examples, seen = [], dict[str, set[object]]()
    for listing in listings:
        rows: set[int] = set()
        for name, traits in _traits(listing, pattern):
            distinct, known = traits.unique(), seen.setdefault(name, set())
            firsts = zip(distinct.to_pylist(), as_numpy(pc.index_in(distinct, traits)).tolist(), strict=True)
            rows.update(row for trait, row in firsts if trait not in known)
            known.update(distinct.to_pylist())
        taken = np.array(sorted(rows), np.int64)
        columns = listing.columns.take(taken) if len(listing.columns) else listing.columns
        examples.append(replace(listing, entries=listing.entries.take(taken), columns=columns))
    return _joined(examples)


def _traits(listing: Listing, pattern: re.Pattern[str] | None) -> Iterator[tuple[str, pa.Array]]:
    """Texts for each sample, of which the rules need to see each one once."""
    keys, owners = listing.entries["source_key"].combine_chunks(), [listing.entries["_identity"].combine_chunks()]
    if listing.only_photographs and len(keys):  # then the first folder in which samples differ may be their class
        start = common_folder(pc.replace_substring_regex(keys, "[^/]*$", "").unique().to_pylist())
        folders = pc.replace_substring_regex(pc.utf8_slice_codeunits(keys, len(start)), "(?s)^([^/]*/)?.*", r"\1")
        owners.append(pc.binary_join_element_wise(start, folders, ""))
    found = traits_under(pattern, keys) if pattern else {}
    matched = found.pop("", pa.repeat("", len(keys)))
    for number, owner in enumerate(owners):  # the samples that a pattern drops do not give an identity its name
        yield f"owner {number}", pc.binary_join_element_wise(matched, owner, "")
    yield from ((f"pattern {name}", traits) for name, traits in {"": matched, **found}.items())
    columns = columns_of(listing.columns)
    yield from ((f"column {name}", traits_of(columns[name]).combine_chunks()) for name in columns.column_names)


def _joined(listings: list[Listing]) -> Listing:
    return Listing(
        pa.concat_tables(each.entries for each in listings).combine_chunks(),
        joined([each.columns for each in listings]).combine_chunks(),
        [damage for each in listings for damage in each.damage],
        [name for each in listings for name in each.strays],
        [key for each in listings for key in each.scattered],
        {folder for each in listings for folder in each.empty_folders},
        {suffix for each in listings for suffix in each.text_suffixes},
        all(each.only_photographs for each in listings),
    )
