"""What aggregates are defined in: one row's effect on its group's state, and the way to read that state."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol

from massively_duck.codegen.aggregates.states import StateField, States
from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.coding import Coding
from massively_duck.codegen.exact import computed, within
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, FALSE, TRUE, U32, U64, UNSIGNED, Check, Term, both, eq, load, negated, select
from massively_duck.codegen.keys import Digit
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.searches import keep_best_row
from massively_duck.codegen.values import Integer, Value, code_of, is_true, signed_kind, unsigned_kind, wrapping
from massively_duck.plan.aggregates import CANCELLED_SHARE, CANCELLED_SHARE_OF_A_GROUP
from massively_duck.plan.expressions import AggregateCall, Expr
from massively_duck.plan.types import BIGINT, HUGEINT

_LIMB_BITS = 32
# Sums travel as DECIMAL(38); an estimate below this proves that one fits.
_SAFE_SUM = 9.9e37
_MAGNITUDE_WORDS = 3  # See magnitudes.cuh.

# Reads something of a group, in the kernel that is writing that group's row.
GroupTerm = Callable[[Row], Term]


class SortedRows(Protocol):
    """A pass's rows in the order of some digits, which can be read once the pass has ended."""

    rows: int
    unit: int  # What one step of the first digit adds to a leading word.
    has_order: bool

    def leading(self, ir: Builder) -> Term:
        """The array of the rows' first words."""

    def row_at(self, ir: Builder, position: Term) -> Term: ...


class Pass(Protocol):
    """One scan of an aggregate's input, standing at a row whose slot is known."""

    program: RowProgram
    states: States
    keys: Sequence[Expr]
    slot: Term
    slots: int
    row_bound: int  # No group has more rows.

    def count_field(self, live: Term) -> StateField: ...

    def is_first(self, call: AggregateCall, live: Term) -> Term:
        """Whether this is the one live row of its group that stands for these arguments."""

    def own_word(
        self, call: AggregateCall, index: Term, count: int, live: Term
    ) -> AbstractContextManager[tuple[Term, Term]]:
        """A block for live rows. It is given the array and position of one of `count` words of 32 bits, which belong to
        this call and the row's group, and start at zero.
        """

    def sort(self, digits: Sequence[Digit], live: Term, with_order: bool) -> SortedRows: ...


class Update:
    """One aggregate's view of a pass. Rows that its FILTER rejects, NULLs and repeats under DISTINCT are not `live`.

    A method adds the row to a state, and returns the function that reads that state for a group.
    """

    def __init__(self, scan: Pass, call: AggregateCall, takes_nulls: int = 0) -> None:
        self.scan, self.call = scan, call
        self.row, self.ir = scan.program.row, scan.program.ir
        # As in DuckDB, FILTER does not guard the arguments' errors.
        self.values = self.row.evaluate_all(call.args)
        wanted = TRUE if call.filter is None else is_true(self.row.evaluate(call.filter))
        live = self.live = self.ir.condition(both(wanted, *(negated(v.null) for v in self.values[takes_nulls:])))
        if call.distinct:
            self.live = self.ir.remember(("distinct", call.args, live), lambda: scan.is_first(call, live))

    @property
    def group(self) -> Row:
        """The row's group, from which the states of an earlier pass are read."""
        return self.row.at(self.scan.slot)

    def count(self) -> Callable[[Row], Integer]:
        counted, most = self.scan.count_field(self.live), self.scan.row_bound
        return lambda group: computed(group.ir, BIGINT, counted.read(group), FALSE, 0, most)

    def emptiness(self, mark: GroupTerm | None = None) -> GroupTerm:
        """Whether a group had no live row. A `mark` is a state that is 0 only then, and spares a count."""
        if self.live == TRUE and self.scan.keys:
            return lambda group: FALSE
        state = mark or self.scan.count_field(self.live).read
        return lambda group: group.ir.condition(eq(state(group), 0))

    def float_total(self, term: Term) -> GroupTerm:
        total = self.scan.states.whole_word("FLOAT_ADD", self.live, intrinsic("float_word", term))
        return lambda group: intrinsic("word_float", total(group))

    def checked_float_total(self, term: Term) -> GroupTerm:
        """A sum that gives up when its terms cancel, so that the order of addition would decide the answer.

        The terms are measured over all groups at once, which adds nothing to their states.
        """
        if not self.call.may_cancel:
            return self.float_total(term)
        scan, measures = self.scan, Scratch(8 * _MAGNITUDE_WORDS, fill=0)
        # Amounts that net to zero in some group are common, so groups are held only to keeping every term.
        kind, share = ("magnitudes", CANCELLED_SHARE_OF_A_GROUP) if scan.keys else ("last_bits", CANCELLED_SHARE)
        sink = scan.program.sink(kind, "magnitudes", self.ir.array("measured", U64, measures, _MAGNITUDE_WORDS))
        self.ir.do(intrinsic("measure_term", sink, self.live, term))
        total, empty = self.float_total(term), self.emptiness()

        def read(group: Row) -> Term:
            result, measured = group.ir.let(F64, total(group)), group.ir.array("measured", U64, measures)
            cancelled = intrinsic("has_cancelled", result, measured, share)
            group.ir.fail_if(both(negated(empty(group)), cancelled), Check.FLOATS_CANCEL)
            return result

        return read

    def exact_total(self, value: Integer) -> Callable[[Row], Integer]:
        """Sums small unsigned terms that cannot carry, in as few words as the range allows."""
        states, rows = self.scan.states, self.scan.row_bound
        unit, term, greatest, base = _as_terms(self.ir, value)
        if (greatest * rows).bit_length() <= 64:
            limbs = [states.field("ADD", self.live, term, max(greatest * rows, 1).bit_length())]
            if self.live == TRUE and base == 0 and value.low > 0 and states.occupancy is None:
                states.occupancy = limbs[0]
        else:
            shifts = range(0, greatest.bit_length(), _LIMB_BITS)
            limbs = [states.field("ADD", self.live, (term >> shift).to(U32)) for shift in shifts]
        count, empty = self.count() if base else None, self.emptiness()
        low, high = min(value.low, value.low * rows), max(value.high, value.high * rows)
        high = max(high, 2**31)  # A total has at least 64 bits, so that a new factor compiles nothing.
        may_overflow = max(-low, high) >= 10**38
        if may_overflow:
            low, high = 1 - 10**38, 10**38 - 1

        def total(group: Row) -> Integer:
            ir, kind = group.ir, signed_kind(low, high)
            parts = [(limb.read(group), unit << _LIMB_BITS * i) for i, limb in enumerate(limbs)]
            parts += [(count(group).term, base)] if count else []
            if may_overflow:
                estimate = reduce(operator.add, (part * ir.scalar("weight", F64, float(by)) for part, by in parts))
                ir.fail_if(intrinsic("fabs", estimate) > _SAFE_SUM, Check.OVERFLOW)
            weighted = (part.to(UNSIGNED[kind.size]) * wrapping(ir, "weight", kind, by) for part, by in parts)
            return computed(ir, HUGEINT, reduce(operator.add, weighted), empty(group), low, high)

        return total

    def extreme(self, code: Term, coding: Coding, greatest: bool) -> Reader:
        """The greatest or least of codes of up to 64 bits."""
        # Where ranks can start at 1, a state of 0 shows that no row came, and none need be counted.
        first = int(coding.span < 2**64 - 1)
        last = coding.span + first
        code = code.to(unsigned_kind(last))  # A maximum of 32 bits needs no wide atomics.
        rank = (code + 1 if first else code) if greatest else self.ir.scalar("span", code.type, last, of=code) - code
        best = self.scan.states.whole_word("MAX", self.live, rank, is_never_zero=bool(first))
        empty = self.emptiness(best if first else None)

        def read(group: Row) -> Value:
            ir, word = group.ir, best(group)
            if first:  # A code is in its range even for an empty slot.
                word = select(eq(word, 0), 1, word)
            if first or not greatest:
                word = ir.let(U64, word - 1 if greatest else ir.scalar("span", U64, last) - word, "code")
            return coding.decode(ir, word, empty(group))

        return read

    def best_row(self, compare: Callable[[Row], Term]) -> GroupTerm:
        """A group's best row plus one, or 0. `compare` is negative where this row beats the one that it is given."""
        ir, slots = self.ir, self.scan.slots
        cells = Scratch(4 * slots, fill=0)
        best, row = ir.array("best", U32, cells, slots), self.row
        keep_best_row(ir, self.live, best, self.scan.slot, row.number, lambda other: compare(row.at(other)))
        return lambda group: group.ir.let(U32, load(group.ir.array("best", U32, cells, slots), group.index), "link")


@dataclass(frozen=True, slots=True)
class SecondPass:
    """The rest of a definition that needs another look at the rows."""

    define: Callable[[Update], Reader]


def _as_terms(ir: Builder, value: Integer) -> tuple[int, Term, int, int]:
    """`unit`, `term`, the greatest term and `base`, such that `value == unit * term + base`.

    A base of zero spares the group's count, so it is worth one more bit.
    """
    unit = math.gcd(value.low, value.step)
    if value.low < 0 or value.high // unit > 2 * value.span + 1:
        return value.step, code_of(ir, value), value.span, value.low
    if unit == 1:
        return 1, value.term.to(UNSIGNED[value.kind.size]), value.high, 0
    scaled = replace(value, low=value.low // unit, high=value.high // unit, step=value.step // unit)
    code = code_of(ir, value)
    step, low = wrapping(ir, "step", scaled.kind, scaled.step, code), wrapping(ir, "low", scaled.kind, scaled.low, code)
    return unit, ir.let(low.type, code * step + low, "term"), scaled.high, 0


def as_result(reader: Callable[[Row], Integer], call: AggregateCall) -> Reader:
    return lambda group: within(group.ir, replace(reader(group), type=call.type), call.type.limits)
