"""Types, expressions and operators; import from DuckDB; passes; rendering to SQL."""
