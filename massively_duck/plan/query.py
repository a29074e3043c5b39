"""From DuckDB's bound plan to fragments that can be accelerated, and SQL for the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

from massively_duck.plan.bound.document import has_collation, no_aggregate, parse
from massively_duck.plan.bound.tree import TreeImport, output_collations
from massively_duck.plan.cut import Cut, has_lower_cut
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derivable import Circumstances
from massively_duck.plan.describe import describe
from massively_duck.plan.evaluation import Definitions
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import Call, Expr, Parameter, ParameterValues, Ref, opaque_function
from massively_duck.plan.functions import FunctionCatalog, unplanned
from massively_duck.plan.garbage import with_deferred_collection
from massively_duck.plan.names import TableName
from massively_duck.plan.obstacles import Unsupported
from massively_duck.plan.opaque import split_ending, with_ending
from massively_duck.plan.operators import Node, Scan
from massively_duck.plan.ordering import Ordering, split_ordering
from massively_duck.plan.passes import normalise
from massively_duck.plan.passes.derive_columns import ColumnDerivation, Kernels
from massively_duck.plan.passes.derive_parameters import DerivedParameters, derive_parameters
from massively_duck.plan.reader_casts import CsvSources, reject_reader_casts
from massively_duck.plan.render import Renderer
from massively_duck.plan.traverse import map_expressions, nodes, plan_parameters, plan_with_values, rewrite, select
from massively_duck.plan.types import SqlType

_NONE: Mapping[TableName, Any] = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class Fragment:
    """`columns` is what it reads of each table: nothing, for a bare count(*)."""

    root: Node
    columns: Mapping[TableName, frozenset[str]]


@dataclass(frozen=True, slots=True)
class QueryPlan:
    """`declined` says why each heavy operator in the remainder is there. `leftover_tables` are those it scans.

    With `reads_clock`, the time of planning is in the plan as a constant, so it serves one execution.
    The first parameters are the plan's arguments. The others are `derived` from those.
    Should one of the `narrow_columns` outgrow a value table, a new plan would derive a column from it.
    """

    fragments: tuple[Fragment, ...]
    names: tuple[str, ...]
    types: tuple[SqlType, ...]
    leftover_tables: frozenset[TableName]
    declined: tuple[NotAccelerated, ...]
    reads_clock: bool
    remainder: Node
    output: tuple[Ref, ...]
    collations: tuple[str, ...]
    derived: Definitions
    narrow_columns: frozenset[tuple[TableName, str]] = frozenset()
    is_lowest: bool = False

    @property
    def has_lower_cut(self) -> bool:
        return not (self.is_lowest or self.reads_clock) and any(has_lower_cut(each.root) for each in self.fragments)

    def values(self, arguments: list[Any], evaluator: Evaluator) -> ParameterValues:
        """All the parameters' values for a run. Raises `NoValue`."""
        return (*arguments, *self.derived.evaluate(arguments, evaluator))

    def render(
        self, results: Sequence[str], tables: Mapping[TableName, str] = _NONE, values: ParameterValues = ()
    ) -> str:
        """The whole query's SQL, given a FROM item, without an alias, for each fragment's columns c0 to cN.

        `tables` gives FROM items for the leftover tables that are not to be read by their own names.
        """
        remainder = plan_with_values(self.remainder, values) if values else self.remainder
        return Renderer(results, tables).statement(remainder, self.output, self.names, self.collations)

    def render_prepared(
        self, results: Sequence[str], tables: Mapping[TableName, str] = _NONE
    ) -> tuple[str, list[Parameter]]:
        """As `render`, with `$1`, `$2` and so on for the parameters that are returned. `value_sql` spells a value."""
        used = plan_parameters(self.remainder)
        numbered = {parameter: replace(parameter, index=place) for place, parameter in enumerate(used)}

        def renumber(expr: Expr) -> Expr:
            if isinstance(expr, Call):
                return Call(expr.name, tuple(map(renumber, expr.args)), expr.type)
            return numbered[expr] if isinstance(expr, Parameter) else expr

        remainder = rewrite(self.remainder, lambda node: map_expressions(node, renumber))
        return Renderer(results, tables).statement(remainder, self.output, self.names, self.collations), used

    def after_ordering(self) -> tuple[Ordering, QueryPlan] | None:
        """The ORDER BY and LIMIT that can be applied to the fragment's rows, and the plan that is then left."""
        split = None if any(self.collations) else split_ordering(self.remainder, self.output)
        return split and (split[0], replace(self, remainder=split[1], output=split[2]))

    def describe(self) -> str:
        """What runs where: DuckDB runs all that is not under an accelerated part."""
        return describe(self.remainder, [fragment.root for fragment in self.fragments])


@with_deferred_collection
def plan_query(
    plan_json: str,
    names: Sequence[str],
    evaluator: Evaluator,
    unsupported: Unsupported,
    functions: FunctionCatalog,
    tables: Mapping[TableName, TableName] = _NONE,
    arguments: int = 0,
    kernels: Kernels | None = None,
    lowest: bool = False,
    csv: CsvSources = _NONE,
) -> QueryPlan:
    """Raises `NotAccelerated` if no part can be accelerated. `tables` renames the stand-ins that were bound.

    `arguments` counts the parameters in `plan_json`. With any, this may also raise `NeedsConstant`.
    Without `kernels`, no column is derived. `lowest` is the `Cut`'s.
    """
    derived = DerivedParameters(arguments)
    try:
        document = parse(plan_json)
        imported = TreeImport(functions, tables)
        try:
            root, output = imported.operator(document)
        except LookupError as error:
            raise NotAccelerated("no_plan", f"DuckDB's plan has a form that is not known: {error!r}.") from error
        ending, written = split_ending(select(root, list(dict.fromkeys(output))), imported.scalars.opaque_calls)
        root = normalise(written, evaluator)
        if csv:
            reject_reader_casts(written, root, csv)
        root = derive_parameters(root, derived) if arguments else root
        derivation = None
        if kernels is not None:
            given = Circumstances(kernels.settings, has_collation(plan_json), imported.scalars.reads_clock)
            derivation = ColumnDerivation(kernels, given, evaluator, derived)
        cut = Cut(root, unsupported, derived, derivation, lowest)
        remainder = with_ending(cut.remainder, ending)
        remainder = derive_parameters(remainder, derived) if arguments and ending else remainder
    except RecursionError:
        raise NotAccelerated("too_large", "The plan is nested too deeply.") from None
    opaque = list(map(opaque_function, imported.scalars.opaque_calls))
    if not cut.fragments:
        raise cut.declined[0] if cut.declined else unplanned(opaque[0]) if opaque else no_aggregate()
    for name in opaque:
        functions.require_repeatable(name, evaluator)
    if len(names) != len(output):
        raise NotAccelerated("no_plan", f"The plan has {len(output)} columns and the query {len(names)}.")
    return QueryPlan(
        tuple(Fragment(fragment, columns_read(fragment)) for fragment in cut.fragments),
        tuple(names),
        tuple(ref.type for ref in output),
        frozenset(columns_read(cut.remainder)),
        tuple(cut.declined),
        imported.scalars.reads_clock,
        remainder,
        tuple(output),
        tuple(output_collations(document)),
        Definitions(list(derived.definitions)),
        frozenset(kernels.narrow if kernels else ()),
        lowest,
    )


def columns_read(root: Node) -> dict[TableName, frozenset[str]]:
    columns: dict[TableName, frozenset[str]] = {}
    for node in nodes(root):
        if isinstance(node, Scan):
            columns[node.table] = columns.get(node.table, frozenset()) | {name for _, name in node.columns}
    return columns
