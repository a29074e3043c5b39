"""A cross-filter dashboard over made-up sales: a selection in one chart filters the others."""

import argparse
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import massively_duck as duckdb

# A chart for each column, with a bar for each value.
CHARTS = {
    "month": list(range(1, 13)),
    "hour": list(range(8, 22)),
    "region": ["north", "east", "south", "west"],
    "category": ["books", "garden", "music", "tools", "toys"],
}

# Gardens sell in summer and in the south, and toys in December, so that a selection changes the other charts.
SALES = """
    create table sales as
    select month, hour, $region[r + 1] as region, $category[c + 1] as category,
        ((hash(6 * i + 5) % 40 + 5) * (1 + c / 4) * (1 + (hour - 8) * r / 20) * case
            when c = 1 then (7 - abs(month - 6)) * if(r = 2, 0.8, 0.3)
            when c = 4 and month = 12 then 5 else 1 end)::decimal(9, 2) as amount
    from (
        select i, (hash(6 * i + 1) % 12 + 1)::int as month,
            (hash(6 * i + 2) % 7 + hash(6 * i + 6) % 8 + 8)::int as hour,
            (hash(6 * i + 3) % 4)::int as r, (hash(6 * i + 4) % 5)::int as c
        from range($rows) t(i))"""

con = duckdb.connect()
lock = threading.Lock()  # So that `last_decision` is that of this thread's query.


def chart(column, selection):
    """Revenue by one column, under the selections of the others. The text is fixed, and the values are parameters."""
    filters = {other: selection.get(other, values) for other, values in CHARTS.items() if other != column}
    where = " and ".join(f"{other} in ${other}" for other in filters)
    with lock:
        totals = dict(
            con.execute(f"select {column}, sum(amount) from sales where {where} group by 1", filters).fetchall()
        )
        decision = con.last_decision
    return {
        "column": column,
        "bars": [[str(value), float(totals.get(value, 0))] for value in CHARTS[column]],
        **{name: getattr(decision, name) for name in ("route", "device", "reason", "elapsed_ms", "detail")},
    }


def selection_of(query):
    """`region=north&month=6&month=7` gives {"region": ["north"], "month": [6, 7]}."""
    selection = {}
    for column, texts in parse_qs(query).items():
        known = {str(value): value for value in CHARTS.get(column, ())}
        if unknown := set(texts) - known.keys():
            raise ValueError(f"There is no {column} {min(unknown)!r}.")
        selection[column] = [known[text] for text in texts]
    return selection


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/":
            return self.reply(200, "text/html", Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
        if url.path != "/charts":
            return self.reply(404, "text/plain", "There is no such page.")
        try:
            selection = selection_of(url.query)
        except ValueError as error:
            return self.reply(400, "text/plain", str(error))
        self.reply(200, "application/json", json.dumps([chart(column, selection) for column in CHARTS]))

    def reply(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000, help="rows of sales to make (default: %(default)s)")
    parser.add_argument("--port", type=int, default=0, help="default: any that is free")
    arguments = parser.parse_args()
    if arguments.rows < 1:
        parser.error("--rows must be at least 1")
    with ThreadingHTTPServer(("127.0.0.1", arguments.port), Handler) as server, suppress(KeyboardInterrupt):
        con.execute(SALES, {"rows": arguments.rows, "region": CHARTS["region"], "category": CHARTS["category"]})
        con.pin("sales")  # Otherwise DuckDB answers until the queries have earned the load.
        print(f"{arguments.rows:,} rows at http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()
