"""Drops what a stage computes in vain, and finds what it reads and the effect of the rest."""

from __future__ import annotations

from massively_duck.codegen.intrinsics import INTRINSICS
from massively_duck.codegen.ir import (
    TEXT,
    Do,
    Effect,
    Fail,
    If,
    Let,
    Loop,
    Stage,
    Statement,
    Store,
    Term,
)

_EFFECTS = {name: each.effect for name, each in INTRINSICS.items()} | {"load": Effect.GUARDED}
_LEAVES = frozenset({"variable", "mutable", "scalar", "array", "literal"})
_NOTED = frozenset({"scanned", *_EFFECTS})


class Liveness:
    """One for each program. `used` holds the variables and arguments that are read."""

    def __init__(self) -> None:
        self.used: set[Term] = set()
        self._effect = Effect.PURE
        self._scanned: dict[Term, None] = {}

    def pruned(self, stage: Stage) -> Stage:
        self._effect, self._scanned = stage.effect, {}
        for term in (stage.keep, stage.reserves):
            if term is not None:
                self.read(term)
        body = self._block(stage.body)
        return Stage(body, stage.keep, self._effect, tuple(reversed(self._scanned)), stage.reserves)

    def read(self, term: Term) -> None:
        op, args = term.op, term.args
        if term.type is TEXT:
            self._effect = Effect.HEAVY
        if not args:
            self.used.add(term)
        if op in _NOTED:
            if op == "scanned":
                self._scanned[args[0]] = None
            elif _EFFECTS[op] > self._effect:
                self._effect = _EFFECTS[op]
        for arg in args:
            if arg.op in _LEAVES and arg.type is not TEXT:
                self.used.add(arg)
            else:
                self.read(arg)

    def _block(self, body: list[Statement]) -> list[Statement]:
        kept = []
        for statement in reversed(body):
            if type(statement) is not Let:
                kept.append(self._statement(statement))
            elif statement.variable in self.used:
                self.read(statement.value)
                kept.append(statement)
        return kept[::-1]

    def _statement(self, statement: Statement) -> Statement:
        match statement:
            case If():
                self.read(statement.condition)
                return If(statement.condition, self._block(statement.body))
            case Loop():
                self._effect = Effect.HEAVY
                for term in (statement.condition, *(step.value for step in statement.steps)):
                    self.read(term)
                return statement._replace(body=self._block(statement.body))
            case Fail() | Store() | Do():
                self._effect = max(self._effect, Effect.GUARDED)
                for part in statement:
                    if isinstance(part, Term):
                        self.read(part)
            case _:
                self.read(statement.value)
        return statement
