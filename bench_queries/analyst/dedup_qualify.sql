-- The status of each user's latest order.
select status, count(*)
from (select * from orders qualify row_number() over (partition by user_id order by ordered_at desc, order_id) = 1)
group by 1
order by 1
