"""Values in a row program: the text that names them, and what is known of them before any row is read."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pyarrow as pa

from massively_duck.kernels.code import FALSE, Code, both, negated
from massively_duck.plan.types import BOOLEAN, SqlType

INT128_LIMITS = (-(2**127), 2**127 - 1)


@dataclass(frozen=True, slots=True)
class Value:
    """Where `null` holds, `text` is arbitrary, unless it is a `Text`, which is then empty."""

    type: SqlType
    text: str
    null: str

    @property
    def ctype(self) -> str:
        raise NotImplementedError

    @property
    def nullable(self) -> bool:
        return self.null != FALSE


@dataclass(frozen=True, slots=True)
class Integer(Value):
    """A physical value from `low` to `high`, or a position in `dictionary`. `code` names `(text - low) / step`."""

    low: int
    high: int
    step: int = 1
    code: str | None = None
    dictionary: pa.Array | None = None

    @property
    def ctype(self) -> str:
        return signed_ctype(self.low, self.high)

    @property
    def span(self) -> int:
        return (self.high - self.low) // self.step


@dataclass(frozen=True, slots=True)
class Real(Value):
    """`exact` is the number that this was cast from without loss. An `approximate` one may differ from DuckDB's."""

    exact: Integer | None = None
    approximate: bool = False

    @property
    def ctype(self) -> str:
        return float_ctype(self.type)


@dataclass(frozen=True, slots=True)
class Text(Value):
    @property
    def ctype(self) -> str:
        return "Str"


def signed_ctype(low: int, high: int) -> str:
    return "i32" if -(2**31) <= low <= high < 2**31 else "i64" if -(2**63) <= low <= high < 2**63 else "i128"


def unsigned_ctype(greatest: int) -> str:
    return "u32" if greatest < 2**32 else "u64" if greatest < 2**64 else "u128"


def narrowest_ctype(greatest: int) -> str:
    return "u8" if greatest < 2**8 else "u16" if greatest < 2**16 else unsigned_ctype(greatest)


def float_ctype(sql_type: SqlType) -> str:
    return "f32" if sql_type.name == "FLOAT" else "f64"


def boolean(code: Code, text: str, null: str = FALSE) -> Integer:
    name = code.condition(text)
    return Integer(BOOLEAN, name, code.condition(null), 0, 1, code=name)


def as_condition(value: Value) -> str:
    """A BOOLEAN's value as a C++ `bool`, whatever integer holds it."""
    return value.text if value.text.lstrip("!").startswith(("is", "true", "false")) else f"({value.text} != 0)"


def is_true(value: Value) -> str:
    return both(as_condition(value), negated(value.null))


def is_false(value: Value) -> str:
    return both(negated(as_condition(value)), negated(value.null))


def from_code(code: Code, like: Integer, text: str, null: str) -> Integer:
    """The value whose code is `text`, in the range of `like`."""
    if like.dictionary is not None:
        return replace(like, text=f"(i32){text}", null=null, code=text)
    wrapping = "u" + like.ctype[1:]
    modulus = 1 << int(wrapping[1:])
    step = f" * {code.scalar('step', wrapping, like.step % modulus, of=text)}" if like.step != 1 else ""
    low = code.scalar("low", wrapping, like.low % modulus, of=text)
    return replace(like, text=code.let(like.ctype, f"({wrapping}){text}{step} + {low}"), null=null, code=text)


def code_of(code: Code, value: Integer) -> str:
    if value.code is not None:
        return value.code
    wrapping = "u" + value.ctype[1:]
    low = code.scalar("low", wrapping, value.low % (1 << int(wrapping[1:])), of=value.text)
    return code.let(unsigned_ctype(value.span), f"({wrapping}){value.text} - {low}", "code")


def as_integer(value: Value) -> Integer:
    assert isinstance(value, Integer), value
    return value
