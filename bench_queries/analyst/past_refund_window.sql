-- Revenue too old to be refunded. The data ends in 2024, so the answer does not change with the clock.
-- $days = 30 ~ {7..90}
select country, count(*), sum(revenue) from events where ts < now() - interval $days day group by 1 order by 1
