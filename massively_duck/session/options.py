"""The options of `connect` and `load`, with their defaults from the environment."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROUTES = ("auto", "zonemap", "kernel", "duckdb")

_FLAGS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|b|bytes?)?\s*", re.IGNORECASE)


def parse_route(value: object) -> str:
    if not isinstance(value, str) or value not in ROUTES:
        raise ValueError(f"route must be one of {', '.join(map(repr, ROUTES))}, not {value!r}")
    return value


def parse_strict(value: object) -> bool:
    flag = _FLAGS.get(str(value).lower())
    if flag is None:
        raise ValueError(f"strict must be true or false, not {value!r}")
    return flag


def parse_memory_limit(value: object) -> int:
    """As in DuckDB, a GB is 1000^3 bytes and a GiB 1024^3."""
    size = _SIZE.fullmatch(str(value))
    if size is not None:
        number, prefix, binary = size.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if nbytes := int(float(number) * (1024 if binary else 1000) ** power):
            return nbytes
    raise ValueError(f"memory_limit must be a positive number of bytes or a size such as '8GB', not {value!r}")


def parse_decision_log(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError(f"decision_log must be the path of a file, not {value!r}")
    return Path(os.path.expanduser(value)).absolute()


def parse_column_cache(value: object) -> Path | bool:
    if not isinstance(value, os.PathLike) and (flag := _FLAGS.get(str(value).lower())) is not None:
        return flag
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str) or not text.strip() or "\0" in text or "://" in text:
        raise ValueError(f"column_cache must be true, false or a folder on a local disk, not {value!r}")
    folder = Path(os.path.expanduser(text)).absolute()
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise ValueError(f"column_cache must be a folder, and {folder} is a file")
    return folder


def parse_cluster(value: object) -> object:
    """Whoever has a Dask client has imported Dask."""
    dask = sys.modules.get("distributed")
    if dask is not None and isinstance(value, dask.Client):
        if value.asynchronous:
            raise ValueError("cluster must not be an asynchronous client; give its scheduler's address instead")
    elif not (isinstance(value, str) and value.strip()):
        raise ValueError(f"cluster must be a distributed.Client or a scheduler's address, not {value!r}")
    return value


_PARSERS: dict[str, Callable[[Any], object]] = {
    "device": str,
    "route": parse_route,
    "strict": parse_strict,
    "memory_limit": parse_memory_limit,
    "decision_log": parse_decision_log,
    "column_cache": parse_column_cache,
    "cluster": parse_cluster,
}


@dataclass(frozen=True, slots=True)
class Options:
    device: str = "auto"
    route: str = "auto"
    strict: bool = False
    memory_limit: int | None = None
    decision_log: Path | None = None
    column_cache: Path | bool = False
    cluster: object = None

    @classmethod
    def resolve(cls, **given: object) -> Options:
        """An option given as None comes from MASSIVELY_DUCK_<OPTION>, or else has its default."""
        values: dict[str, Any] = {}
        for name, parse in _PARSERS.items():
            variable = f"MASSIVELY_DUCK_{name.upper()}"
            if given.get(name) is not None:
                values[name] = parse(given[name])
            elif os.environ.get(variable):
                try:
                    values[name] = parse(os.environ[variable])
                except ValueError as error:
                    raise ValueError(f"{error} (from {variable})") from None
        return cls(**values)

    @property
    def of_database(self) -> tuple[object, ...]:
        """Connections share a database's columns and plans if they agree on these."""
        return self.device, self.memory_limit, self.decision_log, self.column_cache, self.cluster

    @property
    def local_device(self) -> tuple[str, int | None]:
        """The device and memory limit of this process. With a cluster, the GPUs and the limit are the workers'."""
        if self.cluster is None:
            return self.device, self.memory_limit
        return self.device if self.device in ("emulator", "none") else "host", None
