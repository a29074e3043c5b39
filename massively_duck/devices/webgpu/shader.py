"""A WGSL kernel: its arguments, and the bindings through which it reaches their memory.

WGSL has no pointers. An array is a binding of its own, or a view into one that several share. Memory that is larger
than a binding may be takes several, called pages. Both kinds have the functions of `arrays.wgsl`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from massively_duck.devices.device import Capabilities
from massively_duck.devices.kernel import Field, Kernel
from massively_duck.devices.webgpu.linker import Linker, Owner

# What every dispatch is told before its arguments. `zero` hides a value from the driver's optimiser.
HEADER = ("first_tile", "end_tile", "turns", "zero")

# Floats are held as their bits.
_FIELD_TYPES = {"f32": "u32", "f64": "u64", "i128": "vec2<u64>", "u128": "vec2<u64>"}
_UNITS = {4: "u32", 8: "vec2<u32>", 16: "vec4<u32>"}
_UPDATES = "add", "max", "and", "or", "xor", "exchange"
_ATOMICS = {f"atomic_{op}{bits}": (op, bits) for op in _UPDATES for bits in (32, 64)}
_ATOMICS |= {"try_swap32": ("", 32), "try_swap64": ("", 64)}
# A load of so many bytes, from units of so many.
_LOADS = {
    (4, 4): "{get}(i)",
    (4, 8): "{get}(i >> 1u)[i & 1u]",
    (4, 16): "{get}(i >> 2u)[i & 3u]",
    (8, 4): "vec2({get}(2u * i), {get}(2u * i + 1u))",
    (8, 8): "{get}(i)",
    (8, 16): "select({get}(i >> 1u).xy, {get}(i >> 1u).zw, (i & 1u) != 0u)",
    (16, 4): "vec4({get}(4u * i), {get}(4u * i + 1u), {get}(4u * i + 2u), {get}(4u * i + 3u))",
    (16, 8): "vec4({get}(2u * i), {get}(2u * i + 1u))",
    (16, 16): "{get}(i)",
}
_LOAD_BYTES = {"load32": 4, "load_pair": 8, "load_quad": 16}
# An array that is stored to in these ways is used in no other.
_STORE_BYTES = {"store_pair": 8, "store_quad": 16}
_WIDE_STORES_ALONE = [[name] for name in _STORE_BYTES]


class Binding(NamedTuple):
    """The arguments at `fields` lie in it. If it `is_shared`, each is passed as its distance from the start."""

    fields: tuple[int, ...]
    is_writable: bool
    is_shared: bool
    pages: int


@dataclass(frozen=True, slots=True)
class Shader(Kernel):
    """`body` is its whole text. The argument at `extent` counts its rows, of which a thread takes `tile` at a time."""

    bindings: tuple[Binding, ...]
    extent: int | None
    tile: int

    @property
    def listing(self) -> str:
        return self.body

    @property
    def source(self) -> str:
        return self.body


class ShaderBuilder:
    def __init__(
        self, fields: Sequence[Field], capabilities: Capabilities, folders: Sequence[Path] = (), *traits: str
    ) -> None:
        self.linker = Linker((Path(__file__).parent, *folders), traits)
        self._fields, self._page_bytes = tuple(fields), capabilities.binding_bytes
        self._bindings: dict[Owner, Binding] = {}
        self._views = 0

    @property
    def binding_count(self) -> int:
        return sum(binding.pages for binding in self._bindings.values())

    def bind(self, fields: Collection[int], nbytes: int, is_writable: bool, is_wide: bool = False) -> Owner:
        """The array that these arguments all point to. If it `is_wide`, its atomics have 64 bits."""
        owner = Owner(f"m{len(self._bindings)}", ("wide",) if is_wide else ())
        self._bindings[owner] = Binding(tuple(fields), is_writable, False, max(-(-nbytes // self._page_bytes), 1))
        return owner

    def share(self, fields: Collection[int], is_writable: bool) -> list[Owner]:
        """Arrays that lie within one page of one allocation, each at a multiple of four bytes."""
        owner = Owner(f"m{len(self._bindings)}")
        self._bindings[owner] = Binding(tuple(fields), is_writable, True, 1)
        return [self.view(owner, f"a.{self._fields[field].name}.x") for field in fields]

    def view(self, array: Owner, start: str) -> Owner:
        """What follows so many bytes of an array."""
        self._views += 1
        return Owner(f"v{self._views}", ("view",), {"B": array}, {"START": f"({start} >> 2u)"})

    def finish(self, name: str, main: Sequence[str], threads: int, extent: int | None = None, tile: int = 1) -> Shader:
        """`main` may use `group`, `groups` and `thread`."""
        members = [f"{word}: u32" for word in HEADER]
        members += [
            f"{f.name}: {'vec2<u32>' if f.pointer else _FIELD_TYPES.get(f.ctype, f.ctype)}" for f in self._fields
        ]
        lines = [f"struct Args {{ {', '.join(members)} }}", "@group(0) @binding(0) var<uniform> a: Args;"]
        lines += [f"const THREADS = {threads}u;", f"const TILE = {tile}u;", "var<private> thread: u32;"]
        number = 1
        for owner, binding in self._bindings.items():
            lines += self._storage(owner, binding, number)
            number += binding.pages
        lines += [*self.linker.lines, "", "@compute @workgroup_size(THREADS)"]
        lines += [
            "fn main(@builtin(local_invocation_index) local: u32, @builtin(workgroup_id) place: vec3<u32>,",
            "        @builtin(num_workgroups) grid: vec3<u32>) {",
            "  thread = local;",
            "  let group = place.x;",
            "  let groups = grid.x;",
            *(f"  {line}" for line in (*self.linker.clearing(), *main)),
            "}\n",
        ]
        return Shader(name, (), self._fields, "\n".join(lines), tuple(self._bindings.values()), extent, tile)

    def _storage(self, owner: Owner, binding: Binding, first: int) -> list[str]:
        """The declarations of a binding's pages, in the one type that suits all that the kernel does with them."""
        name, used = owner.name, sorted(owner.builtins)
        assert {*_ATOMICS, *_LOAD_BYTES, "store32"} >= owner.builtins or used in _WIDE_STORES_ALONE, used
        bits = max((_ATOMICS[each][1] for each in used if each in _ATOMICS), default=0)
        loads = [_LOAD_BYTES[each] for each in used if each in _LOAD_BYTES]
        # A store to a part of a vector may write all of it.
        unit = bits // 8 or (4 if "store32" in used else max(loads, default=4))
        if used in _WIDE_STORES_ALONE:
            unit = _STORE_BYTES[used[0]]
        element, shift = f"atomic<u{bits}>" if bits else _UNITS[unit], (self._page_bytes // unit).bit_length() - 1
        mode = "read_write" if binding.is_writable else "read"
        lines = [
            f"@group(0) @binding({first + page}) var<storage, {mode}> {name}_{page}: array<{element}>;"
            for page in range(binding.pages)
        ]

        def define(head: str, statement: str) -> None:
            index = "i" if binding.pages == 1 else f"i & {2**shift - 1}u"
            *others, last = (statement.replace("@", f"{name}_{page}[{index}]") for page in range(binding.pages))
            cases = "".join(f"if ((i >> {shift}u) == {page}u) {{ {each} }} " for page, each in enumerate(others))
            lines.append(f"fn {head} {{ {cases}{last} }}")

        if loads:
            halves = "let x = atomicLoad(&@); return vec2(u32(x), u32(x >> 32u));"
            define(
                f"get_{name}(i: u32) -> {_UNITS[unit]}",
                {0: "return @;", 32: "return atomicLoad(&@);"}.get(bits, halves),
            )
        for each in used:
            if each in _LOAD_BYTES:
                size = _LOAD_BYTES[each]
                value = _LOADS[size, unit].format(get=f"get_{name}")
                lines.append(f"fn {each}_{name}(i: u32) -> {_UNITS[size]} {{ return {value}; }}")
            elif each == "store32":
                define(f"store32_{name}(i: u32, x: u32)", "atomicStore(&@, x); return;" if bits else "@ = x; return;")
            elif each in _STORE_BYTES:
                define(f"{each}_{name}(i: u32, x: {element})", "@ = x; return;")
            elif op := _ATOMICS[each][0]:
                define(f"{each}_{name}(i: u32, x: u{bits}) -> u{bits}", f"return atomic{op.title()}(&@, x);")
            else:
                # The second number is 0 if nothing was swapped, which may happen for no reason.
                swap = f"let r = atomicCompareExchangeWeak(&@, old, x); return vec2(r.old_value, u{bits}(r.exchanged));"
                define(f"{each}_{name}(i: u32, old: u{bits}, x: u{bits}) -> vec2<u{bits}>", swap)
        return lines
