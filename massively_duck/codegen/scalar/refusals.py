"""Why kernels cannot compute a call, in the words of the query."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.codegen.scalar.strings import SPLITS
from massively_duck.codegen.scalar.value_tables import MAX_COMBINATIONS, MAX_ENTRIES
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Call, Const, opaque_function, refs

# What a query says for the functions that DuckDB's binder turns it into.
_CLAUSES = {
    **dict.fromkeys(("~~", "like_escape", "not_like_escape"), "LIKE"),
    **dict.fromkeys(("~~*", "ilike_escape", "not_ilike_escape"), "ILIKE"),
    **dict.fromkeys(("struct_extract", "struct_extract_at"), "A struct's field"),
    **{name: name.upper() for name in ("in", "case", "try")},
    "~~~": "GLOB",
    "!__postfix": "The operator !",
    "regexp_full_match": "SIMILAR TO, ~ or regexp_full_match()",
    "timezone": "AT TIME ZONE",
    "array_extract": "A subscript",
    "array_slice": "A slice",
    "list_value": "A list",
    "struct_pack": "A struct",
    "json_extract": "-> or json_extract()",
    "prefix": "starts_with()",
    "suffix": "ends_with()",
    "normalized_interval": "Comparing intervals",
}
_REWRITES = {
    **dict.fromkeys(("LIKE", "ILIKE"), "Use a constant pattern."),
    **dict.fromkeys(("GLOB", "regexp_matches()", _CLAUSES["regexp_full_match"]), "LIKE and ILIKE have no such limit."),
    **dict.fromkeys(("substring()", "left()", "right()", "round()"), "Make its other arguments constants."),
    "AT TIME ZONE": "Use a constant zone.",
    "concat_ws()": "|| and concat() have no such limit.",
    "regexp_replace()": "replace() has no such limit.",
    "regexp_extract()": "split_part() has no such limit.",
    "date_sub()": "date_diff() has no such limit.",
    "IN": "List only constants, or join to the values.",
}
_USUAL_REWRITE = "Store its result in a column, or apply it after grouping."


def spoken(call: Call) -> str:
    name = opaque_function(call.name) or call.name
    if name in ("cast", "try_cast"):
        return f"The cast from {call.args[0].type.name} to {call.type.name}"
    if name == "array_extract" and isinstance(call.args[0], Call) and call.args[0].name in SPLITS:
        return "split_part()"
    return _CLAUSES.get(name) or (f"{name}()" if name[0].isalpha() else f"The operator {name}")


def refusal(call: Call, columns: Sequence[str]) -> NotAccelerated:
    """`columns` are the tables' that it is computed from, as far as they are known."""
    what = spoken(call)
    subject = f"{what} over {', '.join(columns)}" if columns else what
    types = [ref.type for ref in sorted(refs(call), key=lambda ref: ref.id)]
    rewrite = _REWRITES.get(what, _USUAL_REWRITE)
    if opaque_function(call.name):
        limit, rewrite = "is not a deterministic built-in, so kernels cannot compute it", _USUAL_REWRITE
    elif not call.type.can_be_resident:
        limit = f"gives a {call.type.sql}, which kernels do not hold"
    elif call.name in ("~~*", "ilike_escape", "not_ilike_escape") and isinstance(call.args[1], Const):
        limit = "is not accelerated with a letter as its escape, or with a dotted I or a Kelvin sign in its pattern"
        rewrite = "Use lower() and LIKE."
    elif floats := [each.name for each in types if each.is_float]:
        limit = f"has no kernel, and is not tabulated for {floats[0]} values"
    elif len(types) > 1:
        limit = f"is accelerated only where the columns' values make up to {MAX_COMBINATIONS:,} combinations"
    elif types and types[0].name == "VARCHAR":
        limit = "is accelerated only over strings that repeat, with up to about a million different ones"
    else:
        limit = f"is accelerated only over a range of up to {MAX_ENTRIES:,} possible values"
    return NotAccelerated("unsupported_function", f"{subject} {limit}. {rewrite}")
