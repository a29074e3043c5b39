"""Declines the casts that DuckDB's optimiser may move into its CSV reader.

The reader then parses the column's text as the cast's type, which can give another value: `2.50` becomes '2.50' and not
'2.5' as a VARCHAR, and 3 and not 2 as an INTEGER. The cast moves if it is all that the query reads of the column, and
only projections lie between the two. A CTE or a filter between them keeps it where it is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Call, Expr, Ref, refs
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Aggregate, Filter, Node, Project, Scan
from massively_duck.plan.traverse import expressions, nodes

# Each CSV source, with the lower-case names of the columns that come from its files' paths.
CsvSources = Mapping[TableName, AbstractSet[str]]

# These may become true for every row once their constants are known, and the filter is then gone.
_CONDITIONALS = ("or", "not", "case", "coalesce")
_OPERATORS = ("+", "-", "*", "/", "//", "||")


def reject_reader_casts(imported: Node, normalised: Node, sources: CsvSources) -> None:
    """`imported` still has the query's CTEs, and `normalised` only the columns that are read."""
    near = set(_cast_near_reader(imported, sources))
    if not near:
        return
    everything = list(nodes(normalised))
    evaluated = [expr for node in everything for expr in _evaluated(node)]
    uses = Counter(use for expr in (*evaluated, *normalised.output) for use in _uses(expr))
    items = {item for node in everything for expr in _projected(node) for item in _simplified(expr)}
    filtered = {id(node.input) for node in everything if isinstance(node, Filter) and _stays(node, sources)}
    for scan in (node for node in everything if isinstance(node, Scan) and id(node) not in filtered):
        for ref, name in (column for column in scan.columns if (scan.table, column[1]) in near):
            forms = [use for use in uses if ref in refs(use)]
            # An expression that occurs twice becomes the item of a projection.
            if len(forms) == 1 and _may_differ(cast := forms[0]) and (cast in items or uses[cast] > 1):
                raise NotAccelerated(
                    "source",
                    f"DuckDB may read {name} of {scan.table.table} as {cast.type.sql} instead of casting it, which can "
                    "give other values. Give read_csv that type in its option `types`.",
                )


def _cast_near_reader(root: Node, sources: CsvSources) -> Iterator[tuple[TableName, str]]:
    for node in nodes(root):
        if isinstance(node, Project | Aggregate):
            below = node.input
            while isinstance(below, Project | Filter):
                below = below.input
            if isinstance(below, Scan) and below.table in sources:
                cast = refs(*[use for expr in expressions(node) for use in _uses(expr) if _may_differ(use)])
                yield from ((below.table, name) for ref, name in below.columns if ref in cast)


def _evaluated(node: Node) -> Sequence[Expr]:
    return [expr for ref, expr in node.columns if ref != expr] if isinstance(node, Project) else expressions(node)


def _projected(node: Node) -> Sequence[Expr]:
    """What DuckDB may compute in a projection. It rewrites `avg(x)` and `sum(x + 1)` to a sum and a count of `x`."""
    if not isinstance(node, Aggregate):
        return _evaluated(node) if isinstance(node, Project) else ()
    arguments = [(call.name, call.args[0]) for _, call in node.aggregates if call.args]
    return [arg for name, arg in arguments if name == "avg" or (name == "sum" and arg not in _simplified(arg))]


def _simplified(expr: Expr) -> Iterator[Expr]:
    """What it may become once its constants are known, as `x * 1` and `CASE WHEN 2 > 1 THEN x END` become `x`."""
    if isinstance(expr, Call) and expr.name in _OPERATORS and len(variable := list(filter(refs, expr.args))) == 1:
        yield from _simplified(variable[0])
    elif isinstance(expr, Call) and expr.name == "case" and not refs(expr.args[0]):
        for branch in (*expr.args[1::2], expr.args[-1]):
            yield from _simplified(branch)
    else:
        yield expr


def _uses(expr: Expr) -> Iterator[Expr]:
    """Each mention of a column, with the cast that is directly around it."""
    is_cast = isinstance(expr, Call) and expr.name in ("cast", "try_cast") and isinstance(expr.args[0], Ref)
    if is_cast or isinstance(expr, Ref):
        yield expr
    elif isinstance(expr, Call):
        for arg in expr.args:
            yield from _uses(arg)


def _may_differ(use: Expr) -> bool:
    """A whole number's text is the same number in any numeric type."""
    is_number = use.type.is_exact_number or use.type.is_float
    return isinstance(use, Call) and not (is_number and use.args[0].type.is_integer)


def _stays(node: Filter, sources: CsvSources) -> bool:
    """DuckDB applies a filter on the paths' columns to the list of files, and not to rows."""
    scan = node.input
    if not isinstance(scan, Scan) or scan.table not in sources:
        return False
    stored = {ref for ref, name in scan.columns if name.lower() not in sources[scan.table]}
    plain = (each for each in node.predicates if not (isinstance(each, Call) and each.name in _CONDITIONALS))
    return not stored.isdisjoint(refs(*plain))
