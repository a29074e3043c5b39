"""String functions over the bytes themselves, for columns with too many values for a table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.dictionaries import (
    as_text,
    constant_bytes,
    entry_of,
    evaluate_for_comparing,
    parameter_bytes,
)
from massively_duck.codegen.intrinsics import NONE, intrinsic
from massively_duck.codegen.ir import (
    FALSE,
    I32,
    I64,
    TEXT,
    TRUE,
    U32,
    Term,
    and_then,
    either,
    eq,
    negated,
    select,
    zero,
)
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.constants import known_number, known_text
from massively_duck.codegen.scalar.value_tables import look_up, over_placeholder, varying_argument
from massively_duck.codegen.values import Integer, Text, Value, as_integer, boolean, dictionary_of
from massively_duck.plan.expressions import Call, Const, Parameter, Ref

# DuckDB takes about a millisecond over this many strings; more are quicker on the device.
_MAX_TABULATED = 2**14
# See text.cuh.
_ANY_RUN, _ANY_CHARACTER = b"\xff", b"\xfe"
_LONGEST = 2**31 - 1
_TAKES = {"prefix": "take_prefix", "suffix": "take_suffix", "contains": "take_through"}
_TRIMMED_SIDES = {"trim": ("trim_start", "trim_end"), "ltrim": ("trim_start",), "rtrim": ("trim_end",)}
# Unicode's space separators.
_SPACES = "".join(map(chr, (0x20, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000)))
SPLITS = frozenset({"string_split", "str_split", "string_to_array", "split"})
_ELEMENTS = ("array_extract", "list_extract", "list_element")

TextFunction = Callable[[Row, Call, Text], Value | None]


def over_text(function: TextFunction) -> Callable[[Row, Call], Value | None]:
    """Where the subject has a dictionary, each of its entries is visited once instead of each row."""

    def apply(row: Row, call: Call) -> Value | None:
        if call.args[0].type.name != "VARCHAR":
            return None
        subject = evaluate_for_comparing(row, call.args[0])
        dictionary = dictionary_of(subject)
        if dictionary is None or varying_argument(call) != call.args[0]:
            return function(row, call, as_text(row, subject))
        # A table would have to be filled again for each run's pattern.
        has_parameter = any(isinstance(arg, Parameter) for arg in call.args)
        if call.type.name == "VARCHAR" or (len(dictionary) <= _MAX_TABULATED and not has_parameter):
            return look_up(row, call) or function(row, call, as_text(row, subject))
        reader = row.context.map_dictionary(over_placeholder(call, call.args[0]), Ref(0, subject.type), dictionary)
        result = row.read(reader, len(dictionary), entry_of(row.ir, as_integer(subject)))
        return replace(result, null=row.ir.condition(either(result.null, subject.null)))

    return apply


def _matches(ir: Builder, subject: Text, takes: list[tuple[str, Term]], whole: bool = False) -> Term:
    rest = ir.mutable(subject.term, "rest")
    holds = eq(intrinsic("text_size", rest), 0) if whole else TRUE
    for take, part in reversed(takes):
        holds = intrinsic(take, rest, part) if holds == TRUE else and_then(intrinsic(take, rest, part), holds)
    return ir.once(holds, "is")


def _find(row: Row, call: Call, subject: Text) -> Value:
    part = as_text(row, evaluate_for_comparing(row, call.args[1]))
    holds = _matches(row.ir, subject, [(_TAKES[call.name], part.term)])
    return boolean(row.ir, holds, either(subject.null, part.null))


def like_tokens(escape: str, pattern: str) -> bytes | None:
    """A LIKE pattern as `text_like` takes it. None if it ends in its escape character."""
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


def _parts(escape: str, pattern: str) -> list[tuple[str, bytes]]:
    """What a LIKE pattern asks of a string, in turn. Empty if it is not valid."""
    tokens = like_tokens(escape, pattern)
    if tokens is None:
        return []
    if _ANY_CHARACTER in tokens:
        return [("text_like", tokens)]
    first, *rest = tokens.split(_ANY_RUN)
    parts = [("take_prefix", first), *(("take_suffix", last) for last in rest[-1:])]
    parts += [("take_through", part) for part in rest[:-1]]
    return [*((take, part) for take, part in parts if part), ("anything" if rest else "nothing", b"")]


def _form(escape: str, pattern: str) -> tuple[str, ...]:
    return tuple(take for take, _ in _parts(escape, pattern))


def _part(escape: str, position: int, pattern: str) -> bytes:
    return _parts(escape, pattern)[position][1]


def _like(row: Row, call: Call, subject: Text) -> Value | None:
    """Patterns of one form share a plan."""
    ir, pattern = row.ir, call.args[1]
    escape = known_text(row, call.args[2]) if len(call.args) > 2 else ""
    if escape is None or len(escape.encode()) > 1:
        return None
    if isinstance(pattern, Parameter):
        form = row.context.assume(pattern, partial(_form, escape))
        parts = [parameter_bytes(ir, pattern, partial(_part, escape, position)) for position in range(len(form))]
    elif isinstance(pattern, Const) and isinstance(pattern.value, str):
        form = _form(escape, pattern.value)
        parts = [constant_bytes(ir, part) for _, part in _parts(escape, pattern.value)]
    else:
        return None
    if not form:
        return None
    if form == ("text_like",):
        holds = intrinsic("text_like", subject.term, parts[0])
    else:
        holds = _matches(ir, subject, list(zip(form[:-1], parts, strict=False)), form[-1] == "nothing")
    return boolean(ir, negated(holds) if call.name == "not_like_escape" else holds, subject.null)


def _length(row: Row, call: Call, subject: Text) -> Value:
    length = intrinsic("text_size" if call.name == "strlen" else "text_length", subject.term)
    return Integer(call.type, row.ir.let(I32, length), subject.null, 0, _LONGEST)


def _slice(row: Row, call: Call, subject: Text) -> Value | None:
    numbers = [known_number(row, arg) for arg in call.args[1:]]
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
    ir, bounds = row.ir, []
    for end, from_end in ends:
        position = ir.scalar("position", I64, end)
        bounds.append(position + intrinsic("text_length", subject.term) if from_end else position)
    return replace(subject, term=ir.let(TEXT, intrinsic("text_slice", subject.term, *bounds)))


def _trim(row: Row, call: Call, subject: Text) -> Value:
    ir, term = row.ir, subject.term
    if len(call.args) > 1:
        unwanted = as_text(row, evaluate_for_comparing(row, call.args[1]))
    else:
        unwanted = Text(call.type, constant_bytes(ir, _SPACES.encode()), FALSE)
    for side in _TRIMMED_SIDES[call.name]:
        term = intrinsic(side, term, unwanted.term)
    null = ir.condition(either(subject.null, unwanted.null))
    return Text(call.type, ir.let(TEXT, select(unwanted.null, zero(TEXT), term)), null)


def split_of(call: Call) -> Call | None:
    """The split that this call takes one field of, which is what `split_part` stands for."""
    split, place = call.args[0], call.args[-1]
    if not (isinstance(split, Call) and split.name in SPLITS and call.name in _ELEMENTS and place.type.is_integer):
        return None
    separator = split.args[1]
    return split if isinstance(separator, Parameter) or (isinstance(separator, Const) and separator.value) else None


def _field(row: Row, call: Call) -> Value | None:
    if (split := split_of(call)) is None:
        return None
    ir, subject = row.ir, row.evaluate(split.args[0])
    if dictionary_of(subject) is not None and (tabulated := look_up(row, call)) is not None:
        return tabulated
    if isinstance(split.args[1], Parameter) and not row.context.assume(split.args[1], bool):
        return None
    text, separator = as_text(row, subject).term, as_text(row, evaluate_for_comparing(row, split.args[1])).term
    place = as_integer(row.evaluate(call.args[1]))
    number = place.term.to(I64)
    skipped = number - 1
    if place.low < 0:
        skipped = select(number < 0, number + 1 + intrinsic("count_occurrences", text, separator), skipped)
    is_absent = either(subject.null, place.null)
    start = ir.let(U32, select(is_absent, NONE, intrinsic("field_start", text, separator, skipped)), "start")
    return Text(call.type, ir.let(TEXT, intrinsic("field_at", text, separator, start)), ir.condition(eq(start, NONE)))


FUNCTIONS = {
    **dict.fromkeys(_TRIMMED_SIDES, over_text(_trim)),
    **dict.fromkeys(_ELEMENTS, _field),
    **dict.fromkeys(_TAKES, over_text(_find)),
    **dict.fromkeys(("~~", "like_escape", "not_like_escape"), over_text(_like)),
    **dict.fromkeys(("length", "strlen"), over_text(_length)),
    **dict.fromkeys(("substring", "left", "right"), over_text(_slice)),
}
