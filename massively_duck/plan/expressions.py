"""Scalar expressions and aggregate calls: small, immutable and hashable."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal

from massively_duck.plan.immutable import immutable
from massively_duck.plan.types import BOOLEAN, SqlType


@immutable
class Ref:
    """A column. Its id is unique in the whole plan."""

    id: int
    type: SqlType

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Ref and self.id == other.id and self.type == other.type)

    def __hash__(self) -> int:
        return self.id


@immutable
class Const:
    """A physical value (see `types`), or None for NULL. A BLOB is held as the text that casts to it."""

    value: int | float | str | None
    type: SqlType

    # By spelling, so that 0.0 is not -0.0 and NaN is itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.type == other.type and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@immutable
class Parameter:
    """A constant whose value comes with each run, at `index` of the run's `ParameterValues`. It is never NULL.

    One that `is_list` stands for any number of an IN list's items, at least one, and appears only among those.
    """

    index: int
    type: SqlType
    is_list: bool = False


# A physical value for each parameter of a plan, and a tuple of them for a list.
ParameterValues = Sequence[Any]


@immutable
class Call:
    """One of DuckDB's deterministic built-in functions by its own name (`+`, `~~`, `year`), or one of these forms:

    | Name | Arguments |
    |---|---|
    | `=`, `<>`, `<`, `<=`, `>`, `>=`, `is_distinct`, `is_not_distinct` | two of one type |
    | `and`, `or`, `coalesce` | two or more |
    | `not`, `is_null`, `is_not_null` | one |
    | `in` | the value, then the list |
    | `case` | when, then, when, then, ..., else |
    | `cast`, `try_cast` | one; the target is `type` |
    | `try` | one; NULL where it would raise |
    | `lambda` | its body, in which a call of `element` stands for its one parameter |
    | `name#3` | those of the function `name`; see `opaque`. The number keeps equal calls apart. |
    """

    name: str
    args: tuple[Expr, ...]
    type: SqlType
    # Every pass asks for these two, so they are made with the call, from those of its arguments.
    refs: frozenset[Ref] = field(init=False, repr=False, compare=False)
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.refs = refs(*self.args)  # type: ignore[misc]
        self._hash = hash((self.name, self.args, self.type.name))  # type: ignore[misc]

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.name, self.args, self.type)  # Strings hash differently in another process.


Expr = Ref | Const | Parameter | Call

TRUE = Const(1, BOOLEAN)
FALSE = Const(0, BOOLEAN)
UNKNOWN = Const(None, BOOLEAN)

# The name of a call that stands for a value which no plan can express. Its one argument says why.
INEXPRESSIBLE = "inexpressible"

# See `passes.split_averages`.
Split = Literal["never", "always", "if_not_null", "if_count_is_shared"]


@immutable
class AggregateCall:
    """An aggregate by its canonical name. A quantile has one argument and one `fraction`.

    Below the cut only one that picks a row has an `order`. `split` says when DuckDB computes an avg as sum / count.
    """

    name: str
    args: tuple[Expr, ...]
    type: SqlType
    distinct: bool = False
    filter: Expr | None = None
    fraction: Const | None = None
    descending: bool = False
    order: tuple[SortKey, ...] = ()
    split: Split = "never"
    may_cancel: bool = True  # False once a sum of floats is known to have no negative term.


@immutable
class SortKey:
    expr: Expr
    descending: bool
    nulls_first: bool


def opaque_function(name: str) -> str:
    """The function that an opaque call's name stands for; empty for any other call."""
    return name.rpartition("#")[0]


def walk(expr: Expr) -> Iterator[Expr]:
    stack = [expr]
    while stack:
        top = stack.pop()
        yield top
        if isinstance(top, Call):
            stack.extend(top.args)


def refs(*exprs: Expr) -> frozenset[Ref]:
    if len(exprs) == 1:
        (only,) = exprs
        return only.refs if type(only) is Call else frozenset(exprs if type(only) is Ref else ())  # type: ignore[arg-type]
    found: set[Ref] = set()
    for expr in exprs:
        if type(expr) is Ref:
            found.add(expr)
        elif type(expr) is Call:
            found |= expr.refs
    return frozenset(found)


def substitute(expr: Expr, columns: Mapping[Ref, Expr]) -> Expr:
    if isinstance(expr, Call):
        return Call(expr.name, tuple([substitute(arg, columns) for arg in expr.args]), expr.type)
    return columns.get(expr, expr) if isinstance(expr, Ref) else expr


def parameters(*exprs: Expr) -> frozenset[Parameter]:
    return frozenset(part for expr in exprs for part in walk(expr) if isinstance(part, Parameter))


def with_values(expr: Expr, values: ParameterValues) -> Expr:
    """The expression with a constant in place of each parameter, and nothing simplified."""
    if isinstance(expr, Parameter):
        return Const(values[expr.index], expr.type)
    if not isinstance(expr, Call):
        return expr
    args: list[Expr] = []
    for arg in expr.args:
        if isinstance(arg, Parameter) and arg.is_list:
            args += (Const(item, arg.type) for item in values[arg.index])
        else:
            args.append(with_values(arg, values))
    return Call(expr.name, tuple(args), expr.type)


def amount_of(amount: int | Parameter, values: ParameterValues) -> int:
    """A count of rows, such as a LIMIT's, in this run."""
    return int(values[amount.index]) if isinstance(amount, Parameter) else amount
