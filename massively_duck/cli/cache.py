"""`massively-duck cache`: lists or clears what is kept on disk."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from massively_duck.cli.errors import CommandError
from massively_duck.cli.terminal import open_console, print_table
from massively_duck.cli.units import format_bytes
from massively_duck.devices.cache import CALIBRATION_FILE, KERNEL_FILE, cache_path, files_named
from massively_duck.session.options import Options
from massively_duck.storage.column_cache.entry import Entry
from massively_duck.storage.column_cache.folder import COLUMN_FILE, CREDIT_FILE, open_private, path_of

# Left in place, it would hold back the next build of the interpreter, or the next look at the adapters.
_BUILD_MARKER = re.compile(r"(?:interpreter|adapters)\.building")


class _Group(NamedTuple):
    kind: str
    source: str
    folder: Path


def run(folder: Path | None, clear: bool) -> None:
    """`folder` is a column cache's, beside the default one."""
    console = open_console()
    groups: defaultdict[_Group, list[int]] = defaultdict(list)
    failures = []
    for kind, path in list(_own_files(Options.resolve(column_cache=folder).column_cache)):
        try:
            group, nbytes = _Group(kind, _label(path) if kind == "columns" else "", path.parent), path.stat().st_size
            if clear:
                path.unlink()
            groups[group].append(nbytes)
        except FileNotFoundError:
            pass  # Another process has deleted it.
        except OSError as error:
            failures.append(error)
    if groups:
        headings = [("Kind", False), ("Source", False), ("Files", True), ("Size", True), ("Folder", False)]
        rows = [
            (group.kind, group.source, f"{len(sizes):,}", format_bytes(sum(sizes)), str(group.folder))
            for group, sizes in sorted(groups.items())
        ]
        print_table(console, headings, rows)
        console.print(f"{'Deleted' if clear else 'In all'}: {format_bytes(sum(map(sum, groups.values())))}")
    if failures:
        raise CommandError(f"{len(failures):,} of the cache's files remain. {failures[0]}")
    if not groups:
        console.print("Nothing is cached.")


def _own_files(column_cache: Path | bool) -> Iterator[tuple[str, Path]]:
    column_folders = {path.resolve() for path in (path_of(True), path_of(column_cache)) if path is not None}
    places = [("columns", folder, COLUMN_FILE) for folder in column_folders]
    places += [("credit", folder, CREDIT_FILE) for folder in column_folders]
    if (root := cache_path()) is not None:
        places += [("kernels", root / "kernels", KERNEL_FILE), ("calibration", root, CALIBRATION_FILE)]
        places.append(("kernels", root, _BUILD_MARKER))
    return ((kind, path) for kind, folder, name in places for path in files_named(folder, name))


def _label(path: Path) -> str:
    with suppress(OSError), open_private(path) as file:
        label: str = Entry.of(file, path.name).description["label"]
        return "".join(char if char.isprintable() else "?" for char in label)
    return "(unusable)"
