-- Monthly buyers, from two sources that overlap.
select month, count(*) as buyers
from (
    select user_id, date_trunc('month', ts) as month from events where event_type = 'purchase'
    union
    select user_id, date_trunc('month', ordered_at) from orders
)
group by 1
order by 1
