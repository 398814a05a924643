"""Using a bucket in a forked process, such as a worker of the user's own DataLoader.

Once obstore has run in a process, it hangs or crashes in that process's forks, whose copy of its thread pool has no
threads. Such a fork therefore sends its requests to a helper process that starts fresh.
"""

import functools
import inspect
import os
import pickle
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

from shardfeed.shards.system.children import Child, Failure

from .retry import StorageError

Method = TypeVar("Method", bound=Callable[..., Any])

_user: int | None = None  # the process in which obstore first ran
_helpers: dict[tuple[int, int], Child] = {}  # by process and thread


def note_use() -> None:
    global _user
    _user = _user or os.getpid()
    if _user != os.getpid():
        raise StorageError("A forked process cannot write to a bucket once its parent has used one. Use spawn.")


def safe(method: Method) -> Method:
    """Run a store's reading method in the helper, if this process needs one."""

    @functools.wraps(method)
    def call(store: Any, *arguments: Any) -> Any:
        if _user in (None, os.getpid()):
            return method(store, *arguments)
        caller = os.getpid(), threading.get_ident()
        helper = _helpers.pop(caller, None) or Child(serve)
        helper.send((pickle.dumps(store), method.__name__, arguments))
        try:
            answer = helper.connection.recv()
        except (EOFError, OSError):
            raise StorageError(f"The process that reads {store.where()} {helper.fate()}. Try again.") from None
        _helpers[caller] = helper  # only now: after an interruption, its answer would belong to the wrong request
        if isinstance(answer, Failure):
            raise answer.rebuilt()
        return iter(answer) if inspect.isgeneratorfunction(method) else answer

    return cast(Method, call)


def serve(connection: Connection) -> None:
    open_store = functools.cache(pickle.loads)  # so that connections are kept
    while True:
        store, method, arguments = connection.recv()
        try:
            answer = getattr(open_store(store), method)(*arguments)
            connection.send(list(answer) if inspect.isgenerator(answer) else answer)
        except Exception as error:
            connection.send(Failure.of(error))
