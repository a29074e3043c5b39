"""How many rows a plan yields, by the classic assumptions: uniform values, independent predicates, keys that match."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from massively_duck.plan.expressions import TRUE, Call, Const, Expr, Parameter, Ref, amount_of, refs, with_values
from massively_duck.plan.generated_rows import MOST_GENERATED_ROWS, generated_rows
from massively_duck.plan.immutable import immutable
from massively_duck.plan.intervals import interval_of
from massively_duck.plan.literals import MICROSECONDS_PER_DAY
from massively_duck.plan.logic import unwidened
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    JoinKey,
    Node,
    Project,
    Scan,
    Shared,
    TableFunction,
    TopK,
    TopPerGroup,
    Union,
    Values,
    Window,
)
from massively_duck.plan.periods import period_days
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.types import DATE, TICKS_PER_SECOND, TIMESTAMP

# System R's guesses, for predicates that statistics say nothing about.
_EQUALITY = 1 / 10
_INEQUALITY = 1 / 3
_UNMATCHED = 1 / 2  # Of the rows of an outer join.
_LISTINGS = frozenset({"=", "in", "or"})
_PATTERNS = frozenset({"~~", "~~*", "prefix", "suffix", "contains", "regexp_matches", "regexp_full_match"})

# Distinct counts are estimates, so a key counts as unique when it has at least this share of the rows.
_NEARLY_ALL = 0.7

ROUNDINGS = frozenset({"floor", "ceil", "ceiling", "round", "trunc"})
_PART_VALUES = {"quarter": 4, "month": 12, "monthname": 12, "week": 53, "day": 31, "dayofyear": 366, "hour": 24}
_PART_VALUES |= {"dayofweek": 7, "isodow": 7, "dayname": 7, "minute": 60, "second": 60}


@immutable
class _Domain:
    """The values that a column has where it is made, before any filter: in node `source`, of `rows` rows."""

    source: int
    rows: float
    distinct: float | None = None
    low: float | None = None
    high: float | None = None
    nullable: bool = True
    is_key: bool = False  # Known to hold no value twice, or to be dense enough that it need not.
    is_padded: bool = False  # With NULLs, by an outer join.


_PIPELINED = (Filter, Project, Join, AsofJoin)


def _driver(node: Node) -> Node:
    while isinstance(node, _PIPELINED):
        node = node.inputs[0]
    return node


class Estimator:
    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self._rows: dict[int, tuple[Node, float]] = {}  # Holding the node keeps its address from being reused.
        self._domains: dict[Ref, _Domain] = {}

    def rows(self, node: Node) -> float:
        """At least 1, so that ratios are always defined."""
        known = self._rows.get(id(node))
        if known is None:
            inputs = list(map(self.rows, node.inputs))
            known = self._rows[id(node)] = node, max(self._estimate(node, inputs), 1.0)
        return known[1]

    def driving_rows(self, node: Node) -> float:
        """The rows that enter the pipeline which ends at `node`, before its filters and joins."""
        return self.rows(_driver(node))

    def distinct(self, node: Node, exprs: Sequence[Expr]) -> float:
        """How many different values these expressions take together over `node`'s rows."""
        rows, values = self.rows(node), self._combinations(exprs)
        # As many draws from the domain as there are rows; but a key never repeats.
        return min(rows, values) if values >= self.driving_rows(node) else values * -math.expm1(-rows / values)

    def likely_unique(self, node: Node, exprs: Sequence[Expr], if_unknown: bool = False) -> bool:
        self.rows(node)
        driver = _driver(node)
        # However few its groups are, part of an aggregate's key does not tell them apart.
        wanted = self._combinations([key for key, _ in driver.keys]) if isinstance(driver, Aggregate) else 0.0
        return self._combinations(exprs, unknown_is_key=if_unknown) >= _NEARLY_ALL * max(wanted, self.rows(driver))

    def looks_like_key(self, node: Node, exprs: Sequence[Expr]) -> bool:
        """Whether these may be their table's primary key, which has no NULL, and room for a value in each row."""
        self.rows(node)
        driver = _driver(node)
        own = [expr for expr in exprs if self._domain(expr).source == id(driver)]
        columns = [expr for expr in own if not (isinstance(expr, Ref) and self._domain(expr).nullable)]
        return isinstance(driver, Scan) and self._combinations(columns, unknown_is_key=True) >= self.rows(driver)

    def survival(self, join: Join) -> float:
        """The rows that a join gives for each row that probes it."""
        left, right = self.rows(join.left), self.rows(join.right)
        domain, residual = self._key_domain(join.keys), self.selectivity(join.residual)
        if len(join.keys) == 1 and join.kind in ("inner", "left"):
            # A table's own key may have far more values than refer to it, as a calendar has. Each row finds only one.
            sides = (self._domain(join.keys[0].left), left), (self._domain(join.keys[0].right), right)
            domain = max(domain, *(min(side.rows, rows) * side.is_key for side, rows in sides))
        if (interval := interval_of(join)) and interval.holds_a_point:  # Bands and periods seldom overlap.
            residual = min(residual, domain / right)
        if join.kind == "inner":
            return right / domain * residual
        if join.kind == "left":
            return max(right / domain * residual, 1.0)
        if join.kind in ("single", "mark"):
            return 1.0
        built = [key.right for key in join.keys]
        possible = max(domain, min(self._combinations(built), self.driving_rows(join.right)))
        matched = min(self.distinct(join.right, built) / possible, 1.0) * residual
        return matched if join.kind == "semi" else max(1 - matched, _EQUALITY)

    def selectivity(self, predicates: Iterable[Expr]) -> float:
        """The share of rows that pass. `rows` must have seen the nodes that make the predicates' columns."""
        share = 1.0
        bounds: dict[Expr, dict[str, float]] = {}
        listed: dict[Ref, float] = {}  # Lists of one column's values are far from independent.
        for predicate in predicates:
            passing = self._passing(predicate)
            if isinstance(predicate, Call) and self._position(predicate) is not None:
                sides = bounds.setdefault(unwidened(predicate.args[0]), {"<": 1.0, ">": 1.0})
                sides[predicate.name[0]] = min(sides[predicate.name[0]], passing)
            elif isinstance(predicate, Call) and predicate.name in _LISTINGS and len(read := refs(predicate)) == 1:
                (ref,) = read
                listed[ref] = min(listed.get(ref, 1.0), passing)
            else:
                share *= passing
        for column, sides in bounds.items():
            share *= max(sides["<"] + sides[">"] - 1, 1 / self._combinations([column], unknown_is_key=True))
        return share * math.prod(listed.values())

    def _estimate(self, node: Node, inputs: list[float]) -> float:
        match node:
            case Scan():
                return self._scan(node)
            case Values() | TableFunction():
                rows = max(min(generated_rows(node), MOST_GENERATED_ROWS), 1)
                self._domains.update({ref: _Domain(id(node), rows, rows) for ref in node.columns})
                return rows
            case AsofJoin():
                return inputs[0]
            case Filter():
                return inputs[0] * self.selectivity(node.predicates)
            case Project():
                self._define(node.columns)
            case Aggregate():
                groups = self.distinct(node.input, [expr for _, expr in node.keys]) if node.keys else 1.0
                self._define(node.keys)
                self._domains.update({ref: _Domain(id(node), groups, math.sqrt(groups)) for ref, _ in node.aggregates})
                return groups
            case Join():
                if node.kind in ("left", "single"):
                    self._domains.update({ref: replace(self._domain(ref), is_padded=True) for ref in node.right.output})
                return inputs[0] * self.survival(node)
            case Shared():
                self._define(zip(node.columns, node.input.output, strict=True))
            case Union():
                for ref, *parts in zip(node.columns, *(branch.output for branch in node.branches), strict=True):
                    counts = [self._domain(part).distinct for part in parts]
                    distinct = max(filter(None, counts)) if all(counts) else None
                    self._domains[ref] = _Domain(id(node), sum(inputs), distinct)
            case TopK():
                return min(inputs[0], amount_of(node.count, self._statistics.values))
            case TopPerGroup():
                count = amount_of(node.count, self._statistics.values)
                return min(inputs[0], count * max(self.distinct(node.input, node.partition), 1.0))
            case Window():
                self._domains.update({ref: _Domain(id(node), inputs[0]) for ref, _ in node.calls})
        return sum(inputs)

    def _scan(self, scan: Scan) -> float:
        rows = float(max(self._statistics.rows(scan.table), 1))
        for ref, name in scan.columns:
            known = self._statistics.column(scan.table, name)
            distinct = rows if known.unique else known.distinct
            low, high = known.low, known.high
            if distinct is None and isinstance(low, int) and isinstance(high, int):
                distinct = high - low + 1
            if distinct is None and ref.type.name in ("BOOLEAN", "ENUM"):
                distinct = ref.type.limits[1] + 1
            distinct = None if distinct is None else min(max(distinct, 1), rows)
            is_key = known.unique or (isinstance(low, int) and isinstance(high, int) and high - low + 1 == rows)
            self._domains[ref] = _Domain(id(scan), rows, distinct, low, high, known.nullable, is_key)
        return rows

    def _key_domain(self, keys: Sequence[JoinKey]) -> float:
        """How many values the two sides' keys are drawn from."""
        sides = [key.left for key in keys], [key.right for key in keys]
        sizes = [self._combinations(side, unknown_is_key=True) for side in sides]
        domains = [self._domain(expr) for side in sides for expr in side]
        if len(keys) == 1 and all(domain.distinct and domain.distinct < domain.rows for domain in domains):
            return max(sizes)
        # A size is then a row count: take the smaller side to own the key, and the other to refer to it.
        return min(sizes)

    def _define(self, columns: Iterable[tuple[Ref, Expr]]) -> None:
        self._domains.update({ref: self._domain(expr) for ref, expr in columns})

    def _combinations(self, exprs: Sequence[Expr], unknown_is_key: bool = False) -> float:
        """Columns of one table have no more combinations than it has rows."""
        by_source: dict[int, float] = {}
        for domain in map(self._domain, exprs):
            distinct = domain.distinct or (domain.rows if unknown_is_key else math.sqrt(domain.rows))
            by_source[domain.source] = min(by_source.get(domain.source, 1.0) * distinct, domain.rows)
        return max(math.prod(by_source.values()), 1.0)

    def _domain(self, expr: Expr) -> _Domain:
        if isinstance(expr, Ref):
            return self._domains.get(expr) or _Domain(expr.id, 2.0, 2.0)
        if isinstance(expr, Const | Parameter):
            return _Domain(0, 1.0, 1.0)
        is_midnight = expr.name == "cast" and (expr.args[0].type, expr.type) == (DATE, TIMESTAMP)
        if is_midnight or unwidened(expr) is not expr:
            inner = self._domain(expr.args[0])
            factor = MICROSECONDS_PER_DAY if is_midnight else 10 ** (expr.type.scale - expr.args[0].type.scale)
            if inner.low is None or inner.high is None:
                return inner
            return replace(inner, low=inner.low * factor, high=inner.high * factor)
        columns = sorted(refs(expr), key=lambda ref: ref.id)
        widest = max(map(self._domain, columns), key=lambda domain: domain.rows, default=_Domain(0, 1.0))
        varying = [arg for arg in expr.args if refs(arg)]
        distinct = min(self._combinations(varying if len(varying) == 1 else columns), self._result_values(expr))
        return _Domain(widest.source, widest.rows, distinct)

    def _result_values(self, expr: Call) -> float:
        """A bound on a function's distinct results."""
        if expr.type.name == "BOOLEAN":
            return 2
        if expr.name == "case":
            return sum(self._combinations([arm]) for arm in (*expr.args[1::2], expr.args[-1]))
        is_whole = expr.type.is_integer or (expr.name in ROUNDINGS and len(expr.args) == 1)
        if is_whole and (span := self.span(expr)) is not None:
            return span + 1
        last = self._peek(expr.args[-1]) if expr.args else TRUE
        if expr.name == "%" and isinstance(last, Const) and last.type.is_integer:
            return max(abs(int(last.value or 1)), 1)
        if (days := self._days(expr)) is not None:
            constants = [each for each in map(self._peek, expr.args) if isinstance(each, Const)]
            if period := period_days(expr, constants):
                return days / period + 1
        return _PART_VALUES.get(expr.name, math.inf)

    def _days(self, expr: Call) -> float | None:
        """The days that a function's one column covers, if that holds moments."""
        column, *others = expr.refs or (None,)
        if column is None or others or not (column.type == DATE or column.type.is_timestamp):
            return None
        domain = self._domain(column)
        if domain.low is None or domain.high is None:
            return None
        return (domain.high - domain.low) / (86_400 * TICKS_PER_SECOND[column.type.name] if column.type != DATE else 1)

    def span(self, expr: Expr) -> float | None:
        """The distance from a number's least value to its greatest, if it is a linear function of one column."""
        if not (expr.type.is_exact_number or expr.type.is_float):
            return None
        if isinstance(expr, Ref):
            domain = self._domain(expr)
            if domain.low is None or domain.high is None or not math.isfinite(domain.high - domain.low):
                return None
            return float(domain.high - domain.low) / 10.0**expr.type.scale
        if not isinstance(expr, Call) or not expr.args:
            return None
        if expr.name == "cast" or (expr.name in ROUNDINGS and len(expr.args) == 1):
            return self.span(expr.args[0])
        if expr.name not in ("+", "-", "*", "/", "//") or len(expr.args) != 2:
            return None
        varying, fixed = expr.args if expr.name in ("/", "//") or refs(expr.args[0]) else expr.args[::-1]
        span, factor = self.span(varying), self._magnitude(fixed)
        if span is None or not factor:
            return None
        return span if expr.name in ("+", "-") else span * factor if expr.name == "*" else span / factor

    def _magnitude(self, expr: Expr) -> float | None:
        known = self._peek(expr)
        if isinstance(known, Call) and known.name == "cast":
            return self._magnitude(known.args[0])
        if isinstance(known, Const) and isinstance(known.value, int | float):
            return abs(known.value) / 10.0**known.type.scale
        return None

    def _peek(self, expr: Expr) -> Expr:
        """A parameter as the constant that it is in this run."""
        is_single = isinstance(expr, Parameter) and not expr.is_list
        return with_values(expr, self._statistics.values) if is_single else expr

    def _items(self, item: Expr) -> int:
        return len(self._statistics.values[item.index]) if isinstance(item, Parameter) and item.is_list else 1

    def _passing(self, predicate: Expr) -> float:
        predicate = self._peek(predicate)
        if not isinstance(predicate, Call):
            return float(predicate == TRUE) if isinstance(predicate, Const) else 1 / 2
        args = predicate.args
        match predicate.name:
            case "and":
                return self.selectivity(args)
            case "or":
                return 1 - math.prod(1 - self._passing(arg) for arg in args)
            case "not":
                return 1 - self._passing(args[0])
            case "=" | "is_not_distinct":
                return self._equal(*args)
            case "<>" | "is_distinct":
                return max(1 - self._equal(*args), _EQUALITY)
            case "in":
                return min(self._equal(args[0], args[1]) * sum(map(self._items, args[1:])), 1.0)
            case "is_null" | "is_not_null":
                domain = self._domain(args[0])
                nulls = _UNMATCHED if domain.is_padded else _EQUALITY if domain.nullable else 0.0
                return nulls if predicate.name == "is_null" else 1 - nulls
        position = self._position(predicate)
        if position is not None:
            return position if predicate.name[0] == "<" else 1 - position
        return _EQUALITY if predicate.name in _PATTERNS else _INEQUALITY

    def _equal(self, left: Expr, right: Expr) -> float:
        if not isinstance(right, Const | Parameter):
            return 1 / self._key_domain([JoinKey(left, right)])
        distinct = self._domain(left).distinct
        return 1 / distinct if distinct else _EQUALITY

    def _position(self, comparison: Call) -> float | None:
        """For a comparison with a constant, the share of the column's range that lies below the border it draws."""
        if comparison.name not in ("<", "<=", ">", ">="):
            return None
        domain, bound = self._domain(comparison.args[0]), self._peek(comparison.args[1])
        if not isinstance(bound, Const) or not isinstance(bound.value, int | float):
            return None
        if domain.low is None or domain.high is None:
            return None
        step = 0 if bound.type.is_float else 1
        span = domain.high - domain.low + step
        below = bound.value - domain.low + step * (comparison.name in ("<=", ">"))
        return min(max(below / span, 0.0), 1.0) if 0 < span < math.inf and math.isfinite(below) else None
