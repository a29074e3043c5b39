"""What the queries of each template have cost so far, by which `auto` judges whether to plan the next."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from massively_duck.plan.names import TableName
from massively_duck.routing.admission import PLANNING_SHARE, Runs
from massively_duck.session.query import UserQuery
from massively_duck.session.recent import Recent

MOST_TEMPLATES = 4096
# A few times the cost of a plan.
SLOW_MS = 4.0


@dataclass(slots=True)
class TemplateRecord:
    """What has been seen of the queries of one template. Threads may race: it only steers estimates."""

    runs: Runs | None = None  # DuckDB's, whatever the constants.
    bound_under: Hashable = None  # The version of the catalog at its last bind.
    declined_under: Hashable = None  # The same, if that bind gave no plan.
    has_no_aggregate: bool = False  # That was why.
    reads_little: bool = False  # Its sources were tiny when it was last planned in the background.
    credited_at: int | None = None  # The write log's clock at the last run that the background credited.
    rest: int = 0  # Runs to leave out after that one. It doubles while rewrites keep cancelling the credit.
    rests_until: int = 0  # A count of `runs`.
    needs_caller: bool = False  # No other connection can bind it.
    columns: Mapping[TableName, frozenset[str]] = field(default_factory=dict)  # Read by its last background plan.
    overhead_ms: float = 0.0  # What callers waited before DuckDB answered, less a share of DuckDB's time.
    overhead_under: int = 0  # The residency's generation then.
    wasted_ms: float = 0.0  # Spent on a bind that gave no plan, and not yet covered by a share of DuckDB's time.
    may_hold_result: bool = False  # The last result of `execute` was fetched in a way that Arrow can serve.

    @property
    def is_trivial(self) -> bool:
        """A quick run over tiny sources is all fixed cost. Over larger ones, other constants may select more rows."""
        return self.reads_little and self.runs is not None and self.runs.least_ms < SLOW_MS

    def add_run(self, duckdb_ms: float) -> None:
        self.runs = (self.runs or Runs()).with_another(duckdb_ms)
        self.wasted_ms -= duckdb_ms * PLANNING_SHARE
        if self.overhead_ms:
            self.overhead_ms = max(self.overhead_ms - duckdb_ms * PLANNING_SHARE, 0.0)


class Workload:
    """A database's records, by template."""

    def __init__(self) -> None:
        self.last_ms = 0.0  # DuckDB's time for the last query that it answered and that may hold an aggregate.
        self.unplanned_ms = 0.0  # Its time for those that would have been planned, had the planner been imported.
        self._records: Recent[Hashable, TemplateRecord] = Recent(MOST_TEMPLATES)
        # Kept apart until another comes, so that a script of one query splits no text.
        self._first: tuple[UserQuery, TemplateRecord] | None = None

    def find(self, query: UserQuery) -> TemplateRecord | None:
        if self._first is not None:
            self._file_first()
        return self._records.get(query.template())

    def record_of(self, query: UserQuery) -> TemplateRecord:
        if self._first is not None:
            self._file_first()
        elif not self._records:
            record = TemplateRecord()
            self._first = UserQuery(query.sql, (), handles=query.handles), record
            return record
        template = query.template()
        return self._records.get(template) or self._records.keep(template, TemplateRecord())

    def has_no_aggregate(self, query: UserQuery, catalog_version: Hashable) -> bool:
        """Whether a bind of its template has found none, in this version of the catalog."""
        record = self.find(query)
        return record is not None and record.has_no_aggregate and record.declined_under == catalog_version

    def _file_first(self) -> None:
        if (first := self._first) is not None:
            self._records.keep(first[0].template(), first[1])
            self._first = None
