"""The SQL types that `arrays()` gives, by name, and the NumPy type of each."""

import numpy as np

_SIZES = {"TINYINT": 1, "SMALLINT": 2, "INTEGER": 4, "BIGINT": 8, "HUGEINT": 8}

ARRAY_DTYPES = {
    **{name: np.dtype(f"i{size}") for name, size in _SIZES.items()},
    **{f"U{name}": np.dtype(f"u{size}") for name, size in _SIZES.items()},
    "BOOLEAN": np.dtype("?"),
    "FLOAT": np.dtype("f4"),
    "DOUBLE": np.dtype("f8"),
    "DECIMAL": np.dtype("f8"),
}

# A double holds every whole number up to the first, and ten to any power up to the second. One division of the two
# rounds only once.
EXACT_WHOLE, EXACT_POWER = 2**53, 22
