"""Strings held as positions in a sorted dictionary: searching it, translating it, and reading its bytes."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from massively_duck.devices.memory import Buffer
from massively_duck.kernels.code import Code, Weight, choice
from massively_duck.kernels.columns import column_reader
from massively_duck.kernels.values import Integer, Text, Value, code_of
from massively_duck.plan.physical import text_array
from massively_duck.plan.types import VARCHAR
from massively_duck.store.column import Column
from massively_duck.store.unpack import as_numpy, bits

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row
    from massively_duck.kernels.supplies import Supplies

ABSENT = 2**32 - 1


def dictionary_of(value: Value) -> pa.Array | None:
    return value.dictionary if isinstance(value, Integer) else None


def positions(dictionary: pa.Array, text: str) -> tuple[int, int]:
    """How many entries are less than `text`, and how many are no greater. Code point order is UTF-8's byte order."""
    below = bisect.bisect_left(dictionary, text, key=lambda entry: entry.as_py())
    return below, below + (below < len(dictionary) and dictionary[below].as_py() == text)


def merged(dictionaries: Sequence[pa.Array]) -> pa.Array:
    if all(dictionary is dictionaries[0] for dictionary in dictionaries):
        return dictionaries[0]
    return pa.concat_arrays([dictionary.cast(pa.string()) for dictionary in dictionaries]).unique().sort()


def translate(code: Code, value: Integer, target: pa.Array) -> str:
    """The value's position in `target`, or ABSENT."""
    import pyarrow.compute as pc

    source = value.dictionary
    assert source is not None
    if source is target:
        return code_of(code, value)
    if len(source) <= 1:
        below, through = positions(target, source[0].as_py()) if len(source) else (0, 0)
        return code.scalar("entry", "u32", below if through > below else ABSENT)
    supplies = code.supplies

    def make() -> Buffer:
        found = pc.index_in(source, value_set=target.cast(source.type))
        places = as_numpy(found, "u4")
        return supplies.constant(np.where(bits(found, 0), places, np.uint32(ABSENT)) if found.null_count else places)

    table = supplies.reuse(("translation", id(source), id(target)), make, anchor=(source, target))
    code.weigh(Weight.GUARDED)
    pointer = code.pointer("translation", "u32", table, len(source))
    return code.let("u32", f"{pointer}[{choice(value.null, '0', code_of(code, value))}]", "code")


def entries_column(supplies: Supplies, dictionary: pa.Array) -> Column:
    entries = dictionary if len(dictionary) else text_array([""])
    return supplies.reuse(("entries", id(dictionary)), lambda: supplies.encode(entries, VARCHAR, False), dictionary)


def literal_text(code: Code, data: bytes) -> str:
    code.include("text")
    code.weigh(Weight.HEAVY)
    pointer = code.pointer("literal", "u8", code.supplies.constant(np.frombuffer(data, np.uint8)), len(data) + 16)
    return f"Str{{{pointer}, {code.scalar('size', 'u32', len(data))}}}"


def as_text(row: Row, value: Value) -> Text:
    if isinstance(value, Text):
        return value
    assert isinstance(value, Integer) and value.dictionary is not None
    code = row.code
    if len(value.dictionary) == 1:
        text = Text(VARCHAR, literal_text(code, value.dictionary[0].as_py().encode()), value.null)
    else:
        column = entries_column(code.supplies, value.dictionary)
        index = code.let("u32", choice(value.null, "0", code_of(code, value)), "entry")
        text = Text(VARCHAR, row.read(column_reader(column), column.rows, index).text, value.null)
    return replace(text, text=code.let("Str", choice(value.null, "Str{}", text.text)))
