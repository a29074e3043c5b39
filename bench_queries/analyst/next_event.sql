-- What users do next.
select event_type, next_type, count(*)
from (
    select event_type, lead(event_type) over (partition by user_id order by ts, event_id) as next_type
    from events
    where user_id is not null
)
group by all
order by 1, 2
