"""A release whose shards lie in other stores than its index: they were adopted there, or have moved."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import IO, Any

from .joined import SeveralStores
from .store import Address, Store


class RoutedStore(SeveralStores):
    """`routes` has the store for each start of a shard's path. `own` has the release's `tables`, and takes writes."""

    def __init__(self, own: Store, routes: Mapping[str, Store], tables: frozenset[str]) -> None:
        super().__init__([own, *routes.values()])
        self._own, self._tables = self._stores[0], tables
        self._routes = dict(zip(routes, self._stores[1:], strict=True))
        self.remote = any(store.remote for store in routes.values())
        self.serves_ranges = all(store.serves_ranges for store in routes.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return RoutedStore, (self._own, self._routes, self._tables)

    def where(self, name: str = "") -> str:
        store, own = self.locate(name)
        return store.where(own)

    def address(self, name: str = "") -> Address:
        store, own = self.locate(name)
        return store.address(own)

    def list(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return self._own.list(folder)

    def folders(self, folder: str) -> Iterator[str]:
        return self._own.folders(folder)

    def scratch(self) -> AbstractContextManager[IO[bytes]]:
        return self._own.scratch()

    def put(self, name: str, file: IO[bytes], *, replace: bool = True) -> bool:
        return self._own.put(name, file, replace=replace)

    def move(self, names: Mapping[str, str]) -> None:
        self._own.move(names)

    def delete(self, names: Iterable[str]) -> None:
        self._own.delete(names)

    def writing(self) -> AbstractContextManager[None]:
        return self._own.writing()

    def path_to(self, other: Store, name: str) -> str:
        return self._own.path_to(other, name)

    def locate(self, name: str) -> tuple[Store, str]:
        for start, store in self._routes.items() if name and name not in self._tables else ():
            if name.startswith(start):
                return store, name.removeprefix(start)
        return self._own, name
