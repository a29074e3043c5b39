"""A private DuckDB database, which runs stages over exchanged rows and hashes keys that are not integers."""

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
from massively_duck.cluster.exchange import (
    as_exchanged,
    column_names,
    concatenated,
    is_its_own_hash,
    narrowed,
    split,
    widened,
)
from massively_duck.cluster.planning.stages import FMA, MEAN, Stage
from massively_duck.plan.arrays import INT128, to_arrow
from massively_duck.plan.evaluator import Settings
from massively_duck.plan.expressions import Call, ParameterValues, Ref
from massively_duck.plan.names import TableName, quote_name, quote_text
from massively_duck.plan.operators import Node, Project, Scan
from massively_duck.plan.remainder import FragmentResult
from massively_duck.plan.render import Renderer
from massively_duck.plan.render_expression import fits_arrow
from massively_duck.plan.traverse import plan_with_values, rewrite
from massively_duck.plan.types import DOUBLE, INTERVAL, SqlType
from massively_duck.sources.batches import BATCH_ROWS
from massively_duck.sources.connection import ArrowRows, CountedConnection
from massively_duck.sources.frozen import FrozenFrames
from massively_duck.sources.statement_counter import StatementCounter
from massively_duck.storage.encoding.unpack import as_numpy, contiguous

# A thread partitions between these numbers of rows at a time. More would not stay in its cache.
FEWEST_SPLIT_ROWS, MOST_SPLIT_ROWS = 1 << 16, 1 << 19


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

        tables = [widened(rows, [kind.arrow for kind in stage.types_of(name)]) for name, rows in inputs.items()]
        if isinstance(stage.root, Scan):
            return tables[0]
        root = plan_with_values(stage.root, values) if values else stage.root
        return self._query(rewrite(root, as_result), tables)

    def partition(self, rows: pa.Table, stage: Stage, partitions: int) -> list[pa.Table]:
        """Rows with equal keys go to the same partition, in their order."""
        sent = rows.select(range(stage.width))
        if not stage.keys or not rows.num_rows:
            return [sent, *[sent.schema.empty_table()] * (partitions - 1)]
        keys = [key for key in stage.keys if is_its_own_hash(stage.root.output[key].type)]
        if others := [key for key in stage.keys if key not in keys]:
            hashes = self._hashes(rows.select(others), [stage.root.output[key].type for key in others])
            keys, rows = [*keys, rows.num_columns], rows.append_column("hash", hashes)
        threads = self._database.threads
        step = min(max(-(-rows.num_rows // threads), FEWEST_SPLIT_ROWS), MOST_SPLIT_ROWS)

        def split_from(start: int) -> list[pa.Table]:
            self.check_interrupt()
            (batch,) = rows.slice(start, step).combine_chunks().to_batches()
            columns = [*map(narrowed, batch.columns[: stage.width]), *batch.columns[stage.width :]]
            narrow = pa.RecordBatch.from_arrays(columns[: stage.width], sent.column_names)
            return split(narrow, [columns[key] for key in keys], partitions)

        with ThreadPoolExecutor(threads, "massively-duck-partition") as pool:
            return list(map(concatenated, zip(*pool.map(split_from, range(0, rows.num_rows, step)), strict=True)))

    def interrupt(self) -> None:
        """Stops the statement that is running, from another thread."""
        if (cursor := self._cursor) is not None:
            with suppress(duckdb.ConnectionException):
                cursor.raw.interrupt()

    def _hashes(self, rows: pa.Table, types: Sequence[SqlType]) -> pa.ChunkedArray:
        """DuckDB's, which are the same for 0.0 and -0.0, and for 24 hours and a day."""
        keys = tuple(Ref(place, kind) for place, kind in enumerate(types))
        hashed = Ref(len(keys), SqlType("UBIGINT"))
        hashing = Project(FragmentResult(keys, 0), ((hashed, Call("hash", keys, hashed.type)),))
        return self._query(hashing, [pa.table(rows.columns, column_names(len(keys)))]).column(0)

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
            return as_exchanged(self._cursor.arrow(sql, BATCH_ROWS), types, self._database.threads)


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
