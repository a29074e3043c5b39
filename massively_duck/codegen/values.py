"""SQL values in a row program: the terms that hold them, and what is known of them before any row is read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.ir import (
    BOOL,
    F32,
    F64,
    FALSE,
    I32,
    I64,
    I128,
    TEXT,
    U8,
    U16,
    U32,
    U64,
    U128,
    UNSIGNED,
    Term,
    Type,
    both,
    ne,
    negated,
)
from massively_duck.plan.immutable import immutable
from massively_duck.plan.types import BOOLEAN, SqlType

INT128_LIMITS = (-(2**127), 2**127 - 1)
# The term of a value that only describes others, by its type and range.
NO_TERM = FALSE


@immutable
class Value:
    """Where `null` holds, `term` is arbitrary, unless this is a `Text`, which is then empty."""

    type: SqlType
    term: Term
    null: Term

    @property
    def kind(self) -> Type:
        """The narrowest type of the IR that holds it."""
        raise NotImplementedError

    @property
    def nullable(self) -> bool:
        return self.null != FALSE


@immutable
class Integer(Value):
    """A physical value from `low` to `high`, or a position in `dictionary`. `code` holds `(term - low) / step`."""

    low: int
    high: int
    step: int = 1
    code: Term | None = None
    dictionary: pa.Array | None = None

    @property
    def kind(self) -> Type:
        return signed_kind(self.low, self.high)

    @property
    def span(self) -> int:
        return (self.high - self.low) // self.step


class Grid(NamedTuple):
    """Bounds on a float that is never NaN. If `divisions` is not 0, the float is a whole number divided by that."""

    low: float
    high: float
    divisions: int = 0


class LazyGrid(NamedTuple):
    """The grid of `term`. Finding it may tie the plan to a parameter, so only a key does."""

    term: Term
    find: Callable[[], Grid | None]


@immutable
class Real(Value):
    """`exact` is the number that this was cast from without loss.

    An `approximate` one may differ from DuckDB's, by at most `error` where that is known; see `error_bounds`.
    """

    exact: Integer | None = None
    approximate: bool = False
    error: Term | None = None
    is_mostly_exact: bool = False  # Its error is zero in ordinary rows.
    grid: LazyGrid | None = None

    @property
    def kind(self) -> Type:
        return float_kind(self.type)


@immutable
class Text(Value):
    @property
    def kind(self) -> Type:
        return TEXT


def signed_kind(low: int, high: int) -> Type:
    return I32 if -(2**31) <= low <= high < 2**31 else I64 if -(2**63) <= low <= high < 2**63 else I128


def unsigned_kind(greatest: int) -> Type:
    return U32 if greatest < 2**32 else U64 if greatest < 2**64 else U128


def narrowest_kind(greatest: int) -> Type:
    return U8 if greatest < 2**8 else U16 if greatest < 2**16 else unsigned_kind(greatest)


def float_kind(sql_type: SqlType) -> Type:
    return F32 if sql_type.name == "FLOAT" else F64


def wrapping(ir: Builder, hint: str, kind: Type, number: int, of: Term | None = None) -> Term:
    """A scalar of the unsigned type that is as wide as `kind`, equal to `number` in arithmetic that wraps."""
    return ir.scalar(hint, UNSIGNED[kind.size], number % (1 << kind.bits), of)


def boolean(ir: Builder, holds: Term, null: Term = FALSE) -> Integer:
    name = ir.condition(holds)
    return Integer(BOOLEAN, name, ir.condition(null), 0, 1, code=name)


def as_condition(value: Value) -> Term:
    """A BOOLEAN's value as a condition, whatever integer holds it."""
    return value.term if value.term.type is BOOL else ne(value.term, 0)


def is_true(value: Value) -> Term:
    return both(as_condition(value), negated(value.null))


def is_false(value: Value) -> Term:
    return both(negated(as_condition(value)), negated(value.null))


def from_code(ir: Builder, like: Integer, code: Term, null: Term) -> Integer:
    """The value with this code, in the range of `like`."""
    if like.dictionary is not None:
        term = code.to(I32)
    else:
        kind = like.kind
        offset = code.to(UNSIGNED[kind.size])
        if like.step != 1:
            offset *= wrapping(ir, "step", kind, like.step, code)
        term = ir.let(kind, offset + wrapping(ir, "low", kind, like.low, code))
    return Integer(like.type, term, null, like.low, like.high, like.step, code, like.dictionary)


def code_of(ir: Builder, value: Integer) -> Term:
    if value.code is not None:
        return value.code
    low = wrapping(ir, "low", value.kind, value.low, value.term)
    return ir.let(unsigned_kind(value.span), value.term.to(low.type) - low, "code")


def on_grid(value: Real, find: Callable[[], Grid | None]) -> Real:
    return replace(value, grid=LazyGrid(value.term, find))


def grid_of(value: Value) -> Grid | None:
    grid = value.grid if isinstance(value, Real) else None
    return grid.find() if grid is not None and grid.term == value.term else None


def as_integer(value: Value) -> Integer:
    assert isinstance(value, Integer), value
    return value


def dictionary_of(value: Value) -> pa.Array | None:
    return value.dictionary if isinstance(value, Integer) else None
