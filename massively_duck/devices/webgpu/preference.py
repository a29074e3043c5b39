"""The adapter that `auto` takes on this machine. It is kept on disk, since finding it takes seconds."""

from __future__ import annotations

import json
import platform
from contextlib import suppress
from pathlib import Path

from massively_duck.devices.cache import calibration_path, write_atomically
from massively_duck.devices.webgpu.adapters import Adapter

_FORMAT = 1


def _path() -> Path | None:
    return calibration_path(f"preferred adapter {_FORMAT} {platform.node()}")


def is_decided() -> bool:
    return (path := _path()) is not None and path.exists()


def preferred_adapter() -> tuple[int, Adapter] | None:
    """With its number. None if no adapter beats the CPU, or nobody has looked yet."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        if (path := _path()) is not None:
            kept = json.loads(path.read_bytes())
            return kept["index"], Adapter(**kept["adapter"])
    return None


def prefer(chosen: tuple[int, Adapter] | None) -> None:
    kept = {} if chosen is None else {"index": chosen[0], "adapter": chosen[1]._asdict()}
    with suppress(OSError):
        if (path := _path()) is not None:
            write_atomically(path, json.dumps(kept).encode())


def forget() -> None:
    with suppress(OSError):
        if (path := _path()) is not None:
            path.unlink()
