"""Aggregates that give one row's value: the first in an order, or any.

A row is ranked by one word, so that its group's best is a maximum. Comparing rows instead would have all threads
contend for one cell wherever the data runs against the order, as a log does for its latest row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from massively_duck.codegen.aggregates.update import GroupTerm, SecondPass, Update
from massively_duck.codegen.coding import optional
from massively_duck.codegen.ir import I32, U32, U64, Term, both, either, eq, ne, negated, select, zero
from massively_duck.codegen.keys import MAX_PACKED, Digit, order_digits, positional
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.relations import less
from massively_duck.codegen.values import Value, unsigned_kind
from massively_duck.plan.aggregates import picking_order
from massively_duck.plan.expressions import SortKey


def define(update: Update) -> Reader | SecondPass:
    """One pass if the order and the row's number fit in a word. Otherwise a second compares the rows that rank best."""
    order, rows = picking_order(update.call), update.scan.row_bound
    digits, is_whole = _leading_digits(update.row, order)
    if not digits:
        return by_comparing(update)
    if is_whole and _combinations(digits) * rows <= MAX_PACKED:
        digits.append((update.row.number, rows))
        ranked = _best_rank(update, digits)

        def link(group: Row) -> Term:
            ir, rank = group.ir, ranked(group)
            number = (ir.scalar("count", U64, _combinations(digits)) - rank) % ir.scalar("radix", U64, rows)
            return ir.let(U32, select(ne(rank, 0), number + 1, 0), "link")

        return _value_at(update, link)
    best = _best_rank(update, digits)

    def among_the_best(again: Update) -> Reader:
        rank = _rank(again, _leading_digits(again.row, order)[0])
        again.live = again.ir.condition(both(again.live, eq(rank, best(again.group))))
        return by_comparing(again)

    return SecondPass(among_the_best)


def by_comparing(update: Update) -> Reader:
    order = picking_order(update.call)
    own = update.row.evaluate_all(key.expr for key in order)

    def compare(other: Row) -> Term:
        result = zero(I32)
        for key, value in reversed(list(zip(order, own, strict=True))):
            place = _compared(other, key, value, other.evaluate(key.expr))
            result = place if result == zero(I32) else select(ne(place, 0), place, result)
        return result

    return _value_at(update, update.best_row(compare))


def _compared(row: Row, key: SortKey, x: Value, y: Value) -> Term:
    """Negative if `x` comes before `y`."""
    low, high = (y, x) if key.descending else (x, y)
    early, late = (x, y) if key.nulls_first else (y, x)
    by_value = select(less(row, low, high), -1, less(row, high, low).to(I32))
    by_null = select(both(early.null, negated(late.null)), -1, negated(early.null).to(I32))
    return row.ir.let(I32, select(either(x.null, y.null), by_null, by_value), "order")


def _value_at(update: Update, link: GroupTerm) -> Reader:
    """The first argument, at the row whose number plus one is the link."""
    source, argument = update.row.pipeline, update.call.args[0]

    def read(group: Row) -> Value:
        found = link(group)
        return optional(group.ir, found, lambda: group.fetch(source, found - 1).evaluate(argument))

    return read


def _combinations(digits: Sequence[Digit]) -> int:
    return math.prod(radix for _, radix in digits)


def _leading_digits(row: Row, order: Sequence[SortKey]) -> tuple[list[Digit], bool]:
    """As much of the row's place in the order as fits in a word, and whether that is all of it."""
    ir, digits = row.ir, list[Digit]()
    for key in order:
        found = order_digits(ir, row.evaluate(key.expr), key.descending, key.nulls_first)
        if found is None:
            return digits, False
        for digit, radix in found:
            room = MAX_PACKED // _combinations(digits)
            if radix <= room:
                digits.append((digit, radix))
                continue
            if room > 1:
                dropped = (radix - 1).bit_length() - room.bit_length() + 1
                digits.append((digit.to(U64) >> ir.scalar("shift", U32, dropped), (radix - 1 >> dropped) + 1))
            return digits, False
    return digits, True


def _rank(update: Update, digits: Sequence[Digit]) -> Term:
    """Greatest for the first row, and never zero."""
    kind = unsigned_kind(count := _combinations(digits))
    return update.ir.scalar("count", kind, count) - positional(update.ir, digits).to(kind)


def _best_rank(update: Update, digits: Sequence[Digit]) -> Callable[[Row], Term]:
    """Calls with one order share a state."""
    key, states = ("best rank", picking_order(update.call), update.live), update.scan.states
    return update.ir.remember(
        key, lambda: states.whole_word("MAX", update.live, _rank(update, digits), is_never_zero=True)
    )
