"""One run of a fragment as kernels: pick its physical plan and its tier, run it, and plan again if a guard fails."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from concurrent.futures import wait
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pyarrow as pa

from massively_duck.codegen.ir import Check
from massively_duck.devices.device import Compiled, Device
from massively_duck.devices.kernel import Kernel
from massively_duck.devices.memory import OutOfDeviceMemory
from massively_duck.engine.command_buffer import CommandBuffer, Keeper
from massively_duck.engine.device_rows import CONVERT, ArrayRequest, device_rows
from massively_duck.engine.interpreter import Interpreter
from massively_duck.engine.memory_map import Uploads
from massively_duck.engine.outcome import COMPILED, INTERPRETED, Outcome
from massively_duck.engine.workspace import Workspace
from massively_duck.physical.lowering import top_aggregate
from massively_duck.physical.plan import FixedStep, PhysicalPlan, SortStep
from massively_duck.physical.variants import MOST_REFITS, FragmentPlans, Request, Variant
from massively_duck.plan.decline import NotAccelerated

# Tried in turn when the groups do not fit. Each partition scans the input again.
_PARTITION_COUNTS = (4, 16, 64, 256)
# How often a wait for the compiler looks for an interrupt.
_POLL_SECONDS = 0.01
# With assembling. A refit cannot repay that within a run whose kernels take less.
_LOWERING_MS_A_STEP = 3.0


class Lease(NamedTuple):
    """A workspace, and the command buffers that point into it. Each goes when its plan does."""

    workspace: Workspace
    buffers: WeakKeyDictionary[PhysicalPlan, CommandBuffer]
    uploads: Uploads
    trace: bool


class _Queued(NamedTuple):
    request: Request
    variant: Variant
    plan: PhysicalPlan
    buffer: CommandBuffer


class FragmentRun:
    """Making one picks the `plan`. A run that `waits` for the compiler is compiled; another may be interpreted."""

    _lease: Lease

    def __init__(
        self, device: Device, interpreter: Interpreter, plans: FragmentPlans, request: Request, waits: bool
    ) -> None:
        self.has_finished = False
        self._device, self._interpreter = device, interpreter
        self._plans, self._request, self._waits = plans, request, waits
        self._kernel_ms = self._compile_ms = 0.0
        self._kernels_compiled = 0
        self._queued: _Queued | None = None
        self._variant, self.plan = self._pick(request)

    @property
    def needs_compiler(self) -> bool:
        return self._waits and not self._interprets(self.plan)

    def await_compiler(self) -> None:
        """Comes before `start`, so that no workspace is held meanwhile."""
        if self.needs_compiler:
            self._compiled(self.plan)

    def start(self, lease: Lease) -> None:
        """Queues the kernels."""
        self._lease = lease
        try:
            self._queued = self._queue(self._request, self._variant, self.plan)
        except OutOfDeviceMemory:
            if top_aggregate(self._plans.root) is None:
                raise

    def finish(self, arrays: ArrayRequest | None = None) -> Outcome:
        """Waits for the rows. Raises `NotAccelerated` if a kernel's check has fired.

        They stay on the device as `arrays`, unless it has none or they had to be computed in partitions.
        """
        outcome = None
        try:
            outcome = self._queued and self._until_guards_hold(self._queued, arrays)
        except OutOfDeviceMemory:
            if top_aggregate(self._plans.root) is None:
                raise
        outcome = outcome or self._in_fewest_partitions()
        outcome.kernel_ms, outcome.compile_ms = self._kernel_ms, self._compile_ms
        outcome.kernels_compiled, self.has_finished = self._kernels_compiled, True
        return outcome

    def _in_fewest_partitions(self) -> Outcome:
        for count in _PARTITION_COUNTS[:-1]:
            with contextlib.suppress(OutOfDeviceMemory):
                return self._in_partitions(count)
        return self._in_partitions(_PARTITION_COUNTS[-1])

    def _in_partitions(self, count: int) -> Outcome:
        whole = self._request
        requests = (whole._replace(values=(*whole.values, number), partitions=count) for number in range(count))
        parts = [self._until_guards_hold(self._queue(request, *self._pick(request))) for request in requests]
        outcome = Outcome(pa.concat_tables([_without_dictionaries(part.table) for part in parts]), plan=parts[0].plan)
        outcome.tier = parts[-1].tier
        for part in parts:
            outcome.rows_scanned += part.rows_scanned
            outcome.bytes_scanned += part.bytes_scanned
            outcome.kernels += part.kernels
        return outcome

    def _pick(self, request: Request) -> tuple[Variant, PhysicalPlan]:
        variant = self._plans.variant(request)
        if variant.wants_refit:
            self._refit(request, variant)
        plan = variant.plan
        if not plan.serves(request.values):  # It has just been replaced by one for other values.
            plan = self._plans.replan(variant, request)
        return variant, plan

    def _refit(self, request: Request, variant: Variant) -> None:
        """Changes to a plan for the counts that runs have found, unless that would mean an unwanted wait."""
        interpreter = self._interpreter
        is_only_interpreted = interpreter.is_ready and not self._plans.is_worth_compiling
        if is_only_interpreted and not self._waits and variant.last_ms < _LOWERING_MS_A_STEP * len(variant.plan.steps):
            return
        refitted = variant.refitted = variant.refitted or self._plans.replan(variant, request)
        if self._waits or is_only_interpreted or self._has_compiled(refitted):
            variant.plan, variant.refitted, variant.refits = refitted, None, variant.refits + 1
            variant.wants_refit = False

    def _queue(self, request: Request, variant: Variant, plan: PhysicalPlan) -> _Queued:
        workspace, buffers, uploads, trace = self._lease
        buffer = buffers.get(plan)
        is_stale = buffer is None or buffer.generation != workspace.generation
        if buffer is None or is_stale or (buffer.is_interpreted and not self._interprets(plan)):
            interprets = self._interprets(plan)
            kernels = self._interpreted(plan) if interprets else self._compiled(plan)
            threads = request.evaluator.settings.threads
            buffer = buffers[plan] = CommandBuffer(
                plan, kernels, interprets, request.tables, workspace, uploads, threads
            )
        buffer.start(workspace, request.values, request.evaluator, trace)
        return _Queued(request, variant, plan, buffer)

    def _until_guards_hold(self, queued: _Queued, arrays: ArrayRequest | None = None) -> Outcome:
        workspace = self._lease.workspace
        while True:
            request, variant, plan, buffer = queued
            counts, ms = buffer.wait(workspace)
            self._kernel_ms += ms
            if variant.feedback.record(plan.guards, counts.guarded):
                break
            plan = variant.plan = self._plans.replan(variant, request)
            variant.refitted = None
            queued = self._queue(request, variant, plan)
        if counts.failed_check:
            cause = Check(counts.failed_check).name.lower().replace("_", " ")
            raise NotAccelerated(
                "check_failed", f"A kernel's check fired ({cause}), so DuckDB gives its own answer or error."
            )
        variant.last_ms = ms
        variant.wants_refit = variant.refits < MOST_REFITS and not variant.feedback.suits(plan.guards)
        keep = self._keeper(arrays) if arrays is not None and workspace.device.capabilities.makes_arrays else None
        outcome = buffer.outcome(workspace, counts, keep)
        outcome.plan, outcome.tier = plan, INTERPRETED if buffer.is_interpreted else COMPILED
        return outcome

    def _keeper(self, arrays: ArrayRequest) -> Keeper:
        (convert,), cores = self._awaited([CONVERT], waits=True), self._request.evaluator.settings.threads
        return partial(device_rows, request=arrays, workspace=self._lease.workspace, convert=convert, cores=cores)

    def _interprets(self, plan: PhysicalPlan) -> bool:
        interpreter = self._interpreter
        if interpreter.forced_tier is not None:
            return interpreter.is_ready
        if self._waits or not interpreter.is_ready:
            return False
        return not (self._plans.is_worth_compiling and self._has_compiled(plan))

    def _has_compiled(self, plan: PhysicalPlan) -> bool:
        """Starts compiling whatever is missing."""
        return all([self._device.compile(kernel).done() for kernel in plan.kernels])

    def _interpreted(self, plan: PhysicalPlan) -> list[Compiled]:
        """The interpreter for each row program, among the plan's hand-written kernels, which are built beside it."""
        launches = [step for step in plan.steps if not isinstance(step, SortStep)]
        fixed = iter(self._awaited([step.kernel for step in launches if isinstance(step, FixedStep)], waits=True))
        interpreter = self._interpreter.binary()
        return [next(fixed) if isinstance(step, FixedStep) else interpreter for step in launches]

    def _compiled(self, plan: PhysicalPlan) -> list[Compiled]:
        self._plans.is_worth_compiling = True
        return self._awaited(plan.kernels, self._waits)

    def _awaited(self, kernels: Sequence[Kernel], waits: bool) -> list[Compiled]:
        """They compile side by side."""
        futures = [self._device.compile(kernel) for kernel in kernels]
        awaited = {future for future in futures if not future.done()}
        if awaited:
            started = time.perf_counter()
            while wait(awaited, _POLL_SECONDS).not_done:
                self._request.evaluator.check_interrupt()
                if not waits and not all(map(self._device.is_on_disk, kernels)):
                    raise NotAccelerated("compiling", "The query's kernels are being compiled in the background.")
            self._compile_ms += (time.perf_counter() - started) * 1e3
            self._kernels_compiled += sum(future.result().built for future in awaited)
        return [future.result() for future in futures]


def _without_dictionaries(table: pa.Table) -> pa.Table:
    fields = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))
