-- The few highest latencies of each country.
-- $n = 5 ~ {2..20}
select country, max(latency_ms, $n) as slowest from events group by 1 order by 1
