"""Lets a query over files or frames be planned, although DuckDB cannot serialise a scan of either.

Each such scan, also inside a view, is replaced in the text by a subquery of NULLs with the same columns. The caller's
connection binds that text, with nothing added to its catalog, and each subquery in the plan is turned back into a scan.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from massively_duck import native
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName, quote_name
from massively_duck.session.binding import providers, readers
from massively_duck.session.binding.syntax import Json, mentions, references
from massively_duck.session.cache.assumptions import FrameScan
from massively_duck.session.callers import callers_variable
from massively_duck.session.catalog.names import Entry, Names
from massively_duck.session.session import Session
from massively_duck.session.text.embedded import with_summarized_queries
from massively_duck.sources.frozen import NamedFrame
from massively_duck.sources.providers.files import Files, ReaderCall
from massively_duck.sources.providers.frame import is_frame
from massively_duck.sources.providers.provider import TableProvider
from massively_duck.sources.source import TEMPORARY, Version

# A placeholder selects from range(MARK + its position): more rows than any real query could ask for.
MARK = 0x6D64 << 48
MOST_VIEW_DEPTH = 32

_FRAME_VIEW = re.compile(r"SELECT \* FROM (?:pandas_scan|python_arrow_scan)\(\) AS \w+")

_FoundFrame = tuple[FrameScan, Sequence[Any]]  # With DuckDB's types of its columns.


def operators(plan: Json) -> list[Json]:
    found = list(plan["plans"])
    for operator in found:
        found += operator.get("children", ())
    return found


class Placeholders:
    """The placeholder tables of one text. `handles` gives the true names of the frames that a relation captured."""

    def __init__(self, session: Session, names: Names, handles: Mapping[str, str] | None = None) -> None:
        self.providers: list[TableProvider] = []
        self.file_versions: dict[Files, Version] = {}
        # Each path and view over files, in lower case, and what it stood for.
        self.file_scans: dict[str, Hashable] = {}
        self.renames_columns = False  # A file's name then refuses the duplicates that a subquery renames.
        self.held: list[object] = []
        self.inlined: list[str] = []  # The queries of views and relations, as they were written.
        self.frames: list[FrameScan] = []
        self.reads_relation = False
        self._handles = handles or {}
        self._captures: dict[int, list[object]] = {}
        self._session = session
        self._names = names
        self._virtual_columns: set[str] = set()
        self._texts: list[str] = []  # Of the query and its views, without the scans that were replaced.

    def replace(self, sql: str, outer_ctes: frozenset[str] = frozenset(), depth: int = 0, view: bool = False) -> str:
        if depth > MOST_VIEW_DEPTH:
            raise NotAccelerated("too_deep", f"Views are nested more than {MOST_VIEW_DEPTH} deep.")
        sql = with_summarized_queries(sql)
        found, ctes = references(self._session, sql)
        data = rest = sql.encode()
        for node in found:
            start, length = node["query_location"], node["query_location_length"]
            if node["sample"] or node.get("at_clause") or not length:
                continue
            if node["type"] == "TABLE_FUNCTION":
                call = readers.of_table_function(node, data)
                alias, item = node["function"]["function_name"], call and self._files(call)
            elif len(path := node["qualified_name"]["path"]) > 1 or path[0].lower() not in ctes:
                alias, item = self._named(path, ctes | outer_ctes, depth, view)
            else:
                continue
            if item is not None:
                columns = ", ".join(map(quote_name, node["column_name_alias"]))
                self.renames_columns |= bool(columns) and not view
                item = f" {item} AS {quote_name(node['alias'] or alias)}{f'({columns})' if columns else ''} "
                data = data[:start] + item.encode() + data[start + length :]
                rest = rest[:start] + b" " + rest[start + length :]
        self._texts.append(rest.decode())
        return data.decode()

    def finds_again(self, scan: FrameScan) -> bool:
        """Whether its name still stands for the same frame, with the same columns."""
        with suppress(NotAccelerated):
            found = self._registered_frame(Entry(*scan.view)) if scan.view else self._named_frame(scan.name)
            return found is not None and found[0] == scan
        return False

    def reject_virtual_columns(self, plan_json: str) -> None:
        """A placeholder has none, so such a name would bind to an alias or an outer query's column instead."""
        if not self._virtual_columns:
            return
        plan, written = plan_json.lower(), "\n".join(self._texts).lower()
        for name in sorted(self._virtual_columns):
            text, words = written, [name]
            if f'"{name}"' in plan:
                macros = self._names.macros.definitions(self._session.connection)
                text += "".join(f"\n{definition.lower()}" for _, definition in macros)
                words.append("natural")
            if any(mentions(text, word) for word in words):
                raise NotAccelerated("source", f"The query may read {name}, a virtual column of a file's reader.")

    def restore(self, plan: Json) -> None:
        """Turns each placeholder of the bound plan into a scan of its provider."""
        for operator in operators(plan):
            scan = operator["children"][0] if operator["type"] == "LOGICAL_PROJECTION" else {}
            mark = scan["parameters"][0].get("value") if scan.get("names") == ["range"] and scan["parameters"] else None
            if type(mark) is not int or not 0 <= mark - MARK < len(self.providers):
                continue
            provider, expressions = self.providers[mark - MARK], operator.pop("expressions")
            if len(expressions) != len(provider.columns):
                raise NotAccelerated("source", f"The scan of {provider.label} could not be planned.")
            operator.update(
                scan,
                table_index=operator["table_index"],
                qname={"path": ["seq_scan"]},
                names=list(provider.columns),
                returned_types=[item.get("return_type") or item["value"]["type"] for item in expressions],
                column_indexes=[{**scan["column_indexes"][0], "index": index} for index in range(len(expressions))],
                **{key: [] for key in ("parameters", "arguments", "input_table_types", "input_table_names")},
            )
            rename_scan(operator, provider.name)

    def _named(self, path: list[str], ctes: frozenset[str], depth: int, view: bool) -> tuple[str, str | None]:
        name, session = path[-1], self._session
        if view:
            # A view's names are resolved from its own schema, so inlining is safe only where a name has one meaning.
            candidates = self._names.candidates(path)
            if len(candidates) > 1:
                raise NotAccelerated("source", f"A view over files also reads {name}, which is in several schemas.")
            entry = candidates[0] if candidates else None
        elif session.connection.kind_of(path) != "none":
            entry = self._names.resolve(path)
            if entry is None:
                return name, None
        else:
            entry = None
        if entry is not None:
            item = self._view(entry, ctes, depth) if entry.sql else None
            return name, item or (".".join(map(quote_name, entry[:3])) if depth else None)

        if call := readers.of_file_name(".".join(path)):
            return readers.alias_of(call.patterns[0]), self._files(call)
        if len(path) > 1:
            return name, None
        if (found := self._named_frame(name)) is not None:
            return name, self._frame_placeholder(*found)
        value = callers_variable(name)
        if (query := native.relation_sql(value, session.connection.raw)) is not None:
            self.reads_relation = True
            replaced = self.replace(query, ctes, depth + 1)
            self._inline(name, query, is_displaced=bool(ctes))
            return name, f"(\n{replaced}\n)"
        if value is not None:
            raise _unknown_frame(name)
        return name, None

    def _named_frame(self, name: str) -> _FoundFrame | None:
        """The frame that a relation has captured, or a variable holds, under this name."""
        session, captured = self._session, self._handles.get(name, name)
        if captured.startswith("__duckdb_source") and (named := session.frames.get(captured)):
            return self._frame(named.frame(), name, "frame", quote_name(captured), named)
        value = callers_variable(name)
        if not is_frame(value):
            return None
        self.held.append(handle := session.connection.hold(value))
        return self._frame(value, name, name, quote_name(handle.name))

    def _registered_frame(self, view: Entry) -> _FoundFrame:
        named = self._session.frames.get(view.name.lower())
        frame = named.frame() if named and named.view_sql in (None, view.sql) else None
        return self._frame(frame, view.name, view.name, ".".join(map(quote_name, view[:3])), named, view)

    def _view(self, view: Entry, ctes: frozenset[str], depth: int) -> str | None:
        query, columns = view.definition()
        if view.catalog == TEMPORARY and _FRAME_VIEW.fullmatch(query):
            return self._frame_placeholder(*self._registered_frame(view))
        before = len(self.providers)
        try:
            replaced = self.replace(query, ctes, depth + 1, view=True)
        except NotAccelerated:
            del self.providers[before:]
            if any(node["type"] == "TABLE_FUNCTION" for node in references(self._session, query)[0]):
                raise
            return None
        if len(self.providers) == before:
            return None
        versions = tuple(self.file_versions[each] for each in self.providers[before:] if isinstance(each, Files))
        self.file_scans[view.name.lower()] = view, versions
        self._inline(view.name, query, is_displaced=bool(ctes) or not self._names.is_at_home(view))
        return f"(SELECT * FROM (\n{replaced}\n) AS v{columns})" if columns else f"(\n{replaced}\n)"

    def _inline(self, name: str, query: str, is_displaced: bool) -> None:
        """Follows `replace`, which qualifies tables. Other names may be captured by outer CTEs or another schema."""
        self.inlined.append(query)
        if not is_displaced:
            return
        rest, names = self._texts[-1].lower(), self._names
        hidden = [cte for cte in references(self._session, query)[1] if names.candidates([cte])]
        if "(" in rest:
            hidden += [word for word in ("query", "query_table", *names.user_defined) if mentions(rest, word)]
        if hidden:
            raise NotAccelerated("source", f"{name} uses {hidden[0]}, which may mean something else where it is read.")

    def _files(self, call: ReaderCall) -> str:
        if not self._names.is_built_in(call.reader):
            raise NotAccelerated("source", f"A macro has taken the name of the reader {call.reader}.")
        files = providers.files(self._session, self._shortest(call))
        self.file_versions.setdefault(files, files.poll())
        self.file_scans[call.patterns[0].lower()] = files.name, self.file_versions[files]
        self._virtual_columns |= readers.VIRTUAL_COLUMNS[call.format].difference(map(str.lower, files.columns))
        return self._placeholder(files, files.duckdb_types)

    def _shortest(self, call: ReaderCall) -> ReaderCall:
        """So that a call with no options shares the columns of the bare path, unless that means something else."""
        bare = readers.as_file_name(call)
        if bare is None or bare == call or self._session.connection.kind_of(bare.patterns) != "none":
            return call
        return bare if self._names.is_built_in(bare.reader) else call

    def _frame(
        self,
        frame: Any,
        name: str,
        label: str,
        from_item: str,
        named: NamedFrame | None = None,
        view: Entry | None = None,
    ) -> _FoundFrame:
        if frame is None:
            raise _unknown_frame(label)
        provider, schema = providers.frame(self._session, frame, label, from_item, named, self._captures)
        return FrameScan(name, view, provider, schema.spelt), schema.types

    def _frame_placeholder(self, scan: FrameScan, types: Sequence[Any]) -> str:
        self.frames.append(scan)
        return self._placeholder(scan.provider, types)

    def _placeholder(self, provider: TableProvider, types: Sequence[Any]) -> str:
        nulls = ", ".join(
            f"NULL::{native.type_sql(kind)} AS {quote_name(name)}"
            if str(kind) != '"NULL"'
            else f"NULL AS {quote_name(name)}"
            for name, kind in zip(provider.columns, types, strict=True)
        )
        self.providers.append(provider)
        return f"(SELECT {nulls} FROM system.main.range({MARK + len(self.providers) - 1}))"


def _unknown_frame(label: str) -> NotAccelerated:
    return NotAccelerated("source", f"{label} is a stream, a lazy frame or a frame unknown to this connection.")


def rename_scan(scan: Json, name: TableName) -> None:
    path = [name.catalog, name.schema, name.table]
    named = {"catalog": name.catalog, "schema": name.schema, "table": name.table, "qualified_name": {"path": path}}
    scan["function_data"] = {"is_index_scan": False, "is_create_index": False, **scan.get("function_data", {}), **named}
