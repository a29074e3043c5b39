"""Merges variances, covariances and regressions from each partition's count, means and sums of squared deviations.

A group's sum is that of the partitions' own sums, and of their means' squared deviations from the group's mean.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable

from massively_duck.cluster.planning.partials import Partials, both, compare, fail_if, function, present, real
from massively_duck.plan.expressions import AggregateCall, Call, Expr
from massively_duck.plan.logic import call as apply
from massively_duck.plan.types import BIGINT, BOOLEAN, DOUBLE

# A mean that is off by a few units in its last place then changes a variance by less than one part in a billion.
_MOST_MAGNIFIED = 2.0**19

_NULL, _NAN = real(None), real(math.nan)


def _over(dividend: Expr, divisor: Expr) -> Expr:
    return function("/", dividend, divisor)


def _root(value: Expr) -> Expr:
    return function("sqrt", value)


def _if_zero(value: Expr, then: Expr, otherwise: Expr) -> Expr:
    return Call("case", (compare("=", value, real(0)), then, otherwise), DOUBLE)


def _per_degree(total: Expr, n: Expr) -> Expr:
    degrees = function("-", n, real(1))
    return _if_zero(degrees, _NULL, _over(total, degrees))


def _correlation(n: Expr, xx: Expr, xy: Expr, yy: Expr) -> Expr:
    spread = function("*", _root(_over(xx, n)), _root(_over(yy, n)))
    return _if_zero(spread, _NAN, _over(_over(xy, n), spread))


# The results for one row or more, from the statistics that `codegen.aggregates.moments` names.
FORMULAS: dict[str, Callable[..., Expr]] = {
    "var_samp": lambda n, xx: _per_degree(xx, n),
    "var_pop": lambda n, xx: _over(xx, n),
    "stddev_samp": lambda n, xx: _root(_per_degree(xx, n)),
    "stddev_pop": lambda n, xx: _root(_over(xx, n)),
    "sem": lambda n, xx: _over(_root(_over(xx, n)), _root(n)),
    "covar_samp": lambda n, xy: _per_degree(xy, n),
    "covar_pop": lambda n, xy: _over(xy, n),
    "corr": _correlation,
    "regr_avgx": lambda x: x,
    "regr_avgy": lambda y: y,
    "regr_sxx": lambda xx: xx,
    "regr_syy": lambda yy: yy,
    "regr_sxy": lambda xy: xy,
    "regr_slope": lambda xx, xy: _if_zero(xx, _NAN, _over(xy, xx)),
    "regr_intercept": lambda x, y, xx, xy: _if_zero(xx, _NULL, function("-", y, function("*", _over(xy, xx), x))),
    "regr_r2": lambda xx, xy, yy: _if_zero(
        xx, _NULL, _if_zero(yy, real(1), function("*", _over(xy, xx), _over(xy, yy)))
    ),
}


def merge(partials: Partials, call: AggregateCall) -> Expr:
    formula, statistics = FORMULAS[call.name], _Statistics(partials, call)
    names = list(inspect.signature(formula).parameters)
    known = list(map(statistics.named, names))
    are_finite = apply("and", [Call("isfinite", (value,), BOOLEAN) for value in known])
    result = fail_if(apply("not", [are_finite]), "A variance is not finite.", formula(*known))
    for variable in sorted({variable for name in names if len(name) == 2 for variable in name}):
        result = fail_if(statistics.is_blurred(variable), "A variance is too small beside its mean.", result)
    return Call("case", (compare(">", statistics.named("n"), real(0)), result, _NULL), DOUBLE)


class _Statistics:
    def __init__(self, partials: Partials, call: AggregateCall) -> None:
        self._partials, self._call = partials, call
        self._variables = {"y": call.args[0], "x": call.args[-1]}
        count = AggregateCall("regr_count", tuple(self._variables.values()), BIGINT, filter=call.filter)
        self._rows = apply("cast", [partials.partial(count)], DOUBLE)

    def named(self, name: str) -> Expr:
        if name == "n":
            return self._total(self._rows)
        if len(name) == 1:
            return _over(self._total(self._weighted(name)), _at_least_one(self.named("n")))
        between = function("*", self._rows, function("*", *map(self._deviation, name)))
        total = self._total(function("+", self._of_partition(f"regr_s{name}"), between))
        # The partitions' means of a constant may differ in their last bits.
        is_constant = apply("or", [self._is_constant(variable) for variable in dict.fromkeys(name)])
        return Call("case", (is_constant, function("*", total, real(0)), total), DOUBLE)

    def is_blurred(self, variable: str) -> Expr:
        """Whether the rounding of the partitions' means would show in the sum of squares."""
        weight = function("abs", function("*", self._weighted(variable), self._deviation(variable)))
        squares = self.named(variable * 2)
        is_small = compare("<", function("*", squares, real(_MOST_MAGNIFIED)), self._total(weight))
        return apply("and", [apply("not", [self._is_constant(variable)]), is_small])

    def _of_partition(self, name: str) -> Expr:
        args = tuple(self._variables.values())
        return self._partials.partial(AggregateCall(name, args, DOUBLE, filter=self._call.filter))

    def _weighted(self, variable: str) -> Expr:
        return function("*", self._rows, self._of_partition(f"regr_avg{variable}"))

    def _total(self, value: Expr) -> Expr:
        return self._partials.final("sum", value, DOUBLE)

    def _deviation(self, variable: str) -> Expr:
        total, rows = (
            self._partials.over_group("sum", each, DOUBLE) for each in (self._weighted(variable), self._rows)
        )
        return function("-", self._of_partition(f"regr_avg{variable}"), _over(total, _at_least_one(rows)))

    def _is_constant(self, variable: str) -> Expr:
        value, partials = self._variables[variable], self._partials
        wanted = both(self._call.filter, *(present(other) for other in self._call.args if other != value))
        low, high = (AggregateCall(end, (value,), value.type, filter=wanted) for end in ("min", "max"))
        return compare("=", *(partials.final(end.name, partials.partial(end), end.type) for end in (low, high)))


def _at_least_one(rows: Expr) -> Expr:
    return function("greatest", rows, real(1))
