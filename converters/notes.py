"""Warnings about single samples. They arise in many workers, and the user gets the first of each topic, once."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Notes = dict[str, str]  # messages by topic

_NOTES: ContextVar[Notes] = ContextVar("notes")


def note(topic: str, message: str) -> None:
    _NOTES.get({}).setdefault(topic, message)


@contextmanager
def taking_notes() -> Iterator[Notes]:
    notes: Notes = {}
    token = _NOTES.set(notes)
    try:
        yield notes
    finally:
        _NOTES.reset(token)


def warn_of(each_shards_notes: Iterable[Notes]) -> None:
    firsts: Notes = {}
    for notes in each_shards_notes:
        firsts = notes | firsts
    for message in firsts.values():
        logging.getLogger("shardfeed").warning(message)
