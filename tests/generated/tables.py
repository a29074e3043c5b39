"""Random tables, as SQL. A layout fixes each column's type and spread; a salt and a row count fill it."""

import re
from dataclasses import dataclass

from massively_duck.plan.types import SqlType
from massively_duck.storage.column import ZONE_ROWS

# Around the emulator's tile, the CPU's tile, a GPU block's worth of tiles, and a zone.
SMALL_SIZES = (0, 1, 2, 7, 8, 9, 255, 256, 257)
MEDIUM_SIZES = (2047, 2048, 2049, 3000, 4097)
LARGE_SIZES = (ZONE_ROWS - 1, ZONE_ROWS, ZONE_ROWS + 1, 2 * ZONE_ROWS + 3)

INTEGER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT")
TIMESTAMP_TYPES = ("TIMESTAMP", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS")
WORDS = ("", "a", "A", "ab", "abc", "b%", "b_c", "it's", "naïve", "日本", "zebra", "a longer string than twelve bytes")
LABELS = ("small", "medium", "large", "Huge")


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


def _one_of(values):
    return f"[{', '.join(values)}][(h % {len(values)})::int + 1]"


def _texts(values):
    return _one_of([quoted(str(value)) for value in values])


def _modest_integer(draw):
    low, span = draw.choice(((0, 3), (0, 40), (-20, 60), (-128, 256), (0, 257), (-1000, 2000)))
    return draw.choice(("SMALLINT", "INTEGER", "BIGINT")), f"(h % {span})::int + {low}"


def _extreme_integer(draw):
    name = draw.choice(INTEGER_TYPES)
    low, high = SqlType(name).limits
    if name == "HUGEINT":  # Arrow carries 38 digits, and whether a sum overflows on the way depends on its order.
        low, high = -(10**30), 10**30
    spread = draw.choice(("ends", "top", "bottom", "all"))
    if spread == "ends":
        return name, _texts((low, low + 1, 0, 1, high - 1, high))
    if spread == "all":
        return name, f"h::hugeint % {min(high - low + 1, 2**64)} + {low}"
    return name, f"{high}::hugeint - h % 100" if spread == "top" else f"({low})::hugeint + h % 100"


def _modest_decimal(draw):
    return draw.choice(("DECIMAL(9,2)", "DECIMAL(12,2)", "DECIMAL(7,3)")), "((h % 20001)::int - 5000) * 0.05"


def _extreme_decimal(draw):
    width, scale = draw.choice(((4, 1), (9, 0), (18, 4), (19, 2), (38, 10)))
    most = "9" * (min(width, 30) - scale) + "." + "9" * scale
    return f"DECIMAL({width},{scale})", _texts((most, f"-{most}", 0, 1, "-0.5", "2.5"))


def _modest_float(draw):
    # Quarters add exactly, so a sum does not depend on its order.
    return draw.choice(("DOUBLE", "FLOAT")), f"((h % {draw.choice((9, 4001))})::int - 4) / 4"


def _special_float(draw):
    return draw.choice(("DOUBLE", "FLOAT")), _texts(("nan", "inf", "-inf", "-0.0", "0.0", "1.5", "-2.5"))


def _date(draw):
    days = f"date '1969-06-01' + (h % {draw.choice((5, 400, 30_000))})::int"
    ends = f"case h % 50 when 0 then date 'infinity' when 1 then date '-infinity' else {days} end"
    return "DATE", draw.choice((days, days, ends))


def _timestamp(draw):
    step, count = draw.choice(((3_600_000_000, 200), (1_000_000, 10**9), (1001, 10**12)))
    return draw.choice(TIMESTAMP_TYPES), f"make_timestamp((h % {count})::bigint * {step} - 86400000000)"


# Each gives a column's type, and its value in terms of `h`, a hash of the row number.
_COLUMNS = {
    "n0": lambda draw: (draw.choice(("INTEGER", "BIGINT")), f"h % {draw.choice((12, 60))}"),
    "n1": _modest_integer,
    "n2": _modest_integer,
    "x0": _extreme_integer,
    "x1": _extreme_integer,
    "sparse": lambda draw: ("BIGINT", f"hash(h % {draw.choice((30, 5000, 10**9))}) >> 1"),
    "d0": _modest_decimal,
    "d1": _extreme_decimal,
    "f0": _modest_float,
    "f1": _special_float,
    "word": lambda draw: ("VARCHAR", _texts(draw.sample(WORDS, draw.randint(1, len(WORDS))))),
    "phrase": lambda draw: ("VARCHAR", f"{_texts(WORDS)} || '-' || h % {draw.choice((20, 10**9))}"),
    "size": lambda draw: (SqlType("ENUM", labels=LABELS).sql, _texts(LABELS)),
    "flag": lambda draw: ("BOOLEAN", "h % 3 = 0"),
    "born": _date,
    "seen": _timestamp,
    "clock": lambda draw: ("TIME", f"time '00:00' + to_seconds((h % {draw.choice((10, 86_400))})::int)"),
    "token": lambda draw: ("UUID", f"md5((h % {draw.choice((5, 10**9))})::varchar)"),
    "span": lambda draw: ("INTERVAL", "to_months((h % 3)::int) + to_days((h % 7 * 10)::int) + to_hours((h % 2)::int)"),
}
COLUMN_NAMES = ("id", "run", *_COLUMNS)

_ELEMENT = "case when (h >> {0}) % 7 > 0 then (h >> {0}) % 12 end"
# Only derived columns can read these. Each is NULL where the plain column that it names is.
_NESTED = {
    "numbers": ("INTEGER[]", f"[{', '.join(map(_ELEMENT.format, (8, 16, 24, 32)))}][1:(h % 5)::int]", "n1"),
    "labels": ("VARCHAR[]", f"[{_texts(WORDS)}, 'tag' || h % 9, null][1:((h >> 8) % 4)::int]", "word"),
    "device": ("STRUCT(os VARCHAR, version INTEGER)", f"row({_texts(WORDS)}, {_ELEMENT.format(8)})", "n2"),
    "props": ("JSON", f"json_object('kind', {_texts(WORDS)}, 'depth', {_ELEMENT.format(8)}, 'key', h)", "d0"),
}

# When a row is NULL: never, here and there, mostly, for the first zone, or always.
_NULLS = (*["false"] * 8, *["g % 10 = 0"] * 5, "g % 10 > 0", f"id < {ZONE_ROWS} and id > 4", "true")


@dataclass(frozen=True)
class Column:
    type: str
    value: str
    null: str
    skewed: bool  # Nine rows in ten hold one value.


@dataclass(frozen=True)
class Layout:
    columns: dict[str, Column]
    run_length: int

    @classmethod
    def drawn(cls, draw):
        columns = {
            name: Column(*kind(draw), draw.choice(_NULLS), draw.random() < 0.2) for name, kind in _COLUMNS.items()
        }
        columns |= {
            name: Column(kind, value, columns[like].null, columns[like].skewed)
            for name, (kind, value, like) in _NESTED.items()
        }
        return cls(columns, draw.choice((1, 3, 70, 5000)))

    def create(self, table, rows, salt, used_by):
        """The statement that makes the table, with only the columns that the query `used_by` might name."""
        values, hashes = ["id", f"id // {self.run_length} as run"], ["range as id"]
        for position, (name, column) in enumerate(self.columns.items()):
            if name not in used_by:
                continue
            seed = f"range * 64 + {salt * 10**9 + position}"
            spread = f"if(hash({seed} + 32) % 10 > 0, 7, hash({seed}))" if column.skewed else f"hash({seed})"
            hashes.append(f"{spread}::ubigint as h{position}")
            value = _rename(column.value, "h", f"h{position}")
            null = _rename(column.null, "g", f"hash(id + {salt * 10**9 + position * 10**7})")
            value = value if null == "false" else f"case when {null} then null else {value} end"
            values.append(f"({value})::{column.type} as {name}")
        source = f"(select {', '.join(hashes)} from range({rows}))"
        return f"create or replace table {table} as select {', '.join(values)} from {source}"


def _rename(sql, variable, replacement):
    return re.sub(rf"(?<![\w']){variable}(?![\w'])", replacement, sql)


def create_tables(layout, draw, rows, used_by):
    """`t`, and the smaller `a` and `b` to join it to: often empty, and with duplicate and NULL keys."""
    sizes = (0, 1, 7, 40, 40, 40) + ((300, 300) if rows < ZONE_ROWS // 2 else ())
    counts = {"t": rows, "a": draw.choice(sizes), "b": draw.choice((0, 3, 9, 9, 9))}
    statements = {table: layout.create(table, count, draw.randrange(1000), used_by) for table, count in counts.items()}
    return [sql for table, sql in statements.items() if re.search(rf"(from|join) {table}\b", used_by)]
