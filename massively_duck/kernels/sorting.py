"""Orders as unsigned numbers, and sorting a pipeline's rows by them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from massively_duck.devices.memory import Buffer
from massively_duck.kernels.code import TRUE, Code, choice, negated
from massively_duck.kernels.coding import comparable, encode
from massively_duck.kernels.keys import MAX_PACKED, positional
from massively_duck.kernels.pipeline import Extent, Pipeline
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.supplies import Supplies
from massively_duck.kernels.values import Value, unsigned_ctype
from massively_duck.plan.decline import NotAccelerated

# A digit's text and its radix, which is at most 2^64.
Digit = tuple[str, int]


def order_digits(code: Code, value: Value, descending: bool = False, nulls_first: bool = False) -> list[Digit] | None:
    """Digits that are least for the first value in the order; None for text, which has no fixed number of them."""
    encoded = encode(code, comparable(code, value), as_key=True)
    if encoded is None:
        return None
    text, span = encoded[0], encoded[1].span
    ctype = unsigned_ctype(span)
    if descending:
        text = f"{code.scalar('span', ctype, span, of=text)} - {text}"
    text = code.let(ctype, choice(value.null, "0", text), "digit")
    digits = (
        [(text, span + 1)] if span < 2**64 else [(f"(u64)({text} >> 64)", (span >> 64) + 1), (f"(u64){text}", 2**64)]
    )
    return null_digit(value, nulls_first) + digits


def null_digit(value: Value, nulls_first: bool) -> list[Digit]:
    return [(f"(u32){negated(value.null) if nulls_first else value.null}", 2)] if value.nullable else []


def refuse_text() -> NotAccelerated:
    return NotAccelerated("unsupported_order", "Kernels do not sort strings that are nearly all distinct.")


class Sorter:
    """Sorts the rows where `live` holds by their digits, ties in row order. The other rows come last.

    After `sort`, `leading` holds the sorted first words, and `order` the row at each position. If the digits fit in
    one word and no row numbers are asked for, there is no `order`, and the sort moves half as much or less.
    """

    def __init__(self, program: RowProgram, digits: Sequence[Digit], live: str = TRUE, *, with_order: bool) -> None:
        code, extent = program.code, program.pipeline.extent
        self.rows = extent.rows
        words: list[list[Digit]] = []
        for digit in digits:
            if not words or math.prod(radix for _, radix in words[-1]) * digit[1] > MAX_PACKED:
                words.append([])
            words[-1].append(digit)
        # What one step of the first digit adds to the first word.
        self.unit = math.prod(radix for _, radix in words[0][1:])
        self._words: list[tuple[str, Buffer]] = []
        for word in words:
            ctype = unsigned_ctype(min(math.prod(radix for _, radix in word), MAX_PACKED))
            buffer = code.supplies.allocate(int(ctype[1:]) // 8 * self.rows, fill=0xFF)
            text = positional(code, word)
            code.line(f"if ({live}) {code.pointer('sorted', ctype, buffer, self.rows)}[{program.row.number}] = {text};")
            self._words.append((ctype, buffer))
        self.ctype, self.leading = self._words[0]
        self.has_order = with_order or len(words) > 1
        self.order: Buffer | None = None

    def sort(self, supplies: Supplies) -> None:
        """One stable sort a word, least significant first."""
        for ctype, words in reversed(self._words):
            self.leading = words if self.order is None else self._gather(supplies, ctype, words, self.order)
            moved = supplies.allocate(8 * self.rows) if self.has_order else None
            supplies.sort(self.leading, ctype, self.rows, moved)
            self.order = (
                moved if moved is None or self.order is None else self._gather(supplies, "u64", self.order, moved)
            )

    def _gather(self, supplies: Supplies, ctype: str, values: Buffer, order: Buffer) -> Buffer:
        result = supplies.allocate(values.nbytes)
        program = RowProgram(supplies, Pipeline(Extent(self.rows), {}))
        target, source = (program.code.pointer("words", ctype, buffer, self.rows) for buffer in (result, values))
        program.code.line(f"{target}[row] = {source}[{program.code.pointer('order', 'u64', order, self.rows)}[row]];")
        supplies.launch(program, "gather")
        return result

    def row_at(self, code: Code, position: str) -> str:
        return f"{code.pointer('order', 'u64', self.order, self.rows)}[{position}]"
