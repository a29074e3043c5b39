"""What a statement may do, judged from its first words in a few microseconds.

This never decides an answer. It errs only on the safe side: whatever it does not recognise may write anything,
and a query that it takes for no aggregate is answered by DuckDB.
"""

from __future__ import annotations

import re
from functools import lru_cache

import duckdb

from massively_duck.plan import aggregates as aggregate_names
from massively_duck.plan.names import folded, with_plain_spaces
from massively_duck.session.text.patterns import GAP, MOST_CACHED_CHARACTERS, NAME, compiled, unquoted, with_zeros
from massively_duck.session.text.prepared import preparations_of
from massively_duck.sources.freshness.effect import ANYTHING, SCHEMA, StatementEffect, StatementKind, Write

UNKNOWN = StatementEffect("other", (ANYTHING,), statements=0, exposes=True, changes_macros=True)

# The last part of a qualified name, followed by something that cannot continue it. An optional keyword that a rule
# has missed, as before a comment, is no name.
_TARGET = rf"(?!(?:only|table|if)\b)(?:{NAME}\s*+\.\s*+)*+({NAME})(?={GAP}(?:\(|$)|(?!\w){GAP}\w)"
_FIRST_WORD = re.compile(rf"(?:{GAP}\()*+{GAP}(\w*+)", re.DOTALL | re.ASCII)
_END = "; \t\r\n"
_TERMINATOR = rf"(?:;{GAP})++"
_CREATE = r"create\s+(?:or\s+replace\s+)?+(?:temp\s+|temporary\s+)?+"
_IF = r"(?:if\s+(?:not\s+)?exists\s+)?+"
_HARMLESS_PRAGMA = (
    r"(?:version|platform|table_info|show\w*|database_\w+|storage_info|metadata_info|functions|collations|user_agent)"
)

_QUERY_WORDS = {
    "select",
    "from",
    "with",
    "values",
    "table",
    "summarize",
    "pivot",
    "unpivot",
    "pivot_wider",
    "pivot_longer",
}

# First word, the pattern from there on, and what it does; a target's name fills the writes. The first match counts.
_RULES: tuple[tuple[str, str, StatementKind, tuple[str, ...]], ...] = (
    ("insert", rf"insert\s+(?:or\s+ignore\s+)?into\s+{_TARGET}(?!.*\bconflict\b)", "other", ("append",)),
    ("insert", rf"insert\s+(?:or\s+\w+\s+)?into\s+{_TARGET}", "other", ("rewrite",)),
    ("update", rf"update\s+{_TARGET}", "other", ("rewrite",)),
    ("delete", rf"delete\s+from\s+{_TARGET}", "other", ("rewrite",)),
    ("truncate", rf"truncate\s+(?:table\s+)?+{_TARGET}", "other", ("rewrite",)),
    ("merge", rf"merge\s+into\s+{_TARGET}", "other", ("rewrite",)),
    ("copy", r"copy\s*\(", "other", ()),
    ("copy", rf"copy\s+(?!from\b){_TARGET}\s*(?:\([\w\s,]*\)\s*)?to\b", "other", ()),
    ("copy", rf"copy\s+(?!from\b){_TARGET}", "other", ("append",)),
    ("create", rf"{_CREATE}table\s+{_IF}{_TARGET}", "other", ("rewrite", "schema")),
    ("create", rf"{_CREATE}(?:view|macro|function|sequence|(?:unique\s+)?index|secret)\b", "other", ("schema",)),
    ("create", r"create\s+(?:temp\s+)?(?:schema|type)\b", "other", ("schema",)),
    ("alter", rf"alter\s+table\s+{_IF}{_TARGET}", "other", ("rewrite", "schema")),
    ("alter", r"alter\s+(?:view|sequence)\b", "other", ("schema",)),
    ("drop", rf"drop\s+table\s+{_IF}{_TARGET}{GAP}$", "other", ("rewrite", "schema")),
    ("drop", r"drop\s+(?:view|macro|function|sequence|index|secret|trigger)\b(?!.*\bcascade\b)", "other", ("schema",)),
    ("set reset use comment", "", "other", ("schema",)),
    ("attach detach", "", "checkpoint", ("schema",)),
    ("checkpoint force vacuum", "", "checkpoint", ()),
    ("describe desc show analyze prepare deallocate install export", "", "other", ()),
    ("explain", r"explain\b(?!.*\banaly[sz]e\b)", "other", ()),
    ("explain", r"explain\s+analy[sz]e\s+(?:select|from|with)\b", "other", ()),
    ("pragma", rf"pragma\s+{_HARMLESS_PRAGMA}\b", "other", ()),
    ("pragma", r"pragma\s+(?:\w+\s*=|(?:enable|disable)_\w+\s*$)", "other", ("schema",)),
    ("call", r"call\s+(?:pragma|duckdb)_\w+\s*\(", "other", ()),
    ("begin start", "", "begin", ()),
    ("commit end", r"\w+(?:\s+transaction|\s+work)?\s*$", "commit", ()),
    ("rollback abort", r"\w+(?:\s+transaction|\s+work)?\s*$", "rollback", ()),
    ("insert update delete truncate merge copy create alter drop explain execute", "", "other", ("anything",)),
)
_WHOLESALE = {"schema": SCHEMA, "anything": ANYTHING}

# These give rows as a query does.
_QUERY_LIKE_WORDS = frozenset(("describe", "desc", "show", "explain", "call", "execute", *_QUERY_WORDS))
_DEFINITION = rf"{_CREATE}(?:recursive\s+)?+(?:view|macro|function|trigger)\b|prepare\b"

_WRITING_WORDS = ("insert", "update", "delete", "merge", "truncate", "copy")
# Table functions that write, or serve the database to others, from inside a SELECT.
_HIDDEN_WRITERS = re.compile(r"json_execute_serialized_sql|d(?:b|sd)gen\b|start_ui|_serve\b")
_CALL = re.compile(r"\b(\w++)\"?\s*+\(")
# DuckDB's aggregates that no plan holds, its macros over aggregates, and ranks.
_OTHER_AGGREGATES = """
    bitstring_agg combine_aggr decimal_average histogram_exact lttb reservoir_quantile sum_no_overflow
    variant_group_object geomean geometric_mean histogram_values json_group_array json_group_object
    json_group_structure variant_group_array wavg weighted_avg row_number rank dense_rank
"""
_AGGREGATES = frozenset({*aggregate_names.KNOWN, *aggregate_names.ALIASES, *_OTHER_AGGREGATES.split()})
_FUNCTIONS = re.compile(r"\bmd_(?:query|sum|avg|min|max|count|group_by|pin|unpin|explain|decisions|resident)\"?\s*\(")
_REDUCES = re.compile(r"distinct|pivot|summarize|intersect|\b(?:over|except)\b|\bunion\b(?!\s+all)")
# Its values do nothing, so a loop of such inserts is judged once, by the words before them.
_INSERT_OF_LITERALS = re.compile(
    r"(\s*+insert\s++into\s++[\w.]++\s*+(?:\([\w\s,]*+\)\s*+)?+values)(?:[\s\d(),.?]++|'[^']*+'|[-$]\d|null)++",
    re.IGNORECASE | re.ASCII,
)


def effect_of(sql: str) -> StatementEffect:
    return _cached_effect(sql) if len(sql) <= MOST_CACHED_CHARACTERS else _effect(sql)


def shows_aggregate(sql: str) -> bool:
    """For any piece of SQL, such as a macro's definition."""
    return _may_aggregate(folded(sql))


def without_terminator(sql: str) -> str:
    """The text without the semicolon that ends its only statement, and the comments after that."""
    sql = sql.rstrip(_END)
    if ";" in sql and ("--" in sql or "/*" in sql):
        data = sql.encode(errors="replace")
        ends = (offset for offset, _ in duckdb.tokenize(data.decode()) if data[offset : offset + 1] == b";")
        end = len(data[: next(ends, None)].decode())
        if compiled(_TERMINATOR).fullmatch(sql, end):
            return sql[:end]
    return sql


def _effect(written: str) -> StatementEffect:
    if listed := _INSERT_OF_LITERALS.fullmatch(written):
        return _cached_effect(listed[1])
    # A preparation holds its text as it was written.
    if (zeroed := with_zeros(written)) != written and not (effect := effect_of(zeroed)).preparations:
        return effect
    written = without_terminator(written)
    sql = with_plain_spaces(written)
    text = folded(sql).rstrip(_END)
    calls_functions = "md_" in text and _FUNCTIONS.search(text) is not None
    if ";" in text and ";" in _syntax(sql.rstrip(_END)):
        return StatementEffect("script", calls_functions=calls_functions)
    first = _FIRST_WORD.match(text)
    assert first is not None
    word, start = first[1], first.start(1)
    if start == len(text):  # Only spaces and comments, as after the last semicolon of a script that was split.
        return StatementEffect("other", statements=0)
    effect = _changes(sql, text, word, start, calls_functions)
    if effect.kind == "query":
        return effect
    is_definition = word in ("create", "prepare") and compiled(_DEFINITION).match(text, start) is not None
    embeds = effect.embeds_query and not is_definition
    aggregates = not is_definition and (embeds or "select" in text) and _may_aggregate(text)
    may_prepare = word in ("prepare", "deallocate") or effect.exposes or (word == "explain" and bool(effect.writes))
    lists = word == "pragma" and not effect.writes
    return effect._replace(
        may_aggregate=embeds and aggregates,
        embeds_query=embeds,
        is_query_like=aggregates or lists or word in _QUERY_LIKE_WORDS,
        executes=word == "execute",
        preparations=preparations_of(written) if may_prepare else (),
    )


def _changes(sql: str, text: str, word: str, start: int, calls_functions: bool) -> StatementEffect:
    """Of one statement, whose folded `text` has its first word at `start`."""
    if ("gen" in text or "_ser" in text or "_ui" in text) and _HIDDEN_WRITERS.search(text):
        return UNKNOWN
    if "with" in text and word not in ("prepare", "describe") and _nests_a_write(text, sql):
        return StatementEffect("other", (ANYTHING,), False, calls_functions, makes_trigger="trigger" in text)

    if word in _QUERY_WORDS:
        if "checkpoint" in text and not {"checkpoint", "force_checkpoint"}.isdisjoint(_CALL.findall(text)):
            return StatementEffect("checkpoint")
        return StatementEffect("query", (), _may_aggregate(text), calls_functions)
    for pattern, kind, changes in _rules_for(word):
        if match := pattern.match(text, start):
            target = unquoted(match[1]) if pattern.groups else ""
            writes = tuple(_WHOLESALE.get(change) or Write(change, target) for change in changes)  # type: ignore[arg-type]
            embeds = "from" in text and (word in ("create", "insert") or (word == "copy" and not writes))
            trigger = ANYTHING in writes and "trigger" in text
            macros = word == "attach" or (not target and bool(writes) and ("macro" in text or "function" in text))
            macros = macros or (word == "copy" and not target and bool(writes))
            return StatementEffect(
                kind, writes, False, calls_functions, makes_trigger=trigger, changes_macros=macros, embeds_query=embeds
            )
    return UNKNOWN._replace(calls_functions=calls_functions, makes_trigger="trigger" in text)


_cached_effect = lru_cache(maxsize=1024)(_effect)


@lru_cache(maxsize=64)
def _rules_for(word: str) -> list[tuple[re.Pattern[str], StatementKind, tuple[str, ...]]]:
    """Compiled at first use, to keep the import quick."""
    rules = (rule for rule in _RULES if word in rule[0].split())
    return [(re.compile(pattern, re.DOTALL | re.ASCII), kind, changes) for _, pattern, kind, changes in rules]


def _may_aggregate(text: str) -> bool:
    if "(" in text and not _AGGREGATES.isdisjoint(_CALL.findall(text)):
        return True
    if "by" in text and ("group" in text or ("order" in text and ("limit" in text or "fetch" in text))):
        return True
    return _REDUCES.search(text) is not None


def _nests_a_write(text: str, sql: str) -> bool:
    """Whether a writing keyword follows a WITH, as in a CTE that deletes."""
    if not any(word in text for word in _WRITING_WORDS):
        return False
    tokens = _syntax(sql)
    return "with" in tokens and not set(_WRITING_WORDS).isdisjoint(tokens[tokens.index("with") :])


_TOKEN = re.compile(rb"\w+|.", re.DOTALL)


def _syntax(sql: str) -> list[str]:
    """The statement's unquoted words and its punctuation, in lower case, by DuckDB's tokenizer."""
    data = sql.encode(errors="replace")
    ignored = (duckdb.token_type.string_const, duckdb.token_type.comment)
    found = (_TOKEN.match(data, offset) for offset, kind in duckdb.tokenize(data.decode()) if kind not in ignored)
    return [match[0].decode(errors="replace").lower() for match in found if match]
