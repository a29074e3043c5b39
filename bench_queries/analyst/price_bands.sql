-- A range join to a list of bands.
-- $mid = 50 ~ {20..90}
-- $high = 150 ~ {100..250}
select band, count(*), sum(qty * price)
from orders
join (values ('budget', 0, 10), ('low', 10, $mid), ('mid', $mid, $high), ('high', $high, 1000)) bands(band, low, high)
    on price >= low and price < high
group by 1
order by 1
