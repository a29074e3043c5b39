"""Set operations, ASOF and range joins, generated rows and top-n."""

FORMS = ()
