"""The adapters that wgpu finds, and what each can do."""

from __future__ import annotations

import functools
import importlib.util
import re
from typing import Any, NamedTuple

from massively_duck.devices.device import Capabilities, Shape
from massively_duck.devices.memory import DeviceMissing

INSTALL = 'Run: pip install "massively-duck[webgpu]"'
INTEGERS, DOUBLES = "shader-int64", "shader-f64"
WIDE_ATOMICS = "shader-int64-atomic-all-ops", "shader-int64-atomic-min-max"

THREADS, TILE = 256, 8
# A kernel finds a byte of an array by a 32-bit offset.
_MOST_ARRAY_BYTES = 2**32 - 2**10
# Of a workgroup's memory, this much is kept for its counters and the bits of its stripes.
_COUNTER_BYTES = 2304
# WebGPU does not tell an adapter's last-level cache. This is typical of a desktop's CPU or GPU.
_CACHE_BYTES = 2**23
# Metal has 31 buffers a kernel, of which one holds the arguments and one the others' lengths.
_METAL_BINDINGS, _METAL_SHARED_BYTES = 29, 32 * 2**10


class Pace(NamedTuple):
    """How much work an adapter is given at once, so that the system's watchdog, often two seconds, never ends it."""

    blocks: int
    rows: int  # Of one dispatch, and of all in one submission.
    turns: int  # Of the loops over a join's matches, in all of a dispatch's threads.
    spin_seconds: float  # A wait polls for so long, since a thread that sleeps in the driver is slow to wake.


# Best first. WebGPU does not tell a GPU's size. The rows allow a slow card of each kind 10 or 40 ns for a row.
PACES = {
    "discrete": Pace(1024, 2**26, 2**32, 0.02),
    "integrated": Pace(256, 2**24, 2**30, 0.005),
    "software": Pace(16, 2**18, 2**28, 0),
}
_KINDS = {"DiscreteGPU": "discrete", "CPU": "software"}


class Adapter(NamedTuple):
    """An adapter and its driver, as plain data."""

    model: str
    backend: str
    driver: str
    kind: str
    doubles: bool
    wide_atomics: bool
    bindings: int
    binding_bytes: int
    buffer_bytes: int
    shared_bytes: int
    most_threads: int

    @property
    def description(self) -> str:
        return f"{self.model} through {self.backend}, {self.driver}".removesuffix(", ")

    @property
    def is_software(self) -> bool:
        return self.kind == "software"

    @property
    def portable(self) -> Adapter:
        """With no more features than Metal has, and no greater limits."""
        return self._replace(
            doubles=False,
            wide_atomics=False,
            bindings=min(self.bindings, _METAL_BINDINGS),
            shared_bytes=min(self.shared_bytes, _METAL_SHARED_BYTES),
            most_threads=THREADS,  # Metal allows a kernel fewer threads the more registers it needs.
        )

    @property
    def shape(self) -> Shape:
        wide_threads = 2 * THREADS if self.most_threads >= 2 * THREADS and not self.is_software else THREADS
        shared_bytes, cache_bytes = self.shared_bytes - _COUNTER_BYTES, _CACHE_BYTES * self.is_software
        return Shape(THREADS, wide_threads, TILE, PACES[self.kind].blocks // 8, shared_bytes, cache_bytes)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            "wgsl",
            self.doubles,
            self.wide_atomics,
            self.bindings,
            1 << self.binding_bytes.bit_length() - 1,
            min(self.buffer_bytes // 256 * 256, _MOST_ARRAY_BYTES),
            cuts_loops_short=self.is_software,
            assumed_cache_bytes=_CACHE_BYTES,
            interprets=False,
            encodes_columns=False,
            makes_arrays=False,
            library_functions=False,
            takes_any_program=False,
        )


def parse_name(device: str) -> tuple[int, bool] | None:
    """The number in a name such as `webgpu`, `webgpu:1` or `webgpu:1:portable`, and whether it is portable."""
    found = re.fullmatch(r"webgpu(?::([0-9]+))?(:portable)?", device)
    return (int(found[1] or 0), bool(found[2])) if found else None


def is_installed() -> bool:
    return importlib.util.find_spec("wgpu") is not None


@functools.cache
def found_adapters() -> dict[Adapter, Any]:
    """Those that have 64-bit integers, best first, each with wgpu's handle. The first call takes about a second."""
    if not is_installed():
        raise DeviceMissing(f"The webgpu device needs the wgpu package. {INSTALL}")
    try:
        import wgpu

        handles = wgpu.gpu.enumerate_adapters_sync()
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceMissing(f"The wgpu package did not start: {error}") from error
    found: dict[Adapter, Any] = {}
    for handle in handles:
        if INTEGERS in handle.features:
            adapter = _described(handle)
            twins = sum(other.model.startswith(adapter.model) and other.backend == adapter.backend for other in found)
            found[adapter._replace(model=f"{adapter.model} #{twins + 1}") if twins else adapter] = handle
    return dict(sorted(found.items(), key=lambda item: list(PACES).index(item[0].kind)))


def adapter_at(index: int) -> Adapter:
    adapters = list(found_adapters())
    if not adapters:
        raise DeviceMissing(
            "wgpu finds no adapter with 64-bit integers. Install the GPU's Vulkan driver, or choose device='cpu'."
        )
    if index >= len(adapters):
        listed = "; ".join(f"webgpu:{number} is {adapter.description}" for number, adapter in enumerate(adapters))
        raise DeviceMissing(f"There is no webgpu:{index}. {listed}.")
    return adapters[index]


def _described(handle: Any) -> Adapter:
    info, limits = handle.info, handle.limits
    adapter = Adapter(
        info["device"],
        info["backend_type"],
        info["description"],
        _KINDS.get(info["adapter_type"], "integrated"),
        DOUBLES in handle.features,
        handle.features >= set(WIDE_ATOMICS),
        limits["max-storage-buffers-per-shader-stage"],
        limits["max-storage-buffer-binding-size"],
        limits["max-buffer-size"],
        limits["max-compute-workgroup-storage-size"],
        min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
    )
    return adapter.portable if adapter.backend == "Metal" else adapter._replace(bindings=min(adapter.bindings, 512))
