"""A private DuckDB database, which runs stages over exchanged rows and hashes their keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from massively_duck import original
from massively_duck.cluster.planning.stages import FMA, MEAN, Stage
from massively_duck.plan.arrays import INT128, to_arrow
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluator import Settings
from massively_duck.plan.expressions import Call, ParameterValues, Ref
from massively_duck.plan.names import TableName, quote_name, quote_text
from massively_duck.plan.operators import Node, Project, Scan
from massively_duck.plan.remainder import FragmentResult
from massively_duck.plan.render import Renderer
from massively_duck.plan.render_expression import fits_arrow
from massively_duck.plan.traverse import plan_with_values, rewrite
from massively_duck.plan.types import BIGINT, DOUBLE, INTERVAL, SqlType
from massively_duck.sources.batches import BATCH_ROWS
from massively_duck.sources.connection import ArrowRows, CountedConnection
from massively_duck.sources.frozen import FrozenFrames
from massively_duck.sources.statement_counter import StatementCounter
from massively_duck.storage.encoding.unpack import as_numpy, contiguous, convert, physical_values, valid_rows

# A thread partitions so many rows at a time, which stay in its cache.
SPLIT_ROWS = 1 << 19

# Kernels or DuckDB may give these in another Arrow type than `SqlType.arrow`.
_SPELT_OTHERWISE = ("VARCHAR", "ENUM", "UUID", "TIMESTAMPTZ")


class ArrowSql:
    """Safe from any thread."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        raw = original.connect(config={"threads": threads, "python_enable_replacements": False})
        self._root = CountedConnection(raw, StatementCounter(), FrozenFrames())
        self._root.create_udf(MEAN, _mean, None, "DOUBLE", type="arrow")
        self._root.create_udf(FMA, _fma, ["DOUBLE"] * 3, "DOUBLE")
        self._set_up = lru_cache(64)(self._statements)

    @contextmanager
    def cursor(self, settings: Sequence[tuple[str, str]]) -> Iterator[CountedConnection]:
        with closing(self._root.cursor()) as cursor:
            for statement in self._set_up(tuple(settings)):
                cursor.rows(statement)
            yield cursor

    def close(self) -> None:
        self._root.close()

    def _statements(self, settings: tuple[tuple[str, str], ...]) -> list[str]:
        with closing(self._root.cursor()) as cursor:
            return [f"SET SESSION {quote_name(name)} = {quote_text(value)}" for name, value in cursor.unmet(settings)]


class TaskSql:
    """One task's use of the database, under the caller's settings. It implements `Evaluator`."""

    def __init__(self, database: ArrowSql, settings: Settings, check_interrupt: Callable[[], None]) -> None:
        self.settings = replace(settings, threads=database.threads)
        self.check_interrupt = check_interrupt
        self._database = database
        self._cursor: CountedConnection | None = None

    def evaluate(self, select_list: str, domain: pa.Table | None = None) -> pa.Table:
        with self._database.cursor(self.settings.of_expressions) as cursor:
            return cursor.evaluate(select_list, domain)

    def run(self, stage: Stage, inputs: Mapping[TableName, pa.Table], values: ParameterValues) -> pa.Table:
        """The rows of a stage that reads nothing but its inputs."""
        numbers = {table: number for number, table in enumerate(inputs)}

        def as_result(node: Node) -> Node:
            return FragmentResult(node.output, numbers[node.table]) if isinstance(node, Scan) else node

        return self._query(rewrite(plan_with_values(stage.root, values), as_result), list(inputs.values()))

    def partition(self, rows: pa.Table, stage: Stage, partitions: int) -> list[pa.Table]:
        """Rows with equal keys go to the same partition, in their order."""
        sent = rows.select(range(stage.width))
        if not stage.keys or not rows.num_rows:
            return [sent, *[sent.schema.empty_table()] * (partitions - 1)]
        keys = tuple(Ref(place, stage.root.output[key].type) for place, key in enumerate(stage.keys))
        hashed = Ref(len(keys), SqlType("UBIGINT"))
        hashing = Project(FragmentResult(keys, 0), ((hashed, Call("hash", keys, hashed.type)),))
        hashes = self._query(hashing, [pa.table(rows.select(stage.keys).columns, column_names(len(keys)))]).column(0)

        def split(start: int) -> list[pa.RecordBatch]:
            self.check_interrupt()
            # By bits that DuckDB's own hash tables use neither for slots nor for partitions.
            bits = as_numpy(contiguous(hashes.slice(start, SPLIT_ROWS)), "u8").view("u2")[2::4]
            targets = (bits.astype("u4") * partitions >> 16).astype("u2")
            order, ends = np.argsort(targets, kind="stable"), np.cumsum(np.bincount(targets, minlength=partitions))
            (batch,) = sent.slice(start, SPLIT_ROWS).combine_chunks().to_batches()
            return [batch.take(to_arrow(part, None, BIGINT)) for part in np.split(order, ends[:-1])]

        with ThreadPoolExecutor(self._database.threads, "massively-duck-partition") as pool:
            pieces = list(pool.map(split, range(0, rows.num_rows, SPLIT_ROWS)))
        return [pa.Table.from_batches(batches) for batches in zip(*pieces, strict=True)]

    def interrupt(self) -> None:
        """Stops the statement that is running, from another thread."""
        if (cursor := self._cursor) is not None:
            with suppress(duckdb.ConnectionException):
                cursor.raw.interrupt()

    def _query(self, root: Node, tables: Sequence[pa.Table]) -> pa.Table:
        """Below the cut, strings are compared by their bytes unless the plan says otherwise."""
        settings = [pair for pair in self.settings.of_expressions if pair[0] != "default_collation"]
        names, types = column_names(len(root.output)), [ref.type for ref in root.output]
        with self._database.cursor(settings) as self._cursor:
            handles = [self._cursor.hold(ArrowRows(table, BATCH_ROWS)) for table in tables]
            sql = Renderer([quote_name(handle.name) for handle in handles], {}).statement(root, root.output, names)
            if INTERVAL in types:
                items = (f"{fits_arrow(name, kind)} AS {name}" for name, kind in zip(names, types, strict=True))
                sql = f"SELECT {', '.join(items)} FROM ({sql})"
            self.check_interrupt()
            return as_exchanged(self._cursor.arrow(sql, BATCH_ROWS), types)


def column_names(count: int) -> list[str]:
    return [f"c{place}" for place in range(count)]


def as_exchanged(rows: pa.Table, types: Sequence[SqlType]) -> pa.Table:
    """The same rows with each column in its `SqlType.arrow`, so that any two workers' tables can be joined."""
    columns = [_as_type(column, kind) for column, kind in zip(rows.columns, types, strict=True)]
    return pa.Table.from_arrays(columns, column_names(len(types)))


def _as_type(column: pa.ChunkedArray, kind: SqlType) -> pa.ChunkedArray:
    if column.type == kind.arrow:
        return column
    if kind.name not in _SPELT_OTHERWISE:
        raise NotAccelerated("render", f"A stage gave {column.type} in place of {kind.sql}.")
    if kind.name == "UUID":
        parts = [to_arrow(physical_values(part, kind), _nulls(part), kind) for part in column.chunks if len(part)]
        return pa.chunked_array(parts, kind.arrow)
    return convert(column, kind.arrow, BATCH_ROWS, 1)


def _nulls(array: pa.Array) -> np.typing.NDArray[np.bool_] | None:
    valid = valid_rows(array)
    return None if valid is None else ~valid


def _mean(*arguments: pa.ChunkedArray) -> pa.Array:
    """It is not called for a NULL sum, so no count is zero."""
    totals, counts, is_long = map(contiguous, arguments)
    real: Any = np.longdouble if is_long.true_count else np.float64
    words = as_numpy(totals, INT128)
    lower = words["low"].astype("i8")
    upper = words["high"] + (lower < 0)
    total = upper.astype(real) * real(2.0**64) + lower.astype(real)
    divisor = as_numpy(counts, "i8").astype(real) * real(10.0**totals.type.scale)
    return to_arrow((total / divisor).astype("f8"), None, DOUBLE)


def _fma(a: float, b: float, c: float) -> float:
    is_finite = all(map(math.isfinite, (a, b, c, a * b + c)))
    return float(Fraction(a) * Fraction(b) + Fraction(c)) if is_finite else a * b + c
