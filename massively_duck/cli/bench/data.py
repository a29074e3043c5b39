"""Generates the benchmark's tables, and puts them in memory, in Parquet files or in a database file."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import duckdb

from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import Panel, Query
from massively_duck.cli.bench.shop import shop_recipes
from massively_duck.cli.bench.tables import TPCH_TABLES, Recipe, recipes
from massively_duck.cli.bench.user_queries import read_sql
from massively_duck.cli.errors import CommandError
from massively_duck.cli.statements import split_input
from massively_duck.plan.names import quote_text

_TPCH_COLUMN = re.compile(r"(l|o|ps|p|c|s|n|r)_[a-z]+")

# A set of tables with distinct names. The shop's have a folder and a database file of their own, since TPC-H has an
# `orders` too.
Dataset = Literal["bench", "shop"]


@dataclass(frozen=True)
class Database:
    """What queries run on: generated tables, or with none named, the user's `--database` or `--setup`."""

    tables: Sequence[str]
    is_file: bool
    words: frozenset[str] | None = None  # if given, TPC-H's tables have only the columns among them
    dataset: Dataset = "bench"

    @classmethod
    def of_queries(cls, queries: Sequence[Query | Panel], options: Options) -> "Database":
        """The generated tables that the queries read. They must be of suites that share their data."""
        dataset: Dataset = "shop" if isinstance(queries[0], Query) and queries[0].suite == "analyst" else "bench"
        return cls(tables_read(queries, options.scale, dataset), options.source == "file", dataset=dataset)

    @classmethod
    def of_columns_in(cls, texts: Iterable[str], options: Options) -> "Database":
        """Only the TPC-H columns that the texts name, which are quicker to make."""
        words = frozenset(word for text in texts for word in re.findall(r"\w+", text))
        return cls([table for table in TPCH_TABLES if table in words], options.source == "file", words)

    def open(self, options: Options) -> tuple[str, Any]:
        """Its name, and a plain DuckDB connection to it. A file is opened read-only."""
        return open_plain(self.tables, options, self.words, self.dataset) if self.tables else _open_users(options)


def tables_read(queries: Sequence[Query | Panel], scale: float, dataset: Dataset = "bench") -> list[str]:
    words = {word for query in queries for word in re.findall(r"\w+", query.sql)}
    tpch = TPCH_TABLES if dataset == "bench" else ()
    return [table for table in (*tpch, *_recipes(dataset, scale)) if table in words]


def _recipes(dataset: Dataset, scale: float) -> dict[str, Recipe]:
    return shop_recipes(scale) if dataset == "shop" else recipes(scale)


def open_plain(
    tables: Sequence[str], options: Options, words: frozenset[str] | None = None, dataset: Dataset = "bench"
) -> tuple[str, Any]:
    """A database that holds the tables: its name, and a plain DuckDB connection to it."""
    if options.source == "file":
        columns = " ".join(sorted(word for word in words or () if _TPCH_COLUMN.fullmatch(word)))
        stem = f"{dataset}-{zlib.crc32(columns.encode()):08x}" if words else dataset
        name = str(_scale_folder(options.data, options.scale) / f"{stem}.duckdb")
        with duckdb.connect(name) as writer:
            held = {table for (table,) in writer.sql("select table_name from duckdb_tables()").fetchall()}
            create_tables(writer, [table for table in tables if table not in held], options, words, dataset)
        return name, duckdb.connect(name, read_only=True)
    name = _memory_name()
    connection = duckdb.connect(name)
    create_tables(connection, tables, options, words, dataset)
    return name, connection


def _open_users(options: Options) -> tuple[str, Any]:
    if options.database is not None:
        name = str(options.database.absolute())
        return name, duckdb.connect(name, read_only=True)
    name = _memory_name()
    # On a connection of its own, so that neither engine sees its temporary objects or its session's settings.
    with duckdb.connect(name) as builder:
        for number, sql in enumerate(split_input(read_sql(options.setup)).entries if options.setup else (), 1):
            try:
                builder.execute(sql).fetchall()
            except duckdb.Error as error:
                raise CommandError(f"Statement {number} of {options.setup} failed: {error}") from None
        return name, duckdb.connect(name)


def _memory_name() -> str:
    return f":memory:bench_{uuid.uuid4().hex}"


def _columns(table: str, words: frozenset[str] | None) -> str:
    if words is None or table not in TPCH_TABLES:
        return "*"
    return f"columns('^({'|'.join(sorted(filter(_TPCH_COLUMN.fullmatch, words)))})$')"


def create_tables(
    connection: Any,
    tables: Sequence[str],
    options: Options,
    words: frozenset[str] | None = None,
    dataset: Dataset = "bench",
) -> None:
    """Creates each as a table, or as a view over a file where its recipe or the source asks for one."""
    generated = _recipes(dataset, options.scale)
    folder = tpch_folder(options.data, options.scale, [table for table in tables if table not in generated]).absolute()
    if dataset != "bench":
        folder /= dataset
        folder.mkdir(exist_ok=True)

    def create(table: str) -> None:
        recipe = generated.get(table)
        file_format = recipe.file_format if recipe else None
        is_view = file_format is not None or options.source == "parquet"
        with connection.cursor() as cursor:
            if recipe and not is_view:
                with _row_numbers(cursor, recipe):
                    cursor.execute(f"create table {table} as {recipe.sql}").fetchall()
                return
            file_format = file_format or "parquet"
            path = folder / f"{table}.{file_format}"
            if recipe and not path.exists():
                with published_in(folder) as scratch, _row_numbers(cursor, recipe):
                    cursor.execute(f"copy ({recipe.sql}) to {quote_text(str(scratch / path.name))}").fetchall()
            query = f"select {_columns(table, words)} from read_{file_format}({quote_text(str(path))})"
            # A database file's view is replaced, since its folder may have moved.
            cursor.execute(f"create {'or replace view' if is_view else 'table'} {table} as {query}").fetchall()

    # Side by side, since a small file has too few row groups to keep every core busy.
    with ThreadPoolExecutor() as pool:
        list(pool.map(create, tables))


def tpch_folder(data: Path, scale: float, tables: Sequence[str] = TPCH_TABLES) -> Path:
    """The folder that holds these TPC-H tables as Parquet files; missing ones are generated."""
    folder = _scale_folder(data, scale)
    missing = [table for table in tables if not (folder / f"{table}.parquet").exists()]
    if missing:
        with published_in(folder) as scratch:
            command = [
                _find_tpchgen(),
                "parquet",
                "-s",
                f"{scale:g}",
                "--tables",
                ",".join(missing),
                "-o",
                str(scratch),
            ]
            finished = subprocess.run(command, capture_output=True, text=True, check=False)
            if finished.returncode:
                raise CommandError(f"tpchgen-cli failed: {finished.stderr.strip()}")
    return folder


@contextmanager
def _row_numbers(connection: Any, recipe: Recipe) -> Iterator[None]:
    # DuckDB scans a table on all cores, but range() on one.
    connection.execute(f"create temp table row_numbers as from range({recipe.rows}) r(i)").fetchall()
    yield
    connection.execute("drop table row_numbers").fetchall()


@contextmanager
def published_in(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` once whole, so that a later run never reuses half a file."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        yield Path(scratch)
        for path in Path(scratch).iterdir():
            path.replace(folder / path.name)


def _scale_folder(data: Path, scale: float) -> Path:
    folder = data / f"sf{scale:g}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _find_tpchgen() -> str:
    # `pip install --target` puts programs in bin/ beside the packages.
    beside_packages = [os.path.join(entry, "bin") for entry in sys.path if os.path.isabs(entry)]
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path(), *beside_packages]
    program = shutil.which("tpchgen-cli", path=os.pathsep.join(folders))
    if program is None:
        raise CommandError("TPC-H data comes from tpchgen-cli, which was not found. Run: pip install tpchgen-cli")
    return program
