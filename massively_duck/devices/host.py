"""Host memory as a device: all that `none` is, and the ground that `cpu` and `emulator` stand on."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.device import Compiled, CppDevice, Launch, Shape, Stream
from massively_duck.devices.memory import Allocation, Budget, Buffer, DeviceMissing, OutOfDeviceMemory

_ALIGNMENT = 256


def host_view(buffer: Buffer) -> NDArray[np.uint8]:
    """An array over a buffer in host memory, which it keeps alive."""
    window = _Window(buffer)
    return np.asarray(window)


class _Window:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (buffer.nbytes,),
            "data": (buffer.address, False),
        }


def _rows(buffer: Buffer, dtype: np.dtype[Any], rows: int) -> NDArray[Any]:
    return host_view(buffer.slice(0, rows * np.dtype(dtype).itemsize)).view(dtype)


class HostStream(Stream):
    """Does each piece of work at once."""

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        array = np.ascontiguousarray(array)
        ctypes.memmove(buffer.slice(0, array.nbytes).address, array.ctypes.data, array.nbytes)

    def read_into(self, array: NDArray[np.uint8], buffer: Buffer) -> None:
        array[: buffer.nbytes] = host_view(buffer)

    def copy(self, target: Buffer, source: Buffer) -> None:
        ctypes.memmove(target.slice(0, source.nbytes).address, source.address, source.nbytes)

    def fill(self, buffer: Buffer, byte: int) -> None:
        ctypes.memset(buffer.address, byte, buffer.nbytes)

    def launch(self, launch: Launch) -> None:
        raise DeviceMissing("device='none' runs no kernels.")

    def sort(self, keys: Buffer, dtype: np.dtype[Any], rows: int, order: Buffer | None = None, cores: int = 1) -> None:
        raise DeviceMissing("device='none' runs no kernels.")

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
        values, result = _rows(source, source_dtype, rows), _rows(target, target_dtype, rows)
        if table is not None:
            values = _rows(table, np.dtype("u4"), table.nbytes // 4).take(values, mode="clip")
        np.copyto(result, values, casting="unsafe")
        modulus = 1 << 8 * result.itemsize
        if multiply != 1:
            result *= result.dtype.type(multiply % modulus)
        if add:
            result += result.dtype.type(add % modulus)
        if nulls is not None:
            result *= _rows(nulls, np.dtype("u1"), rows) == 0

    def synchronize(self) -> None:
        pass


class HostMemory(CppDevice):
    """Holds columns for the zone maps, and runs no kernels."""

    name = "none"
    runs_kernels = False

    def __init__(self, memory_limit: int | None, why: str = "device='none' runs no kernels.") -> None:
        super().__init__()
        self.budget = Budget(memory_limit)
        self._why = why

    @property
    def description(self) -> str:
        return self._why

    @property
    def shape(self) -> Shape:
        raise DeviceMissing(self._why)

    def allocate(self, nbytes: int, *, streamed: bool = False) -> Buffer:
        counted = 0 if streamed else nbytes
        self.budget.take(counted)
        allocation = Allocation(None, counted, self.budget)
        try:
            allocation.memory = memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except MemoryError as error:
            raise OutOfDeviceMemory(f"The host has no {nbytes:,} bytes to spare; lower memory_limit.") from error
        address = memory.ctypes.data
        return Buffer(address + -address % _ALIGNMENT, nbytes, self.name, allocation, streamed)

    def new_array(self, rows: int, dtype: np.dtype[Any]) -> tuple[Any, Buffer]:
        array = np.empty(rows, dtype)
        return array, Buffer(array.ctypes.data, array.nbytes, self.name, array)

    def adopt_array(self, array: NDArray[Any]) -> Any:
        return array

    def staging(self, nbytes: int) -> NDArray[np.uint8]:
        return np.empty(nbytes, np.uint8)

    def view(self, buffer: Buffer) -> NDArray[np.uint8] | None:
        return host_view(buffer)

    def stream(self) -> Stream:
        return HostStream()

    def warm_up(self) -> None:
        pass

    def resident_blocks(self, compiled: Compiled, threads: int, shared_bytes: int) -> int:
        return self.shape.multiprocessors

    def _target(self) -> str:
        raise DeviceMissing(self._why)

    def _build(self, source: str) -> bytes:
        raise DeviceMissing(self._why)

    def _load(self, binary: bytes, name: str) -> tuple[int, object]:
        raise DeviceMissing(self._why)
