"""Where pipelines start: the zones of a table in which a row may pass its filter, or constant rows."""

from __future__ import annotations

from functools import partial
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from massively_duck.codegen.arguments import Constant, RunArray
from massively_duck.codegen.columns import StoredColumn
from massively_duck.codegen.dependencies import Dependencies
from massively_duck.codegen.pipeline import MAX_ROWS, Extent, Pipeline
from massively_duck.codegen.scalar.temporal import is_gregorian
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.plan import TableScan
from massively_duck.plan.decline import NotAccelerated, cause_of
from massively_duck.plan.expressions import Expr, ParameterValues, parameters, refs
from massively_duck.plan.operators import Scan, TableFunction, Values
from massively_duck.plan.render_expression import builtin, expression_sql, fits_arrow
from massively_duck.plan.traverse import expressions
from massively_duck.storage.column import ZONE_ROWS, TableLayout
from massively_duck.storage.conditions import Condition, Junction, Opaque
from massively_duck.storage.implied_conditions import implied_condition
from massively_duck.storage.pruning import possible_zones


def scan(plan: PlanBuilder, node: Scan, table: TableLayout, predicates: tuple[Expr, ...]) -> Pipeline:
    if table.rows > MAX_ROWS:
        raise NotAccelerated("too_large", f"{node.table.table} has more than 2^32 rows.")
    layouts = {ref: table.columns[name] for ref, name in node.columns}
    is_streamed = any(layout.streamed for layout in layouts.values())
    mapped = {ref: layout.zones for ref, layout in layouts.items() if layout.zones is not None}
    scattered = frozenset(() if is_streamed else (ref for ref in mapped if mapped[ref].is_scattered))
    # A GPU scans its own memory in about the time that the host takes to find that no zone is ruled out.
    hopeless = scattered if plan.target.is_gpu else frozenset()
    tested = [
        each for each in predicates if refs(each) <= mapped.keys() and not (refs(each) and refs(each) <= hopeless)
    ]
    zones = _zones(plan, node, table, tested) if table.rows > ZONE_ROWS else None
    plan.scans.append(TableScan(table.rows, sum(layout.bytes_a_row for layout in layouts.values()), zones))
    label = f"scan {node.table.table}"
    if zones is not None:
        label += f" ({len(zones.data):,} zones)" if isinstance(zones, Constant) else " (zones chosen in each run)"
    return Pipeline(
        Extent(table.rows, zones=zones),
        {ref: StoredColumn.resident(node.table, name, layouts[ref]).read for ref, name in node.columns},
        (label,),
        dependencies=Dependencies.of_source(layouts, [[ref] for ref, layout in layouts.items() if layout.unique]),
        ascending=frozenset(ref for ref, layout in layouts.items() if layout.ascending),
        scattered=scattered,
    )


def generated(plan: PlanBuilder, node: Values | TableFunction) -> Pipeline:
    """Rows that DuckDB makes now, and that become part of the plan."""
    if parameters(*expressions(node)):
        raise NotAccelerated("unsupported_expression", "The rows of a VALUES list vary from run to run.")
    if isinstance(node, Values):
        if not node.columns:
            return Pipeline(Extent(len(node.rows)), {}, ("constants",))
        lists = [builtin("list_value", *(expression_sql(e, {}) for e in each)) for each in zip(*node.rows, strict=True)]
    else:
        args = [expression_sql(arg, {}) for arg in node.args]
        lists = args if node.name == "unnest" else [builtin(node.name, *args)]
    named = ", ".join(f"unnest({each}) AS c{place}" for place, each in enumerate(lists))
    exported = ", ".join(fits_arrow(f"c{place}", ref.type) for place, ref in enumerate(node.columns))
    try:
        rows = plan.evaluator.evaluate(f"{exported or 'true'} FROM (SELECT {named})")
    except duckdb.InterruptException:
        raise
    except duckdb.Error as error:
        raise NotAccelerated("unsupported_expression", f"A series or a VALUES list fails: {cause_of(error)}.") from None
    columns = {
        ref: StoredColumn.constant(rows.column(place), ref.type, dictionary=True)
        for place, ref in enumerate(node.columns)
    }
    dependencies = Dependencies.of_source(columns, [[ref] for ref, each in columns.items() if each.layout.unique])
    readers = {ref: column.read for ref, column in columns.items()}
    return Pipeline(Extent(rows.num_rows), readers, (f"{rows.num_rows:,} constant rows",), dependencies=dependencies)


def _zones(plan: PlanBuilder, node: Scan, table: TableLayout, predicates: list[Expr]) -> Constant | RunArray | None:
    """None if all of them are read."""
    implied = partial(implied_condition, names=dict(node.columns), is_gregorian=partial(is_gregorian, plan))
    tests = {each: test for each in predicates if not isinstance(test := implied(each), Opaque)}
    if not tests:
        return None
    whole = Junction(True, tuple(tests.values()))
    if parameters(*tests):
        return RunArray(partial(_zone_list, whole, table))
    zones = _zone_list(whole, table, ())
    return None if len(zones) * ZONE_ROWS >= table.rows else Constant(zones)


def _zone_list(test: Condition, table: TableLayout, values: ParameterValues, evaluator: object = None) -> NDArray[Any]:
    return np.flatnonzero(possible_zones(test, table, values)).astype("u4")
