"""Helper processes: started fresh, spoken to over a socket, and gone when their parent is.

They are never forked, which obstore and CUDA do not survive. Unlike multiprocessing's spawn, they do not import the
user's script, so it needs no `__main__` guard, and unlike a process pool they need no thread in the parent.
"""

import importlib
import json
import os
import pickle
import socket
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from .errors import ShardfeedError
from .processes import WORKER_ENVIRONMENT, exit_with

_BOOTSTRAP = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import run; run(*sys.argv[2:])"


class Child:
    """Runs `serve(connection)` in a new process, which inherits the file descriptors in `shared`."""

    def __init__(self, serve: Callable[[Connection], None], shared: Sequence[int] = ()) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)  # whatever the user gave socket.setdefaulttimeout
            theirs.setblocking(True)
            arguments = [json.dumps([str(entry) for entry in sys.path]), serve.__module__, serve.__name__]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, *arguments, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *shared],
                env=os.environ | WORKER_ENVIRONMENT,
                process_group=0,  # Ctrl-C is for the parent, which then ends its children
            )
            self.connection = Connection(ours.detach())
        self.close = weakref.finalize(self, _end, self._process, self.connection, os.getpid())

    def send(self, message: object) -> None:
        """Never raises for a dead child: receiving from it does."""
        with suppress(OSError):
            self.connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def fate(self) -> str:
        """How the child ended, once its connection has."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.close()
        code = self._process.returncode
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"


@dataclass(frozen=True)
class Failure:
    """An exception on its way to the parent, with its cause and its traceback."""

    error: bytes | None
    cause: bytes | None
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        text = "".join(traceback.format_exception(error.__cause__ or error))
        return cls(_pickled(error), _pickled(error.__cause__), text)

    def rebuilt(self) -> BaseException:
        error = _unpickled(self.error) or ShardfeedError("A worker process failed.")
        error.__cause__ = _unpickled(self.cause)
        if self.cause or not self.error or not isinstance(error, ShardfeedError):
            (error.__cause__ or error).add_note(f"\nIn the worker process:\n{self.text}")
        return error


def run(module: str, function: str, descriptor: str, parent: str) -> None:
    exit_with(int(parent))
    with suppress(EOFError, ConnectionError):  # the parent is done with us
        getattr(importlib.import_module(module), function)(Connection(int(descriptor)))
    sys.stdout.flush()
    os._exit(0)


def _end(process: subprocess.Popen[bytes], connection: Connection, owner: int) -> None:
    if os.getpid() == owner:  # a fork of the owner must leave them alone
        process.kill()
        process.wait()
    connection.close()


def _pickled(error: BaseException | None) -> bytes | None:
    import cloudpickle

    try:
        return None if error is None else bytes(cloudpickle.dumps(error))
    except Exception:
        return b"?"


def _unpickled(data: bytes | None) -> BaseException | None:
    try:
        error: BaseException | None = pickle.loads(data) if data else None
    except Exception:  # many exceptions cannot be rebuilt from their arguments; the traceback still tells all
        return None
    return error
