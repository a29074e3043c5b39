-- Revenue in buckets of whole months.
-- $months = 3 ~ {1..6}
select time_bucket(interval $months month, ts) as period, count(*), sum(revenue) from events group by 1 order by 1
