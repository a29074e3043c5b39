"""Lends each run of a fragment a workspace, and keeps what plans share on the device."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from weakref import WeakKeyDictionary

from massively_duck.devices.device import Device
from massively_duck.devices.memory import DeviceError
from massively_duck.engine.fragment_run import FragmentRun, Lease
from massively_duck.engine.interpreter import Interpreter
from massively_duck.engine.memory_map import Uploads
from massively_duck.engine.outcome import Outcome
from massively_duck.engine.workspace import Workspace
from massively_duck.engine.zone_route import ZoneProgram
from massively_duck.physical.plan import PhysicalPlan, Target
from massively_duck.physical.reuse import ValueTableCache
from massively_duck.physical.variants import FragmentPlans, Priced, Request
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.storage.column import ResidentTable
from massively_duck.storage.encoding.copy_streams import CopyStream

Tables = Mapping[TableName, ResidentTable]


class Executor:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._trace = os.environ.get("MASSIVELY_DUCK_TRACE", "0") not in ("", "0")
        self.interpreter = Interpreter(device)
        self._idle: list[Lease] = []
        self._copy_streams: list[CopyStream] = []  # Idle ones. Making a GPU's stream takes longer than reading a zone.
        self.value_tables = ValueTableCache()
        self._uploads: Uploads = WeakKeyDictionary()
        device.budget.reclaimers.insert(0, self.free_idle_memory)

    def plan(
        self,
        plans: FragmentPlans,
        tables: Tables,
        values: ParameterValues,
        evaluator: Evaluator,
        priced: Priced | None = None,
    ) -> PhysicalPlan:
        """The plan that a run would start with. Nothing is compiled or run."""
        return plans.variant(self._request(tables, values, evaluator, priced)).plan

    @contextlib.contextmanager
    def start(
        self,
        plans: FragmentPlans,
        tables: Tables,
        values: ParameterValues,
        evaluator: Evaluator,
        wait_for_compiler: bool = True,
        priced: Priced | None = None,
    ) -> Iterator[FragmentRun]:
        """Queues the fragment's kernels. On a GPU the caller may do other work before it calls `finish`."""
        request = self._request(tables, values, evaluator, priced)
        run = FragmentRun(self.device, self.interpreter, plans, request, wait_for_compiler)
        lease = self._lend(run)
        stream = lease.workspace.stream
        try:
            with stream.interruptible(evaluator.check_interrupt):
                run.start(lease)
                yield run
            if not run.has_finished:
                stream.stop()
        except BaseException as error:
            # Kernels may still be reading columns that the caller is about to drop.
            with contextlib.suppress(DeviceError):
                stream.stop()
            if not isinstance(error, DeviceError):
                self._idle.append(lease)
            raise
        self._idle.append(lease)

    def run_zones(self, zones: ZoneProgram, tables: Tables, values: ParameterValues, evaluator: Evaluator) -> Outcome:
        try:
            copy_stream = self._copy_streams.pop()
        except IndexError:
            copy_stream = CopyStream(self.device)
        outcome = zones.run(tables, values, copy_stream, evaluator.check_interrupt)
        self._copy_streams.append(copy_stream)
        return outcome

    def free_idle_memory(self, nbytes: int = 0) -> None:
        """Working memory that no query is using goes before any column does. All of it, however little is wanted."""
        self._idle.clear()
        self._copy_streams.clear()
        self.value_tables.clear()
        self._uploads.clear()

    def close(self) -> None:
        self.free_idle_memory()
        with contextlib.suppress(ValueError):
            self.device.budget.reclaimers.remove(self.free_idle_memory)

    def _lend(self, run: FragmentRun) -> Lease:
        """The idle workspace in which the run's plan is already set up, or else the one last used."""
        for lease in self._idle[::-1]:
            buffer = lease.buffers.get(run.plan)
            if buffer is not None and not (buffer.is_interpreted and run.needs_compiler):
                try:
                    self._idle.remove(lease)
                except ValueError:  # Another thread has taken it.
                    continue
                return lease
        run.await_compiler()
        try:
            return self._idle.pop()
        except IndexError:
            return Lease(Workspace(self.device), WeakKeyDictionary(), self._uploads, self._trace)

    def _request(self, tables: Tables, values: ParameterValues, evaluator: Evaluator, priced: Priced | None) -> Request:
        device = self.device
        target = Target(device.shape, device.is_gpu, device.budget.limit, device.capabilities)
        return Request(tables, values, target, evaluator, self.value_tables, priced)
