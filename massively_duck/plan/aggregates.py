"""Facts about DuckDB's aggregate functions. Which of them kernels compute is in `codegen.aggregates.registry`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from massively_duck.plan.expressions import AggregateCall, Expr, SortKey
    from massively_duck.plan.types import SqlType


_IGNORE_ORDER = """
    count_star count count_if count_tuples sum avg min max bool_and bool_or bit_and bit_or bit_xor var_samp var_pop
    stddev_samp stddev_pop covar_samp covar_pop corr regr_count regr_avgx regr_avgy regr_sxx regr_syy regr_sxy
    regr_slope regr_intercept regr_r2 quantile_cont quantile_disc entropy favg fsum kahan_sum sumkahan kurtosis
    kurtosis_pop mad median product sem skewness approx_count_distinct histogram
"""
# But for the last bits of floats.
IGNORE_ORDER = frozenset(_IGNORE_ORDER.split())

_BY_SECOND_ARGUMENT = frozenset(f"arg_{end}{nulls}" for end in ("min", "max") for nulls in ("", "_null", "_nulls_last"))
# These give the first argument of one row, or of the first n.
PICKS = _BY_SECOND_ARGUMENT | {"any_value", "first", "last"}
# These give the same for any order of the rows, and however often each comes.
IDEMPOTENT = frozenset({"min", "max", "bool_and", "bool_or", "bit_and", "bit_or"})
KNOWN = IGNORE_ORDER | PICKS | {"list", "string_agg", "approx_quantile", "approx_top_k", "mode"}

ALIASES = {
    "arbitrary": "first",
    "argmax": "arg_max",
    "argmin": "arg_min",
    "array_agg": "list",
    "countif": "count_if",
    "group_concat": "string_agg",
    "listagg": "string_agg",
    "max_by": "arg_max",
    "mean": "avg",
    "min_by": "arg_min",
    "quantile": "quantile_disc",
    "stddev": "stddev_samp",
    "variance": "var_samp",
}

# Over no rows these are 0, and all others are NULL.
COUNTS = frozenset({"count_star", "count", "count_tuples", "regr_count", "approx_count_distinct", "entropy"})

# A sum of floats has cancelled if it is under this share of terms of both signs. Its leading digits may then depend on
# the order of addition, so DuckDB answers. Among millions of groups, some come near zero by chance.
CANCELLED_SHARE, CANCELLED_SHARE_OF_A_GROUP = 2.0**-20, 2.0**-36


def needs_an_order(call: AggregateCall) -> bool:
    """Whether its answer is set by the order in which DuckDB reads the rows."""
    is_collected = call.name in ("list", "string_agg") and not call.distinct
    return not call.order and (is_collected or call.name in ("first", "last", "approx_top_k"))


def wanted_count(call: AggregateCall) -> Expr | None:
    """The n of a call that gives a list of the first n values."""
    values = 2 if call.name in _BY_SECOND_ARGUMENT else 1 if call.name in ("min", "max") else len(call.args)
    return call.args[values] if len(call.args) > values else None


def picking_order(call: AggregateCall) -> tuple[SortKey, ...]:
    """The order in which the row that a pick, `min` or `max` gives comes first."""
    from massively_duck.plan.expressions import SortKey  # Not at the top, for the same reason as NumPy below.

    if call.name == "last":
        return tuple(SortKey(key.expr, not key.descending, not key.nulls_first) for key in call.order)
    if call.name in ("first", "any_value"):
        return call.order
    return SortKey(call.args[call.name in _BY_SECOND_ARGUMENT], "max" in call.name, False), *call.order


def average_precision(argument: SqlType) -> type[np.floating[Any]]:
    """The type in which DuckDB's own avg divides an exact sum: `long double`, unless the argument has 16 bits."""
    import numpy as np  # Not at the top, since every statement is searched for the names above.

    return np.float64 if is_averaged_in_double(argument) else np.longdouble


def is_averaged_in_double(argument: SqlType) -> bool:
    return argument.name == "SMALLINT" or (argument.name == "DECIMAL" and argument.width <= 4)
