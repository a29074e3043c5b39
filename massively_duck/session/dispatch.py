"""Sends each statement on its way: straight to DuckDB, or through planning and the router."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from massively_duck import native
from massively_duck.session.answer import STATEMENT, Plain, Unplanned, answer, answer_unplanned
from massively_duck.session.obstacles import NO_AGGREGATE
from massively_duck.session.query import UserQuery
from massively_duck.session.results.delivery import ARROW, EXECUTE, Delivery
from massively_duck.session.session import Session
from massively_duck.session.text.classify import UNKNOWN, effect_of
from massively_duck.session.text.scripts import effect_of_script
from massively_duck.session.workload import TemplateRecord
from massively_duck.sources.freshness.effect import ANYTHING, SCHEMA, StatementEffect

if TYPE_CHECKING:
    from massively_duck.session.results.held import HeldResult

T = TypeVar("T")

CHANGE_SCHEMA = StatementEffect("other", (SCHEMA,), statements=0)


class Dispatcher:
    """One for each connection. `install_functions` is called before the first statement that needs them."""

    def __init__(self, session: Session, install_functions: Callable[[Session], None]) -> None:
        self.session = session
        self.held: HeldResult | None = None
        self.executed: TemplateRecord | None = None  # Of the last `execute`, if it was accelerated.
        self.install_functions = install_functions
        self.accelerates = True
        self._follows_held = False  # So DuckDB has no result of an earlier `execute` left to discard.

    def execute(self, query: Any, parameters: Any) -> Any:
        session, connection, held = self.session, self.session.connection, self.held
        sql = query if type(query) is str or not isinstance(query, duckdb.Statement) else query.query
        if not isinstance(sql, str):
            return connection.raw.execute(query, parameters)  # It raises, and keeps the last result.
        self.held = self.executed = None
        self._follows_held = held is not None and not session.is_shared
        effect, session.runner.last_sent = effect_of(sql), sql
        if ANYTHING in effect.writes and query is sql:
            effect = self._unless_mistyped(sql, effect)
        connection.may_discard = True
        try:
            if session.tracker.has_unfinished_writes:
                connection.discard_result()
                session.runner.finish_writes()
            if effect.kind == "script":
                if not self._ends_in_query(sql):
                    return self.perform(
                        effect_of_script(self.session.connection.raw, sql), connection.raw.execute, query, parameters
                    )
                connection.discard_result()
                query = sql = self.run_all_but_last(sql, parameters)[1]
                effect = effect_of(sql)
            return self._dispatch(query, UserQuery(sql, parameters), effect, EXECUTE, connection.raw.execute)
        except duckdb.ParserException:
            self.held = held  # DuckDB, too, keeps the last result.
            raise
        finally:
            connection.may_discard = False

    def execute_many(self, query: Any, rows: Any) -> Any:
        session = self.session
        self.release_held()  # DuckDB keeps the last result if it runs nothing.
        self.executed = None
        sql = query.query if isinstance(query, duckdb.Statement) else query
        effect = effect_of(sql) if isinstance(sql, str) else UNKNOWN
        if ANYTHING in effect.writes and type(query) is str:
            effect = self._unless_mistyped(sql, effect)
        session.runner.last_sent = str(sql)
        may_aggregate = effect.kind == "query" and self.may_aggregate(UserQuery(sql, ()), effect)
        if may_aggregate and isinstance(rows, Iterator):
            rows = list(rows)
        is_listed = isinstance(rows, list | tuple) and len(rows) > 0
        if may_aggregate and is_listed:
            for parameters in rows:
                result = self.execute(query, parameters)
            return result
        if effect.kind == "script":
            effect = effect_of_script(self.session.connection.raw, sql)
        elif effect.statements and is_listed:
            effect = effect._replace(statements=len(rows) + 1)  # One more prepares it.
        session.prepared.forget(effect.preparations)
        effect = effect._replace(preparations=())
        return self.perform(effect, session.connection.raw.executemany, query, rows)

    def submit(self, query: UserQuery, delivery: Delivery) -> Any:
        """Runs the statement of a relation."""
        sql = query.sql
        if self.held is not None and not self.held.is_fetched:
            self.release_held()
        effect, self.session.runner.last_sent = effect_of(sql), sql
        if effect.kind == "script":
            effect = effect_of_script(self.session.connection.raw, sql)._replace(kind="script")
        self.session.runner.finish_writes()

        def plain(text: str, parameters: Any) -> Any:
            return native.submit(self.session.connection.raw, text, parameters, delivery.format, delivery.batch_size)

        return self._dispatch(sql, query, effect, delivery, plain)

    def run_all_but_last(self, script: str, parameters: Any) -> tuple[Any, ...]:
        raw = self.session.connection.raw
        if effect_of(script).kind != "script":
            return native.run_all_but_last(raw, script, parameters)
        self.release_held()
        effect, self.session.runner.last_sent = (
            effect_of_script(self.session.connection.raw, script, without_last=True),
            script,
        )
        return self.perform(effect, partial(native.run_all_but_last, raw), script, parameters)

    def change_schema(self, call: Callable[[], T]) -> T:
        self.release_held()
        return self.perform(CHANGE_SCHEMA, call)

    def perform(self, effect: StatementEffect, call: Callable[..., T], *arguments: Any) -> T:
        """Has DuckDB run the statement that was last sent, as it is."""
        if not (self.accelerates and (effect.is_query_like or effect.kind == "query")):
            return self._run(effect, call, *arguments)
        is_plain = effect.kind == "query" and not (effect.may_aggregate or effect.calls_functions)
        unplanned = Unplanned(self.session.runner.last_sent, NO_AGGREGATE if is_plain else STATEMENT)
        return answer_unplanned(self.session, unplanned, partial(self._run, effect, call, *arguments))

    def may_aggregate(self, query: UserQuery, effect: StatementEffect) -> bool:
        """Whether a query, or a write around one, may hold an aggregate: in its text, or behind a name."""
        session = self.session
        if effect.may_aggregate or (effect.kind == "query" and session.route in ("zonemap", "kernel")):
            return True
        if not session.may_hide_aggregate(query.sql):
            return False
        return not session.database.workload.has_no_aggregate(query, session.database.freshness.catalog_version)

    def unrecorded(self) -> Dispatcher:
        """One for the same connection that sends everything straight to DuckDB."""
        dispatcher = Dispatcher(self.session, self.install_functions)
        dispatcher.accelerates = False
        return dispatcher

    def release_held(self) -> None:
        """Gives the connection the result that `execute` would have left, for a caller who wants it another way."""
        held, self.held = self.held, None
        if held is not None:
            held.release()

    def fetch_all(self) -> list[tuple[Any, ...]]:
        """The rest of the result of `execute`."""
        session = self.session
        if self.held is not None and (rows := self.held.fetch_rows()) is not None:
            return rows
        was_held = self.held is not None
        self.release_held()
        # The owner of a shared connection may fetch from it directly.
        if self.executed is not None and session.result_scan.could_be_held and not (was_held or session.is_shared):
            self.executed.may_hold_result = True
        try:
            return session.connection.raw.fetchall()  # type: ignore[no-any-return]
        finally:
            session.runner.finish_writes()

    def _dispatch(self, sent: Any, query: UserQuery, effect: StatementEffect, delivery: Delivery, plain: Plain) -> Any:
        """`sent` is the caller's text or parsed statement."""
        session = self.session
        if effect.executes:
            query, effect = session.prepared.resolve(query, effect)
        is_query = effect.kind == "query"
        if effect.calls_functions or not (is_query or effect.embeds_query) or not self.accelerates:
            return self.perform(effect, plain, sent, query.parameters)
        if not (effect.may_aggregate or self.may_aggregate(query, effect)):
            if not is_query:
                return self._run(effect, plain, sent, query.parameters)
            unplanned = Unplanned(query.as_sent, NO_AGGREGATE)
            return answer_unplanned(session, unplanned, session.runner.run, effect, plain, sent, query.parameters)

        record = session.database.workload.record_of(query)
        result, attempt = answer(session, query, record, effect, delivery, plain, sent, not self._follows_held)
        if attempt is not None and delivery is EXECUTE and is_query:
            self.executed = record
            if attempt.delivery is ARROW:
                self.held = attempt.held()
        return result

    def _run(self, effect: StatementEffect, call: Callable[..., T], *arguments: Any) -> T:
        session = self.session
        if effect.calls_functions and not session.has_functions:
            self.install_functions(session)
        run = session.runner.run_calling_functions if effect.calls_functions else session.runner.run
        if not effect.preparations:
            return run(effect, call, *arguments)
        try:
            result = run(effect, call, *arguments)
        except BaseException as error:
            # One statement that DuckDB rejects changes nothing. A script may have failed at any point.
            if not isinstance(error, duckdb.Error) or effect_of(session.runner.last_sent).kind == "script":
                session.prepared.forget(effect.preparations)
            raise
        session.prepared.follow(effect.preparations)
        return result

    def _unless_mistyped(self, sql: str, effect: StatementEffect) -> StatementEffect:
        """One statement that DuckDB cannot parse changes nothing. It is still sent, since it aborts a transaction."""
        # DuckDB runs what precedes a semicolon before it parses the rest, if only a no-break space.
        if effect.executes or ";" in sql.rstrip("; \t\r\n"):
            return effect
        try:
            self.session.connection.raw.extract_statements(sql)
        except duckdb.Error as error:
            if isinstance(error, duckdb.ParserException):
                return StatementEffect("other", statements=0, is_query_like=effect.is_query_like)
        return effect

    def _ends_in_query(self, script: str) -> bool:
        raw = self.session.connection.raw
        try:
            statements = raw.extract_statements(script)
        except duckdb.Error:
            return False
        last = statements[-1].query if statements else ""
        if effect_of(last).executes:
            return self.session.prepared.runs_a_query(last, effect_of_script(raw, script).preparations)
        return effect_of(last).kind == "query"
