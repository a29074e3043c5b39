"""The typed IR of row programs: terms, statements, and the program that one kernel runs.

Every term has a type, and the operands of an operator have the same one: the constructors here insert the conversions.
Integer arithmetic wraps. Only `select` is lazy.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple


class Type(enum.Enum):
    """Values are (name, bytes, rank). Of two operands, the one of lower rank is converted."""

    BOOL = "bool", 1, 0
    U8 = "u8", 1, 1
    U16 = "u16", 2, 2
    I32 = "i32", 4, 3
    U32 = "u32", 4, 4
    I64 = "i64", 8, 5
    U64 = "u64", 8, 6
    I128 = "i128", 16, 7
    U128 = "u128", 16, 8
    F32 = "f32", 4, 9
    F64 = "f64", 8, 10
    TEXT = "Str", 16, 11  # An address and a length.

    def __init__(self, label: str, size: int, rank: int) -> None:
        self.label, self.size, self.rank, self.bits = label, size, rank, 8 * size
        self.is_float, self.is_signed = label[0] == "f", label[0] == "i"
        self._least = -(1 << self.bits - 1) if self.is_signed else 0
        self._end = self._least + (1 << self.bits)

    __hash__ = object.__hash__

    def holds(self, number: int) -> bool:
        return self._least <= number < self._end


BOOL, U8, U16, I32, U32, I64, U64, I128, U128, F32, F64, TEXT = Type
_LEAST_RANK = I32.rank  # Of an operand.
UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64, 16: U128}  # By size.


class Term(NamedTuple):
    """An expression. Python's operators build terms, but for `==` and `!=`, which compare them; see `eq` and `ne`.

    | `op` | Meaning | `detail` |
    |---|---|---|
    | `literal` | | its value |
    | `row` | the number of the row that the scan is at | |
    | `variable`, `mutable`, `sink` | what a statement or the program declared | hint and number |
    | `scalar`, `array` | an argument of the kernel; an array's type is its elements' | hint and number |
    | `spilled` | a scalar that lies in the bytes `args[0]` | its offset |
    | `view` | the array that starts `args[1]` bytes into the bytes `args[0]` | |
    | `load` | `args[0][args[1]]` | |
    | `scanned` | `args[0][row]`, which may be loaded a tile at a time | |
    | `convert`, `select`, `not`, `neg`, `~`, C's binary operators | as in C | |
    | any other | a call; see `intrinsics` | |
    """

    op: str
    type: Type
    args: tuple[Term, ...] = ()
    detail: Any = None

    def __add__(self, other: Operand) -> Term:  # type: ignore[override]
        return binary("+", self, other)

    def __sub__(self, other: Operand) -> Term:
        return binary("-", self, other)

    def __rsub__(self, other: Operand) -> Term:
        return binary("-", other, self)

    def __mul__(self, other: Operand) -> Term:  # type: ignore[override]
        return binary("*", self, other)

    def __truediv__(self, other: Operand) -> Term:
        """Integers are divided toward zero."""
        return binary("/", self, other)

    def __mod__(self, other: Operand) -> Term:
        return binary("%", self, other)

    def __and__(self, other: Operand) -> Term:
        return binary("&", self, other)

    def __or__(self, other: Operand) -> Term:
        return binary("|", self, other)

    def __xor__(self, other: Operand) -> Term:
        return binary("^", self, other)

    def __lshift__(self, other: Operand) -> Term:
        return _shift("<<", self, other)

    def __rshift__(self, other: Operand) -> Term:
        return _shift(">>", self, other)

    def __neg__(self) -> Term:
        operand = _promoted(self)
        return Term("neg", operand.type, (operand,))

    def __invert__(self) -> Term:
        operand = _promoted(self)
        return Term("~", operand.type, (operand,))

    def __lt__(self, other: Operand) -> Term:  # type: ignore[override]
        return Term("<", BOOL, unified(self, other))

    def __le__(self, other: Operand) -> Term:  # type: ignore[override]
        return Term("<=", BOOL, unified(self, other))

    def __gt__(self, other: Operand) -> Term:  # type: ignore[override]
        return Term(">", BOOL, unified(self, other))

    def __ge__(self, other: Operand) -> Term:  # type: ignore[override]
        return Term(">=", BOOL, unified(self, other))

    def to(self, target: Type) -> Term:
        if self.type is target:
            return self
        if self.op == "literal" and not self.type.is_float and (target.is_float or target.holds(self.detail)):
            return literal(self.detail, target)
        return make_term(("convert", target, (self,), None))


# A number takes the type of the term beside it. It is written into the kernel, so it must not come from a user.
Operand = Term | int | float


# Takes all four fields as one tuple, and half the time of `Term(...)`.
make_term: Callable[[tuple[str, Type, tuple[Term, ...], Any]], Term] = partial(tuple.__new__, Term)


def literal(value: int | float, kind: Type) -> Term:
    return Term("literal", kind, (), float(value)) if kind.is_float else _whole_literal(value, kind)


# Programs are kept for as long as their plans, and most of their terms are leaves. So they share those, which spares
# the garbage collector a sixth of a plan's objects.
@lru_cache(maxsize=1024)
def _whole_literal(value: int | float, kind: Type) -> Term:
    return Term("literal", kind, (), bool(value) if kind is BOOL else int(value))


@lru_cache(maxsize=2**14)
def named(op: str, kind: Type, hint: str, number: int) -> Term:
    """A variable, an argument or a sink."""
    return make_term((op, kind, (), (hint, number)))


def zero(kind: Type) -> Term:
    """For TEXT, the empty string."""
    return literal(0, kind)


TRUE, FALSE, ROW = literal(True, BOOL), literal(False, BOOL), Term("row", U32)


def _promoted(term: Term) -> Term:
    return term if term.type.rank >= _LEAST_RANK else term.to(I32 if term.type is BOOL else U32)


def _beside(number: int | float, other: Type) -> Term:
    if isinstance(number, float) or other.is_float:
        return literal(number, other if other.is_float else F64)
    fitting = other if other.holds(number) else next(kind for kind in (I64, U64, I128) if kind.holds(number))
    return _whole_literal(number, fitting)


def unified(x: Operand, y: Operand) -> tuple[Term, Term]:
    """The two operands in one type."""
    if type(x) is Term and type(y) is Term and x.type is y.type and x.type.rank >= _LEAST_RANK:
        return x, y
    if not isinstance(x, Term):
        assert isinstance(y, Term)
        x = _beside(x, _promoted(y).type)
    x = _promoted(x)
    y = _promoted(y) if isinstance(y, Term) else _beside(y, x.type)
    return (x, y.to(x.type)) if x.type.rank >= y.type.rank else (x.to(y.type), y)


def binary(op: str, x: Operand, y: Operand) -> Term:
    operands = unified(x, y)
    return make_term((op, operands[0].type, operands, None))


def _shift(op: str, x: Term, by: Operand) -> Term:
    x = _promoted(x)
    return x if by == 0 else Term(op, x.type, (x, by.to(U32) if isinstance(by, Term) else literal(by, U32)))


def eq(x: Operand, y: Operand) -> Term:
    return make_term(("==", BOOL, unified(x, y), None))


def ne(x: Operand, y: Operand) -> Term:
    return make_term(("!=", BOOL, unified(x, y), None))


def select(condition: Term, then: Operand, otherwise: Operand) -> Term:
    """Only the chosen side is evaluated."""
    if not (isinstance(then, Term) and isinstance(otherwise, Term) and then.type is otherwise.type):
        then, otherwise = unified(then, otherwise)
    if condition.op == "literal":
        return then if condition.detail else otherwise
    return Term("select", then.type, (condition, then, otherwise))


def and_then(first: Term, second: Term) -> Term:
    """`both`, where the second may be evaluated only if the first holds."""
    return select(first, second, FALSE)


def both(*conditions: Term) -> Term:
    return _connect("&", conditions, TRUE, FALSE)


def either(*conditions: Term) -> Term:
    return _connect("|", conditions, FALSE, TRUE)


def _connect(op: str, conditions: tuple[Term, ...], neutral: Term, decisive: Term) -> Term:
    terms = [term for term in dict.fromkeys(conditions) if term != neutral]
    if decisive in terms:
        return decisive
    return Term(op, BOOL, tuple(terms)) if len(terms) > 1 else terms[0] if terms else neutral


def negated(condition: Term) -> Term:
    if condition.op == "literal":
        return FALSE if condition.detail else TRUE
    return condition.args[0] if condition.op == "not" else Term("not", BOOL, (condition,))


def load(array: Term, index: Term | int) -> Term:
    return make_term(("load", array.type, (array, index if isinstance(index, Term) else literal(index, U32)), None))


def view(data: Term, start: Term, kind: Type) -> Term:
    return Term("view", kind, (data, start))


class Check(enum.IntEnum):
    """Why a kernel gave up. DuckDB then runs the query, and gives its own answer or error."""

    OVERFLOW = 1
    DIVISION_BY_ZERO = 2
    FAILED_CAST = 3
    FUNCTION_ERROR = 4
    SECOND_MATCH = 5
    TOO_MANY_ROWS = 6
    FLOATS_CANCEL = 7
    TOO_CLOSE_TO_CALL = 8
    DATE_OUT_OF_RANGE = 9
    LOOP_TOO_LONG = 10


class Let(NamedTuple):
    """Names a value that has no effect, so it is dropped if nothing reads it."""

    variable: Term
    value: Term


class Declare(NamedTuple):
    """Makes a variable that can be assigned, or names a value that has an effect."""

    variable: Term
    value: Term


class Assign(NamedTuple):
    variable: Term
    value: Term


class Store(NamedTuple):
    array: Term
    position: Term
    value: Term


class Do(NamedTuple):
    """Makes a call for its effect."""

    call: Term


class Fail(NamedTuple):
    """Writes `check` to the array `flag` where the condition holds, and goes on."""

    condition: Term
    flag: Term
    check: Check


class If(NamedTuple):
    condition: Term
    body: list[Statement]


class Loop(NamedTuple):
    """While the condition holds: the body, then the steps."""

    condition: Term
    body: list[Statement]
    steps: tuple[Assign, ...]


Statement = Let | Declare | Assign | Store | Do | Fail | If | Loop


class Effect(enum.IntEnum):
    """What a stretch of a row program may be run on."""

    PURE = 0  # Any bytes at all, so it needs no branch.
    GUARDED = 1  # Real rows only: it follows an index or raises a flag.
    HEAVY = 2  # Real rows only, and it is too long to unroll.


class Stage(NamedTuple):
    """One loop over the rows of a tile that are still wanted. No variable outlives it."""

    body: list[Statement]
    keep: Term | None = None  # What a row must meet to stay, if the stage is a filter.
    effect: Effect = Effect.PURE
    scanned: tuple[Term, ...] = ()  # The arrays that it reads at the scan's row.
    reserves: Term | None = None  # A counter from which each wanted row takes its `next_position`.
    is_dealt: bool = False  # It gains if a warp's wanted rows are first dealt among its lanes; see dealing.cuh.


class Sink(NamedTuple):
    """An object that each thread makes before its first row, and finishes after its last."""

    variable: Term
    kind: str
    args: tuple[Term, ...]
    words: tuple[str, ...] = ()  # For a table of groups, how each word of a state merges.


class Scan(NamedTuple):
    """The rows that a program visits."""

    visited: Term  # With padding, or in whole zones.
    rows: Term
    counted: Term  # Their true number, where an earlier kernel wrote them; else a null array.
    zones: Term  # The zones worth reading, or a null array for all.


class Program(NamedTuple):
    """Without a `scan`, each thread runs the one stage once."""

    name: str
    arguments: tuple[Term, ...]
    sinks: tuple[Sink, ...]
    scan: Scan | None
    stages: tuple[Stage, ...]
    wide: bool = False  # Runs in the device's larger blocks.
