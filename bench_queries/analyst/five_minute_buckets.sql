-- The busiest few minutes.
-- $minutes = 5 ~ {2..30}
select time_bucket(interval $minutes minute, ts) b, count(*) n from events group by 1 order by n desc, b limit 10
