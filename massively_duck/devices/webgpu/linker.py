"""Puts a shader together from the hand-written declarations that it needs. WGSL has neither includes nor templates.

The `.wgsl` files add three things to the language:

| Written | Means |
|---|---|
| `has_bit__A` | A declaration that is made once for each `Owner`, such as an array. Within it, `A` is that owner |
| `load32__T` | The same, for the owner's member `T`. A line that names a list of members is repeated for each |
| `@if(wide)` | What follows is the declaration for owners or kernels with that trait. The first that applies is taken |
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_START = re.compile(r"(?:@if\((\w+)\) )?(?:fn|const|struct|alias|var<\w+>) (\w+?)(?:__([A-Z]))?\b")
_COUNTERS = re.compile(r"var<workgroup> (\w+): array<atomic<\w+>, (.+)>;")
_NAME = re.compile(r"(?<![.\w])([A-Za-z]\w*?)(?:__([A-Z]))?\b")


@dataclass(eq=False)
class Owner:
    """`constants` are written in place of their names. `builtins` collects what the files leave to its maker."""

    name: str
    traits: Collection[str] = ()
    members: dict[str, Owner | list[Owner]] = field(default_factory=dict)
    constants: dict[str, str] = field(default_factory=dict)
    builtins: set[str] = field(default_factory=set)


class _Declaration(NamedTuple):
    trait: str | None
    letter: str | None
    lines: list[str]


@functools.cache
def _declarations(folders: tuple[Path, ...]) -> dict[str, list[_Declaration]]:
    found: dict[str, list[_Declaration]] = {}
    for path in sorted(path for folder in folders for path in folder.glob("*.wgsl")):
        lines: list[str] = []
        for line in path.read_text(encoding="utf-8").splitlines():
            if start := _START.match(line):
                found.setdefault(start[2], []).append(_Declaration(start[1], start[3], lines := []))
            if code := re.sub(r"^@if\(\w+\) |\s*//.*", "", line):
                lines.append(code)
    return found


@functools.cache
def _split(line: str) -> list[str]:
    """Text, a name and its letter, over and over."""
    return _NAME.split(line)


class Linker:
    def __init__(self, folders: tuple[Path, ...], traits: Collection[str] = ()) -> None:
        self.lines: list[str] = []
        self._declarations, self._traits = _declarations(folders), {None, *traits}
        self._linked: set[str] = set()

    def use(self, name: str, owner: Owner | None = None) -> str:
        """The name by which the shader knows a declaration, which is added with all that it needs."""
        if owner is not None and name in owner.constants:
            return owner.constants[name]
        linked = name if owner is None else f"{name}_{owner.name}"
        if linked not in self._linked:
            self._linked.add(linked)
            if (declaration := self._find(name, owner)) is not None:
                self.lines += [each for line in declaration.lines for each in self._expand(line, declaration, owner)]
            elif owner is not None:
                owner.builtins.add(name)
        return linked

    def clearing(self) -> list[str]:
        """Statements that zero the workgroup's atomics. WebGPU promises that, but not every driver does it."""
        arrays = [found.groups() for line in self.lines if (found := _COUNTERS.fullmatch(line))]
        form = "for (var i = local; i < {1}; i += THREADS) {{ atomicStore(&{0}[i], 0); }}"
        return [*(form.format(*array) for array in arrays), "workgroupBarrier();"] if arrays else []

    def has(self, name: str, owner: Owner | None = None) -> bool:
        return self._find(name, owner) is not None

    def _find(self, name: str, owner: Owner | None) -> _Declaration | None:
        for each in self._declarations.get(name, ()):
            applies = each.trait in self._traits or (owner is not None and each.trait in owner.traits)
            if applies and (each.letter is None) == (owner is None):
                return each
        return None

    def _expand(self, line: str, declaration: _Declaration, owner: Owner | None) -> list[str]:
        parts = _split(line)
        members = {} if owner is None else {**owner.members, declaration.letter or "": owner}
        lists = [found for letter in parts[2::3] if isinstance(found := members.get(letter), list)]

        def spell(name: str, letter: str | None, turn: int) -> str:
            if letter is None:
                return self.use(name) if name in self._declarations else name
            member = members[letter]
            return self.use(name, member[turn] if isinstance(member, list) else member)

        triples = list(zip(parts[1::3], parts[2::3], parts[3::3], strict=True))
        head, turns = parts[0], range(len(lists[0]) if lists else 1)
        return [head + "".join(spell(name, letter, turn) + text for name, letter, text in triples) for turn in turns]
