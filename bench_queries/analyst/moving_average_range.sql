-- Each day's highest moving average and volume, over a frame of time.
-- $minutes = 5 ~ {1..60}
select symbol, ts::date as day, max(mean) as highest_mean, max(volume) as highest_volume
from (
    select symbol, ts, avg(price) over w as mean, sum(size) over w as volume
    from ticks
    window w as (partition by symbol order by ts range between interval $minutes minute preceding and current row)
)
group by all
order by 1, 2
