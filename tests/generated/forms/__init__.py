"""The forms of generated queries, by family."""

from tests.generated import queries
from tests.generated.forms import derived, operators, ordered, scalars, windows

FAMILIES = {
    "single_table": queries.SINGLE_TABLE,
    "above": queries.ABOVE_THE_AGGREGATE,
    "joins": queries.JOINS,
    "constants": queries.CONSTANTS,
}
ANALYTICAL = {
    module.__name__.rpartition(".")[2]: module.FORMS for module in (derived, operators, ordered, scalars, windows)
}
FAMILIES |= {name: forms for name, forms in ANALYTICAL.items() if forms}
FORMS = (*queries.FORMS, *(form for forms in ANALYTICAL.values() for form in forms))
