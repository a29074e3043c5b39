-- The deepest fall from an earlier peak.
select symbol, max(1 - price / peak) as drawdown
from (select symbol, price, max(price) over (partition by symbol order by ts) as peak from ticks)
group by 1
order by 1
