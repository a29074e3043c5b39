"""The data that lies before a program's bytecode: a slot for each literal, scalar and array's address."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.codegen.arguments import Array, Constant
from massively_duck.codegen.ir import TEXT, Program, Term, Type
from massively_duck.devices.kernel import Field, pack_scalar

_SLOT_BYTES = 16
_EMPTY_SLOT = bytes(_SLOT_BYTES)
_SCAN_SLOTS = 4


class DataSegment:
    """`image` lacks the arguments. Each goes to its `offsets`; an array's address first has a number added to it."""

    def __init__(self, program: Program, arguments: Sequence[object]) -> None:
        self.image = bytearray(_SCAN_SLOTS * _SLOT_BYTES)
        self.offsets: dict[Term, list[tuple[int, int]]] = {term: [] for term in program.arguments}
        self._arguments = dict(zip(program.arguments, arguments, strict=True))
        self._slots: dict[Term, int] = {}
        for place, term in enumerate(program.scan or ()):
            self._place(term, place * _SLOT_BYTES)

    def slot(self, term: Term) -> int:
        """Where a literal, a scalar or an array's address lies."""
        offset = self._slots.get(term)
        if offset is None:
            offset = self._slots[term] = len(self.image)
            self.image += _EMPTY_SLOT
            if term.op in ("scalar", "array"):
                self.offsets[term].append((offset, 0))
            else:
                self._place(term, offset)
        return offset

    def number(self, term: Term) -> int:
        """The value of a size or an offset, which no run changes."""
        if term.op == "spilled":
            return int.from_bytes(self._spilled(term), "little")
        number = self._arguments[term]
        assert isinstance(number, int)
        return number

    def _place(self, term: Term, offset: int) -> None:
        if term.op == "view":
            self.offsets[term.args[0]].append((offset, self.number(term.args[1])))
        elif term.op == "spilled":
            self.image[offset : offset + term.type.size] = self._spilled(term)
        elif term.op != "literal":
            self.offsets[term].append((offset, 0))
        elif term.type is not TEXT:
            packed = _packed(term.detail, term.type)
            self.image[offset : offset + len(packed)] = packed

    def _spilled(self, term: Term) -> bytes:
        table = self._arguments[term.args[0]]
        assert isinstance(table, Array) and isinstance(table.memory, Constant)
        return table.memory.data[term.detail : term.detail + term.type.size].tobytes()


def _packed(number: int | float, kind: Type) -> bytes:
    if kind.is_float:
        return pack_scalar(Field("literal", kind.label), number)
    return int(number).to_bytes(kind.size, "little", signed=kind.is_signed)
