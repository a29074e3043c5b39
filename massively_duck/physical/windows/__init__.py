"""Window functions: a sort, and scans over the sorted rows."""
