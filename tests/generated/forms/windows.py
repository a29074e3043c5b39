"""Window functions."""

FORMS = ()
