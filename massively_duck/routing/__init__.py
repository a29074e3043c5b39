"""Chooses a route for each query and records why."""
