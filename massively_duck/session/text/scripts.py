"""What a script of several statements may do, taken as a whole."""

from __future__ import annotations

import duckdb

from massively_duck.session.text.classify import UNKNOWN, effect_of
from massively_duck.session.text.prepared import ANY_NAME, preparations_of
from massively_duck.sources.freshness.effect import TRANSACTION_CONTROL, StatementEffect


def effect_of_script(parser: duckdb.DuckDBPyConnection, sql: str, without_last: bool = False) -> StatementEffect:
    """Its kind is "script" if it may begin or end a transaction."""
    try:
        statements = parser.extract_statements(sql)
        effects = [_effect_of_part(statement.query) for statement in (statements[:-1] if without_last else statements)]
    except duckdb.Error:
        effects = [_unknown(sql)]
    controls = any(effect.kind in TRANSACTION_CONTROL or effect.exposes for effect in effects)
    return StatementEffect(
        "script" if controls else "checkpoint" if any(e.kind == "checkpoint" for e in effects) else "other",
        tuple({write for effect in effects for write in effect.writes}),
        calls_functions=any(effect.calls_functions for effect in effects),
        statements=sum(effect.statements for effect in effects),
        exposes=any(effect.exposes for effect in effects),
        makes_trigger=any(effect.makes_trigger for effect in effects),
        changes_macros=any(effect.changes_macros for effect in effects),
        is_query_like=any(effect.kind == "query" or effect.is_query_like for effect in effects),
        preparations=tuple(each for effect in effects for each in effect.preparations),
    )


def _effect_of_part(sql: str) -> StatementEffect:
    effect = effect_of(sql)
    return _unknown(sql) if effect.kind == "script" else effect


def _unknown(sql: str) -> StatementEffect:
    return UNKNOWN._replace(is_query_like=True, preparations=(ANY_NAME,) if preparations_of(sql) else ())
