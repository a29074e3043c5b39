"""Derived columns and unnested lists."""

FORMS = ()
