"""Finds out whether a route can serve a statement before its columns are loaded, by planning for predicted layouts.

It starts no device and compiles nothing. A verdict is only a prediction: a run's own lowering still decides.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import duckdb

from massively_duck.devices.device import Device
from massively_duck.engine import trials
from massively_duck.engine.faults import without_traceback
from massively_duck.engine.zone_route import ZoneProgram
from massively_duck.physical.builder import Circumstances
from massively_duck.physical.data_dependence import DataDependence, data_dependence, zone_dependence
from massively_duck.physical.lowering import Layouts, lower
from massively_duck.physical.plan import Target
from massively_duck.physical.reuse import ValueTableCache
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derived import DerivedColumn
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import Call, ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Scan
from massively_duck.plan.passes import for_kernels, specialise
from massively_duck.plan.query import Fragment
from massively_duck.sources.source import Source, SourceChanged, Version
from massively_duck.storage.column import Layout, TableLayout
from massively_duck.storage.loading.tasks import LoadTask
from massively_duck.storage.predicted_layouts import LayoutPredictor, with_one_zone
from massively_duck.storage.residency import Residency
from massively_duck.storage.statistics import TableStatistics

logger = logging.getLogger(__name__)

# A predicted dictionary is as large as a real one, so only this many tables' predictions are kept.
MOST_TABLES = 16
# A table has any number of derived columns, so its predictions start afresh at this many of those.
MOST_DERIVED = 32


class Verdict(NamedTuple):
    """`steps` describes each fragment's physical plan. If DuckDB could not be asked, it has neither field."""

    decline: NotAccelerated | None = None
    steps: tuple[str, ...] = ()


class _Case(NamedTuple):
    """What a verdict was reached for."""

    versions: tuple[Version, ...]
    magnitudes: tuple[int, ...]  # The bits in each table's row count.
    resident: tuple[int | None, ...]  # The serial of each deciding column.
    values: str
    settings: object

    @property
    def lineages(self) -> list[int]:
        return [version.lineage for version in self.versions]


class Feasibility:
    """One statement's last verdict for kernels, or for zone maps if `by_zones`. It lives with the logical plan."""

    def __init__(
        self, fragments: Sequence[Fragment], columns: Mapping[TableName, frozenset[str]], by_zones: bool
    ) -> None:
        self.fragments, self.columns, self.by_zones = fragments, columns, by_zones
        self.last: tuple[_Case, Verdict] | None = None

    def verdict_for(self, case: _Case) -> Verdict | None:
        """Appended rows only widen a range, so a decline outlasts them. It is checked again as the table doubles."""
        if self.last is None:
            return None
        known, verdict = self.last
        if verdict.decline is not None and known.lineages == case.lineages:
            known = known._replace(versions=case.versions)
        return verdict if known == case else None

    @cached_property
    def dependence(self) -> DataDependence | None:
        find = zone_dependence if self.by_zones else data_dependence
        found = [each for fragment in self.fragments if (each := find(fragment.root)) is not None]
        columns = frozenset(column for each in found for column in each.columns)
        return DataDependence(columns, frozenset(p for each in found for p in each.parameters)) if found else None


@dataclass(slots=True)
class _Predictions:
    """Layouts of one version of a table's columns."""

    version: Version
    sampled: dict[str, Layout] = field(default_factory=dict)
    measured: dict[str, Layout] = field(default_factory=dict)

    @property
    def derived(self) -> int:
        return sum(isinstance(name, DerivedColumn) for name in (*self.sampled, *self.measured))


class _Question(NamedTuple):
    statement: Feasibility
    case: _Case
    sources: Mapping[TableName, Source]
    rows: Mapping[TableName, int]
    values: ParameterValues
    evaluator: Evaluator


class FeasibilityChecker:
    """One for each database. It keeps a table's predicted layouts until it is asked about another version."""

    def __init__(self, device: Device, residency: Residency, value_tables: ValueTableCache) -> None:
        self._device, self._residency, self._value_tables = device, residency, value_tables
        self._predictions: dict[TableName, _Predictions] = {}
        self._in_background: set[Feasibility] = set()
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self._in_background)

    def check(
        self,
        statement: Feasibility,
        sources: Mapping[TableName, Source],
        values: ParameterValues,
        evaluator: Evaluator,
        *,
        with_steps: bool = False,
    ) -> Verdict:
        """Waits for the verdict. Unless `with_steps`, a statement that is served whatever the data is not lowered."""
        if self._is_always_served(statement) and not with_steps:
            return Verdict()
        case = self._case(statement, sources, values, evaluator)
        verdict = statement.verdict_for(case)
        if verdict is not None and (verdict.decline is not None or not with_steps):
            return verdict
        question = _question(statement, case, sources, values, evaluator)
        return self._answer(question, self._residency.tasks.begin(None, evaluator.check_interrupt))

    def check_later(
        self, statement: Feasibility, sources: Mapping[TableName, Source], values: ParameterValues, evaluator: Evaluator
    ) -> Verdict | None:
        """Never waits: None until a check in the background has ended. `evaluator` must outlive the query.

        While a check is repeated for appended rows or other constants, the last verdict stands.
        """
        if self._is_always_served(statement):
            return Verdict()
        case, last = self._case(statement, sources, values, evaluator), statement.last
        if statement.verdict_for(case) is None and self._can_ask_later(statement, sources):
            self._start(_question(statement, case, sources, values, evaluator))
        return last[1] if last is not None and last[0].lineages == case.lineages else None

    def layout_of(
        self, source: Source, columns: Collection[str], evaluator: Evaluator, *, is_exact: bool
    ) -> TableLayout | None:
        """As they are resident, or else predicted: from a sample, unless `is_exact`. None if they cannot be read."""
        task = self._residency.tasks.begin(None, evaluator.check_interrupt)
        try:
            return self._layout(source, source.estimated_rows(), set(columns), set(columns if is_exact else ()), task)
        except (SourceChanged, NotAccelerated):
            return None
        finally:
            self._residency.tasks.end(task)

    def computes(self, call: Call, scan: Scan, layout: TableLayout, evaluator: Evaluator) -> bool:
        """Whether kernels can compute the call from the scan's columns."""
        return trials.computes(call, scan, layout, Circumstances(self._target(), evaluator, (), self._value_tables))

    def has_widened(self, columns: Collection[tuple[TableName, str]]) -> bool:
        """Whether one of these has been found to have too many values for a value table."""
        for table, name in columns:
            known = self._predictions.get(table)
            layout = self._residency.last_layout(table, name) or (known and known.measured.get(name))
            if layout and trials.is_wide(layout):
                return True
        return False

    def _is_always_served(self, statement: Feasibility) -> bool:
        return statement.dependence is None and (statement.by_zones or self._device.capabilities.takes_any_program)

    def _can_ask_later(self, statement: Feasibility, sources: Mapping[TableName, Source]) -> bool:
        return all(
            sources[table].background or names <= self._residency.layouts(table, sources[table].last_version()).keys()
            for table, names in statement.columns.items()
        )

    def _start(self, question: _Question) -> None:
        with self._lock:
            if question.statement in self._in_background:
                return
            self._in_background.add(question.statement)
        tasks = self._residency.tasks
        task = tasks.begin(None, lambda: None, background=True)
        try:
            tasks.launch(task, partial(self._answer_in_background, question, task))
        except RuntimeError:  # No thread could be started.
            self._in_background.discard(question.statement)
            raise

    def _answer_in_background(self, question: _Question, task: LoadTask) -> None:
        try:
            self._answer(question, task)
        except duckdb.InterruptException:
            pass
        finally:
            self._in_background.discard(question.statement)

    def _answer(self, question: _Question, task: LoadTask) -> Verdict:
        layouts = None
        try:
            try:
                layouts = {table: self._asked_layout(question, table, task) for table in question.statement.columns}
            finally:
                # A write waits for the task, and need not wait for the lowering.
                self._residency.tasks.end(task)
            plan = _check_zone_maps if question.statement.by_zones else self._lower
            verdict = Verdict(None, plan(question, layouts))
        except duckdb.InterruptException:
            raise
        except SourceChanged:
            return Verdict()
        except NotAccelerated as decline:
            # A source's own refusal may pass, and is the load's to report.
            verdict = Verdict(None if layouts is None else without_traceback(decline))
        except Exception:
            # Whatever is wrong, the load or the run meets it too, and reports it.
            logger.debug("No verdict could be reached.", exc_info=True)
            verdict = Verdict()
        question.statement.last = question.case, verdict
        return verdict

    def _lower(self, question: _Question, layouts: Layouts) -> tuple[str, ...]:
        target, statistics = self._target(), TableStatistics(layouts, question.values)
        steps = []
        for fragment in question.statement.fragments:
            given = Circumstances(target, question.evaluator, question.values, self._value_tables)
            root = for_kernels(specialise(fragment.root, statistics), statistics)
            steps.append(lower(root, layouts, given).describe())
        return tuple(steps)

    def _target(self) -> Target:
        device = self._device
        return Target(device.expected_shape, device.is_gpu, device.budget.limit, device.capabilities)

    def _asked_layout(self, question: _Question, table: TableName, task: LoadTask) -> TableLayout:
        names, dependence = question.statement.columns[table], question.statement.dependence
        deciding = {name for name in names if dependence and (table, name) in dependence.columns}
        return self._layout(question.sources[table], question.rows[table], names, deciding, task)

    def _layout(self, source: Source, rows: int, names: Set[str], deciding: Set[str], task: LoadTask) -> TableLayout:
        table, version = source.name, source.last_version()
        resident = self._residency.layouts(table, version)
        rows = next((layout.rows for layout in resident.values()), rows)
        known, predictor = self._predictions_of(table, version), LayoutPredictor(source, rows, task)
        known.measured |= predictor.measured(sorted(deciding - resident.keys() - known.measured.keys()))
        known.sampled |= predictor.sampled(sorted(names - {*resident, *known.measured, *known.sampled}))
        layouts = known.sampled | known.measured | resident
        return TableLayout(rows, {name: layouts[name] for name in names})

    def _predictions_of(self, table: TableName, version: Version) -> _Predictions:
        with self._lock:
            known = self._predictions.pop(table, None)
            if len(self._predictions) >= MOST_TABLES:
                del self._predictions[next(iter(self._predictions))]
            if known is None or known.version != version or known.derived >= MOST_DERIVED:
                known = _Predictions(version)
            self._predictions[table] = known
            return known

    def _case(
        self, statement: Feasibility, sources: Mapping[TableName, Source], values: ParameterValues, evaluator: Evaluator
    ) -> _Case:
        columns, parameters = statement.dependence or ((), ())
        held = {table: found.columns for table in statement.columns if (found := self._residency.peek(table))}
        return _Case(
            tuple(sources[table].last_version() for table in statement.columns),
            tuple(sources[table].estimated_rows().bit_length() for table in statement.columns),
            tuple(held[table][name].serial if name in held.get(table, ()) else None for table, name in columns),
            repr([values[parameter.index] for parameter in parameters]),
            evaluator.settings,
        )


def _check_zone_maps(question: _Question, layouts: Layouts) -> tuple[str, ...]:
    bounded = {
        table: TableLayout(rows, {name: with_one_zone(layout) for name, layout in columns.items()})
        for table, (rows, columns) in layouts.items()
    }
    for fragment in question.statement.fragments:
        ZoneProgram(fragment.root).check(bounded, question.values)
    return ()


def _question(
    statement: Feasibility,
    case: _Case,
    sources: Mapping[TableName, Source],
    values: ParameterValues,
    evaluator: Evaluator,
) -> _Question:
    rows = {table: sources[table].estimated_rows() for table in statement.columns}
    return _Question(statement, case, sources, rows, values, evaluator)
