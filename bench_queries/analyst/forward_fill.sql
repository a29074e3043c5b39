-- Missing countries filled in from the user's last known one.
select filled, count(*), count(*) filter (country is null) as were_missing
from (
    select country, last_value(country ignore nulls) over (partition by user_id order by ts, event_id) as filled
    from events
    where user_id is not null
)
group by 1
order by 1
