"""The remainder of a query as a statement over the result UDFs, which is prepared once it comes again."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import duckdb

from massively_duck.session.results.udfs import SLOTS
from massively_duck.sources.connection import CountedConnection

if TYPE_CHECKING:
    from massively_duck.plan.expressions import Parameter, ParameterValues

_serials = itertools.count()
# Inside the prepared statement the counter would keep the value that it had when it was prepared.
_QUERY_ID = "system.main.current_query_id()"


@dataclass(slots=True)
class RemainderStatement:
    """`sql` has a marker for each of `arguments` many values. `first_call` is its call of the first UDF."""

    sql: str
    first_call: str
    arguments: int
    has_run: bool = False  # A statement that runs only once is not prepared, and so leaves nothing behind.
    name: str | None = None
    counts: bool = False  # It tells the first UDF the number that DuckDB gave to the running statement.
    call: str = ""  # The EXECUTE, if it takes no values.
    parsed_call: duckdb.Statement | None = None

    def prepare(self, connection: CountedConnection, free_names: list[str], counts: bool) -> None:
        name = self.name or (free_names.pop() if free_names else f"massively_duck_{next(_serials)}")
        function, _, slot = self.first_call[:-1].rpartition("(")
        counted = f'{function}(system.main."+"({slot}, system.main."*"({SLOTS}, ${self.arguments + 1}::UBIGINT)))'
        connection.rows(f"PREPARE {name} AS {self.sql.replace(self.first_call, counted) if counts else self.sql}")
        self.name, self.counts = name, counts
        if not self.arguments:
            self.call = f"EXECUTE {name}({_QUERY_ID})" if counts else f"EXECUTE {name}"
            (self.parsed_call,) = connection.raw.extract_statements(self.call)

    def call_with(self, parameters: Sequence[Parameter], values: ParameterValues) -> str:
        from massively_duck.plan.render_expression import value_sql  # Loaded by now, but slow to import at the top.

        arguments = [value_sql(parameter, values[parameter.index]) for parameter in parameters]
        return f"EXECUTE {self.name}({', '.join([*arguments, _QUERY_ID] if self.counts else arguments)})"
