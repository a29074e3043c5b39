-- Sales to date: a window above an aggregate.
select ordered_at::date d, sum(sum(qty * price)) over (order by ordered_at::date) from orders group by 1 order by 1
