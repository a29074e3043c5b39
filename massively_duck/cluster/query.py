"""Runs one query's stages on the workers, and brings each fragment's rows back."""

from __future__ import annotations

import pickle
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

import pyarrow as pa

from massively_duck.cluster import tasks
from massively_duck.cluster.arrow_sql import ArrowSql, TaskSql
from massively_duck.cluster.members import Members, Worker
from massively_duck.cluster.messages import Report, RowsOrRefusal, StageTask, joined
from massively_duck.cluster.planning.stages import Stage
from massively_duck.cluster.reasons import TOO_SLOW
from massively_duck.cluster.scheduler import Task, new_key
from massively_duck.cluster.statistics import gives_nothing
from massively_duck.cluster.tables import Spread
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Node


class StagedFragment:
    """A specialised fragment and its stages, ready to be sent. Workers keep what they make of each under its key."""

    def __init__(self, root: Node, stages: Sequence[Stage]) -> None:
        self.root, self.stages = root, stages
        self.keys = [secrets.token_hex(8) for _ in stages]
        self.pickled = [b"" if stage.on_client else pickle.dumps(stage) for stage in stages]


class ClusterOutcome(NamedTuple):
    tables: list[pa.Table]
    reports: list[Report]
    workers: int
    gathered_bytes: int  # The most that one place received, to merge them alone.
    load_ms: float = 0.0


class _Rows(NamedTuple):
    """What one task will give."""

    stage: int
    key: str


@dataclass(slots=True)
class ClusterQuery:
    """One attempt, on the workers that held the partitions when it began."""

    members: Members
    database: ArrowSql
    workers: Sequence[Worker]
    spreads: Mapping[TableName, Spread]
    values: ParameterValues
    evaluator: Evaluator
    route: str
    deadline: float  # By `perf_counter`.
    _graph: dict[str, Task] = field(default_factory=dict)
    _stage_tasks: dict[str, StageTask] = field(default_factory=dict)

    def run(self, fragments: Sequence[StagedFragment]) -> ClusterOutcome:
        returned = list(map(self._add_fragment, fragments))
        wanted = [rows.key for each in returned for rows in each]
        addresses = {task.address for task in self._graph.values()}
        if any(stage.inputs and not stage.on_client for fragment in fragments for stage in fragment.stages):
            futures = self.members.scheduler.submit_graph(self._graph, wanted)
            gathered = self.members.gather(futures, addresses, self._check)
            results = dict(zip(wanted, gathered, strict=True))
        else:
            results = self._run_at_once()
        tables, most_bytes, reports = [], 0, dict[tuple[str, int], Report]()
        for fragment, parts in zip(fragments, returned, strict=True):
            received, own_reports = joined([rows.stage for rows in parts], [results[rows.key] for rows in parts])
            tables.append(self._finish(fragment.stages, received))
            reports |= own_reports
            most_bytes = max(most_bytes, _gathered_bytes(fragment, received, own_reports))
        return ClusterOutcome(tables, list(reports.values()), len(addresses), most_bytes)

    def _check(self) -> None:
        self.evaluator.check_interrupt()
        if perf_counter() > self.deadline:
            raise NotAccelerated(TOO_SLOW, "The workers were taking far longer than DuckDB should; they may be busy.")

    def _run_at_once(self) -> dict[str, RowsOrRefusal]:
        """With no exchange between workers there is nothing to schedule."""
        keys: dict[str, list[str]] = {}
        for key, task in self._graph.items():
            keys.setdefault(task.address, []).append(key)
        requests = pickle.dumps({address: [self._stage_tasks[key] for key in own] for address, own in keys.items()})
        members, name = self.members, secrets.token_hex(8)
        try:
            reply = members.scheduler.ask(keys, tasks.run_at_once, members.token, name, requests)
            answers = members.wait(reply, keys, self._check)
        except BaseException:
            with suppress(NotAccelerated):
                members.scheduler.ask(keys.keys() & members.addresses(), tasks.interrupt, members.token, name)
            raise
        return {key: rows for address, own in keys.items() for key, rows in zip(own, answers[address], strict=True)}

    def _add_fragment(self, fragment: StagedFragment) -> list[_Rows]:
        """Returns the tasks whose rows the client needs."""
        made: list[dict[int, _Rows]] = []  # For each stage, by partition.
        for number, stage in enumerate(fragment.stages):
            sources = stage.inputs.values()
            if stage.on_client:
                return [rows for source in sources for rows in made[source].values()]
            made.append({})
            for at in self._partitions(stage):
                inputs = [rows for source in sources for rows in self._input(fragment.stages[source], made[source], at)]
                made[number][at] = self._add_stage(fragment, number, at, inputs)
        return list(made[-1].values())

    def _add_stage(self, fragment: StagedFragment, number: int, partition: int, inputs: Sequence[_Rows]) -> _Rows:
        shards = {name: spread.shard(partition).name for name, spread in self.spreads.items()}
        key, stage, settings = fragment.keys[number], fragment.pickled[number], self.evaluator.settings
        task = StageTask(key, stage, partition, len(self.workers), shards, self.values, settings, self.route)
        request = pickle.dumps((task, [rows.stage for rows in inputs]))
        arguments = self.members.token, request, *(rows.key for rows in inputs)
        rows = self._add(number, Task(self.workers[partition].address, tasks.run, arguments))
        self._stage_tasks[rows.key] = task
        return rows

    def _add(self, stage: int, task: Task) -> _Rows:
        self._graph[key := new_key(task)] = task
        return _Rows(stage, key)

    def _input(self, source: Stage, made: Mapping[int, _Rows], partition: int) -> list[_Rows]:
        if source.exchange != "hash":
            return list(made.values()) if source.exchange == "all" else [made[partition]]
        picks = ((stage, Task(self._graph[key].address, tasks.pick, (key, partition))) for stage, key in made.values())
        return [self._add(stage, task) for stage, task in picks]

    def _partitions(self, stage: Stage) -> list[int]:
        """Leaves out those that zone maps rule out. One is always left, to give the rows their columns."""
        every = list(range(1 if stage.is_single else len(self.workers)))
        if stage.is_single or stage.exchange == "stay" or stage.runner != "kernels":
            return every

        def may_give_rows(partition: int) -> bool:
            address = self.workers[partition].address
            held = {name: each.held.get((each.shard(partition).name, address)) for name, each in self.spreads.items()}
            return not gives_nothing(stage.root, {name: each for name, each in held.items() if each}, self.values)

        return list(filter(may_give_rows, every)) or [0]

    def _finish(self, stages: Sequence[Stage], rows: Mapping[int, pa.Table]) -> pa.Table:
        last = stages[-1]
        if not last.on_client:
            return rows[len(stages) - 1]
        sql = TaskSql(self.database, self.evaluator.settings, self.evaluator.check_interrupt)
        return sql.run(last, {table: rows[number] for table, number in last.inputs.items()}, self.values)


def _gathered_bytes(
    fragment: StagedFragment, returned: Mapping[int, pa.Table], reports: Mapping[tuple[str, int], Report]
) -> int:
    alone = (key for key, stage in zip(fragment.keys, fragment.stages, strict=True) if stage.is_single)
    on_workers = (reports[key, 0].bytes_received for key in alone if (key, 0) in reports)
    on_client = sum(table.nbytes for table in returned.values()) if fragment.stages[-1].on_client else 0
    return max([on_client, *on_workers])
