"""Runs fragments as kernels: in full the first time, and from a tape after that."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Hashable, Mapping
from functools import partial

from massively_duck.devices.device import Device, Meanwhile
from massively_duck.devices.memory import DeviceError
from massively_duck.execute.first_run import first_run
from massively_duck.execute.outcome import Outcome
from massively_duck.execute.reuse import Reusables
from massively_duck.execute.run import Run
from massively_duck.execute.workspace import Workspace
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Node
from massively_duck.plan.session import Session
from massively_duck.store.column import ResidentTable


class Program:
    """A fragment's plan. Tapes are filed under it, and go when it does."""

    def __init__(self, root: Node) -> None:
        self.root = root


class Executor:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.trace = os.environ.get("MASSIVELY_DUCK_TRACE", "0") not in ("", "0")
        self._idle: list[Workspace] = []
        self._reusables = Reusables()
        device.budget.reclaimers.insert(0, self._reclaim)

    def run(
        self,
        program: Program,
        tables: Mapping[TableName, ResidentTable],
        session: Session,
        wait_for_compiler: bool = True,
        meanwhile: Meanwhile = None,
    ) -> Outcome:
        """`meanwhile` is called whenever the host would otherwise only wait for kernels."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.device)
        try:
            key = (
                session.settings,
                *((table.rows, *(column.serial for column in table.columns.values())) for table in tables.values()),
            )
            outcome = self._replay(workspace, program, key, meanwhile)
            if outcome is None:
                workspace.tapes.pop(program, None)
                new_run = partial(
                    Run, workspace, self._reusables, session, meanwhile, patient=wait_for_compiler, trace=self.trace
                )
                outcome, tape = first_run(new_run, program.root, tables, key)
                if tape is not None:
                    workspace.tapes[program] = tape
        except BaseException as error:
            # Kernels may still be reading columns that the caller is about to drop.
            with contextlib.suppress(DeviceError):
                workspace.stream.synchronize()
            if not isinstance(error, DeviceError):
                self._idle.append(workspace)
            raise
        self._idle.append(workspace)
        return outcome

    def _replay(self, workspace: Workspace, program: Program, key: Hashable, meanwhile: Meanwhile) -> Outcome | None:
        tape = workspace.tapes.get(program)
        if tape is None or tape.key != key or self.trace:
            return None
        kernel_ms = tape.replay(workspace.stream, meanwhile)
        if kernel_ms is None:
            return None
        return Outcome(tape.collect(), tape.rows_scanned, tape.bytes_scanned, kernel_ms, 0.0, tape.kernels)

    def _reclaim(self, nbytes: int) -> None:
        """Working memory that no query is using goes before any column does."""
        self._idle.clear()
        self._reusables.clear()

    def close(self) -> None:
        self._reclaim(0)
        with contextlib.suppress(ValueError):
            self.device.budget.reclaimers.remove(self._reclaim)
