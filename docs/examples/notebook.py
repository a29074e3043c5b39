# %% Accelerate every DuckDB connection in this process. In Jupyter, `%load_ext massively_duck` does the same.
import os

import duckdb

import massively_duck

massively_duck.install()
con = duckdb.connect()

# %% Make some taxi trips.
con.execute(
    """
    create table trips as
    select (hash(3 * i) % 24)::int as hour, (hash(3 * i + 1) % 250)::int as zone,
        (3 + hash(3 * i + 2) % 4000 / 100)::decimal(6, 2) as fare
    from range(?) t(i)
    """,
    [int(os.environ.get("ROWS", "20_000_000"))],
)
BY_HOUR = "select hour, count(*) as trips, avg(fare) as fare from trips where zone < 50 group by hour order by hour"

# %% Ask what would answer, and why. By default, data that has not been queried yet is left to DuckDB.
print(con.explain(BY_HOUR))

# %% Columns load by themselves once queries have earned it. A pin loads them now.
con.pin("trips")
con.sql(BY_HOUR).show()
print(con.last_decision)  # As a cell's last line, without `print`, it displays as a table.

# %% Take a result as arrays: CuPy's on a GPU, which `torch.from_dlpack` takes without a copy, and otherwise NumPy's.
by_hour = con.sql(BY_HOUR).arrays()
print("Busiest hour:", by_hour["hour"][by_hour["trips"].argmax()])
