"""Strings, times and transcendental functions."""

FORMS = ()
