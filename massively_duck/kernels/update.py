"""What aggregates are defined in: one row's effect on its group's state, and the way to read that state."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from massively_duck.kernels.arithmetic import computed, within
from massively_duck.kernels.code import FALSE, TRUE, Check, Code, Weight, both, negated
from massively_duck.kernels.coding import Coding
from massively_duck.kernels.hash_tables import HashTable, Sizing
from massively_duck.kernels.keys import hash_keys, pack_keys, same_keys
from massively_duck.kernels.pipeline import Reader, Row
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.slots import Demand
from massively_duck.kernels.states import Field, States
from massively_duck.kernels.values import Integer, Value, code_of, is_true, signed_ctype
from massively_duck.plan.expressions import AggregateCall, Expr
from massively_duck.plan.types import BIGINT, HUGEINT

# Sums are laid out for at least this many rows, so that small inputs of any size share a kernel.
_LEAST_ROWS = 2**16
_LIMB_BITS = 32

# A bit for each possible key beats a hash table's 20 bytes for each real one, until the bits are this many a row.
_BITS_A_ROW, _ALWAYS_BITMAP = 128, 2**24

# Sums travel as DECIMAL(38); an estimate below this proves that one fits.
_SAFE_SUM = "9.9e37"


@dataclass(slots=True)
class Pass:
    """One scan of an aggregate's input, standing at a row whose slot is known."""

    program: RowProgram
    states: States
    sizing: Sizing
    demand: Demand
    keys: Sequence[Expr]
    slot: str
    slots: int
    # Run once the pass stands, before its states are read.
    afterwards: list[Callable[[], None]] = field(default_factory=list)

    @property
    def row_bound(self) -> int:
        return max(self.demand.most_rows, _LEAST_ROWS)

    def count_field(self, live: str) -> Field:
        counted = self.states.field("ADD", live, "1", self.row_bound.bit_length())
        if live == TRUE:
            self.states.witness = counted
        return counted


class Update:
    """One aggregate's view of a pass. Rows that its FILTER rejects, NULLs and repeats under DISTINCT are not `live`."""

    def __init__(self, scan: Pass, call: AggregateCall, skips_nulls: bool = True) -> None:
        self.scan, self.call = scan, call
        self.row, self.code = scan.program.row, scan.program.code
        # As in DuckDB, FILTER does not guard the arguments' errors.
        self.values = self.row.evaluate_all(call.args)
        wanted = TRUE if call.filter is None else is_true(self.row.evaluate(call.filter))
        self.live = self.code.condition(both(wanted, *(negated(v.null) for v in self.values if skips_nulls)))
        if call.distinct:
            self.live = self.code.remember(("distinct", call.args, self.live), self._first_of_its_kind)

    @property
    def group(self) -> Row:
        """The row's group, from which the states of an earlier pass are read."""
        return self.row.at(self.scan.slot)

    def _first_of_its_kind(self) -> str:
        scan, code, exprs = self.scan, self.code, [*self.scan.keys, *self.call.args]
        values = self.row.evaluate_all(exprs)
        packed = pack_keys(code, values)
        most_bits = min(max(_ALWAYS_BITMAP, _BITS_A_ROW * scan.demand.rows), 8 * code.supplies.largest_table_bytes)
        if packed and packed[1].count <= most_bits:
            code.include("bitmap")
            words = packed[1].count // 32 + 1
            bits = code.pointer("seen", "u32", code.supplies.allocate(4 * words, fill=0), words)
            return code.define("const bool", f"{self.live} && claim_bit({bits}, {packed[0]})", "is")
        table = HashTable(scan.sizing, scan.demand.rows, scan.demand.most_rows)
        inserter = table.inserter(scan.program)
        table.allocate(stride=1)
        key = packed[0] if packed else f"{hash_keys(self.row, values)}, {self.row.number}, {same_keys(self.row, exprs)}"
        return code.define("const bool", f"{self.live} && {inserter}.insert({key}) != NONE && {inserter}.added", "is")

    def count(self) -> Callable[[Row], Integer]:
        counted, most = self.scan.count_field(self.live), self.scan.row_bound
        return lambda group: computed(group.code, BIGINT, counted.read(group), FALSE, 0, most)

    def emptiness(self) -> Callable[[Row], str]:
        """Whether a group had no live row."""
        if self.live == TRUE and self.scan.keys:
            return lambda group: FALSE
        counted = self.scan.count_field(self.live)
        return lambda group: group.code.condition(f"({counted.read(group)} == 0)")

    def float_total(self, text: str) -> Callable[[Row], str]:
        total = self.scan.states.field("FLOAT_ADD", self.live, f"float_word({text})")
        return lambda group: f"word_float({total.read(group)})"

    def exact_total(self, value: Integer) -> Callable[[Row], Integer]:
        """Sums small unsigned terms that cannot carry, in as few words as the range allows."""
        code, rows = self.code, self.scan.row_bound
        unit, term, greatest, base = _as_terms(code, value)
        if (greatest * rows).bit_length() <= 64:
            limbs = [self.scan.states.field("ADD", self.live, term, max(greatest * rows, 1).bit_length())]
            if self.live == TRUE and base == 0 and value.low > 0 and self.scan.states.witness is None:
                self.scan.states.witness = limbs[0]
        else:
            shifts = range(0, greatest.bit_length(), _LIMB_BITS)
            limbs = [self.scan.states.field("ADD", self.live, f"(u32)({term} >> {shift})") for shift in shifts]
        count, empty = self.count() if base else None, self.emptiness()
        low, high = min(value.low, value.low * rows), max(value.high, value.high * rows)
        may_overflow = max(-low, high) >= 10**38
        if may_overflow:
            low, high = 1 - 10**38, 10**38 - 1

        def total(group: Row) -> Integer:
            code, wrapping = group.code, "u" + signed_ctype(low, high)[1:]
            terms = [(limb.read(group), unit << _LIMB_BITS * i) for i, limb in enumerate(limbs)]
            terms += [(count(group).text, base)] if count else []
            if may_overflow:
                estimate = " + ".join(f"{text} * {code.scalar('weight', 'f64', float(by))}" for text, by in terms)
                code.fail_if(f"(fabs({estimate}) > {_SAFE_SUM})", Check.OVERFLOW)
            modulus = 1 << int(wrapping[1:])
            text = " + ".join(
                f"({wrapping}){text} * {code.scalar('weight', wrapping, by % modulus)}" for text, by in terms
            )
            return computed(code, HUGEINT, text, empty(group), low, high)

        return total

    def extreme(self, text: str, coding: Coding, greatest: bool) -> Reader:
        """The greatest or least of codes of up to 64 bits."""
        span = self.code.scalar("span", "u64", coding.span, of=text) if not greatest else ""
        best, empty = (
            self.scan.states.field("MAX", self.live, text if greatest else f"({span} - {text})"),
            self.emptiness(),
        )

        def read(group: Row) -> Value:
            code, word = group.code, best.read(group)
            if not greatest:
                word = code.let("u64", f"{code.scalar('span', 'u64', coding.span)} - {word}", "code")
            return coding.decode(code, word, empty(group))

        return read

    def best_row(self, compare: Callable[[Row], str]) -> Callable[[Row], str]:
        """A group's best row plus one, or 0. `compare` is negative where this row beats the one that it is given."""
        code, slots = self.code, self.scan.slots
        cells = code.supplies.allocate(4 * slots, fill=0)
        order = code.function("order", "other", "i32", lambda other: compare(self.row.at(other)))
        cell = f"{code.pointer('best', 'u32', cells, slots)} + {self.scan.slot}"
        code.line(f"if ({self.live}) keep_best_row({cell}, {self.row.number}, {order});")

        def read(group: Row) -> str:
            group.code.weigh(Weight.GUARDED)
            return group.code.let("u32", f"{group.code.pointer('best', 'u32', cells, slots)}[{group.index}]", "link")

        return read


@dataclass(frozen=True, slots=True)
class Again:
    """The rest of a definition, for the next pass."""

    definition: Callable[[Update], Reader]


def _as_terms(code: Code, value: Integer) -> tuple[int, str, int, int]:
    """`unit`, `term`, the greatest term and `base`, such that `value == unit * term + base`.

    A base of zero spares the group's count, so it is worth one more bit.
    """
    unit = math.gcd(value.low, value.step)
    if value.low < 0 or value.high // unit > 2 * value.span + 1:
        return value.step, code_of(code, value), value.span, value.low
    if unit == 1:
        return 1, f"(u{value.ctype[1:]}){value.text}", value.high, 0
    scaled = replace(value, low=value.low // unit, high=value.high // unit, step=value.step // unit)
    wrapping, text = "u" + scaled.ctype[1:], code_of(code, value)
    step, low = (code.scalar(hint, wrapping, n, of=text) for hint, n in (("step", scaled.step), ("low", scaled.low)))
    return unit, code.let(wrapping, f"{text} * {step} + {low}", "term"), scaled.high, 0


def as_result(reader: Callable[[Row], Integer], call: AggregateCall) -> Reader:
    result_type = call.type
    return lambda group: within(group.code, replace(reader(group), type=result_type), result_type.limits)
