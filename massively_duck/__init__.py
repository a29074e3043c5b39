"""A drop-in accelerator for DuckDB."""
