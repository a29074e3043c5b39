"""The twins of the kernels in `codegen/folds.py`, with a shader for each of their jobs."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.codegen.arguments import Argument, Array, Counter
from massively_duck.codegen.folds import COUNT_FLAGS, MONOIDS, Job
from massively_duck.codegen.wgsl.bindings import bind_arrays, check_loops, start_shader
from massively_duck.devices.device import Capabilities, Shape
from massively_duck.devices.kernel import Field, Kernel
from massively_duck.devices.webgpu.linker import Owner
from massively_duck.devices.webgpu.shader import Shader

_LETTERS = {"states": "S", "heads": "H", "totals": "T", "total_heads": "U", "counted": "C", "begins": "B", "ends": "E"}
_LETTERS |= {"results": "R", "flags": "F", "counts": "N", "positions": "P"}


def render_fold(
    kernel: Kernel, arguments: Sequence[Argument], shape: Shape, capabilities: Capabilities, failure_flag: Counter
) -> tuple[Shader, tuple[Argument, ...]]:
    """The shader, and the arguments that it takes after the kernel's own."""
    given = {field.name: argument for field, argument in zip(kernel.fields, arguments, strict=True)}
    room, spans, job = given["room"], given["spans"], given["job"]
    assert isinstance(room, int) and isinstance(spans, int) and isinstance(job, int)
    # A workgroup's span is as long as it must be for there to be no more than `spans`.
    tile = max(1 << (room // spans // shape.threads).bit_length(), shape.tile) if spans else 1
    more = Array(failure_flag, 1), room + 1
    fields = [*kernel.fields, Field("failed", "u32", pointer=True), Field("visited", "u32")]
    shader = start_shader(fields, capabilities)
    arrays = {
        fields[at].name: each for at, each in bind_arrays(shader, fields, [*arguments, *more], capabilities).items()
    }
    failed = arrays.pop("failed")
    if job == Job.SCAN_TOTALS:
        arrays = {"states": arrays["totals"], "heads": arrays["total_heads"]} | _only(arrays, "counted")
    monoid = "sum_u64" if kernel == COUNT_FLAGS else kernel.name.removeprefix("fold_")
    words = next((each.size // 8 for each in MONOIDS if each.kernel == kernel), 1)
    owner = Owner("k", [monoid, *arrays, *["of_totals"] * (job == Job.SCAN_TOTALS)], constants={"WORDS": f"{words}u"})
    owner.members = {_LETTERS[name]: array for name, array in arrays.items()}
    owner.members["W"] = [Owner(f"w{word}", constants={"WORD": f"{word}u"}) for word in range(words)]
    main = [f"{shader.linker.use(Job(job).name.lower(), owner)}(group, groups);", check_loops(shader, failed)]
    return shader.finish(
        kernel.name, main, shape.threads, None if job == Job.SCAN_TOTALS else len(fields) - 1, tile
    ), more


def _only(arrays: dict[str, Owner], name: str) -> dict[str, Owner]:
    return {name: arrays[name]} if name in arrays else {}
