"""Follows one user's connection: its transaction, and what each of its statements may write."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import duckdb

from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.freshness.database import Freshness
from massively_duck.sources.freshness.effect import (
    ANYTHING,
    SCHEMA,
    TRANSACTION_CONTROL,
    StatementEffect,
    Write,
    changes_schema,
)

T = TypeVar("T")

_TRANSACTION_ID = "SELECT system.main.current_transaction_id()"


@dataclass(slots=True)
class Transaction:
    """A user's open transaction. Both numbers are -1 if we did not see it begin."""

    began: int  # The write log's clock.
    foreign_activity: int  # The poller's count at that time.
    writes: set[Write] = field(default_factory=set)
    snapshots: set[str] = field(default_factory=set)  # The attached databases in which it has taken its snapshot.


class Tracker:
    """Every statement of the user's goes through `run`, and inside `writing` unless it `only_reads`."""

    def __init__(self, freshness: Freshness, connection: CountedConnection, is_shared: bool = False) -> None:
        self.freshness = freshness
        self.connection = connection
        self.is_shared = is_shared  # Its owner also uses it directly.
        self.transaction: Transaction | None = None  # For the rest of `sources`.
        self._counter, self._log, self._poller = freshness.counter, freshness.log, freshness.poller
        self._transaction_is_known = not is_shared
        self._foreign_activity = -1  # The poller's count when DuckDB was last asked about the transaction.
        self._unfinished: tuple[Write, ...] = ()
        self._function_calls: int | None = None  # A count only inside `calling_functions`.
        self._counted_query_id = 0

    @classmethod
    def of(cls, freshness: Freshness, raw: duckdb.DuckDBPyConnection) -> Self:
        """Starts to follow a connection from `connect`, or the one given to `load`."""
        connection = CountedConnection(raw, freshness.counter, freshness.frozen)
        if freshness.shared is not None:
            freshness.shared.connection = weakref.ref(connection)
        return cls(freshness, connection, freshness.shared is not None)

    def cursor(self) -> Tracker:
        return Tracker(self.freshness, self.connection.cursor())

    # What the connection sees

    @property
    def is_in_transaction(self) -> bool:
        """As of the last `refresh`, or the last statement that we saw."""
        return self.transaction is not None

    @property
    def is_in_autocommit(self) -> bool:
        """Whether it is known, without asking DuckDB, that no transaction is open."""
        if self.transaction is not None or not self._transaction_is_known:
            return False
        return not self.is_shared or self._foreign_activity == self._poller.foreign_activity

    @property
    def seems_current(self) -> bool:
        """Whether nothing short of a statement would show that a `refresh` is needed."""
        return self.is_in_autocommit and self._poller.is_current_if_quiet()

    @property
    def sees_committed_catalog(self) -> bool:
        """Whether its statements bind to the catalog that `Freshness.catalog_version` stands for."""
        log, transaction = self._log, self.transaction
        if log.in_progress and changes_schema(log.in_progress):
            return False
        return transaction is None or (
            log.schema <= transaction.began and self._poller.foreign_activity == transaction.foreign_activity
        )

    def refresh(self, *, wait: bool) -> None:
        """As `Freshness.refresh`. It also finds out whether an unseen statement has begun or ended a transaction."""
        self._poller.refresh(wait)
        activity = self._poller.foreign_activity
        if self._transaction_is_known and (not self.is_shared or self._foreign_activity == activity):
            return
        if self._ask_if_in_transaction():
            self._assume_transaction()
        else:
            self.transaction = None
        self._transaction_is_known, self._foreign_activity = True, activity

    # Statements

    def only_reads(self, effect: StatementEffect) -> bool:
        """Whether a statement may run outside `writing`."""
        return not (effect.writes or self._unfinished) and effect.kind in ("query", "other")

    def run(self, effect: StatementEffect, call: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Makes the call that runs the user's statement, and counts the statement as ours."""
        statements = 0
        self._counter.start()
        try:
            result = call(*arguments)
            statements = effect.statements
            return result
        finally:
            self._counter.finish(statements)

    def read_back(self, call: Callable[..., T], *arguments: Any) -> T:
        """Makes a call in which DuckDB reads a result back through a statement, unless it returns None."""
        rows = None
        self._counter.start()
        try:
            rows = call(*arguments)
            return rows
        finally:
            self._counter.finish(rows is not None)

    @contextmanager
    def writing(self, effect: StatementEffect) -> Iterator[tuple[Write, ...]]:
        """Keeps queries off what the statement may write while it runs, and then records the writes.

        Yields the writes that other connections may see once it has ended.
        """
        log, writes = self._log, self._visible_writes(effect)
        began, activity = log.clock, self._poller.foreign_activity
        log.has_triggers |= effect.makes_trigger
        if effect.exposes:
            self._poller.is_private = False
        succeeded = False
        log.begin(writes)
        try:
            yield writes
            succeeded = True
        finally:
            # The end of a transaction may publish a macro, or bring one back.
            may_publish = effect.kind in (*TRANSACTION_CONTROL, "script") and changes_schema(writes)
            if effect.changes_macros or (log.macro_changes and may_publish):
                log.macro_changes += 1
            if self.transaction is not None or effect.kind in ("begin", "script") or self.is_shared:
                self._follow_transaction(effect, succeeded, began, activity)
            if self._unfinished or ANYTHING in writes:
                self._unfinished += writes
                self.finish_writes()
            else:
                log.end(writes)

    @property
    def has_unfinished_writes(self) -> bool:
        """Whether a write may still commit, as one inside a CTE does when its rows have been fetched."""
        return bool(self._unfinished)

    def finish_writes(self) -> bool:
        """Records the unfinished writes if their result has been fetched or discarded, and says whether it did."""
        if not (self._unfinished and self._result_is_finished()):
            return False
        self.record_unfinished_writes()
        return True

    def record_unfinished_writes(self) -> None:
        """Call once they can commit no more, as when the connection has closed."""
        writes, self._unfinished = self._unfinished, ()
        if writes:
            self._log.end(writes)

    def begin_appending(self, writes: tuple[Write, ...]) -> None:
        """Announces an appender's writes, which any of its calls may commit until `end_appending`."""
        self._log.begin(writes)
        self._note_uncommitted(writes)

    def end_appending(self, writes: tuple[Write, ...]) -> None:
        self._note_uncommitted(writes)
        self._log.end(writes)

    def effect_of_commit(self) -> StatementEffect:
        """The effect of DuckDB's `commit()`, which outside a transaction runs no statement."""
        if self.is_shared or not self._transaction_is_known:
            try:
                is_open = self._ask_if_in_transaction()
            except duckdb.Error:
                return StatementEffect("commit", statements=0)
        else:
            is_open = self.transaction is not None
        return StatementEffect("commit") if is_open else StatementEffect("other", statements=0)

    # Statements that call our SQL functions, whose own queries start before the caller has finished

    @contextmanager
    def calling_functions(self, effect: StatementEffect) -> Iterator[StatementEffect]:
        """Goes around such a statement, and yields the effect to run it with: its first call may count it instead."""
        self._function_calls = 0
        try:
            yield effect._replace(statements=0)
        finally:
            calls, self._function_calls = self._function_calls, None
        self._counter.add(0 if calls else effect.statements)

    @contextmanager
    def inside_function(self, query_id: int, *, only_reads: bool, is_ours: bool) -> Iterator[None]:
        """Goes around one call by the statement numbered `query_id`, so that the statement does not seem foreign.

        `is_ours` says that it went through `run`. It may call as late as its fetch, by when it has been counted.
        """
        calls, shared = self._function_calls, self.freshness.shared
        is_owners_read = self.is_shared and only_reads
        is_uncounted = not calls if calls is not None else is_owners_read and not is_ours
        if is_uncounted and query_id != self._counted_query_id:
            self._counted_query_id = query_id
            self._counter.add(1)
        if self._function_calls is not None:
            self._function_calls += 1
        if shared is not None:
            shared.is_in_function = is_owners_read
        try:
            with self._counter.counted_early(calls is not None):
                yield
        finally:
            if shared is not None:
                shared.is_in_function = False

    def _ask_if_in_transaction(self) -> bool:
        return self.connection.rows(_TRANSACTION_ID) == self.connection.rows(_TRANSACTION_ID)

    def _assume_transaction(self) -> None:
        """From here on, assumes a transaction that began at an unknown time."""
        writes = self.transaction.writes if self.transaction else set()
        self.transaction = Transaction(-1, -1, writes)
        self._transaction_is_known = False

    def _result_is_finished(self) -> bool:
        connection = self.connection
        may_discard, connection.may_discard = connection.may_discard, False
        try:
            connection.rows("SELECT 1")
        except duckdb.Error as error:
            return not isinstance(error, duckdb.ResourceInUseException)
        finally:
            connection.may_discard = may_discard
        return True

    def _visible_writes(self, effect: StatementEffect) -> tuple[Write, ...]:
        transaction = self.transaction
        if effect.kind in ("commit", "script"):
            # The owner of a shared connection may have written in this transaction without our knowing.
            unseen = self.is_shared and (
                transaction is None or transaction.foreign_activity != self._poller.foreign_activity
            )
            return (*effect.writes, *(transaction.writes if transaction else ()), *((ANYTHING,) if unseen else ()))
        if transaction is None:
            return effect.writes
        if effect.kind == "rollback":
            return (SCHEMA,) if changes_schema(transaction.writes) else ()
        if self.is_shared or transaction.began < 0:
            return effect.writes  # It may have ended without our knowing.
        return (SCHEMA,) if changes_schema(effect.writes) else ()

    def _follow_transaction(self, effect: StatementEffect, succeeded: bool, began: int, foreign_activity: int) -> None:
        if effect.kind == "begin" and succeeded:
            self.transaction, self._transaction_is_known = Transaction(began, foreign_activity), True
        elif effect.kind in ("commit", "rollback") and succeeded:
            self.transaction, self._transaction_is_known = None, True
        elif effect.kind in (*TRANSACTION_CONTROL, "script") or effect.exposes:
            self._assume_transaction()
        self._note_uncommitted(effect.writes)

    def _note_uncommitted(self, writes: tuple[Write, ...]) -> None:
        if self.transaction is not None:
            self.transaction.writes.update(writes)
