"""The generated tables, each as a query that DuckDB runs. Values are hashes of the row number, so runs agree."""

from collections.abc import Iterable
from typing import NamedTuple

TPCH_TABLES = ("lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region")

# Rows at scale 1.
GROUPBY_ROWS = 2_000_000
CLICK_ROWS = 5_000_000
SWEEP_ROWS = 6_000_000

_SWEEP_GROUPS = (1, 10, 1_000, 100_000, 1_000_000, 10_000_000)
_SCATTER = 2_654_435_761  # a prime above any row count, so that multiplying by it permutes the row numbers

_WORDS = (
    *("garden", "travel", "music", "camera", "recipe", "weather", "football", "laptop", "hotel", "cinema", "bicycle"),
    *("coffee", "history", "guitar", "finance", "puzzle", "jacket", "museum", "python", "kitchen", "river", "ticket"),
    *("health", "school", "winter", "market", "planet", "design", "repair", "poetry", "island", "engine"),
)
_BROWSERS = ("Chrome", "Safari", "Firefox", "Edge", "Opera", "Samsung", "Brave", "Vivaldi")
_DEVICES = ("phone", "desktop", "tablet", "tv")


class Recipe(NamedTuple):
    rows: int
    sql: str  # reads row_numbers(i), a table of that many rows
    file_format: str | None = None  # "parquet" or "csv" for a view over such a file, whatever the source


def recipes(scale: float) -> dict[str, Recipe]:
    groupby_rows, click_rows, sweep_rows = (scaled_rows(rows, scale) for rows in (GROUPBY_ROWS, CLICK_ROWS, SWEEP_ROWS))
    tables = {
        "g1": Recipe(groupby_rows, _groupby_table(groupby_rows)),
        "clicks": Recipe(click_rows, _click_table(click_rows)),
    }
    for name, columns in sweep_columns(scale).items():
        tables[name] = Recipe(sweep_rows, _sweep_table(name, columns, sweep_rows))
    return tables


def _groupby_table(rows: int) -> str:
    """The G1 table of the db-benchmark group-by suite, with 100 as its small cardinality."""

    def pick(salt: int, count: int) -> str:
        return f"({_uniform(salt, count)} + 1)::int"

    return f"""
        select
            'id' || lpad({pick(1, 100)}::varchar, 3, '0') as id1,
            'id' || lpad({pick(2, 100)}::varchar, 3, '0') as id2,
            'id' || lpad({pick(3, rows // 100)}::varchar, 10, '0') as id3,
            {pick(4, 100)} as id4,
            {pick(5, 100)} as id5,
            {pick(6, rows // 100)} as id6,
            {pick(7, 5)} as v1,
            {pick(8, 15)} as v2,
            {pick(9, 100_000_000)} / 1e6 as v3
        from row_numbers"""


def _click_table(rows: int) -> str:
    """A month of page views in time order, with sparse user ids and long-tailed pages and search phrases."""
    month_us = 30 * 86_400 * 1_000_000

    def word(seed: str) -> str:
        return f"{sql_list(_WORDS)}[(hash({seed}) % {len(_WORDS)})::int + 1]"

    return f"""
        select
            timestamp '2025-03-01' + to_microseconds(i * {month_us // rows}) as event_time,
            (hash(visitor) >> 1)::bigint as user_id,
            (hash(visitor + 1) % 5000 * (hash(visitor + 2) % 5000) // 5000)::int as region_id,
            site::int as site_id,
            'https://site' || site || '.example/' || {word("page")} || '/' || {word("-page")} || '-' || page as url,
            case when {_uniform(4, 100)} < 80 then ''
                else {word("phrase")} || ' ' || {word("-phrase")} || ' ' || phrase end as search_phrase,
            {sql_list(_BROWSERS)}[{_long_tail(5, len(_BROWSERS))}] as browser,
            {sql_list(_DEVICES)}[{_long_tail(6, len(_DEVICES))}] as device,
            (case when {_uniform(7, 100)} < 95 then 0 else {_long_tail(8, 20)} end)::smallint as ad_network,
            (320 + 16 * {_uniform(9, 140)})::smallint as screen_width,
            {_long_tail(10, 600_000)}::int as duration_ms
        from (
            select
                i,
                (pow({_fraction(1)}, 2) * {rows // 6})::bigint as visitor,
                {_long_tail(2, rows // 2)} as page,
                hash(page) % 2000 as site,
                {_long_tail(3, rows // 5)} as phrase
            from row_numbers
        )"""


def sweep_columns(scale: float) -> dict[str, dict[str, int]]:
    """For each table of the cardinality sweep, its key columns and how many keys each draws from."""
    rows = scaled_rows(SWEEP_ROWS, scale)
    tables = {}
    for skew, spread_rows in (("uniform", rows), ("skewed", rows // 10)):
        counts = [*(count for count in _SWEEP_GROUPS if count < spread_rows), spread_rows]
        for layout in ("dense", "sparse"):
            tables[f"{skew}_{layout}"] = {f"k{count}": count for count in counts}
    return tables


def _sweep_table(name: str, columns: dict[str, int], rows: int) -> str:
    """Keys in no order. A skewed table gives 90% of its rows one key; a sparse one spreads its keys over 63 bits."""
    keys = []
    for column, count in columns.items():
        is_last = count == max(columns.values())
        key = f"i * {_SCATTER} % {rows}" if is_last else f"(draw % {count})::bigint"
        if name.startswith("skewed"):
            key = f"case when hot then 0 else {key} end"
        key = f"(hash({key}) >> 1)::bigint" if name.endswith("sparse") else f"({key})::int"
        keys.append(f"{key} as {column}")
    return f"""
        select {", ".join(keys)}, {_uniform(3, 1_000_000)}::int as v
        from (select i, hash(i * 16 + 1) as draw, {_uniform(2, 10)} > 0 as hot from row_numbers)"""


def scaled_rows(at_scale_one: int, scale: float) -> int:
    return max(1000, round(at_scale_one * scale))


def _uniform(salt: int, count: int) -> str:
    return f"(hash(i * 16 + {salt}) % {count})"


def _fraction(salt: int) -> str:
    return f"({_uniform(salt, 2**40)} / {2**40})"


def _long_tail(salt: int, count: int) -> str:
    """From 1 to `count`, value n with a probability near 1/n."""
    return f"floor(pow({count + 1}, {_fraction(salt)}))::bigint"


def sql_list(words: Iterable[str | None]) -> str:
    return "[" + ", ".join("null" if word is None else f"'{word}'" for word in words) + "]"
