"""A query's last ORDER BY and LIMIT, in Arrow. For a few rows, DuckDB takes longer to start a sort than this."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.plan.expressions import ParameterValues, amount_of
from massively_duck.storage.encoding.unpack import as_arrow, as_numpy, bits, contiguous

if TYPE_CHECKING:
    from massively_duck.plan.ordering import Ordering

# Up to here Arrow's sort takes about 0.1 ms, which nothing else beats. On 27,000 rows it took 3 ms, where a heap of the
# first 100 took 0.3 and a sort of packed keys 0.2.
FEW_ROWS = 2048
# A heap is as slow as a sort if it keeps an eighth of the rows.
_ROWS_FOR_EACH_KEPT = 16

# Values to compare, and whether they descend.
_Key = tuple[pa.ChunkedArray | pa.Array, bool]


def in_order(table: pa.Table, ordering: Ordering, values: ParameterValues = ()) -> pa.Table:
    """The sort is stable. Strings in a dictionary are ordered by their codes, as its entries are sorted."""
    offset = amount_of(ordering.offset, values)
    count = None if ordering.count is None else amount_of(ordering.count, values)
    if not ordering.keys or table.num_rows < 2:
        return table.slice(offset, count)
    import pyarrow.compute as pc

    if pa.string_view() in (types := table.schema.types):
        plain = [pa.string() if pa.types.is_string_view(each) else each for each in types]
        table = table.cast(pa.schema(zip(table.column_names, plain, strict=True)))
    keys: list[_Key] = []
    for position, descending, nulls_first in ordering.keys:
        column = table.column(position)
        if column.null_count:
            keys.append((column.is_null(), nulls_first))
        if pa.types.is_floating(types[position]):  # NaN is the greatest value, where Arrow always puts it last.
            keys.append((pc.is_nan(column), descending))
        elif pa.types.is_dictionary(types[position]):
            column = column.chunk(0).indices if column.num_chunks == 1 else column.cast(column.type.value_type)
        keys.append((column, descending))
    order = _order(keys, table.num_rows, table.num_rows if count is None else offset + count)
    return pc.call_function("take", [table, order.slice(offset, count)])


def _order(keys: list[_Key], rows: int, wanted: int) -> pa.Array:
    """The numbers of at least the first `wanted` rows."""
    import pyarrow.compute as pc

    if rows > FEW_ROWS and (order := _by_packed_keys(keys, rows)) is not None:
        return as_arrow(order)
    takes_few = rows > FEW_ROWS and 0 < wanted <= rows // _ROWS_FOR_EACH_KEPT
    if takes_few:
        keys = [*keys, (as_arrow(np.arange(rows)), False)]
    compared = pa.Table.from_arrays([column for column, _ in keys], [str(place) for place in range(len(keys))])
    options = _options(tuple(descends for _, descends in keys), wanted if takes_few else None)
    return pc.call_function("select_k_unstable" if takes_few else "sort_indices", [compared], options)


@lru_cache(maxsize=256)
def _options(directions: tuple[bool, ...], kept: int | None) -> object:
    import pyarrow.compute as pc

    keys = [(str(place), "descending" if descends else "ascending") for place, descends in enumerate(directions)]
    return pc.SortOptions(keys) if kept is None else pc.SelectKOptions(kept, keys)


def _by_packed_keys(keys: list[_Key], rows: int) -> NDArray[Any] | None:
    """None unless all the keys are whole numbers that fit in one word with the row's number."""
    if not all(_is_whole(column.type) for column, _ in keys):
        return None
    row_bits = rows.bit_length()
    words, room = np.zeros(rows, "i8"), 1 << 63 - row_bits
    for column, descends in keys:
        numbers = _numbers(contiguous(column))
        low, high = int(numbers.min()), int(numbers.max())
        room //= high - low + 1
        if not room:
            return None
        words *= high - low + 1
        words += high - numbers if descends else numbers - low
    words <<= row_bits
    words |= np.arange(rows)
    words.sort()
    return words & (1 << row_bits) - 1


def _is_whole(kind: pa.DataType) -> bool:
    return bool(pa.types.is_signed_integer(kind) or pa.types.is_timestamp(kind) or kind in (pa.bool_(), pa.date32()))


def _numbers(array: pa.Array) -> NDArray[Any]:
    """All NULLs get the same one."""
    numbers = bits(array) if pa.types.is_boolean(array.type) else as_numpy(array, f"i{array.type.byte_width}")
    return (numbers * bits(array, 0) if array.null_count else numbers).astype("i8", copy=False)
