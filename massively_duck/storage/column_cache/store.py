"""One database's use of the column cache. Whatever goes wrong with the disk, the only cost is a load."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import duckdb

from massively_duck.devices.cache import write_atomically
from massively_duck.devices.device import Device
from massively_duck.plan.names import TableName
from massively_duck.sources.source import Source, Version
from massively_duck.storage.column import Column
from massively_duck.storage.column_cache.entry import FORMAT, DamagedEntry, Entry
from massively_duck.storage.column_cache.folder import make_room, open_folder, open_private, path_of
from massively_duck.storage.column_cache.reader import EntryReader
from massively_duck.storage.column_cache.writer import EntryWriter

logger = logging.getLogger(__name__)

# Credit is gathered for so many sources, and written when the database closes.
MOST_ACCOUNTS = 1024


class Cached(NamedTuple):
    """What earlier processes left of some columns."""

    nbytes: Mapping[str, int] = {}  # Of those that have an entry.
    credit_ms: Mapping[str, float] = {}  # Of the others: the time that they would have saved.


class ColumnCache:
    """Finds, reads and writes the columns of sources that have a fingerprint. Safe from any thread."""

    def __init__(self, folder: Path, device: Device) -> None:
        self.folder = folder
        self._writer = EntryWriter(device)
        self._keys: dict[TableName, tuple[Version, str]] = {}  # As of each source's last estimate.
        self._earned: dict[str, dict[str, float]] = {}

    @classmethod
    def open(cls, option: Path | bool, device: Device) -> ColumnCache | None:
        """None if the option is off, or its folder cannot be used."""
        folder = open_folder(option)
        if option and folder is None:
            remedy = "Run `chmod go-w` on it, or name another."
            logger.warning(
                "Columns are not cached: %s is not a folder that only you can write. %s", path_of(option), remedy
            )
        return None if folder is None else cls(folder, device)

    def key(self, source: Source, version: Version) -> str | None:
        """Starts the name of each file about these rows. None if they may not be cached."""
        fingerprint = source.fingerprint(version)
        if fingerprint is None:
            return None
        return f"{_digest(fingerprint.source)[:16]}-{_digest(FORMAT, duckdb.__version__, fingerprint)}"

    def look_up(self, source: Source, version: Version, columns: Collection[str]) -> Cached:
        """For estimates: an entry may turn out to be damaged, or be gone by the time that it is read."""
        key = self.key(source, version)
        if key is None:
            self._keys.pop(source.name, None)
            return Cached()
        if len(self._keys) >= MOST_ACCOUNTS:
            self._keys.clear()
        self._keys[source.name] = version, key
        nbytes = {}
        for name in columns:
            with suppress(OSError), open_private(self._path(key, source, name)) as file:
                nbytes[name] = os.fstat(file.fileno()).st_size
        credit_ms = {} if len(nbytes) == len(columns) else self._read_credit(key)
        return Cached(nbytes, {name: credit_ms[name] for name in columns if name in credit_ms and name not in nbytes})

    def read(self, key: str, source: Source, columns: Collection[str], reader: EntryReader) -> dict[str, Column]:
        """Those of the columns that have a sound entry. It closes `reader`."""
        found = {}
        with ExitStack() as files, reader:
            for name in columns:
                path = self._path(key, source, name)
                try:
                    entry = Entry.of(files.enter_context(open_private(path)), path.name)
                    found[name] = reader.column(entry, source.columns[name])
                    with suppress(OSError):
                        os.utime(path)
                except FileNotFoundError:
                    pass
                except OSError as error:
                    logger.info("%s is not used: %s", path, error)
                    if isinstance(error, DamagedEntry):
                        with suppress(OSError):
                            path.unlink()
        return found

    def write_later(self, key: str, source: Source, columns: Mapping[str, Column]) -> None:
        """Also spends the credit that earlier processes left for these columns."""
        self._add_credit(key, {name: -ms for name, ms in self._read_credit(key).items() if name in columns})
        if open_folder(self.folder) is not None:  # It may have been deleted since.
            for name, column in columns.items():
                self._writer.submit(self._path(key, source, name), source.label, column)

    def earn(self, table: TableName, version: Version, column_ms: Mapping[str, float]) -> None:
        """Credits columns that were last looked up at this version with time that they would have saved."""
        known, key = self._keys.get(table, (None, ""))
        if known == version:
            self._add_credit(key, column_ms)

    def settle(self) -> None:
        """Waits until every loaded column has been written."""
        self._writer.join()

    def close(self) -> None:
        """Of two processes that close at one moment, one's credit may be lost."""
        self._writer.close()
        while self._earned:
            key, earned = self._earned.popitem()
            path, credit_ms = self.folder / f"{key}.credit", self._read_credit(key)
            credit_ms.update({name: credit_ms.get(name, 0.0) + ms for name, ms in earned.copy().items()})
            text = json.dumps({name: ms for name, ms in credit_ms.items() if ms > 0}).encode()
            with suppress(OSError):
                if make_room(path, len(text)):
                    write_atomically(path, text)

    def _add_credit(self, key: str, column_ms: Mapping[str, float]) -> None:
        if column_ms and (key in self._earned or len(self._earned) < MOST_ACCOUNTS):
            earned = self._earned.setdefault(key, {})
            for name, ms in column_ms.items():
                earned[name] = earned.get(name, 0.0) + ms

    def _path(self, key: str, source: Source, column: str) -> Path:
        return self.folder / f"{key}-{_digest(column, source.columns.get(column))}.column"

    def _read_credit(self, key: str) -> dict[str, float]:
        try:
            with open_private(self.folder / f"{key}.credit") as file:
                return {name: float(ms) for name, ms in json.load(file).items() if 0 <= ms < math.inf}
        except (OSError, ValueError, TypeError, AttributeError, OverflowError):
            return {}


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
