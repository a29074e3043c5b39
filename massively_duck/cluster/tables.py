"""Which shards of which tables the workers hold, and bringing them there."""

from __future__ import annotations

import itertools
import pickle
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from massively_duck.cluster import tasks
from massively_duck.cluster.arrow_sql import ArrowSql
from massively_duck.cluster.dask import Future
from massively_duck.cluster.members import Members, Worker
from massively_duck.cluster.messages import Bucket, FileSlice, Loaded, Pins, Shard
from massively_duck.cluster.scheduler import Reply, Task
from massively_duck.cluster.sharding import MOST_SKEW, slice_files, slice_rows, with_added_files
from massively_duck.machine import HostLimits
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derived import ColumnTypes, stored_table
from massively_duck.plan.names import TableName
from massively_duck.sources.source import Source, SourceChanged, Version
from massively_duck.storage.loading.tasks import LoadTask

# Workers evict what they have no room for. This only bounds what the client remembers.
MOST_TABLES = 256

# Of DuckDB's memory_limit, for the rows of one table that the client holds until it has sent them.
SENT_SHARE = 0.5

_serials = itertools.count()


class Need(NamedTuple):
    """Some columns of one version of a table, on the workers of a query's partitions."""

    source: Source
    version: Version
    columns: frozenset[str]
    is_sharded: bool  # Otherwise each worker has all of it.
    key: str | None = None  # The column whose hash picks a row's shard. With none, a shard is a run of rows.


class _Division(NamedTuple):
    """One way in which a table is held."""

    name: TableName
    shards: int
    key: str | None


@dataclass(slots=True)
class Spread:
    """One version of a table in so many shards. `held` has each worker's reports, and is replaced, never changed."""

    version: Version
    shards: list[Shard]
    held: Mapping[tuple[TableName, str], Loaded] = field(default_factory=dict)

    def shard(self, partition: int) -> Shard:
        return self.shards[partition % len(self.shards)]

    def homes(self, workers: Sequence[Worker]) -> dict[tuple[TableName, str], int]:
        """Each shard that a worker is to hold, with its number."""
        return {(self.shard(at).name, worker.address): at % len(self.shards) for at, worker in enumerate(workers)}

    def reported(self, workers: Sequence[Worker]) -> list[Loaded]:
        """One report of each shard."""
        return list({number: self.held[home] for home, number in self.homes(workers).items()}.values())

    def lacks(self, home: tuple[TableName, str], columns: frozenset[str]) -> frozenset[str] | None:
        """None if nothing. With no column wanted, the number of rows still is."""
        loaded = self.held.get(home)
        return columns if loaded is None else columns.difference(loaded.columns) or None


class Tables:
    """Safe from any thread. Two threads may load the same shard, which costs its worker nothing the second time."""

    def __init__(self, members: Members, database: ArrowSql, host: HostLimits) -> None:
        self.pins: dict[TableName, frozenset[str]] = {}  # They hold for a table's later shards too.
        self._members, self._database, self._host = members, database, host
        self._lock = threading.RLock()
        self._spreads: dict[_Division, Spread] = {}  # The latest used last.

    @property
    def holds_any(self) -> bool:
        return bool(self._spreads)

    def knows(self, name: TableName) -> bool:
        return name in self.pins or any(stored_table(each.name) == name for each in list(self._spreads))

    def find(self, need: Need, workers: Sequence[Worker]) -> Spread | None:
        """A copy, which no other thread changes. None unless every worker has its columns."""
        spread = self._spreads.get(_division(need, workers))
        if spread is None or spread.version != need.version:
            return None
        spread = replace(spread)
        return spread if all(spread.lacks(home, need.columns) is None for home in spread.homes(workers)) else None

    def missing(self, need: Need, workers: Sequence[Worker]) -> tuple[frozenset[str], float]:
        """The columns that some worker lacks, and the share of the workers that lack any."""
        spread = self._spreads.get(_division(need, workers))
        if spread is None or spread.version != need.version:
            return need.columns, 1.0
        lacking = [spread.lacks(home, need.columns) for home in spread.homes(workers)]
        share = sum(columns is not None for columns in lacking) / len(lacking)
        return frozenset[str]().union(*filter(None, lacking)), share

    def load(self, needs: Sequence[Need], workers: Sequence[Worker], task: LoadTask, pins: bool = False) -> None:
        """Returns once the workers have loaded all that they lack, side by side. Uneven shards by key are dropped."""
        spreads = [self._spread(need, workers) for need in needs]
        calls = [
            (spread, home, call)
            for need, spread in zip(needs, spreads, strict=True)
            for home, call in self._start_loads(need, spread, workers, task, pins)
        ]
        results = self._members.gather([call for _, _, call in calls], {home[1] for _, home, _ in calls}, task.check)
        for need, spread in zip(needs, spreads, strict=True):
            # A worker checks only sizes and times of writing, which a rewrite can leave as they were.
            if spread.shards[0].scan is not None and not _files_still_hold(need):
                self.drop(need.source.name)
                raise SourceChanged(f"{need.source.label} changed while it was being loaded.")
        with self._lock:
            for (spread, home, _), loaded in zip(calls, results, strict=True):
                if isinstance(loaded, Loaded):
                    known = spread.held.get(home, loaded)
                    spread.held = {**spread.held, home: Loaded(loaded.rows, {**known.columns, **loaded.columns})}
        for refusal in (each for each in results if isinstance(each, NotAccelerated)):
            raise NotAccelerated(refusal.reason, refusal.detail)
        for need in needs:
            if pins:
                self.pins[need.source.name] = need.columns.union(self.pins.get(need.source.name, ()))
            if found := self.find(need, workers):
                rows = [shard.rows for shard in found.reported(workers)]
                need.source.adopt(need.version, sum(rows))
                if need.key is not None and max(rows) > MOST_SKEW * sum(rows) / len(rows):
                    self._drop([_division(need, workers)])

    def distrust(self, names: Collection[TableName]) -> None:
        """Has the next load ask the workers again for all of these tables."""
        with self._lock:
            for division, spread in self._spreads.items():
                if division.name in names:
                    spread.held = {}

    def forget(self, name: TableName | None) -> Reply | None:
        """Frees one table or all, pinned or not. The reply comes when the workers have done so."""
        self.pins = {table: columns for table, columns in self.pins.copy().items() if name not in (None, table)}
        return self.drop(name)

    def drop(self, name: TableName | None) -> Reply | None:
        """As `forget`, but pins stay."""
        with self._lock:
            return self._drop([each for each in self._spreads if name in (None, each.name, stored_table(each.name))])

    def _drop(self, divisions: Sequence[_Division]) -> Reply | None:
        with self._lock:
            spreads = [self._spreads.pop(each) for each in divisions if each in self._spreads]
            return self._free([shard.name for spread in spreads for shard in spread.shards])

    def _spread(self, need: Need, workers: Sequence[Worker]) -> Spread:
        key = _division(need, workers)
        with self._lock:
            before = self._shards()
            spread = known = self._spreads.pop(key, None)
            try:
                if spread is None or spread.version != need.version:
                    spread = Spread(need.version, self._divide(need, key.shards, known), known.held if known else {})
                self._drop_outdated(key, need.version)
                self._spreads[key] = spread
            finally:
                self._free(before - self._shards())
            homes = spread.homes(workers)
            for name, address in spread.held.keys() - homes.keys():
                self._free({name}, address)
            spread.held = {home: loaded for home, loaded in spread.held.items() if home in homes}
            return spread

    def _drop_outdated(self, key: _Division, version: Version) -> None:
        """A table may be held in several ways, but not in two versions, nor for two numbers of partitions."""
        for held, other in list(self._spreads.items()):
            is_old = other.version != version if held.key is not None else other.version.lineage != version.lineage
            if held.name == key.name and (is_old or len({held.shards, key.shards} - {1}) > 1):
                del self._spreads[held]
        for oldest in [each for each in self._spreads if each.name not in self.pins][:-MOST_TABLES]:
            del self._spreads[oldest]

    def _shards(self) -> set[TableName]:
        return {shard.name for spread in self._spreads.values() for shard in spread.shards}

    def _divide(self, need: Need, count: int, known: Spread | None) -> list[Shard]:
        source, scan = need.source, need.source.file_scan(need.version)
        columns, rows = ColumnTypes(source.columns), source.estimated_rows() // count
        blank = Shard(source.name, source.name, source.label, columns, rows, scan)

        def shard(slices: tuple[FileSlice, ...] = ()) -> Shard:
            return replace(blank, name=TableName("shard", str(next(_serials)), source.name.table), slices=slices)

        if scan is None and need.key is not None:
            raise SourceChanged(f"{source.label} has changed.")
        if scan is None:
            return [shard() for _ in range(count)]
        if need.key is not None:
            whole, label = (FileSlice(0, len(scan.files) - 1),), f"{source.label} by {need.key}"
            return [replace(shard(whole), label=label, bucket=Bucket(need.key, at, count)) for at in range(count)]
        old = known.shards if known is not None and need.version.extends(known.version) else []
        if old and old[-1].scan and (grown := with_added_files([each.slices for each in old], old[-1].scan, scan)):
            return [*old[:-1], shard(grown)]
        return list(map(shard, slice_files(scan, count, self._database)))

    def _start_loads(
        self, need: Need, spread: Spread, workers: Sequence[Worker], task: LoadTask, pins: bool
    ) -> Iterator[tuple[tuple[TableName, str], Future[Any]]]:
        homes = spread.homes(workers)
        lacking = {home: need.columns if pins else spread.lacks(home, need.columns) for home in homes}
        wanted = {home: columns for home, columns in lacking.items() if columns is not None}
        parts: Sequence[pa.Table | None] = [None] * len(spread.shards)
        if wanted and spread.shards[0].scan is None:
            read = _read(need, frozenset[str]().union(*wanted.values()), task, int(self._host.memory * SENT_SHARE))
            parts = slice_rows(read, len(spread.shards))
        pinned = self.pins.get(need.source.name, frozenset()) if need.is_sharded and need.key is None else frozenset()
        for home, columns in wanted.items():
            members, address, rows = self._members, home[1], parts[homes[home]]
            sent = (
                None if rows is None else members.wait(members.scheduler.send(address, rows), [address], task.check)[0]
            )
            request = pickle.dumps(
                (spread.shards[homes[home]], columns, Pins(columns if pins else columns & pinned, pins))
            )
            yield home, members.scheduler.submit(Task(address, tasks.load, (members.token, request, sent)))

    def _free(self, shards: Collection[TableName], only: str | None = None) -> Reply | None:
        members = self._members
        with suppress(NotAccelerated):  # Without a scheduler, the workers free everything by themselves.
            if shards and (addresses := [each for each in members.addresses() if only in (None, each)]):
                return members.scheduler.ask(addresses, tasks.free, members.token, pickle.dumps(shards))
        return None


def _division(need: Need, workers: Sequence[Worker]) -> _Division:
    return _Division(need.source.name, len(workers) if need.is_sharded else 1, need.key)


def _files_still_hold(need: Need) -> bool:
    """Files may have been added since."""
    latest = need.source.last_version()
    return (latest == need.version or latest.extends(need.version)) and need.source.file_scan(latest) is not None


def _read(need: Need, columns: Collection[str], task: LoadTask, most_bytes: int) -> pa.Table:
    batches, nbytes = [], 0
    with need.source.read(need.version, list(columns)) as task.reading:
        for batch in task.reading:
            task.check()
            batches.append(batch)
            if (nbytes := nbytes + batch.nbytes) > most_bytes:
                raise NotAccelerated(
                    "out_of_memory",
                    f"Sending {need.source.label} to the workers takes more than {most_bytes:,} bytes of the client's "
                    "memory. Write it to Parquet files that they can read, or raise DuckDB's memory_limit.",
                )
    task.reading = None
    if batches:
        return pa.Table.from_batches(batches)
    return pa.table([pa.nulls(0)] * len(columns), list(columns))
