"""One first run of a fragment: it queues launches, runs them when a count is needed, and records them as a tape."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.device import Compiled, Meanwhile, Shape
from massively_duck.devices.kernel import Argument, Kernel
from massively_duck.devices.memory import Buffer
from massively_duck.execute.reuse import Reusables
from massively_duck.execute.tape import Step
from massively_duck.execute.workspace import COUNTER_BYTES, PAGE_BYTES, Workspace, aligned
from massively_duck.kernels.code import Arguments, Check, Code
from massively_duck.kernels.late import LateArgument
from massively_duck.kernels.pipeline import Reader
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.temporaries import map_entries
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Call, Ref
from massively_duck.plan.session import Session
from massively_duck.plan.types import SqlType
from massively_duck.store.column import CHARS_PADDING, Column
from massively_duck.store.encode import encode

T = TypeVar("T")

# Starting a host thread takes about as long as scanning this many rows.
_ROWS_A_CORE = 2**15

# How often a wait for the compiler looks for an interrupt. It is also time enough to load a kernel from the cache.
_POLL_SECONDS = 0.01


@dataclass(slots=True)
class _Queued:
    """A launch whose kernel may still be compiling. Kernels queued between two counts compile side by side."""

    kernel: Kernel
    compiling: Future[Compiled]
    was_ready: bool
    arguments: Arguments
    rows: int
    wide: bool
    shared_bytes: int

    def values(self) -> list[Argument]:
        return [each.value if isinstance(each, LateArgument) else each for each in self.arguments]


class Run:
    """Implements `Supplies`."""

    def __init__(
        self,
        workspace: Workspace,
        reusables: Reusables,
        session: Session,
        meanwhile: Meanwhile,
        *,
        patient: bool,
        trace: bool,
    ) -> None:
        self.workspace, self.device, self.stream = workspace, workspace.device, workspace.stream
        self.session = session
        self.steps: list[Step] = []
        self.kept: list[object] = []
        self.kernel_ms = self.compile_ms = 0.0
        self.kernels_compiled = 0
        self.waits = 0  # For counts, but not in attempts that were undone.
        self.failure_flag = workspace.page.slice(0, 4)
        self._reusables, self._patient, self._trace = reusables, patient, trace
        self._meanwhile = meanwhile
        self._queue: list[Step | _Queued] = []
        self._codes: list[Code] = []
        self._mapped: dict[Hashable, tuple[Reader, object]] = {}
        self._counter_bytes, self._page_bytes = 8, COUNTER_BYTES
        workspace.rewind()
        self._enqueue("clear", self.stream.fill, workspace.page, 0)

    @property
    def shape(self) -> Shape:
        return self.device.shape

    @property
    def largest_table_bytes(self) -> int:
        return self.device.budget.limit // 6

    def new_code(self) -> Code:
        self._codes.append(Code(self))
        return self._codes[-1]

    def close(self) -> None:
        """Lets go of every column that the run read."""
        for code in self._codes:
            code.forget()
        self._codes, self._queue, self._mapped, self.steps, self.kept = [], [], {}, [], []

    def allocate(self, nbytes: int, fill: int | None = None) -> Buffer:
        if fill == 0 and self._page_bytes + aligned(nbytes) <= PAGE_BYTES:
            self._page_bytes += aligned(nbytes)
            return self.workspace.page.slice(self._page_bytes - aligned(nbytes), nbytes)
        buffer = self.workspace.allocate(nbytes)
        if fill is not None:
            self._enqueue("fill", self.stream.fill, buffer, fill)
        return buffer

    def counters(self, count: int) -> Buffer:
        start, self._counter_bytes = self._counter_bytes, self._counter_bytes + -(-count // 2) * 8
        if self._counter_bytes > COUNTER_BYTES:
            raise NotAccelerated("too_large", "The plan has more operators than one run can count for.")
        return self.workspace.page.slice(start, 4 * count)

    def constant(self, array: NDArray[Any]) -> Buffer:
        buffer = self.device.allocate(array.nbytes + CHARS_PADDING)
        self.stream.upload(buffer, array)
        self.kept.append(buffer)
        return buffer

    def encode(self, array: pa.Array, sql_type: SqlType, dictionary: bool) -> Column:
        return encode(array, sql_type, self.device, self.stream, dictionary=dictionary)

    def reuse(self, key: Hashable, make: Callable[[], T], anchor: object = None) -> T:
        def make_for_any_stream() -> T:
            made = make()
            self.stream.synchronize()
            return made

        made = self._reusables.get(key, make_for_any_stream, anchor)
        self.kept.append(made)
        return made

    def map_dictionary(self, call: Call, ref: Ref, dictionary: pa.Array) -> Reader:
        key = (call, id(dictionary))
        if key not in self._mapped:
            self._mapped[key] = (map_entries(self, call, ref, dictionary), dictionary)
        return self._mapped[key][0]

    def launch(
        self,
        program: RowProgram,
        name: str,
        wide: bool = False,
        shared_bytes: int = 0,
        turns: Iterable[Mapping[str, int]] = ({},),
    ) -> None:
        """Launches once for each of `turns`, which gives the arguments that differ."""
        kernel, arguments = program.kernel(name, "WIDE_THREADS" if wide else "THREADS")
        for turn in turns:
            for argument, value in turn.items():
                program.code.bind(argument, value)  # This changes `arguments`, of which each launch keeps a copy.
            self.launch_kernel(kernel, list(arguments), program.rows_visited, wide, shared_bytes)

    def launch_kernel(
        self, kernel: Kernel, arguments: Arguments, rows: int, wide: bool = False, shared_bytes: int = 0
    ) -> None:
        if shared_bytes > self.shape.shared_bytes:
            raise NotAccelerated("too_large", "The aggregates' states do not fit in a block's shared memory.")
        compiling = self.device.compile(kernel)
        self._queue.append(_Queued(kernel, compiling, compiling.done(), arguments, rows, wide, shared_bytes))

    def sort(self, keys: Buffer, ctype: str, rows: int, order: Buffer | None = None) -> None:
        work = functools.partial(self.stream.sort, keys, np.dtype(f"u{int(ctype[1:]) // 8}"), rows, order)
        self._queue.append(Step("sort", work, capturable=False))

    def _enqueue(self, name: str, work: Callable[..., None], *arguments: object) -> None:
        self._queue.append(Step(name, functools.partial(work, *arguments)))

    def attempts(self) -> Iterator[None]:
        """Yields without end. Going round again undoes what the last turn launched and allocated."""
        steps, memory, mapped = len(self.steps) + len(self._queue), self.workspace.mark(), dict(self._mapped)
        counter_bytes, page_bytes, page = self._counter_bytes, self._page_bytes, self.workspace.page
        waits = self.waits
        while True:
            yield
            del self._queue[max(steps - len(self.steps), 0) :], self.steps[steps:]
            self.stream.fill(page.slice(counter_bytes, self._counter_bytes - counter_bytes), 0)
            self.stream.fill(page.slice(page_bytes, self._page_bytes - page_bytes), 0)
            self.stream.synchronize()
            self._counter_bytes, self._page_bytes, self._mapped = counter_bytes, page_bytes, dict(mapped)
            self.waits = waits
            self.workspace.rewind(memory)

    def read(self, counters: Buffer) -> list[int]:
        if self._queue:
            self._flush()
        values: list[int] = self.on_host(counters).tolist()
        return values

    def on_host(self, counters: Buffer) -> NDArray[np.uint32]:
        """A view of the counters as they were last read back, by this run or by its tape."""
        start = counters.address - self.workspace.page.address
        return self.workspace.inbox[start : start + counters.nbytes].view(np.uint32)

    @property
    def host_counters(self) -> NDArray[np.uint8]:
        return self.workspace.inbox[: self._counter_bytes]

    def counters_step(self) -> Step:
        page = self.workspace.page.slice(0, self._counter_bytes)
        return Step("read", functools.partial(self.stream.read_into, self.host_counters, page))

    def _flush(self) -> None:
        queue, self._queue = self._queue, []
        started = time.perf_counter()
        steps = [self._prepare(item) if isinstance(item, _Queued) else item for item in queue]
        self.compile_ms += (time.perf_counter() - started) * 1e3
        self.session.check_interrupt()

        def work() -> None:
            for item, step in zip(queue, steps, strict=True):
                if self._trace:
                    self._run_aloud(item, step)
                else:
                    step.work()
            self.counters_step().work()

        self.kernel_ms += self.stream.run_timed(work, self._meanwhile)
        self.steps += steps
        self.waits += 1
        (failed,) = self.read(self.failure_flag)
        if failed:
            cause = Check(failed).name.lower().replace("_", " ")
            raise NotAccelerated(
                "check_failed", f"A kernel's check fired ({cause}), so DuckDB gives its own answer or error."
            )

    def _prepare(self, queued: _Queued) -> Step:
        while not queued.compiling.done() and wait([queued.compiling], _POLL_SECONDS).not_done:
            self.session.check_interrupt()
            if not self._patient:
                raise NotAccelerated("compiling", "The query's kernels are being compiled in the background.")
        compiled, shape = queued.compiling.result(), self.shape
        self.kernels_compiled += compiled.built and not queued.was_ready
        threads = shape.wide_threads if queued.wide else shape.threads
        blocks = self.device.resident_blocks(compiled, threads, queued.shared_bytes)
        if threads == 1:
            blocks = min(blocks, self.session.settings.threads, -(-queued.rows // _ROWS_A_CORE))
        blocks = max(min(blocks, -(-queued.rows // (threads * shape.tile))), 1)
        late = {at: each for at, each in enumerate(queued.arguments) if isinstance(each, LateArgument)}
        launch = self.device.prepare(compiled, queued.values(), blocks, threads, queued.shared_bytes)
        return Step(queued.kernel.name, functools.partial(self.stream.launch, launch), launch=launch, late=late)

    def _run_aloud(self, item: Step | _Queued, step: Step) -> None:
        self.stream.synchronize()
        started = time.perf_counter()
        step.work()
        self.stream.synchronize()
        seconds = time.perf_counter() - started
        report = f"// {step.name}: {seconds * 1e3:.3f} ms"
        if isinstance(item, _Queued):
            nbytes = item.kernel.array_bytes(item.values())
            report += f", {item.rows:,} rows, {nbytes / seconds / 1e9:.0f} GB/s over its arrays\n{item.kernel.listing}"
        print(report, file=sys.stderr)
