import re

import pytest

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_demo_runs_kernels_on_the_cpu_and_says_so(cli):
    result = cli("demo", "--rows", 1_000_000, env=NO_GPU)
    assert result.returncode == 0, result.stderr
    assert "the same kernels run on the CPU" in result.stdout
    routes = re.findall(r"(kernel|zonemap|duckdb) .* yes", result.stdout)
    assert len(routes) == 7
    assert "kernel" in routes
    assert routes[-1] == "duckdb"


def test_demo_with_no_device_still_answers(cli):
    result = cli("demo", "--rows", 10_000, "--device", "none")
    assert result.returncode == 0, result.stderr
    assert "No kernels run here" in result.stdout
    assert result.stdout.count(" yes") == 7


def test_doctor_tries_a_kernel_and_gives_remedies(cli):
    result = cli("doctor", env=NO_GPU)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"GPU +missing", result.stdout)
    assert re.search(r"Trial kernel +ok", result.stdout)
    assert "device='cpu'" in result.stdout


def test_doctor_fails_where_no_kernel_can_run(cli):
    result = cli("doctor", env={**NO_GPU, "PATH": "", "CXX": ""})
    assert result.returncode == 1
    assert re.search(r"C\+\+ compiler +missing", result.stdout)
    assert re.search(r"Trial kernel +missing", result.stdout)


@pytest.mark.parametrize(
    ("arguments", "cause", "status"),
    [
        ("demo --device tpu", "'tpu'", 2),
        ("demo --device cuda", "device='cpu'", 1),
        ("shell --route fastest", "'fastest'", 2),
        ("shell no/such/folder/x.db", "no/such/folder", 1),
        ("bench --suite nope", "'nope'", 2),
        ("bench --scale 0", "above zero", 2),
        ("bench --only q99", "'q99'", 1),
        ("bench --memory-limit lots", "'lots'", 2),
        ("report pyproject.toml", "neither", 1),
    ],
)
def test_bad_input_gets_a_message_that_names_it(cli, arguments, cause, status):
    result = cli(*arguments.split(), env=NO_GPU)
    assert result.returncode == status
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
