"""String functions over the bytes themselves, for columns with too many values for a table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from massively_duck.kernels.code import Code, choice, either, negated
from massively_duck.kernels.dictionaries import as_text, dictionary_of, literal_text
from massively_duck.kernels.value_tables import (
    constant_number,
    constant_text,
    look_up,
    over_placeholder,
    varying_argument,
)
from massively_duck.kernels.values import Integer, Text, Value, as_integer, boolean, code_of
from massively_duck.plan.expressions import Call, Ref

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row

# DuckDB takes about a millisecond over this many strings; more are quicker on the device.
_MAX_TABULATED = 2**14

# See text.cuh.
_ANY_RUN, _ANY_CHARACTER = b"\xff", b"\xfe"
_LONGEST = 2**31 - 1

_TAKES = {
    **dict.fromkeys(("prefix", "starts_with", "^@"), "take_prefix"),
    **dict.fromkeys(("suffix", "ends_with"), "take_suffix"),
    "contains": "take_through",
}

TextFunction = Callable[["Row", Call, Text], Value | None]


def _over_text(function: TextFunction) -> Callable[[Row, Call], Value | None]:
    """Where the subject has a dictionary, each of its entries is visited once instead of each row."""

    def apply(row: Row, call: Call) -> Value | None:
        if call.args[0].type.name != "VARCHAR":
            return None
        subject = row.evaluate(call.args[0])
        dictionary = dictionary_of(subject)
        if dictionary is not None and varying_argument(call) == call.args[0]:
            if len(dictionary) <= _MAX_TABULATED or (call.type.name == "VARCHAR"):
                return look_up(row, call)
            mapped = over_placeholder(call, call.args[0])
            reader = row.code.supplies.map_dictionary(mapped, Ref(0, subject.type), dictionary)
            index = row.code.let("u32", choice(subject.null, "0", code_of(row.code, as_integer(subject))), "entry")
            result = row.read(reader, len(dictionary), index)
            return replace(result, null=row.code.condition(either(result.null, subject.null)))
        return function(row, call, as_text(row, subject))

    return apply


def _matches(code: Code, subject: Text, takes: list[tuple[str, str]], whole: bool = False) -> str:
    rest = code.define("Str", subject.text, "rest")
    tests = [f"{take}({rest}, {part})" for take, part in takes] + ([f"!{rest}.size"] if whole else [])
    return code.define("const bool", " && ".join(tests) or "true", "is")


def _find(row: Row, call: Call, subject: Text) -> Value:
    part = as_text(row, row.evaluate(call.args[1]))
    return boolean(
        row.code, _matches(row.code, subject, [(_TAKES[call.name], part.text)]), either(subject.null, part.null)
    )


def _tokens(pattern: str, escape: str) -> bytes | None:
    tokens, characters = b"", iter(pattern)
    for character in characters:
        if character == escape:
            escaped = next(characters, None)
            if escaped is None:
                return None
            tokens += escaped.encode()
        else:
            tokens += {"%": _ANY_RUN, "_": _ANY_CHARACTER}.get(character) or character.encode()
    return tokens


def _like(row: Row, call: Call, subject: Text) -> Value | None:
    code, pattern = row.code, constant_text(call.args[1])
    escape = constant_text(call.args[2]) if len(call.args) > 2 else ""
    if pattern is None or escape is None or len(escape.encode()) > 1 or (tokens := _tokens(pattern, escape)) is None:
        return None
    if _ANY_CHARACTER in tokens:
        holds = f"text_like({subject.text}, {literal_text(code, tokens)})"
    else:
        first, *rest = tokens.split(_ANY_RUN)
        parts = [("take_prefix", first), *(("take_suffix", last) for last in rest[-1:])]
        parts += [("take_through", part) for part in rest[:-1]]
        holds = _matches(code, subject, [(take, literal_text(code, part)) for take, part in parts if part], not rest)
    return boolean(code, negated(holds) if call.name in ("!~~", "not_like_escape") else holds, subject.null)


def _length(row: Row, call: Call, subject: Text) -> Value:
    text = f"{subject.text}.size" if call.name == "strlen" else f"text_length({subject.text})"
    return Integer(call.type, row.code.let("i32", text), subject.null, 0, _LONGEST)


def _slice(row: Row, call: Call, subject: Text) -> Value | None:
    numbers = [constant_number(arg) for arg in call.args[1:]]
    given = [number for number in numbers if number is not None and abs(number) < _LONGEST]
    if len(given) < len(numbers):
        return None
    # Each end as a number of characters from the start or, if flagged, from the end.
    if call.name == "left":
        ends = [(0, False), (given[0], given[0] < 0)]
    elif call.name == "right":
        ends = [(-given[0], given[0] >= 0), (_LONGEST, False)]
    else:
        start, length = given[0] - (given[0] >= 0), given[1] if len(given) > 1 else _LONGEST
        ends = [(end, given[0] < 0) for end in sorted((start, start + length))]
    code = row.code
    bounds = [
        code.scalar("position", "i64", end) + (f" + text_length({subject.text})" if from_end else "")
        for end, from_end in ends
    ]
    return replace(subject, text=code.let("Str", f"text_slice({subject.text}, {bounds[0]}, {bounds[1]})"))


FUNCTIONS = {
    **dict.fromkeys(_TAKES, _over_text(_find)),
    **dict.fromkeys(("~~", "!~~", "like_escape", "not_like_escape"), _over_text(_like)),
    **dict.fromkeys(("length", "len", "char_length", "character_length", "strlen"), _over_text(_length)),
    **dict.fromkeys(("substring", "substr", "left", "right"), _over_text(_slice)),
}
