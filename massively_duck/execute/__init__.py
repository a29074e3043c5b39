"""Runs a plan: from zone maps, or as pipelines of kernels."""
