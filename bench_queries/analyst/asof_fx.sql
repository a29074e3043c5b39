-- Sales at the exchange rate of their day.
select o.currency, sum(qty * price * rate)
from orders o asof join fx on o.currency = fx.currency and o.ordered_at >= fx.valid_from
group by 1
order by 1
