-- Candlesticks.
-- $hours = 1 ~ {1..24}
select
    symbol, time_bucket(interval $hours hour, ts) b,
    first(price order by ts) o, max(price) h, min(price) l, last(price order by ts) c, sum(size) v
from ticks
group by all
order by all
