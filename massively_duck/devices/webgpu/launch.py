"""A shader's launch, whose addresses become bindings."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from massively_duck.devices.device import Compiled, Launch
from massively_duck.devices.kernel import Argument, Array
from massively_duck.devices.memory import DeviceError
from massively_duck.devices.webgpu.context import ALIGNMENT, Context, Memory, Pipeline
from massively_duck.devices.webgpu.shader import HEADER, Shader

_WORD, _ADDRESS = struct.Struct("<I"), struct.Struct("<Q")


class _Bound(NamedTuple):
    """A bind group, and what it was made for."""

    group: Any
    uniforms: Any
    addresses: list[int]
    starts: list[int]  # The address of each binding.
    offsets: list[tuple[int, int]]  # The place among the arguments of each array that shares a binding, and its offset.


class ShaderLaunch(Launch):
    __slots__ = ("_bound", "_pointers", "_sizes", "pipeline", "shader")

    def __init__(
        self, compiled: Compiled, blocks: int, threads: int, fields: list[bytes], arguments: Sequence[Argument]
    ) -> None:
        super().__init__(compiled, blocks, threads, 0, fields)
        assert isinstance(compiled.kernel, Shader) and isinstance(compiled.owner, Pipeline)
        self.shader, self.pipeline = compiled.kernel, compiled.owner
        # An array that each run sets has no size, and is bound up to the end of its allocation.
        self._sizes = [each.buffer.nbytes if isinstance(each, Array) else 2**32 for each in arguments]
        self._pointers = [self._offsets[field] for binding in self.shader.bindings for field in binding.fields]
        self._bound: _Bound | None = None

    def resolve(self, context: Context, uniforms: Any, page_bytes: int) -> tuple[Any, bytearray, list[Memory], int]:
        """The bind group, the arguments as the shader takes them, the memory that they name, and the rows to visit."""
        values = bytearray(ctypes.string_at(self.arguments, len(self._storage) - 16))
        addresses, bound = [_ADDRESS.unpack_from(values, at)[0] for at in self._pointers], self._bound
        if bound is None or bound.addresses != addresses or bound.uniforms is not uniforms:
            bound = self._bound = self._bind(context, uniforms, addresses, len(values), page_bytes)
        for at, offset in bound.offsets:
            _WORD.pack_into(values, at, offset)
        extent = self.shader.extent
        rows = 0 if extent is None else _WORD.unpack_from(values, self._offsets[extent])[0]
        return bound.group, values, [context.find(start)[0] for start in bound.starts], rows

    def _bind(self, context: Context, uniforms: Any, addresses: list[int], nbytes: int, page_bytes: int) -> _Bound:
        resources = [{"buffer": uniforms, "offset": 0, "size": 4 * len(HEADER) + nbytes}]
        remaining, starts, offsets = iter(addresses), [], []
        for binding in self.shader.bindings:
            own = {field: next(remaining) for field in binding.fields}
            start = min(own.values()) // ALIGNMENT * ALIGNMENT
            memory, offset = context.find(start)
            size = max(address - start + max(self._sizes[field], 1) for field, address in own.items())
            size = min(-(-size // 16) * 16, memory.nbytes - offset)
            reach = page_bytes if binding.is_shared else 1
            if max(own.values()) - start >= min(reach, size):
                raise DeviceError(f"An argument of the kernel {self.shader.name} lies outside its binding.")
            starts.append(start)
            offsets += [(self._offsets[field], address - start) for field, address in own.items() if binding.is_shared]
            for page in range(binding.pages):
                skipped = page * page_bytes if page * page_bytes < size else 0
                resources.append(
                    {"buffer": memory.buffer, "offset": offset + skipped, "size": min(size - skipped, page_bytes)}
                )
        entries = [{"binding": number, "resource": resource} for number, resource in enumerate(resources)]
        with context.calling():
            group = context.device.create_bind_group(layout=self.pipeline.layout, entries=entries)
        return _Bound(group, uniforms, addresses, starts, offsets)
