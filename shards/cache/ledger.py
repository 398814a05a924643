"""The cache's bookkeeping, shared by all processes that use the folder: what is there, and who still needs it.

Room is taken in the ledger before a file is written, so the folder never outgrows its size. Each process holds a lock
on a file of its own, by which the others see when it has died and clear up after it. The ledger can always be made
again from the files, and the first process to arrive does so.
"""

import fcntl
import os
import re
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .unit_list import Entry

_SCHEMA = """
CREATE TABLE entries (name TEXT PRIMARY KEY, size INTEGER, worth REAL, writer TEXT) WITHOUT ROWID;
CREATE INDEX by_worth ON entries (worth);
CREATE TABLE pins (name TEXT, owner TEXT, PRIMARY KEY (name, owner)) WITHOUT ROWID;
CREATE TABLE windows (owner TEXT, stream TEXT, size INTEGER);
CREATE TABLE owners (name TEXT);
CREATE TABLE total (size INTEGER);
INSERT INTO total VALUES (0);
CREATE TRIGGER added AFTER INSERT ON entries BEGIN UPDATE total SET size = size + new.size; END;
CREATE TRIGGER removed AFTER DELETE ON entries BEGIN UPDATE total SET size = size - old.size; END;
"""
_ENTRY = re.compile("[0-9a-f]{32}")

# The ledger's own files count towards the cache's size too.
LEDGER_BYTES = 64 << 10
BYTES_AN_ENTRY = 512


class Ledger:
    def __init__(self, folder: Path, size: int) -> None:
        self._folder, self._room, self._owner = folder, size - LEDGER_BYTES, uuid.uuid4().hex[:12]
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "arrival", "a") as arrival:
            fcntl.flock(arrival, fcntl.LOCK_EX)
            alone = not any(map(_is_locked, folder.glob("*.owner")))
            self._alive = os.open(folder / f"{self._owner}.owner", os.O_CREAT | os.O_WRONLY, 0o666)
            fcntl.flock(self._alive, fcntl.LOCK_EX)
            if alone:
                self._forget_all_but_entries()
            (folder / "ledger").touch(0o666)  # SQLite itself would never let the group write, whatever the umask
            self._database = sqlite3.connect(folder / "ledger", timeout=30, isolation_level=None)
            self._database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE")
            if alone:
                self._rebuild()
        with self._transaction():
            self._database.execute("INSERT INTO owners VALUES (?)", (self._owner,))
            self._clear_up_after_the_dead()
            self._make_room(0)

    def admit(self, entries: Sequence[Entry]) -> list[Entry] | None:
        """Pin the entries. Returns those that the caller must now write, or None if they do not fit."""
        with self._transaction():
            entries = list({entry.name: entry for entry in entries}.values())  # shards may be alike
            absent = [entry for entry in entries if not self._has(entry)]
            needed = sum(entry.size + BYTES_AN_ENTRY for entry in absent)
            self._pin(entry.name for entry in entries)
            fits = not absent or self._make_room(needed)
            if not fits and not (self._clear_up_after_the_dead() and self._make_room(needed)):
                self._unpin(entry.name for entry in entries)
                return None
            rows = [(entry.name, entry.size + BYTES_AN_ENTRY, time.time(), self._owner) for entry in absent]
            self._database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)
        return absent

    def write(self, entry: Entry, content: bytes) -> None:
        """Write an admitted entry's file. Unlike the other methods, any thread may call this."""
        partial = self._folder / f"{entry.name}.{self._owner}.part"
        try:
            partial.write_bytes(content)
            partial.replace(self._folder / entry.name)
        finally:
            partial.unlink(missing_ok=True)

    def settle(self, entries: Sequence[Entry], written: bool) -> None:
        with self._transaction():
            if written:
                self._database.executemany("UPDATE entries SET writer = NULL WHERE name = ?", [e[:1] for e in entries])
            else:
                self._remove(entry.name for entry in entries)

    def being_written(self, entries: Sequence[Entry]) -> bool:
        """Whether a living process is at work on one of them."""
        query = "SELECT writer FROM entries WHERE name = ? AND writer IS NOT NULL"
        writers = [writer for entry in entries for (writer,) in self._database.execute(query, entry[:1])]
        return any(_is_locked(self._folder / f"{writer}.owner") for writer in writers)

    def release(self, entries: Iterable[Entry]) -> None:
        names = [entry.name for entry in entries]
        with self._transaction():
            self._unpin(names)
            self._database.executemany("UPDATE entries SET worth = ? WHERE name = ?", [(time.time(), n) for n in names])

    def expect(self, names: Sequence[str], pin: bool) -> None:
        """These will be needed, in this order: pin those present, or evict them last, the latest needed first."""
        with self._transaction():
            far = time.time() + 3600
            rows = [(far - number / len(names), name) for number, name in enumerate(names)]
            self._database.executemany("UPDATE entries SET worth = ? WHERE name = ?", rows)
            if pin:
                query = "INSERT OR IGNORE INTO pins SELECT name, ? FROM entries WHERE name = ?"
                self._database.executemany(query, [(self._owner, name) for name in names])

    def begin(self, windows: dict[str, int]) -> int:
        """Drop our pins, and note the bytes that each of our streams keeps. Returns those of all streams here."""
        with self._transaction():
            self._clear_up_after_the_dead()
            self._forget(self._owner)
            rows = [(self._owner, stream, size) for stream, size in windows.items()]
            self._database.executemany("INSERT INTO windows VALUES (?, ?, ?)", rows)
            return sum(size for (size,) in self._database.execute("SELECT max(size) FROM windows GROUP BY stream"))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    def _has(self, entry: Entry) -> bool:
        row = self._database.execute("SELECT writer FROM entries WHERE name = ?", entry[:1]).fetchone()
        if row and row[0]:
            if _is_locked(self._folder / f"{row[0]}.owner"):
                return True
            self._clear_up_after_the_dead()
        elif row:
            with suppress(FileNotFoundError):
                if (self._folder / entry.name).stat().st_size == entry.size:
                    return True
        self._remove([entry.name])
        return False

    def _make_room(self, needed: int) -> bool:
        excess = self._database.execute("SELECT size FROM total").fetchone()[0] + needed - self._room
        victims: list[str] = []
        query = (
            "SELECT name, size FROM entries WHERE writer IS NULL AND name NOT IN (SELECT name FROM pins) ORDER BY worth"
        )
        candidates = self._database.execute(query) if excess > 0 else iter(())
        while excess > 0 and (victim := next(candidates, None)):
            victims.append(victim[0])
            excess -= victim[1]
        del candidates
        if excess <= 0:
            self._remove(victims)
        return bool(excess <= 0)

    def _pin(self, names: Iterable[str]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO pins VALUES (?, ?)", [(name, self._owner) for name in names])

    def _unpin(self, names: Iterable[str]) -> None:
        self._database.executemany("DELETE FROM pins WHERE name = ? AND owner = ?", [(n, self._owner) for n in names])

    def _remove(self, names: Iterable[str]) -> None:
        for name in filter(_ENTRY.fullmatch, names):
            (self._folder / name).unlink(missing_ok=True)
            self._database.execute("DELETE FROM entries WHERE name = ?", (name,))

    def _forget(self, owner: str) -> None:
        self._database.execute("DELETE FROM pins WHERE owner = ?", (owner,))
        self._database.execute("DELETE FROM windows WHERE owner = ?", (owner,))

    def _clear_up_after_the_dead(self) -> bool:
        owners = [owner for (owner,) in self._database.execute("SELECT name FROM owners")]
        dead = [owner for owner in owners if not _is_locked(self._folder / f"{owner}.owner")]
        for owner in dead:
            unfinished = [n for (n,) in self._database.execute("SELECT name FROM entries WHERE writer = ?", (owner,))]
            for name in (*(f"{name}.{owner}.part" for name in unfinished), f"{owner}.owner"):
                (self._folder / Path(name).name).unlink(missing_ok=True)
            self._remove(unfinished)
            self._forget(owner)
            self._database.execute("DELETE FROM owners WHERE name = ?", (owner,))
        return bool(dead)

    def _forget_all_but_entries(self) -> None:
        for path in self._folder.iterdir():
            if path.name.startswith("ledger") or (path.suffix in (".part", ".owner") and path.stem != self._owner):
                path.unlink()

    def _rebuild(self) -> None:
        self._database.executescript(_SCHEMA)
        with self._transaction():
            files = [(file.name, file.stat()) for file in os.scandir(self._folder) if _ENTRY.fullmatch(file.name)]
            rows = [(name, stat.st_size + BYTES_AN_ENTRY, stat.st_mtime) for name, stat in files]
            self._database.executemany("INSERT INTO entries VALUES (?, ?, ?, NULL)", rows)


def _is_locked(path: Path) -> bool:
    try:
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
