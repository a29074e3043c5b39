-- Median and tail latency.
-- $tail = 0.95 ~ {0.75..0.98}
select country, quantile_cont(latency_ms, [0.5, $tail, 0.99]) from events group by 1 order by 1
