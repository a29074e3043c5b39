"""The hand-written functions that a row program may call, with their types. `cuda/` defines them."""

from __future__ import annotations

from typing import NamedTuple

from massively_duck.codegen.ir import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    I128,
    TEXT,
    U8,
    U32,
    U64,
    U128,
    Effect,
    Operand,
    Term,
    Type,
    literal,
    make_term,
    unified,
)

PURE, GUARDED, HEAVY = Effect

# "No slot" and "no position".
NONE = literal(2**32 - 1, U32)


class ArrayOf(NamedTuple):
    kinds: tuple[Type, ...]


class SinkOf(NamedTuple):
    kinds: tuple[str, ...]


_BYTES, _WORDS, _LONGS = (ArrayOf((kind,)) for kind in (U8, U32, U64))
_INSERTER = SinkOf(("inserter",))


class Intrinsic(NamedTuple):
    header: str
    result: Type
    parameters: tuple[Type | ArrayOf | SinkOf, ...]
    effect: Effect = PURE


INTRINSICS = {
    **dict.fromkeys(("sqrt", "fabs", "floor", "ceil", "trunc", "round", "rint"), Intrinsic("numbers", F64, (F64,))),
    **dict.fromkeys(
        ("exp", "log", "log2", "log10", "cbrt", "sin", "cos", "tan", "asin", "acos", "atan"),
        Intrinsic("numbers", F64, (F64,), HEAVY),
    ),
    **dict.fromkeys(("pow", "exact_power", "atan2"), Intrinsic("numbers", F64, (F64, F64), HEAVY)),
    **dict.fromkeys(("fmod", "round_to_fraction"), Intrinsic("numbers", F64, (F64, F64))),
    "fma": Intrinsic("numbers", F64, (F64, F64, F64)),
    "is_finite": Intrinsic("numbers", BOOL, (F64,)),
    "float_word": Intrinsic("numbers", U64, (F64,)),
    "word_float": Intrinsic("numbers", F64, (U64,)),
    "f32_code": Intrinsic("numbers", U32, (F32,)),
    "f64_code": Intrinsic("numbers", U64, (F64,)),
    "f32_of_code": Intrinsic("numbers", F32, (U32,)),
    "f64_of_code": Intrinsic("numbers", F64, (U64,)),
    "nearest_f32": Intrinsic("numbers", F32, (I128, U128), HEAVY),
    "nearest_f64": Intrinsic("numbers", F64, (I128, U128), HEAVY),
    "wide_to_double": Intrinsic("numbers", F64, (I128,)),
    "mean_of": Intrinsic("numbers", F64, (U32, I128, F64, F64), HEAVY),
    "measure_term": Intrinsic("magnitudes", BOOL, (SinkOf(("magnitudes", "last_bits")), BOOL, F64), GUARDED),
    "has_cancelled": Intrinsic("magnitudes", BOOL, (F64, _LONGS, F64)),
    "whole_part": Intrinsic("numbers", I128, (F64,)),
    "interval_micros": Intrinsic("numbers", I128, (I128,)),
    "interval_seconds": Intrinsic("numbers", F64, (I128,)),
    "elapsed_interval": Intrinsic("numbers", I128, (I64,)),
    "normalized_interval": Intrinsic("numbers", I128, (I128,), HEAVY),
    "can_be_normalized": Intrinsic("numbers", BOOL, (I128,), HEAVY),
    # Strings. A `take` is given a mutable variable, from which it removes what it matched.
    "text_at": Intrinsic("text", TEXT, (ArrayOf((U32, U64)), _BYTES, U32), HEAVY),
    "text_of": Intrinsic("text", TEXT, (_BYTES, U32), HEAVY),
    "text_slice": Intrinsic("text", TEXT, (TEXT, I64, I64), HEAVY),
    **dict.fromkeys(("text_size", "text_length"), Intrinsic("text", U32, (TEXT,), HEAVY)),
    **dict.fromkeys(("text_hash", "duckdb_text_hash", "text_rank"), Intrinsic("text", U64, (TEXT,), HEAVY)),
    **dict.fromkeys(
        ("text_equal", "text_less", "text_like", "take_prefix", "take_suffix", "take_through"),
        Intrinsic("text", BOOL, (TEXT, TEXT), HEAVY),
    ),
    "write_view": Intrinsic("text", BOOL, (ArrayOf((U128,)), U64, TEXT, _BYTES, U32, _LONGS), HEAVY),
    "text_rank_at": Intrinsic("text", U64, (TEXT, U32), HEAVY),
    "measure_text": Intrinsic("text", BOOL, (_WORDS, TEXT), HEAVY),
    **dict.fromkeys(("trim_start", "trim_end"), Intrinsic("text_functions", TEXT, (TEXT, TEXT), HEAVY)),
    "count_occurrences": Intrinsic("text_functions", U32, (TEXT, TEXT), HEAVY),
    "field_start": Intrinsic("text_functions", U32, (TEXT, TEXT, I64), HEAVY),
    "field_at": Intrinsic("text_functions", TEXT, (TEXT, TEXT, U32), HEAVY),
    "like_in_case": Intrinsic("text_functions", BOOL, (TEXT, TEXT, _WORDS), HEAVY),
    "size_in_case": Intrinsic("text_functions", U32, (TEXT, _WORDS), HEAVY),
    "integer_size": Intrinsic("text_functions", U32, (I64,), HEAVY),
    "allocate_text": Intrinsic("text_functions", TEXT, (_BYTES, U32, _LONGS, U64), HEAVY),
    "write_text": Intrinsic("text_functions", BOOL, (TEXT, U32, TEXT), HEAVY),
    "write_in_case": Intrinsic("text_functions", BOOL, (TEXT, TEXT, _WORDS), HEAVY),
    "write_replaced": Intrinsic("text_functions", BOOL, (TEXT, TEXT, TEXT, TEXT), HEAVY),
    "write_integer": Intrinsic("text_functions", BOOL, (TEXT, I64), HEAVY),
    # Sets, hash tables and chains.
    **dict.fromkeys(("has_bit", "claim_bit"), Intrinsic("bitmap", BOOL, (_WORDS, U64), GUARDED)),
    "set_bit": Intrinsic("bitmap", BOOL, (SinkOf(("bits",)), U32), GUARDED),
    "push_row": Intrinsic("bitmap", BOOL, (SinkOf(("chains",)), _WORDS, U64, U32), GUARDED),
    "next_link": Intrinsic("scan", U32, (_WORDS, U32), HEAVY),
    "mix": Intrinsic("hash", U64, (U64,)),
    "key_of_entry": Intrinsic("hash", U64, (U64,)),
    "find_key": Intrinsic("hash", U32, (_LONGS, U32, U32, U64), HEAVY),
    "insert_key": Intrinsic("hash", U32, (_INSERTER, U64), HEAVY),
    "is_new_key": Intrinsic("hash", BOOL, (_INSERTER, U64), HEAVY),
    "first_slot": Intrinsic("hash", U32, (_INSERTER, U64), HEAVY),
    "claim_slot": Intrinsic("hash", U64, (_INSERTER, U32, U64), HEAVY),
    "next_slot": Intrinsic("hash", U32, (_INSERTER, U32, U32), HEAVY),
    # Outputs and groups. `add_state` takes a sink, a slot and any number of words.
    "next_position": Intrinsic("append", U64, (), HEAVY),
    "take_position": Intrinsic("append", U64, (_LONGS,), HEAVY),
    "add_state": Intrinsic("states", BOOL, (), GUARDED),
    "load_latest": Intrinsic("scan", U32, (_WORDS, U32), HEAVY),
    "compare_and_swap": Intrinsic("scan", U32, (_WORDS, U32, U32, U32), HEAVY),
    # Orders.
    "offer_row": Intrinsic("order", BOOL, (SinkOf(("buckets",)), U32, U64), GUARDED),
    "find_threshold": Intrinsic("order", BOOL, (_LONGS, U32, U32, _LONGS), HEAVY),
    "offer_to_partition": Intrinsic("partition_buckets", BOOL, (_LONGS, U32, U64, U64), GUARDED),
    "partition_threshold": Intrinsic("partition_buckets", U64, (_LONGS, U32, U32, U32), HEAVY),
}

# These take two numbers of any one type. None stands for that type.
GENERIC: dict[str, Type | None] = {
    "float_equal": BOOL,
    "float_less": BOOL,
    "floor_divide": None,
    "round_divide": None,
    "greater": None,
}


def intrinsic(name: str, *args: Operand) -> Term:
    if name in GENERIC:
        operands = unified(*args)
        return Term(name, GENERIC[name] or operands[0].type, operands)
    signature, converted = INTRINSICS[name], []
    for arg, kind in zip(args, signature.parameters, strict=True):
        if isinstance(arg, Term):
            converted.append(arg.to(kind) if isinstance(kind, Type) else arg)
        else:
            assert isinstance(kind, Type)
            converted.append(literal(arg, kind))
    return make_term((name, signature.result, tuple(converted), None))


def add_state(sink: Term, slot: Term, words: list[Term]) -> Term:
    return Term("add_state", BOOL, (sink, slot.to(U32), *(word.to(U64) for word in words)))


def to_double(integer: Term) -> Term:
    return intrinsic("wide_to_double", integer) if integer.type.size == 16 else integer.to(F64)


def float_code(number: Term) -> Term:
    """An unsigned code in the order of the values."""
    return intrinsic(f"{number.type.label}_code", number)


def sign(less: Term, greater: Term) -> Term:
    """-1, 0 or 1, from whether a value is less and whether it is greater than another."""
    return greater.to(I32) - less.to(I32)
