"""Software prefetching for cores, which wait for each miss of a table in turn where a GPU has other warps to run.

A stage that touches a table at random gets a loop before it, which computes only the addresses of a tile's rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from massively_duck.codegen.intrinsics import INTRINSICS, intrinsic
from massively_duck.codegen.ir import (
    BOOL,
    U64,
    Assign,
    Declare,
    Do,
    Effect,
    If,
    Let,
    Loop,
    Program,
    Sink,
    Stage,
    Statement,
    Term,
    and_then,
    either,
    negated,
)
from massively_duck.codegen.liveness import Liveness

# A smaller table stays in a core's caches. Sizes are arguments, so it is the kernel that compares them.
_LEAST_BYTES = 2**20

# Calls that may be made a second time for a row: they change nothing.
_REPEATABLE = frozenset(
    {name for name, each in INTRINSICS.items() if each.effect is Effect.PURE or each.header == "numbers"}
    | {"has_bit", "find_key", "next_link", "text_at", "text_of", "text_slice", "text_size", "text_hash", "text_equal"}
)


class Lookahead(NamedTuple):
    """`stage` is worth running where `is_due`, which depends only on the kernel's arguments."""

    is_due: Term
    stage: Stage


class _Access(NamedTuple):
    prefetch: Term
    table_bytes: Term


def lookaheads(program: Program) -> list[Lookahead | None]:
    """One for each stage."""
    sinks = {sink.variable: sink for sink in program.sinks}
    return [_Slicer(stage, sinks).lookahead() for stage in program.stages]


def _access(call: Term, sinks: Mapping[Term, Sink]) -> _Access | None:
    match call.op, call.args:
        case "find_key", (entries, slots, stride, key):
            return _probe(entries, slots, stride, intrinsic("mix", key))
        case "insert_key" | "is_new_key" | "first_slot", (inserter, key):
            entries, slots, stride, _ = sinks[inserter].args
            return _probe(entries, slots, stride, key if call.op == "first_slot" else intrinsic("mix", key))
        case "add_state", (groups, slot, *_) if sinks[groups].kind in ("global_table", "segments"):
            states, _, slots, stride, _ = sinks[groups].args
            return _Access(Term("prefetch", BOOL, (states, slot.to(U64) * stride)), slots.to(U64) * stride * 8)
    return None


def _probe(entries: Term, slots: Term, stride: Term, hashed: Term) -> _Access:
    return _Access(Term("prefetch_home", BOOL, (entries, slots, stride, hashed)), slots.to(U64) * stride * 8)


def _parts(term: Term) -> Iterator[Term]:
    yield term
    for arg in term.args:
        yield from _parts(arg)


def _calls(term: Term, conditions: tuple[Term, ...] = ()) -> Iterator[tuple[Term, tuple[Term, ...]]]:
    """Each part of a term, and the conditions under which it is evaluated."""
    yield term, conditions
    for position, arg in enumerate(term.args):
        if term.op == "select" and position:
            yield from _calls(arg, (*conditions, term.args[0] if position == 1 else negated(term.args[0])))
        else:
            yield from _calls(arg, conditions)


class _Slicer:
    """Finds the accesses whose addresses can be computed with no effect, and the statements that they need."""

    def __init__(self, stage: Stage, sinks: Mapping[Term, Sink]) -> None:
        self._stage, self._sinks = stage, sinks
        self._unknown: set[Term] = set()  # Variables that depend on an effect.
        self._needed: set[Term] = set()
        self._sizes: list[Term] = []

    def lookahead(self) -> Lookahead | None:
        # What a loop assigns reaches the statements above it, so both analyses go on until nothing changes.
        count = -1
        while count < (count := len(self._unknown)):
            self._find_unknown(self._stage.body, is_reached=True)
        count, body = -1, []
        while count < (count := len(self._needed)):
            body = self._slice(self._stage.body)
        if not self._sizes:
            return None
        is_due = either(*(size >= _LEAST_BYTES for size in self._sizes))
        return Lookahead(is_due, Liveness().pruned(Stage(body, effect=Effect.HEAVY)))

    def _is_known(self, term: Term) -> bool:
        return all(_is_repeatable(part) and (part.args or part not in self._unknown) for part in _parts(term))

    def _find_unknown(self, body: list[Statement], is_reached: bool) -> None:
        """`is_reached` says that the conditions around the block are known."""
        for statement in body:
            match statement:
                case Let(variable, value) | Declare(variable, value) | Assign(variable, value):
                    if not (is_reached and self._is_known(value)):
                        self._unknown.add(variable)
                case If(condition, inner):
                    self._find_unknown(inner, is_reached and self._is_known(condition))
                case Loop(condition, inner, steps):
                    self._find_unknown([*inner, *steps], is_reached and self._is_known(condition))
            # A call may change a variable that it is given, as `take_prefix` does.
            for call in (part for term in statement if isinstance(term, Term) for part in _parts(term)):
                if not _is_repeatable(call) and INTRINSICS[call.op].header == "text":
                    self._unknown.update(arg for arg in call.args if arg.op == "mutable")

    def _need(self, term: Term) -> None:
        self._needed.update(part for part in _parts(term) if part.op in ("variable", "mutable"))

    def _slice(self, body: list[Statement]) -> list[Statement]:
        kept: list[Statement] = []
        for statement in reversed(body):
            match statement:
                case If(condition, inner) | Loop(condition, inner):
                    if not self._is_known(condition):
                        continue
                    inner, steps = self._slice(inner), statement.steps if isinstance(statement, Loop) else ()
                    steps = tuple(step for step in steps if step.variable in self._needed)
                    if inner or steps:
                        for term in (condition, *(step.value for step in steps)):
                            self._need(term)
                        kept.append(
                            If(condition, inner) if isinstance(statement, If) else Loop(condition, inner, steps)
                        )
                case Let(variable, value) | Declare(variable, value) | Assign(variable, value):
                    if variable in self._needed:
                        self._need(value)
                        kept.append(statement)
                    kept += self._prefetches(value)
                case Do(call):
                    kept += self._prefetches(call)
        return kept[::-1]

    def _prefetches(self, term: Term) -> Iterator[Statement]:
        for call, conditions in _calls(term):
            access = _access(call, self._sinks)
            if access is None:
                continue
            prefetch = access.prefetch
            for condition in reversed(conditions):
                prefetch = and_then(condition, prefetch)
            if self._is_known(prefetch):
                self._need(prefetch)
                self._sizes.append(access.table_bytes)
                yield Do(prefetch)


def _is_repeatable(term: Term) -> bool:
    return term.op in _REPEATABLE or term.op not in INTRINSICS
