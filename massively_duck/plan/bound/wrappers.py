"""Recognises the projections and aggregates that DuckDB wraps around an uncorrelated subquery."""

from __future__ import annotations

from massively_duck.plan.bound.document import Json

_TOO_MANY_ROWS = "More than one row returned by a subquery"


def scalar_subquery(entry: Json) -> tuple[Json, int] | None:
    """For `CASE WHEN count(*) > 1 THEN error(…) ELSE first(value) END`: the subquery, and the value's position."""
    if not _projects_one(entry, "CASE_EXPR", ["first", "count_star"]):
        return None
    raised = entry["expressions"][0]["case_checks"][0]["then_expr"]
    if _name(raised) != "error" or not str(_value(raised["children"][0])).startswith(_TOO_MANY_ROWS):
        return None
    aggregate = entry["children"][0]
    return aggregate["children"][0], aggregate["expressions"][0]["children"][0]["index"]


def exists_subquery(entry: Json) -> Json | None:
    """For `count(*) = 1` over `LIMIT 1`: the subquery."""
    if not _projects_one(entry, "COMPARE_EQUAL", ["count_star"]):
        return None
    count, one = entry["expressions"][0]["children"]
    limit = entry["children"][0]["children"][0]
    if count["type"] != "BOUND_REF" or _value(one) != 1 or limit["type"] != "LOGICAL_LIMIT":
        return None
    is_first_row = limit["limit_val"]["constant_integer"] == 1 and limit["offset_val"]["type"] == "UNSET"
    return limit["children"][0] if is_first_row else None


def _projects_one(entry: Json, expression_type: str, aggregates: list[str]) -> bool:
    """Whether this is one expression of that type over just these aggregates, ungrouped and unfiltered."""
    if entry["type"] != "LOGICAL_PROJECTION" or [each["type"] for each in entry["expressions"]] != [expression_type]:
        return False
    source = entry["children"][0]
    if source["type"] != "LOGICAL_AGGREGATE_AND_GROUP_BY" or source["groups"] or source["grouping_sets"]:
        return False
    return [None if each["filter"] else _name(each) for each in source["expressions"]] == aggregates


def _name(entry: Json) -> str | None:
    return entry["qname"]["path"][-1] if "qname" in entry else None


def _value(entry: Json) -> object:
    return entry["value"].get("value") if entry["type"] == "VALUE_CONSTANT" else None
