"""Runs fragments as kernels: in full the first time, and from a tape after that."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Hashable, Mapping

import pyarrow as pa

from massively_duck.devices.device import Device
from massively_duck.devices.memory import DeviceError, OutOfDeviceMemory
from massively_duck.execute.delivery import deliver
from massively_duck.execute.lowering import Lowering, Partition
from massively_duck.execute.outcome import Outcome
from massively_duck.execute.reuse import Reusables
from massively_duck.execute.run import Run
from massively_duck.execute.tape import Tape
from massively_duck.execute.workspace import Workspace
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.operators import Aggregate, Filter, Node, Project, TableName, TopK
from massively_duck.plan.passes import specialise
from massively_duck.plan.session import Session
from massively_duck.store.column import ResidentTable
from massively_duck.store.statistics import TableStatistics

# Tried in turn when the groups do not fit. Each partition scans the input again.
_PARTITION_COUNTS = (4, 16, 64, 256)


class Program:
    """A fragment's plan. Tapes are filed under it, and go when it does."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.has_run = False


class Executor:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.trace = False
        self._idle: list[Workspace] = []
        self._reusables = Reusables()
        device.budget.reclaimers.insert(0, self._reclaim)

    def run(
        self,
        program: Program,
        tables: Mapping[TableName, ResidentTable],
        session: Session,
        wait_for_compiler: bool = True,
    ) -> Outcome:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.device)
        try:
            key = (
                session.settings,
                *((table.rows, *(column.serial for column in table.columns.values())) for table in tables.values()),
            )
            outcome = self._replay(workspace, program, key)
            if outcome is None:
                outcome = _FirstRun(self, workspace, tables, session, wait_for_compiler).of(program, key)
                program.has_run = True
        except BaseException as error:
            # Kernels may still be reading columns that the caller is about to drop.
            with contextlib.suppress(DeviceError):
                workspace.stream.synchronize()
            if not isinstance(error, DeviceError):
                self._idle.append(workspace)
            raise
        self._idle.append(workspace)
        return outcome

    def _replay(self, workspace: Workspace, program: Program, key: Hashable) -> Outcome | None:
        tape = workspace.tapes.get(program)
        if tape is None or tape.key != key or self.trace:
            return None
        started = time.perf_counter()
        if not tape.replay(workspace.stream):
            return None
        kernel_ms = (time.perf_counter() - started) * 1e3
        return Outcome(tape.collect(), tape.rows_scanned, tape.bytes_scanned, kernel_ms, 0.0, tape.kernels, True)

    def _reclaim(self, nbytes: int) -> None:
        """Working memory that no query is using goes before any column does."""
        self._idle.clear()
        self._reusables.clear()

    def close(self) -> None:
        self._reclaim(0)
        with contextlib.suppress(ValueError):
            self.device.budget.reclaimers.remove(self._reclaim)


class _FirstRun:
    def __init__(
        self,
        executor: Executor,
        workspace: Workspace,
        tables: Mapping[TableName, ResidentTable],
        session: Session,
        patient: bool,
    ) -> None:
        self._workspace, self._tables, self._statistics = workspace, tables, TableStatistics(tables)
        self._new_run = lambda: Run(workspace, executor._reusables, session, patient=patient, trace=executor.trace)

    def of(self, program: Program, key: Hashable) -> Outcome:
        self._workspace.tapes.pop(program, None)
        try:
            root = specialise(program.root, self._statistics)
            aggregate = _top_aggregate(root)
            with contextlib.suppress(*([OutOfDeviceMemory] if aggregate else [])):
                outcome, self._workspace.tapes[program] = self._record(root, key, None)
                return outcome
            assert aggregate is not None
            for count in _PARTITION_COUNTS[:-1]:
                with contextlib.suppress(OutOfDeviceMemory):
                    return self._in_partitions(root, aggregate, count)
            return self._in_partitions(root, aggregate, _PARTITION_COUNTS[-1])
        except RecursionError:
            raise NotAccelerated("too_large", "An expression is nested too deeply to be written as a kernel.") from None

    def _record(self, root: Node, key: Hashable, partition: Partition | None) -> tuple[Outcome, Tape]:
        with contextlib.closing(self._new_run()) as run:
            estimator = Estimator(self._statistics)
            lowering = Lowering(run, self._tables, estimator, partition)
            reads, collect = deliver(run, lowering.pipeline(root), root.output, estimator.rows(root))
            for step in reads:
                step.work()
            run.stream.synchronize()
            scanned = (lowering.rows_scanned, lowering.bytes_scanned)
            kernels = sum(step.name not in ("clear", "fill") for step in run.steps)
            steps, counters = [*run.steps, *reads, run.counters_step()], run.host_counters
            tape = Tape(key, steps, counters, counters.tobytes(), collect, run.kept, *scanned, kernels)
            return Outcome(
                collect(), *scanned, run.kernel_ms, run.compile_ms, kernels, False, run.kernels_compiled
            ), tape

    def _in_partitions(self, root: Node, aggregate: Aggregate, count: int) -> Outcome:
        parts = [self._record(root, None, Partition(aggregate, number, count))[0] for number in range(count)]
        tables = [_without_dictionaries(part.table) for part in parts]
        totals = ("rows_scanned", "bytes_scanned", "kernel_ms", "compile_ms", "kernels", "kernels_compiled")
        return Outcome(
            pa.concat_tables(tables), **{name: sum(getattr(part, name) for part in parts) for name in totals}
        )


def _top_aggregate(node: Node) -> Aggregate | None:
    """The grouping whose groups reach the root one by one, so that they can be computed a part at a time."""
    while isinstance(node, Filter | Project | TopK):
        node = node.input
    return node if isinstance(node, Aggregate) and node.keys else None


def _without_dictionaries(table: pa.Table) -> pa.Table:
    fields = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))
