"""The life of a worker process."""

import pickle
import queue
import sys
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.system.children import Failure, listen

from .runner import Runner
from .shared_memory import Slot


def serve(connection: Connection) -> None:
    """Receive the runner and the slots, then answer each (task, slot) with a parcel or a failure, in order."""
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    listen(connection, inbox)
    pickled, descriptors = pickle.loads(inbox.get())
    slots = [Slot(descriptor) for descriptor in descriptors]
    runner = None
    while True:
        task, slot = pickle.loads(inbox.get())
        try:
            runner = runner or _load(pickled)
            answer: object = slots[slot].pack(partial(runner.run, task))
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
