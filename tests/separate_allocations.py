"""A pytest plugin for compute-sanitizer, which sees an overrun only where a buffer is an allocation of its own."""

from types import SimpleNamespace

from massively_duck.devices.cuda import Cuda
from massively_duck.engine.workspace import Workspace


def pytest_configure():
    start = Cuda._start

    def start_without_a_pool(device):
        start(device)
        cuda = device.context.cupy.cuda
        device.pool = SimpleNamespace(
            malloc=lambda nbytes: cuda.MemoryPointer(cuda.Memory(nbytes), 0),
            total_bytes=lambda: 0,
            free_all_blocks=lambda: None,
        )

    def allocate(workspace, nbytes):
        workspace.separate.append(workspace.device.allocate(nbytes))
        return workspace.separate[-1]

    def rewind_and_free(workspace):
        workspace.generation += 1  # Every earlier command buffer points into what is freed here.
        workspace.separate = []

    Cuda._start, Workspace.allocate, Workspace.rewind = start_without_a_pool, allocate, rewind_and_free
    Workspace.release = lambda workspace, buffer: None
