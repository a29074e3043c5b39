"""The interpreter's instruction set, and its kernel. Each case is spelt as the C++ renderer spells that operation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from massively_duck.codegen import cpp
from massively_duck.codegen.intrinsics import INTRINSICS, ArrayOf, SinkOf
from massively_duck.codegen.ir import BOOL, F32, F64, I32, I64, I128, U8, U16, U32, U64, U128, UNSIGNED, Effect, Type
from massively_duck.devices.kernel import Field, Kernel

# See interpreter.cuh.
CONTROL = ("end", "jump", "next_tile", "narrow", "save", "restore", "reserve", "open_groups", "accumulate", "flush")
MERGES = ("ADD", "FLOAT_ADD", "MAX", "OR", "XOR")

# On integers these do not depend on the sign.
SIGNLESS = frozenset({"+", "-", "*", "&", "|", "^", "<<", "==", "!=", "neg", "~"})
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_INTEGERS, _FLOATS = (I32, U32, I64, U64, I128, U128), (F32, F64)

# The arguments of each sink's constructor, but for tables of groups.
SINK_ARGUMENTS: dict[str, tuple[Type | ArrayOf, ...]] = {
    "bits": (ArrayOf((U32,)),),
    "chains": (ArrayOf((U32,)), ArrayOf((U32,))),
    "inserter": (ArrayOf((U64,)), U32, U32, ArrayOf((U32,))),
    "buckets": (ArrayOf((U64,)), U32),
    **dict.fromkeys(("magnitudes", "last_bits"), (ArrayOf((U64,)),)),
}

_OWN_SPELLINGS = {
    **dict.fromkeys(("move", "assign"), "{0}"),
    "row": "first + j",
    "scanned": "tile[j]",
    "store": "{0}[{1}] = {2}",
}
# Short enough to unroll, though a row program treats some as heavy.
_UNROLLED = frozenset({"load", "store", "assign", "has_bit", "set_bit", "offer_row"})
_WITHOUT_RESULT = frozenset({"store", "write_view", "set_bit", "push_row", "measure_term", "offer_row"}) | {
    "find_threshold",
    "offer_to_partition",
    "measure_text",
    *("write_text", "write_in_case", "write_replaced", "write_integer"),
}


class Operand(NamedTuple):
    """A `register`, a `uniform` that is the same for all rows, an `array` of a type, or a `sink` of a kind."""

    mode: str
    kind: Type | str


class Signature(NamedTuple):
    op: str
    result: Type | None
    operands: tuple[Operand, ...]


def _signature(op: str, result: Type | None, *operands: Operand | Type) -> Signature:
    return Signature(op, result, tuple(Operand("register", x) if isinstance(x, Type) else x for x in operands))


def _operators() -> Iterator[Signature]:
    for kind in (*_INTEGERS, *_FLOATS):
        ops = ["+", "-", "*", "/", *_COMPARISONS, *(() if kind.is_float else ("%", "&", "|", "^", "<<", ">>"))]
        for op in (op for op in ops if not (kind.is_signed and op in SIGNLESS)):
            result, second = BOOL if op in _COMPARISONS else kind, U32 if op in ("<<", ">>") else kind
            yield _signature(op, result, kind, second)
            if kind.size <= 8:
                yield _signature(op, result, kind, Operand("uniform", second))
        if not kind.is_signed:
            yield from (_signature(op, kind, kind) for op in (("neg",) if kind.is_float else ("neg", "~")))
    yield from (_signature(op, BOOL, BOOL, BOOL) for op in "&|")
    yield _signature("not", BOOL, BOOL)
    yield from (_signature(op, BOOL, kind, kind) for op in ("float_equal", "float_less") for kind in _FLOATS)
    yield from (_signature(op, k, k, k) for op in ("floor_divide", "round_divide") for k in (I32, I64, I128))
    yield _signature("greater", U32, U32, U32)


def _conversions() -> Iterator[Signature]:
    for source in (U8, U16, *_INTEGERS):
        floats = _FLOATS if source.size <= 8 else ()
        targets = (BOOL, *(kind for kind in UNSIGNED.values() if kind.size != source.size), *floats)
        yield from (_signature("convert", target, source) for target in targets)
    for source in _FLOATS:
        targets = (BOOL, I32, U32, I64, U64, F64 if source is F32 else F32)
        yield from (_signature("convert", target, source) for target in targets)


def _moves() -> Iterator[Signature]:
    yield _signature("row", U32)
    for kind in UNSIGNED.values():
        array = Operand("array", kind)
        yield from (_signature(op, kind, kind) for op in ("move", "assign"))
        yield _signature("move", kind, Operand("uniform", kind))
        yield _signature("select", kind, BOOL, kind, kind)
        yield _signature("scanned", kind, array)
        for index in (U32, U64):
            yield _signature("load", kind, array, index)
            yield _signature("store", None, array, index, kind)


def _choices(parameter: Type | ArrayOf | SinkOf, mode: str = "register") -> list[Operand]:
    if isinstance(parameter, Type):
        return [Operand(mode, parameter)]
    return [Operand("array" if isinstance(parameter, ArrayOf) else "sink", kind) for kind in parameter.kinds]


def _calls() -> Iterator[Signature]:
    for name, intrinsic in INTRINSICS.items():
        if name != "add_state":
            result = None if name in _WITHOUT_RESULT else intrinsic.result
            operands = itertools.product(*map(_choices, intrinsic.parameters))
            yield from (Signature(name, result, each) for each in operands)
    for kind, parameters in SINK_ARGUMENTS.items():
        sink = Operand("sink", kind)
        yield Signature("open", None, (sink, *(_choices(parameter, "uniform")[0] for parameter in parameters)))
        yield Signature("finish", None, (sink,))


@functools.cache
def opcodes() -> dict[Signature, int]:
    signatures = (*_operators(), *_conversions(), *_moves(), *_calls())
    return {signature: number for number, signature in enumerate(signatures, len(CONTROL))}


def _effect(signature: Signature) -> Effect:
    op, result, operands = signature
    kinds = [kind for kind in (result, *(operand.kind for operand in operands)) if isinstance(kind, Type)]
    if any(kind.size > 8 for kind in kinds) or op.endswith("_divide"):
        return Effect.HEAVY
    if op in _UNROLLED:
        return Effect.GUARDED
    if op in ("/", "%") and not kinds[0].is_float:  # A core traps on a zero in a row that nobody wants.
        return Effect.HEAVY
    is_short = op not in INTRINSICS or (INTRINSICS[op].effect is Effect.PURE and op != "fmod")
    return Effect.PURE if is_short else Effect.HEAVY


def _label(kind: Type | str) -> str:
    # Whatever lies in an unwanted row's byte, a compiler must not take it for a valid bool.
    return cpp.SINKS[kind][1] if isinstance(kind, str) else "u8" if kind is BOOL else kind.label


def _case(signature: Signature) -> str:
    (op, result, operands), effect = signature, _effect(signature)
    lines, texts = [], []
    for place, (mode, kind) in enumerate(operands):
        name, label, at = f"x{place}", _label(kind), f"i.a[{place}]"
        if mode == "register":
            lines.append(f"{'IN_PLACE' if effect is Effect.HEAVY else 'IN'}({label}, {name}, {at});")
        elif mode == "sink":
            lines.append(f"{label}& {name} = *({label}*)(file + {at});")
        else:
            label += "*" * (mode == "array")
            lines.append(f"{label} const {name} = UNIFORM({label}, {at});")
        texts.append(f"{name}[j]" if mode == "register" else name)
    if op == "open":
        return " ".join([*lines, f"x0 = {_label(operands[0].kind)}({', '.join(texts[1:])});"])
    if op == "finish":
        return " ".join([*lines, "x0.finish();"])
    if op == "scanned" and effect is Effect.PURE:
        lines.append("const auto tile = load_tile(x0, first);")
    elif op == "scanned":
        lines.append("const auto* tile = x0 + first;")
    work = _OWN_SPELLINGS[op].format(*texts) if op in _OWN_SPELLINGS else cpp.spell(op, result or BOOL, texts)
    if result is not None:
        label = _label(result)
        is_kept = "true" if op == "assign" else "false"
        lines.append(f"IN_PLACE({label}, t, i.target);" if effect is Effect.HEAVY else f"OUT({label}, {is_kept});")
        work = f"t[j] = {work}"
    return f"if (active.any()) {{ {' '.join(lines)} {effect.name}_ROWS({work}); }}"


@functools.cache
def interpreter_kernel() -> Kernel:
    cases = "".join(f"      case {number}: CASE({_case(each)}) continue;\n" for each, number in opcodes().items())
    body = (
        "KERNEL(interpret, THREADS) {\n  INTERPRETER_HEAD;\n  for (;;) {\n    const Instruction i = *at++;\n"
        f"    switch (i.op) {{\n      CONTROL_CASES;\n{cases}    }}\n  }}\n}}\n"
    )
    names = "scan numbers text text_functions bitmap hash append states order partition_buckets magnitudes interpreter"
    fields = (
        Field("program", "u8", pointer=True),
        Field("registers", "u8", pointer=True),
        Field("register_bytes", "u32"),
        Field("code", "u32"),
    )
    return Kernel("interpret", tuple(cpp.HEADERS[name] for name in names.split()), fields, body)
