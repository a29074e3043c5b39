"""Ordered, approximate and nested aggregates."""

FORMS = ()
