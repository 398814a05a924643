"""subset, remove, split and merge: which rows go where."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.converters.destination.overlap import check_apart
from shardfeed.converters.source import Input
from shardfeed.kinds.image import Image
from shardfeed.kinds.table import fields_of
from shardfeed.samplers.counting import starts_of
from shardfeed.samplers.randomness import Integers, derive, permutation, stable_order, uniform
from shardfeed.shards.errors import ShardfeedError, listed
from shardfeed.shards.format.fields import Field
from shardfeed.shards.format.manifest import SHARD_PATH, Manifest
from shardfeed.shards.format.writer import merge_field
from shardfeed.shards.mixed import joined_identities
from shardfeed.shards.release import Release

from . import select
from .write import Derivation, Deriving, Piece, by_shard, digest_of, repacked

_log = logging.getLogger("shardfeed")


def subset(
    parent: Release,
    deriving: Deriving,
    identities: Sequence[str],
    where: Sequence[str],
    fields: Sequence[str],
    min_samples: int | None,
    max_samples: int | None,
) -> Manifest:
    """The samples that meet all conditions. Identities' sizes are counted among those."""
    if unknown := [name for name in fields if name not in parent.manifest.fields]:
        raise ShardfeedError(f"--field names {unknown[0]!r}, but the release has {listed(parent.manifest.fields)}.")
    kept = select.of_identities(parent, identities) if identities else np.ones(len(parent.index), bool)
    for condition in where:
        kept &= select.where(parent, condition)
    if min_samples or max_samples:
        labels = parent.index.array("label")
        sizes = np.bincount(labels + 1, kept)[labels + 1]
        kept &= (labels >= 0) & (sizes >= (min_samples or 0)) & (sizes <= (max_samples or len(kept)))
    options: dict[str, Any] = {
        "where": list(where),
        "field": sorted(fields),
        "min_samples": min_samples,
        "max_samples": max_samples,
    }
    options["identities_from"] = digest_of(identities) if identities else None
    pieces = repacked(parent, np.flatnonzero(kept))
    return _derivation(parent, deriving, pieces, {"command": "subset", **options}, fields or None).run()


def remove(
    parent: Release, deriving: Deriving, identities: Sequence[str], keys: select.Keys
) -> tuple[Manifest, list[dict[str, Any]]]:
    """The new release, and the key, source key and identity of each sample that it lacks."""
    if not identities and not any(keys):
        raise ShardfeedError("Nothing is named to remove. Give --identity, --key, --source-key or a file of them.")
    gone = select.of_keys(parent, keys)
    gone |= select.of_identities(parent, identities) if identities else False
    _warn_of_copies(parent, gone)
    shards, numbers = parent.manifest.shards, parent.index.array("shard")
    keep_names = all(SHARD_PATH.fullmatch(shard.path) for shard in shards)
    pieces = [
        Piece(parent, rows, path=shards[numbers[rows[0]]].path if keep_names else None)
        for rows in by_shard(parent, np.flatnonzero(~gone))
    ]
    lists = {"identities_from": identities, "keys_from": keys.either}
    lists |= {"release_keys_from": keys.of_release, "source_keys_from": keys.of_source}
    operation = {"command": "remove", **{name: digest_of(each) for name, each in lists.items() if each}}
    # A removed identity that has no sample would otherwise stay in the table, with its name.
    classes = parent.identities.filter(pc.invert(select.among_identities(parent, identities)))
    made = Derivation(deriving, pieces, operation, classes, parent.manifest.counts["classes"]).run()
    return made, select.described(parent, np.flatnonzero(gone))


def split(
    parent: Release,
    outs: Sequence[Deriving],
    fractions: Sequence[float],
    within_identities: bool,
    seed: int,
) -> list[Manifest]:
    """Groups stay whole. Unless the split is `within_identities`, so do identities."""
    if len(fractions) != len(outs) or len(outs) < 2 or min(fractions) <= 0 or abs(sum(fractions) - 1) > 1e-6:
        raise ShardfeedError(
            f"--fractions needs a share for each of two or more places, adding up to 1, not {fractions}."
        )
    for number, deriving in enumerate(outs):
        check_apart(deriving.out, [Input(each.out, name) for each in outs[:number] for name in ("", "shards")])
    parts = _parts(parent, np.cumsum(fractions)[:-1], within_identities, derive(seed, "split"))
    if len(empty := np.flatnonzero(np.bincount(parts, minlength=len(outs)) == 0)):
        raise ShardfeedError(f"A share of {fractions[empty[0]]} leaves {outs[empty[0]].out.where()} empty. Raise it.")
    options = {"command": "split", "fractions": list(fractions), "within_identities": within_identities, "seed": seed}
    derivations = [
        _derivation(parent, deriving, repacked(parent, np.flatnonzero(parts == number)), options | {"part": number})
        for number, deriving in enumerate(outs)
    ]
    for each in derivations:  # so that no part is written if another would be refused
        each.check()
    return [each.run() for each in derivations]


def merge(parents: Mapping[str, Release], deriving: Deriving) -> Manifest:
    """Keys begin with their part's name, and identities are numbered anew, as their labels are."""
    if len(parents) < 2 or not all(re.fullmatch(r"[A-Za-z0-9_]{1,16}", name) for name in parents):
        raise ShardfeedError(
            "merge takes two or more releases as NAME=RELEASE, with up to 16 letters and digits a name."
        )
    _check_compatible(parents)
    identities, pieces, classes, groups = joined_identities(parents), [], 0, 0
    known, names = identities["identity"].combine_chunks(), identities["name"].combine_chunks()
    for name, parent in parents.items():
        table = parent.index.table
        for rows in by_shard(parent, np.arange(len(table))):
            own = table.slice(rows[0], len(rows))
            numbers = pc.add(own["label"], classes).cast(pa.int64())
            changes = {
                "key": pc.utf8_replace_slice(own["key"], 0, 0, f"{name}-"),
                "identity": numbers,
                "identity_name": names.take(pc.index_in(numbers, known)),
                "group": pc.add(own["group"], groups),
                "merged_from": pa.repeat(name, len(rows)),
            }
            pieces.append(Piece(parent, rows, changes))
        classes += parent.manifest.counts["classes"]
        groups += int(parent.index.array("group").max()) + 1
    return Derivation(deriving, pieces, {"command": "merge", "names": list(parents)}, identities, classes).run()


def _derivation(
    parent: Release,
    deriving: Deriving,
    pieces: list[Piece],
    operation: dict[str, Any],
    fields: Sequence[str] | None = None,
) -> Derivation:
    return Derivation(deriving, pieces, operation, parent.identities, parent.manifest.counts["classes"], fields)


def _parts(parent: Release, bounds: Any, within_identities: bool, key: int) -> Integers:
    """The part that each row goes to."""
    labels, groups = (parent.index.array(name).astype(np.int64) for name in ("label", "group"))
    units = np.where(groups >= 0, 3 * groups + 1, 3 * np.arange(len(labels)))
    if not within_identities:
        units = np.where(labels >= 0, 3 * labels + 2, units)
    _, firsts, units = np.unique(units, return_index=True, return_inverse=True)
    pools = labels[firsts] + 1 if within_identities else np.zeros(len(firsts), np.int64)
    order = permutation(key, len(firsts))
    order = order[stable_order(pools[order])]
    sizes, pools = np.bincount(pools), pools[order]
    places = np.arange(len(order)) - starts_of(sizes)[pools]
    # Each identity rounds by its own draw, so that small ones give the right shares together.
    rounding = uniform(derive(key, "rounding"), pools) if within_identities else 0.5
    parts = np.empty(len(order), np.int64)
    parts[order] = np.searchsorted(bounds, (places + rounding) / sizes[pools], side="right") * (places > 0)
    return np.asarray(parts[units])


def _check_compatible(parents: Mapping[str, Release]) -> None:
    fields: dict[str, Field] = {}
    columns: dict[str, str] = {}
    for parent in parents.values():
        for name, field in parent.manifest.fields.items():
            merge_field(fields, name, field)
        for name, kind in parent.manifest.columns.items():
            if columns.setdefault(name, kind) != kind:
                raise ShardfeedError(f"The column {name!r} holds both {columns[name]} and {kind}. Rename one.")


def _warn_of_copies(parent: Release, gone: select.Mask) -> None:
    for name in fields_of(parent.manifest.kinds, Image):
        checksums = parent.index.array(f"{name}_xxh3")
        if len(copies := np.flatnonzero(~gone & (checksums != 0) & np.isin(checksums, checksums[gone]))):
            _log.warning(
                f"{len(copies):,} samples that stay have the same {name!r} as a removed one: "
                f"{listed(parent.index.keys(copies), 5)}. Remove them too, with --release-key."
            )
