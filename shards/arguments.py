"""Arguments as configuration libraries give them. Hydra's, for one, are neither lists nor dicts."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


def takes_any_collection(function: _F) -> _F:
    """Have a function, or a class's `__init__`, get every sequence as a list or tuple, and every mapping as a dict."""
    if isinstance(function, type):
        function.__init__ = takes_any_collection(function.__init__)  # type: ignore[misc]
        return function

    @wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return function(*map(plain, arguments), **{name: plain(value) for name, value in options.items()})

    return wrapped  # type: ignore[return-value]


def plain(value: Any) -> Any:
    """Python's own collections stay the same objects, and so does whatever can be called."""
    if callable(value) or isinstance(value, str | bytes | bytearray | range | list | tuple | dict):
        return value
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    return list(map(plain, value)) if isinstance(value, Sequence) else value
