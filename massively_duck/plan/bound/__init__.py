"""Imports DuckDB's unoptimised bound plan, as `json_serialize_plan` writes it, by allow-list."""
