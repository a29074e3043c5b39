"""One database's cluster: it plans, loads and runs what it is told to, and starts again when a worker is lost."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

from massively_duck.cluster import tasks
from massively_duck.cluster.arrow_sql import ArrowSql
from massively_duck.cluster.members import Members, Worker
from massively_duck.cluster.planning.distribute import GATHERED_BYTES, distribute
from massively_duck.cluster.planning.keys import may_show_order, shard_keys
from massively_duck.cluster.planning.stages import Sharded
from massively_duck.cluster.query import ClusterOutcome, ClusterQuery, StagedFragment
from massively_duck.cluster.reasons import NOT_HELD, TOO_SLOW, WORKER_LOST
from massively_duck.cluster.scheduler import ANSWER_SECONDS
from massively_duck.cluster.statistics import is_divided_by, merged_statistics
from massively_duck.cluster.tables import Need, Spread, Tables
from massively_duck.devices.memory import OutOfDeviceMemory
from massively_duck.engine.engine import Engine
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Node
from massively_duck.plan.passes import specialise
from massively_duck.plan.query import Fragment
from massively_duck.plan.statistics import ColumnStatistics, CopiedStatistics
from massively_duck.sources.source import Source, Version

logger = logging.getLogger("massively_duck")

# Kernels number a table's rows in 32 bits. Shards are cut by estimates, so they keep well below that.
MOST_SHARD_ROWS = 1 << 31

# Each worker has a copy of a table that is this small, or no larger than a shard of the query's largest table.
COPIED_ROWS = 100_000

MOST_GATHERED_BYTES = 4 * GATHERED_BYTES  # For each partition.

ATTEMPTS = 3

ShardKey = tuple[TableName, str]


class Arrangement(NamedTuple):
    """The worker of each of a query's partitions, and what it needs there."""

    workers: Sequence[Worker]
    needs: Sequence[Need]

    @property
    def key(self) -> object:
        return len(self.workers), [(need.version, need.is_sharded, need.key) for need in self.needs]

    def keyed_need(self, key: ShardKey) -> Need:
        return next(need._replace(key=key[1]) for need in self.needs if need.source.name == key[0])


@dataclass(eq=False)
class ClusterPlan:
    """It holds only for these `shards`, since it relies on where they were cut. With none it serves an estimate."""

    key: object
    statistics: CopiedStatistics
    shards: Sequence[TableName]
    sharded: Sharded
    fragments: Sequence[StagedFragment]
    has_run: bool = False

    @property
    def has_statistics(self) -> bool:
        return bool(self.shards)


class ClusterProgram:
    """What the cluster keeps with a cached plan."""

    def __init__(self, fragments: Sequence[Fragment], columns: Mapping[TableName, frozenset[str]]) -> None:
        self.fragments, self.columns = fragments, columns
        self.plan: ClusterPlan | None = None
        self.gathers = True  # Until a run has shown that the estimates of its groups are far too low.
        self.shard_key: ShardKey | None = None  # It reads that table's shards by this key whenever they are resident.


class Cluster:
    """`engine` is the client's own. Its load tasks include ours, so that writes and checkpoints stop those too."""

    def __init__(self, members: Members, engine: Engine) -> None:
        self.members = members
        self._residency, self._database = engine.residency, ArrowSql(engine.device.budget.host.cores)
        self.tables = Tables(members, self._database, engine.device.budget.host)

    def arrange(
        self,
        columns: Mapping[TableName, frozenset[str]],
        sources: Mapping[TableName, Source],
        versions: Mapping[TableName, Version],
        key: ShardKey | None = None,
    ) -> Arrangement:
        rows = {name: sources[name].estimated_rows() for name in columns}
        slots, most = self.members.slots(), max(rows.values())
        workers = slots * max(math.ceil(most / len(slots) / MOST_SHARD_ROWS), 1)
        copied = min(max(most // len(workers), COPIED_ROWS), most - 1)
        needs = [Need(sources[name], versions[name], columns[name], rows[name] > copied) for name in columns]
        for at, need in enumerate(needs):
            if key and key[0] == need.source.name and self.tables.find(keyed := need._replace(key=key[1]), workers):
                needs[at] = keyed
        return Arrangement(workers, needs)

    def plan(self, program: ClusterProgram, arrangement: Arrangement, values: ParameterValues) -> ClusterPlan:
        """For an estimate."""
        spreads = [self.tables.find(need, arrangement.workers) for need in arrangement.needs]
        return self._plan(program, arrangement, spreads, values)

    def keyed_plans(
        self, program: ClusterProgram, plan: ClusterPlan, arrangement: Arrangement
    ) -> dict[ShardKey, ClusterPlan]:
        """For estimates: what the plan would be, were one of its files sharded by a key that it repartitions."""
        (workers, needs), roots = arrangement, [each.root for each in plan.fragments]
        if any(need.key is not None for need in needs) or any(map(may_show_order, roots)):
            return {}
        files = {need.source.name for need in needs if need.is_sharded and need.source.file_scan(need.version)}
        stages = [stage for each in plan.fragments for stage in each.stages]
        plans = {}
        for table, column in sorted(shard_keys(stages, plan.statistics, len(workers))):
            if table in files:
                sharded = {**plan.sharded, table: {column}}
                staged = _staged(roots, plan.statistics, sharded, len(workers), program.gathers)
                plans[table, column] = replace(plan, sharded=sharded, fragments=staged)
        return plans

    def load(self, arrangement: Arrangement, check_interrupt: Callable[[], None], pins: bool = False) -> None:
        task = self._residency.tasks.begin(None, check_interrupt)
        try:
            self.tables.load(arrangement.needs, arrangement.workers, task, pins)
        finally:
            self._residency.tasks.end(task)
            self._residency.note_change()

    def pin(self, source: Source, columns: frozenset[str], check_interrupt: Callable[[], None]) -> bool:
        """Keeps a table's shards on the workers. False for a table so small that it is better kept by the client."""
        if source.estimated_rows() <= COPIED_ROWS:
            return False
        name = source.name
        arrangement = self.arrange({name: columns}, {name: source}, {name: source.prove(columns)})
        try:
            self.load(arrangement, check_interrupt, pins=True)
        except BaseException as error:
            if name not in self.tables.pins:  # Some workers may have pinned their shards.
                self.tables.forget(name)
            if isinstance(error, NotAccelerated) and error.reason == OutOfDeviceMemory.reason:
                raise OutOfDeviceMemory(error.detail) from None
            raise
        return True

    def load_later(self, need: Need, workers: Sequence[Worker], failed: Callable[[Exception], None]) -> None:
        task = self._residency.tasks.begin(need.source.name, lambda: None, background=True)
        task.columns = need.columns

        def work() -> None:
            try:
                self.tables.load([need], workers, task)
                self._residency.note_change()
            except Exception as error:
                logger.debug("The cluster's load of %s ended: %r", need.source.label, error)
                failed(error)
            finally:
                self._residency.tasks.end(task)

        self._residency.tasks.launch(task, work)

    def run(
        self,
        program: ClusterProgram,
        arrange: Callable[[], Arrangement],
        values: ParameterValues,
        evaluator: Evaluator,
        route: str,
        may_load: bool,
        most_ms: float,
    ) -> ClusterOutcome:
        """`arrange` is called for each attempt. Without `may_load`, it is left to the caller to replace lost shards.

        An attempt is given up once its stages have taken `most_ms`.
        """
        load_ms = 0.0
        for remaining in reversed(range(ATTEMPTS)):
            arrangement = workers, needs = arrange()
            try:
                if may_load and not all(self.tables.find(need, workers) for need in needs):
                    started = perf_counter()
                    self.load(arrangement, evaluator.check_interrupt)
                    load_ms += (perf_counter() - started) * 1e3
                spreads = [spread for need in needs if (spread := self.tables.find(need, workers))]
                if len(spreads) < len(needs):
                    reason = NOT_HELD if may_load else "not_resident"
                    raise NotAccelerated(reason, "The workers' columns have changed since they were loaded.")
                plan = self._plan(program, arrangement, spreads, values)
                by_name = {need.source.name: spread for need, spread in zip(needs, spreads, strict=True)}
                deadline = perf_counter() + most_ms / 1e3
                query = ClusterQuery(self.members, self._database, workers, by_name, values, evaluator, route, deadline)
                outcome = query.run(plan.fragments)
                plan.has_run = True
                if program.gathers and outcome.gathered_bytes > MOST_GATHERED_BYTES * len(workers):
                    program.gathers, program.plan = False, None
                return outcome._replace(load_ms=load_ms)
            except NotAccelerated as refusal:
                if refusal.reason in (NOT_HELD, TOO_SLOW):  # A slow worker may have been reading an evicted shard.
                    self.tables.distrust(program.columns)
                if not (remaining and may_load and refusal.reason in (WORKER_LOST, NOT_HELD)):
                    raise
        raise AssertionError("The last attempt raises.")

    def free(self, name: TableName | None) -> None:
        """Returns once the workers have freed one table, or all."""
        if (reply := self.tables.forget(name)) is not None:
            wait([reply], ANSWER_SECONDS)

    def resident(self) -> list[tuple[str, Any]]:
        """Each worker's address with each of its `ResidentRow`s."""
        return [
            (address, row) for address, rows in sorted(self.members.ask_all(tasks.resident).items()) for row in rows
        ]

    def close(self) -> None:
        self._database.close()

    def _plan(
        self,
        program: ClusterProgram,
        arrangement: Arrangement,
        spreads: Sequence[Spread | None],
        values: ParameterValues,
    ) -> ClusterPlan:
        """The last plan, unless it is for other versions, partitions or shards."""
        known, (workers, needs) = program.plan, arrangement
        names = [shard.name for spread in filter(None, spreads) for shard in spread.shards] if all(spreads) else []
        if known is not None and known.key == arrangement.key and names in ([], known.shards):
            return known
        rows, sharded, columns = {}, {}, dict[tuple[TableName, str], ColumnStatistics]()
        for need, spread in zip(needs, spreads, strict=True):
            name, shards = need.source.name, spread.reported(workers) if spread else None
            rows[name] = sum(shard.rows for shard in shards) if shards else need.source.estimated_rows()
            if shards:
                columns |= {(name, column): merged_statistics(shards, column) for column in need.columns}
            if need.is_sharded:
                sharded[name] = {column for column in need.columns if shards and is_divided_by(shards, column)}
                sharded[name] |= set() if need.key is None else {need.key}
        statistics = CopiedStatistics(rows, columns, values)
        roots = [specialise(each.root, statistics) for each in program.fragments]
        staged = _staged(roots, statistics, sharded, len(workers), program.gathers)
        plan = program.plan = ClusterPlan(arrangement.key, statistics, names, sharded, staged)
        return plan


def _staged(
    roots: Sequence[Node], statistics: CopiedStatistics, sharded: Sharded, partitions: int, gathers: bool
) -> list[StagedFragment]:
    return [StagedFragment(root, distribute(root, statistics, sharded, partitions, gathers)) for root in roots]
