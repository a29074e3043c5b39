"""The words that hold a group's aggregate states during one pass over the rows."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from massively_duck.codegen.aggregates import narrow_atomics
from massively_duck.codegen.aggregates.narrow_atomics import GroupTerm
from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.ir import FALSE, TRUE, U32, U64, Term, load, ne, select, zero
from massively_duck.codegen.pipeline import Row

Merge = Literal["ADD", "FLOAT_ADD", "MAX", "OR", "XOR"]


@dataclass(slots=True, eq=False)
class StateField:
    """Part of a word. Sums that cannot carry into each other share one, and so share an atomic."""

    merge: Merge
    contribution: Term
    bits: int
    word: int = 0
    shift: int = 0
    alone: bool = True
    table: Scratch | None = None
    stride: int = 0

    def read(self, group: Row) -> Term:
        ir = group.ir
        assert self.table is not None
        table = ir.array("states", U64, self.table, self.table.nbytes // 8)
        word = ir.let(U64, load(table, group.index.to(U64) * self.stride + self.word), "word")
        if self.alone:
            return word
        shift, mask = ir.scalar("shift", U32, self.shift, self), ir.scalar("mask", U64, 2**self.bits - 1, self)
        return ir.let(U64, word >> shift & mask, "field")


class States:
    def __init__(self, ir: Builder, has_wide_atomics: bool) -> None:
        self._ir = ir
        self._fields: dict[tuple[Merge, Hashable], StateField] = {}
        # Without wide atomics, 1 in a launch that is a survey; see `narrow_atomics`.
        self.survey = None if has_wide_atomics else ir.blank("survey", U32)
        self.is_survey = FALSE if self.survey is None else ne(self.survey, 0)
        self._surveyed: set[StateField] = set()
        self._late: dict[StateField, GroupTerm] = {}
        # A field to which every row adds something, so that it tells a group from an empty slot.
        self.occupancy: StateField | None = None

    def field(self, merge: Merge, live: Term, term: Term, bits: int = 64) -> StateField:
        """Merges `term` for the rows where `live` holds. A sum must stay under 2^`bits`."""
        contribution = select(live, term.to(U64), 0)
        return self._fields.setdefault((merge, contribution), StateField(merge, contribution, bits))

    def whole_word(
        self, merge: Literal["MAX", "FLOAT_ADD"], live: Term, word: Term, is_never_zero: bool = False
    ) -> GroupTerm:
        """A state that cannot be merged half by half, as the others can."""
        if self.survey is None or (merge == "MAX" and fits_32_bits(word)):
            field = self.field(merge, live, word)
            if is_never_zero and live == TRUE:
                self.occupancy = self.occupancy or field
            return field.read
        split = narrow_atomics.greatest if merge == "MAX" else narrow_atomics.float_sum
        return self._ir.remember((merge, live, word), lambda: split(self, live, self._ir.let(U64, word, "word")))

    def surveyed(self, live: Term, term: Term) -> GroupTerm:
        self._surveyed.add(field := self.field("MAX", live, term))
        return field.read

    def after_survey(self, merge: Merge, live: Term, term: GroupTerm) -> GroupTerm:
        field = self._fields[merge, term] = StateField(merge, zero(U64), 64)
        self._late[field] = lambda group: select(live, term(group).to(U64), 0)
        return field.read

    def launches(self) -> list[dict[Term, int]]:
        """The arguments that differ, for each launch that these states need."""
        return [{self.survey: 1}, {self.survey: 0}] if self.survey is not None and self._surveyed else [{}]

    def lay_out(self) -> list[list[StateField]]:
        words: list[list[StateField]] = []
        for field in sorted(self._fields.values(), key=lambda field: field.bits == 64):
            word = next((word for word in words if sum(other.bits for other in word) + field.bits <= 64), None)
            if word is None:
                words.append(word := [])
            field.shift = sum(other.bits for other in word)
            word.append(field)
        return words

    def place(self, words: list[list[StateField]], table: Scratch, stride: int, group: Row) -> list[Term]:
        """Gives the fields the last words of each of the table's entries, and returns a row's contribution to each."""
        for position, word in enumerate(words, stride - len(words)):
            for field in word:
                field.word, field.alone, field.table, field.stride = position, len(word) == 1, table, stride
        contributions = []
        for first, *others in words:
            total = self._late[first](group) if first in self._late else first.contribution
            for field in others:
                total += field.contribution * self._ir.scalar("unit", U64, 1 << field.shift)
            waits = self._surveyed and first not in self._surveyed
            contributions.append(select(self.is_survey, 0, total) if waits else total)
        return contributions


def fits_32_bits(term: Term) -> bool:
    """Whether its form alone shows that it lies from 0 to 2^32 - 1."""
    if term.op == "literal":
        return U32.holds(term.detail)
    if term.type.size <= 4:
        return not (term.type.is_signed or term.type.is_float)
    return term.op in ("select", "convert") and all(map(fits_32_bits, term.args))
