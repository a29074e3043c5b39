"""The floats and wide integers that are made of 64-bit ones give the host's results, bit for bit."""

import math
from fractions import Fraction
from random import Random

import numpy as np
import pytest

from massively_duck.codegen.wgsl.bindings import start_shader
from massively_duck.devices.choose import open_device
from massively_duck.devices.kernel import Array, Field
from tests.devices.webgpu.modes import ONE_MODE

ROWS = 4000
EDGES = [0.0, 5e-324, 3e-310, 2.2250738585072014e-308, 1e-45, 1e-38, 0.49999999999999994, 0.5, 1.0, 1.5, 2.5, 3.0]
EDGES += [2.0**52 - 0.5, 2.0**53, 3.4028235677973366e38, 1e154, 1.7976931348623157e308, math.inf, math.nan]


def evaluate(name, calls, *columns):
    """Each call's results. A call names the words of a row as x, y, z and w, and `{function}` links a function."""
    device, words = open_device(name, None), np.stack([*columns, *[columns[0]] * (4 - len(columns))], 1).view("u8")
    fields = [Field("given", "u64", True), Field("results", "u64", True), Field("rows", "u32")]
    shader = start_shader(fields, device.capabilities)
    use, given, results = shader.linker.use, shader.bind([0], 1, False), shader.bind([1], 1, True)

    class Linking(dict):
        __missing__ = staticmethod(use)

    main = ["let i = group * THREADS + local;", "if (i >= a.rows) { return; }"]
    main += [f"let {word} = {use('load64', given)}(4u * i + {at}u);" for at, word in enumerate("xyzw")]
    for at, call in enumerate(calls):
        main.append(f"{use('store64', results)}({at}u * a.rows + i, u64({call.format_map(Linking())}));")
    source, target, stream = (
        device.allocate(words.nbytes),
        device.allocate(8 * len(calls) * len(words)),
        device.stream(),
    )
    stream.upload(source, words)
    kernel = device.compile(shader.finish("arithmetic", main, 256)).result()
    stream.launch(device.prepare(kernel, [Array(source, 0), Array(target, 0), len(words)], len(words) // 256 + 1, 256))
    return stream.download(target).view("u8").reshape(len(calls), -1)


def doubles():
    """Three columns: all pairs of edges, any bits, everyday numbers, and those that nearly cancel."""
    draw, edges = np.random.default_rng(1), np.array([*EDGES, *(-edge for edge in EDGES)])
    pairs = np.stack([*(each.ravel() for each in np.meshgrid(edges, edges)), draw.choice(edges, len(edges) ** 2)])
    everyday = np.round(draw.normal(size=(3, ROWS)) * 10.0 ** draw.integers(0, 18, (3, ROWS))) / 8
    x, y = draw.normal(size=(2, ROWS)) * 10.0 ** draw.choice([0, -155], ROWS)
    near = np.stack([x, -(x.view("i8") + draw.integers(-4, 4, ROWS)).view("f8"), x * x])
    bits = draw.integers(0, 2**64, (3, ROWS), "u8").view("f8")
    return np.concatenate([pairs, bits, everyday, near, np.stack([x, y, -x * y])], 1)


def fused(x, y, z):
    if not (math.isfinite(x) and math.isfinite(y)) or x == 0 or y == 0:
        return x * y + z
    if not math.isfinite(z):
        return z
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    return float(exact) if abs(exact) < 2**1024 - 2**970 else math.inf * (1 if exact > 0 else -1)


def assert_same(found, expected, columns):
    for (call, wanted), got in zip(expected.items(), found, strict=True):
        wanted = np.asarray(wanted)
        bits = wanted.view(f"u{wanted.itemsize}")
        wrong = got != bits
        if wanted.dtype.kind == "f":
            wrong &= ~(np.isnan(wanted) & np.isnan(got.astype(bits.dtype).view(wanted.dtype)))
        at = wrong.argmax()
        assert not wrong.any(), f"{call} of {[column[at] for column in columns]} is {got[at]:#x}, not {bits[at]:#x}"


@np.errstate(all="ignore")
def test_doubles(webgpu):
    x, y, z = columns = doubles()
    fits, single, other = np.abs(x) < 2.0**63, x.astype("f4"), y.astype("f4")
    expected = {
        "{add_f64}(x, y)": x + y,
        "{multiply_f64}(x, y)": x * y,
        "{add_f64}({multiply_f64}(x, y), z)": x * y + z,
        "{divide_f64}(x, y)": x / y,
        "{sqrt_f64}(x)": np.sqrt(x),
        "{fma_f64}(x, y, z)": [fused(*row) for row in columns.T.tolist()],
        "{fmod_f64}(x, y)": np.fmod(x, y),
        **{f"{{{name}_f64}}(x)": getattr(np, name)(x) for name in ("floor", "ceil", "trunc", "rint")},
        "{round_f64}(x)": np.where(np.abs(x - np.trunc(x)) >= 0.5, np.trunc(x) + np.sign(x), np.trunc(x)),
        "{less_f64}(x, y)": x < y,
        "{at_most_f64}(x, y)": x <= y,
        "{equal_f64}(x, y)": x == y,
        "{f64_of_i64}(i64(x))": x.view("i8").astype("f8"),
        "{f64_of_i32}(i32(u32(x)))": x.view("i8").astype("i4").astype("f8"),
        "{f64_of_u64}(x)": x.view("u8").astype("f8"),
        "{f32_of_i64}(i64(x))": x.view("i8").astype("f4"),
        "select(0li, {i64_of_f64}(x), w != 0lu)": np.where(fits, x, 0).astype("i8"),
        "{f32_of_f64}(x)": single,
        "{f64_of_f32}({f32_of_f64}(x))": single.astype("f8"),
        "{divide_f32}({f32_of_f64}(x), {f32_of_f64}(y))": single / other,
        "{less_f32}({f32_of_f64}(x), {f32_of_f64}(y))": single < other,
    }
    assert_same(evaluate(webgpu, list(expected), x, y, z, fits.astype("f8")), expected, columns)


@pytest.mark.parametrize("webgpu", ONE_MODE, indirect=True)
def test_wide_integers(webgpu):
    draw = Random(2)

    def number():
        bits = draw.randrange(128)
        return draw.choice([1, -1]) * draw.choice([draw.getrandbits(bits), 2**bits - 1, 2 ** min(bits, 126)])

    pairs = [(number(), number() or 1) for _ in range(ROWS)]
    rules = {
        "{multiply_u128}(@x, @y)": lambda x, y: x * y,
        "{subtract_u128}(@x, @y)": lambda x, y: x - y,
        "{divide_i128}(@x, @y)": lambda x, y: int(Fraction(x, y)),
        "{remainder_i128}(@x, @y)": lambda x, y: x - int(Fraction(x, y)) * y,
        "{floor_divide_i128}(@x, {size_of}(@y))": lambda x, y: x // abs(y),
        "{shift_left_u128}(@x, u32(z) & 127u)": lambda x, y: x << y % 128,
        "{shift_right_i128}(@x, u32(z) & 127u)": lambda x, y: x >> y % 128,
        "{i128_of_f64}({f64_of_i128}(@x))": lambda x, y: int(float(x)),
        "vec2({nearest_f64}(@x, {size_of}(@y)), 0lu)": lambda x, y: int(np.float64(x / abs(y)).view("u8")),
        "vec2({key_of_entry}({entry_of_key}(x)), 0lu)": lambda x, y: x % 2**64,
    }
    pairs = [(x, y) for x, y in pairs if x % 2**64 < (2**32 - 1) ** 2]
    expected = {
        f"{call}.{half}".replace("@x", "vec2(x, y)").replace("@y", "vec2(z, w)"): np.array(
            [(rule(*pair) >> shift) % 2**64 for pair in pairs], "u8"
        )
        for call, rule in rules.items()
        for half, shift in (("x", 0), ("y", 64))
    }
    words = np.array([[(each >> shift) % 2**64 for each in pair for shift in (0, 64)] for pair in pairs], "u8").T
    assert_same(evaluate(webgpu, list(expected), *words), expected, words)
