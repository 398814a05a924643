"""From what the user passes to `select` and `take` to rows of a view."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.samplers.randomness import Integers
from shardfeed.shards.errors import ShardfeedError, listed, quoted
from shardfeed.shards.format.index import as_numpy

from .view import ROW, View


class RowError(ShardfeedError, IndexError):
    """An index past the end, which also ends `for sample in data`."""


def selected_rows(view: View, which: Any) -> Integers:
    if isinstance(which, pc.Expression):
        which = _evaluated(view, which)
    if isinstance(which, pa.Array | pa.ChunkedArray) and pa.types.is_boolean(which.type):
        which = as_numpy(which, False)
    mask = np.asarray(which.cpu() if hasattr(which, "detach") else which)
    if mask.dtype != bool or mask.shape != (len(view),):
        raise ShardfeedError(
            f"select needs {len(view):,} booleans, one for each row of data.index, or a pyarrow.compute "
            f"expression, not {mask.dtype} values of shape {mask.shape}. For rows or keys, use take."
        )
    if not mask.any():
        raise ShardfeedError(f"The selection leaves none of the {len(view):,} samples of {view.name}. Widen it.")
    return np.flatnonzero(mask)


def named_rows(view: View, given: Any) -> Integers:
    """Rows, of which negative ones count from the end, or keys."""
    values = np.asarray(given.cpu() if hasattr(given, "detach") else given)
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "iuUOT":
        raise ShardfeedError(
            f"take needs a list of one or more rows or keys, not {quoted(given)}. For a mask, use select."
        )
    if values.dtype.kind in "iu":
        if len(outside := values[(values < -len(view)) | (values >= len(view))]):
            raise RowError(f"There is no sample {outside[0]}: {view.name} has {len(view):,}.")
        return np.asarray(values.astype(np.int64) % len(view))
    keys, wanted = view.column("key"), pa.array(map(str, values.tolist()), pa.large_string())
    rows = pc.index_in(wanted, keys)
    if rows.null_count:
        raise ShardfeedError(
            f"{view.name} lacks {rows.null_count:,} of the keys: "
            f"{listed(wanted.filter(rows.is_null()).to_pylist(), 5)}. "
            f'Its own look like {keys[0].as_py()!r}. For source keys, use select(pc.field("source_key").isin(...)).'
        )
    return as_numpy(rows).astype(np.int64)


def _evaluated(view: View, expression: pc.Expression) -> pa.ChunkedArray:
    from pyarrow.dataset import dataset

    # On the release's own mapped table where that will do, since a view's is a copy.
    own = bool(view.added) or ROW in str(expression)
    table = view.table if own else view.release.index.table
    if own and ROW not in table.column_names:
        table = table.append_column(ROW, view.column(ROW))
    try:
        values = dataset(table).to_table(columns={"mask": expression}, use_threads=False)["mask"]
    except (pa.ArrowException, TypeError) as error:
        raise ShardfeedError(
            f"Cannot select by {expression}: {str(error).splitlines()[0]}. "
            f"The index has the columns {listed(view.names, 30)}."
        ) from None
    return values if own or view.rows is None else values.take(view.rows)
