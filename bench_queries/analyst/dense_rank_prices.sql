-- Orders at one of their product's highest prices.
-- $places = 3 ~ {1..20}
select place, count(*), avg(price)
from (select price, dense_rank() over (partition by product_id order by price desc) as place from orders)
where place <= $places
group by 1
order by 1
