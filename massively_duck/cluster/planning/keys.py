"""Finds the columns by which a table could be sharded so that a fragment's groups need not be repartitioned."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.cluster.planning.stages import Stage, stage_behind
from massively_duck.plan.derived import DerivedColumn, stored_table
from massively_duck.plan.lineage import sources_of
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import AsofJoin, Node, TopPerGroup, Window
from massively_duck.plan.row_order import has_set_order
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import contains

# With fewer values for each partition, the shards would be uneven.
FEWEST_VALUES = 1000


def shard_keys(stages: Sequence[Stage], statistics: Statistics, partitions: int) -> set[tuple[TableName, str]]:
    """The stored columns that the keys of a repartition come from, if they have many values."""
    found = (sources_of(stage.root, [stage.root.output[key] for key in stage.keys])[0] for stage in stages)
    return {
        (table, name)
        for columns in found
        for table, name in columns
        if stage_behind(table) is None and stored_table(table) == table and not isinstance(name, DerivedColumn)
        if (statistics.column(table, name).distinct or 0) >= FEWEST_VALUES * partitions
    }


def may_show_order(root: Node) -> bool:
    """Whether its result may depend on the order of a table's rows, which shards by key do not keep."""
    return has_set_order(root) or contains(root, (Window, TopPerGroup, AsofJoin))
