"""The life of a worker process."""

import pickle
import queue
import sys
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.system.children import Failure, listen

from .runner import Runner
from .shared_memory import Slot


class Orders(NamedTuple):
    """How to do the tasks that follow."""

    runner: bytes  # pickled apart, so that a stage that cannot be loaded fails a task, and not the worker
    slots: list[int]  # their file descriptors


def serve(connection: Connection) -> None:
    """Receive orders, and answer each (pickled task, slot) with a parcel or a failure, in order."""
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    listen(connection, inbox)
    slots: list[Slot] = []
    while True:
        message = pickle.loads(inbox.get())
        if isinstance(message, Orders):
            pickled, runner, slots = message.runner, None, slots or list(map(Slot, message.slots))
            continue
        task, slot = pickle.loads(message[0]), message[1]
        try:
            runner = runner or _load(pickled)
            answer: object = tuple(slots[slot].pack(partial(runner.run, task)))
        except Exception as error:
            answer = Failure.of(error)
        sys.stdout.flush()  # what a stage printed would be lost when we are killed
        connection.send(answer)


def _load(pickled: bytes) -> Runner:
    try:
        runner: Runner = pickle.loads(pickled)
    except Exception as error:
        raise ShardfeedError(
            f"A worker cannot load the stages ({type(error).__name__}: {error}). "
            "Define them in the main script or in a module that can be imported, or pass workers=0."
        ) from error
    return runner
