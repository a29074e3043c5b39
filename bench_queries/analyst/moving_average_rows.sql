-- How far prices stray from the mean of the last few trades.
-- $trades = 19 ~ {5..200}
select symbol, avg(abs(price - mean)) as typical, max(abs(price - mean)) as widest
from (
    select symbol, price, avg(price) over (partition by symbol order by ts rows $trades preceding) as mean from ticks
)
group by 1
order by 1
