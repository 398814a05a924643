"""Copying the next batch to the device while the trainer works on this one."""

from collections.abc import Iterator

from shardfeed.pipelines.batch import Batch
from shardfeed.pipelines.transfer.uploader import Upload, Uploader


def prefetched(batches: Iterator[Batch], uploader: Uploader) -> Iterator[Batch]:
    """An error is held back until its turn, since the batch in hand is still good."""

    def delivered(batch: Batch, upload: Upload) -> Batch:
        return batch.with_tensors(uploader.finish(upload))

    ahead: list[tuple[Batch, Upload]] = []
    try:
        while True:
            try:
                batch = next(batches)
                ahead.append((batch, uploader.start(batch.tensors())))
            except Exception as error:  # also the end
                if ahead:
                    yield delivered(*ahead.pop())
                if isinstance(error, StopIteration):
                    return
                raise
            if len(ahead) > 1:
                yield delivered(*ahead.pop(0))
    finally:
        uploader.drain()
