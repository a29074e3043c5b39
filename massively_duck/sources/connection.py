"""A DuckDB connection whose statements are counted, so that everyone else's can be told apart."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import duckdb

from massively_duck import native
from massively_duck.plan.names import quote_name, quote_text
from massively_duck.sources.frozen import FrozenFrames
from massively_duck.sources.statement_counter import StatementCounter

if TYPE_CHECKING:
    import pyarrow as pa


def _call(__function: Callable[..., Any], *__arguments: Any) -> Any:
    return __function(*__arguments)


# DuckDB's search for `FROM df` ends in this function's frame, which belongs to no module. So a statement of ours never
# reads a variable of the user's: a cached plan could not follow it, and a stream would be used up.
_without_variables = FunctionType(_call.__code__, {"__name__": "", "__builtins__": builtins})


class CountedConnection:
    """Runs the library's own statements. The user's go to `raw`, through a `Tracker`."""

    def __init__(self, raw: duckdb.DuckDBPyConnection, counter: StatementCounter, frozen: FrozenFrames) -> None:
        """`counter` and `frozen` are its database's."""
        self.raw: Any = raw
        self.counter = counter
        # True while we stand in for `execute`, which would itself discard an unfinished result.
        self.may_discard = False
        self.cursors_before = 0  # For a cursor, how many of ours were opened before it.
        self.frozen = frozen
        self._udfs: list[str] = []
        self._token = object()
        counter.connections.add(self._token)

    def __del__(self) -> None:
        self.retire()

    def retire(self) -> None:
        """Stops counting the connection as ours. Must come before it closes."""
        self.counter.connections.discard(self._token)

    def close(self) -> None:
        self.retire()
        self.raw.close()

    def create_udf(self, name: str, *arguments: Any, **options: Any) -> None:
        self.raw.create_function(name, *arguments, **options)
        self._udfs.append(name)

    def remove_udfs(self) -> None:
        """They would stay in the catalog after this connection has closed, for as long as the database is open."""
        while self._udfs:
            with suppress(duckdb.Error):
                self.raw.remove_function(self._udfs.pop())

    def cursor(self) -> CountedConnection:
        counter = self.counter
        with counter.opening:
            before = counter.cursors
            cursor = CountedConnection(self.raw.cursor(), counter, self.frozen)
            counter.cursors += 1
        cursor.cursors_before = before
        return cursor

    def submit(self, sql: str, values: Any = None, format: str = "rows", batch_size: int = 131_072) -> Any:
        """Runs one statement and leaves the result of the connection's last `execute` in place."""
        statements = 0
        self.counter.start()
        try:
            try:
                result = _without_variables(native.submit, self.raw, sql, values, format, batch_size)
            except duckdb.ResourceInUseException:
                if not self.may_discard:
                    raise
                self.discard_result()
                result = _without_variables(native.submit, self.raw, sql, values, format, batch_size)
            statements = 1
            return result
        except RuntimeError as error:
            raise _as_interrupt(error) from None
        finally:
            self.counter.finish(statements)

    def execute(self, statement: str | duckdb.Statement) -> None:
        """Runs one statement and makes its result the connection's own."""
        statements = 0
        self.counter.start()
        try:
            _without_variables(self.raw.execute, statement)
            statements = 1
        except RuntimeError as error:
            raise _as_interrupt(error) from None
        finally:
            self.counter.finish(statements)

    def discard_result(self) -> None:
        self.execute("SELECT 1")
        self.raw.fetchall()

    def rows(self, sql: str, values: Any = None) -> list[Any]:
        return self.submit(sql, values).fetchall()  # type: ignore[no-any-return]

    def arrow(self, sql: str, batch_size: int = 131_072) -> pa.Table:
        return self.submit(sql, None, "arrow", batch_size).arrow_table()

    def evaluate(self, select_list: str, domain: pa.Table | None) -> pa.Table:
        """As `Evaluator.evaluate`, under this connection's settings."""
        from massively_duck.sources.batches import BATCH_ROWS  # It imports PyArrow.

        if domain is None:
            return self.arrow(f"SELECT {select_list}")
        handle = self.hold(ArrowRows(domain, BATCH_ROWS))
        return self.arrow(f"SELECT {select_list} FROM {quote_name(handle.name)} AS domain")

    def unmet(self, settings: Collection[tuple[str, str]]) -> list[tuple[str, str]]:
        """Those of these names and values that this connection does not have."""
        listed = ", ".join(f"system.main.current_setting({quote_text(name)})::VARCHAR" for name, _ in settings)
        (found,) = self.rows(f"SELECT {listed}") if settings else [()]
        return [pair for pair, value in zip(settings, found, strict=True) if pair[1] != (value or "")]

    def stream(self, sql: str, batch_size: int) -> pa.RecordBatchReader:
        return self.submit(sql, None, "stream", batch_size).arrow_reader()

    def is_idle(self) -> bool:
        """Whether no statement is running or unfinished. An unfinished one can still commit when it is fetched."""
        try:
            self.rows("SELECT 1")
        except duckdb.Error:
            return False
        return True

    def bind(self, sql: str, values: Any = None) -> tuple[list[str], list[Any]]:
        """A query's column names and types. Runs no statement, and a failure leaves a transaction alive."""
        bind = partial(native.bind, self.raw, sql, values)
        names, types, *_ = self.frozen.with_stand_ins(sql, bind) if self.frozen else bind()
        return names, types

    def check(self, sql: str) -> None:
        """Raises what `submit` would if the statement does not bind, and leaves a transaction alive."""
        _without_variables(native.bind, self.raw, sql)

    def would_write(self, sql: str) -> bool:
        """Whether a query changes a database, as `nextval` does."""
        return native.bind(self.raw, sql)[-1]  # type: ignore[no-any-return]

    def kind_of(self, name: Sequence[str]) -> str:
        """ "table", "view" or "none". Like any catalog lookup, it fixes an open transaction's snapshot."""
        return native.table_kind(self.raw, name)

    def hold(self, frame: object) -> Any:
        """A handle whose `name` reads `frame` on this connection for as long as the handle lives."""
        frozen = self.frozen.find(frame)
        return frozen.handle(self, self.raw) if frozen else native.register_source(self.raw, frame)

    def hold_result(self, result: Any) -> Any:
        return native.register_result(self.raw, result)


def _as_interrupt(error: RuntimeError) -> BaseException:
    """DuckDB reports Ctrl-C as an ordinary error, after which the user's query would be run again."""
    return KeyboardInterrupt() if str(error) == "Query interrupted" else error


class ArrowRows:
    """An Arrow table that DuckDB scans as a plain stream, applying every filter itself and by its own rules."""

    def __init__(self, table: pa.Table, batch_rows: int) -> None:
        self._table = table
        self._batch_rows = batch_rows

    def __arrow_c_schema__(self) -> object:
        return self._table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.to_reader(self._batch_rows).__arrow_c_stream__()
