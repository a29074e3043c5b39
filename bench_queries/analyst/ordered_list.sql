-- The biggest customers, with what they bought in order.
-- $n = 20 ~ {5..100}
select user_id, sum(qty * price) as spent, list(product_id order by ordered_at, order_id) as products
from orders
group by 1
order by spent desc, user_id
limit $n
