"""Finds or makes the one origin of each table, set of files and frame."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from massively_duck.client.session import Session
from massively_duck.client.settings import OF_READERS, set_statements
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName, quote_name
from massively_duck.store.freshness.watch import TEMPORARY
from massively_duck.store.source import FileFormat
from massively_duck.store.sources.files import Files
from massively_duck.store.sources.frame import Frame
from massively_duck.store.sources.table import Table
from massively_duck.store.sources.types import sql_columns

_serials = itertools.count(1)


def table(session: Session, path: tuple[str, ...], stamp: object) -> Table:
    """`stamp` is the state of the catalog that the caller sees, or None where that is not the committed one."""
    database = session.database
    catalog = database.watch.catalogs.get(path[0])
    if catalog is None or not catalog.native:
        raise NotAccelerated("source", f"{path[0]} is not an attached DuckDB database that every connection can see.")
    is_temporary = path[0] == TEMPORARY
    name = TableName(f"{TEMPORARY}#{session.number}" if is_temporary else path[0], ".".join(path[1:-1]), path[-1])
    known = database.origins.get(name)
    if not isinstance(known, Table) or known.catalog is not catalog:
        known = None
    if known is None or stamp is None or known.checked_under != stamp:
        columns = sql_columns(*session.link.bind("FROM " + ".".join(map(quote_name, path))))
        with database.lock:
            if database.origins.get(name) is not known and known is None:
                known = database.origins.get(name)  # Another thread may have made it meanwhile.
            if not isinstance(known, Table) or known.catalog is not catalog or known.columns != columns:
                known = database.origins[name] = Table(database.instance, name, path, catalog, columns)
        known.checked_under = stamp
    known.threads = session.evaluator().settings.threads
    if is_temporary:
        session.origin_keys.add(name)
    return known


def files(session: Session, kind: FileFormat, call: str, patterns: Sequence[str]) -> Files:
    database, environment = session.database, session.evaluator().environment
    if environment.values["file_search_path"]:
        raise NotAccelerated("source", "With file_search_path set, a name may stand for several files; reset it.")
    if any("://" in pattern for pattern in patterns):
        raise NotAccelerated("source", f"{patterns[0]} is not on a local disk, so a change to it would go unnoticed.")
    # A Parquet file reads the same in every time zone.
    settings = tuple(name for name in OF_READERS if kind == "csv" or name not in ("TimeZone", "Calendar"))
    key = call, *(environment.values[name] for name in settings)
    with database.lock:
        known = database.origins.get(key)
        if not isinstance(known, Files):
            name = TableName(kind, str(next(_serials)), ", ".join(patterns))
            known = database.origins[key] = Files(database.instance, name, kind, call, patterns)
    known.settings = set_statements(environment.values, environment.defaults, settings)
    return known


def frame(session: Session, value: Any, label: str, from_item: str) -> tuple[Frame, list[Any]]:
    database, key = session.database, (session.number, id(value))
    database.sweep()  # An earlier frame may have had this id.
    names, types = session.link.bind(f"FROM {from_item}")
    columns, known = sql_columns(names, types), database.origins.get(key)
    if not isinstance(known, Frame):
        weakref.finalize(value, database.abandoned.append, key)
        session.origin_keys.add(key)
    if not isinstance(known, Frame) or known.columns != columns:
        name = known.name if known else TableName("frame", str(next(_serials)), label)
        known = database.origins[key] = Frame(database.instance, name, label, columns)
    known.from_item, known.rows = from_item, len(value)
    return known, types
