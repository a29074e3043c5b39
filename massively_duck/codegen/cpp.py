"""Renders a row program as C++ for CUDA and for the host, around the hand-written loops in `cuda/`."""

from __future__ import annotations

from pathlib import Path

from massively_duck.codegen.intrinsics import INTRINSICS
from massively_duck.codegen.ir import (
    BOOL,
    F64,
    I32,
    I64,
    TEXT,
    U32,
    U64,
    Assign,
    Declare,
    Do,
    Effect,
    Fail,
    If,
    Let,
    Loop,
    Program,
    Sink,
    Stage,
    Statement,
    Store,
    Term,
    Type,
    literal,
    zero,
)
from massively_duck.codegen.prefetching import Lookahead, lookaheads
from massively_duck.devices.kernel import Field, Kernel

HEADERS = {path.stem: path for path in Path(__file__).with_name("cuda").glob("*.cuh")}
_NEEDS = {"partition_buckets": ("hash",), "text_functions": ("text",)}

# See scan.cuh.
_LOOPS = {
    Effect.PURE: ("EACH_ROW(j) {", "}"),
    Effect.GUARDED: ("each_kept_unrolled(keep, [&](u32 j) ALWAYS_INLINE {", "});"),
    Effect.HEAVY: ("EACH_KEPT(j, keep) {", "}"),
}
_INFIX = frozenset({"+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "<", "<=", ">", ">=", "==", "!="})
_SUFFIXES = {I32: "", U32: "u", I64: "ll", U64: "ull", F64: ""}

# The operations that are not written as a call of their own name.
_SPELLINGS = {
    "not": "!{0}",
    "neg": "(-{0})",
    "~": "~{0}",
    "load": "{0}[{1}]",
    **dict.fromkeys(("f32_code", "f64_code"), "float_code({0})"),
    **dict.fromkeys(("f32_of_code", "f64_of_code"), "float_of_code({0})"),
    "nearest_f32": "nearest_float<f32>({0}, {1})",
    "nearest_f64": "nearest_float<f64>({0}, {1})",
    "wide_to_double": "to_double({0})",
    "measure_term": "{0}.add({1}, {2})",
    "text_of": "Str{{{0}, {1}}}",
    "text_rank_at": "text_rank({0}, {1})",
    "text_size": "{0}.size",
    "write_view": "write_view((u32*)({0} + {1}), {2}, {3}, {4}, {5})",
    "set_bit": "{0}.set({1})",
    "push_row": "{0}.push({1} + {2}, {3})",
    "next_link": "tiles.follow({0}, {1})",
    "find_key": "HashTable{{{0}, {1}, {2}}}.find({3})",
    "prefetch": "prefetch({0} + {1})",
    "prefetch_home": "HashTable{{{0}, {1}, {2}}}.prefetch_home({3})",
    "insert_key": "{0}.insert({1})",
    "is_new_key": "{0}.is_new({1})",
    "first_slot": "{0}.first_slot({1})",
    "claim_slot": "{0}.claim({1}, {2})",
    "next_slot": "{0}.next_slot({1}, {2})",
    "next_position": "next++",
    "take_position": "atomicAdd({0}, 1ull)",
    "load_latest": "__ldcg({0} + {1})",
    "compare_and_swap": "atomicCAS({0} + {1}, {2}, {3})",
    "offer_row": "{0}.offer(first, {2})",
    "partition_threshold": "partition_threshold({0} + (u64){1} * {2}, {2}, {3})",
}

# Each kind of sink's header and class.
SINKS = {
    "bits": ("bitmap", "BitWriter"),
    "chains": ("bitmap", "ChainWriter"),
    "inserter": ("hash", "Inserter"),
    "buckets": ("order", "BucketWriter"),
    "magnitudes": ("magnitudes", "Magnitudes<false>"),
    "last_bits": ("magnitudes", "Magnitudes<true>"),
    "reduce": ("reduce", "Reduce"),
    "private_slots": ("private_slots", "PrivateSlots"),
    "shared_table": ("shared_table", "SharedTable"),
    "segments": ("segments", "Segments"),
    "global_table": ("global_table", "GlobalTable"),
}


def render(program: Program, on_cores: bool = False) -> Kernel:
    """Programs that differ only in the numbers of their names, or in what was pruned, give the same kernel."""
    return _Renderer(on_cores).kernel(program)


def spell(op: str, kind: Type, operands: list[str]) -> str:
    """An operation whose result has this type."""
    match op:
        case "convert":
            return f"({kind.label}){operands[0]}"
        case "select":
            return "{} ? {} : {}".format(*operands)
        case "view":
            return f"(({kind.label}*)({operands[0]} + {operands[1]}))"
        case "add_state":
            return f"{operands[0]}.add({operands[1]}, {{{{{', '.join(operands[2:])}}}}})"
    if op in _INFIX:
        return f" {op} ".join(operands)
    return _SPELLINGS[op].format(*operands) if op in _SPELLINGS else f"{op}({', '.join(operands)})"


def _tested_bit(term: Term) -> tuple[Term, ...] | None:
    """The word and the position, if the term is `word >> position & 1 != 0`, which GCC does not vectorise."""
    match term:
        case Term("!=", _, (Term("&", _, (Term(">>", _, operands), one)), nought)):
            return operands if (one, nought) == (literal(1, U64), zero(U64)) else None
    return None


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class _Renderer:
    def __init__(self, on_cores: bool) -> None:
        self._on_cores, self._has_dealt = on_cores, False
        self._headers = {"scan": None, "numbers": None}
        self._names: dict[Term, str] = {}
        self._counts: dict[str, int] = {}

    def kernel(self, program: Program) -> Kernel:
        fields = tuple(Field(self._name(term), term.type.label, term.op == "array") for term in program.arguments)
        lines = [self._sink(sink) for sink in program.sinks]
        if program.scan is None:
            lines += self._block(program.stages[0].body)
        else:
            visited, *others = map(self._term, program.scan)
            loop = ["const u32 first = tiles.first();", "Keep keep = tiles.rows_from(first);"]
            for sink in program.sinks:
                if self._on_cores and sink.kind == "segments":
                    loop.append(f"if (tiles.starts_morsel()) {self._name(sink.variable)}.finish();")
            ahead = lookaheads(program) if self._on_cores else [None] * len(program.stages)
            for lookahead, stage in zip(ahead, program.stages, strict=True):
                loop += [*self._lookahead(lookahead), *self._stage(stage)]
            head = f"for (Tiles tiles(stop, {visited} / TILE, {', '.join(others)}); tiles.more(); tiles.advance()) {{"
            lines += [head, *_indented(loop), "}"]
        lines += [f"{self._name(sink.variable)}.finish();" for sink in program.sinks]
        head = f"KERNEL({program.name}, {'WIDE_THREADS' if program.wide else 'THREADS'}) {{"
        body = "\n".join([head, *_indented(lines), "}\n"])
        return Kernel(program.name, tuple(HEADERS[name] for name in self._headers), fields, body)

    def _include(self, header: str) -> None:
        self._headers.update(dict.fromkeys((*_NEEDS.get(header, ()), header)))

    def _name(self, term: Term) -> str:
        name = self._names.get(term)
        if name is None:
            hint = term.detail[0]
            self._counts[hint] = count = self._counts.get(hint, -1) + 1
            name = self._names[term] = f"{hint}{count}"
        return name

    def _sink(self, sink: Sink) -> str:
        (header, spelling), args = SINKS[sink.kind], [self._bare(arg) for arg in sink.args]
        if sink.words:
            self._include("states")
            states, first_word, slots, stride, size = args
            spelling += f"<Words<{', '.join(sink.words)}>>"
            args = [f"Groups{{{states} + {first_word}, {slots}, {stride}}}", size]
        self._include(header)
        return f"{spelling} {self._name(sink.variable)}({', '.join(args)});"

    def _lookahead(self, lookahead: Lookahead | None) -> list[str]:
        if lookahead is None:
            return []
        return [f"if ({self._bare(lookahead.is_due)}) {{", *_indented(self._stage(lookahead.stage)), "}"]

    def _deal(self) -> list[str]:
        again, self._has_dealt = self._has_dealt, True
        self._include("dealing")
        return ["rows.deal<true>(keep);"] if again else ["WarpRows rows(first);", "rows.deal<false>(keep);"]

    def _stage(self, stage: Stage) -> list[str]:
        is_dealt = stage.is_dealt and not self._on_cores
        before = self._deal() if is_dealt else []
        if stage.reserves is not None:
            own = f"reserve({self._term(stage.reserves)}, keep.count())"
            before.append(f"auto next = {f'rows.in_turn({own})' if is_dealt else own};")
        form = "const auto* {0} = a.{0} + first;"
        if stage.effect is not Effect.HEAVY or self._on_cores:
            form = "const auto {0} = load_tile(a.{0}, first);"
        tiles = [] if self._has_dealt else [form.format(self._name(array)) for array in stage.scanned]
        lines = [f"const u32 row = {'rows[j]' if self._has_dealt else 'first + j'};", *self._block(stage.body)]
        if stage.keep is not None:
            lines.append(f"keep.narrow(j, {self._bare(stage.keep)});")
        head, tail = _LOOPS[stage.effect]
        return [*before, "if (keep.any()) {", *_indented([*tiles, head, *_indented(lines), tail]), "}"]

    def _block(self, body: list[Statement]) -> list[str]:
        return [line for statement in body for line in self._statement(statement)]

    def _statement(self, statement: Statement) -> list[str]:
        bare = self._bare
        match statement:
            case Let(variable, value) | Declare(variable, value):
                if variable.type is TEXT:
                    self._include("text")
                qualifier = "" if variable.op == "mutable" else "const "
                return [f"{qualifier}{variable.type.label} {self._name(variable)} = {bare(value)};"]
            case Assign():
                return [f"{self._assignment(statement)};"]
            case Store(array, position, value):
                return [f"{self._term(array)}[{bare(position)}] = {bare(value)};"]
            case Do(call):
                return [f"{bare(call)};"]
            case Fail(condition, flag, check):
                cause = check.name.lower().replace("_", " ")
                return [f"if ({bare(condition)}) *{bare(flag)} = {check.value};  // {cause}"]
            case If(condition, body):
                return [f"if ({bare(condition)}) {{", *_indented(self._block(body)), "}"]
            case Loop(condition, body, steps):
                head = f"for (; {bare(condition)}; {', '.join(map(self._assignment, steps))}) {{"
                return [head, *_indented(self._block(body)), "}"]

    def _assignment(self, assign: Assign) -> str:
        return f"{self._name(assign.variable)} = {self._bare(assign.value)}"

    def _term(self, term: Term) -> str:
        """As an operand."""
        return f"({self._bare(term)})" if term.op in _INFIX or term.op == "select" else self._bare(term)

    def _bare(self, term: Term) -> str:
        op, kind, args, detail = term
        if op == "literal":
            return self._literal(term)
        if op == "row":
            return "row"
        if op in ("variable", "mutable", "sink"):
            return self._name(term)
        if op in ("scalar", "array"):
            return f"a.{self._name(term)}"
        if op == "scanned":
            return f"a.{self._name(args[0])}[row]" if self._has_dealt else f"{self._name(args[0])}[j]"
        if self._on_cores and (tested := _tested_bit(term)):
            return "is_set({}, {})".format(*map(self._bare, tested))
        operands = [self._term(arg) for arg in args]
        if op in INTRINSICS:
            self._include(INTRINSICS[op].header)
        if op == "spilled":
            return f"(*(const {kind.label}*)({operands[0]} + {detail}))"
        return spell(op, kind, operands)

    def _literal(self, term: Term) -> str:
        kind, value = term.type, term.detail
        if kind is TEXT:
            self._include("text")
            return "Str{}"
        if kind is BOOL:
            return "true" if value else "false"
        if kind not in _SUFFIXES:
            return f"({kind.label}){value!r}{'' if kind.is_float else 'ull' if value >= 2**63 else 'll'}"
        return f"({value!r}{_SUFFIXES[kind]})" if value < 0 else f"{value!r}{_SUFFIXES[kind]}"
