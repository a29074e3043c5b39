-- Customers in equal bands by what they spent.
-- $bands = 10 ~ {4..100}
with spend as (select user_id, sum(qty * price) as spent from orders group by 1)
select band, count(*) as customers, min(spent), sum(spent)
from (select spent, ntile($bands) over (order by spent desc, user_id) as band from spend)
group by 1
order by 1
