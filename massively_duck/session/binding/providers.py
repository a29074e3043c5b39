"""Finds or makes the one provider of each table, set of files and frame."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName, quote_name
from massively_duck.session.session import Session
from massively_duck.session.settings import OF_READERS, set_statements
from massively_duck.sources.frozen import Capture, FrameSchema, NamedFrame
from massively_duck.sources.providers.files import Files, ReaderCall
from massively_duck.sources.providers.frame import Frame
from massively_duck.sources.providers.table import Access, Table
from massively_duck.sources.source import TEMPORARY
from massively_duck.sources.types import sql_columns

_serials = itertools.count(1)


def table(session: Session, path: tuple[str, ...], stamp: object) -> Table:
    """`stamp` is the state of the catalog that the caller sees, or None where that is not the committed one."""
    database = session.database
    attached = database.freshness.attached_database(path[0])
    is_temporary = path[0] == TEMPORARY
    name = TableName(f"{TEMPORARY}#{session.number}" if is_temporary else path[0], ".".join(path[1:-1]), path[-1])
    known = database.providers.get(name)
    if not isinstance(known, Table) or known.database is not attached:
        known = None
    if known is None or stamp is None or known.checked_under != stamp:
        columns = sql_columns(*session.connection.bind("FROM " + ".".join(map(quote_name, path))))
        with database.lock:
            if database.providers.get(name) is not known and known is None:
                known = database.providers.get(name)  # Another thread may have made it meanwhile.
            if not isinstance(known, Table) or known.database is not attached or known.columns != columns:
                known = database.providers.add(name, Table(database.providers.context, name, path, attached, columns))
        known.checked_under = stamp
    known.threads = session.settings.evaluator().settings.threads
    if is_temporary:
        known.owner = session.number
        session.provider_keys.add(session.number)
    database.providers.use(known, session.number, session.tracker)
    return known


def files(session: Session, call: ReaderCall) -> Files:
    kind, patterns = call.format, call.patterns
    database, environment = session.database, session.settings.evaluator().environment
    if environment.values["file_search_path"]:
        raise NotAccelerated("source", "With file_search_path set, a name may stand for several files; reset it.")
    if any("://" in pattern for pattern in patterns):
        raise NotAccelerated("source", f"{patterns[0]} is not on a local disk, so a change to it would go unnoticed.")
    # The time zone matters to Parquet too: each file's values are cast to the types of the first.
    read_under = tuple((name, environment.values[name]) for name in OF_READERS)
    key = call.text, *read_under
    with database.lock:
        known = database.providers.get(key)
        if not isinstance(known, Files):
            name = TableName(kind, str(next(_serials)), ", ".join(patterns))
            known = database.providers.add(key, Files(database.providers.context, name, call))
    known.settings = set_statements(environment.values, environment.defaults, OF_READERS)
    known.read_under = read_under
    database.providers.use(known, session.number, session.tracker)
    return known


def frame(
    session: Session, value: Any, label: str, from_item: str, named: NamedFrame | None, met: dict[int, list[object]]
) -> tuple[Frame, FrameSchema]:
    """`named` is None for a variable. `met` collects the captures that one query reads, by the frame's `id`.

    The frame may have changed between two of those, so each after the first has a provider of its own.
    """
    database = session.database
    database.providers.sweep()
    frozen = session.connection.frozen.find(value)
    capture = frozen.capture(named) if frozen else Capture()
    identity, earlier = capture if frozen else named, met.setdefault(id(value), [])
    if identity not in earlier:
        earlier.append(identity)
    key = id(value), earlier.index(identity)
    if capture.schema is None:
        names, types = session.connection.bind(f"FROM {from_item}")
        capture.schema = FrameSchema(sql_columns(names, types), types, tuple(map(str, types)))
    columns, known = capture.schema.columns, database.providers.get(key)
    if not isinstance(known, Frame) or known.value() is not value:  # An earlier frame may have had this id.
        known = None
    if known is None or known.columns != columns:
        name, abandoned = (
            known.name if known else TableName("frame", str(next(_serials)), label),
            database.providers.abandoned,
        )
        reference = known.value if known else weakref.ref(value, lambda _: abandoned.append(name))
        known = database.providers.add(key, Frame(database.providers.context, name, label, columns, reference))
    known.rows = len(value)
    known.accesses[session.connection] = Access(from_item, capture.checksums if frozen else None)
    database.providers.use(known, session.number, session.tracker)
    return known, capture.schema
