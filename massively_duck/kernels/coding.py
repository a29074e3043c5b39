"""Values as unsigned codes in their own order, which is how they are grouped, joined, sorted and kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from massively_duck.kernels.code import TRUE, Code, Weight
from massively_duck.kernels.values import (
    Integer,
    Real,
    Value,
    code_of,
    float_ctype,
    from_code,
    narrowest_ctype,
    unsigned_ctype,
)
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.types import HUGEINT, SqlType

# The code of NaN; see `float_code` in numbers.cuh.
_FLOAT_SPANS = {"FLOAT": 0xFF000002, "DOUBLE": 0xFFE0000000000002}
EXACT_BITS = {"FLOAT": 24, "DOUBLE": 53}

# More than the microseconds of any interval.
_INTERVAL_BOUND = 2**73


@dataclass(frozen=True, slots=True)
class Coding:
    """Codes from 0 to `span`, and the way back to values like `like`, in this kernel or another."""

    like: Value
    span: int

    def decode(self, code: Code, text: str, null: str) -> Value:
        like = self.like
        if isinstance(like, Integer):
            return from_code(code, like, text, null)
        assert isinstance(like, Real)
        if like.exact is not None:
            return exact_to_float(code, from_code(code, like.exact, text, null), like.type)
        return replace(like, text=code.let(like.ctype, f"float_of_code((u{like.ctype[1:]}){text})"), null=null)


def encode(code: Code, value: Value, *, as_key: bool = False) -> tuple[str, Coding] | None:
    """A code that keeps the value's order and can be undone, if there is one. As a key, -0.0 is 0.0."""
    if isinstance(value, Integer) and value.type.name != "INTERVAL":
        return code_of(code, value), Coding(value, value.span)
    if not isinstance(value, Real):
        return None
    if value.exact is not None:
        return code_of(code, value.exact), Coding(value, value.exact.span)
    text = f"{require_exact(value).text} + 0" if as_key else value.text
    return code.let(f"u{value.ctype[1:]}", f"float_code({text})", "code"), Coding(value, _FLOAT_SPANS[value.type.name])


def carried(code: Code, value: Value) -> tuple[str, str]:
    """The narrowest type and text in which to keep a value, for `restored`."""
    if isinstance(value, Integer) and value.span < 2**64:
        return narrowest_ctype(value.span), code_of(code, value)
    return value.ctype, value.text


def restored(code: Code, like: Value, text: str, null: str) -> Value:
    if isinstance(like, Integer) and like.span < 2**64:
        return from_code(code, like, code.let(unsigned_ctype(like.span), text, "code"), null)
    if isinstance(like, Integer):
        like = Integer(like.type, "", null, like.low, like.high)
    elif isinstance(like, Real):
        like = replace(like, exact=None)
    else:
        code.include("text")
        code.weigh(Weight.HEAVY)
    return replace(like, text=code.let(like.ctype, text), null=null)


def optional(code: Code, condition: str, make: Callable[[], Value]) -> Value:
    """What `make` writes, which runs only under `condition`; otherwise NULL."""
    name, null, declaration = code.name("maybe"), code.define("bool", TRUE, "is"), len(code.lines)
    code.line("")
    with code.block(f"if ({condition})"):
        value = make()
        ctype, text = carried(code, value)
        code.line(f"{name} = {text}, {null} = {value.null};")
    code.lines[declaration] += f"{ctype} {name} = {{}};"
    return restored(code, value, name, null)


def comparable(code: Code, value: Value) -> Value:
    """A value that compares as DuckDB compares this one."""
    if value.type.name == "INTERVAL":
        micros = code.let("i128", f"interval_micros({value.text})")
        return Integer(HUGEINT, micros, value.null, -_INTERVAL_BOUND, _INTERVAL_BOUND)
    return require_exact(value)


def require_exact(value: Value) -> Value:
    if isinstance(value, Real) and value.approximate:
        raise NotAccelerated(
            "inexact_function",
            "A logarithm, power or trigonometric function of many different values is compared, rounded or grouped by, "
            "and a GPU's last bit could change the answer.",
        )
    return value


def exact_to_float(code: Code, value: Integer, target: SqlType) -> Real:
    """The nearest float to an integer or decimal, as in DuckDB."""
    ctype, scale = float_ctype(target), value.type.scale
    limit, size = 2 ** EXACT_BITS[target.name], max(-value.low, value.high)
    text = f"({ctype})({'i64' if value.ctype == 'i128' else value.ctype}){value.text}"
    if scale:
        # One division of two exact floats rounds only once.
        text = f"{text} / {code.scalar('scale', ctype, float(10**scale), of=value.text)}"
    if value.ctype == "i128" or (scale and max(size, 5**scale) > limit):
        code.weigh(Weight.HEAVY)
        unit = code.scalar("unit", "u128", 10**scale, of=value.text) if scale else "1"
        long_way = f"nearest_float<{ctype}>({value.text}, {unit})"
        is_short = f"{value.text} > -{limit}ll && {value.text} < {limit}ll"
        text = long_way if 5**scale > limit else f"{is_short} ? {text} : {long_way}"
    # With two bits to spare, different decimals stay different floats.
    return Real(target, code.let(ctype, text), value.null, exact=value if size < limit // 4 else None)
