"""A fragment's physical plans: a few variants for the present columns, each for constants that are alike."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from massively_duck.codegen.arguments import Array, Scratch
from massively_duck.physical.builder import Circumstances, Ranges
from massively_duck.physical.feedback import Feedback
from massively_duck.physical.lowering import Layouts, lower
from massively_duck.physical.plan import LaunchStep, PhysicalPlan, Target
from massively_duck.physical.reuse import ValueTableCache
from massively_duck.physical.selectivity import Selectivity, Shares, are_near
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Join, Node, Scan
from massively_duck.plan.passes import for_kernels, specialise
from massively_duck.plan.statistics import CopiedStatistics, Statistics
from massively_duck.plan.traverse import contains, nodes
from massively_duck.storage.column import ResidentTable
from massively_duck.storage.statistics import TableStatistics

MOST_VARIANTS = 8
# Each refit may change the counts' meaning and so call for another.
MOST_REFITS = 3
# Any number of rows is served as well by a plan that has no join and no larger table than this.
_SMALL_TABLE_BYTES = 2**20


class Priced(NamedTuple):
    """A fragment as the cost model has specialised it, and the statistics from which it did."""

    root: Node
    statistics: CopiedStatistics

    def holds_for(self, fragment: Node, present: Statistics) -> bool:
        """The passes take some statistics as proofs, and the columns may have been loaded or changed since."""
        then, scans = self.statistics, (node for node in nodes(fragment) if isinstance(node, Scan))
        return then.values == present.values and all(
            then.rows(scan.table) == present.rows(scan.table)
            and all(then.column(scan.table, name) == present.column(scan.table, name) for _, name in scan.columns)
            for scan in scans
        )


class Request(NamedTuple):
    """One run's needs. With `partitions`, the last of the values is the number of the one to compute."""

    tables: Mapping[TableName, ResidentTable]
    values: ParameterValues
    target: Target
    evaluator: Evaluator
    value_tables: ValueTableCache
    priced: Priced | None = None
    partitions: int = 1


@dataclass(slots=True, eq=False)
class Variant:
    """`refitted` is a plan for the counts that runs have found, which takes over once it is compiled."""

    root: Node  # With its joins in order.
    shares: Shares
    partitions: int
    feedback: Feedback
    plan: PhysicalPlan
    is_sensitive: bool  # To the shares.
    wants_refit: bool = False
    refitted: PhysicalPlan | None = None
    refits: int = 0
    last_ms: float = 0.0  # In kernels.


@dataclass(slots=True)
class _Columns:
    """The columns and settings that variants were made for."""

    key: list[object]
    layouts: Layouts
    selectivity: Selectivity
    watchers: list[object]
    variants: tuple[Variant, ...] = ()  # The newest first.


class FragmentPlans:
    """It lives with the statement's logical plan. Its variants are dropped when any of their columns is."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.is_worth_compiling = False  # Once one of them has been compiled, so is each later one.
        self._columns: _Columns | None = None
        self._ranges: Ranges = {}
        self._last_feedback: Feedback | None = None

    def variant(self, request: Request) -> Variant:
        """One that serves the request, made now if there is none. Raises `NotAccelerated`."""
        columns, values, shares, alike = self._current(request), request.values, None, None
        for variant in columns.variants:
            if variant.partitions == request.partitions:
                if variant.is_sensitive and shares is None:
                    shares = columns.selectivity.shares(values)
                if not variant.is_sensitive or are_near(shares or (), variant.shares):
                    if variant.plan.serves(values):
                        return variant
                    alike = alike or variant
        statistics = TableStatistics(columns.layouts, values)
        root = alike.root if alike else for_kernels(self._specialised(request.priced, statistics), statistics)
        feedback = Feedback(alike.feedback if alike else None if columns.variants else self._last_feedback)
        plan, shares = self._lower(root, columns.layouts, feedback, request), columns.selectivity.shares(values)
        # A small plan beside a sensitive one must leave that one its constants.
        has_rival = any(other.is_sensitive for other in columns.variants)
        is_sensitive = bool(shares) and (has_rival or contains(root, Join) or _has_large_tables(plan))
        variant = Variant(root, shares, request.partitions, feedback, plan, is_sensitive)
        columns.variants = (variant, *columns.variants[: MOST_VARIANTS - 1])
        if request.partitions == 1:
            self._last_feedback = feedback
        return variant

    def replan(self, variant: Variant, request: Request) -> PhysicalPlan:
        """A plan for the request, and for the counts that the variant's runs have found."""
        columns = self._current(request)
        plan = self._lower(variant.root, columns.layouts, variant.feedback, request)
        if variant.shares and not variant.is_sensitive and _has_large_tables(plan):
            variant.shares, variant.is_sensitive = columns.selectivity.shares(request.values), True
        return plan

    def _specialised(self, priced: Priced | None, statistics: Statistics) -> Node:
        return priced.root if priced and priced.holds_for(self.root, statistics) else specialise(self.root, statistics)

    def _lower(self, root: Node, layouts: Layouts, feedback: Feedback, request: Request) -> PhysicalPlan:
        _, values, target, evaluator, value_tables, _, partitions = request
        return lower(
            root, layouts, Circumstances(target, evaluator, values, value_tables, feedback, self._ranges), partitions
        )

    def _current(self, request: Request) -> _Columns:
        tables, key = request.tables, list[object]([request.evaluator.settings])
        for table in tables.values():
            key += table.rows, [column.serial for column in table.columns.values()]
        columns = self._columns
        if columns is None or columns.key != key:
            owner = weakref.ref(self)

            def drop(_: object) -> None:
                if (plans := owner()) is not None:
                    plans._columns = None

            layouts = {name: table.layout for name, table in tables.items()}
            watchers: list[object] = [weakref.ref(c, drop) for table in tables.values() for c in table.columns.values()]
            selectivity = Selectivity(self.root, TableStatistics(layouts, request.values))
            columns = self._columns = _Columns(key, layouts, selectivity, watchers)
        return columns


def _has_large_tables(plan: PhysicalPlan) -> bool:
    arguments = (argument for step in plan.steps if isinstance(step, LaunchStep) for argument in step.arguments)
    memories = (argument.memory for argument in arguments if isinstance(argument, Array))
    tables = (memory for memory in memories if isinstance(memory, Scratch) and memory is not plan.result.memory)
    return any(table.nbytes > _SMALL_TABLE_BYTES for table in tables)
