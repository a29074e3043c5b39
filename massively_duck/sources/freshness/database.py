"""The one owner of what is known about changes to a database."""

from __future__ import annotations

import threading
from collections.abc import Hashable

import duckdb

from massively_duck.plan.decline import NotAccelerated
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.freshness.poller import AttachedDatabase, Poller
from massively_duck.sources.freshness.shared_connection import SharedConnection
from massively_duck.sources.freshness.write_log import WriteLog
from massively_duck.sources.frozen import FrozenFrames
from massively_duck.sources.statement_counter import StatementCounter


class Freshness:
    """Gives the versions under which facts about one database may be cached. Compare them only for equality.

    A version shows our own statements at once, and foreign ones after the next `refresh`. The attributes `counter`,
    `log`, `poller` and `shared` are for the rest of `sources`.
    """

    def __init__(self, root: duckdb.DuckDBPyConnection, *, is_private: bool, is_shared: bool) -> None:
        """`root` is ours alone. It only makes cursors, so it is never busy.

        `is_private` says that no foreign connection can reach the database, and `is_shared` that it was given to
        `load`.
        """
        self.counter = StatementCounter()
        self.log = WriteLog()
        self.frozen = FrozenFrames()
        self.shared = SharedConnection() if is_shared else None
        self.root = CountedConnection(root, self.counter, self.frozen)
        self.poller = Poller(self.root, self.log, self.shared, is_private)

    @property
    def is_private(self) -> bool:
        """Whether every statement goes through this library. Loading an extension may end that."""
        return self.poller.is_private

    @property
    def catalog_version(self) -> Hashable:
        """Changes whenever a statement may bind otherwise, except through a foreign change of settings."""
        return self.log.schema, self.poller.invalidations

    @property
    def settings_version(self) -> Hashable:
        """Changes whenever a setting may have, or an extension may have been loaded."""
        return self.log.schema, self.poller.foreign_activity

    @property
    def schema_version(self) -> Hashable:
        """Changes with each of our own statements that may change the catalog or a setting."""
        return self.log.schema

    @property
    def macros_version(self) -> Hashable | None:
        """Changes whenever the user's macros may have. None while there can be none."""
        changes, poller = self.log.macro_changes, self.poller
        if poller.is_private:
            return (changes, None) if changes else None
        return changes, poller.invalidations

    def refresh(self, *, wait: bool) -> None:
        """Takes in everything committed before this call.

        While another cursor's statement may hide a foreign one, it waits or else raises `NotAccelerated`.
        """
        self.poller.refresh(wait)

    def attached_database(self, name: str) -> AttachedDatabase:
        """Raises `NotAccelerated` unless changes to it can be followed."""
        database = self.poller.attached.get(name)
        if database is None or not database.native:
            raise NotAccelerated("source", f"{name} is not an attached DuckDB database that every connection can see.")
        return database

    def open_cursor(self) -> CountedConnection:
        """A new connection, which sees committed data under the default settings."""
        return self.root.cursor()

    def after_fork(self) -> None:
        """Replaces the locks, which a thread of the parent may have held."""
        self.log.lock = threading.RLock()
        self.counter.after_fork()
