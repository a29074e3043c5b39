"""One user's connection: the parts that serve it, its cursors, and its closing."""

from __future__ import annotations

import itertools
import threading
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import duckdb

from massively_duck.session.catalog.hidden import HiddenAggregates, NameKinds
from massively_duck.session.catalog.prepared import PreparedStatements
from massively_duck.session.database import Database
from massively_duck.session.runner import StatementRunner
from massively_duck.session.settings import SessionSettings
from massively_duck.sources.freshness.tracker import Tracker
from massively_duck.sources.frozen import NamedFrame

if TYPE_CHECKING:
    from massively_duck.session.catalog.names import Macros, Names
    from massively_duck.session.catalog.overloads import Overloads
    from massively_duck.session.catalog.serialiser import Serialiser
    from massively_duck.session.results.result_scan import ResultScan

_IN_USE = "Resource In Use Error: connection is busy with another call; interrupt() it or wait before closing it"

_numbers = itertools.count(1)
# By number, which is how a call of a SQL function names its connection.
open_sessions: weakref.WeakValueDictionary[int, Session] = weakref.WeakValueDictionary()


class Session:
    """Holds what belongs to one connection or cursor. One thread uses it at a time."""

    def __init__(
        self,
        database: Database,
        tracker: Tracker,
        route: str,
        strict: bool,
        parent: Session | None = None,
        interrupted: threading.Event | None = None,
        *,
        is_ours: bool = False,
    ) -> None:
        """With `is_ours` it is no user's, and does not keep the database open."""
        self.is_ours = is_ours
        self.database = database
        self.tracker = tracker
        self.connection = tracker.connection
        self.route = route
        self.strict = strict
        self.is_shared = tracker.is_shared  # It was given to `load`, and its owner also uses it directly.
        self.number = next(_numbers)
        self.closed = False
        self.busy = threading.Lock()
        self.interrupted = interrupted or threading.Event()
        self.settings = SessionSettings(tracker, database.defaults, self.interrupted)
        self.runner = StatementRunner(database, tracker, self.settings)
        self.cursors: weakref.WeakSet[Session] = weakref.WeakSet()
        # One cell for this connection's last decision, and one for each connection that it is a cursor of.
        self.decision_cells: tuple[list[Any], ...] = ([None], *(parent.decision_cells if parent else ()))

        self.overloads_cell: list[Overloads] = parent.overloads_cell if parent else []  # Its first is the family's.
        self.names: Names | None = None
        self.frames: dict[str, NamedFrame] = {}
        self.provider_keys: set[int] = set()  # Its number, once it has a temporary table to free.
        self.has_functions = False
        self.reads_own_objects = False  # Its last new statement read what no other connection sees.
        self.is_anchored = False  # Kept alive by the plain connection.
        self.macros: Macros | None = None
        self.prepared = PreparedStatements(tracker)
        self.hidden = HiddenAggregates(self.connection, database.freshness)
        self._name_kinds = NameKinds()

        if not is_ours:
            open_sessions[self.number] = self
            database.sessions.add(self)
        if parent is not None:
            parent.cursors.add(self)

    def __del__(self) -> None:
        if not self.is_ours:
            self._release()

    def __reduce__(self) -> NoReturn:
        """DuckDB's own error, for a connection or a relation that is pickled or copied deeply."""
        raise TypeError("cannot pickle 'DuckDBPyConnection' object")

    # These are made at first use, since a program that plans nothing should not wait for their modules.

    @cached_property
    def result_scan(self) -> ResultScan:
        from massively_duck.session.results.result_scan import ResultScan

        return ResultScan(self.connection, self.database.results)

    @cached_property
    def serialiser(self) -> Serialiser:
        from massively_duck.session.catalog.serialiser import Serialiser

        return Serialiser(self.connection)

    @cached_property
    def overloads(self) -> Overloads:
        from massively_duck.session.catalog.overloads import Overloads

        if not self.overloads_cell:
            self.overloads_cell.append(Overloads())
        return self.overloads_cell[0]

    def cursor(self, *, shares_interrupt: bool = False) -> Session:
        """With `shares_interrupt`, interrupting this connection also stops the cursor's loads and kernels."""
        interrupted = self.interrupted if shares_interrupt else None
        return Session(self.database, self.tracker.cursor(), self.route, self.strict, self, interrupted)

    def family(self) -> list[Session]:
        """It, its cursors, and theirs."""
        return [self, *(member for cursor in list(self.cursors) for member in cursor.family())]

    def close(self) -> None:
        """Closes it and its cursors, and the database if they were its last. Changes nothing if it is refused."""
        database, family = self.database, self.family()
        for member in family:
            member._require_unused()
        with database.lock:
            for member in family:
                member.closed = True
                member.connection.retire()
                open_sessions.pop(member.number, None)
                database.sessions.discard(member)
            is_last = database.closed = not database.sessions
        if is_last:  # Outside the lock, which the planner's thread may need before it can stop.
            database.close(self.connection)
        try:
            self.connection.close()
        finally:
            for member in family:
                member._release()
        if not database.closed:
            database.providers.sweep()

    def _require_unused(self) -> None:
        """DuckDB's refusal would come too late, since our threads and cursors must go before its connection does."""
        self.connection.raw.description  # noqa: B018  Raises while a call is under way, and disturbs no result.
        if self.busy.locked():
            raise duckdb.ResourceInUseException(_IN_USE)

    def remember_frame(self, name: str, frame: object, view_sql: str | None = None) -> None:
        """Notes that a frame was registered under this name, for as long as the frame lives."""
        frames = self.frames
        frames[name] = NamedFrame(weakref.ref(frame, lambda _: frames.pop(name, None)), view_sql)

    def may_hide_aggregate(self, sql: str) -> bool:
        """For a statement whose text shows none."""
        kinds = self.database.name_kinds if self.settings.is_plain_cursor else self._name_kinds
        return self.hidden.may_be_in(sql, kinds)

    def record(self, decision: object) -> None:
        """Makes this the last decision of the connection, and of those that it is a cursor of."""
        for cell in self.decision_cells:
            cell[0] = decision

    def _release(self) -> None:
        self.tracker.record_unfinished_writes()
        self.database.providers.abandoned.extend(self.provider_keys)
        self.provider_keys = set()
        if "result_scan" in vars(self):
            self.result_scan.release()
