"""What every kernel starts and ends with: a binding for each of its arrays, and the check of its loops."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from pathlib import Path

from massively_duck.codegen.arguments import Argument, Array, Constant, Counter, Memory, RunArray, Scratch, Slice
from massively_duck.codegen.ir import Check
from massively_duck.devices.device import Capabilities
from massively_duck.devices.kernel import SIZES, Field
from massively_duck.devices.webgpu.linker import Owner
from massively_duck.devices.webgpu.shader import ShaderBuilder
from massively_duck.plan.decline import NotAccelerated


def start_shader(fields: Sequence[Field], capabilities: Capabilities) -> ShaderBuilder:
    traits = [name for name in ("doubles", "cuts_loops_short") if getattr(capabilities, name)]
    return ShaderBuilder(fields, capabilities, (Path(__file__).parent,), *traits)


def check_loops(shader: ShaderBuilder, failed: Owner) -> str:
    """The kernel's last statement. This also declares the functions of the run's flags in `failed`.

    The first word is the check that has fired, and the second says that a hash table was too full.
    """
    store, load = (shader.linker.use(name, failed) for name in ("store32", "load32"))
    shader.linker.lines.append(f"fn void_run() {{ {store}(1u, 1u); }}")
    shader.linker.lines.append(f"fn is_run_void() -> bool {{ return {load}(1u) != 0u; }}")
    shader.linker.lines.append(f"fn give_up(check: u32) {{ {store}(0u, check); }}")
    shader.linker.lines.append(f"const OVERFLOW = {Check.OVERFLOW.value}u;")
    return f"if (!{shader.linker.use('were_loops_whole')}()) {{ give_up({Check.LOOP_TOO_LONG.value}u); }}"


def bind_arrays(
    shader: ShaderBuilder, fields: Sequence[Field], arguments: Sequence[Argument], capabilities: Capabilities
) -> dict[int, Owner]:
    """The array at each place among the arguments that is not null.

    A run's counters lie together, and so do its own arrays. Working memory is cut from large buffers, and a dispatch
    cannot have one buffer both to read only and to write, so all of it is bound for writing.
    """
    arrays = {place: argument for place, argument in enumerate(arguments) if isinstance(argument, Array)}
    together: dict[Hashable, list[int]] = {}
    for place, (memory, _) in arrays.items():
        kind = Counter if isinstance(memory, Counter) else RunArray if isinstance(memory, RunArray | Slice) else None
        together.setdefault(kind or memory, []).append(place)
    owners: dict[int, Owner] = {}
    for key, places in together.items():
        if key is Counter or key is RunArray:
            owners.update(zip(places, shader.share(places, is_writable=key is Counter), strict=True))
            continue
        memory = arrays[places[0]].memory
        nbytes = max(_size(memory, arrays[place].length * SIZES[fields[place].ctype]) for place in places)
        is_wide = capabilities.wide_atomics and all(fields[place].ctype == "u64" for place in places)
        owners |= dict.fromkeys(places, shader.bind(places, nbytes, isinstance(memory, Scratch), is_wide))
    if shader.binding_count > capabilities.bindings:
        raise NotAccelerated(
            "too_large",
            f"One pipeline needs {shader.binding_count} buffers, and the adapter binds {capabilities.bindings}.",
        )
    return owners


def _size(memory: Memory, touched: int) -> int:
    if isinstance(memory, Scratch):
        return memory.nbytes
    return memory.data.nbytes + 16 if isinstance(memory, Constant) else touched
