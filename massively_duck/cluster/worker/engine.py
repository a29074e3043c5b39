"""One database's part of a worker: an ordinary engine, which keeps shards resident and runs stages over them."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from massively_duck.cluster.arrow_sql import ArrowSql, TaskSql
from massively_duck.cluster.exchange import as_exchanged, column_names
from massively_duck.cluster.messages import Loaded, Pins, Report, Shard, ShardColumn, StageTask
from massively_duck.cluster.planning.stages import Stage
from massively_duck.cluster.reasons import NOT_HELD
from massively_duck.cluster.worker.sources import ONLY_VERSION, ShardSource
from massively_duck.engine.background import DetachedEvaluator
from massively_duck.engine.engine import Engine
from massively_duck.engine.outcome import INTERPRETED, Outcome
from massively_duck.engine.program import QueryProgram
from massively_duck.engine.query_run import Job
from massively_duck.machine import HostLimits
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Scan
from massively_duck.plan.query import Fragment, columns_read
from massively_duck.storage.column import Column, ResidentTable
from massively_duck.storage.residency import ResidentRow
from massively_duck.storage.table_loader import PinTooLarge

MOST_PROGRAMS = 512

# A GPU repays the upload of exchanged rows from this many on. A CPU never repays encoding them.
UPLOADED_FROM_ROWS = 1 << 19

# The client is given the zone maps of string columns with up to this many values.
SENT_DICTIONARY_ENTRIES = 4096

_serials = itertools.count()


class _Prepared(NamedTuple):
    stage: Stage
    program: QueryProgram


class WorkerEngine:
    """Safe from any thread."""

    def __init__(self, device: str, memory_limit: int | None, threads: int) -> None:
        self.engine = Engine(device, memory_limit, HostLimits(threads=threads))
        self.database = ArrowSql(threads)
        self._shards: dict[TableName, Shard] = {}
        self._prepared = lru_cache(MOST_PROGRAMS)(_prepare)

    def load(
        self, shard: Shard, columns: Collection[str], rows: pa.Table | None, pins: Pins, check: Callable[[], None]
    ) -> Loaded:
        residency, source = self.engine.residency, ShardSource(shard, self.database, rows)
        self._shards[shard.name] = shard
        self.engine.prefetcher.start_device()
        if pins.columns:
            with suppress(*() if pins.is_new else (PinTooLarge,)):
                residency.pin(source, pins.columns, check)
        table = residency.load(source, ONLY_VERSION, columns, check)
        return Loaded(table.rows, {name: _summary(column) for name, column in table.columns.items()})

    def free(self, names: Collection[TableName]) -> None:
        for name in names:
            self._shards.pop(name, None)
            self.engine.unpin(name)
        if not self._shards:
            self.engine.unpin(None)

    def run(self, task: StageTask, received: Mapping[int, pa.Table], sql: TaskSql) -> tuple[list[pa.Table], Report]:
        """`received` has the rows of each earlier stage that this one reads."""
        stage, program = self._prepared(task.key, task.partition, task.stage)
        inputs = {table: received[number] for table, number in stage.inputs.items()}
        rows, report = None, Report()
        if stage.runner == "kernels":
            rows, report = self._as_kernels(task, stage, program, inputs, sql)
        elif stage.runner is None and not isinstance(stage.root, Scan) and self._repays_upload(inputs):
            with suppress(NotAccelerated):
                rows, report = self._as_kernels(task, stage, program, inputs, sql)
        if rows is None:
            rows = sql.run(stage, inputs, task.values)
        tables = sql.partition(rows, stage, task.partitions) if stage.exchange == "hash" else [rows]
        return tables, report._replace(bytes_received=sum(table.nbytes for table in inputs.values()))

    def resident(self) -> list[ResidentRow]:
        return self.engine.residency.rows()

    def close(self) -> None:
        self.engine.close()
        self.database.close()

    def _repays_upload(self, inputs: Mapping[TableName, pa.Table]) -> bool:
        return self.engine.device.is_gpu and sum(table.num_rows for table in inputs.values()) >= UPLOADED_FROM_ROWS

    def _as_kernels(
        self, task: StageTask, stage: Stage, program: QueryProgram, inputs: Mapping[TableName, pa.Table], sql: TaskSql
    ) -> tuple[pa.Table, Report]:
        with self._tables(task, stage, program, inputs, sql.check_interrupt) as tables:
            outcome = self._compute(program, tables, task, sql)
        assert isinstance(outcome.table, pa.Table)
        report = Report(*(getattr(outcome, name) for name in Report._fields[:-1]))
        return as_exchanged(outcome.table, [ref.type for ref in stage.root.output], self.database.threads), report

    def _compute(
        self, program: QueryProgram, tables: Mapping[TableName, ResidentTable], task: StageTask, sql: TaskSql
    ) -> Outcome:
        """Under `auto` zone maps answer if they need read no row, and kernels are compiled in the background."""
        engine, is_auto, (fragment,) = self.engine, task.route == "auto", program.fragments
        by_zones = False
        if is_auto and fragment.zones is not None:
            with suppress(NotAccelerated):
                by_zones = not fragment.zones.rows_to_read(tables, task.values) or not engine.device.runs_kernels
        if not (by_zones or engine.device.runs_kernels):
            raise NotAccelerated("no_device", engine.device.description)
        job, is_repeat = Job(program, [by_zones], task.values, sql), program.has_run
        failure, program.failure = program.failure, None  # If compiling failed, a run that waits for it reports why.
        try:
            run = engine.start(job, tables, not is_auto or (failure is not None and not engine.can_interpret))
            try:
                (outcome,) = run.finish()
            finally:
                run.abandon()
        except NotAccelerated as refusal:
            if refusal.reason == "compiling":
                self._compile_later(job, tables)
            raise
        if is_auto and is_repeat and outcome.tier == INTERPRETED:
            self._compile_later(job, tables)
        return outcome

    def _compile_later(self, job: Job, tables: Mapping[TableName, ResidentTable]) -> None:
        if not job.program.is_compiling:
            detached = DetachedEvaluator(job.evaluator, self.engine.prefetcher.background)
            self.engine.prefetcher.compile_over(replace(job, evaluator=detached), tables)

    def _shard(self, task: StageTask, table: TableName) -> Shard:
        if (shard := self._shards.get(task.shards[table])) is None:
            raise NotAccelerated(NOT_HELD, f"Its part of {table.table} has been freed.")
        return shard

    @contextmanager
    def _tables(
        self,
        task: StageTask,
        stage: Stage,
        program: QueryProgram,
        inputs: Mapping[TableName, pa.Table],
        check: Callable[[], None],
    ) -> Iterator[dict[TableName, ResidentTable]]:
        """Shards that have been evicted are read again. Exchanged rows are resident only meanwhile."""
        residency, tables, passing = self.engine.residency, {}, list[Shard]()
        try:
            for name, columns in program.columns.items():
                shard = _shard_of(name, stage, inputs[name].num_rows) if name in inputs else self._shard(task, name)
                passing += [shard] * (name in inputs)
                source = ShardSource(shard, self.database, inputs.get(name))
                found = residency.find(shard.name, ONLY_VERSION, columns)
                tables[name] = found or residency.load(source, ONLY_VERSION, columns, check)
            yield tables
        finally:
            for shard in passing:
                residency.drop(shard.name)


def _prepare(key: str, partition: int, pickled: bytes) -> _Prepared:
    """Each partition has a program of its own, since physical plans are for particular columns."""
    stage: Stage = pickle.loads(pickled)
    return _Prepared(stage, QueryProgram([Fragment(stage.root, columns_read(stage.root))]))


def _shard_of(table: TableName, stage: Stage, rows: int) -> Shard:
    kinds = stage.types_of(table)
    types = dict(zip(column_names(len(kinds)), kinds, strict=True))
    return Shard(table._replace(schema=f"exchange {next(_serials)}"), table, table.table, types, rows)


def _summary(column: Column) -> ShardColumn:
    layout = column.layout
    is_large = layout.is_text or (layout.dictionary is not None and len(layout.dictionary) > SENT_DICTIONARY_ENTRIES)
    zones = replace(layout.zone_map, sums=None)
    return ShardColumn(layout.statistics, None if is_large else replace(layout, zones=zones))
