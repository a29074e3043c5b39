"""The passes, in order. Each is a pure function from a plan to one with the same rows and at least its columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.garbage import with_deferred_collection
from massively_duck.plan.operators import Join, Node, Shared
from massively_duck.plan.passes.compare_with_extremes import compare_with_extremes
from massively_duck.plan.passes.drop_null_checks import drop_null_checks
from massively_duck.plan.passes.drop_null_keys import drop_null_keys
from massively_duck.plan.passes.drop_sorts import drop_sorts
from massively_duck.plan.passes.filter_shared import filter_shared
from massively_duck.plan.passes.find_semi_joins import find_semi_joins
from massively_duck.plan.passes.fold_constants import fold_constants
from massively_duck.plan.passes.generate_series import generate_series
from massively_duck.plan.passes.group_before_join import group_before_join
from massively_duck.plan.passes.inline_shared import inline_shared
from massively_duck.plan.passes.order_joins import order_joins
from massively_duck.plan.passes.prune_columns import prune_columns
from massively_duck.plan.passes.push_filters import push_filters
from massively_duck.plan.passes.reduce_subqueries import reduce_subqueries
from massively_duck.plan.passes.roll_up import roll_up
from massively_duck.plan.passes.split_averages import split_averages
from massively_duck.plan.passes.sums_of_one_sign import mark_sums_of_one_sign
from massively_duck.plan.passes.top_per_group import find_top_per_group
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import contains, select

Pass = Callable[[Node], Node]

# Filters make joins idle, pruning removes them, and what they shared may then be inlined and filtered in turn.
_SIMPLIFY: tuple[Pass, ...] = (inline_shared, push_filters, prune_columns)


def normalise(root: Node, evaluator: Evaluator) -> Node:
    """The passes that need no statistics. They run on the whole query, before the cut."""
    root = _run(root, (drop_null_keys, *_SIMPLIFY, partial(fold_constants, evaluator=evaluator)))
    evaluator.check_interrupt()
    again = (filter_shared, *_SIMPLIFY) if contains(root, (Join, Shared)) else ()
    return _run(root, (generate_series, *again, drop_sorts, find_top_per_group))


@with_deferred_collection
def specialise(root: Node, statistics: Statistics) -> Node:
    """The passes that need statistics. They run on one fragment, whose output stays as it is."""
    return mark_sums_of_one_sign(split_averages(_arrange_joins(root, statistics), statistics), statistics)


def for_kernels(root: Node, statistics: Statistics) -> Node:
    """The last passes, on a specialised fragment. Their plan has no SQL, and is no guide to DuckDB's work."""
    return roll_up(find_semi_joins(root, statistics), statistics)


def _arrange_joins(root: Node, statistics: Statistics) -> Node:
    if not contains(root, Join):
        return root
    ordered = partial(order_joins, statistics=statistics)
    root = _run(
        root,
        (
            partial(drop_null_checks, statistics=statistics),
            *_SIMPLIFY * (2 if contains(root, Shared) else 1),
            partial(group_before_join, statistics=statistics),
            partial(compare_with_extremes, statistics=statistics),
            ordered,
        ),
    )
    reduced = reduce_subqueries(root, statistics)
    return root if reduced is root else _run(reduced, (prune_columns, ordered))


def _run(root: Node, passes: Sequence[Pass]) -> Node:
    output = root.output
    for apply in passes:
        root = select(apply(root), output)
    return root
