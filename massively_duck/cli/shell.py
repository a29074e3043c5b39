"""The SQL shell: runs statements and dot commands, from a prompt or a script."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any, NamedTuple

import duckdb

from massively_duck.cli.errors import CommandError
from massively_duck.cli.statements import split_input
from massively_duck.cli.terminal import open_console, print_table
from massively_duck.cli.units import format_duration
from massively_duck.devices.memory import DeviceError
from massively_duck.storage.loading.tasks import once_done

# What DuckDB returns for a statement that has no rows of its own. The shell prints nothing for it.
_STATUS_COLUMNS = (["Count"], ["Success"])
_PLAN_COLUMNS = ["explain_key", "explain_value"]

_INTERRUPT_EVERY_S = 0.02


class Shell:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.finished = False
        self._console = open_console()

    def run_script(self, text: str) -> bool:
        """Stops at the first error, since later statements may depend on the one that failed."""
        for entry in split_input(text).entries:
            if self.finished:
                break
            try:
                self._run_interruptibly(entry)
            except (duckdb.Error, CommandError, DeviceError, ValueError) as error:
                sys.stdout.flush()
                open_console(stderr=True).print(str(error), style="red", soft_wrap=True)
                return False
        return True

    def _run_interruptibly(self, entry: str) -> None:
        """DuckDB does not notice Ctrl-C while it renders a relation, so this thread stays free to interrupt it."""
        with ThreadPoolExecutor(1) as worker:
            running = worker.submit(self._run_command if entry.startswith(".") else self._run_sql, entry)
            try:
                once_done(running).result()
            except KeyboardInterrupt:
                # Repeated, since an interrupt is lost if it falls between two of DuckDB's statements.
                while not wait([running], _INTERRUPT_EVERY_S).done:
                    self.connection.interrupt()
                raise

    def _run_sql(self, sql: str) -> None:
        before = self.connection.last_decision
        started = time.perf_counter()
        relation = self.connection.sql(sql)
        if relation.columns in _STATUS_COLUMNS and not self._is_query(sql):
            return
        is_plan = relation.columns == _PLAN_COLUMNS
        rendered = "\n".join(str(plan) for _, plan in relation.fetchall()) if is_plan else str(relation)
        elapsed = format_duration((time.perf_counter() - started) * 1000)
        print(rendered.rstrip())
        decision = self.connection.last_decision
        if decision is before:
            footer = f"duckdb, {elapsed}"
        elif decision.route == "duckdb":
            footer = f"duckdb, {elapsed}: {decision.detail}"
        else:
            footer = f"{decision.route}{f' on {decision.device}' if decision.device else ''}, {elapsed}"
        self._console.print(footer, style="dim", soft_wrap=True)

    def _is_query(self, sql: str) -> bool:
        return bool(self.connection.extract_statements(sql)[-1].type == duckdb.StatementType.SELECT)

    def _run_command(self, line: str) -> None:
        name, *rest = line.rstrip(";").split(maxsplit=1)
        argument = "".join(rest)
        command = COMMANDS.get(name)
        if command is None:
            raise CommandError(f"There is no command {name}. Type .help for the list.")
        if not argument and command.arguments and not command.arguments.startswith("["):
            raise CommandError(f"Usage: {name} {command.arguments}")
        command.run(self, argument)

    def explain(self, sql: str) -> None:
        print(self.connection.explain(sql))

    def pin(self, argument: str) -> None:
        table, *columns = shlex.split(argument)
        self.connection.pin(table, columns or None)
        self.resident("")

    def unpin(self, argument: str) -> None:
        if not argument:
            self.connection.unpin()
        for table in shlex.split(argument):
            self.connection.unpin(table)

    def resident(self, _: str) -> None:
        print(str(self.connection.resident()).rstrip())

    def decisions(self, _: str) -> None:
        print(str(self.connection.decisions().project("sql, route, reason, elapsed_ms")).rstrip())

    def route(self, name: str) -> None:
        self.connection.configure(route=name)

    def tables(self, _: str) -> None:
        print(str(self.connection.sql("show tables")).rstrip())

    def help(self, _: str) -> None:
        rows = [(f"{name} {command.arguments}", command.purpose) for name, command in COMMANDS.items()]
        print_table(self._console, [("Command", False), ("Does", False)], rows)

    def quit(self, _: str) -> None:
        self.finished = True

    def catalog_words(self) -> Iterator[str]:
        """Names to complete. They are read on a cursor, so an open transaction takes no snapshot for them."""
        with closing(self.connection.cursor()) as cursor:
            cursor.execute("select table_name, column_name from duckdb_columns() where not internal")
            for names in cursor.fetchall():
                yield from names


class Command(NamedTuple):
    run: Callable[[Shell, str], None]
    arguments: str
    purpose: str


COMMANDS = {
    ".explain": Command(Shell.explain, "SQL", "Shows the route that a query would take, and why, without running it."),
    ".pin": Command(Shell.pin, "TABLE [COLUMN ...]", "Loads a table or file now and keeps it resident."),
    ".unpin": Command(Shell.unpin, "[TABLE ...]", "Frees these tables, or all."),
    ".resident": Command(Shell.resident, "", "Lists the resident columns."),
    ".decisions": Command(Shell.decisions, "", "Lists the recent decisions."),
    ".route": Command(Shell.route, "ROUTE", "Sets the route: auto, zonemap, kernel or duckdb."),
    ".tables": Command(Shell.tables, "", "Lists the tables and views."),
    ".help": Command(Shell.help, "", "Shows this list."),
    ".quit": Command(Shell.quit, "", "Leaves, as Ctrl-D does."),
}
