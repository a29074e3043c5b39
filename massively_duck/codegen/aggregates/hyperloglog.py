"""`approx_count_distinct` with DuckDB's own answer: its hash, its 1,024 registers, and Ertl's estimate from them.

The estimate needs only the number of registers in use and the sum of their weights. The row that raises a register
adds the change in both to its group's state, so no kernel reads the registers afterwards.
"""

from __future__ import annotations

from massively_duck.codegen.aggregates.update import Update
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.coding import require_exact
from massively_duck.codegen.dictionaries import as_text
from massively_duck.codegen.exact import computed
from massively_duck.codegen.intrinsics import float_code, intrinsic
from massively_duck.codegen.ir import (
    F32,
    F64,
    FALSE,
    I32,
    I64,
    I128,
    U32,
    U64,
    Check,
    Term,
    both,
    eq,
    literal,
    load,
    ne,
    negated,
    select,
    zero,
)
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.values import Real, Value
from massively_duck.plan.types import SqlType

_INDEX_BITS = 10
_REGISTERS, _RANK_BITS = 2**_INDEX_BITS, 64 - _INDEX_BITS
_ALPHA = 0.7213475204444817  # 1 / (2 ln 2)
# After so many squarings, even the share of all registers but one adds nothing to sigma.
_SQUARINGS = 18


def define(update: Update) -> Reader:
    ir, hashed = update.ir, _duckdb_hash(update.row, update.values[0])
    rest = ir.let(U64, hashed >> _INDEX_BITS | 1 << _RANK_BITS)
    # The lowest bit's place, from one, is read off its exponent as a float.
    rank = ir.let(U32, (intrinsic("float_word", (rest & -rest).to(F64)) >> 52) - 1022, "rank")
    register = ir.let(U32, hashed & _REGISTERS - 1, "register")
    before = ir.mutable(rank, "before")
    with update.scan.own_word(update.call, register >> 2, _REGISTERS // 4, update.live) as (words, position):
        _raise_byte(ir, words, position, (register & 3) * 8, rank, before)
    used = update.scan.count_field(ir.condition(eq(before, 0)))
    weights = update.scan.states.field("ADD", ir.condition(before < rank), _weight(rank) - _weight(before))

    def read(group: Row) -> Value:
        ir, in_use = group.ir, used.read(group).to(U32)
        unused = _sigma(ir, (_REGISTERS - in_use).to(F64) / _REGISTERS) * _REGISTERS
        total = weights.read(group).to(F64) * 2.0**-_RANK_BITS + unused
        estimate = intrinsic("round", literal(_ALPHA * _REGISTERS**2, F64) / total)
        return computed(ir, update.call.type, select(eq(in_use, 0), 0, estimate.to(I64)), FALSE, 0, 2**63 - 1)

    return read


def _weight(rank: Term) -> Term:
    """2 to the power of minus `rank`, in units of the least such weight; zero for a register that is not in use."""
    return select(eq(rank, 0), 0, literal(1 << _RANK_BITS, U64) >> rank)


def _raise_byte(ir: Builder, words: Term, position: Term, shift: Term, rank: Term, before: Term) -> None:
    """Raises a byte of a word to `rank`. If this row did that, `before` is given the byte's earlier value.

    A cached read can be stale only by seeming low, and the swap settles that.
    """
    seen = ir.mutable(load(words, position), "seen")
    with ir.loop((seen >> shift & 0xFF) < rank):
        held = ir.once(seen >> shift & 0xFF, "held")
        raised = ir.once(seen + (rank - held << shift), "raised")
        found = ir.once(intrinsic("compare_and_swap", words, position, seen, raised), "found")
        ir.assign(before, select(eq(found, seen), held, before))
        ir.assign(seen, select(eq(found, seen), raised, found))


def _sigma(ir: Builder, share: Term) -> Term:
    """x + x² + 2x⁴ + 4x⁸ and so on."""
    power, total = ir.mutable(share, "power"), ir.mutable(share, "total")
    factor, turn = ir.mutable(literal(1, F64), "factor"), ir.mutable(zero(U32), "turn")
    with ir.loop(turn < _SQUARINGS, (turn, turn + 1), (factor, factor * 2)):
        ir.assign(power, power * power)
        ir.assign(total, total + power * factor)
    return total


def _duckdb_hash(row: Row, value: Value) -> Term:
    """DuckDB's `hash` of a value that is not NULL."""
    ir, term = row.ir, value.term
    if isinstance(value, Real):
        words = [_float_bits(ir, require_exact(value))]
    elif value.type.name == "VARCHAR":
        words = [intrinsic("duckdb_text_hash", as_text(row, value).term)]
    elif value.type.name == "INTERVAL":
        ir.fail_if(both(negated(value.null), negated(intrinsic("can_be_normalized", term))), Check.OVERFLOW)
        normal = ir.let(I128, intrinsic("normalized_interval", term))
        words = [normal.to(I32).to(I64), (normal >> 32).to(I32).to(I64), (normal >> 64).to(I64) / 1000]
    else:
        bits = _stored_bits(value.type)
        words = [term.to(I128), term.to(I128) >> 64] if bits > 64 else [term.to(I64 if bits > 32 else U32)]
    hashed = intrinsic("mix", words[0])
    for word in words[1:]:
        hashed ^= intrinsic("mix", word)
    return ir.let(U64, hashed, "hash")


def _stored_bits(sql_type: SqlType) -> int:
    low, high = sql_type.limits
    return (high - low).bit_length()


def _float_bits(ir: Builder, value: Value) -> Term:
    """With one zero and one NaN."""
    number = ir.let(value.kind, value.term + 0)
    if value.kind is F64:
        return select(ne(number, number), 0x7FF8 << 48, intrinsic("float_word", number))
    # A float's code lies as far from zero's as its bits lie from zero; a negative one's, one further for -0.0.
    code, of_zero = float_code(number), float_code(zero(F32))
    return select(ne(number, number), 0x7FC0 << 16, select(number < 0, of_zero - code - 1 | 1 << 31, code - of_zero))
