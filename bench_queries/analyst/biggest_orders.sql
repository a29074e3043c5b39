-- A top ten with no aggregate.
-- $n = 10 ~ {5..100}
select order_id, qty * price total from orders order by total desc, order_id limit $n
