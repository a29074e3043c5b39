"""Divides a fragment into stages and the exchanges between them. Nothing here needs Dask."""
