"""What a query takes on a cluster: its rounds of tasks, the bytes that it moves, and each worker's share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from massively_duck.cluster.planning.stages import moved_bytes
from massively_duck.plan.names import TableName
from massively_duck.routing.cost.estimate import Conditions, column_load_ms, fixed_load_ms
from massively_duck.routing.cost.table_facts import TableFacts
from massively_duck.routing.cost.work import count_work
from massively_duck.sources.source import Source

if TYPE_CHECKING:
    from massively_duck.cluster.cluster import Arrangement, ClusterPlan
    from massively_duck.cluster.tables import Need

# Measured over loopback; see docs/cluster.md. Feedback corrects a query's total for a slower network.
ROUND_MS = 10.0  # From the client through the scheduler to a worker and back, or from one stage to the next.
GRAPH_MS = 10.0  # Having the scheduler take a graph of tasks, which a query needs if its workers exchange rows.
TASK_MS = 1.5  # The scheduler handles one task at a time.
MOVED_BYTE_NS = 16.0  # On one core: hashed, sent, and merged by the next stage.
SENT_VALUE_NS = 10.0  # From the client, on top of its export.


def cluster_ms(
    plan: ClusterPlan,
    arrangement: Arrangement,
    sources: Mapping[TableName, Source],
    conditions: Conditions,
) -> float:
    """With every shard resident. The busiest worker decides."""
    workers, rates, partitions = arrangement.workers, conditions.rates, len(arrangement.workers)
    share = max(Counter(workers).values()) / partitions
    facts = TableFacts(sources, {}, {}, {}, plan.statistics, plan.has_statistics)
    rounds, total_ms, threads = 1, 0.0, min(each.threads for each in workers)
    for staged in plan.fragments:
        work = count_work(staged.root, facts)
        total_ms += share * max(
            rates.kernel_ms(work.kernel_units, work.largest_scan * share, each.threads, each.device)
            for each in set(workers)
        )
        total_ms += share * moved_bytes(staged.stages, partitions) * MOVED_BYTE_NS / 1e6 / threads
        remote = [stage for stage in staged.stages if not stage.on_client]
        for stage in remote:
            total_ms += TASK_MS * (1 if stage.is_single else partitions) * (1 + partitions * (stage.exchange == "hash"))
        rounds = max(rounds, 1 + sum(bool(stage.inputs) for stage in remote))
    return total_ms + rounds * ROUND_MS + (rounds > 1) * GRAPH_MS


def load_ms(need: Need, columns: frozenset[str], arrangement: Arrangement, conditions: Conditions) -> float:
    """Workers read files side by side. Anything else goes through the client."""
    source, workers = need.source, set(arrangement.workers)
    rows, is_sent = source.estimated_rows(), source.kind not in ("parquet", "csv")
    if not is_sent:
        is_divided = need.is_sharded and need.key is None  # For a shard by key, a worker reads every row.
        threads = sum(each.threads for each in workers) if is_divided else min(each.threads for each in workers)
        conditions = conditions._replace(threads=threads)
    reading_ms = fixed_load_ms(source, rows, conditions) + sum(
        column_load_ms(source, c, rows, conditions) for c in columns
    )
    copies = 1 if need.is_sharded else len(workers)
    return ROUND_MS + reading_ms + is_sent * copies * rows * len(columns) * SENT_VALUE_NS / 1e6
