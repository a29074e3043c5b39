"""Detects what foreign connections may have done to a database, by polling DuckDB and the database's files.

| The database | Unchanged if |
|---|---|
| private: in memory, unnamed, opened by us | always, since nobody else can reach it |
| attached read-only | always |
| the file that was opened | it and its write-ahead log have the same size and times |
| any | no foreign statement has started since a moment when no foreign connection existed |
| any not given to `load` | no foreign connection has been opened since such a moment |

Where none of these holds the attached database is *invalidated*, and its tables need a checksum or a reload.

A *poll* lists the connections and the attached databases, and takes about a millisecond. So most queries only check
that it has been *quiet* since the last poll: that DuckDB's statement counter has moved by our own statements alone.
That cannot be told while others of ours run. A new cursor's id then shows whether anyone else has taken one, which
needs no lock and waits for nothing. A checkpoint takes an id too, and only the statement counter can acquit it.
"""

from __future__ import annotations

import os
import threading
import time
from contextlib import closing
from dataclasses import dataclass

import duckdb

from massively_duck.plan.decline import NotAccelerated
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.file_stamp import FileStamp, file_stamp, has_change_times, wal_stamp
from massively_duck.sources.freshness.shared_connection import SharedConnection
from massively_duck.sources.freshness.write_log import WriteLog
from massively_duck.sources.source import TEMPORARY

# File times advance in kernel ticks of up to 10 ms, and a commit becomes visible a little after its log is written.
SETTLED_NS = 50_000_000

# How long a poll holds back our other statements: enough for those that only return a result.
QUIESCE_S = 0.002
# How long a query that asked for its route waits for our other statements, before it turns to checksums and reloads.
LONGEST_WAIT_S = 1.0
# Queries that were refused for that long keep DuckDB busy themselves, so one then holds them back for up to this long.
DRAIN_S = 0.1

# Prepared, it takes half the time. Inside the statement the counter would keep its first value, so it is passed in.
_PREPARE_COUNTER = "PREPARE massively_duck_counter AS SELECT $1::UBIGINT"
_COUNTER = "EXECUTE massively_duck_counter(system.main.current_query_id())"
_CONNECTION_ID = "SELECT system.main.current_connection_id()"
_POLL = """
SELECT system.main.current_query_id(), system.main.current_connection_id(),
    (FROM system.main.duckdb_connection_count()),
    EXISTS (FROM system.main.duckdb_triggers()), database_name = system.main.current_database(),
    database_name, database_oid, path, readonly, type = 'duckdb'
FROM system.main.duckdb_databases() WHERE NOT internal ORDER BY database_oid
"""

FileStamps = tuple[FileStamp | None, ...]


@dataclass(slots=True)
class AttachedDatabase:
    """One of DuckDB's attached databases. An `oid` of 0 stands for the temporary objects."""

    oid: int
    invalidated: int  # The write log's clock when a foreign connection last may have changed it.
    read_only: bool = False
    native: bool = True  # Stored by DuckDB, not by an extension.
    path: str | None = None  # Only where every commit is known to change the stamp of the file or its log.
    known_stamps: FileStamps | None = None  # While the files keep these, no foreign commit has been missed.

    def stamps(self) -> FileStamps | None:
        """The stamps of the file and of its write-ahead log, where they prove anything."""
        if self.path is None or self.read_only:
            return None
        return file_stamp(self.path), wal_stamp(self.path)

    @property
    def is_unchanged(self) -> bool:
        return self.read_only or (self.known_stamps is not None and self.known_stamps == self.stamps())


class Poller:
    """What the last poll of one database found, and the checks of whether that still holds."""

    def __init__(
        self, root: CountedConnection, log: WriteLog, shared: SharedConnection | None, is_private: bool
    ) -> None:
        self.is_private = is_private
        self.attached: dict[str, AttachedDatabase] = {TEMPORARY: AttachedDatabase(0, 0)}
        self.foreign_activity = 0  # The polls before which a foreign statement may have run, and so changed a setting.
        self.invalidations = 0  # The polls that invalidated an attached database, or found one added or gone.
        self._root = root
        self._connection = root.cursor()
        self._counter = root.counter
        self._log = log
        self._shared = shared
        self._lock = threading.RLock()
        self._is_alone = is_private  # No foreign connection existed at the last poll.
        self._foreign_statements: int | None = None  # As of the last poll; None if ours could not be told apart.
        # The connection ids that were not our cursors' when we were last alone. None once there may be more.
        self._foreign_ids: int | None = None
        self._refused_since: float | None = None
        self._polled_schema = -1
        self._has_prepared_counter = False
        self._parsed: dict[str, duckdb.Statement] = {}

    @property
    def expects_foreign_writes(self) -> bool:
        """Whether foreign statements are likely, which makes a checksum at load time worth its cost."""
        return not self.is_private and (self._shared is not None or not self._is_alone)

    def covers(self, database: AttachedDatabase) -> bool:
        """Whether a foreign change to it since the last `refresh` would be noticed by the next."""
        if self._is_alone or database.read_only or database.known_stamps is not None:
            return True
        return not database.oid and self._shared is None

    def is_current_if_quiet(self) -> bool:
        """Whether the last poll still holds, provided that `is_quiet` turns out true. It runs no statement."""
        if self._polled_schema != self._log.schema:
            return False
        if self.is_private:
            return True
        if self._foreign_statements is None:
            return False
        if self._is_alone:
            return all(database.path is None or database.is_unchanged for database in self.attached.values())
        return self._files_are_unchanged()

    def findings(self) -> tuple[int, int]:
        """Changes with every poll that finds a sign of a foreign connection."""
        with self._log.lock:
            return self.foreign_activity, self.invalidations

    def is_quiet(self) -> bool:
        """Whether no foreign statement has run since the last poll. It takes one prepared statement."""
        if self.is_private or (self._counter.running and self._is_still_alone()):
            return True
        with self._lock:
            return self.was_quiet_at(*self._read_counter())

    def solitude(self) -> int | None:
        """A number that stays the same until a foreign connection is opened, or None if one may exist."""
        ids = self._foreign_ids
        return ids if self._is_still_alone() else None

    def was_quiet_at(self, query_id: int, finished: int) -> bool:
        """Whether only our statements ran before the one numbered `query_id`, which began after `finished` of ours."""
        if query_id - finished == self._foreign_statements:
            return True
        if query_id - finished < (self._foreign_statements or 0):
            return False  # One of ours was taken for foreign, and would now hide one that is. A `refresh` mends that.
        may_be_quiet = self._may_be_quiet(query_id)
        # With none of ours running, a `refresh` can set the counter right, and so spare later queries this statement.
        if (may_be_quiet or self._counter.running) and self._is_still_alone():
            return True
        return may_be_quiet and self._files_are_unchanged()

    def refresh(self, wait: bool) -> None:
        """Brings `attached` up to date with everything committed before this call, polling if it must.

        Once a foreign connection may have been opened, another of our statements that is running cannot be told from a
        foreign one. Invalidating every table for that would throw them all away, so for `LONGEST_WAIT_S` this raises
        `NotAccelerated` instead, or with `wait` waits for the statement to end.
        """
        if self._polled_schema == self._log.schema and (self.is_private or self._refresh_beside_others()):
            return
        while not self._try_refresh():
            if not wait:
                raise NotAccelerated("busy", "Another cursor's statement is running, and may hide a foreign write.")
            time.sleep(QUIESCE_S)

    def _read_counter(self) -> tuple[int, int]:
        """DuckDB's number for a new statement, and how many of ours had finished before it."""
        if not self._has_prepared_counter:
            self._connection.rows(_PREPARE_COUNTER)
            self._has_prepared_counter = True
        finished = self._counter.finished
        return self._number(self._connection, _COUNTER), finished

    def _number(self, connection: CountedConnection, sql: str) -> int:
        """A statement's one value. Its text is parsed only once, which spares a query about 50 µs."""
        if sql not in self._parsed:
            (self._parsed[sql],) = connection.raw.extract_statements(sql)
        connection.execute(self._parsed[sql])
        return int(connection.raw.fetchall()[0][0])

    def _is_still_alone(self) -> bool:
        """Whether no foreign connection has existed since the last poll. It takes a cursor and one statement."""
        if self._foreign_ids is None:
            return False
        with closing(self._root.cursor()) as cursor:
            found = self._number(cursor, _CONNECTION_ID) - cursor.cursors_before
        known = self._foreign_ids
        if known is not None and found > known:
            self._foreign_ids = None
        return bool(found == known)

    def _refresh_beside_others(self) -> bool:
        """A refresh that holds nobody back, for when other statements of ours are running. False if it cannot tell."""
        if self._foreign_ids is None or not self._counter.running:
            return False
        stamped, findings = self._stamped(), self.findings()
        if not self._is_still_alone():
            return False
        with self._log.lock:
            if findings == self.findings():
                _accept(stamped)
        return True

    def _stamped(self) -> list[tuple[AttachedDatabase, FileStamps | None]]:
        return [(database, database.stamps()) for database in self.attached.values()]

    def _may_be_quiet(self, query_id: int) -> bool:
        """Whether our statements that ran at the same time could make up the difference."""
        return self._foreign_statements is not None and query_id - self._counter.at_most() < self._foreign_statements

    def _files_are_unchanged(self) -> bool:
        return self._shared is None and all(each.is_unchanged for each in self.attached.values() if each.oid)

    def _try_refresh(self) -> bool:
        with self._lock:
            is_polled = self._polled_schema == self._log.schema
            if self.is_private:
                if not is_polled:
                    self._poll(quiet=True)
                return True
            now = time.monotonic()
            since, self._refused_since = self._refused_since or now, None
            if is_polled and self._files_are_unchanged() and self.is_quiet():
                return True
            must = now - since > LONGEST_WAIT_S
            with self._counter.quiesce(DRAIN_S if must else QUIESCE_S):
                stamped = self._stamped()
                query_id, finished = self._read_counter()
                quiet, ran_by_itself = (
                    query_id - finished == self._foreign_statements,
                    self._counter.ran_by_itself(finished),
                )
                if not quiet and self._is_still_alone():
                    quiet = True
                    if ran_by_itself:  # The surplus is ours, such as statements that failed.
                        self._foreign_statements = query_id - finished
                if not quiet and not must and self._is_alone and self._may_be_quiet(query_id):
                    self._refused_since = since
                    return False
                if quiet and self._is_alone:
                    _accept(stamped)
                lacks_ids = self._foreign_ids is None and self._shared is None
                if lacks_ids or not (is_polled and quiet and self._is_alone):
                    self._poll(quiet)
            return True

    def _poll(self, quiet: bool) -> None:
        counter, log, shared, schema = self._counter, self._log, self._shared, self._log.schema
        # A foreign connection with a lower id than this cursor's is in the count, or has closed for good.
        with closing(self._root.cursor()) as cursor:
            connections, finished = set(counter.connections), counter.finished
            rows = cursor.rows(_POLL)
            ran_by_itself = counter.ran_by_itself(finished)
            query_id, connection_id, connection_count, has_triggers = rows[0][:4]
            are_all_ours = connection_count == len(connections & counter.connections)
        trusted = quiet and self._is_alone  # Nothing foreign has happened since the last poll.
        alone = trusted or (are_all_ours and (shared is None or (ran_by_itself and shared.is_idle())))
        # `quiet` was found a moment ago, and a foreign connection may have come and gone since.
        is_up_to_date = not quiet or query_id - finished == self._foreign_statements

        with log.lock:
            now = log.clock + 1
            attached = {TEMPORARY: self.attached[TEMPORARY]}
            if shared is not None and not trusted:
                attached[TEMPORARY].invalidated = now
            for position, (*_, is_default, name, oid, path, read_only, native) in enumerate(rows):
                database = self.attached.get(name)
                if database is None or database.oid != oid:
                    # Any other file may have been attached with its log switched off, which DuckDB does not reveal.
                    is_main = position == 0 and is_default and path is not None and os.path.isabs(path)
                    path = path if is_main and has_change_times() else None
                    database = AttachedDatabase(oid, now, read_only, native, path)
                stamps = database.stamps()
                if not (trusted or database.read_only or (stamps is not None and stamps == database.known_stamps)):
                    database.invalidated = now
                if database.invalidated == now:
                    is_proof = stamps and stamps[0] and (alone or _have_settled(stamps))
                    database.known_stamps = stamps if is_proof else None
                attached[name] = database
            if any(each.invalidated == now for each in attached.values()) or attached.keys() != self.attached.keys():
                self.invalidations += 1
            log.has_triggers |= has_triggers
            self.attached, self._is_alone, self._polled_schema = attached, alone, schema
            self.foreign_activity += not quiet
            log.tick()
            if not self.is_private and not quiet:
                self._foreign_statements = query_id - finished if ran_by_itself else None
            if are_all_ours and is_up_to_date and shared is None and not self.is_private:
                self._foreign_ids = connection_id - cursor.cursors_before
            elif not trusted:
                self._foreign_ids = None


def _accept(stamped: list[tuple[AttachedDatabase, FileStamps | None]]) -> None:
    """Takes stamps that only our own writes can have changed."""
    for database, stamps in stamped:
        database.known_stamps = stamps


def _have_settled(stamps: FileStamps) -> bool:
    """Whether the files were last written so long ago that another write would change their stamps."""
    return all(stamp is None or time.time_ns() - stamp[3] > SETTLED_NS for stamp in stamps)
