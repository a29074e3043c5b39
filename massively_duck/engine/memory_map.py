"""Gives each of a physical plan's memories its place on the device."""

from __future__ import annotations

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from massively_duck.codegen.arguments import Array, ColumnPart, Constant, Counter, Memory, Scratch
from massively_duck.devices.memory import Buffer
from massively_duck.engine.workspace import SMALL_RESULT_BYTES, Workspace, aligned
from massively_duck.physical.plan import PhysicalPlan, SortStep, Step
from massively_duck.plan.names import TableName
from massively_duck.storage.column import CHARS_PADDING, ResidentTable

# A fill of its own would take longer than clearing this much more of the first block.
_CLEARED_WITH_COUNTERS_BYTES = 256 * 2**10

# The device's copy of each constant, which lives as long as some plan holds the constant.
Uploads = WeakKeyDictionary[Constant, Buffer]


def memories_of(step: Step) -> list[Memory]:
    if not isinstance(step, SortStep):
        return [argument.memory for argument in step.arguments if isinstance(argument, Array)]
    return [memory for memory in (step.keys, step.counted, step.order) if memory is not None]


class MemoryMap:
    """One block holds the small tables that start at zero, the counters, and a small result, in that order.

    So one fill clears what must be `cleared`, and one copy brings back what is `returned`.
    """

    def __init__(
        self, plan: PhysicalPlan, tables: Mapping[TableName, ResidentTable], workspace: Workspace, uploads: Uploads
    ) -> None:
        self._tables, self._workspace, self._uploads = tables, workspace, uploads
        self.constants: list[Buffer] = []
        used = {memory: number for number, step in enumerate(plan.steps) for memory in memories_of(step)}
        read = dict.fromkeys([plan.failure_flag, *(guard.counter for guard in plan.guards)])
        small = [m for m in used if isinstance(m, Scratch) and m.fill == 0 and m.nbytes <= _CLEARED_WITH_COUNTERS_BYTES]
        unread = [memory for memory in used if isinstance(memory, Counter) and memory not in read]
        result = plan.result.memory
        self.result_returns = result.nbytes <= SMALL_RESULT_BYTES

        places: dict[Memory, tuple[int, int]] = {}
        end = 0
        for memory in list[Memory]([*small, *unread]):
            nbytes = memory.nbytes if isinstance(memory, Scratch) else 8
            places[memory], end = (end, nbytes), end + aligned(nbytes)
        first_returned = end
        for counter in read:
            places[counter], end = (end, 8), end + 8
        cleared = end
        self.result_start = aligned(end) - first_returned
        if self.result_returns:
            places[result], end = (aligned(end), result.nbytes), aligned(end) + result.nbytes

        workspace.rewind()
        block = workspace.allocate(end)
        self.cleared, self.returned = block.slice(0, cleared), block.slice(first_returned, end - first_returned)
        self._buffers = {memory: block.slice(*place) for memory, place in places.items()}
        self._ending: dict[int, list[Scratch]] = {}
        for memory, last in used.items():
            if isinstance(memory, Scratch) and not (memory in places or memory is result or memory.is_viewed):
                self._ending.setdefault(last, []).append(memory)

    def release_after(self, step: int) -> list[Buffer]:
        """Gives back, and returns, the working memory that no later step names."""
        buffers = [self._buffers[memory] for memory in self._ending.get(step, ())]
        for buffer in buffers:
            self._workspace.release(buffer)
        return buffers

    def is_placed(self, memory: Memory) -> bool:
        return memory in self._buffers

    def buffer(self, memory: Memory) -> Buffer:
        """Not for a run's own arrays."""
        if memory not in self._buffers:
            self._buffers[memory] = self._place(memory)
        return self._buffers[memory]

    def _place(self, memory: Memory) -> Buffer:
        match memory:
            case Scratch():
                return self._workspace.allocate(memory.nbytes)
            case ColumnPart(table, column, part):
                buffer: Buffer = getattr(self._tables[table].columns[column], part)
                return buffer
        assert isinstance(memory, Constant)
        upload = self._uploads.get(memory)
        if upload is None:
            upload = self._workspace.device.allocate(memory.data.nbytes + CHARS_PADDING)
            self._workspace.stream.upload(upload, memory.data)
            self._workspace.stream.synchronize()  # Any stream may read it.
            self._uploads[memory] = upload
        self.constants.append(upload)
        return upload
