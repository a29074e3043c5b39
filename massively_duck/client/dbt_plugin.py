"""The plugin that dbt-duckdb loads for `module: massively_duck` in `profiles.yml`."""

from __future__ import annotations

from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin

from massively_duck.client import summary
from massively_duck.client.activation import install


class Plugin(BasePlugin):  # type: ignore[misc]
    """Calls `install()` with the plugin's `config`, before dbt opens the database."""

    def initialize(self, plugin_config: dict[str, Any]) -> None:
        # `plugin_config` also holds the profile's `settings`, where `memory_limit` is DuckDB's own.
        entry = next(entry for entry in self.creds.plugins if entry.module == "massively_duck")
        install(**entry.config or {})
        summary.print_at_exit()
