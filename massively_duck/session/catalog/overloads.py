"""Tells DuckDB's built-in functions from overloads of their names, which look the same in a plan.

The error for a call that fits no signature lists them all, in a hundredth of the time that `duckdb_functions()` takes.
A name is built in if that list is the same as in a database that nobody has touched.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import closing
from functools import cache
from time import monotonic

import duckdb

from massively_duck.machine import untouched_database
from massively_duck.plan.functions import AGGREGATES, BUILT_IN, Signatures, spellings_of
from massively_duck.plan.names import quote_name
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.frozen import FrozenFrames
from massively_duck.sources.statement_counter import StatementCounter

MOST_NAMES = 4096
# Nearly every query has aggregates and operators, and asking about one takes as long as a small query does. So they
# are confirmed after a foreign statement, such as LOAD, and otherwise only this often.
CONFIRMATION_LASTS_S = 1.0

_COMMON = frozenset([*AGGREGATES, *(name for name in BUILT_IN if not name.isidentifier())])
_CALLED = re.compile(r'"qname":\{"path":\["system","main",("(?:[^"\\]|\\.)*+")\]')


def _signatures(connection: CountedConnection, name: str) -> Signatures:
    try:
        connection.bind(f"SELECT system.main.{quote_name(name)}(massively_duck_no_such_parameter := 1)")
    except (duckdb.BinderException, duckdb.CatalogException) as error:
        return frozenset(line for line in str(error).splitlines() if line.startswith("\t"))
    return frozenset()


@cache
def _built_in_signatures(name: str) -> Signatures:
    with closing(CountedConnection(untouched_database().cursor(), StatementCounter(), FrozenFrames())) as connection:
        return _signatures(connection, name)


def called_in(plan_json: str) -> set[str]:
    """The catalog's functions that a plan calls, and those by whose names it would be rendered."""
    names = (json.loads(name).lower() for name in set(_CALLED.findall(plan_json)))
    return {spelling for name in names for spelling in spellings_of(name)} - {"seq_scan"}


def overloaded(seen: Mapping[str, Signatures]) -> dict[str, Signatures]:
    """Those of the built-in names that have signatures other than DuckDB's own."""
    return {name: found for name, found in seen.items() if name in BUILT_IN and found != _built_in_signatures(name)}


class Overloads:
    """The signatures that a connection and its cursors last saw."""

    def __init__(self) -> None:
        self.were_created = False  # Through this library, which is the only way into a private database.
        self._known: tuple[Hashable, dict[str, Signatures]] = None, {}
        self._confirmed: dict[str, float] = {}
        self._confirmed_alone: dict[str, tuple[int | None, Signatures]] = {}  # With the solitude at that time.

    def look_up(self, connection: CountedConnection, names: set[str], state: Hashable | None) -> dict[str, Signatures]:
        """DuckDB is asked again once `state` has changed, and always if it is None."""
        known_state, known = self._known
        if state is None or state != known_state or len(known) > MOST_NAMES:
            known, self._confirmed_alone = {}, {}
            if state is not None:
                self._known = state, known
        for name in names.difference(known):
            known[name] = _signatures(connection, name)
            if name in BUILT_IN:
                self._confirmed.setdefault(name, monotonic())
        return {name: known[name] for name in names}

    def confirm(
        self, connection: CountedConnection, seen: Mapping[str, Signatures], solitude: Callable[[], int | None]
    ) -> bool:
        """Whether the signatures are still as seen. A foreign `create_function` leaves no trace but its connection."""
        now = monotonic()
        due = [
            name
            for name in seen
            if name not in _COMMON or now - self._confirmed.setdefault(name, now) >= CONFIRMATION_LASTS_S
        ]
        alone = solitude() if due else None
        for name in due:
            if alone is None or self._confirmed_alone.get(name) != (alone, seen[name]):
                if _signatures(connection, name) != seen[name]:
                    self._known = None, {}
                    return False
                self._confirmed_alone[name] = alone, seen[name]
            if name in _COMMON:
                self._confirmed[name] = now
        return True
