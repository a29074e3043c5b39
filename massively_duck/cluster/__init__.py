"""Runs a query's fragments on the workers of a Dask cluster."""
