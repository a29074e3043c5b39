"""A fragment's first run on some data: plan it for that data, run it, and record its tape."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping

import pyarrow as pa

from massively_duck.devices.memory import OutOfDeviceMemory
from massively_duck.execute.delivery import deliver
from massively_duck.execute.lowering import Lowering, Partition
from massively_duck.execute.outcome import Outcome
from massively_duck.execute.patterns import with_late_constants
from massively_duck.execute.run import Run
from massively_duck.execute.tape import Tape
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Aggregate, Filter, Node, Project, TopK
from massively_duck.plan.passes import specialise
from massively_duck.store.column import ResidentTable
from massively_duck.store.statistics import TableStatistics

# Tried in turn when the groups do not fit. Each partition scans the input again.
_PARTITION_COUNTS = (4, 16, 64, 256)

# The strategy of a run that takes more working memory depends on how many rows its constants let through.
_MOST_PRECEDENT_BYTES = 8 * 2**20

Tables = Mapping[TableName, ResidentTable]


def first_run(new_run: Callable[[], Run], plan: Node, tables: Tables, key: Hashable) -> tuple[Outcome, Tape | None]:
    """There is no tape for a result that had to be computed in partitions."""
    try:
        statistics = TableStatistics(tables)
        root, estimator = specialise(with_late_constants(plan), statistics), Estimator(statistics)
        aggregate = _top_aggregate(root)
        if aggregate is None:
            return _record(new_run(), root, tables, estimator, key)
        with contextlib.suppress(OutOfDeviceMemory):
            return _record(new_run(), root, tables, estimator, key)

        def in_partitions(count: int) -> Outcome:
            partitions = (Partition(aggregate, number, count) for number in range(count))
            return _joined([_record(new_run(), root, tables, estimator, key, part)[0] for part in partitions])

        for count in _PARTITION_COUNTS[:-1]:
            with contextlib.suppress(OutOfDeviceMemory):
                return in_partitions(count), None
        return in_partitions(_PARTITION_COUNTS[-1]), None
    except RecursionError:
        raise NotAccelerated("too_large", "An expression is nested too deeply to be written as a kernel.") from None


def _record(
    run: Run, root: Node, tables: Tables, estimator: Estimator, key: Hashable, partition: Partition | None = None
) -> tuple[Outcome, Tape]:
    with contextlib.closing(run):
        lowering = Lowering(run, tables, estimator, partition)
        reads, collect = deliver(run, lowering.pipeline(root), root.output, estimator.rows(root))
        for step in reads:
            step.work()
        run.stream.synchronize()
        table = collect()
        assert table is not None
        scanned = (lowering.rows_scanned, lowering.bytes_scanned)
        kernels = sum(step.name not in ("clear", "fill") for step in run.steps)
        steps, counters = [*run.steps, *reads, run.counters_step()], run.host_counters
        checks = (counters, counters.tobytes(), run.on_host(run.failure_flag))
        tape = Tape(key, steps, *checks, collect, run.kept, *scanned, kernels, _late_places(run, lowering))
        return Outcome(table, *scanned, run.kernel_ms, run.compile_ms, kernels, run.kernels_compiled), tape


def _late_places(run: Run, lowering: Lowering) -> frozenset[int]:
    """No place if a launch relies on a count or on the zones that pass, since both follow from the constants."""
    if run.waits > 1 or lowering.consulted_zones or run.workspace.used_bytes > _MOST_PRECEDENT_BYTES:
        return frozenset()
    return frozenset(late.constant.place for step in run.steps for late in step.late.values())


def _top_aggregate(node: Node) -> Aggregate | None:
    """The grouping whose groups reach the root one by one, so that they can be computed a part at a time."""
    while isinstance(node, Filter | Project | TopK):
        node = node.input
    return node if isinstance(node, Aggregate) and node.keys else None


def _joined(parts: list[Outcome]) -> Outcome:
    whole = Outcome(pa.concat_tables([_without_dictionaries(part.table) for part in parts]))
    for name in ("rows_scanned", "bytes_scanned", "kernel_ms", "compile_ms", "kernels", "kernels_compiled"):
        setattr(whole, name, sum(getattr(part, name) for part in parts))
    return whole


def _without_dictionaries(table: pa.Table) -> pa.Table:
    fields = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))
