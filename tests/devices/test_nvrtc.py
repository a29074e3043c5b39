"""Compiles for GPUs the kernels that the run has generated, which needs NVRTC but no GPU."""

import itertools
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from massively_duck.codegen import folds
from massively_duck.codegen.interpreter.opcodes import interpreter_kernel
from massively_duck.devices import nvrtc
from massively_duck.devices.cache import cache_folder
from massively_duck.devices.load_kernels import ENCODE, RECODE
from massively_duck.devices.memory import CompileFailed, DeviceMissing
from massively_duck.engine.device_rows import CONVERT
from tests.oracle import Pair, skip_outside_ci

SAMPLE = 8
# Kernels in one compile. NVRTC takes longer to start and to read the headers than to check a kernel.
BATCH = 16

# Between them these use every strategy of grouping, joins, sorts, text and 128-bit arithmetic.
QUERIES = (
    "select sum(v * v - k), min(f), var_samp(f) from t where v > 3",
    "select k, sum(d::decimal(38, 1) * v), max(f), count(distinct v) from t where s like '%1%' group by k",
    "select v % 500, sum(f), median(v) from t group by 1",
    "select v // 4, min(d) from t group by 1 order by 2 limit 3",
    "select v * 1000003, f, count(*) from t group by 1, 2",
    "select a.k, sum(b.v) from t a join t b on a.v * 1000003 = b.v * 1000003 group by 1",
)


@pytest.fixture(scope="module")
def compilers():
    found = {compiler.version[0]: compiler for compiler in nvrtc.installed()}
    if set(found) != {12, 13}:
        skip_outside_ci("NVRTC 12 and 13 are not both installed; the nvrtc extra has them.")
    return found


@pytest.fixture(scope="module")
def sources():
    # So that there is something to compile when this file runs alone.
    with Pair("emulator") as pair:
        pair.run("""create table t as select i % 5 k, i v, i / 7 f, (i * 10.0 ** 12)::decimal(18, 1) d, i::varchar s
            from range(4000) r(i)""")
        for sql in QUERIES:
            pair.check(sql)
    generated = (path.read_text() for path in (cache_folder() / "kernels").glob("*.cu"))
    found = {RECODE.source, ENCODE.source, CONVERT.source, *(kernel.source for kernel in folds.KERNELS), *generated}
    return sorted(found - {interpreter_kernel().source})


@pytest.fixture(scope="module")
def wordiest(sources):
    """The kernels that between them have the most words, so that no sample leaves out an intrinsic by chance."""
    words = {source: set(source.split()) for source in sources}
    found, seen = [], set()
    for _ in range(SAMPLE // 2):
        found.append(max(sources, key=lambda source: len(words[source] - seen) / len(source)))
        seen |= words[found[-1]]
    return found


def headers_of(source):
    return source[: source.rindex("struct Args {")]


def batches(sources):
    """Only kernels with the very same headers go together, so that a missing header is still missed."""
    for _, alike in itertools.groupby(sorted(sources, key=headers_of), headers_of):
        while batch := list(itertools.islice(alike, BATCH)):
            yield batch


def joined(batch):
    headers = headers_of(batch[0])
    renamed = (each[len(headers) :].replace("KERNEL(", f"KERNEL(k{number}_") for number, each in enumerate(batch))
    return headers + "".join(f"namespace k{number} {{\n{each}}}\n" for number, each in enumerate(renamed))


def failures(compiler, capability, sources, *, together=False):
    def failure(batch):
        source = joined(batch) if len(batch) > 1 else batch[0]
        try:
            assert compiler.compile_cubin(source, capability).startswith(b"\x7fELF")
        except CompileFailed as error:
            alone = (failure([each]) for each in batch if len(batch) > 1)
            return next(filter(None, alone), f"{error}\n{source[-2000:]}")
        return None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(filter(None, pool.map(failure, batches(sources) if together else ([each] for each in sources))))


def test_a_faulty_kernel_is_found_among_others(compilers):
    faulty = RECODE.source.rstrip().removesuffix("}") + "absent(); }\n"
    assert failures(compilers[13], 90, [RECODE.source] * 2, together=True) == []
    (found,) = failures(compilers[13], 90, [RECODE.source, faulty, RECODE.source], together=True)
    assert "absent" in found.splitlines()[0] and found.endswith(faulty[-200:])


def test_the_interpreter_compiles_for_the_newest_and_the_oldest(compilers):
    with ThreadPoolExecutor(2) as pool:
        builds = [
            pool.submit(failures, compilers[v], card, [interpreter_kernel().source]) for v, card in [(13, 90), (12, 61)]
        ]
    assert [build.result() for build in builds] == [[], []]


def test_no_kernel_shares_its_name_with_a_function(sources):
    """On a GPU a call of that name would be of the kernel itself, which the host's compiler never shows."""
    for source in (*sources, interpreter_kernel().source):
        (name,) = re.findall(r"^ *KERNEL\((\w+),", source, re.MULTILINE)
        assert not re.search(rf"(?<![\w.]){name}(<[^;()]*>)?\(", source), name


def test_generated_kernels_compile(compilers, sources, monkeypatch):
    """A kernel whose lines, numbers aside, all stand in longer ones passes through NVRTC's front end only."""
    novel, familiar, seen = [], [], set()
    for source in sorted(sources, key=len, reverse=True):
        lines = {line.strip() for line in re.sub(r"(?<![uif\d])\d+", "", source).splitlines()}
        (familiar if lines <= seen else novel).append(source)
        seen |= lines
    assert failures(compilers[13], 90, novel, together=True) == []
    monkeypatch.setattr(nvrtc, "OPTIONS", (*nvrtc.OPTIONS, "--fdevice-syntax-only"))
    assert failures(compilers[13], 90, familiar, together=True) == []


@pytest.mark.parametrize(
    ("major", "capability"),
    [*((12, card) for card in (61, 70, 86, 89, 120)), *((13, card) for card in (75, 86, 89, 120))],
)
def test_a_sample_compiles_for_other_cards(compilers, sources, wordiest, major, capability):
    sample = wordiest + random.Random(f"{major} {capability}").sample(sources, SAMPLE // 2)
    assert failures(compilers[major], capability, set(sample)) == []


@pytest.mark.parametrize(("driver", "capability", "major"), [(13, 90, 13), (12, 90, 12), (13, 70, 12), (13, 61, 12)])
def test_nvrtc_is_picked_by_driver_and_card(compilers, driver, capability, major):
    assert nvrtc.pick(driver, capability) is compilers[major]


def test_an_nvrtc_older_than_the_card_is_passed_over_or_named(compilers, monkeypatch):
    monkeypatch.setattr(compilers[12], "capabilities", frozenset({70, 90}))
    assert nvrtc.pick(13, 120) is compilers[13]
    with pytest.raises(DeviceMissing, match=r"sm_120 .* CUDA 12\. .*pip install --upgrade \"nvidia-cuda-nvrtc-cu12"):
        nvrtc.pick(12, 120)
