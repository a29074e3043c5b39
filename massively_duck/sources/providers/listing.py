"""Which files a reader's patterns name, and the stamps that show whether that is still so."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import PurePath
from stat import S_ISLNK, S_ISREG
from typing import NamedTuple

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import quote_text
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.file_stamp import FileStamp, file_stamp, has_change_times, stamp_of
from massively_duck.sources.source import FileFormat, SourceChanged

# A file written twice within one tick of its clock keeps its times. Kernels tick at least every 10 ms, and file
# systems that keep whole seconds at least every 2 s.
FINE_TICK_NS = 12_000_000
COARSE_TICK_NS = 2_000_000_000

_WILDCARD = re.compile(r"[*?\[]")


class File(NamedTuple):
    name: str  # As DuckDB shows it to the user's query.
    path: str  # Absolute.
    stamp: FileStamp


class FileListing(NamedTuple):
    """The files that some patterns named at one time."""

    files: tuple[File, ...]
    working_folder: str  # Empty if every name is absolute.
    # What changes when a file is added: its folder, or a link there that led to no file.
    sentinels: tuple[tuple[str, FileStamp | None], ...]
    is_complete: bool  # No file can have been added while the sentinels keep their stamps.

    def is_current(self) -> bool:
        """Whether listing the patterns again would certainly give the same."""
        return (
            self.is_complete
            and (not self.working_folder or self.working_folder == _working_folder())
            and all(file_stamp(path) == stamp for path, stamp in self.sentinels)
            and self.files_are_unchanged()
        )

    def wait_until_settled(self) -> None:
        """Returns once another write to any of the files would change its stamp."""
        if (wait_ns := self.unsettled_ns()) > 0:
            time.sleep(wait_ns / 1e9)

    def unsettled_ns(self) -> int:
        """How long `wait_until_settled` would wait. Raises `NotAccelerated` if that is too long."""
        wait_ns, name = max((_unsettled_ns(file.stamp), file.name) for file in self.files)
        if wait_ns > FINE_TICK_NS:
            raise NotAccelerated("source_changed", f"{name} was written too recently to tell whether it changes again.")
        return wait_ns

    def of(self, files: tuple[File, ...]) -> FileListing:
        """The same listing for some of its files, or for all in another order."""
        return self._replace(files=files)

    @contextmanager
    def unchanged(self, label: str) -> Iterator[None]:
        """Raises `SourceChanged` if a path may have led to other bytes at any time, even if it leads back by now."""
        steps = _steps(self.files)

        def check() -> None:
            if not self.files_are_unchanged() or any(_was_moved(*step) for step in steps.items()):
                raise SourceChanged(f"{label} changed while it was being loaded.")

        check()
        try:
            yield
        except NotAccelerated:
            check()
            raise
        check()

    def files_are_unchanged(self) -> bool:
        return all(file_stamp(path) == stamp for _, path, stamp in self.files)


def list_files(connection: CountedConnection, patterns: Sequence[str], kind: FileFormat) -> FileListing:
    """In the order in which DuckDB's reader takes them."""
    if not has_change_times():
        raise NotAccelerated("source", "This system does not record when a file last changed; copy it into a table.")
    working_folder = _working_folder()
    names: list[str] = []
    sentinels: dict[str, FileStamp | None] = {}
    is_complete = True
    for pattern in patterns:
        folder, file_name = os.path.split(pattern)
        is_literal = not _WILDCARD.search(pattern)
        if pattern.startswith(("~", "file:")) or _WILDCARD.search(folder) or "**" in file_name:
            found, is_complete = _glob(connection, pattern), False
        elif is_literal:
            found = [pattern] if os.path.isfile(os.path.join(working_folder, pattern)) else []
        else:
            folder = os.path.join(working_folder, folder)
            stamp = sentinels[folder] = file_stamp(folder)
            sentinels.update(_links_to_no_file(folder))
            found = _glob(connection, pattern)
            is_complete = is_complete and stamp is not None and _unsettled_ns(stamp) <= 0
            if is_complete and not os.path.isabs(pattern):
                # Another thread may have been in another working folder for that moment.
                again = _glob(connection, os.path.join(literal_pattern(folder), file_name))
                is_complete = list(map(os.path.basename, again)) == list(map(os.path.basename, found))
        if is_literal and not found:
            found, is_complete = _glob(connection, os.path.join(pattern, "**", f"*.{kind}")), False
        names += found

    files = []
    for name in names:
        path = name if name.startswith("/") else os.path.join(working_folder, name)
        try:
            status = os.stat(path)
        except OSError:
            break
        if S_ISREG(status.st_mode) and path.startswith("/"):
            files.append(File(name, path, stamp_of(status)))
    if not files or len(files) < len(names):
        raise NotAccelerated("source", f"{', '.join(patterns)} does not name ordinary files on a local disk.")
    is_relative = not all(name.startswith("/") for name in (*patterns, *names))
    return FileListing(tuple(files), working_folder if is_relative else "", tuple(sentinels.items()), is_complete)


def literal_pattern(path: str) -> str:
    """The glob that matches this path alone."""
    return _WILDCARD.sub(r"[\g<0>]", path)


def _working_folder() -> str:
    """Empty if it has been removed, which matters only to relative names."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def _glob(connection: CountedConnection, pattern: str) -> list[str]:
    return [file for (file,) in connection.rows(f"FROM system.main.glob({quote_text(pattern)})")]


def _links_to_no_file(folder: str) -> dict[str, FileStamp | None]:
    try:
        with os.scandir(folder) as entries:
            stamps = {entry.path: file_stamp(entry.path) for entry in entries if entry.is_symlink()}
    except OSError:
        return {}  # DuckDB finds nothing there either.
    return {path: stamp for path, stamp in stamps.items() if stamp is None or not os.path.isfile(path)}


def _steps(files: Sequence[File]) -> dict[str, os.stat_result]:
    """The folders and links that lead to the files."""
    steps: dict[str, os.stat_result] = {}
    pending = [file.path for file in files]
    while pending:
        path = pending.pop()
        if path not in steps:
            with suppress(OSError):
                status = steps[path] = os.lstat(path)
                pending.append(parent := str(PurePath(path).parent))
                if S_ISLNK(status.st_mode):
                    pending.append(os.path.join(os.path.realpath(parent), os.readlink(path)))
    return steps


def _was_moved(path: str, before: os.stat_result) -> bool:
    """Renaming a folder moves its change time alone. A new entry in it, which is harmless, moves both its times."""
    try:
        now = os.lstat(path)
    except OSError:
        return True
    has_new_entries = now.st_mtime_ns != before.st_mtime_ns and not S_ISLNK(now.st_mode)
    return now.st_ino != before.st_ino or (now.st_ctime_ns != before.st_ctime_ns and not has_new_entries)


def _unsettled_ns(stamp: FileStamp) -> int:
    """For how much longer a second write could leave this stamp as it is."""
    changed_ns = stamp[3]
    tick_ns = FINE_TICK_NS if changed_ns % 1_000_000_000 else COARSE_TICK_NS
    return min(changed_ns + tick_ns - time.time_ns(), tick_ns)
