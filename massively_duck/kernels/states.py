"""The words that hold a group's aggregate states during one pass over the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from massively_duck.devices.memory import Buffer
from massively_duck.kernels.code import Code, Weight, choice
from massively_duck.kernels.pipeline import Row

Op = Literal["ADD", "FLOAT_ADD", "MAX", "OR", "XOR"]


@dataclass(slots=True)
class Field:
    """Part of a word. Sums that cannot carry into each other share one, and so share an atomic."""

    op: Op
    contribution: str
    bits: int
    word: int = 0
    shift: int = 0
    alone: bool = True
    table: Buffer | None = None
    stride: int = 0

    def read(self, group: Row) -> str:
        code = group.code
        assert self.table is not None
        code.weigh(Weight.GUARDED)
        table = code.pointer("states", "u64", self.table, self.table.nbytes // 8)
        text = code.let("u64", f"{table}[(u64){group.index} * {self.stride} + {self.word}]", "word")
        if self.alone:
            return text
        shift, mask = (
            code.scalar("shift", "u32", self.shift, id(self)),
            code.scalar("mask", "u64", 2**self.bits - 1, id(self)),
        )
        return code.let("u64", f"{text} >> {shift} & {mask}", "field")


class States:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._fields: dict[tuple[Op, str], Field] = {}
        # A field to which every row adds something, so that it tells a group from an empty slot.
        self.witness: Field | None = None

    def field(self, op: Op, live: str, text: str, bits: int = 64) -> Field:
        """Merges `text` for the rows where `live` holds. A sum must stay under 2^`bits`."""
        contribution = choice(live, f"(u64){text}", "0")
        return self._fields.setdefault((op, contribution), Field(op, contribution, bits))

    def lay_out(self) -> list[list[Field]]:
        words: list[list[Field]] = []
        for field in sorted(self._fields.values(), key=lambda field: field.bits == 64):
            word = next((word for word in words if sum(other.bits for other in word) + field.bits <= 64), None)
            if word is None:
                words.append(word := [])
            field.shift = sum(other.bits for other in word)
            word.append(field)
        return words

    def place(self, words: list[list[Field]], table: Buffer, stride: int) -> str:
        """Gives the fields the last words of each of the table's entries, and returns a row's contribution."""
        texts = []
        for position, word in enumerate(words, stride - len(words)):
            for field in word:
                field.word, field.alone, field.table, field.stride = position, len(word) == 1, table, stride
            shifted = (f"{f.contribution} * {self._code.scalar('unit', 'u64', 1 << f.shift)}" for f in word[1:])
            texts.append(" + ".join([word[0].contribution, *shifted]))
        return "{{" + ", ".join(texts) + "}}"
