"""How WGSL spells the IR's types, literals, conversions and operators.

Floats are held as their bits, narrow integers in 32, and those of 128 in two words.
"""

from __future__ import annotations

import struct

from massively_duck.codegen.ir import BOOL, F32, F64, I32, I64, I128, TEXT, U8, U16, U32, U64, U128, Type
from massively_duck.devices.webgpu.linker import Linker

_NATIVE = frozenset({BOOL, I32, U32, I64, U64})
# integers.wgsl has a function for each of these, and says why.
_UNRELIABLE = frozenset({("%", I32), *((op, kind) for op in "-/%" for kind in (I64, U64))})
_HELD_AS = {U8: "u32", U16: "u32", F32: "u32", F64: "u64", I128: "vec2<u64>", U128: "vec2<u64>"}
_SUFFIXES = {"u32": "u", "i32": "i", "u64": "lu", "i64": "li"}
_FUNCTIONS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder", "neg": "negate"}
_FUNCTIONS |= {"<<": "shift_left", ">>": "shift_right", "<": "less", "<=": "at_most", "==": "equal"}
OPERATORS = frozenset({*_FUNCTIONS, ">", ">=", "!=", "&", "|", "^", "~", "not"})


def type_name(kind: Type) -> str:
    return _HELD_AS.get(kind, kind.label)


def literal(value: int | float, kind: Type) -> str:
    if kind is TEXT:
        return "Str()"
    if kind is BOOL:
        return "true" if value else "false"
    if kind.is_float:
        bits = int.from_bytes(struct.pack("<f" if kind is F32 else "<d", value), "little")
        return f"{bits:#x}{_SUFFIXES[type_name(kind)]}"
    if kind.size == 16:
        return "vec2({1}lu, {0}lu)".format(*divmod(int(value) % 2**128, 2**64))
    suffix = _SUFFIXES[type_name(kind)]
    # A minus is an operator, and the least number has no opposite.
    return f"{value}{suffix}" if value >= 0 else f"(~{~int(value)}{suffix})"


def operator(linker: Linker, op: str, kind: Type, operands: list[str]) -> str:
    """`kind` is the type of the first operand."""
    if op in ("not", "~"):
        return f"({'!' if op == 'not' else '~'}{operands[0]})"
    if op in ("&", "|", "^") or (kind in _NATIVE and (op, kind) not in _UNRELIABLE):
        return f"({literal(0, kind)} - {operands[0]})" if op == "neg" else f"({f' {op} '.join(operands)})"
    if op == "!=":
        return f"(!{operator(linker, '==', kind, operands)})"
    if op in (">", ">="):
        return operator(linker, op.replace(">", "<"), kind, operands[::-1])
    name = f"{_FUNCTIONS[op]}_{kind.label}"
    return f"{linker.use(name if linker.has(name) else name.replace('i128', 'u128'))}({', '.join(operands)})"


def converted(linker: Linker, value: str, source: Type, target: Type) -> str:
    """As in C. naga widens an integer by the target's sign, so width and sign never change in one step."""

    def call(function: str, kind: Type) -> str:
        return f"{linker.use(function)}({converted(linker, value, source, kind)})"

    def via(kind: Type) -> str:
        return converted(linker, converted(linker, value, source, kind), kind, target)

    if source is target or source.size == target.size == 16:
        return value
    if target is BOOL:
        return operator(linker, "!=", source, [value, literal(0, source)])
    if source.size < 4:
        return converted(linker, f"u32({value})" if source is BOOL else value, U32, target)
    if target.is_float:
        is_direct = source.is_float or source.size == 16 or (source, target) == (I32, F64)
        exact = source if is_direct else I64 if source.is_signed else U64
        return call(f"{target.label}_of_{exact.label}", exact)
    if source.is_float:
        whole = I128 if target.size == 16 else I64
        return converted(linker, call(f"{whole.label}_of_f64", F64), whole, target)
    if target.size < 4:
        return f"({converted(linker, value, source, U32)} & {2**target.bits - 1}u)"
    if target.size == 16:
        return call("wide_of", I64) if source.is_signed else f"vec2({converted(linker, value, source, U64)}, 0lu)"
    if source.size == 16:
        return converted(linker, f"{value}.x", U64, target)
    if source.size > target.size:
        return call("low32", U64) if target is U32 else via(U32)
    if source.size < target.size and source.is_signed != target.is_signed:
        return via(I64 if source.is_signed else U64)
    return call("widened", I32) if (source, target) == (I32, I64) else f"{target.label}({value})"


def from_words(linker: Linker, words: list[str], kind: Type) -> str:
    """The value that these words of memory hold."""
    if kind is TEXT:
        return f"{linker.use('text_of_words')}(vec4({', '.join(words)}))"
    if kind.size == 16:
        return f"vec2({from_words(linker, words[:2], U64)}, {from_words(linker, words[2:], U64)})"
    bits = words[0] if kind.size == 4 else f"{linker.use('join32')}(vec2({', '.join(words)}))"
    return from_bits(bits, kind)


def from_bits(bits: str, kind: Type) -> str:
    return f"{kind.label}({bits})" if kind in (I32, I64) else bits


def to_bits(value: str, kind: Type) -> str:
    return f"u{kind.bits}({value})" if kind in (I32, I64) else value
