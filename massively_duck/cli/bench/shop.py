"""The analyst suite's tables: a year of a web shop's events and orders, and a log of trades."""

from massively_duck.cli.bench.tables import Recipe, scaled_rows, sql_list

EVENT_ROWS = 2_000_000  # at scale 1

_YEAR_SECONDS = 365 * 86_400
_CURRENCIES = ("USD", "EUR", "GBP")
_RATE_DAYS = 370


def shop_recipes(scale: float) -> dict[str, Recipe]:
    events = scaled_rows(EVENT_ROWS, scale)
    users = events // 20
    return {
        "events": Recipe(events, _events(events, users)),
        "users": Recipe(users, _users()),
        "orders": Recipe(events // 2, _orders(users), "parquet"),
        "ticks": Recipe(events // 4, _ticks(), "csv"),
        "fx": Recipe(_RATE_DAYS * len(_CURRENCIES), _rates()),
    }


def _users() -> str:
    domain = _pick(4, "gmail.com", "Yahoo.com", "corp.example", "GMAIL.com")
    return f"""
        select
            i as user_id,
            date '2023-07-01' + {_uniform(1, 540)}::int as signup_date,
            {_pick(2, "free", "free", "free", "pro", "team", None)} as plan,
            {_pick(3, "", " ")} || 'User' || i || '@' || {domain} as email
        from row_numbers"""


def _events(rows: int, users: int) -> str:
    """Nearly in time order. Every URL and every JSON document is different."""
    step_us = _YEAR_SECONDS * 1_000_000 // rows
    return f"""
        select
            i as event_id,
            case when {_uniform(5, 50)} > 0 then {_uniform(6, users)} end as user_id,
            timestamp '2024-01-01' + to_microseconds(i * {step_us} + {_uniform(7, 1_000_000)}) as ts,
            {_pick(8, *["view"] * 5, "search", "search", "cart", "cart", "purchase")} as event_type,
            {_pick(9, "US", "US", "US", "DE", "GB", "FR", "IN", "BR", "JP", None)} as country,
            'https://shop.example/' || {_pick(10, "p", "c", "blog", "help")} || '/' || {_uniform(11, 50_000)}
                || '?utm_source=' || {_pick(12, "google", "Email", "direct", "fb")}
                || '&sid=' || hash(i) % 1000000000 as url,
            case when {_uniform(13, 20)} > 0 then -200 * ln(({_uniform(14, 1_000_000)} + 1) / 1000001) end
                as latency_ms,
            case when event_type = 'purchase' then ({_uniform(15, 50_000)} / 100)::decimal(10, 2) end as revenue,
            25 + {_uniform(16, 30_000_000)} / 1e6 as lat,
            -120 + {_uniform(17, 140_000_000)} / 1e6 as lon,
            {{'os': {_pick(18, "ios", "android", "mac", "win")}, 'version': {_uniform(19, 9)}::int + 10}} as device,
            ['sale', 'new', 'promo', 'gift', 'bulk'][{_uniform(20, 5)} + 1 : {_uniform(21, 5)} + 1] as tags,
            ('{{"variant":"' || {_pick(22, "A", "B")} || '","depth":' || {_uniform(23, 100)}
                || ',"rid":' || i || '}}')::json as props
        from row_numbers"""


def _orders(users: int) -> str:
    return f"""
        select
            i as order_id,
            {_uniform(24, users)} as user_id,
            timestamp '2024-01-01' + to_seconds({_uniform(25, _YEAR_SECONDS)}) as ordered_at,
            {_uniform(26, 2000)}::int as product_id,
            ({_uniform(27, 5)} + 1)::int as qty,
            (1 + {_uniform(28, 30_000)} / 100)::decimal(10, 2) as price,
            {_pick(29, *_CURRENCIES)} as currency,
            {_pick(30, "paid", "paid", "paid", " Paid", "refunded", None)} as status
        from row_numbers"""


def _ticks() -> str:
    return f"""
        select
            timestamp '2024-03-01' + to_milliseconds(i * 500) as ts,
            {_pick(1, "AAPL", "MSFT", "NVDA", "TSLA")} as symbol,
            round(100 + 20 * sin(i / 9000) + {_uniform(2, 200)} / 100, 2) as price,
            {_uniform(3, 500)} + 1 as size
        from row_numbers"""


def _rates() -> str:
    return f"""
        select
            {sql_list(_CURRENCIES)}[i % {len(_CURRENCIES)} + 1] as currency,
            timestamp '2023-12-31' + to_days((i // {len(_CURRENCIES)})::int) as valid_from,
            (1 + {_uniform(1, 300)} / 1000)::decimal(6, 3) as rate
        from row_numbers"""


def _uniform(salt: int, count: int) -> str:
    return f"(hash(i * 32 + {salt}) % {count})::bigint"


def _pick(salt: int, *words: str | None) -> str:
    return f"{sql_list(words)}[{_uniform(salt, len(words))} + 1]"
