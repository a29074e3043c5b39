"""How much of the host may be used. DuckDB knows: it honours containers' and schedulers' limits, and its user's."""

from __future__ import annotations

import functools
from contextlib import closing
from dataclasses import dataclass

import duckdb

from massively_duck import original

SETTINGS = "SELECT system.main.current_setting('memory_limit'), system.main.current_setting('threads')"
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")


@dataclass(slots=True)
class HostLimits:
    """One database's `memory_limit` and `threads` settings. They may change, so read a limit where it is used."""

    memory_limit: int = 2**62
    threads: int = 2**31

    @classmethod
    def of(cls, connection: duckdb.DuckDBPyConnection) -> HostLimits:
        with closing(connection.cursor()) as cursor:
            return cls().follow(*cursor.execute(SETTINGS).fetchall()[0])

    def follow(self, memory_limit: str, threads: int | str) -> HostLimits:
        """Takes the settings as DuckDB prints them."""
        amount, unit = memory_limit.split()
        self.memory_limit, self.threads = int(float(amount) * 1024 ** _UNITS.index(unit)), int(threads)
        return self

    @property
    def memory(self) -> int:
        """Bytes. A setting may be unlimited, or above what the host has."""
        return min(self.memory_limit, _detected().memory_limit)

    @property
    def cores(self) -> int:
        return min(self.threads, core_count())


def core_count() -> int:
    """The cores of the whole process."""
    return _detected().threads


def untouched_database() -> duckdb.DuckDBPyConnection:
    """A database that holds only what DuckDB comes with, and has no threads. Use cursors of it."""
    return _untouched()[0]


def _detected() -> HostLimits:
    return _untouched()[1]


@functools.cache
def _untouched() -> tuple[duckdb.DuckDBPyConnection, HostLimits]:
    """With DuckDB's default limits. Opening a database takes milliseconds, which connecting should not wait for."""
    connection = original.connect(config={"autoload_known_extensions": False})
    defaults = HostLimits.of(connection)
    connection.execute("SET threads = 1").fetchall()
    return connection, defaults
