"""The form in which the trainer gets a batch: whole, or the entries that `outputs=` names."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardfeed.pipelines.batch import Batch
from shardfeed.shards.errors import ShardfeedError, listed, quoted

Outputs = str | Sequence[str] | Mapping[str, str] | None


def checked_outputs(outputs: Outputs) -> Outputs:
    names = outputs.values() if isinstance(outputs, Mapping) else [outputs] if isinstance(outputs, str) else outputs
    if outputs is not None and not (
        isinstance(outputs, Sequence | Mapping) and names and all(isinstance(n, str) for n in names)
    ):
        raise ShardfeedError(
            f'outputs must name entries of the batch, as ("image", "label") does, not {quoted(outputs)}.'
        )
    return outputs


def as_outputs(batch: Batch, outputs: Outputs) -> Any:
    try:
        if outputs is None:
            return batch.remembered()
        if isinstance(outputs, str):
            return batch[outputs]
        if not isinstance(outputs, Mapping):
            return tuple([batch[name] for name in outputs])
        renamed = batch.with_entries({new: batch[name] for new, name in outputs.items()})
    except KeyError as error:
        raise ShardfeedError(
            f"outputs names {error}, but the batch has {listed(batch, 30)}. Name a column in columns= too."
        ) from None
    renamed.kinds = {new: batch.kinds[name] for new, name in outputs.items() if name in batch.kinds}
    return renamed.remembered()
