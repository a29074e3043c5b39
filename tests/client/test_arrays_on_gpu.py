"""Other libraries take `arrays()` by DLPack. The tests in test_arrays.py run on a GPU too."""

import gc

import numpy as np
import pytest

import massively_duck

pytestmark = pytest.mark.gpu

GROUPS = 2**20
SUMS = "SELECT k, sum(v) AS s, sum(v / 4)::FLOAT AS f, k % 2 = 0 AS even FROM t GROUP BY k ORDER BY k"
EXPECTED = 2 * np.arange(GROUPS) + GROUPS


@pytest.fixture(params=["kernel", "duckdb"])
def con(request):
    with massively_duck.connect(device="cuda", route=request.param, strict=True) as connection:
        connection.execute(f"CREATE TABLE t AS SELECT range % {GROUPS} AS k, range AS v FROM range({2 * GROUPS})")
        yield connection


def fetch(con):
    arrays = con.sql(SUMS).arrays()
    assert con.last_decision.rows_on_device == (con.last_decision.route == "kernel")
    return arrays


def test_pytorch_shares_the_memory_on_any_stream_and_keeps_it(con):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        arrays = fetch(con)
        tensors = {name: torch.from_dlpack(array) for name, array in arrays.items()}
        assert tensors["s"].sum().item() == EXPECTED.sum()
    assert [tensor.dtype for tensor in tensors.values()] == [torch.int64, torch.int64, torch.float32, torch.bool]
    assert tensors["s"].is_cuda and tensors["s"].data_ptr() == arrays["s"].data.ptr
    del arrays
    for array in fetch(con).values():
        array.fill(0)
    con.close()
    gc.collect()
    np.testing.assert_array_equal(tensors["s"].cpu().numpy(), EXPECTED)


def test_work_that_is_queued_on_a_dropped_array_is_not_overtaken(con):
    torch = pytest.importorskip("torch")
    other = SUMS.replace("sum(v) AS s", "-sum(v) AS s")
    con.sql(other).arrays()
    tensor = torch.from_dlpack(fetch(con)["s"])
    tensor.clone()  # So that the next one need not allocate, which would wait.
    torch.cuda._sleep(10**9)
    copy = tensor.clone()
    del tensor
    con.sql(other).arrays()
    np.testing.assert_array_equal(copy.cpu().numpy(), EXPECTED)


def test_jax_takes_them(con, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("This JAX has no GPU support.")
    taken = jax.numpy.from_dlpack(fetch(con)["f"])
    con.close()
    assert {device.platform for device in taken.devices()} == {"gpu"}
    np.testing.assert_array_equal(np.asarray(taken), EXPECTED / 4)
