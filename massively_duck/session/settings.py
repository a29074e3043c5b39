"""The caller's settings, and DuckDB's evaluation of expressions under them on a cursor of ours."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import duckdb

from massively_duck.machine import HostLimits
from massively_duck.plan.evaluator import Settings
from massively_duck.plan.names import quote_text
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.freshness.database import Freshness
from massively_duck.sources.freshness.tracker import Tracker

if TYPE_CHECKING:
    import pyarrow as pa

# Those that change what a file is read as.
OF_READERS = ("TimeZone", "Calendar", "binary_as_string", "home_directory", "file_search_path")

OF_EXPRESSIONS = (
    "TimeZone",
    "Calendar",
    "default_collation",
    "default_null_order",
    "default_order",
    "disable_timestamptz_casts",
    "error_on_division_by_zero",
    "ieee_floating_point_ops",
    "integer_division",
    "old_implicit_casting",
    "regex_match_operator_semantics",
    "scalar_subquery_error_on_multiple_rows",
)
OF_ANSWERS = tuple(dict.fromkeys((*OF_EXPRESSIONS, *OF_READERS, "search_path")))
_OF_ARROW = ("arrow_large_buffer_size", "arrow_lossless_conversion", "arrow_output_list_view", "arrow_output_version")
_OTHERS = ("preserve_insertion_order", "enable_external_access", "python_scan_all_frames", "threads", "memory_limit")
_NAMES = (*OF_ANSWERS, *_OF_ARROW, *_OTHERS)

_VALUES = ", ".join(f"system.main.current_setting('{name}')::VARCHAR" for name in _NAMES)
SETTINGS_LIST = f"system.main.list_value({_VALUES})"

Values = Mapping[str, str]


def as_values(listed: list[str | None]) -> Values:
    return {name: value or "" for name, value in zip(_NAMES, listed, strict=True)}


def read_settings(connection: CountedConnection) -> Values:
    return as_values(connection.rows(f"SELECT {SETTINGS_LIST}")[0][0])


def set_statements(wanted: Values, present: Values, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"SET SESSION {name} = {quote_text(wanted[name])}" for name in names if wanted[name] != present[name])


@dataclass(frozen=True, slots=True)
class Environment:
    """One connection's settings at one time, beside those that a new cursor would have."""

    values: Values
    defaults: Values
    settings: Settings
    set_up: tuple[str, ...]

    @classmethod
    def of(cls, values: Values, defaults: Values) -> Environment:
        settings = Settings(
            error_on_division_by_zero=values["error_on_division_by_zero"] == "true",
            ieee_floating_point_ops=values["ieee_floating_point_ops"] == "true",
            threads=int(values["threads"]),
            fingerprint="\0".join(values.values()),
            of_expressions=tuple((name, values[name]) for name in OF_EXPRESSIONS),
        )
        ordered = {**values, "preserve_insertion_order": "true"}
        set_up = set_statements(ordered, defaults, (*OF_EXPRESSIONS, "preserve_insertion_order"))
        return cls(values, defaults, settings, set_up)


class CursorEvaluator:
    """The `Evaluator` of planning and execution. It never uses the caller's connection, so any thread may call it."""

    def __init__(self, freshness: Freshness, environment: Environment, interrupted: threading.Event) -> None:
        self.environment = environment
        self.settings = environment.settings
        self._freshness = freshness
        self._interrupted = interrupted

    def evaluate(self, select_list: str, domain: pa.Table | None = None) -> pa.Table:
        with closing(self._freshness.open_cursor()) as connection:
            for statement in self.environment.set_up:
                connection.rows(statement)
            return connection.evaluate(select_list, domain)

    def check_interrupt(self) -> None:
        if self._interrupted.is_set():
            raise duckdb.InterruptException("INTERRUPT Error: Interrupted!")


class DefaultSettings:
    """The settings that a new cursor of one database has."""

    def __init__(self, freshness: Freshness, host: HostLimits) -> None:
        self._freshness, self._host = freshness, host
        self._known: tuple[Hashable, Values] | None = None

    def values(self) -> Values:
        """Reads them again if they may have changed, and then makes the host's limits follow them."""
        version, known = self._freshness.settings_version, self._known
        if known is None or known[0] != version:
            with closing(self._freshness.open_cursor()) as connection:
                known = self._known = version, read_settings(connection)
            self._host.follow(known[1]["memory_limit"], known[1]["threads"])
        return known[1]


class SessionSettings:
    """The settings of one user's connection."""

    def __init__(self, tracker: Tracker, defaults: DefaultSettings, interrupted: threading.Event) -> None:
        # A cursor with no setting, variable or temporary object of its own binds as every other such cursor does.
        self.is_plain_cursor = not tracker.is_shared
        self._freshness, self._connection = tracker.freshness, tracker.connection
        self._defaults, self._interrupted = defaults, interrupted
        self._known: tuple[Hashable, CursorEvaluator] | None = None

    def evaluator(self) -> CursorEvaluator:
        """Evaluates under these settings, which are read again if they may have changed."""
        version, known = self._freshness.settings_version, self._known
        if known is None or known[0] != version:
            defaults = self._defaults.values()
            values = defaults if self.is_plain_cursor else read_settings(self._connection)
            evaluator = CursorEvaluator(self._freshness, Environment.of(values, defaults), self._interrupted)
            known = self._known = version, evaluator
        return known[1]

    def last_values(self) -> Values | None:
        """As they were last read. It runs no statement."""
        return self._known[1].environment.values if self._known else None
