"""A database's table providers, kept for as long as they are of use and no longer."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Hashable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, TypeVar

import duckdb

from massively_duck.plan.names import TableName
from massively_duck.session.standby import Standby
from massively_duck.sources.freshness.tracker import Tracker
from massively_duck.sources.providers.provider import ProviderContext, TableProvider

if TYPE_CHECKING:
    from massively_duck.sources.providers.table import Table
    from massively_duck.storage.residency import Residency

AnyProvider = TypeVar("AnyProvider", bound=TableProvider)

# So many of those last used are kept though nothing refers to them, since their credit towards a load goes with them.
MOST_RECENT = 256
# Tiny sources never fill the memory budget, and each takes kilobytes of the host's that it does not count.
MOST_LOADED = 4096
# The loaded providers are reviewed after so many new ones, or as many as were left, so each pays for about two checks.
REVIEW_AFTER = 64


class ProviderRegistry:
    """Finds providers by key, and frees the resident columns of those that are gone.

    A provider lives while it is loaded, was used recently, or is read by a cached plan.
    """

    def __init__(self, context: ProviderContext, standby: Standby) -> None:
        self.lock = threading.RLock()
        self.context = context
        # Names of frames and numbers of sessions that are gone. A finaliser may run anywhere, so it only adds here.
        self.abandoned: deque[TableName | int] = deque()
        self._standby = standby
        self._loaded = context.loaded
        self._by_key: weakref.WeakValueDictionary[Hashable, TableProvider] = weakref.WeakValueDictionary()
        self._recent: dict[TableName, TableProvider] = {}
        self._missing: set[TableName] = set()  # Pinned, and not found at the last review.
        self._until_review = REVIEW_AFTER
        self._most_rows = (-1, 0)  # With the residency's generation.

    def get(self, key: Hashable) -> TableProvider | None:
        return self._by_key.get(key)

    def add(self, key: Hashable, provider: AnyProvider) -> AnyProvider:
        with self.lock:
            self._by_key[key] = provider
            self._until_review -= 1
        return provider

    def use(self, provider: TableProvider, session: int, tracker: Tracker) -> None:
        """Notes a use by the session of this number. Call on its thread, holding no lock: a review may be due."""
        with self.lock:
            self._recent.pop(provider.name, None)
            self._recent[provider.name] = provider
            if len(self._recent) > MOST_RECENT:
                del self._recent[next(iter(self._recent))]
            if self._until_review > 0:
                return
            self._until_review = REVIEW_AFTER
        if self._loaded:
            self._review(session, tracker)

    def known(self) -> list[TableProvider]:
        with self.lock:
            return list({**self._recent, **self._loaded}.values())

    def most_resident_rows(self) -> int:
        """The most resident rows of any one source."""
        if self._loaded and self._most_rows[0] != (generation := self._residency.generation):
            held = (self._residency.peek(provider.name) for provider in self._all_loaded())
            self._most_rows = generation, max((table.rows for table in held if table), default=0)
        return self._most_rows[1] if self._loaded else 0

    def sweep(self) -> None:
        """Frees what has been abandoned."""
        with suppress(IndexError):
            while True:
                self._forget(self.abandoned.popleft())

    def free_detached(self) -> None:
        """Frees the tables of databases that are no longer attached, pins included."""
        if self._loaded:
            with suppress(duckdb.Error):
                self.context.freshness.refresh(wait=False)
        for provider in self._loaded_tables():
            if not provider.is_attached:
                self._forget(provider.name)

    def free_rewritten(self) -> None:
        """Frees at once the columns that writes have made useless. Pins stay."""
        for provider in self._loaded_tables():
            if provider.has_dead_copies():
                self._residency.drop(provider.name)
                if self._standby.cluster is not None:
                    self._standby.cluster.tables.drop(provider.name)
                self._release_if_unused(provider)

    def clear(self) -> None:
        with self.lock:
            for providers in (self._by_key, self._recent, self._loaded):
                providers.clear()

    @property
    def _residency(self) -> Residency:
        assert self._standby.router is not None  # Something has been loaded.
        return self._standby.router.engine.residency

    def _all_loaded(self) -> list[TableProvider]:
        return list(self._loaded.values())

    def _loaded_tables(self) -> list[Table]:
        if not self._loaded:
            return []
        from massively_duck.sources.providers.table import Table  # It imports PyArrow.

        return [provider for provider in self._all_loaded() if isinstance(provider, Table)]

    def _forget(self, gone: TableName | int) -> None:
        """Frees the provider of this name, or those of the session of this number, pins included."""
        if isinstance(gone, int):
            for provider in self._all_loaded():
                if provider.owner == gone:
                    self._forget(provider.name)
        else:
            with self.lock:
                was_loaded = self._loaded.pop(gone, None) is not None
            if was_loaded:
                self._residency.unpin(gone)
            if self._standby.cluster is not None:
                self._standby.cluster.tables.forget(gone)

    def _is_pinned(self, name: TableName) -> bool:
        cluster = self._standby.cluster
        return self._residency.pinned(name) is not None or (cluster is not None and name in cluster.tables.pins)

    def _release_if_unused(self, provider: TableProvider) -> None:
        # Taken out before the check, so that a load that starts after the check puts it back.
        with self.lock:
            current = self._loaded.pop(provider.name, None)
            is_remote = self._standby.cluster is not None and self._standby.cluster.tables.knows(provider.name)
            if current is not None and (is_remote or self._residency.knows(provider.name)):
                self._loaded.setdefault(provider.name, current)

    def _review(self, session: int, tracker: Tracker) -> None:
        """Frees what was dropped or deleted. A pin outlasts one review, since its source may be about to come back."""
        missing = set()
        with closing(self.context.freshness.open_cursor()) as committed:
            for provider in self._all_loaded():
                self._release_if_unused(provider)
                if provider.owner not in (None, session) or (provider.owner and not tracker.is_in_autocommit):
                    continue
                if provider.name in self._loaded and not provider.exists(
                    tracker.connection if provider.owner else committed
                ):
                    if not self._is_pinned(provider.name) or provider.name in self._missing:
                        self._forget(provider.name)
                    else:
                        missing.add(provider.name)
        unpinned = [provider for provider in self._all_loaded() if not self._is_pinned(provider.name)]
        for provider in unpinned[:-MOST_LOADED]:
            self._forget(provider.name)
        self._missing, self._until_review = missing, max(REVIEW_AFTER, len(self._loaded) - len(missing))
