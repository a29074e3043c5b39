"""What the plan cache needs from the connection that a statement came through."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from massively_duck.plan.bound.document import Json
    from massively_duck.plan.decline import NotAccelerated
    from massively_duck.plan.evaluator import Evaluator
    from massively_duck.plan.functions import FunctionCatalog
    from massively_duck.plan.names import TableName
    from massively_duck.plan.operators import Node
    from massively_duck.plan.passes.derive_columns import Kernels
    from massively_duck.plan.query import QueryPlan
    from massively_duck.session.cache.assumptions import Assumptions
    from massively_duck.session.cache.scans import Scans
    from massively_duck.sources.providers.provider import TableProvider

# Refusals that may end though the scope stays the same, and so are not remembered.
PASSING_REASONS = (
    "source",
    "source_changed",
    "transaction",
    "no_plan",
    "prepared",
    "planning_failed",
    "busy",
    "not_worth_planning",
)


class WrongPlan(AssertionError):
    """In the checking mode, a cached plan is not the one that a bind gives. It is raised to the caller."""


class ResultSchema(NamedTuple):
    names: list[str]
    types: list[Any]


class Serialised(Protocol):
    """A text's bound plan."""

    @property
    def plan_json(self) -> str: ...

    @property
    def renamed(self) -> Mapping[TableName, TableName]:
        """The tables that go by other names in the plan."""

    @property
    def providers(self) -> Mapping[TableName, TableProvider]: ...


class Binder(Protocol):
    """Made for one statement, on the caller's own connection."""

    @property
    def scope(self) -> Hashable | None:
        """Statements of equal scope see the same catalog, settings and search path. None if that cannot be told."""

    @property
    def evaluator(self) -> Evaluator: ...

    @property
    def functions(self) -> FunctionCatalog:
        """Knows which of the functions in the texts serialised so far are overloaded."""

    def unsupported(self, node: Node) -> NotAccelerated | None: ...

    def kernels(self, bound: Serialised) -> Kernels: ...

    def suits(self, plan: QueryPlan) -> bool:
        """False if the data has since been found to call for another plan."""

    def parse(self, text: str) -> list[Json]:
        """The statements of `json_serialize_sql`."""

    def serialise(self, text: str) -> Serialised:
        """Raises `NotAccelerated`. The text may be a generic one, with markers."""

    def serialise_plainly(self, text: str) -> str:
        """`json_serialize_plan` of a query that reads no table."""

    def scans(self, bound: Serialised, plan: QueryPlan) -> Scans:
        """Raises `NotAccelerated`."""

    def assumptions(self) -> Assumptions:
        """What the texts serialised so far relied on, beside the scope."""

    def still_holds(self, assumptions: Assumptions) -> bool: ...

    def texts_behind(self, text: str) -> list[str]:
        """The definitions of the views and macros that the text may use."""

    def result_schema(self, text: str) -> ResultSchema:
        """The statement's, as DuckDB binds it. Unless it has parameters, `text` has the same and may be shorter."""

    def is_timeless(self, text: str) -> bool:
        """Whether neither the text nor a view or macro that it may use reads the clock. False if in doubt."""
