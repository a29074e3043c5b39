"""Aggregate calls, GROUP BY and grouping sets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from massively_duck.plan.aggregates import ALIASES, COUNTS, KNOWN, wanted_count
from massively_duck.plan.bound.document import Json, require_unset
from massively_duck.plan.bound.scalars import ScalarImport, reject_collations
from massively_duck.plan.bound.values import import_type, import_value
from massively_duck.plan.decline import NeedsConstant, NotAccelerated
from massively_duck.plan.expressions import FALSE, AggregateCall, Call, Const, Expr, Ref, parameters
from massively_duck.plan.logic import call
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import ONE_ROW, Aggregate, Node, Project, Union
from massively_duck.plan.passes.split_averages import with_splits
from massively_duck.plan.traverse import extend
from massively_duck.plan.types import BIGINT, DOUBLE, SqlType

_QUANTILES = frozenset({"median", "quantile_cont", "quantile_disc"})
_COLLATING = _QUANTILES | {"mode", "histogram", "entropy"}
_NORMAL_FORMS = frozenset({"normalized_interval", "lower", "strip_accents", "nfc_normalize"})
_INTERPOLATED = frozenset({"DATE", "TIME", "INTERVAL"})
# Only as many arguments as this give one value; more ask for a list of the first n.
_ARGUMENTS = {"min": 1, "max": 1, "arg_min": 2, "arg_max": 2, "arg_min_nulls_last": 2, "arg_max_nulls_last": 2}
# DISTINCT compares the arguments of these by their collation, which the plan does not spell out.
_COLLATING_IF_DISTINCT = frozenset({"list", "string_agg", "approx_count_distinct"})


def spellings(key: Expr) -> list[Expr]:
    """The key, and each value of which it is a normal form."""
    return [key, *spellings(key.args[0])] if isinstance(key, Call) and key.name in _NORMAL_FORMS else [key]


def aggregate_name(entry: Json) -> str:
    name: str = entry["qname"]["path"][-1]
    name = ALIASES.get(name, name)
    if name not in KNOWN:
        raise NotAccelerated("unsupported_aggregate", f"The aggregate {name}() is not supported.")
    require_unset(entry, ("named_arguments",), f"The aggregate {name}()")
    if name in _COLLATING or len(entry["children"]) > _ARGUMENTS.get(name, len(entry["children"])):
        reject_collations(entry["children"], name)
    return "count_star" if name == "count" and not entry["children"] else name


class GroupingImport:
    """One aggregate operator."""

    def __init__(self, entry: Json, columns: Sequence[Ref], scalars: ScalarImport, numbering: Numbering) -> None:
        self._entry, self._columns, self._scalars, self._numbering = entry, columns, scalars, numbering
        self._calls: dict[AggregateCall, Ref] = {}
        self._computed: list[tuple[Ref, Expr]] = []
        self._results = [self._result(aggregate) for aggregate in entry["expressions"]]

    def over(self, source: Node) -> tuple[Node, list[Ref]]:
        """The node, and its columns in DuckDB's order: keys, aggregates, then GROUPING() values."""
        exprs = self._scalars.expressions(self._entry["groups"], self._columns)
        keys = list(zip(self._numbering.like(exprs), exprs, strict=True))
        functions = self._entry["grouping_functions"]
        calls = self._calls if functions else with_splits(self._calls, bool(keys))
        aggregates = tuple(zip(self._calls.values(), calls, strict=True))
        sets = self._entry["grouping_sets"] or [range(len(keys))]
        key_columns = [ref for ref, _ in keys]
        groupings = [self._numbering.column(BIGINT) for _ in functions]
        node: Node
        if not keys and self._entry["children"][0]["type"] == "LOGICAL_EMPTY_RESULT":
            values = ((ref, Const(0 if each.name in COUNTS else None, ref.type)) for ref, each in aggregates)
            node = Project(ONE_ROW, tuple(values))
        elif len(sets) == 1 and len(sets[0]) == len(keys):
            node = extend(Aggregate(source, tuple(keys), aggregates), [(ref, Const(0, BIGINT)) for ref in groupings])
        else:
            shared = self._numbering.share(source)
            branches = [self._grouping_set(Aggregate(shared, tuple(keys), aggregates), chosen) for chosen in sets]
            node = Union(tuple(branches), (*key_columns, *self._calls.values(), *groupings))
        return extend(node, self._computed), [*key_columns, *self._results, *groupings]

    def _grouping_set(self, finest: Aggregate, chosen: Sequence[int]) -> Node:
        grouped, renamed = self._numbering.copy(replace(finest, keys=tuple(finest.keys[i] for i in chosen)))
        values: list[Expr] = [renamed.get(ref) or Const(None, ref.type) for ref in finest.output]
        for arguments in self._entry["grouping_functions"]:
            bits = sum((key not in chosen) << place for place, key in enumerate(reversed(arguments)))
            values.append(Const(bits, BIGINT))
        return self._numbering.project(grouped, values)

    def _column(self, aggregate: AggregateCall) -> Ref:
        if aggregate not in self._calls:
            self._calls[aggregate] = self._numbering.column(aggregate.type)
        return self._calls[aggregate]

    def _result(self, entry: Json) -> Ref:
        name = aggregate_name(entry)
        if entry["state_export"] != "NONE":
            raise NotAccelerated("unsupported_aggregate", f"{name}() with EXPORT_STATE is not supported.")
        aggregate = AggregateCall(
            name,
            self._scalars.expressions(entry["children"], self._columns),
            import_type(entry["return_type"]),
            entry["aggregate_type"] == "DISTINCT",
            self._scalars.optional(entry["filter"], self._columns),
            order=self._scalars.order((entry["order_bys"] or {}).get("orders", ()), self._columns),
        )
        if aggregate.distinct and name in _COLLATING_IF_DISTINCT:
            reject_collations(entry["children"], name)
        if (count := wanted_count(aggregate)) and parameters(count):
            raise NeedsConstant(*(parameter.index for parameter in parameters(count)))
        if name == "first" and entry["alias"] == "__collated_group":
            # Intervals and collated strings are grouped in a normal form, and one row's spelling stands for the group.
            return self._column(replace(aggregate, name="any_value"))
        if name in _QUANTILES or (name == "approx_quantile" and aggregate.args[0].type.can_be_resident):
            return self._quantiles(aggregate, entry)
        return self._column(_count(aggregate) if name == "count" else aggregate)

    def _quantiles(self, aggregate: AggregateCall, entry: Json) -> Ref:
        data, kind = entry["function_data"], aggregate.args[0].type
        name = aggregate.name
        if name == "median":
            interpolates = kind.is_exact_number or kind.is_float or kind.is_timestamp or kind.name in _INTERPOLATED
            if not kind.can_be_resident:
                return self._column(aggregate)
            name = "quantile_cont" if interpolates else "quantile_disc"
        is_list = entry["return_type"]["id"] == "LIST" and aggregate.type != kind
        value_type = import_type(entry["return_type"]["type_info"]["child_type"]) if is_list else aggregate.type
        values = []
        for fraction in map(_approximate_fraction if name == "approx_quantile" else import_value, data["quantiles"]):
            assert isinstance(fraction, Const)
            descending = name != "approx_quantile" and data["desc"]
            if descending and fraction.value == 0:  # SQL asks for descending order by a minus sign.
                fraction, descending = Const(1.0, DOUBLE), False
            one = replace(aggregate, name=name, args=aggregate.args[:1], type=value_type)
            values.append(self._column(replace(one, fraction=fraction, descending=descending)))
        if not is_list:
            return values[0]
        whole = Call("list_value", tuple(values), aggregate.type)
        listed = call("case", [call("is_null", values[:1]), Const(None, aggregate.type), whole], aggregate.type)
        self._computed.append((self._numbering.column(aggregate.type), listed))
        return self._computed[-1][0]


def _approximate_fraction(fraction: float) -> Expr:
    """DuckDB holds it as a FLOAT, whose first seven places are those that were written."""
    return Const(round(fraction * 10**7), SqlType("DECIMAL", 8, 7))


def _count(count: AggregateCall) -> AggregateCall:
    counted = count.args[0]
    if count.distinct and isinstance(counted, Call) and counted.name in ("row", "struct_pack"):
        return replace(count, name="count_tuples", args=counted.args)
    if isinstance(counted, Const) and counted.value is None:
        return AggregateCall("count_star", (), count.type, filter=FALSE)
    if not count.distinct and isinstance(counted, Const):
        return replace(count, name="count_star", args=())
    return count
