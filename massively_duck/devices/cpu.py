"""The two devices that run kernels on the host's cores."""

from __future__ import annotations

import ctypes
import functools
import math
import platform
import struct
import weakref
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices import cxx
from massively_duck.devices.cache import cached_binary
from massively_duck.devices.device import Launch, Shape, Stream
from massively_duck.devices.host import HostMemory, HostStream, host_view
from massively_duck.devices.kernel import read_header
from massively_duck.devices.memory import Buffer, DeviceError, DeviceMissing
from massively_duck.machine import core_count

_FOLDER = Path(__file__).parent
_FAILURES = {1: "ran out of host memory", 2: "left threads waiting at a barrier that others never reach"}
_STOPPED = 3
_Question = ctypes.CFUNCTYPE(ctypes.c_int)

# NumPy cannot be interrupted, so it sorts no more than this at a time.
_SORT_PIECE_ROWS = 2**21
# A pass of the radix sort starts its threads twice, and writes to as many places at once as a core's cache holds.
_SORTED_ROWS_A_CORE, _MOST_DIGIT_BITS = 2**16, 11
# Past three passes, two passes over the leading bits leave runs that a core sorts quicker in its cache.
_MOST_PASSED_BITS, _LEADING_BITS = 3 * _MOST_DIGIT_BITS, 2 * _MOST_DIGIT_BITS
_FILLED_BYTES_A_CORE = 2**21
_SURVEY, _SET_ASIDE, _COUNT_DIGITS, _SCATTER, _FINISH = range(5)  # See host_sort.cpp.
_Rows = tuple[NDArray[Any], NDArray[np.uint64]]  # Keys, and their old positions.


def _sorting_blocks(rows: int, cores: int) -> int:
    return max(min(cores, core_count(), rows // _SORTED_ROWS_A_CORE), 1)


def _with_shim(source: str) -> str:
    return read_header(_FOLDER / "host_shim.h") + source


@functools.cache
def _grid_runner(compiler: str, emulate: bool) -> ctypes.CDLL:
    flags = ("-O1", "-pthread", *(["-DEMULATOR"] if emulate else []))
    binary, _ = cached_binary(
        _with_shim(read_header(_FOLDER / "host_grid.cpp") + read_header(_FOLDER / "host_sort.cpp")),
        f"{cxx.identity(compiler)} {flags}",
        lambda source: cxx.build_library(compiler, source, flags),
    )
    library = cxx.load_library(binary)
    library.run_grid.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 3, _Question]
    return library


def _answers(stream: weakref.ref[_CoreStream], raised: list[BaseException]) -> Generator[bool, None, None]:
    """Tells a running grid, each time it asks, whether to stop. What stopped it is added to `raised`.

    An exception cannot pass through C. Ctrl-C would strike a function before its `try`; a generator resumes inside.
    """
    while True:
        try:
            yield bool(raised)  # The first answer only enters the `try`.
            while True:
                _check(stream())
                yield False
        except GeneratorExit:
            raise
        except BaseException as error:
            raised.append(error)


def _check(stream: _CoreStream | None) -> None:
    if stream is not None and stream._check_interrupt is not None:
        stream._check_interrupt()


class _CoreStream(HostStream):
    def __init__(self, device: Cpu) -> None:
        self._device = device
        self._raised: list[BaseException] = []
        answers = _answers(weakref.ref(self), self._raised)
        next(answers)
        self._is_interrupted = _Question(answers.__next__)

    @property
    def _runner(self) -> ctypes.CDLL:
        return _grid_runner(self._device.compiler, self._device.emulates)

    def _run(self, name: str, entry: object, arguments: object, blocks: int, threads: int, shared_bytes: int) -> None:
        _check(self)
        failure = self._runner.run_grid(entry, arguments, blocks, threads, shared_bytes, self._is_interrupted)
        if failure == _STOPPED:
            raise self._raised.pop()
        if failure:
            raise DeviceError(f"The kernel {name} {_FAILURES[failure]}.")

    def launch(self, launch: Launch) -> None:
        compiled, grid = launch.compiled, (launch.blocks, launch.threads, launch.shared_bytes)
        self._run(compiled.kernel.name, compiled.entry, launch.arguments, *grid)

    def fill_on_cores(self, buffer: Buffer, byte: int, cores: int) -> None:
        blocks = min(cores, self._device.shape.multiprocessors, buffer.nbytes // _FILLED_BYTES_A_CORE)
        if blocks < 2:
            self.fill(buffer, byte)
        else:
            self._run(
                "fill", self._runner.fill_bytes, struct.pack("P2Q", buffer.address, buffer.nbytes, byte), blocks, 1, 0
            )

    def sort(self, keys: Buffer, dtype: np.dtype[Any], rows: int, order: Buffer | None = None, cores: int = 1) -> None:
        values = host_view(keys.slice(0, rows * dtype.itemsize)).view(dtype)
        if order is None:
            self._sort_in_pieces(values)
            return
        positions = host_view(order.slice(0, 8 * rows)).view(np.uint64)
        self._radix_sort(values, positions, cores)

    def _radix_sort(self, keys: NDArray[Any], order: NDArray[np.uint64], cores: int) -> None:
        """Least significant digit first, over only the bits in which the keys differ, or the leading ones of many.

        The rows that a filter has dropped have the greatest key, and are set aside before that.
        """
        found = np.zeros((_sorting_blocks(len(keys), cores), 4), np.uint64)
        self._sort_pass(_SURVEY, (keys, order), (keys, order), found)
        if not found[:, 3].any():
            return
        ever_set, ever_clear = np.bitwise_or.reduce(found[:, :2]).tolist()
        varying, rows = ever_set & ever_clear, int(found[:, 2].sum())
        home = keys[:rows], order[:rows]
        old, new = home, (np.empty_like(home[0]), np.empty_like(home[1]))
        if rows < len(keys):
            lesser_before = found[:, 2].cumsum() - found[:, 2]
            rows_before = np.arange(len(found), dtype=np.uint64) * len(keys) // len(found)
            starts = np.column_stack([rows + rows_before - lesser_before, lesser_before])
            self._sort_pass(_SET_ASIDE, (keys, order), new, starts)
            keys[rows:], old, new = np.iinfo(keys.dtype).max, new, old
        blocks = _sorting_blocks(rows, cores)
        places = [place for place in range(64) if varying >> place & 1]
        run_shift = places[-_LEADING_BITS] if len(places) > _MOST_PASSED_BITS else 0
        varying = varying >> run_shift << run_shift
        while varying:
            shift = (varying & -varying).bit_length() - 1
            left = varying.bit_length() - shift
            bits = math.ceil(left / math.ceil(left / _MOST_DIGIT_BITS))
            counts = np.zeros((blocks, 1 << bits), np.uint64)
            self._sort_pass(_COUNT_DIGITS, old, new, counts, shift)
            ends = counts.T.cumsum().reshape(-1, blocks).T
            self._sort_pass(_SCATTER, old, new, np.ascontiguousarray(ends - counts), shift)
            old, new, varying = new, old, varying >> shift + bits << shift + bits
        if run_shift:
            # No run may be shared, so each block starts at the start of one.
            firsts = old[0][np.arange(blocks) * rows // blocks] >> run_shift << run_shift
            starts = np.append(old[0][:rows].searchsorted(firsts), rows).astype(np.uint64)
            self._sort_pass(_FINISH, old, new, np.column_stack([starts[:-1], starts[1:]]), run_shift)
        if old is not home:
            keys[:rows], order[:rows] = old

    def _sort_pass(self, job: int, old: _Rows, new: _Rows, table: NDArray[np.uint64], shift: int = 0) -> None:
        """`table` has a row for each block."""
        arrays = (each.ctypes.data for each in (old[0], new[0], old[1], new[1], table))
        arguments = struct.pack("5P5Q", *arrays, len(old[0]), old[0].itemsize, job, shift, table.shape[1])
        self._run("sort", self._runner.sort_with_order, arguments, len(table), 1, 0)

    def _sort_in_pieces(self, values: NDArray[Any]) -> None:
        _check(self)
        if len(values) <= _SORT_PIECE_ROWS:
            values.sort()
            return
        half = len(values) // 2
        values.partition(half)
        self._sort_in_pieces(values[:half])
        self._sort_in_pieces(values[half:])


class Cpu(HostMemory):
    """Blocks of one thread, one a core."""

    name = "cpu"
    runs_kernels = True
    emulates = False
    flags: tuple[str, ...] = ("-O3", "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native")

    def __init__(self, memory_limit: int | None) -> None:
        super().__init__(memory_limit)
        compiler = cxx.find_compiler()
        if compiler is None:
            raise DeviceMissing(f"The {self.name} device needs a C++ compiler. {cxx.REMEDY}")
        self.compiler = compiler

    @property
    def description(self) -> str:
        return f"{core_count()} CPU cores, through {Path(self.compiler).name}"

    @functools.cached_property
    def shape(self) -> Shape:
        # "Shared" memory is a core's own table. Even past its caches, that beats atomics on a common one.
        return Shape(threads=1, wide_threads=1, tile=256, multiprocessors=core_count(), shared_bytes=16 * 2**20)

    def stream(self) -> Stream:
        return _CoreStream(self)

    def warm_up(self) -> None:
        _grid_runner(self.compiler, self.emulates)

    def _target(self) -> str:
        return f"{cxx.identity(self.compiler)} {self.flags} {_with_shim('')}"

    def _build(self, source: str) -> bytes:
        flags = (*self.flags, *cxx.without_standard_libraries(self.compiler))
        return cxx.build_library(self.compiler, _with_shim(source), flags)

    def _load(self, binary: bytes, name: str) -> tuple[int, object]:
        library = cxx.load_library(binary)
        # A ctypes function would keep the library in a reference cycle.
        return ctypes.addressof(ctypes.c_char.in_dll(library, name)), library


class Emulator(Cpu):
    """GPU-shaped blocks whose threads are fibres, to test barriers and shuffles without a GPU."""

    name = "emulator"
    emulates = True
    poison = 0xA5
    flags = ("-O0", "-DEMULATOR")

    @property
    def description(self) -> str:
        return f"an emulated GPU, through {Path(self.compiler).name}"

    @functools.cached_property
    def shape(self) -> Shape:
        return Shape(
            threads=64, wide_threads=128, tile=8, multiprocessors=3, shared_bytes=48 * 2**10, cache_bytes=2**19
        )
