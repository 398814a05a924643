"""`split`: sharing a release's samples out over several."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.converters.destination.overlap import check_apart
from shardfeed.converters.source import Input
from shardfeed.samplers.randomness import Integers, derive, permutation, stable_order, uniform
from shardfeed.shards.errors import ShardfeedError, check_integer, listed
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.format.manifest import Manifest
from shardfeed.shards.release import Release

from .copies import links_by_copies
from .deriving import Deriving
from .subset import of_rows

Links = tuple[Integers, Integers]  # rows, and for each a number from 0. Rows with the same number stay together


def split(
    parent: Release,
    outs: Sequence[Deriving],
    fractions: Sequence[float],
    within_identities: bool,
    keep_together: Sequence[str],
    seed: int,
) -> list[Manifest]:
    """Write a release to each of `outs`, with its fraction of the parent's samples.

    Groups, exact copies and samples with one value in a column of `keep_together` stay together.
    Unless the split is `within_identities`, so do identities.
    """
    if len(fractions) != len(outs) or len(outs) < 2 or min(fractions) <= 0 or abs(sum(fractions) - 1) > 1e-6:
        raise ShardfeedError(
            f"--fractions needs a share for each of two or more places, adding up to 1, not {fractions}."
        )
    for number, deriving in enumerate(outs):
        check_apart(deriving.out, [Input(each.out, name) for each in outs[:number] for name in ("", "shards")])
    key = derive(check_integer("seed", seed, minimum=0), "split")
    parts = _parts(parent, fractions, within_identities, keep_together, key)
    if empty := np.flatnonzero(np.bincount(parts, minlength=len(outs)) == 0).tolist():
        raise ShardfeedError(f"A share of {fractions[empty[0]]} leaves {outs[empty[0]].out.where()} empty. Raise it.")
    options = {"command": "split", "fractions": list(fractions), "within_identities": within_identities, "seed": seed}
    options |= {"keep_together": list(keep_together)} if keep_together else {}
    derivations = [
        of_rows(parent, deriving, np.flatnonzero(parts == number), options | {"part": number})
        for number, deriving in enumerate(outs)
    ]
    for each in derivations:  # so that no part is written if another would be refused
        each.check()
    return [each.run() for each in derivations]


def _parts(
    parent: Release, fractions: Sequence[float], within_identities: bool, columns: Sequence[str], key: int
) -> Integers:
    """Return the part that each row goes to.

    The shares count units: identities, groups or single samples. Those that copies or `columns` link form a cluster.
    """
    labels, groups = (parent.index.array(name).astype(np.int64) for name in ("label", "group"))
    # Single samples, groups and identities get numbers that leave 0, 1 and 2 over, so that they never coincide.
    units = np.where(groups >= 0, 3 * groups + 1, 3 * np.arange(len(labels)))
    if not within_identities:
        units = np.where(labels >= 0, 3 * labels + 2, units)
    units = np.unique(units, return_inverse=True)[1]
    links = [links_by_copies(parent)]
    clusters, weights = _clusters(units, links)
    if _has_a_giant(weights, max(fractions)):
        raise _linked_by_copies(parent, clusters, weights)
    if columns:
        clusters, weights = _clusters(units, [*links, *(_links_by_column(parent, name) for name in columns)])
        if _has_a_giant(weights, max(fractions)):
            raise _linked_by_columns(columns, clusters, weights, within_identities)

    firsts = np.unique(clusters, return_index=True)[1]
    pools = labels[firsts] + 1 if within_identities else np.zeros(len(firsts), np.int64)
    if columns:  # a cluster with several identities is in the pool of none
        pools[clusters[labels != labels[firsts][clusters]]] = 0
    sizes = np.bincount(pools, weights)
    fits_anywhere = weights <= np.maximum(sizes[pools] * min(fractions) / 2, 1)  # the others come first
    order = permutation(key, len(firsts))
    order = order[stable_order(2 * pools[order] + fits_anywhere[order])]
    pools, weights = pools[order], weights[order]
    places = np.cumsum(weights) - weights - (np.cumsum(sizes) - sizes)[pools]
    # Each identity rounds by its own draw, so that small ones give the right shares together.
    rounding = uniform(derive(key, "rounding"), pools) if within_identities else 0.5
    shares = (places + rounding * weights) / sizes[pools]
    parts = np.empty(len(order), np.int64)
    # The first cluster of each pool goes to the first part.
    parts[order] = np.where(places > 0, np.searchsorted(np.cumsum(fractions)[:-1], shares, side="right"), 0)
    return np.asarray(parts[clusters])


def _links_by_column(parent: Release, name: str) -> Links:
    """Return the rows that have a value in the column, and a number for each value. An empty text is none."""
    table = parent.index.table
    if name not in table.column_names or pa.types.is_nested(table[name].type):
        known = [each for each in parent.manifest.columns if not pa.types.is_nested(table[each].type)]
        raise ShardfeedError(
            f"--keep-together needs a column with a number or a text for each sample, and {name!r} is none. "
            f"Choose one of {listed([*known, 'identity', 'source_key'], 30)}, or add it with `shardfeed annotate`."
        )
    column = table[name]
    has_value = pc.not_equal(column, "") if pa.types.is_large_string(column.type) else column.is_valid()
    rows = np.flatnonzero(as_numpy(has_value, False))
    return rows, as_numpy(pc.index_in(column.take(rows), column.take(rows).unique())).astype(np.int64)


def _clusters(units: Integers, links: list[Links]) -> tuple[Integers, Integers]:
    """Return each row's cluster of units that are linked, also by way of others, and each cluster's number of units."""
    owners = units[np.concatenate([rows for rows, _ in links])]
    ties = np.concatenate([numbers * len(links) + place for place, (_, numbers) in enumerate(links)])
    roots = np.arange(int(units.max()) + 1)
    while True:
        lowest = np.full(int(ties.max(initial=0)) + 1, len(roots))
        np.minimum.at(lowest, ties, roots[owners])
        if (lowest[ties] == roots[owners]).all():
            _, cluster_of_unit, weights = np.unique(roots, return_inverse=True, return_counts=True)
            return cluster_of_unit[units], weights
        np.minimum.at(roots, roots[owners], lowest[ties])
        while (roots[roots] != roots).any():
            roots = roots[roots]


def _has_a_giant(weights: Integers, largest_share: float) -> bool:
    return bool(weights.max() > max(np.ceil(largest_share * weights.sum()), 1) or len(weights) == 1 < weights.max())


def _linked_by_copies(parent: Release, clusters: Integers, weights: Integers) -> ShardfeedError:
    rows = np.flatnonzero(clusters == weights.argmax())
    return ShardfeedError(
        f"Exact copies link {len(rows):,} of the {len(clusters):,} samples, such as "
        f"{listed(parent.index.keys(rows[:3]))}, and no part is large enough for them all. A placeholder picture "
        "can do that. `shardfeed report` shows the copies, and `shardfeed remove --key KEY --copies remove` takes "
        "one out with all its copies."
    )


def _linked_by_columns(columns: Sequence[str], clusters: Integers, weights: Integers, within: bool) -> ShardfeedError:
    remedy = "Choose a column with more values, or other --fractions."
    if not within:
        remedy += " If an identity may be in several parts, pass --within-identities."
    return ShardfeedError(
        f"--keep-together {listed(columns)} links {np.count_nonzero(clusters == weights.argmax()):,} of the "
        f"{len(clusters):,} samples, and no part is large enough for them all. {remedy}"
    )
