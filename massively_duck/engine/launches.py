"""A step's launch in either tier: its own compiled kernel, or the interpreter with the step's bytecode."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from massively_duck.codegen.interpreter.assembler import assemble
from massively_duck.codegen.ir import Term
from massively_duck.devices.device import Compiled, Device, Launch
from massively_duck.devices.kernel import Argument, Array, Field, Kernel, field_writer, pack_arguments
from massively_duck.engine.workspace import Workspace
from massively_duck.physical.plan import FixedStep, LaunchStep

# Starting a host thread takes about as long as scanning this many rows.
_ROWS_A_CORE = 2**15
# See interpreter.cuh.
_LOCAL_REGISTER_BYTES = 2048

Setter = Callable[[Any], None]


class PreparedLaunch(NamedTuple):
    """`setter` gives the function that changes the step's argument at a position.

    An `image` must be uploaded before each launch, and its address set as the launch's first argument.
    """

    launch: Launch
    setter: Callable[[int], Setter]
    image: NDArray[np.uint8] | None = None


def grid_blocks(device: Device, kernel: Compiled, rows: int, threads: int, shared_bytes: int, cores: int) -> int:
    blocks = device.resident_blocks(kernel, threads, shared_bytes)
    if threads == 1:
        blocks = min(blocks, cores, -(-rows // _ROWS_A_CORE))
    return max(min(blocks, -(-rows // (threads * device.shape.tile))), 1)


def compiled_launch(
    step: LaunchStep, kernel: Compiled, values: list[Argument], workspace: Workspace, cores: int
) -> PreparedLaunch:
    device = workspace.device
    threads = device.shape.wide_threads if step.program.wide else device.shape.threads
    blocks = grid_blocks(device, kernel, step.rows, threads, step.shared_bytes, cores)
    launch = device.prepare(kernel, values, blocks, threads, step.shared_bytes)
    return PreparedLaunch(launch, launch.setter)


def fixed_launch(step: FixedStep, kernel: Compiled, values: list[Argument], device: Device, cores: int) -> Launch:
    threads = device.shape.threads
    return device.prepare(kernel, values, grid_blocks(device, kernel, step.rows, threads, 0, cores), threads)


def interpreted_launch(
    step: LaunchStep, interpreter: Compiled, values: list[Argument], workspace: Workspace, cores: int
) -> PreparedLaunch:
    device, program = workspace.device, step.program
    shape, code = device.shape, assemble(program, step.arguments, device.shape, step.rows)
    image = bytearray(code.image)
    fields = tuple(map(_field_of, program.arguments))
    checked = pack_arguments(Kernel(program.name, (), fields, ""), values, device.name)

    def setter(position: int) -> Setter:
        field, places = fields[position], code.offsets[position]
        return partial(_set_all, [(field_writer(field, image, offset), start) for offset, start in places])

    for packed, places in zip(checked, code.offsets, strict=True):
        for offset, start in places:
            moved = struct.pack("<Q", int.from_bytes(packed, "little") + start) if start else packed
            image[offset : offset + len(moved)] = moved
    blocks, registers = grid_blocks(device, interpreter, step.rows, shape.threads, code.shared_bytes, cores), None
    if shape.threads == 1 or code.register_bytes > _LOCAL_REGISTER_BYTES:
        blocks = min(blocks, shape.multiprocessors)
        nbytes = blocks * shape.threads * code.register_bytes
        registers = Array(workspace.allocate(nbytes), nbytes)
    arguments = [None, registers, code.register_bytes, code.code_start]
    launch = device.prepare(interpreter, arguments, blocks, shape.threads, code.shared_bytes)
    return PreparedLaunch(launch, setter, np.frombuffer(image, np.uint8))


@lru_cache(maxsize=2**13)
def _field_of(argument: Term) -> Field:
    return Field(argument.detail[0], argument.type.label, argument.op == "array")


def _set_all(writers: list[tuple[Setter, int]], value: Any) -> None:
    for write, start in writers:
        write(value + start if start else value)
