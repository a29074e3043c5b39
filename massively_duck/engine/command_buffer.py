"""A physical plan's steps with addresses filled in, ready to be run again and again with one wait at the end."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.codegen.arguments import Argument, Array, Constant, Derived, Length, RunArray, Scratch, Slice
from massively_duck.devices import kernel
from massively_duck.devices.device import Compiled, Launch, Stream
from massively_duck.devices.memory import Buffer
from massively_duck.engine.device_rows import DeviceRows
from massively_duck.engine.launches import Setter, compiled_launch, fixed_launch, interpreted_launch
from massively_duck.engine.memory_map import MemoryMap, Uploads, memories_of
from massively_duck.engine.outcome import Outcome
from massively_duck.engine.results import read_large_result, small_result
from massively_duck.engine.workspace import Workspace
from massively_duck.physical.plan import FixedStep, LaunchStep, PhysicalPlan, ResultRegion, SortStep
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.garbage import with_deferred_collection
from massively_duck.plan.names import TableName
from massively_duck.storage.column import ZONE_ROWS, ResidentTable

# Takes a result, its region and its number of rows.
Keeper = Callable[[ResultRegion, Buffer, int], DeviceRows]


class _Command(NamedTuple):
    name: str
    work: Callable[[], None]
    capturable: bool = True  # A sort allocates and waits, which a CUDA graph cannot hold.
    launch: Launch | None = None
    rows: int = 0
    array_bytes: int = 0


class Counts(NamedTuple):
    """What a run left in the counters."""

    failed_check: int
    guarded: list[list[int]]  # Two words for each guard.


class CommandBuffer:
    """It holds no column, and no working memory: it is valid for one `generation` of its workspace."""

    @with_deferred_collection
    def __init__(
        self,
        plan: PhysicalPlan,
        kernels: Sequence[Compiled],
        is_interpreted: bool,
        tables: Mapping[TableName, ResidentTable],
        workspace: Workspace,
        uploads: Uploads,
        threads: int,
    ) -> None:
        """`kernels` has one for each launch. If the plan `is_interpreted`, a row program's is the interpreter."""
        stream, memory = workspace.stream, MemoryMap(plan, tables, workspace, uploads)
        self.is_interpreted = is_interpreted
        self._images: list[tuple[Setter, NDArray[np.uint8]]] = []
        self._scalars: list[tuple[Setter, Derived]] = []
        self._arrays: dict[RunArray, tuple[list[tuple[Setter, int]], list[tuple[Setter, int]]]] = {}
        self._commands = [_Command("clear", partial(stream.fill_on_cores, _unowned(memory.cleared), 0, threads))]
        compiled, poison = iter(kernels), workspace.device.poison

        def fill(buffer: Buffer, byte: int | None) -> None:
            if byte is not None:
                self._commands.append(_Command("fill", partial(stream.fill_on_cores, _unowned(buffer), byte, threads)))

        for number, step in enumerate(plan.steps):
            for each in memories_of(step):
                if isinstance(each, Scratch) and not memory.is_placed(each):
                    fill(memory.buffer(each), poison if each.fill is None else each.fill)
            if isinstance(step, LaunchStep):
                self._add_launch(step, next(compiled), memory, workspace, threads)
            elif isinstance(step, FixedStep):
                self._add_fixed(step, next(compiled), memory, workspace, threads)
            else:
                counted, order = (None if m is None else _unowned(memory.buffer(m)) for m in (step.counted, step.order))
                work = partial(_sort, stream, step, _unowned(memory.buffer(step.keys)), counted, order, threads)
                self._commands.append(_Command("sort", work, capturable=False))
            for buffer in memory.release_after(number):
                fill(buffer, poison)
        inbox = workspace.inbox[: memory.returned.nbytes]
        self._commands.append(_Command("read", partial(stream.read_into, inbox, _unowned(memory.returned))))

        self.generation = workspace.generation
        self._constants, self._result, self._scans = memory.constants, plan.result, plan.scans
        self._kernels = len(plan.steps)
        self._counters = inbox[: 8 * (len(plan.guards) + 1)].view(np.uint32).reshape(-1, 2)
        counters = [guard.counter for guard in plan.guards]
        self._rows_at = counters.index(plan.result.rows)
        self._heap_at = None if plan.result.heap_used is None else counters.index(plan.result.heap_used)
        self._small_result = inbox[memory.result_start :] if memory.result_returns else None
        self._region = _unowned(memory.buffer(plan.result.memory))
        self._work = _in_turn([command.work for command in self._commands])
        self._runs = 0
        self._lengths: dict[RunArray, int] = {}

    def _add_launch(
        self, step: LaunchStep, compiled: Compiled, memory: MemoryMap, workspace: Workspace, cores: int
    ) -> None:
        pairs = list(zip(step.program.arguments, step.arguments, strict=True))
        values = [each if type(each) is int else _fixed(each, term.type.is_float, memory) for term, each in pairs]
        prepare = interpreted_launch if self.is_interpreted else compiled_launch
        launch, setter, image = prepare(step, compiled, values, workspace, cores)
        if image is not None:
            self._images.append((launch.setter(0), image))
        for position, argument in enumerate(step.arguments):
            match argument:
                case int() | None:
                    pass
                case Derived():
                    self._scalars.append((setter(position), argument))
                case Length(array, times):
                    self._arrays.setdefault(array, ([], []))[1].append((setter(position), times))
                case Array(RunArray() as array):
                    self._arrays.setdefault(array, ([], []))[0].append((setter(position), 0))
                case Array(Slice(array, start)):
                    self._arrays.setdefault(array, ([], []))[0].append((setter(position), start))
        nbytes = sum([term.type.size * array.length for term, array in pairs if isinstance(array, Array)])
        work = partial(workspace.stream.launch, launch)
        self._commands.append(_Command(step.program.name, work, True, launch, step.rows, nbytes))

    def _add_fixed(
        self, step: FixedStep, compiled: Compiled, memory: MemoryMap, workspace: Workspace, cores: int
    ) -> None:
        device, values = workspace.device, [_fixed(each, False, memory) for each in step.arguments]
        launch = fixed_launch(step, compiled, values, device, cores)
        self._commands.append(_Command(step.label, partial(workspace.stream.launch, launch)))

    def start(self, workspace: Workspace, values: ParameterValues, evaluator: Evaluator, trace: bool) -> None:
        stream = workspace.stream
        for set_scalar, derived in self._scalars:
            set_scalar(derived(values))
        if self._arrays:
            self._upload_arrays(workspace, values, evaluator)
        if self._images:
            addresses = workspace.programs.upload([image for _, image in self._images])
            for (set_address, _), address in zip(self._images, addresses, strict=True):
                set_address(address)
        self._runs += 1
        # A graph holds its own copy of the launches' arguments.
        if self._runs == 2 and not (self._scalars or self._arrays or self._images):
            self._work = self._captured(stream)
        stream.start_timed(partial(self._run_aloud, stream) if trace else self._work)

    def wait(self, workspace: Workspace) -> tuple[Counts, float]:
        """The counts of the run that was started, and the device's milliseconds."""
        ms = workspace.stream.wait_timed()
        (failed_check, _), *guarded = self._counters.tolist()
        return Counts(failed_check, guarded), ms

    def _upload_arrays(self, workspace: Workspace, values: ParameterValues, evaluator: Evaluator) -> None:
        arrays = [array.compute(values, evaluator) for array in self._arrays]
        addresses = workspace.arrays.upload(arrays)
        for (array, (pointers, lengths)), data, address in zip(self._arrays.items(), arrays, addresses, strict=True):
            self._lengths[array] = len(data)
            for set_pointer, start in pointers:
                set_pointer(address + start)
            for set_length, times in lengths:
                set_length(len(data) * times)

    def _captured(self, stream: Stream) -> Callable[[], None]:
        parts = []
        for capturable, commands in itertools.groupby(self._commands, key=lambda command: command.capturable):
            work = _in_turn([command.work for command in commands])
            parts.append(stream.capture(work) if capturable else work)
        return _in_turn(parts)

    def _run_aloud(self, stream: Stream) -> None:
        for name, work, _, launch, rows, array_bytes in self._commands:
            stream.synchronize()
            started = time.perf_counter()
            work()
            stream.synchronize()
            seconds = time.perf_counter() - started
            report = f"// {name}: {seconds * 1e3:.3f} ms"
            if launch is not None:
                report += f", {rows:,} rows, {array_bytes / seconds / 1e9:.0f} GB/s over its arrays\n"
                report += "// interpreted" if self.is_interpreted else launch.compiled.kernel.listing
            print(report, file=sys.stderr)

    def outcome(self, workspace: Workspace, counts: Counts, keep: Keeper | None = None) -> Outcome:
        """The rows of the last run, whose guards have held. Without `keep` they come to the host."""
        rows, heap_used = (
            counts.guarded[self._rows_at][0],
            0 if self._heap_at is None else counts.guarded[self._heap_at][0],
        )
        table: pa.Table | DeviceRows
        if keep is not None:
            table = keep(self._result, self._region, rows)
        elif self._small_result is not None:
            table = small_result(self._result, self._small_result, rows, heap_used)
        else:
            table = read_large_result(self._result, workspace, self._region, rows, heap_used)
        outcome = Outcome(table, kernels=self._kernels)
        for table_rows, bytes_a_row, zones in self._scans:
            if zones is not None:
                count = len(zones.data) if isinstance(zones, Constant) else self._lengths.get(zones, table_rows)
                table_rows = min(count * ZONE_ROWS, table_rows)
            outcome.rows_scanned += table_rows
            outcome.bytes_scanned += int(table_rows * bytes_a_row)
        return outcome


def _unowned(buffer: Buffer) -> Buffer:
    """The same bytes, without keeping them alive."""
    return Buffer(buffer.address, buffer.nbytes, buffer.device, None)


def _fixed(argument: Argument, is_float: bool, memory: MemoryMap) -> kernel.Argument:
    """An argument's value, or a placeholder where each run sets it."""
    if isinstance(argument, Array):
        is_per_run = isinstance(argument.memory, RunArray | Slice)
        return None if is_per_run else kernel.Array(memory.buffer(argument.memory), argument.length)
    if isinstance(argument, Derived | Length):
        return 0.0 if is_float else 0
    return argument


def _sort(
    stream: Stream, step: SortStep, keys: Buffer, counted: Buffer | None, order: Buffer | None, cores: int
) -> None:
    rows = step.rows if counted is None else min(int(stream.download(counted).view(np.uint32)[0]), step.rows)
    stream.sort(keys, np.dtype(f"u{step.kind.size}"), rows, order, cores)


def _in_turn(works: list[Callable[[], None]]) -> Callable[[], None]:
    def run() -> None:
        for work in works:
            work()

    return run
