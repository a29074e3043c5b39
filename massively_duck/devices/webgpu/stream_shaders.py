"""The hand-written kernels with which a stream fills, converts and sorts."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from massively_duck.devices.device import Capabilities
from massively_duck.devices.kernel import Field
from massively_duck.devices.webgpu.adapters import THREADS
from massively_duck.devices.webgpu.linker import Owner
from massively_duck.devices.webgpu.shader import Shader, ShaderBuilder

# As in sort.wgsl.
DIGITS, OWN_KEYS, SPAN_BATCHES = 256, 15, 4


def fixed_shader(
    name: str,
    capabilities: Capabilities,
    arrays: Mapping[str, tuple[str, int | None]],
    scalars: Mapping[str, str],
    *traits: str,
    tile: int | None = 1,
) -> Shader:
    """The function `name`. Each array has its letter and its pages, or None if it starts at any byte of one.

    With a `tile`, the first scalar counts the rows.
    """
    fields = [*(Field(array, "u8", pointer=True) for array in arrays), *map(Field, scalars, scalars.values())]
    shader, kernel = ShaderBuilder(fields, capabilities, (), *traits), Owner("k")
    for place, (letter, pages) in enumerate(arrays.values()):
        # Several may lie in one allocation, which a dispatch cannot have both to read only and to write.
        if pages is None:
            kernel.members[letter] = shader.share([place], is_writable=True)[0]
        else:
            kernel.members[letter] = shader.bind([place], pages * capabilities.binding_bytes, True, "wide" in traits)
    main = [f"{shader.linker.use(name, kernel)}(group, groups);"]
    return shader.finish(name, main, THREADS, len(arrays) if tile else None, tile or 1)


@functools.cache
def fill(capabilities: Capabilities) -> Shader:
    scalars = dict.fromkeys(("lines", "line_words", "words", "nbytes", "pattern"), "u32")
    return fixed_shader("fill", capabilities, {"target0": ("T", None)}, scalars)


@functools.cache
def fill_lines(capabilities: Capabilities) -> Shader:
    scalars = dict.fromkeys(("lines", "line_words", "pattern"), "u32")
    return fixed_shader("fill_lines", capabilities, {"target0": ("T", 1)}, scalars)


@functools.cache
def recode(capabilities: Capabilities) -> Shader:
    arrays = {"target0": ("T", None), "source": ("S", None), "nulls": ("N", None), "table": ("L", None)}
    scalars = dict.fromkeys(("words", "rows", "target_width", "source_width", "has_nulls", "table_rows"), "u32")
    return fixed_shader("recode", capabilities, arrays, scalars | {"multiply": "u64", "add": "u64"})


@functools.cache
def sort_pass(capabilities: Capabilities, key_bytes: int, key_pages: int, order_pages: int) -> list[Shader]:
    """All three take the same arguments. Without `order_pages`, those have no positions."""
    arrays = {"source": ("S", key_pages), "target0": ("T", key_pages), "counts": ("C", 1)}
    arrays |= {"positions": ("P", order_pages), "moved": ("Q", order_pages)} if order_pages else {}
    scalars = dict.fromkeys(("rows", "spans", "shift"), "u32")
    traits = ["long_keys"] * (key_bytes == 8) + ["with_order"] * (order_pages > 0)
    tiles = {"count_digits": OWN_KEYS * SPAN_BATCHES, "scan_counts": None, "scatter": OWN_KEYS}
    return [fixed_shader(name, capabilities, arrays, scalars, *traits, tile=tile) for name, tile in tiles.items()]
