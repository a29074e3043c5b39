"""The disk cache: private to its user, written atomically, bounded, and always safe to delete."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

logger = logging.getLogger(__name__)

MAX_KERNEL_BYTES = 512 * 2**20

# The names of the cache's own files. `replacing` adds to a name while its file is being written.
UNFINISHED = r"(?:\.\w+\.tmp)?"
KERNEL_FILE = re.compile(rf"[0-9a-f]{{32}}(?:-[0-9a-f]{{12}}\.bin|\.cu){UNFINISHED}")
CALIBRATION_FILE = re.compile(rf"calibration-[0-9a-f]{{16}}\.json{UNFINISHED}")
_ANY_FILE = re.compile(".*")

# Listing the folder takes milliseconds, so its size is checked at a process's first write and then now and again.
_WRITES_BETWEEN_TRIMS = 200
_writes = itertools.count()
_DIGEST_BYTES = 32


def cache_path() -> Path | None:
    """Where the cache lies, whether or not that folder exists. None if the user has no home."""
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return Path(os.environ.get("MASSIVELY_DUCK_CACHE") or home / "massively_duck")
    except RuntimeError:
        return None


def cache_folder() -> Path | None:
    """The cache's folder, or None if there is none that only this user can write: its contents are run as code."""
    folder = cache_path()
    return folder and private_folder(folder)


def kernel_folder() -> Path | None:
    """The part of the cache whose size is bounded."""
    root = cache_folder()
    return root and private_folder(root / "kernels")


def calibration_path(subject: str) -> Path | None:
    """The file for what has been measured or found out about something."""
    folder = cache_folder()
    return folder and folder / f"calibration-{hashlib.sha256(subject.encode()).hexdigest()[:16]}.json"


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can write a file or folder."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def private_folder(folder: Path) -> Path | None:
    """Makes a folder if it is missing. None if that fails, or if other users can write to it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        logger.info("The cache folder %s cannot be used: %s", folder, error)
        return None
    if not is_private(status):
        logger.info("The cache folder %s is not used, since other users can write to it", folder)
        return None
    return folder


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A private file that takes the place of `path` if the block ends cleanly, and is deleted if not."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name[:128]}.", suffix=".tmp")
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def _entry(folder: Path, source: str, target: str) -> Path:
    source_digest, target_digest = (hashlib.sha256(text.encode()).hexdigest() for text in (source, target))
    return folder / f"{source_digest[:32]}-{target_digest[:12]}.bin"


def _read_binary(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == hashlib.sha256(entry[_DIGEST_BYTES:]).digest():
            with contextlib.suppress(OSError):
                path.touch()
            return entry[_DIGEST_BYTES:]
    return None


def has_binary(source: str, target: str) -> bool:
    """Whether `cached_binary` would have nothing to build."""
    folder = kernel_folder()
    return folder is not None and _read_binary(_entry(folder, source, target)) is not None


def cached_binary(source: str, target: str, build: Callable[[str], bytes]) -> tuple[bytes, bool]:
    """The binary of `source` for `target`, and whether it had to be built. A damaged entry is built again."""
    folder = kernel_folder()
    if folder is None:
        return build(source), True
    path = _entry(folder, source, target)
    if (kept := _read_binary(path)) is not None:
        return kept, False
    binary = build(source)
    try:
        write_atomically(path, hashlib.sha256(binary).digest() + binary)
        if "KERNEL(" in source:
            write_atomically(folder / f"{path.name.partition('-')[0]}.cu", source.encode())
        if next(_writes) % _WRITES_BETWEEN_TRIMS == 0:
            trim(folder, MAX_KERNEL_BYTES)
    except OSError as error:
        logger.info("A kernel could not be cached: %s", error)
    return binary, True


def files_named(folder: Path, name: re.Pattern[str]) -> Iterator[Path]:
    """The ordinary files in a folder whose names match. None if it cannot be listed."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if name.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                yield Path(entry.path)


def trim(folder: Path, limit: int, name: re.Pattern[str] = _ANY_FILE) -> None:
    """Deletes the least recently used files of this name until the rest fit in `limit` bytes."""
    entries = []
    for path in files_named(folder, name):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            with contextlib.suppress(OSError):  # Windows refuses while it is in use.
                path.unlink()
