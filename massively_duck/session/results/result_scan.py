"""Returns the fragments' rows to the caller, by the cheapest of three ways.

- Directly as Arrow, if nothing is left for DuckDB once Arrow has ordered them and Python has done any arithmetic.
- Through a UDF, which a prepared statement calls, if they are few.
- As an Arrow scan under the remainder's SQL.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb
import pyarrow as pa

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import quote_name
from massively_duck.session.results import arrow_scan
from massively_duck.session.results.arrow_result import ArrowResult, as_exported, converts_quickly
from massively_duck.session.results.delivery import Delivery
from massively_duck.session.results.remainder import RemainderStatement
from massively_duck.session.results.sorting import FEW_ROWS, in_order
from massively_duck.session.results.udfs import ResultFunctions, Slot
from massively_duck.session.settings import CursorEvaluator
from massively_duck.sources.connection import CountedConnection

if TYPE_CHECKING:
    from massively_duck.plan.expressions import Parameter, ParameterValues
    from massively_duck.plan.ordering import Ordering
    from massively_duck.plan.query import QueryPlan
    from massively_duck.routing.prepared import Prepared
    from massively_duck.session.cache.plan_cache import Binding, Planned
    from massively_duck.session.results.arrays import DeviceResult

# A prepared call of a UDF beat an Arrow scan, which is bound and planned every time, up to 30,000 rows, the most that
# were compared. This limit is a guess beyond that. It bounds what a connection holds until its next result.
MOST_UDF_VALUES = 500_000
# Arrow sorts on one thread, and DuckDB on all of them.
MOST_ORDERED_ROWS = 100_000
MOST_PREPARED = 256

_NO_PICKS: tuple[int, ...] = ()


class Staged(NamedTuple):
    """The statement that will find the rows, or the `result` itself if DuckDB has nothing left to do."""

    sql: str
    parsed: duckdb.Statement | None = None
    counts: bool = False  # It tells the first UDF its own number.
    result: ArrowResult | DeviceResult | None = None


class _Rendered(NamedTuple):
    """What is left of a binding's plan, over the UDFs."""

    plan: QueryPlan
    from_items: list[str]
    statement: RemainderStatement
    parameters: list[Parameter]
    may_prepare: bool


def ordering_of(binding: Binding[Any], evaluator: CursorEvaluator) -> tuple[Ordering, QueryPlan] | None:
    """The ORDER BY and LIMIT that Arrow may apply, and the plan that is then left."""
    split = binding.after_ordering
    keeps_order = evaluator.environment.values["preserve_insertion_order"] == "true"
    return split if split is None or keeps_order or not split[0].keys else None


class ResultScan:
    """One for each connection, as are prepared statements. What it has rendered lasts until the scope changes."""

    def __init__(self, connection: CountedConnection, functions: ResultFunctions) -> None:
        self.could_be_held = False  # The last rows given to DuckDB were final, and few enough to convert in Python.
        self.executed: Prepared | None = None  # The plan of the last `execute`, once arrays are expected of any.
        self._connection = connection
        self._functions = functions
        self._slots: list[Slot] = []
        self._scans: list[Any] = []
        self._scope: Hashable = None
        self._rendered: weakref.WeakKeyDictionary[Binding[Any], _Rendered] = weakref.WeakKeyDictionary()
        self._statements: dict[str, RemainderStatement] = {}
        self._exports: dict[Hashable, tuple[Any, pa.Schema]] = {}
        self._exported_types: dict[Hashable, tuple[tuple[Any, ...], pa.Field]] = {}
        self._free_names: list[str] = []
        weakref.finalize(self, _give_back, functions, self._slots)

    def release(self) -> None:
        """Lets go of the last result's rows."""
        self._scans = []
        for slot in self._slots:
            slot.rows = None

    def stage(
        self,
        planned: Planned[Any],
        tables: Sequence[pa.Table],
        delivery: Delivery,
        scope: Hashable,
        evaluator: CursorEvaluator,
        counts: bool,
    ) -> Staged:
        """Puts the rows where the returned statement will find them. A failure here leaves a transaction alive."""
        self._make_room(scope)
        (binding, values), threads = planned, evaluator.settings.threads
        plan, ordered, picks = binding.plan, ordering_of(binding, evaluator), _NO_PICKS
        if single_rows := binding.single_rows:
            plan, tables = single_rows.plan, single_rows.apply(tables)
        if ordered and _suits_arrow(ordered[0], tables[0].num_rows):
            ordering, plan = ordered
            tables, picks = [in_order(tables[0], ordering, values)], ordering.picks
            if (projection := binding.projection) and (computed := projection.apply(tables[0], values)) is not None:
                tables, picks, plan = [computed], projection.picks, projection.plan
        is_direct = picks and delivery.takes_arrow
        if is_direct and (result := self._direct(binding, plan, tables[0], picks, delivery, threads)):
            return Staged("", result=result)
        self.could_be_held = bool(picks) and converts_quickly(plan.types, tables[0].num_rows)
        tables = [arrow_scan.without_large_dictionaries(table, threads) for table in tables]
        if all(map(_suits_a_udf, tables)) and (staged := self._over_udfs(planned, plan, tables, delivery, counts)):
            return staged
        return Staged(delivery.before + self._over_scans(binding, plan, values, tables) + delivery.after)

    def run(self, staged: Staged, delivery: Delivery) -> Any:
        if staged.result is not None:
            return staged.result
        if delivery.format == "execute":
            self._connection.execute(staged.parsed or staged.sql)
            return self._connection.raw
        return self._connection.submit(staged.sql, None, delivery.format, delivery.batch_size)

    def query_id(self) -> int:
        """The number of the statement that last ran, if it counted and its UDF has been called; otherwise 0."""
        return self._slots[0].query_id

    def _make_room(self, scope: Hashable) -> None:
        if self._scans or (self._slots and any(slot.is_awaited for slot in self._slots)):
            # The last result may still need its rows. If so, this fails as the user's own statement would.
            self._connection.rows("SELECT 1")
            self._scans = []
            for slot in self._slots:
                slot.is_awaited = False
        if self._scope != scope or len(self._statements) + len(self._exports) >= MOST_PREPARED:
            self._free_names += [each.name for each in self._statements.values() if each.name]
            for each in (self._exports, self._exported_types, self._statements, self._rendered):
                each.clear()
            self._scope = scope

    def _direct(
        self,
        binding: Binding[Any],
        plan: QueryPlan,
        table: pa.Table,
        picks: Sequence[int],
        delivery: Delivery,
        threads: int,
    ) -> ArrowResult | None:
        def through_duckdb(rows: pa.Table = table) -> Any:
            sql = self._over_scans(binding, plan, (), [arrow_scan.without_large_dictionaries(rows, threads)])
            return self._connection.submit(sql, None, "arrow", delivery.batch_size)

        export = self._exports.get((plan.names, plan.types))
        if export is None:
            export = self._export(binding, plan, lambda: through_duckdb(table.slice(0, 0)))
            self._exports[plan.names, plan.types] = export
        exported = as_exported(
            [table.column(pick) for pick in picks], plan.types, export[1], delivery.batch_size, threads
        )
        return None if exported is None else ArrowResult(exported, plan.types, export[0], through_duckdb)

    def _export(self, binding: Binding[Any], plan: QueryPlan, run_empty: Callable[[], Any]) -> tuple[Any, pa.Schema]:
        """The result's description and Arrow schema. They depend on DuckDB's settings, so it is asked once a type."""
        names, kinds = plan.names, list(zip(plan.types, map(str, binding.schema.types), strict=True))
        keeps_names = len({name.casefold() for name in names if name and name.isprintable()}) == len(names)
        if keeps_names and all(kind in self._exported_types for kind in kinds):
            known = [(name, *self._exported_types[kind]) for name, kind in zip(names, kinds, strict=True)]
            description = [(name, *described[1:]) for name, described, _ in known]
            return description, pa.schema([field.with_name(name) for name, _, field in known])
        empty = run_empty()
        description, schema = empty.description, empty.arrow_table().schema
        self._exported_types.update(zip(kinds, zip(description, schema, strict=True), strict=True))
        return description, schema

    def _over_udfs(
        self, planned: Planned[Any], plan: QueryPlan, tables: Sequence[pa.Table], delivery: Delivery, counts: bool
    ) -> Staged | None:
        binding, values = planned
        while len(self._slots) < len(tables):
            self._slots.append(self._functions.take_slot())
        rendered = self._rendered.get(binding)
        if rendered is None or rendered.plan is not plan:
            rendered = self._render(planned, plan)
            if rendered is None:
                return None
        for slot, table in zip(self._slots, tables, strict=False):
            slot.fill(table)
        statement, parameters = rendered.statement, rendered.parameters
        if statement.has_run and rendered.may_prepare and not delivery.before:
            if statement.name is None or statement.counts != counts:
                statement.prepare(self._connection, self._free_names, counts)
            if parameters:
                return Staged(statement.call_with(parameters, values), None, counts)
            return Staged(statement.call, statement.parsed_call, counts)
        statement.has_run = True
        sql = plan.render(rendered.from_items, binding.scans.from_items, values) if parameters else statement.sql
        return Staged(delivery.before + sql + delivery.after)

    def _render(self, planned: Planned[Any], plan: QueryPlan) -> _Rendered | None:
        """None if there is no UDF for the rows."""
        binding, leftovers = planned.binding, planned.binding.scans.from_items
        names = [self._functions.name([ref.type for ref in fragment.root.output]) for fragment in plan.fragments]
        if None in names:
            return None
        calls = [f"system.main.{name}({slot.number})" for name, slot in zip(names, self._slots, strict=False)]
        from_items = [f"(SELECT unnest({call}, max_depth := 2))" for call in calls]
        sql, parameters = plan.render_prepared(from_items, leftovers)
        statement = self._statements.get(sql)
        if statement is None:
            try:
                self._check(plan.render(from_items, leftovers, planned.values) if parameters else sql, binding)
            except duckdb.CatalogException:
                return None  # A transaction does not see a UDF that was made after its snapshot.
            statement = self._statements[sql] = RemainderStatement(sql, calls[0], len(parameters))
        # DuckDB prunes a table by constants but not by markers, and searches a prepared list from end to end.
        needs_constants = any(leftovers or parameter.is_list for parameter in parameters)
        may_prepare = not (needs_constants or plan.reads_clock or binding.assumptions.calls_foreign_function)
        rendered = self._rendered[binding] = _Rendered(plan, from_items, statement, parameters, may_prepare)
        return rendered

    def _over_scans(
        self, binding: Binding[Any], plan: QueryPlan, values: ParameterValues, tables: Sequence[pa.Table]
    ) -> str:
        scans = [arrow_scan.scan_of(self._connection, table) for table in tables]
        sql = plan.render([quote_name(scan.name) for scan in scans], binding.scans.from_items, values)
        self._check(sql, binding)
        self._scans = scans
        return sql

    def _check(self, sql: str, binding: Binding[Any]) -> None:
        names, types = self._connection.bind(sql)
        if names != binding.schema.names or list(map(str, types)) != list(map(str, binding.schema.types)):
            raise NotAccelerated("render", f"The rewritten query would return {names} as {types}, unlike the original.")


def _suits_arrow(ordering: Ordering, rows: int) -> bool:
    """Of many rows, a top-k in kernels also drops most before their expressions are computed."""
    if ordering.may_hide_errors and rows <= FEW_ROWS:
        return False
    return rows <= MOST_ORDERED_ROWS or not ordering.keys


def _suits_a_udf(table: pa.Table) -> bool:
    values = table.num_columns * max(table.num_rows, 1)
    return bool(0 < values <= MOST_UDF_VALUES and table.num_rows <= arrow_scan.SCAN_BATCH_ROWS)


def _give_back(functions: ResultFunctions, slots: list[Slot]) -> None:
    for slot in slots:
        functions.give_back(slot)
