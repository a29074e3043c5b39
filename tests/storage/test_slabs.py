import pyarrow as pa

from massively_duck.storage.loading.slabs import Slab


def test_batches_live_until_the_last_column_is_done_with():
    pool = pa.proxy_memory_pool(pa.default_memory_pool())
    table = pa.table({name: pa.array(range(1000), memory_pool=pool) for name in "ab"})
    slab = Slab(table, table.columns)
    del table
    held, seen = pool.bytes_allocated(), []
    slab.lend(0, lambda array: seen.append(len(array)))
    assert pool.bytes_allocated() == held > 0
    slab.lend(1, lambda array: seen.append(len(array)))
    assert (seen, pool.bytes_allocated()) == ([1000, 1000], 0)
