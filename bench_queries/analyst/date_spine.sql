-- Refunds on each day, days with none included.
-- $start = 2024-01-01 ~ {2024-01-01..2024-03-31}
select d::date, count(order_id)
from generate_series(date '$start', date '2024-12-31', interval 1 day) s(d)
left join orders on ordered_at::date = d::date and status = 'refunded'
group by 1
order by 1
