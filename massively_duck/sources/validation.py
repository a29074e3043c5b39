"""Optimistic validation of one run of a query: it goes ahead on what is known, and is checked before it returns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from massively_duck.plan.names import TableName
from massively_duck.sources.freshness.tracker import Tracker
from massively_duck.sources.providers.provider import TableProvider
from massively_duck.sources.providers.table import Table
from massively_duck.sources.snapshot import Snapshot
from massively_duck.sources.source import Source


class Validation:
    """Made before the run relies on any version. Its steps, in order:

    1. `refresh`, unless `tracker.seems_current` and a cached plan is at hand.
    2. `open` gives the sources, `check_early` may run beside the kernels, and `close` follows them.
    3. `columns_stand` says whether the kernels' rows may be used.
    4. `expect_statement`, if DuckDB is to run the rest of the query.
    5. `answer_stands` says whether the result may be returned. Before a write, which cannot be taken back, ask
       `is_consistent` instead.

    After a no, the run is thrown away and the query starts again.
    """

    __slots__ = (
        "_findings",
        "_finished",
        "_is_quiet",
        "_leftovers",
        "_log",
        "_poller",
        "_schema",
        "_snapshot",
        "_tracker",
        "is_optimistic",
    )
    _snapshot: Snapshot

    def __init__(self, tracker: Tracker) -> None:
        freshness = tracker.freshness
        self._tracker, self._log, self._poller = tracker, freshness.log, freshness.poller
        self._findings = self._poller.findings()
        self._schema = self._log.schema
        self._is_quiet: bool | None = None
        self._finished = 0
        # The run assumes that no foreign statement has run since the last poll, so even its failures prove nothing.
        self.is_optimistic = not self._poller.is_private

    def refresh(self, *, wait: bool) -> None:
        """Looks for foreign statements now instead of at the end, as binding a statement requires."""
        self._tracker.refresh(wait=wait)
        self._schema, self.is_optimistic = self._log.schema, False

    def open(
        self, needs: Mapping[TableProvider, Collection[str]], leftovers: Sequence[Table]
    ) -> Mapping[TableName, Source]:
        """The sources of the columns in `needs`. `leftovers` are the tables that DuckDB reads for the rest."""
        self._leftovers = [(table, table.write_times()) for table in leftovers] if leftovers else ()
        self._snapshot = Snapshot(needs, self._tracker)
        return self._snapshot.sources()

    def check_early(self) -> None:
        """Makes the last step's check now, to overlap the kernels. Worth it only if no statement is to follow."""
        if self.is_optimistic and self._is_quiet is None:
            self._is_quiet = self._poller.is_quiet()

    def solitude(self) -> int | None:
        """As `Poller.solitude`. No foreign connection means no foreign statement, so it may spare that check."""
        solitude = self._poller.solitude()
        if solitude is not None and self.is_optimistic:
            self._is_quiet = True
        return solitude

    def close(self) -> None:
        """Takes the user's connection away from the sources, which a background load may keep."""
        self._snapshot.close()

    def columns_stand(self, *, any_was_loaded: bool) -> bool:
        """Whether the plan is still current, and no load during the run may have read a foreign write."""
        if self._schema != self._log.schema and self._tracker.transaction is None:
            return False
        return self.is_optimistic or not any_was_loaded or self._snapshot.saw_no_foreign_write()

    def expect_statement(self) -> None:
        """Comes just before DuckDB runs the rest of the query, whose own number then shows any foreign statement."""
        self._finished, self._is_quiet = self._tracker.freshness.counter.finished, None

    def answer_stands(self, query_id: int = 0) -> bool:
        """Whether DuckDB could have given this answer. `query_id` is its number for that statement, if known."""
        if self.is_optimistic or (self._leftovers and self._tracker.transaction is None):
            poller, is_quiet = self._poller, self._is_quiet
            if is_quiet is None:
                is_quiet = poller.was_quiet_at(query_id, self._finished) if query_id else poller.is_quiet()
            # Once another cursor's poll has found a foreign statement, the counter no longer shows it.
            if not is_quiet or (self.is_optimistic and poller.findings() != self._findings):
                return False
        return self.is_consistent()

    def is_consistent(self) -> bool:
        """Whether none of several tables has changed, so that reading them in turn was as good as all at once."""
        if self._tracker.transaction is not None or (len(self._snapshot.needs) < 2 and not self._leftovers):
            return True
        return self._snapshot.is_current() and all(
            table.write_times() == times and not table.is_being_written for table, times in self._leftovers
        )
