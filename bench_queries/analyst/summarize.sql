-- DuckDB's profile of four columns, without its approximate figures.
select column_name, min, max, count, null_percentage
from (summarize select user_id, ts, country, revenue from events)
order by 1
