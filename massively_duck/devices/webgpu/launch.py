"""A shader's launch, whose addresses become bindings."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from massively_duck.devices.device import Compiled, Launch
from massively_duck.devices.kernel import Argument, Array
from massively_duck.devices.memory import DeviceError
from massively_duck.devices.webgpu.adapters import Pace
from massively_duck.devices.webgpu.context import ALIGNMENT, Context, Memory, Pipeline
from massively_duck.devices.webgpu.shader import HEADER, Shader

_WORD, _ADDRESS = struct.Struct("<I"), struct.Struct("<Q")
# A turn waits for memory, so one thread takes a few tenths of a second for these.
_MOST_TURNS = 2**18


class Part(NamedTuple):
    """One dispatch of a launch."""

    values: bytes  # The arguments as the shader takes them, padded to where the next may start.
    blocks: int
    rows: int


class _Bound(NamedTuple):
    """A bind group, and what it was made for."""

    group: Any
    uniforms: Any
    addresses: list[int]
    numbers: set[int]  # Of the memory that it names.
    offsets: list[tuple[int, int]]  # The place among the arguments of each array that shares a binding, and its offset.


class ShaderLaunch(Launch):
    __slots__ = ("_bound", "_given", "_parts", "_pointers", "_sizes", "pipeline", "shader")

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
        self._given, self._parts = b"", list[Part]()  # The arguments that were last resolved, and their dispatches.

    def resolve(
        self, context: Context, uniforms: Any, page_bytes: int, pace: Pace
    ) -> tuple[Any, list[Memory], list[Part]]:
        """The bind group, the memory that it names, and the dispatches."""
        given, bound = self._storage.raw, self._bound
        if bound is None or given != self._given or bound.uniforms is not uniforms:
            values = bytearray(ctypes.string_at(self.arguments, len(self._storage) - 16))
            addresses = [_ADDRESS.unpack_from(values, at)[0] for at in self._pointers]
            if bound is None or bound.addresses != addresses or bound.uniforms is not uniforms:
                bound = self._bound = self._bind(context, uniforms, addresses, len(values), page_bytes)
            for at, offset in bound.offsets:
                _WORD.pack_into(values, at, offset)
            self._parts, self._given = list(self._in_parts(values, pace)), given
        return bound.group, context.memories(bound.numbers), self._parts

    def _in_parts(self, values: bytearray, pace: Pace) -> Iterator[Part]:
        extent, tile = self.shader.extent, self.shader.tile
        rows = 0 if extent is None else _WORD.unpack_from(values, self._offsets[extent])[0]
        tiles, step = -(-rows // tile), max(pace.rows // tile // self.threads, 1) * self.threads
        for first in range(0, max(tiles, 1), step):
            count = min(step, tiles - first)
            blocks = self.blocks if extent is None else min(self.blocks, count // self.threads + 1)
            turns = min(pace.turns // (blocks * self.threads), _MOST_TURNS)
            whole = struct.pack("<4I", first, first + count, turns, 0) + values
            yield Part(whole + bytes(-len(whole) % ALIGNMENT), blocks, count * tile)

    def _bind(self, context: Context, uniforms: Any, addresses: list[int], nbytes: int, page_bytes: int) -> _Bound:
        resources = [{"buffer": uniforms, "offset": 0, "size": 4 * len(HEADER) + nbytes}]
        remaining, numbers, offsets = iter(addresses), set(), []
        for binding in self.shader.bindings:
            own = {field: next(remaining) for field in binding.fields}
            start = min(own.values()) // ALIGNMENT * ALIGNMENT
            memory, offset = context.find(start)
            size = max(address - start + max(self._sizes[field], 1) for field, address in own.items())
            size = min(-(-size // 16) * 16, memory.nbytes - offset)
            reach = page_bytes if binding.is_shared else 1
            if max(own.values()) - start >= min(reach, size):
                raise DeviceError(f"An argument of the kernel {self.shader.name} lies outside its binding.")
            numbers.add(memory.number)
            offsets += [(self._offsets[field], address - start) for field, address in own.items() if binding.is_shared]
            for page in range(binding.pages):
                skipped = page * page_bytes if page * page_bytes < size else 0
                resources.append(
                    {"buffer": memory.buffer, "offset": offset + skipped, "size": min(size - skipped, page_bytes)}
                )
        entries = [{"binding": number, "resource": resource} for number, resource in enumerate(resources)]
        with context.calling():
            group = context.device.create_bind_group(layout=self.pipeline.layout, entries=entries)
        return _Bound(group, uniforms, addresses, numbers, offsets)
