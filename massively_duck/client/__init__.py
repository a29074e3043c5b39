"""The DuckDB-compatible connection and relation, the SQL functions, and handing results back."""
