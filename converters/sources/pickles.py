"""Reading pickles without running them.

This is no `Unpickler`: that calls real constructors with the file's arguments, and can be made to exhaust memory or
the C stack. Here the standard library only splits the bytes into instructions, and a short list of them builds plain
values. Of the names that a pickle may refer to, those in `_CALLS` are imitated, and all others refused.
"""

import pickletools
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed.shards.errors import DataError

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT", "UNICODE", "BINUNICODE"}
_LITERALS |= {"SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
_PYTHON_2_STRINGS = {"STRING", "BINSTRING", "SHORT_BINSTRING"}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}

# (bytes, int) as Python 3 writes it: what comes before the bytes, and what after.
_PAIR_START = re.compile(rb"\x80[\3-\5](?:\x95.{8})?B(.{4})", re.DOTALL)
_PAIR_END = re.compile(rb"(?:\x95.{8})?(?:\x94|q\x00)(?:K(.)|M(..)|J(.{4}))\x86(?:\x94|q\x01)\.", re.DOTALL)


@dataclass
class _Pending:
    """A NumPy array or dtype. Pickle makes these empty, and fills them with a later instruction."""

    value: Any


def load(data: bytes, max_nesting: int) -> Any:
    """Numbers, text, bytes, lists (also for tuples), dicts and numeric NumPy arrays. Anything else is a `DataError`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd escapes in text
            return _finished(_run(data), max_nesting, {})
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise DataError(f"the pickle is cut or corrupt ({str(error)[:80]})") from None


def plain_pair(data: bytes | memoryview) -> tuple[slice, int] | None:
    """Where the bytes lie, and the number, if `data` is the pickle of such a pair. `load` takes ten times as long."""
    start = _PAIR_START.match(data)
    if start and (end := _PAIR_END.fullmatch(data, start.end() + int.from_bytes(start[1], "little"))):
        number = int.from_bytes(end[1] or end[2] or end[3], "little", signed=bool(end[3]))
        return slice(start.end(), end.start()), number
    return None


def _run(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop(count: int | None = None) -> list[Any]:
        """So many values, or all since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        if start < 0:
            raise ValueError("an instruction lacks its arguments")
        values, stack[start:] = stack[start:], []
        return values

    argument: Any
    for instruction, argument, _ in pickletools.genops(data):
        name = instruction.name
        if name in _LITERALS:
            stack.append(bytes(argument) if name == "BYTEARRAY8" else argument)
        elif name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in _TUPLES or name in ("TUPLE", "LIST", "EMPTY_LIST"):
            stack.append(pop(0 if name == "EMPTY_LIST" else _TUPLES.get(name)))
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name in _PYTHON_2_STRINGS:
            stack.append(argument.encode("latin-1"))
        elif name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(memo[argument])
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("APPEND", "APPENDS"):
            items = pop(1 if name == "APPEND" else None)
            list.extend(stack[-1], items)
        elif name in ("EMPTY_DICT", "DICT", "SETITEM", "SETITEMS"):
            items = pop({"EMPTY_DICT": 0, "SETITEM": 2}.get(name))
            stack += [{}] if name.endswith("DICT") else []
            dict.update(stack[-1], zip(items[::2], items[1::2], strict=True))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_imitation(*(argument.split(" ") if name == "GLOBAL" else pop(2))))
        elif name == "REDUCE":
            call, arguments = pop(2)
            stack.append(call(*list.copy(arguments)))  # only an imitation can be callable
        elif name == "BUILD":
            _fill(stack[-2], stack.pop())
        elif name not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
            raise DataError(f"the pickle holds more than plain values (the instruction {name})")
    return stack[-1]


def _imitation(module: str, name: str) -> Callable[..., Any]:
    full = f"{str.replace(module, '._core', '.core')}.{str.strip(name)}"
    if full not in _CALLS:
        raise DataError(f"the pickle refers to {full[:80]!r}, and shardfeed runs no code from data")
    return _CALLS[full]


def _bytearray(content: bytes | str = b"", *_: object) -> bytes:
    return content if isinstance(content, bytes) else str.encode(content, "latin-1")


def _dtype(code: str | bytes, *_: object) -> _Pending:
    code = code.decode() if isinstance(code, bytes) else code
    if code not in ("b1", "f2", "f4", "f8", *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8))):
        raise DataError("the pickle holds a NumPy array of other things than numbers")
    return _Pending(np.dtype(code))


def _array(data: bytes, dtype: _Pending, shape: list[int], order: Any = "C") -> Any:
    if not isinstance(data, bytes) or not isinstance(dtype.value, np.dtype):
        raise ValueError("an array lacks its bytes or type")
    return np.frombuffer(data, dtype.value).reshape(shape, order="F" if order in ("F", True) else "C")


def _fill(pending: _Pending, state: list[Any]) -> None:
    if isinstance(pending.value, np.dtype):
        pending.value = pending.value.newbyteorder(">" if state[1] in (">", b">") else "<")
    else:
        shape, dtype, fortran, data = state[-4:]
        pending.value = _array(data, dtype, shape, fortran)


def _finished(value: Any, depth: int, done: dict[int, Any]) -> Any:
    """`done` keeps a value that is referred to many times from being gone through as often."""
    if isinstance(value, _Pending):
        return value.value
    if not isinstance(value, list | dict):
        return value
    if depth == 0:
        raise DataError("the pickle is nested too deeply; raise --max-nesting to keep it")
    if id(value) not in done:
        items = [_finished(item, depth - 1, done) for item in (value.values() if isinstance(value, dict) else value)]
        done[id(value)] = dict(zip(value, items, strict=True)) if isinstance(value, dict) else items
    return done[id(value)]


_CALLS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # how protocol 2 writes bytes
    "__builtin__.bytes": lambda: b"",
    "builtins.bytes": lambda: b"",
    "__builtin__.bytearray": _bytearray,
    "builtins.bytearray": _bytearray,
    "numpy.dtype": _dtype,
    "numpy.ndarray": lambda: None,
    "numpy.core.multiarray._reconstruct": lambda *_: _Pending(None),
    "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype, []).item(),
    "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order, *_: _array(data, dtype, shape, order),
}
