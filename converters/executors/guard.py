"""Decoding in a helper process, where a decoder that crashes ends only the helper, and costs only its sample.

That copies each file, so it is done only where a crash would cost more: for rare formats in the command's own process,
and for all files of a shard that has ended a worker.
"""

import pickle
from collections.abc import Callable
from contextvars import ContextVar
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

from shardfeed.shards.codecs import image_info
from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.system.children import Child, Failure

T = TypeVar("T")

_GUARD: ContextVar["Guard | None"] = ContextVar("guard", default=None)


class Guard:
    """A helper process for decoding, which starts when it is first needed."""

    def __init__(self, all_files: bool) -> None:
        self.all_files = all_files
        self._helper: Child | None = None

    def run(self, job: Callable[[], T]) -> T:
        token = _GUARD.set(self)
        try:
            return job()
        finally:
            _GUARD.reset(token)

    def call(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Return what the function gives in the helper.

        A helper's memory may have been spoilt by an earlier file, so a crash counts only if a new one has it too.
        """
        for _ in range(2):
            helper = self._helper = self._helper or Child(serve)
            helper.send((function, arguments))
            try:
                answer = helper.connection.recv()
            except (EOFError, OSError):
                self._helper, fate = None, helper.fate()
                continue
            if isinstance(answer, Failure):
                raise answer.rebuilt()
            return cast(T, answer)
        if helper.has_crashed():
            raise DataError(f"it crashes the decoder, which {fate}")
        raise ShardfeedError(
            f"A process that decodes images {fate}. If memory ran out, lower --workers or --max-pixels."
        )

    def close(self) -> None:
        if self._helper:
            self._helper.close()


def decoded_by(function: Callable[..., T], data: bytes, *arguments: Any) -> T:
    """Return `function(data, *arguments)`, which decodes that image file. A guarded crash is a `DataError`."""
    guard = _GUARD.get()
    if guard is None or (not guard.all_files and image_info.is_common(data)):
        return function(data, *arguments)
    return guard.call(function, (data, *arguments))


def serve(connection: Connection) -> None:
    while True:
        message = connection.recv_bytes()
        try:
            function, arguments = pickle.loads(message)
            answer = function(*arguments)
        except Exception as error:
            answer = Failure.of(error)
        connection.send(answer)
