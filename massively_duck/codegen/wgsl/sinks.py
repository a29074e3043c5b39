"""A row program's sinks, as the owners of hand-written declarations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from massively_duck.codegen.aggregates.states import fits_32_bits
from massively_duck.codegen.ir import U32, Do, If, Loop, Program, Sink, Statement, Term, literal
from massively_duck.devices.webgpu.adapters import THREADS
from massively_duck.devices.webgpu.linker import Owner

# The merges that cannot go half by half. Only a plan for a device with wide atomics has them.
_WHOLE_WORD = frozenset({"float_add", "max"})
# The strategies that keep copies of the whole table in each workgroup's memory.
_IN_COPIES = frozenset({"reduce", "private_slots", "shared_table"})
# As many as workgroup memory has banks.
_MOST_COPIES = 32


def plain_sink(name: str, sink: Sink, arrays: Sequence[Owner]) -> Owner:
    traits = (sink.kind, "measures") if sink.kind in ("magnitudes", "last_bits") else (sink.kind,)
    return Owner(name, traits, dict(zip("AB", arrays, strict=False)))


def group_sink(
    name: str, sink: Sink, states: Owner, program: Program, shared_bytes: int, room: int
) -> tuple[Owner, list[Term]]:
    """The sink, and the arguments that open it. Its plan has `shared_bytes` of the workgroup's `room`."""
    _, first_word, slots, stride, size = sink.args
    offered = next(call.args[2:] for call in _calls(program.stages[-1].body) if call.args[:1] == (sink.variable,))
    merges = [
        "low_max" if merge == "MAX" and fits_32_bits(word) else merge.lower()
        for merge, word in zip(sink.words, offered, strict=True)
    ]
    cell_bytes, traits = 8 * len(merges), ["groups", sink.kind]
    cells = shared_bytes // (cell_bytes + 4 * (sink.kind == "global_table"))
    # Floats have no atomic addition, so a thread has a copy to itself. Integers share a few, which take less room.
    own = ["own"] * (sink.kind == "private_slots" and "float_add" in merges)
    if sink.kind == "reduce":
        cells = min(_MOST_COPIES, 1 << (room // cell_bytes).bit_length() - 1)
        size = literal(cells, U32)
    elif sink.kind == "private_slots" and not own:
        cells, size = cells * _MOST_COPIES // THREADS, literal(_MOST_COPIES, U32)
    if sink.kind in _IN_COPIES:
        # In few sizes, so that a table of a few more slots is the same kernel.
        cells = min(1 << (cells - 1).bit_length(), room // cell_bytes)
        traits.append("copies")
    constants = {"CELLS": f"{cells}u", "STRIDE": f"{stride.detail}u"}
    words = [
        Owner(
            f"{name}_{place}",
            [merge, *own, *["whole"] * (merge in _WHOLE_WORD)],
            {"A": states},
            {**constants, "OFFSET": f"{first_word.detail + place}u"},
        )
        for place, merge in enumerate(merges)
    ]
    return Owner(name, traits + own, {"W": words}, constants), [slots, size]


def _calls(body: list[Statement]) -> Iterator[Term]:
    for statement in body:
        if isinstance(statement, Do):
            yield statement.call
        elif isinstance(statement, If | Loop):
            yield from _calls(statement.body)
