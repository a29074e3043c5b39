"""A query with its remainder moved below the cut, for a caller who wants the final rows on the device."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

from massively_duck.plan.obstacles import Unsupported
from massively_duck.plan.opaque import has_opaque_calls, with_ending
from massively_duck.plan.operators import Filter, Node, Project, Unary, Window
from massively_duck.plan.query import QueryPlan
from massively_duck.plan.remainder import FragmentResult, Limit, Sort
from massively_duck.plan.traverse import nodes, select


def whole_query(plan: QueryPlan, unsupported: Unsupported) -> QueryPlan | None:
    """A plan whose one fragment gives the query's rows in order, and whose remainder is at most a LIMIT.

    It is `plan` itself if that is already so. None if kernels cannot do the rest.
    """
    split = plan.after_ordering()
    if split and not split[0].keys and len(set(split[0].picks)) == len(plan.fragments[0].root.output):
        return plan
    node, limit = plan.remainder, None
    ending: list[Unary] = []
    while not isinstance(node, FragmentResult):
        # Rows keep their order only through projections.
        is_last = all(isinstance(above, Project) for above in ending)
        if isinstance(node, Limit) and is_last and limit is None:
            limit = node
        elif isinstance(node, Project | Filter | Window) or (isinstance(node, Sort) and is_last):
            ending.append(node)
        else:
            return None
        node = node.input
    fragment, columns = plan.fragments[node.index], tuple(dict.fromkeys(plan.output))
    root = with_ending(fragment.root, ending)
    if any(has_opaque_calls(moved) or unsupported(moved) for moved in islice(nodes(root), len(ending))):
        return None
    rows: Node = FragmentResult(columns, 0)
    remainder = replace(limit, input=rows) if limit else rows
    return replace(plan, fragments=(replace(fragment, root=select(root, columns)),), remainder=remainder, declined=())
