-- When each plan's orders fall, on average.
select plan, avg(ordered_at), min(ordered_at), max(ordered_at) from orders join users using (user_id) group by 1 order by 1
