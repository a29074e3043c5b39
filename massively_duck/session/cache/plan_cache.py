"""The plan cache: from a statement to its plan and its parameters' values, without a bind where that is proven safe.

| Map | Key | Value |
|---|---|---|
| templates | The text without its literals | Which literals vary, and which cannot be lifted |
| variants | A template, a scope, the varying literals' classes, the others' text, and which are equal | A binding |
| plans | A bound plan with its lifted constants blanked, and the settings | The plan, and what the engine made of it |

A variant serves only while its assumptions on files, frames and functions hold. Nothing else is invalidated: a key
that no longer comes is forgotten when its map is full.

A literal is lifted once it has varied, or at first sight if it is a long list or a parameter's value. It is *proven*
once two statements that differ in its value, and in no literal that is not lifted, have been bound to the same plan.
A statement skips the bind only if it differs from one that was bound in proven literals alone.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakSet

from massively_duck.plan.decline import NeedsConstant, NotAccelerated
from massively_duck.plan.evaluation import NoValue
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.ordering import Ordering
from massively_duck.plan.projection import Projection
from massively_duck.plan.query import QueryPlan, plan_query
from massively_duck.plan.single_rows import SingleRows
from massively_duck.session.cache.assumptions import Assumptions
from massively_duck.session.cache.checking import check_plan, check_schema, digest_of
from massively_duck.session.cache.constants import LONGEST_BOUND_LIST, Constant, constant_of, is_long
from massively_duck.session.cache.generic_plan import Mismatch
from massively_duck.session.cache.lifting import CLOCK, Arguments, Lifted, Lifter, inputs_of, may_lift_clock
from massively_duck.session.cache.protocols import PASSING_REASONS, Binder, ResultSchema, Serialised
from massively_duck.session.cache.scans import Scans
from massively_duck.session.recent import Recent
from massively_duck.session.text.template import Statement

P = TypeVar("P")

MOST_PLANS = 512
MOST_VARIANTS = 2048
_MOST_FOR_ONE = 64  # Of agreements for a template, and of result schemas for a variant.
# One mismatch may be a coincidence of values. This many in a row are taken to be the template's.
_MISMATCHES_FORGIVEN = 2


@dataclass(eq=False)
class Binding(Generic[P]):
    """All that statements have in common when they differ only in values. `plan` has their names.

    `prepared` is shared with statements of other names. With `reads_clock`, a value or a constant is the time.
    """

    prepared: P
    plan: QueryPlan
    schema: ResultSchema
    scans: Scans
    assumptions: Assumptions
    reads_clock: bool

    @cached_property
    def single_rows(self) -> SingleRows | None:
        return SingleRows.of(self.plan)

    @cached_property
    def after_ordering(self) -> tuple[Ordering, QueryPlan] | None:
        return (self.single_rows or self).plan.after_ordering()

    @cached_property
    def projection(self) -> Projection | None:
        """What is left to compute after that ordering, if Python can do it."""
        split = self.after_ordering
        return Projection.of(split[1]) if split and not (split[0].picks or split[0].may_hide_errors) else None


class Planned(NamedTuple, Generic[P]):
    binding: Binding[P]
    values: ParameterValues


@dataclass(slots=True)
class _Agreement:
    """The values with which a generic plan was first bound, and the slots that have since had others."""

    first: dict[int, tuple[Any, ...]]
    proven: frozenset[int] = frozenset()


@dataclass(eq=False, slots=True)
class Template:
    """What has been learnt about the statements that are the same but for their literals."""

    first: tuple[str, ...]
    lifted: tuple[int, ...] = ()
    refused: frozenset[int] = frozenset()
    mismatches: int = 0
    has_lifted: bool = False
    agreements: Recent[Hashable, _Agreement] = field(default_factory=lambda: Recent(_MOST_FOR_ONE))

    def observe(self, statement: Statement) -> None:
        pairs, written = enumerate(zip(statement.literals, self.first, strict=True)), statement.source or statement.text
        varying = {slot for slot, (new, old) in pairs if new != old or _is_long_list(new) or new not in written}
        lifted = tuple(sorted((varying | set(self.lifted)) - self.refused))
        if lifted != self.lifted:
            self.lifted, self.has_lifted = lifted, False

    def refuse(self, slots: frozenset[int]) -> None:
        self.refused |= slots
        self.lifted, self.mismatches = tuple(slot for slot in self.lifted if slot not in slots), 0


@dataclass(eq=False, slots=True)
class _Variant(Generic[P]):
    """The outcome of binding one statement, which had these `literals`."""

    literals: tuple[str, ...]
    text: str  # In which to look for a clock.
    assumptions: Assumptions | None = None
    digest: bytes = b""
    refusal: NotAccelerated | None = None
    bindings: Recent[Hashable, Binding[P]] = field(default_factory=lambda: Recent(_MOST_FOR_ONE))  # By what names.
    arguments: Arguments | None = None
    agreement: _Agreement = field(default_factory=lambda: _Agreement({}))
    is_timeless: bool = False
    last: tuple[tuple[str, ...], ParameterValues] | None = None  # Spares a repeat any call to DuckDB.

    def names_key(self, statement: Statement) -> Hashable:
        """A column is named after a parameter's marker, and after a literal's text."""
        naming = self.arguments.naming if self.arguments else ()
        return statement.source or tuple(map(statement.literals.__getitem__, naming))


class PlanCache(Generic[P]):
    """One for each database. `prepare` makes of a plan whatever is to be shared by all who run it."""

    def __init__(self, prepare: Callable[[QueryPlan], P]) -> None:
        self.checks = os.environ.get("MASSIVELY_DUCK_CHECK_PLANS") == "1"
        self._prepare = prepare
        self._templates: Recent[Hashable, Template] = Recent(MOST_PLANS)
        self._variants: Recent[Hashable, _Variant[P]] = Recent(MOST_VARIANTS)
        self._plans: Recent[Hashable, tuple[QueryPlan, P]] = Recent(MOST_PLANS)
        self._cut_too_high: WeakSet[P] = WeakSet()

    def lower_the_cut(self, binding: Binding[P], reason: str) -> bool:
        """Takes the reason why DuckDB got a planned statement. True if the next plan leaves DuckDB only its top."""
        if not (reason.startswith(("unsupported", "inexact")) and binding.plan.has_lower_cut):
            return False
        self._cut_too_high.add(binding.prepared)
        return True

    def clear(self) -> None:
        for each in (self._templates, self._variants, self._plans):
            each.clear()

    def cached(self, statement: Statement, binder: Binder) -> Planned[P] | None:
        """None if the statement must be bound. Raises the `NotAccelerated` that it met before."""
        template = self._templates.get(_template_key(statement))
        if template is None:
            return None
        constants = _constants(statement, template) if template.lifted else {}
        variant = self._variants.get(_variant_key(statement, template, constants, binder))
        if variant is None:
            return None
        literals, proven = statement.literals, variant.agreement.proven
        if constants and any(literals[slot] != variant.literals[slot] for slot in constants if slot not in proven):
            return None
        if variant.assumptions is None or not binder.still_holds(variant.assumptions):
            return None
        if variant.refusal is not None:
            raise NotAccelerated(variant.refusal.reason, variant.refusal.detail)
        names_key = variant.names_key(statement)
        binding = variant.bindings.get(names_key)
        known = binding or next(iter(list(variant.bindings.values())), None)
        variant.is_timeless = variant.is_timeless or binder.is_timeless(variant.text)
        if known is None or not variant.is_timeless or not binder.suits(known.plan):
            return None
        if known.prepared in self._cut_too_high:
            return None
        try:
            values = _values(variant, known.plan, statement, constants, binder) if variant.arguments else ()
        except NoValue:
            return None
        if binding is None:
            schema = binder.result_schema(statement.text)
            binding = replace(known, plan=replace(known.plan, names=tuple(schema.names)), schema=schema)
            variant.bindings.keep(names_key, binding)
        if self.checks:
            check_plan(statement, constants, variant.arguments, variant.digest, binder)
            check_schema(statement, binding.schema, binder)
        return Planned(binding, values)

    def bind(self, statement: Statement, binder: Binder) -> Planned[P]:
        """Binds the statement, and keeps what is learnt. Raises `NotAccelerated`."""
        key = _template_key(statement)
        template = self._templates.get(key) or self._templates.keep(key, Template(statement.literals))
        template.observe(statement)
        lifter = Lifter(statement, binder)
        try:
            return self._generic(statement, template, lifter, binder) or self._own(statement, template, lifter, binder)
        except NotAccelerated as refusal:
            if refusal.reason not in PASSING_REASONS:
                kept = NotAccelerated(refusal.reason, refusal.detail)  # Its traceback would hold its frames.
                refused: _Variant[P] = _Variant(statement.literals, "", binder.assumptions(), refusal=kept)
                self._keep_pinned(statement, template, refused, binder)
            raise

    def _generic(self, statement: Statement, template: Template, lifter: Lifter, binder: Binder) -> Planned[P] | None:
        """None if the statement needs a plan for its own constants."""
        while True:
            constants = _constants(statement, template)
            with_clock = CLOCK not in template.refused and may_lift_clock(statement.text)
            if not constants and not with_clock:
                return None
            try:
                lifted = lifter.lift(constants, with_clock)
                return self._with_parameters(statement, template, constants, lifted, binder) if lifted else None
            except Mismatch as mismatch:
                if mismatch.slots:
                    template.refuse(frozenset(mismatch.slots))
                    continue
                template.mismatches += 1
                if template.mismatches > _MISMATCHES_FORGIVEN and not template.has_lifted:
                    template.refuse(lifter.marked or frozenset({*constants, CLOCK}))
                return None

    def _with_parameters(
        self,
        statement: Statement,
        template: Template,
        constants: Mapping[int, Constant],
        lifted: Lifted,
        binder: Binder,
    ) -> Planned[P]:
        arguments = lifted.arguments
        reads_clock = CLOCK in arguments.slots
        is_named_by_list = any(is_long(constants[slot]) for slot in arguments.naming)
        schema = binder.result_schema(statement.text if is_named_by_list else lifted.own_text)
        variant: _Variant[P] = _Variant(statement.literals, lifted.generic_text, digest=digest_of(lifted.plan_json))
        variant.arguments, variant.is_timeless = arguments, reads_clock
        try:
            plan, prepared = self._shared(variant.digest, lifted.own, lifted, schema, binder)
            values = _values(variant, plan, statement, constants, binder)
        except NeedsConstant as need:
            slots = frozenset().union(*(arguments.slots_of_each[index] for index in need.indexes))
            raise Mismatch("The plan needs a constant.", *slots) from need
        except (NotAccelerated, NoValue) as error:
            raise Mismatch(str(error)) from error
        template.mismatches, template.has_lifted = 0, True

        these = {slot: constants[slot].values for slot in arguments.slots if slot != CLOCK}
        # A literal that is not lifted may leave no trace in the plan, by merging with one that is.
        others = tuple(literal for slot, literal in enumerate(statement.literals) if slot not in these)
        key = binder.scope, variant.digest, arguments.slots_of_each, others
        variant.agreement = agreement = template.agreements.get(key) or template.agreements.keep(key, _Agreement(these))
        agreement.proven |= {slot for slot, value in these.items() if value != agreement.first[slot]}

        scans, variant.assumptions = binder.scans(lifted.own, plan), binder.assumptions()
        binding = Binding(prepared, plan, schema, scans, variant.assumptions, plan.reads_clock or reads_clock)
        variant.bindings.keep(variant.names_key(statement), binding)
        if binder.scope is not None and variant.assumptions.is_checkable and not plan.reads_clock:
            self._variants.keep(_variant_key(statement, template, constants, binder), variant)
        return Planned(binding, values)

    def _own(self, statement: Statement, template: Template, lifter: Lifter, binder: Binder) -> Planned[P]:
        own = lifter.serialise(statement.text)
        schema = binder.result_schema(statement.text)
        variant: _Variant[P] = _Variant(statement.literals, statement.text, digest=digest_of(own.plan_json))
        plan, prepared = self._shared(variant.digest, own, None, schema, binder)
        scans, variant.assumptions = binder.scans(own, plan), binder.assumptions()
        binding = Binding(prepared, plan, schema, scans, variant.assumptions, plan.reads_clock)
        variant.bindings.keep(variant.names_key(statement), binding)
        if variant.assumptions.is_checkable and not plan.reads_clock:
            self._keep_pinned(statement, template, variant, binder)
        return Planned(binding, ())

    def _keep_pinned(self, statement: Statement, template: Template, variant: _Variant[P], binder: Binder) -> None:
        """Keeps what holds for these very literals, unless it would displace what holds for many."""
        key = _variant_key(statement, template, _constants(statement, template), binder)
        known = self._variants.get(key)
        if binder.scope is not None and (known is None or known.arguments is None):
            self._variants.keep(key, variant)

    def _shared(
        self, digest: bytes, own: Serialised, lifted: Lifted | None, schema: ResultSchema, binder: Binder
    ) -> tuple[QueryPlan, P]:
        """The plan of this bound plan, which is made only once."""

        evaluator, functions, renamed = binder.evaluator, binder.functions, own.renamed

        def plan_of(plan_json: str, arguments: int) -> QueryPlan:
            csv = {name: each.path_columns() for name, each in own.providers.items() if each.kind == "csv"}
            given = schema.names, evaluator, binder.unsupported, functions, renamed
            return plan_query(plan_json, *given, arguments, binder.kernels(own), lowest, csv)

        key = digest, *renamed.values(), evaluator.settings.fingerprint, frozenset(functions.overloaded.items())
        known = self._plans.get(key)
        lowest = known is not None and known[1] in self._cut_too_high
        if known is not None and not lowest and binder.suits(known[0]):
            return replace(known[0], names=tuple(schema.names)), known[1]
        plan = plan_of(lifted.plan_json, len(lifted.arguments.slots_of_each)) if lifted else plan_of(own.plan_json, 0)
        if lifted and plan.declined and len(plan_of(own.plan_json, 0).declined) < len(plan.declined):
            raise Mismatch("Parameters leave more to DuckDB than constants do.")
        made = plan, self._prepare(plan)
        return made if plan.reads_clock else self._plans.keep(key, made)


def _template_key(statement: Statement) -> Hashable:
    return statement.template, statement.source is None


def _is_long_list(literal: str) -> bool:
    return literal[0] != "'" and literal.count(",") >= LONGEST_BOUND_LIST


def _constants(statement: Statement, template: Template) -> dict[int, Constant]:
    literals = statement.literals
    return {slot: constant for slot in template.lifted if (constant := constant_of(literals[slot]))}


def _variant_key(
    statement: Statement, template: Template, constants: Mapping[int, Constant], binder: Binder
) -> Hashable:
    if not constants:
        return template, binder.scope, statement.literals
    classes: list[Hashable] = list(statement.literals)
    for slot, constant in constants.items():
        classes[slot] = constant.kind
    last_equal = dict(zip(statement.literals, range(len(classes)), strict=True))
    return template, binder.scope, tuple(classes), tuple(map(last_equal.__getitem__, statement.literals))


def _values(
    variant: _Variant[Any], plan: QueryPlan, statement: Statement, constants: Mapping[int, Constant], binder: Binder
) -> ParameterValues:
    """Raises `NoValue`."""
    arguments, last = variant.arguments, variant.last
    if arguments is None:
        return ()
    if last is not None and last[0] == statement.literals:
        return last[1]
    evaluator, inputs = binder.evaluator, inputs_of(constants.values(), time.time_ns() // 1000)
    values = plan.values(arguments.definitions.evaluate(inputs, evaluator), evaluator)
    if CLOCK not in arguments.slots:
        variant.last = statement.literals, values
    return values
