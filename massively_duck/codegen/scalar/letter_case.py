"""`lower`, `upper` and ILIKE over bytes, by a table of DuckDB's own case for each code point."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from massively_duck.codegen.arguments import Constant
from massively_duck.codegen.dictionaries import constant_bytes, parameter_bytes
from massively_duck.codegen.intrinsics import NONE, intrinsic
from massively_duck.codegen.ir import TEXT, U32, Term, eq, negated, select
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.building import allocate
from massively_duck.codegen.scalar.constants import known_text
from massively_duck.codegen.scalar.strings import like_tokens, over_text
from massively_duck.codegen.values import Text, Value, boolean
from massively_duck.plan.arrays import to_arrow
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import Call, Const, Parameter
from massively_duck.plan.render_expression import builtin
from massively_duck.plan.types import INTEGER
from massively_duck.storage.encoding.unpack import as_numpy, contiguous

# See text_functions.cuh.
_CASED_POINTS = 0x20000
# What stands before and after the string that each of these looks for.
_WILDCARDS = {"=": (b"", b""), "prefix": (b"", b"\xff"), "suffix": (b"\xff", b""), "contains": (b"\xff", b"\xff")}
_WILDCARDS["<>"] = _WILDCARDS["="]


class _Cases(NamedTuple):
    encoded: Constant  # For each code point, the result's UTF-8 bytes as a number.
    changed: dict[int, int]


def _tabulate(evaluator: Evaluator, name: str) -> _Cases:
    points = np.arange(_CASED_POINTS, dtype="i4")
    points[0xD800:0xE000] = 0
    domain = pa.Table.from_arrays([to_arrow(points, None, INTEGER)], ["x"])
    found = evaluator.evaluate(builtin("unicode", builtin(name, builtin("chr", "x"))), domain)
    cased = as_numpy(contiguous(found.column(0)), "i4")
    wide, size = cased.astype("u4"), 1 + sum(cased >= first for first in (0x80, 0x800, 0x10000))
    encoded = np.zeros(_CASED_POINTS, "u4")
    for count, lead in enumerate((0, 0xC0, 0xE0, 0xF0)):
        each = lead | wide >> 6 * count
        for place in range(1, count + 1):
            each |= (0x80 | wide >> 6 * (count - place) & 0x3F) << 8 * place
        encoded = np.where(size == count + 1, each, encoded)
    changes = cased != points
    return _Cases(Constant(encoded), dict(zip(points[changes].tolist(), cased[changes].tolist(), strict=True)))


def _cases(row: Row, name: str) -> tuple[Term, dict[int, int]]:
    cases = row.context.reuse(("cases", name), partial(_tabulate, row.context.evaluator, name))
    return row.ir.array("cases", U32, cases.encoded, _CASED_POINTS), cases.changed


def _change_case(row: Row, call: Call, subject: Text) -> Value:
    ir, (cases, _) = row.ir, _cases(row, call.name)
    size = ir.let(U32, intrinsic("size_in_case", subject.term, cases), "size")
    built = allocate(row, size, eq(size, NONE))
    ir.do(intrinsic("write_in_case", built, subject.term, cases))
    return Text(call.type, ir.let(TEXT, select(eq(size, NONE), subject.term, built)), subject.null)


def _match(row: Row, call: Call, subject: Text, cases: Term, tokens: Callable[[str], Any]) -> Value | None:
    """`tokens` gives None for a pattern that kernels do not take."""
    ir, pattern = row.ir, call.args[1]
    if isinstance(pattern, Parameter) and row.context.assume(pattern, partial(_is_taken, tokens)):
        wanted = parameter_bytes(ir, pattern, tokens)
    elif isinstance(pattern, Const) and isinstance(pattern.value, str) and _is_taken(tokens, pattern.value):
        wanted = constant_bytes(ir, tokens(pattern.value))
    else:
        return None
    holds = intrinsic("like_in_case", subject.term, wanted, cases)
    return boolean(ir, negated(holds) if call.name == "<>" or call.name.startswith("not_") else holds, subject.null)


def _is_taken(tokens: Callable[[str], Any], pattern: str) -> bool:
    return tokens(pattern) is not None


def _escape(row: Row, call: Call) -> str | None:
    escape = known_text(row, call.args[2]) if len(call.args) > 2 else ""
    return escape if escape is not None and len(escape.encode()) <= 1 else None


def _lower_tokens(changed: dict[int, int], escape: str, pattern: str) -> bytes | None:
    """Whether DuckDB takes the Kelvin sign for a k depends on its statistics of the subject."""
    lowered = pattern.translate(changed)
    if any(after.isascii() and not before.isascii() for before, after in zip(pattern, lowered, strict=True)):
        return None
    return like_tokens(escape, lowered)


def _ilike(row: Row, call: Call, subject: Text) -> Value | None:
    if (escape := _escape(row, call)) is None or escape.isalpha():
        return None
    cases, changed = _cases(row, "lower")
    return _match(row, call, subject, cases, partial(_lower_tokens, changed, escape))


def _between(before: bytes, after: bytes, text: str) -> bytes:
    return before + text.encode() + after


def _search_changed(row: Row, call: Call) -> Value | None:
    """A search of `lower(x)` or `upper(x)`, which need not be built."""
    changed = call.args[0]
    if not (isinstance(changed, Call) and changed.name in ("lower", "upper")):
        return None
    subject, escape = row.evaluate(changed.args[0]), _escape(row, call)
    if not isinstance(subject, Text) or escape is None:
        return None
    tokens = partial(_between, *_WILDCARDS[call.name]) if call.name in _WILDCARDS else partial(like_tokens, escape)
    return _match(row, call, subject, _cases(row, changed.name)[0], tokens)


FUNCTIONS = {
    **dict.fromkeys(("lower", "upper"), over_text(_change_case)),
    **dict.fromkeys(("~~*", "ilike_escape", "not_ilike_escape"), over_text(_ilike)),
    **dict.fromkeys((*_WILDCARDS, "~~", "like_escape", "not_like_escape"), _search_changed),
}
