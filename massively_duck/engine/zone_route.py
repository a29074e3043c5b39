"""Answers aggregates without keys from zone maps, reading only the zones that straddle the filter."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.host import HostMemory
from massively_duck.engine.outcome import Outcome
from massively_duck.engine.zone_rows import ZoneRows
from massively_duck.physical.zone_plan import Reduction, beyond_zones, zone_plan
from massively_duck.plan.aggregates import CANCELLED_SHARE
from massively_duck.plan.arrays import pack, physical_dtype, to_arrow
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Node
from massively_duck.plan.types import HUGEINT
from massively_duck.storage.column import ZONE_ROWS, Column, ResidentTable, TableLayout
from massively_duck.storage.conditions import Condition, Opaque
from massively_duck.storage.encoding.copy_streams import CopyStream
from massively_duck.storage.encoding.encode import encode
from massively_duck.storage.pruning import judge
from massively_duck.storage.ranges import Combined, Selection, selection, unconvertible
from massively_duck.storage.zones import Number, greatest, least

_NULL = np.ones(1, "u1")


@dataclass(frozen=True, slots=True)
class _Coverage:
    """How a filter falls on a table's zones. `inside` is None if it takes them all."""

    inside: NDArray[np.bool_] | None
    rows_inside: int
    straddling: tuple[tuple[int, tuple[Selection, ...]], ...]  # Each with the tests that its rows must still pass.
    rows_straddling: int


class _Totals:
    """One reduction's state. Zone maps start it, and the rows of straddling zones are merged in."""

    __slots__ = ("bounds", "column", "count", "name", "reduction", "sum")

    def __init__(self, reduction: Reduction, table: ResidentTable, coverage: _Coverage) -> None:
        self.reduction = reduction
        self.name = None if reduction.operand is None else reduction.operand.column
        self.column = None if self.name is None else table.columns[self.name]
        self.count = coverage.rows_inside
        self.sum: Number = 0
        self.bounds: list[Number] = []
        if self.column is None:
            return
        zones, inside = self.column.zone_map, coverage.inside
        if self.column.nulls is not None:
            self.count = zones.valid_rows if inside is None else int(zones.valid[inside].sum())
        if reduction.function in ("sum", "avg"):
            self.sum = zones.total if inside is None else zones.sum_of(inside)
        if self._needs_bounds:
            self.bounds += (zones.bounds if inside is None else zones.bounds_of(inside)) or ()

    def merge(self, rows: ZoneRows) -> None:
        self.count += rows.count(self.name)
        if self.name is None or self.reduction.function == "count":
            return
        if self.reduction.function in ("sum", "avg"):
            self.sum += rows.sum(self.name)
        if self._needs_bounds:
            self.bounds += rows.bounds(self.name) or ()

    @property
    def _needs_bounds(self) -> bool:
        return self.reduction.function in ("min", "max") or self._may_cancel

    @property
    def _may_cancel(self) -> bool:
        column = self.column
        if self.reduction.function not in ("sum", "avg") or column is None or not column.type.is_float:
            return False
        return column.zone_map.bounds is not None and column.zone_map.bounds[0] < 0

    def finish(self) -> pa.Array:
        reduction, column = self.reduction, self.column
        function, operand = reduction.function, reduction.operand
        value: Number = self.count
        if function != "count" and column is not None and operand is not None:
            if self.count == 0 and column.dictionary is not None:
                return pa.nulls(1, pa.string())
            if self.count == 0:
                return to_arrow(np.zeros(1, physical_dtype(reduction.type)), _NULL, reduction.type)
            if function in ("min", "max"):
                value = self._extreme(column)
                if column.dictionary is not None:
                    return column.dictionary.slice(value, 1)
                value = operand.convert(value)
            else:
                value = self._sum_or_average(column)
        return to_arrow(pack([value], physical_dtype(reduction.type)), None, reduction.type)

    def _extreme(self, column: Column) -> Number:
        if column.type.is_float:
            return (least if self.reduction.function == "min" else greatest)(np.array(self.bounds))
        return (min if self.reduction.function == "min" else max)(self.bounds)

    def _sum_or_average(self, column: Column) -> Number:
        reduction, total = self.reduction, self.sum
        if column.type.is_float:
            if self._may_cancel:
                self._require_significant_sum()
            return total if reduction.function == "sum" else total / self.count
        factor: int = 10 ** (reduction.scale - column.type.scale)
        # DuckDB raises if any partial sum overflows, and they depend on the order in which it adds.
        most = (reduction.type if reduction.function == "sum" else HUGEINT).limits[1]
        reach = abs(total) if column.low >= 0 or column.high <= 0 else self.count * max(-column.low, column.high)
        if reach * factor > most:
            raise NotAccelerated("check_failed", f"The {reduction.function} of {self.name} may overflow.")
        unit: int = 10**column.type.scale
        if reduction.function == "sum":
            return total * factor
        if (wide := reduction.precision) is None:
            return total / unit / self.count
        return float(wide(total * factor) / (wide(self.count) * wide(float(unit * factor))))

    def _require_significant_sum(self) -> None:
        """Raises `NotAccelerated` if the order in which the floats were added could decide their sum."""
        low, high = least(np.array(self.bounds)), greatest(np.array(self.bounds))
        opposed = min(high, -low)
        cancels = abs(self.sum) < opposed * CANCELLED_SHARE or opposed * self.count > sys.float_info.max
        # With an infinite term or a NaN, no order gives a finite sum.
        if math.isfinite(low) and math.isfinite(high) and cancels:
            raise NotAccelerated("check_failed", f"The values of {self.name} cancel, so DuckDB gives its own sum.")


class ZoneProgram:
    """One fragment's plan. It remembers which zones its filters take, and adds them up anew on every run."""

    def __init__(self, root: Node) -> None:
        """Raises `NotAccelerated` if zone maps could not answer this fragment, whatever the data."""
        self._plan = zone_plan(root)
        self._names = [f"c{place}" for place in range(len(self._plan.output))]
        self._known: tuple[list[object], list[_Coverage]] | None = None

    def rows_to_read(self, tables: Mapping[TableName, ResidentTable], values: ParameterValues) -> int:
        """Raises `NotAccelerated` if zone maps cannot answer for this data."""
        return sum(coverage.rows_straddling for coverage in self._coverages(tables[self._plan.table], values))

    def check(self, layouts: Mapping[TableName, TableLayout], values: ParameterValues) -> None:
        """Raises the `NotAccelerated` that a run over such columns would. Of their zones it needs only the bounds."""
        table = layouts[self._plan.table]
        for reduction in self._plan.reductions:
            _check_operand(reduction, table)
        for condition in self._plan.filters:
            _refuse_opaque(selection(condition, table.columns, values))

    def run(
        self,
        tables: Mapping[TableName, ResidentTable],
        values: ParameterValues,
        copy_stream: CopyStream,
        check_interrupt: Callable[[], None] = lambda: None,
    ) -> Outcome:
        plan = self._plan
        table = tables[plan.table]
        coverages = self._coverages(table, values)
        totals = [_Totals(reduction, table, coverages[reduction.filter]) for reduction in plan.reductions]
        rows_read = bytes_read = 0
        for place, coverage in enumerate(coverages):
            for zone, tests in coverage.straddling:
                check_interrupt()
                rows = ZoneRows(table, zone, tests, copy_stream)
                for total in totals:
                    if total.reduction.filter == place:
                        total.merge(rows)
                rows_read += rows.rows_read
                bytes_read += rows.bytes_read

        results = [total.finish() for total in totals]
        result = pa.Table.from_arrays([results[place] for place in plan.output], self._names)
        if plan.having is not None and not self._passes(plan.having, results, values):
            result = result.slice(0, 0)
        return Outcome(result, rows_read, bytes_read)

    def _passes(self, having: Condition, results: list[pa.Array], values: ParameterValues) -> bool:
        """Judges the result as a table of one row, whose zone map tells all."""
        host = HostMemory(None)
        columns = {
            str(place): encode(value, reduction.type, host, host.stream())
            for place, (value, reduction) in enumerate(zip(results, self._plan.reductions, strict=True))
        }
        return _cover(having, ResidentTable(self._plan.table, 1, columns).layout, values).rows_inside == 1

    def _coverages(self, table: ResidentTable, values: ParameterValues) -> list[_Coverage]:
        key = [values, table.rows, *[table.columns[name].serial for name in self._plan.columns]]
        known = self._known
        if known is None or known[0] != key:
            layout = table.layout
            for reduction in self._plan.reductions:
                _check_operand(reduction, layout)
            known = self._known = (key, [_cover(condition, layout, values) for condition in self._plan.filters])
        return known[1]


def _check_operand(reduction: Reduction, table: TableLayout) -> None:
    if reduction.operand is None:
        return
    name = reduction.operand.column
    column = table.columns[name]
    if column.is_text and reduction.function != "count":
        raise beyond_zones(f"{reduction.function} of {name}, whose strings are too many for a dictionary")
    if (obstacle := unconvertible(reduction.operand, column)) is not None:
        raise beyond_zones(obstacle.what)


def _cover(condition: Condition, table: TableLayout, values: ParameterValues) -> _Coverage:
    whole = selection(condition, table.columns, values)
    _refuse_opaque(whole)
    tests = whole.parts if isinstance(whole, Combined) and whole.every else (whole,)
    if not tests:
        return _Coverage(None, table.rows, (), 0)
    verdicts = [judge(test, table) for test in tests]
    settled = np.array([verdict.all for verdict in verdicts])
    inside = np.asarray(settled.all(axis=0))
    straddling = np.logical_and.reduce([verdict.some for verdict in verdicts]) & ~inside
    zones = np.flatnonzero(straddling)

    patterns = list(map(tuple, settled[:, zones].T.tolist()))
    open_tests = {done: tuple(test for test, ok in zip(tests, done, strict=True) if not ok) for done in set(patterns)}

    def rows(chosen: NDArray[np.bool_]) -> int:
        lacking = -table.rows % ZONE_ROWS if len(chosen) and chosen[-1] else 0
        return int(np.count_nonzero(chosen)) * ZONE_ROWS - lacking

    to_read = tuple(zip(zones.tolist(), [open_tests[done] for done in patterns], strict=True))
    return _Coverage(None if inside.all() else inside, rows(inside), to_read, rows(straddling))


def _refuse_opaque(test: Selection) -> None:
    if isinstance(test, Opaque):
        raise beyond_zones(test.what)
    for part in test.parts if isinstance(test, Combined) else ():
        _refuse_opaque(part)
