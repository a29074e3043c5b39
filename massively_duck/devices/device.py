"""What every device and stream can do."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.cache import cached_binary, has_binary
from massively_duck.devices.kernel import Argument, Kernel, as_struct, field_writer, pack_arguments
from massively_duck.devices.memory import Budget, Buffer
from massively_duck.machine import core_count

# So many kernels stay loaded without a launch that holds them. On Linux each takes 5 of a process's 65,530 mappings.
MAX_CACHED_KERNELS = 1024


class Shape(NamedTuple):
    """A device's sizes. The first three repeat the constants in `prelude.cuh`."""

    threads: int
    wide_threads: int
    tile: int
    multiprocessors: int
    shared_bytes: int
    cache_bytes: int = 0  # The cache in which atomics on device memory are done, if there is one.


class Capabilities(NamedTuple):
    """What a device's kernels can do, which planning reads. The defaults are those of the devices that compile C++."""

    language: Literal["cpp", "wgsl"] = "cpp"
    doubles: bool = True  # Without them, doubles are added and multiplied in integers, with the same results.
    wide_atomics: bool = True  # Of 64 bits.
    bindings: int = 2**31  # The buffers of one kernel, where a long array takes one for each `binding_bytes`.
    binding_bytes: int = 2**62
    array_bytes: int = 2**62  # Of one allocation.
    cuts_loops_short: bool = False  # So a kernel must check that it has not.
    assumed_cache_bytes: int = 0  # What to plan for, where the shape cannot tell.
    interprets: bool = True  # So a plan can run before its kernels are compiled.
    encodes_columns: bool = True  # Otherwise the host does.
    makes_arrays: bool = True  # For `arrays()`. Otherwise they are made from a result on the host.
    library_functions: bool = True  # C's logarithms, powers and trigonometry.
    takes_any_program: bool = True  # Otherwise any plan may be declined as it is rendered, as for its bindings.


@dataclass(frozen=True, slots=True)
class Compiled:
    kernel: Kernel
    entry: int
    owner: object  # The kernel is unloaded when this is dropped.
    built: bool  # False if it came from the disk cache.


class Launch:
    """A checked launch. It keeps its kernel loaded, but no memory alive: it holds addresses and not buffers."""

    __slots__ = ("_offsets", "_storage", "arguments", "blocks", "compiled", "shared_bytes", "threads")

    def __init__(self, compiled: Compiled, blocks: int, threads: int, shared_bytes: int, fields: list[bytes]) -> None:
        self.compiled, self.blocks, self.threads, self.shared_bytes = compiled, blocks, threads, shared_bytes
        packed, self._offsets = as_struct(fields)
        self._storage = ctypes.create_string_buffer(len(packed) + 16)
        self.arguments = -(-ctypes.addressof(self._storage) // 16) * 16
        ctypes.memmove(self.arguments, packed, len(packed))

    def setter(self, position: int) -> Callable[[Any], None]:
        """A function that gives one argument a new number or address. Launches that are queued keep their own."""
        start = self.arguments - ctypes.addressof(self._storage) + self._offsets[position]
        return field_writer(self.compiled.kernel.fields[position], self._storage, start)


class Stream(ABC):
    """An ordered queue of work, for one thread at a time."""

    _check_interrupt: Callable[[], None] | None = None
    _elapsed_ms = 0.0

    @contextlib.contextmanager
    def interruptible(self, check_interrupt: Callable[[], None]) -> Iterator[None]:
        """Within this, Ctrl-C or an exception from `check_interrupt` stops the stream's kernels and is then raised.

        What those kernels were writing is left undefined. The stream can be used again.
        """
        self._check_interrupt = check_interrupt
        try:
            yield
        finally:
            self._check_interrupt = None

    @abstractmethod
    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        """Copies `array` to the start of `buffer`. Staging memory must live until `synchronize`."""

    @abstractmethod
    def read_into(self, array: NDArray[np.uint8], buffer: Buffer) -> None:
        """Copies `buffer` to the start of `array`, which holds the bytes after `synchronize`."""

    @abstractmethod
    def copy(self, target: Buffer, source: Buffer) -> None: ...

    @abstractmethod
    def fill(self, buffer: Buffer, byte: int) -> None: ...

    def fill_on_cores(self, buffer: Buffer, byte: int, cores: int) -> None:
        """As `fill`, on up to so many of the host's cores if they are the device."""
        self.fill(buffer, byte)

    @abstractmethod
    def launch(self, launch: Launch) -> None: ...

    @abstractmethod
    def sort(self, keys: Buffer, dtype: np.dtype[Any], rows: int, order: Buffer | None = None, cores: int = 1) -> None:
        """Sorts `keys` in place, stably, on up to so many `cores`. `order` receives their old positions, in 8 bytes."""

    @abstractmethod
    def recode(
        self,
        target: Buffer,
        target_dtype: np.dtype[Any],
        source: Buffer,
        source_dtype: np.dtype[Any],
        rows: int,
        *,
        multiply: int = 1,
        add: int = 0,
        table: Buffer | None = None,
        nulls: Buffer | None = None,
    ) -> None:
        """`target[i] = (table[source[i]] if table else source[i]) * multiply + add`, wrapping; 0 where `nulls[i]`."""

    @abstractmethod
    def synchronize(self) -> None: ...

    def download(self, buffer: Buffer) -> NDArray[np.uint8]:
        array = np.empty(buffer.nbytes, np.uint8)
        self.read_into(array, buffer)
        self.synchronize()
        return array

    def start_timed(self, work: Callable[[], None]) -> None:
        """Queues `work`, which a device without a queue does at once."""
        started = time.perf_counter()
        work()
        self._elapsed_ms = (time.perf_counter() - started) * 1e3

    def wait_timed(self) -> float:
        """Waits for what `start_timed` queued, and gives its time in milliseconds."""
        return self._elapsed_ms

    def run_timed(self, work: Callable[[], None]) -> float:
        self.start_timed(work)
        return self.wait_timed()

    def stop(self) -> None:  # noqa: B027
        """Ends the running kernel and those queued behind it, and waits for them."""

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to repeat `work`, which may only launch, fill, copy, and read into staging memory."""
        return work


# The least recently used first.
_compiled: OrderedDict[tuple[str, Kernel], Future[Compiled]] = OrderedDict()
_compiled_lock = threading.RLock()
_compiler_slots = threading.Semaphore(core_count())


def _forget_compiles() -> None:
    global _compiled_lock, _compiler_slots
    _compiled_lock = threading.RLock()
    _compiled.clear()
    _compiler_slots = threading.Semaphore(core_count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_compiles)


class Device(ABC):
    """One database's handle on a device. Compiled kernels are shared by the whole process."""

    name: str
    is_gpu = False
    runs_kernels = True
    capabilities = Capabilities()
    # The byte that working memory holds before a run writes it. A real device leaves whatever was there.
    poison: int | None = None
    budget: Budget

    def __init__(self) -> None:
        self.built = 0  # Kernels that were not on disk.
        self._compiling: dict[Future[Compiled], threading.Thread] = {}

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    def expected_shape(self) -> Shape:
        """Its shape, or a likely one if asking would start it."""
        return self.shape

    @abstractmethod
    def allocate(self, nbytes: int, *, streamed: bool = False) -> Buffer:
        """Uninitialised bytes, aligned to 256. Streamed ones lie on the host and outside the budget."""

    @abstractmethod
    def new_array(self, rows: int, dtype: np.dtype[Any]) -> tuple[Any, Buffer]:
        """An uninitialised array for the user to keep, outside the budget, and its bytes. Any stream may write them."""

    @abstractmethod
    def adopt_array(self, array: NDArray[Any]) -> Any:
        """The same kind of array with these values, which any stream may read. It may be `array` itself."""

    @abstractmethod
    def staging(self, nbytes: int) -> NDArray[np.uint8]:
        """Host memory that copies quickly to and from the device."""

    @abstractmethod
    def view(self, buffer: Buffer) -> NDArray[np.uint8] | None:
        """The buffer's own bytes, if the host can address them."""

    @abstractmethod
    def stream(self) -> Stream: ...

    @abstractmethod
    def warm_up(self) -> None:
        """Pays the one-off costs of a first launch."""

    @abstractmethod
    def resident_blocks(self, compiled: Compiled, threads: int, shared_bytes: int) -> int:
        """How many blocks of this kernel run at once."""

    @abstractmethod
    def is_on_disk(self, kernel: Kernel) -> bool: ...

    @abstractmethod
    def _make(self, kernel: Kernel) -> Compiled:
        """Compiles and loads it. Work that takes a core is done within `_compiler_slot`."""

    def trim(self) -> None:  # noqa: B027
        """Hands back the device memory that is pooled but not in use."""

    def release(self) -> None:
        """Waits for compiles in flight, and hands pooled memory back."""
        for thread in list(self._compiling.values()):
            with contextlib.suppress(RuntimeError):
                thread.join()

    def compile(self, kernel: Kernel) -> Future[Compiled]:
        """Starts compiling, unless the kernel is among those last used. A failure is not remembered."""
        key = (self.name, kernel)
        future: Future[Compiled] = Future()
        with _compiled_lock:
            known = _compiled[key] = _compiled.pop(key, future)
            evicted = [_compiled.popitem(last=False) for _ in range(len(_compiled) - MAX_CACHED_KERNELS)]
        del evicted  # Unloads them, now that the lock is free.
        if known is future:
            thread = threading.Thread(target=self._compile, args=(kernel, future), name="massively-duck-compile")
            self._compiling[future] = thread
            try:
                thread.start()
            except RuntimeError:
                self._compile(kernel, future)
        return known

    def is_loaded(self, kernel: Kernel) -> bool:
        """Whether `compile` would have it at once."""
        future = _compiled.get((self.name, kernel))
        return future is not None and future.done()

    def _compile(self, kernel: Kernel, future: Future[Compiled]) -> None:
        try:
            compiled = self._make(kernel)
            self.built += compiled.built
            future.set_result(compiled)
        except BaseException as error:
            with _compiled_lock:
                _compiled.pop((self.name, kernel), None)
            future.set_exception(error)
        finally:
            self._compiling.pop(future, None)

    def _compiler_slot(self) -> threading.Semaphore:
        return _compiler_slots

    def prepare(
        self, compiled: Compiled, arguments: Sequence[Argument], blocks: int, threads: int, shared_bytes: int = 0
    ) -> Launch:
        if blocks < 1 or threads < 1 or shared_bytes > self.shape.shared_bytes:
            raise ValueError(f"{compiled.kernel.name}: {blocks} blocks of {threads} with {shared_bytes} shared bytes")
        return Launch(compiled, blocks, threads, shared_bytes, pack_arguments(compiled.kernel, arguments, self.name))


class CppDevice(Device):
    """A device whose kernels are C++, built into binaries that are kept on disk."""

    @abstractmethod
    def _target(self) -> str:
        """All that a binary depends on beside its source."""

    @abstractmethod
    def _build(self, source: str) -> bytes: ...

    @abstractmethod
    def _load(self, binary: bytes, name: str) -> tuple[int, object]:
        """An entry point, and what keeps it valid."""

    def is_on_disk(self, kernel: Kernel) -> bool:
        return has_binary(kernel.source, self._target())

    def _make(self, kernel: Kernel) -> Compiled:
        binary, built = cached_binary(kernel.source, self._target(), self._build_in_turn)
        return Compiled(kernel, *self._load(binary, kernel.name), built)

    def _build_in_turn(self, source: str) -> bytes:
        """Only a build takes a slot, so a binary on disk never waits behind one."""
        with self._compiler_slot():
            return self._build(source)
