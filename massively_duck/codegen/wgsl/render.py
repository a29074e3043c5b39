"""Renders a row program as a shader. Each stage is a function of one row, which `main` calls for a tile's rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from massively_duck.codegen.arguments import Argument, Array, Counter, Memory
from massively_duck.codegen.intrinsics import INTRINSICS
from massively_duck.codegen.ir import (
    BOOL,
    F64,
    TEXT,
    U8,
    U32,
    Assign,
    Declare,
    Do,
    Effect,
    Fail,
    If,
    Let,
    Loop,
    Program,
    Scan,
    Sink,
    Stage,
    Statement,
    Store,
    Term,
    Type,
    literal,
)
from massively_duck.codegen.wgsl import operations
from massively_duck.codegen.wgsl.bindings import bind_arrays, check_loops, start_shader
from massively_duck.codegen.wgsl.sinks import group_sink, plain_sink
from massively_duck.devices.device import Capabilities, Shape
from massively_duck.devices.kernel import Field
from massively_duck.devices.webgpu.linker import Owner
from massively_duck.devices.webgpu.shader import Shader
from massively_duck.plan.decline import NotAccelerated

_FAILED = Term("array", U32, (), ("failed", 0))
# Which argument of these is the array that the string lies in.
_TEXT_SOURCES = {"text_at": 1, "text_of": 0, "allocate_text": 0}
_CHANGE_THEIR_FIRST = frozenset({"take_prefix", "take_suffix", "take_through"})
_ARRAYS_AND_SINKS = frozenset({"array", "view", "sink"})
_SHORT_ON_FLOATS = frozenset({"float_equal", "float_less", "float_word", "f32_code", "f64_code", "is_finite", "fabs"})
_SHORT_ON_FLOATS |= {"<", "<=", ">", ">=", "==", "!=", "neg", "scanned", "load", "spilled"}


class Renderer:
    """Renders one plan's programs, in the order in which they run.

    A string that one kernel keeps for another names its array by a number, so the later kernel must bind the same.
    """

    def __init__(self, shape: Shape, capabilities: Capabilities, failure_flag: Counter) -> None:
        self._shape, self._capabilities, self._failure_flag = shape, capabilities, failure_flag
        self._kept_texts: dict[Memory, Array] = {}

    def render(
        self, program: Program, arguments: Sequence[Argument], shared_bytes: int
    ) -> tuple[Shader, dict[Term, Argument]]:
        """The shader, and the arguments that it takes after the program's own."""
        keeps_text = any(term.type is TEXT for term in program.arguments)
        texts = self._kept_texts if keeps_text else {}
        more: dict[Term, Argument] = {_FAILED: Array(self._failure_flag, 1)}
        more |= {Term("array", U8, (), ("kept", -number)): array for number, array in enumerate(texts.values())}
        given = dict(zip(program.arguments, arguments, strict=True)) | more
        return _Writer(program, given, texts, self._shape, self._capabilities).shader(shared_bytes), more


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _is_long(term: Term, has_doubles: bool) -> bool:
    """Whether this one operation takes dozens of instructions."""
    op, kind, args, _ = term
    if op in ("/", "%", "floor_divide", "round_divide") and kind.size == 16:
        return True
    is_native = has_doubles and kind.size == 8 and op in ("+", "-", "*")
    has_float = bool(args) and op != "select" and (kind.is_float or args[0].type.is_float)
    return has_float and not is_native and op not in _SHORT_ON_FLOATS


def _without_division(term: Term) -> Term:
    """A double's division by a power of two is exactly a product, which is far shorter."""
    if term.op != "/" or term.type is not F64 or term.args[1].op != "literal":
        return term
    fraction, exponent = math.frexp(term.args[1].detail)
    return term.args[0] * literal(2.0 ** (1 - exponent), F64) if fraction == 0.5 and abs(exponent) < 1000 else term


class _Function(NamedTuple):
    """A stage, as a function of one row. If it `is_unrolled`, it is given its values from loads of whole tiles."""

    stage: Stage
    name: str
    is_unrolled: bool


def _is_striped(function: _Function) -> bool:
    """Whether it is a filter that loads row by row. Those loads coalesce only if neighbours take neighbouring rows."""
    stage, _, is_unrolled = function
    return stage.keep is not None and not (is_unrolled and (stage.scanned or stage.effect is Effect.PURE))


class _Writer:
    def __init__(
        self,
        program: Program,
        arguments: dict[Term, Argument],
        texts: dict[Memory, Array],
        shape: Shape,
        capabilities: Capabilities,
    ) -> None:
        """`texts` has the arrays of strings in the order of their numbers, and receives this kernel's own."""
        self._program, self._arguments, self._texts = program, arguments, texts
        self._shape, self._capabilities = shape, capabilities
        self._names: dict[Term, str] = {}
        self._counts: dict[str, int] = {}
        fields = [Field(self._name(term), term.type.label, term.op == "array") for term in arguments]
        self._shader = start_shader(fields, capabilities)
        self._linker, self._use = self._shader.linker, self._shader.linker.use
        bound, terms = bind_arrays(self._shader, fields, list(arguments.values()), capabilities), list(arguments)
        self._owners = {terms[place]: owner for place, owner in bound.items()}
        self._teams: dict[tuple[Owner, ...], Owner] = {}
        self._heap: Owner | None = None
        self._lines: list[str] = []  # Of the innermost open block. A term may add statements before its own.
        self._is_unrolled = self._has_long_operation = False

    def shader(self, shared_bytes: int) -> Shader:
        program, use, shape = self._program, self._use, self._shape
        main = [f"{use('grid_thread')} = group * THREADS + local;", f"{use('grid_threads')} = groups * THREADS;"]
        main += [line for sink in program.sinks for line in self._open(sink, shared_bytes)]
        main += self._block(program.stages[0].body) if program.scan is None else self._scan(program.scan)
        main += [f"{use('finish', self._owners[sink.variable])}();" for sink in program.sinks]
        main.append(check_loops(self._shader, self._owners[_FAILED]))
        supplied = self._text_functions()
        self._linker.lines += supplied
        extent = None if program.scan is None else list(self._arguments).index(program.scan.visited)
        threads = shape.wide_threads if program.wide else shape.threads
        return self._shader.finish(program.name, main, threads, extent, shape.tile)

    def _text_functions(self) -> list[str]:
        """What the hand-written functions of strings expect of the kernel."""
        use = self._use
        owners = {array.memory: self._owners[t] for t, array in self._arguments.items() if isinstance(array, Array)}
        *others, last = [f"return {use('load32', owners[memory])}(i);" for memory in self._texts] or ["return 0u;"]
        cases = "".join(f"if (source == {number}u) {{ {read} }} " for number, read in enumerate(others))
        lines = [f"fn text_word(source: u32, i: u32) -> u32 {{ {cases}{last} }}"]
        if self._heap is not None:
            lines.append(f"fn write_heap_byte(at: u32, x: u32) {{ {use('write_own_byte', self._heap)}(at, x); }}")
        return lines

    def _name(self, term: Term) -> str:
        if term not in self._names:
            self._names[term] = self._fresh(term.detail[0])
        return self._names[term]

    def _fresh(self, hint: str) -> str:
        self._counts[hint] = count = self._counts.get(hint, -1) + 1
        return f"{hint}_{count}"

    # Loops

    def _open(self, sink: Sink, shared_bytes: int) -> list[str]:
        name, arrays = self._name(sink.variable), [self._owners[arg] for arg in sink.args if arg.op == "array"]
        if sink.words:
            room = self._shape.shared_bytes
            owner, scalars = group_sink(name, sink, arrays[0], self._program, shared_bytes, room)
        else:
            owner, scalars = plain_sink(name, sink, arrays), [arg for arg in sink.args if arg.op != "array"]
        self._owners[sink.variable] = owner
        return [f"{self._use('open', owner)}({', '.join(map(self._term, scalars))});"] if scalars else []

    def _scan(self, scan: Scan) -> list[str]:
        """All of a workgroup's threads make the same number of turns, so that a stage may have barriers."""
        rows, first, end, use = self._term(scan.rows), "base * TILE", "a.end_tile", self._use
        if scan.counted in self._owners:
            rows, end = f"{use('rows_counted', self._owners[scan.counted])}({rows})", f"min({end}, rows / TILE + 1u)"
        if scan.zones in self._owners:
            first = f"{use('first_in_zones', self._owners[scan.zones])}(base)"
        stages = [self._declare(stage) for stage in self._program.stages]
        striped = list(itertools.takewhile(_is_striped, stages))
        loop = [f"let group_first = {first};", "let first = group_first + local * TILE;"]
        loop.append("let group_rows = min(rows - min(group_first, rows), min(end - base, THREADS) * TILE);")
        if striped:
            loop.append(f"var keep = {use('stripe_rows')}(group_rows);")
            loop += [line for each in striped for line in self._stage(each, "group_first + local + {} * THREADS")]
            loop.append(f"keep = {use('stripes_to_tiles')}(keep);")
        else:
            loop.append(f"var keep = {use('tile_rows')}(group_rows);")
        loop += [line for each in stages[len(striped) :] for line in self._stage(each, "first + {}")]
        head = "for (var base = a.first_tile + group * THREADS; base < end; base += groups * THREADS) {"
        return [f"let rows = {rows};", f"let end = {end};", head, *_indented(loop), "}"]

    def _declare(self, stage: Stage) -> _Function:
        name, self._has_long_operation, self._is_unrolled = self._fresh("stage"), False, stage.effect < Effect.HEAVY
        function = self._stage_function(name, stage)
        if self._is_unrolled and self._has_long_operation:
            self._is_unrolled = False
            function = self._stage_function(name, stage)
        self._linker.lines += function
        return _Function(stage, name, self._is_unrolled)

    def _stage(self, function: _Function, row: str) -> list[str]:
        """`row` is a format for the number of each of the thread's rows."""
        stage, name, is_unrolled = function

        def call(j: str, bit: str, values: Sequence[str] = ()) -> str:
            called = f"{name}({', '.join([row.format(j), *values])})"
            return f"{called};" if stage.keep is None else f"keep &= ~select({bit}, 0u, {called});"

        lines: list[str] = []
        if is_unrolled:
            tiles = [self._tile(array, lines) for array in stage.scanned]
            for j in range(self._shape.tile):
                line = call(f"{j}u", f"{1 << j}u", [tile[j] for tile in tiles])
                lines.append(line if stage.effect is Effect.PURE else f"if ((keep & {1 << j}u) != 0u) {{ {line} }}")
        else:
            lines += ["for (var left = keep; left != 0u; left &= left - 1u) {", "  let j = firstTrailingBit(left);"]
            lines += [f"  {call('j', '1u << j')}", "}"]
        reserve = []
        if stage.reserves is not None:
            reserve.append(f"{self._use('reserve', self._owners[stage.reserves])}(countOneBits(keep));")
        return [*reserve, "if (keep != 0u) {", *_indented(lines), "}"]

    def _stage_function(self, name: str, stage: Stage) -> list[str]:
        given = [f"{self._name(array)}: {self._type(array.type)}" for array in stage.scanned if self._is_unrolled]
        self._lines = lines = self._block(stage.body)
        if stage.keep is not None:
            lines.append(f"return {self._term(stage.keep)};")
        head = f"fn {name}({', '.join(['row: u32', *given])}){'' if stage.keep is None else ' -> bool'} {{"
        return ["", head, *_indented(lines), "}"]

    def _tile(self, array: Term, lines: list[str]) -> list[str]:
        """The values of the tile's rows, from loads of up to 16 bytes that are added to `lines`."""
        kind, tile, words = array.type, self._shape.tile, list[str]()
        nbytes = kind.size * tile
        width = min(nbytes, 16)
        load = self._use("load_quad" if width == 16 else "load_pair", self._owners[array])
        for part in range(nbytes // width):
            lines.append(f"let {(name := self._fresh('tile'))} = {load}(first / TILE * {nbytes // width}u + {part}u);")
            words += [f"{name}.{letter}" for letter in "xyzw"[: width // 4]]
        starts = range(0, nbytes, kind.size)
        if kind.size < 4:
            return [f"({words[at // 4]} >> {at % 4 * 8}u) & {2**kind.bits - 1}u" for at in starts]
        return [operations.from_words(self._linker, words[at // 4 : (at + kind.size) // 4], kind) for at in starts]

    # Statements

    def _block(self, body: Sequence[Statement]) -> list[str]:
        outer, self._lines = self._lines, []
        for statement in body:
            written = self._statement(statement)
            self._lines += written
        lines, self._lines = self._lines, outer
        return lines

    def _statement(self, statement: Statement) -> list[str]:
        term = self._term
        match statement:
            case Let(variable, value) | Declare(variable, value):
                word = "var" if variable.op == "mutable" else "let"
                return [f"{word} {self._name(variable)}: {self._type(variable.type)} = {term(value)};"]
            case Assign(variable, value):
                return [f"{self._name(variable)} = {term(value)};"]
            case Store(array, position, value):
                store = self._use("store_text" if array.type is TEXT else f"store{array.type.bits}", self._owner(array))
                return [f"{store}({term(position.to(U32))}, {operations.to_bits(term(value), array.type)});"]
            case Do(call):
                return [f"{term(call)};"]
            case Fail(condition, _, check):
                return [f"if ({term(condition)}) {{ give_up({check.value}u); }}  // {check.name.lower()}"]
            case If(condition, body):
                return [f"if ({term(condition)}) {{", *_indented(self._block(body)), "}"]
            case Loop(condition, body, steps):
                test, holds = self._apart(condition)
                test.append(f"if (!({holds} && {self._use('may_go_on')}())) {{ break; }}")
                return ["loop {", *_indented([*test, *self._block([*body, *steps])]), "}"]

    def _apart(self, term: Term) -> tuple[list[str], str]:
        """The statements that a term needs, which the caller places, and its value."""
        outer, self._lines = self._lines, []
        value = self._term(term)
        lines, self._lines = self._lines, outer
        return lines, value

    # Terms

    def _type(self, kind: Type) -> str:
        return self._use("Str") if kind is TEXT else operations.type_name(kind)

    def _term(self, term: Term) -> str:
        op, kind, args, detail = term = _without_division(term)
        self._has_long_operation |= _is_long(term, self._capabilities.doubles)
        match op:
            case "literal":
                return f"{self._type(kind)}()" if kind is TEXT else operations.literal(detail, kind)
            case "row":
                return "row"
            case "variable" | "mutable":
                return self._name(term)
            case "scalar":
                return f"a.{self._name(term)}"
            case "scanned":
                return self._name(args[0]) if self._is_unrolled else self._load(args[0], kind, "row")
            case "load":
                return self._load(args[0], kind, self._term(args[1].to(U32)))
            case "spilled":
                return self._load(args[0], kind, f"{detail // kind.size}u")
            case "convert":
                return operations.converted(self._linker, self._term(args[0]), args[0].type, kind)
            case "select":
                return self._select(term)
            case "add_state":
                return self._add_state(*args)
        if op in operations.OPERATORS:
            return operations.operator(self._linker, op, args[0].type, [self._term(arg) for arg in args])
        return self._call(term)

    def _load(self, array: Term, kind: Type, index: str) -> str:
        load = self._use("load_text" if kind is TEXT else f"load{kind.bits}", self._owner(array))
        return operations.from_bits(f"{load}({index})", kind)

    def _select(self, term: Term) -> str:
        """WGSL's own evaluates both sides, and takes no structure."""
        condition, then, otherwise = self._term(term.args[0]), *term.args[1:]
        if term.type is not TEXT and self._is_cheap(then) and self._is_cheap(otherwise):
            return f"select({self._term(otherwise)}, {self._term(then)}, {condition})"
        name, (first, value), (second, other) = self._fresh("chosen"), self._apart(then), self._apart(otherwise)
        self._lines += [f"var {name}: {self._type(term.type)};", f"if ({condition}) {{"]
        self._lines += [*_indented([*first, f"{name} = {value};"]), "} else {"]
        self._lines += [*_indented([*second, f"{name} = {other};"]), "}"]
        return name

    def _is_cheap(self, term: Term) -> bool:
        is_guarded = term.op == "load" or (term.op in INTRINSICS and INTRINSICS[term.op].effect is not Effect.PURE)
        return not (is_guarded or _is_long(term, self._capabilities.doubles)) and all(map(self._is_cheap, term.args))

    def _add_state(self, sink: Term, slot: Term, *offered: Term) -> str:
        owner = self._owners[sink]
        words = owner.members["W"]
        assert isinstance(words, list)
        for word, term in zip(words, offered, strict=True):
            value = self._term(term)
            self._lines.append(f"{self._use('offered', word)} = {value};")
        return f"{self._use('add_state', owner)}({self._term(slot)})"

    def _call(self, term: Term) -> str:
        """An intrinsic belongs to its one array or sink, or else to a team of them: `X`, `Y` and `Z`."""
        op, args = term.op, term.args
        if op in _TEXT_SOURCES:
            self._number_text(args[_TEXT_SOURCES[op]])
        if op == "allocate_text":
            self._heap = self._owner(args[0])
        owners = tuple(self._owner(arg) for arg in args if arg.op in _ARRAYS_AND_SINKS)
        owner = owners[0] if owners else None
        if len(owners) > 1:
            team = Owner(f"t{len(self._teams)}", members=dict(zip("XYZ", owners, strict=False)))
            owner = self._teams.setdefault(owners, team)
        names = [f"{op}_{arg.type.label}" for arg in args[:1] if arg.type is not BOOL] + [op]
        name = next((each for each in names if self._linker.has(each, owner)), None)
        if name is None:
            raise NotAccelerated("unsupported_function", f"WebGPU has no {op.removeprefix('exact_')}() for doubles.")
        values = [self._term(arg) for arg in args if arg.op not in _ARRAYS_AND_SINKS]
        return f"{self._use(name, owner)}({'&' * (op in _CHANGE_THEIR_FIRST)}{', '.join(values)})"

    def _owner(self, term: Term) -> Owner:
        if term.op == "view" and term not in self._owners:
            self._owners[term] = self._shader.view(self._owner(term.args[0]), self._term(term.args[1].to(U32)))
        return self._owners[term]

    def _number_text(self, term: Term) -> None:
        array = self._arguments[term]
        assert isinstance(array, Array)
        self._texts.setdefault(array.memory, array)
        self._owners[term].constants["SOURCE"] = f"{list(self._texts).index(array.memory)}u"
