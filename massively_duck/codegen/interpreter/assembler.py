"""Turns a row program into the interpreter's bytecode."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple, cast

from massively_duck.codegen.interpreter.data import DataSegment
from massively_duck.codegen.interpreter.opcodes import CONTROL, MERGES, SIGNLESS, opcodes
from massively_duck.codegen.interpreter.registers import Register, allocate
from massively_duck.codegen.intrinsics import INTRINSICS
from massively_duck.codegen.ir import (
    BOOL,
    U8,
    U32,
    U64,
    UNSIGNED,
    Assign,
    Declare,
    Do,
    Effect,
    Fail,
    If,
    Let,
    Loop,
    Program,
    Sink,
    Statement,
    Store,
    Term,
    Type,
    literal,
    negated,
    zero,
)
from massively_duck.devices.device import Shape

_SINK_SIZE = 16  # A sink's state takes a register of the widest kind.
_UNIFORM = frozenset({"literal", "scalar", "spilled"})
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", **{op: op for op in ("==", "!=", "+", "*", "&", "|", "^")}}
_NO_REGISTER = Register(0, 0)
_CONTROL = {name: number for number, name in enumerate(CONTROL)}
_INSTRUCTIONS = [struct.Struct(f"{parts}I{32 - 4 * parts}x").pack for parts in range(9)]  # By the number of parts.

# The registers of a GPU's threads live in its first-level cache, from which shared memory is taken. So copies of a
# table of groups get the first size, and only a single one the second.
_BYTES_FOR_COPIES, _BYTES_FOR_A_TABLE = 24 * 2**10, 96 * 2**10
_MOST_COPIES = 32


class Bytecode(NamedTuple):
    """`image` is a `DataSegment`'s, and then the code."""

    image: bytes
    code_start: int
    offsets: tuple[list[tuple[int, int]], ...]  # For each argument: where it goes, and that number.
    register_bytes: int
    shared_bytes: int


def assemble(program: Program, arguments: Sequence[object], shape: Shape, rows: int) -> Bytecode:
    """`arguments` are read only for the sizes and offsets among them, which no run changes."""
    return _Assembler(program, DataSegment(program, arguments), shape, rows).bytecode()


Part = Register | int
# The register that holds the rows to go back to, and the instruction that jumps there if none is left.
_Mask = tuple[Register, list[Part]]
# Equal to an `opcodes.Signature`, and several times quicker to make.
_Signature = tuple[str, Type | None, tuple[tuple[str, Type | str], ...]]


class _Assembler:
    def __init__(self, program: Program, data: DataSegment, shape: Shape, rows: int) -> None:
        self._program, self._data, self._shape, self._rows = program, data, shape, rows
        self._opcodes = cast("dict[_Signature, int]", opcodes())
        self._code: list[list[Part]] = []
        self._registers: list[Register] = []
        self._variables: dict[Term, Register] = {}
        self._sinks = {sink.variable: sink for sink in program.sinks}
        self._loops: list[tuple[int, int]] = []
        self._shared_bytes = 0

    def bytecode(self) -> Bytecode:
        program = self._program
        for sink in program.sinks:
            self._open(sink)
        if program.scan is None:
            self._block(program.stages[0].body)
        else:
            self._tiles()
        for sink in program.sinks:
            self._finish(sink)
        self._control("end")
        register_bytes = allocate(self._registers, self._loops, self._shape.tile)
        pack, data = _INSTRUCTIONS, self._data
        image = b"".join([data.image, *[pack[len(parts)](*parts) for parts in self._code]])
        return Bytecode(image, len(data.image), tuple(data.offsets.values()), register_bytes, self._shared_bytes)

    def _tiles(self) -> None:
        start, head = len(self._code), self._control("next_tile")
        for stage in self._program.stages:
            if stage.reserves is not None:
                self._control("reserve", 0, self._data.slot(stage.reserves))
            self._block(stage.body)
            if stage.keep is not None:
                self._control("narrow", start, self._value(stage.keep))
        self._control("jump", start)
        head[1] = len(self._code)

    # Sinks

    def _open(self, sink: Sink) -> None:
        if not sink.words:
            self._variables[sink.variable] = self._register(_SINK_SIZE)
            self._emit("open", None, [sink.variable, *sink.args], are_uniform=True)
            return
        states, first_word, slots, stride, _ = sink.args
        table_bytes = 8 * len(sink.words) * self._data.number(slots)
        copies = self._copies(table_bytes, self._data.number(slots))
        self._shared_bytes = table_bytes * copies
        table = self._data.slot(states), first_word.detail, self._data.slot(slots), stride.detail
        self._control("open_groups", 0, *table, copies, len(sink.words))

    def _copies(self, table_bytes: int, slots: int) -> int:
        shape = self._shape
        if shape.threads == 1:
            # A core's own table has to be cleared and merged, which only many rows a slot repay.
            is_repaid = slots <= 2**10 or 4 * slots * shape.multiprocessors <= self._rows
            return int(is_repaid and table_bytes <= shape.shared_bytes)
        if table_bytes * shape.threads <= _BYTES_FOR_COPIES:
            return shape.threads
        if table_bytes > min(_BYTES_FOR_A_TABLE, shape.shared_bytes):
            return 0
        return min(1 << max(_BYTES_FOR_COPIES // table_bytes, 1).bit_length() - 1, _MOST_COPIES)

    def _finish(self, sink: Sink) -> None:
        if not sink.words:
            self._emit("finish", None, [sink.variable])
        for word, merge in enumerate(sink.words):
            self._control("flush", 0, word, MERGES.index(merge))

    # Statements

    def _block(self, body: list[Statement]) -> None:
        for statement in body:
            # A `match` that takes the fields apart would be a tenth of the time to assemble.
            if type(statement) is Let or type(statement) is Declare:
                variable, value = statement
                value = _source(value) if value.op == "convert" else value
                register, op = self._value(value), value.op
                if op == "mutable" or (op == "variable" and variable.op == "mutable"):
                    register = self._raw("move", UNSIGNED[register.size], [register])
                self._variables[variable] = register
            elif type(statement) is Store:
                self._store(*statement)
            elif type(statement) is Assign:
                self._assign(self._variables[statement.variable], statement.value)
            elif type(statement) is If:
                mask = self._narrow(statement.condition)
                self._block(statement.body)
                self._widen(mask)
            elif type(statement) is Fail:
                mask = self._narrow(statement.condition)
                self._store(statement.flag, zero(U32), literal(statement.check.value, U32))
                self._widen(mask)
            elif type(statement) is Do:
                self._call(statement.call)
            else:
                self._loop(cast("Loop", statement))

    def _call(self, call: Term) -> None:
        if call.op != "add_state":
            self._emit(call.op, None, call.args)
            return
        sink, slot, *words = call.args
        slots, merges = self._value(slot), self._sinks[sink].words
        for place, (word, merge) in enumerate(zip(words, merges, strict=True)):
            self._control("accumulate", 0, slots, self._value(word), place, MERGES.index(merge))

    def _assign(self, target: Register, value: Term) -> None:
        source = self._value(value)
        if source is not target:
            self._raw("assign", UNSIGNED[target.size], [source], target)

    def _store(self, array: Term, position: Term, value: Term) -> None:
        kind, index = UNSIGNED[array.type.size], _index(position)
        operands = ("array", kind), ("register", index.type), ("register", kind)
        self._instruction(("store", None, operands), [self._data.slot(array), self._value(index), self._value(value)])

    def _narrow(self, condition: Term) -> _Mask:
        """What is written until `_widen` acts only on the rows for which the condition holds."""
        holds, saved = self._value(condition), self._register(1)
        self._control("save", saved)
        return saved, self._control("narrow", 0, holds)

    def _widen(self, mask: _Mask) -> None:
        saved, branch = mask
        branch[1] = len(self._code)
        self._control("restore", 0, saved)

    def _loop(self, loop: Loop) -> None:
        saved = self._register(1)
        self._control("save", saved)
        start = len(self._code)
        branch = self._control("narrow", 0, self._value(loop.condition))
        self._block([*loop.body, *loop.steps])
        self._control("jump", start)
        self._loops.append((start, len(self._code)))
        self._widen((saved, branch))

    # Terms

    def _value(self, term: Term) -> Register:
        op, kind, args, _ = term = _source(term) if term.op == "convert" else term
        if op in ("variable", "mutable"):
            return self._variables[term]
        if op in _MIRRORED and (kind is not BOOL or op not in ("&", "|")):
            return self._operator(term)
        stored = UNSIGNED[kind.size]
        if op in _UNIFORM:
            return self._instruction(("move", stored, (("uniform", stored),)), [self._data.slot(term)])
        if op == "scanned":
            return self._instruction((op, stored, (("array", stored),)), [self._data.slot(args[0])])
        if op == "load":
            index = _index(args[1])
            operands = ("array", stored), ("register", index.type)
            return self._instruction((op, stored, operands), [self._data.slot(args[0]), self._value(index)])
        if op == "select":
            return self._select(term)
        if op == "convert":
            source = U8 if args[0].type is BOOL else args[0].type
            target = kind if kind is BOOL or kind.is_float or source.is_float else stored
            return self._instruction((op, target, (("register", source),)), [self._value(args[0])])
        if kind is BOOL and op in ("&", "|"):
            result = self._value(args[0])
            for arg in args[1:]:
                result = self._raw(op, BOOL, [result, self._value(arg)])
            return result
        return self._operator(term) if op not in INTRINSICS and not op.isalpha() else self._emit(op, kind, args)

    def _operator(self, term: Term) -> Register:
        op, kind, args, _ = term
        if len(args) == 2 and args[0].op in _UNIFORM and op in _MIRRORED:
            op, args = _MIRRORED[op], args[::-1]
        return self._emit(op, kind, args, are_uniform=op != "~" and not op[0].isalpha() and args[0].type.size <= 8)

    def _select(self, term: Term) -> Register:
        condition, then, otherwise = term.args
        stored = UNSIGNED[term.type.size]
        if _is_harmless(then) and _is_harmless(otherwise):
            operands = ("register", BOOL), ("register", stored), ("register", stored)
            return self._instruction(("select", stored, operands), [self._value(arg) for arg in term.args])
        holds = Term("variable", BOOL, (), ("holds", -len(self._code)))
        self._variables[holds] = self._value(condition)
        arms = [(holds, then), (negated(holds), otherwise)]
        arms.sort(key=lambda arm: not _is_harmless(arm[1]))
        if _is_harmless(arms[0][1]):
            first = arms.pop(0)[1]
            result = self._value(first)
            if _source(first).op in ("variable", "mutable"):
                result = self._raw("move", stored, [result])
        else:
            result = self._register(stored.size)
        for arm_condition, arm in arms:
            mask = self._narrow(arm_condition)
            self._assign(result, arm)
            self._widen(mask)
        return result

    # Instructions

    def _emit(self, op: str, result: Type | None, args: Sequence[Term], are_uniform: bool = False) -> Register:
        """With `are_uniform`, operands after the first are read in place where they are the same for all rows."""
        operands: list[tuple[str, Type | str]] = []
        parts: list[Part] = []
        is_signless = op in SIGNLESS
        for arg in args:
            form, kind = arg.op, arg.type
            if is_signless and kind.is_signed:
                kind = UNSIGNED[kind.size]
            if form == "variable":
                operands.append(("register", kind))
                parts.append(self._variables[arg])
            elif form == "sink":
                operands.append(("sink", self._sinks[arg].kind))
                parts.append(self._variables[arg])
            elif form in ("array", "view") or (are_uniform and parts and (form in _UNIFORM or op == "open")):
                operands.append(("array" if form in ("array", "view") else "uniform", kind))
                parts.append(self._data.slot(arg))
            else:
                operands.append(("register", kind))
                parts.append(self._value(arg))
        if result is not None and is_signless and result.is_signed:
            result = UNSIGNED[result.size]
        return self._instruction((op, result, tuple(operands)), parts)

    def _raw(self, op: str, kind: Type, parts: list[Register], target: Register | None = None) -> Register:
        return self._instruction((op, kind, (("register", kind),) * len(parts)), parts, target)

    def _instruction(self, signature: _Signature, parts: Sequence[Part], target: Register | None = None) -> Register:
        here, result = len(self._code), signature[1]
        if target is not None:
            target.last = here
        elif result is None:
            target = _NO_REGISTER
        else:
            self._registers.append(target := Register(result.size, here))
        for part in parts:
            if type(part) is Register:
                part.last = here
        self._code.append([self._opcodes[signature], target, *parts])
        return target

    def _control(self, name: str, target: Part = 0, *parts: Part) -> list[Part]:
        """The instruction, whose second part may be set later to the place to jump to."""
        here, instruction = len(self._code), [_CONTROL[name], target, *parts]
        for part in instruction:
            if type(part) is Register:
                part.last = here
        self._code.append(instruction)
        return instruction

    def _register(self, size: int) -> Register:
        self._registers.append(register := Register(size, len(self._code)))
        return register


def _source(term: Term) -> Term:
    """The term under any conversions that keep its bytes."""
    while term.op == "convert" and term.type.size == term.args[0].type.size:
        if term.type is BOOL or term.type.is_float or term.args[0].type.is_float:
            break
        term = term.args[0]
    return term


def _index(term: Term) -> Term:
    return term.to(U32 if term.type.size <= 4 else U64)


def _is_harmless(term: Term) -> bool:
    """Whether it may be evaluated for a row that does not need it."""
    op = term.op
    if op == "load" or (op in INTRINSICS and INTRINSICS[op].effect is not Effect.PURE):
        return False
    if (op in ("/", "%") and not term.type.is_float) or op.endswith("_divide"):
        return False
    return all(map(_is_harmless, term.args))
