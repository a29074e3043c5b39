"""The benchmark: suites of queries timed beside plain DuckDB, with every answer checked."""
