"""Has DuckDB compute, as a table loads, the expressions of its columns that kernels cannot.

SELECT sum((props ->> 'n')::INT) FROM t   ->   SELECT sum(n) FROM t, where n is a derived column

The check for a failed row stays where the expression was, so filters and CASE guard it as before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Protocol

from massively_duck.plan.as_text import FromText, groups_as_text, text_of, travels_as_text
from massively_duck.plan.counted_intervals import counted_interval
from massively_duck.plan.decline import NeedsConstant, NotAccelerated
from massively_duck.plan.derivable import Circumstances, derived_columns, is_derivable
from massively_duck.plan.derived import DerivedColumn, ExpressionSettings
from massively_duck.plan.evaluation import evaluate_constants
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import (
    TRUE,
    UNKNOWN,
    AggregateCall,
    Call,
    Const,
    Expr,
    Parameter,
    Ref,
    parameters,
    refs,
    substitute,
    walk,
)
from massively_duck.plan.logic import call
from massively_duck.plan.names import TableName
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    TopK,
    TopPerGroup,
    Union,
    Window,
)
from massively_duck.plan.passes.derive_parameters import DerivedParameters
from massively_duck.plan.passes.prune_columns import prune_columns
from massively_duck.plan.passes.scan_unnested import scan_unnested
from massively_duck.plan.remainder import Unnest
from massively_duck.plan.traverse import expressions, extend, map_expressions, nodes, rewrite, select, with_inputs
from massively_duck.plan.types import BOOLEAN, VARCHAR, SqlType

# Substituting through a chain of projections can double an expression at each step.
_MOST_TERMS = 2000

# Kernels match a constant against `lower(x)` without building it.
_MATCHES = ("=", "~~", "contains", "prefix", "suffix")

_UNSIGNED = SqlType("UTINYINT")

# A node with more columns, and an expression over them.
_Provided = tuple[Node, Expr]


class Kernels(Protocol):
    """What kernels can compute from one statement's tables."""

    @property
    def settings(self) -> ExpressionSettings: ...

    @property
    def narrow(self) -> Collection[tuple[TableName, str]]:
        """The columns that `lack` has counted on to have few values."""

    def may_lack(self, call: Call) -> bool:
        """Whether the data decides if they can compute this call, or they never can. It must be quick."""

    def lack(self, call: Call, table: TableName, names: Mapping[Ref, str]) -> bool:
        """Whether they cannot compute it from these columns, as far as is known."""


class ColumnDerivation:
    """Rewrites the subplans of one query."""

    def __init__(
        self, kernels: Kernels, given: Circumstances, evaluator: Evaluator, derived: DerivedParameters
    ) -> None:
        self.kernels, self.given, self.evaluator, self._derived = kernels, given, evaluator, derived

    def __call__(self, root: Node, numbering: Numbering) -> Node:
        """The subplan with derived columns, perhaps under a `FromText`. Raises `NeedsConstant`."""
        if not any(map(self._may_gain, nodes(root))):
            return root
        unnested = scan_unnested(root, numbering, self.given, self.require_constant)
        nested = [ref for ref in root.output if not ref.type.can_be_resident]
        if nested and all(travels_as_text(ref.type) for ref in nested):
            texts = dict(zip(nested, numbering.like([*map(text_of, nested)]), strict=True))
            columns = [(texts[ref], text_of(ref)) if ref in texts else (ref, ref) for ref in root.output]
            carried = self._rewritten(unnested, columns, numbering)
            if carried and all(ref.type.can_be_resident for node in nodes(carried) for ref in node.output):
                restored = (Call("cast", (texts[ref],), ref.type) if ref in texts else ref for ref in root.output)
                return FromText(carried, tuple(zip(root.output, restored, strict=True)))
        columns = [(ref, ref) for ref in root.output]
        return self._rewritten(unnested, columns, numbering, is_new=unnested is not root) or root

    def _rewritten(
        self, root: Node, columns: Sequence[tuple[Ref, Expr]], numbering: Numbering, is_new: bool = False
    ) -> Node | None:
        """A plan that gives these columns of `root`; None if it gains nothing. A top-k stays on top, with its keys."""
        body, top = (root.input, root) if isinstance(root, TopK) else (root, None)
        if top is not None:
            keys = [(numbering.column(key.expr.type), key.expr) for key in top.order]
            keys = [(expr, expr) if isinstance(expr, Ref) else (ref, expr) for ref, expr in keys]
            columns = list(dict.fromkeys((*columns, *keys)))
            top = replace(
                top, order=tuple(replace(key, expr=ref) for key, (ref, _) in zip(top.order, keys, strict=True))
            )
        rewriting, whole = _Rewriting(self, numbering), Project(body, tuple(columns))
        rewritten = rewriting.whole(whole)
        if not (is_new or rewriting.has_derived):
            return None
        rewritten = select(prune_columns(rewritten), whole.output)
        return rewritten if top is None else replace(top, input=rewritten)

    def require_constant(self, expr: Expr) -> None:
        """A column is named after its constants, so none can be a parameter."""
        if varying := parameters(expr):
            defined = {parameter: definition for definition, parameter in self._derived.definitions.items()}
            raise NeedsConstant(*(each.index for each in parameters(*(defined.get(each, each) for each in varying))))

    def is_candidate(self, expr: Call) -> bool:
        if not (expr.refs and expr.type.can_be_resident):
            return False
        return any(refs(arg) and not arg.type.can_be_resident for arg in expr.args) or self.kernels.may_lack(expr)

    def _may_gain(self, node: Node) -> bool:
        if isinstance(node, Scan):
            return not _are_resident(node.output)
        if isinstance(node, Aggregate) and not _are_resident(expressions(node)):
            return True
        calls = (part for expr in expressions(node) if type(expr) is Call for part in walk(expr) if type(part) is Call)
        return isinstance(node, Unnest) or any(map(self.is_candidate, calls))


class _Rewriting:
    """Parents come before their inputs, so the largest expression is derived, from definitions that are untouched."""

    def __init__(self, query: ColumnDerivation, numbering: Numbering) -> None:
        self._query, self._numbering = query, numbering
        self._shared: dict[int, Node] = {}  # Each one's definition, which only gains columns at its end.
        self.has_derived = False

    def whole(self, root: Node) -> Node:
        def note(node: Node) -> Node:
            if isinstance(node, Shared):
                self._shared.setdefault(node.id, node.input)
            return node

        rewrite(root, note)
        root = self._visit(root)
        for shared_id in reversed(self._shared):
            definition = self._shared[shared_id]
            self._shared[shared_id] = select(self._visit(definition), definition.output)
        return self._install(root, {}) if self._shared else root

    def _install(self, node: Node, installed: dict[int, Node]) -> Node:
        if not isinstance(node, Shared):
            return with_inputs(node, [self._install(child, installed) for child in node.inputs])
        if node.id not in installed:
            definition = self._shared[node.id]
            installed[node.id] = select(self._install(definition, installed), definition.output)
        return self._widened(node, installed[node.id])

    def _widened(self, use: Shared, definition: Node) -> Shared:
        return Shared(definition, use.id, use.columns + self._numbering.like(definition.output[len(use.columns) :]))

    def _visit(self, node: Node) -> Node:
        if isinstance(node, Shared) or not node.inputs:
            return node
        if isinstance(node, Aggregate):
            for ref, _ in node.keys:
                if not ref.type.can_be_resident and (grouped := self._from_key(node, text_of(ref))):
                    self.has_derived = True
                    return self._visit(grouped[0])
            aggregates = tuple((ref, self._counting(each)) for ref, each in node.aggregates)
            self.has_derived |= aggregates != node.aggregates
            node = replace(node, aggregates=aggregates)
        inputs = list(node.inputs)

        def derive(expr: Expr) -> Expr:
            if not isinstance(expr, Call):
                return expr
            if self._query.is_candidate(expr):
                for side, child in enumerate(inputs):
                    if expr.refs <= child.output_set and (found := self._provide(child, expr)):
                        inputs[side], self.has_derived = found[0], True
                        return found[1]
            match expr:
                case Call(name, (Call("lower" | "upper", (text,)) as cased, Const() | Parameter() as other)) if (
                    name in _MATCHES
                ):
                    return Call(name, (replace(cased, args=(derive(text),)), other), expr.type)
                case Call("+" | "-") if expr.type.is_timestamp:  # Kernels need the count, and not the interval.
                    args = (within(arg) if counted_interval(arg) else derive(arg) for arg in expr.args)
                    return Call(expr.name, tuple(args), expr.type)
            return within(expr)

        def within(expr: Expr) -> Expr:
            return Call(expr.name, tuple(map(derive, expr.args)), expr.type) if isinstance(expr, Call) else expr

        node = map_expressions(node, derive)
        return with_inputs(node, [self._visit(child) for child in inputs])

    def _counting(self, aggregate: AggregateCall) -> AggregateCall:
        """Counting nested values needs only to know which are NULL, or which are equal."""
        if aggregate.name != "count" or aggregate.args[0].type.can_be_resident:
            return aggregate
        (value,) = aggregate.args
        if not aggregate.distinct:
            return replace(aggregate, args=(Call("case", (call("is_not_null", [value]), TRUE, UNKNOWN), BOOLEAN),))
        return replace(aggregate, args=(text_of(value),)) if self._compares_as_text(value) else aggregate

    def _compares_as_text(self, value: Expr) -> bool:
        return groups_as_text(value.type) and not self._query.given.compares_by_collation

    def _provide(self, node: Node, expr: Expr) -> _Provided | None:
        """`expr`, of the node's columns, from derived ones. None if it need not or cannot be."""
        match node:
            case Scan():
                return self._from_scan(node, expr)
            case Project():
                return self._from_project(node, expr)
            case Shared():
                return self._from_shared(node, expr)
            case Union():
                return self._from_union(node, expr)
            case Aggregate():
                return self._from_key(node, expr)
            case Filter() | Window() | TopK() | TopPerGroup() | Join() | AsofJoin():
                inputs = list(node.inputs)
                for side, child in enumerate(inputs):
                    if refs(expr) <= child.output_set and (found := self._provide(child, expr)):
                        is_padded = side and not (isinstance(node, Join) and node.kind == "inner")
                        if is_padded and not (found := self._for_unmatched_rows(expr, *found)):
                            return None
                        inputs[side] = found[0]
                        return with_inputs(node, inputs), found[1]
        return None

    def _from_key(self, node: Aggregate, expr: Expr) -> _Provided | None:
        """The text of a nested key, by grouping on that instead."""
        key = next((ref for ref, _ in node.keys if expr == text_of(ref) and self._compares_as_text(ref)), None)
        if key is None:
            return None
        text = self._numbering.column(VARCHAR)
        grouped = replace(node, keys=tuple((text, text_of(e)) if ref == key else (ref, e) for ref, e in node.keys))
        return extend(grouped, [(key, Call("cast", (text,), key.type))]), text

    def _from_scan(self, scan: Scan, expr: Expr) -> _Provided | None:
        query, names = self._query, dict(scan.columns)
        if not (isinstance(expr, Call) and expr.refs and is_derivable(expr, query.given)):
            return None
        if _are_resident(expr.refs) and not query.kernels.lack(expr, scan.table, names):
            return None
        query.require_constant(expr)
        held = {name: ref for ref, name in scan.columns}

        def column(name: DerivedColumn) -> Ref:
            return held.get(name) or held.setdefault(name, self._numbering.column(name.type))

        values, failures = derived_columns(expr, names, query.given)
        result = column(values) if failures is None else _checked(column(values), column(failures))
        added = tuple((ref, name) for name, ref in held.items() if ref not in names)
        return Scan(scan.table, scan.columns + added), result

    def _from_project(self, node: Project, expr: Expr) -> _Provided | None:
        inner = substitute(expr, dict(node.columns))
        if next(islice(walk(inner), _MOST_TERMS, None), None) is not None or not refs(inner):
            return None
        found = self._provide(node.input, inner)
        if found is None:
            if _are_resident(refs(expr)) or not _are_resident(refs(inner)):
                return None
            # Kernels tabulate it, once the nested value is no column of its own.
            whole = self._numbering.column(expr.type)
            return Project(node.input, (*node.columns, (whole, inner))), whole
        passed = tuple((ref, ref) for ref in _in_order(found[1]) if ref not in node.output_set)
        return Project(found[0], node.columns + passed), found[1]

    def _from_shared(self, use: Shared, expr: Expr) -> _Provided | None:
        definition = self._shared[use.id]
        found = self._provide(definition, substitute(expr, dict(zip(use.columns, definition.output, strict=False))))
        if found is None:
            return None
        columns = dict.fromkeys((*definition.output, *_in_order(found[1])))
        definition = self._shared[use.id] = select(found[0], list(columns))
        use = self._widened(use, definition)
        return use, substitute(found[1], dict(zip(definition.output, use.columns, strict=True)))

    def _from_union(self, node: Union, expr: Expr) -> _Provided | None:
        """A branch that derives nothing computes the expression itself."""
        own = [substitute(expr, dict(zip(node.columns, each.output, strict=True))) for each in node.branches]
        found = [self._provide(branch, each) for branch, each in zip(node.branches, own, strict=True)]
        if not any(found):
            return None
        branches = []
        for branch, each, provided in zip(node.branches, own, found, strict=True):
            source, value = provided or (branch, self._of_constants(branch, each) or each)
            added = self._numbering.column(expr.type)
            branches.append(select(extend(source, [(added, value)]), (*branch.output, added)))
        result = self._numbering.column(expr.type)
        return Union(tuple(branches), (*node.columns, result)), result

    def _of_constants(self, node: Node, expr: Expr) -> Const | None:
        """The value of an expression of the NULLs with which a full join pads its rows."""
        while isinstance(node, Project) and all(type(dict(node.columns)[ref]) is not Call for ref in refs(expr)):
            expr, node = substitute(expr, dict(node.columns)), node.input
        return None if refs(expr) else self._constant(expr)

    def _for_unmatched_rows(self, expr: Expr, node: Node, value: Expr) -> _Provided | None:
        """An outer join pads a derived column with NULL, which need not be the expression's value for NULLs."""
        padding = self._constant(substitute(expr, {ref: Const(None, ref.type) for ref in refs(expr)}))
        if padding is None or padding.value is None:
            return None if padding is None else (node, value)
        present = self._numbering.column(BOOLEAN)
        chosen = Call("case", (call("is_null", [present]), padding, value), expr.type)
        return extend(node, [(present, TRUE)]), chosen

    def _constant(self, expr: Expr) -> Const | None:
        self._query.require_constant(expr)
        try:
            return evaluate_constants([expr], self._query.evaluator)[0]
        except NotAccelerated:
            return None


def _are_resident(exprs: Iterable[Expr]) -> bool:
    return all(expr.type.can_be_resident for expr in exprs)


def _in_order(expr: Expr) -> list[Ref]:
    return sorted(refs(expr), key=lambda ref: ref.id)


def _checked(value: Ref, failure: Ref) -> Expr:
    """`value`, after a cast that fails for a marked row. If no row is marked, the column's range removes the check."""
    passes = Call("=", (Call("cast", (failure,), _UNSIGNED), Const(0, _UNSIGNED)), BOOLEAN)
    return Call("case", (passes, value, value), value.type)
