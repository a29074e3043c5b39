"""Finds the reads among a user's statements: in a SQL file, a folder of them, or a decision log."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from massively_duck.cli.bench.queries import Query, natural_order
from massively_duck.cli.errors import CommandError
from massively_duck.cli.statements import split_input
from massively_duck.plan.decline import NotAccelerated
from massively_duck.session.text.arguments import with_arguments
from massively_duck.session.text.prepared import execute_of, preparations_of

SUITE = "queries"

_WRITING_NODE = re.compile(r'"type":"(INSERT|UPDATE|DELETE|MERGE|COPY)\w*_QUERY_NODE"')
_READING_START = re.compile(r"[\s(]*(pivot|pivot_wider|select|from)\b", re.IGNORECASE)


class UserQueries(NamedTuple):
    reads: list[Query]
    skipped: list[dict[str, str]]  # each with `name`, `sql` and `why`


def read_queries(path: Path) -> UserQueries:
    """Each different read, in order. One that does not parse counts as a read, so that its error is reported."""
    found = UserQueries([], [])
    names: dict[str, str] = {}
    prepared: dict[str | None, str | None] = {}
    with duckdb.connect() as parser:
        for name, written in _statements(path, found.skipped):
            prepared.update(preparations_of(written))
            sql = _executed(written, prepared)
            if why := f"it repeats {names[sql]}" if sql in names else _reason_to_skip(parser, sql):
                found.skipped.append({"name": name, "sql": written, "why": why})
            else:
                names[sql] = name
                found.reads.append(Query(SUITE, name, sql, ()))
    return found


def read_sql(path: Path) -> str:
    """A file's text, which is UTF-8 unless it starts with UTF-16's byte order mark."""
    data = path.read_bytes()
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise CommandError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}.") from error


def _statements(path: Path, skipped: list[dict[str, str]]) -> Iterator[tuple[str, str]]:
    if not path.is_dir():
        text = read_sql(path)
        yield from _logged(text, skipped) if text.lstrip().startswith("{") else _named(path.stem, text)
        return
    files = (file for file in path.rglob("*") if file.suffix.lower() == ".sql" and not file.is_dir())
    for file in sorted(files, key=lambda file: (file.parent, natural_order(file))):
        name = file.relative_to(path).with_suffix("").as_posix()
        try:
            yield from _named(name, read_sql(file))
        except (CommandError, OSError) as error:
            skipped.append({"name": name, "sql": "", "why": str(error).rstrip(".")})


def _logged(text: str, skipped: list[dict[str, str]]) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield from _named(f"line{number}", json.loads(line)["sql"])
        except (ValueError, KeyError, TypeError, RecursionError):
            skipped.append({"name": f"line{number}", "sql": "", "why": "it is not a whole decision"})


def _named(name: str, text: str) -> list[tuple[str, str]]:
    entries = [entry.strip() for entry in split_input(text).entries]
    return [(name if len(entries) == 1 else f"{name}.{number}", sql) for number, sql in enumerate(entries, 1)]


def _executed(sql: str, prepared: dict[str | None, str | None]) -> str:
    """For an `EXECUTE`, the prepared statement with the arguments written in, if that is known."""
    if (execute := execute_of(sql)) and (text := prepared.get(execute.name)):
        with suppress(NotAccelerated, duckdb.Error):
            return with_arguments(text, execute.arguments)
    return sql


def _reason_to_skip(parser: Any, sql: str) -> str | None:
    if sql.startswith("."):
        return "it is a shell's command"
    try:
        statements = parser.extract_statements(sql)
    except duckdb.ParserException:
        return None
    except duckdb.Error as error:
        return f"its kind is unknown ({error})"
    for statement in statements:
        # A PIVOT that must look for its values parses as several statements.
        pivots = statement.type == duckdb.StatementType.MULTI and _READING_START.match(sql)
        if statement.type == duckdb.StatementType.EXECUTE:
            return "it needs an earlier PREPARE, and plain arguments that fit it"
        if statement.type != duckdb.StatementType.SELECT and not pivots:
            return f"it is not a read ({statement.type.name})"
        if statement.named_parameters:
            return "its parameters have no values"
    [(tree,)] = parser.execute("select json_serialize_sql(?::varchar)", [sql]).fetchall()
    if writing := _WRITING_NODE.search(tree):
        return f"it is not a read ({writing[1]})"
    return None if statements else "it is empty"
