"""Writes one row program's statements, and declares its arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from massively_duck.codegen.arguments import Argument, Array, Constant, Counter, Derived, Memory, Scalar
from massively_duck.codegen.ir import (
    BOOL,
    FALSE,
    TRUE,
    U8,
    U32,
    Assign,
    Check,
    Declare,
    Do,
    Effect,
    Fail,
    If,
    Let,
    Loop,
    Statement,
    Store,
    Term,
    Type,
    both,
    named,
)
from massively_duck.devices.kernel import Field, pack_scalar
from massively_duck.plan.expressions import Const, Parameter

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_make_let: Callable[[tuple[Term, Term]], Let] = partial(tuple.__new__, Let)
_NAMED = frozenset({"literal", "variable", "scalar", "row"})
# Past so many arguments, constant scalars are read from device memory. That leaves room for arrays and parameters.
_MOST_UNSPILLED = 160


class Builder:
    """Whatever came from a user or from the data is an argument, and never part of the program."""

    def __init__(self, failure_flag: Counter) -> None:
        self.body: list[Statement] = []  # The innermost open block.
        self.least_effect = Effect.PURE  # Of the stage being written. Its statements may imply a greater one.
        self.arguments: dict[Term, Argument] = {}
        self._failure_flag = failure_flag
        self._outer: list[list[Statement]] = []
        self._declared: dict[Hashable, Term] = {}
        self._known: list[dict[Hashable, Any]] = [{}]
        self._guard = TRUE
        self._names = 0
        self._spilled = Constant(np.zeros(0, "u1"))

    def name(self, op: str, kind: Type, hint: str) -> Term:
        self._names += 1
        return named(op, kind, hint, self._names)

    def treat_as(self, effect: Effect) -> None:
        self.least_effect = max(self.least_effect, effect)

    # Arguments

    def scalar(self, hint: str, kind: Type, value: Scalar, of: Hashable = None) -> Term:
        """Equal scalars are shared only if they are `of` the same thing, so that no value shapes the program."""
        key = None if of is None else (hint, kind, value, of)
        if len(self.arguments) < _MOST_UNSPILLED or not isinstance(value, int | float) or key in self._declared:
            return self._declare("scalar", kind, hint, value, key)
        spilled = self._spill(kind, value)
        return spilled if key is None else self._declared.setdefault(key, spilled)

    def _spill(self, kind: Type, value: int | float) -> Term:
        padding, packed = -len(self._spilled.data) % kind.size, pack_scalar(Field("spilled", kind.label), value)
        self._spilled.data = np.append(self._spilled.data, np.frombuffer(bytes(padding) + packed, "u1"))
        return Term("spilled", kind, (self.array("spilled", U8, self._spilled),), len(self._spilled.data) - kind.size)

    def blank(self, hint: str, kind: Type) -> Term:
        """A scalar whose value is put into `arguments` later."""
        return self._declare("scalar", kind, hint, 0, None)

    def derived(self, hint: str, kind: Type, source: Const | Parameter, convert: Callable[[Any], Any]) -> Term:
        """A scalar that is a function of a constant. For a parameter it is computed in each run."""
        return self.scalar(hint, kind, convert(source.value) if isinstance(source, Const) else Derived(source, convert))

    def array(self, hint: str, kind: Type, memory: Memory | None, length: int = 0) -> Term:
        if memory is None:
            return self._declare("array", kind, hint, None, None)
        return self._declare("array", kind, hint, Array(memory, length), (memory, kind))

    def _declare(self, op: str, kind: Type, hint: str, argument: Argument, key: Hashable) -> Term:
        term = self._declared.get(key)
        if term is None:
            self._names += 1
            term = named(op, kind, hint, self._names)
            self.arguments[term] = argument
            if key is not None:
                self._declared[key] = term
        return term

    # Statements

    def let(self, kind: Type, value: Term, hint: str = "v") -> Term:
        """A name for a value that has no effect. Equal values in scope share one."""
        if value.type is not kind:
            value = value.to(kind)
        if value.op in _NAMED:
            return value
        for scope in self._known:
            if scope and value in scope:
                known: Term = scope[value]
                return known
        self._names += 1
        variable = scope[value] = named("variable", kind, hint, self._names)
        self.body.append(_make_let((variable, value)))
        return variable

    def condition(self, value: Term) -> Term:
        return value if value.op == "not" and value.args[0].op in _NAMED else self.let(BOOL, value, "is")

    def once(self, value: Term, hint: str) -> Term:
        """A name for a value that has an effect."""
        variable = self.name("variable", value.type, hint)
        self.body.append(Declare(variable, value))
        return variable

    def mutable(self, value: Term, hint: str) -> Term:
        variable = self.name("mutable", value.type, hint)
        self.body.append(Declare(variable, value))
        return variable

    def assign(self, variable: Term, value: Term) -> None:
        self.body.append(Assign(variable, value.to(variable.type)))

    def store(self, array: Term, position: Term, value: Term) -> None:
        self.body.append(Store(array, position, value.to(array.type)))

    def do(self, call: Term) -> None:
        self.body.append(Do(call))

    def fail_if(self, condition: Term, check: Check) -> None:
        condition = both(self._guard, condition)
        if condition != FALSE:
            self.body.append(Fail(condition, self.array("failed", U32, self._failure_flag, 1), check))

    # Blocks

    def open_if(self, condition: Term) -> None:
        """What is written until `close`, or the end of the stage, runs only under `condition`."""
        block = If(condition.to(BOOL), [])
        self.body.append(block)
        self._enter(block.body)

    def open_loop(self, condition: Term, *steps: tuple[Term, Term]) -> None:
        """Each step assigns a value to a variable after each turn."""
        block = Loop(condition, [], tuple(Assign(variable, value.to(variable.type)) for variable, value in steps))
        self.body.append(block)
        self._enter(block.body)

    def close(self) -> None:
        self._known.pop()
        self.body = self._outer.pop()

    def _enter(self, body: list[Statement]) -> None:
        self._outer.append(self.body)
        self._known.append({})
        self.body = body

    @contextmanager
    def only_if(self, condition: Term) -> Iterator[None]:
        self.open_if(condition)
        yield
        self.close()

    @contextmanager
    def loop(self, condition: Term, *steps: tuple[Term, Term]) -> Iterator[None]:
        self.open_loop(condition, *steps)
        yield
        self.close()

    @contextmanager
    def checked_only_if(self, condition: Term) -> Iterator[None]:
        """What is written inside still runs for every row, but its checks fire only under `condition`."""
        outer, self._guard = self._guard, self.condition(both(self._guard, condition))
        self._known.append({})
        yield
        self._known.pop()
        self._guard = outer

    def end_stage(self) -> tuple[list[Statement], Effect]:
        """The statements so far and their least effect. What follows starts with nothing in scope."""
        ended = self._outer[0] if self._outer else self.body, self.least_effect
        self.body, self._outer, self._known, self.least_effect = [], [], [{}], Effect.PURE
        return ended

    def remember(self, key: Hashable, make: Callable[[*Ts], T], *args: *Ts) -> T:
        """What `make` gave for this key, if its variables are still in scope."""
        for scope in self._known:
            if scope and key in scope:
                known: T = scope[key]
                return known
        made = self._known[-1][key] = make(*args)
        return made
